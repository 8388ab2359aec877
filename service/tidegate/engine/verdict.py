"""One verdict from the floor, the session's policy and its protections."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from tidegate.engine.approvals import REJECTED, Approvals
from tidegate.engine.budgets import out_of_reach, owned, owner_of
from tidegate.engine.datasets import DataSet
from tidegate.engine.history import Caller, History, PolicyAnswer, Query
from tidegate.engine.origins import Lineages, Slices, tightened
from tidegate.engine.policy import Monitor, Policy
from tidegate.engine.policy.inheriting import OwnHistory
from tidegate.engine.policy.monitor import Unready
from tidegate.engine.policy.reasons import PolicyOrigin
from tidegate.engine.protection import Backlog, Protection
from tidegate.engine.readable import is_unsanitized, sanitized
from tidegate.engine.tenant import Revision, Tenant
from tidegate.provenance.graph import Message
from tidegate.provenance.lineage import Lineage
from tidegate.text.json import parse_arguments
from tidegate.wire.actions import SendMessage, ToolCall
from tidegate.wire.base import Fact
from tidegate.wire.budgets import FLOOR
from tidegate.wire.decision import Decision, Reason
from tidegate.wire.labels import MessageLabel
from tidegate.wire.log import Event
from tidegate.wire.operations import Check, Open, Operation, Protect, Record, RecordCall, Trace
from tidegate.wire.results import DONE, Done

# These load numpy, so they are imported only by a session that has labels or a guard.
if TYPE_CHECKING:
    from tidegate.engine.guard import GuardProtection
    from tidegate.engine.labels import LabelProtection
    from tidegate.provenance.search.index import TextIndex

FOLLOW_STEPS = 4  # history taken in per operation: enough to keep up, too little to stall
CLOCK_TICK_SECONDS = 1.0  # a policy reads the time in whole seconds

NO_POLICY = Reason(
    "block",
    "No policy is in force, so every call is denied",
    "engine",
    "Open the session with a policy, or ask the operator to set a floor",
)


class _Binding(Struct, frozen=True):
    """A policy's revision with its state for this session. The default stands for no policy."""

    revision: Revision | None = None
    monitor: Monitor | None = None
    id: str = ""
    data: tuple[tuple[str, DataSet | None], ...] = ()  # each set that it reads, by name


_UNBOUND = _Binding()
_GUARDED = Done(guarded=True)


class Decider:
    """Decides one session's checks, and keeps its policies and protections up to date for that."""

    def __init__(self, tenant: Tenant, history: History, opened: Open, owner: str) -> None:
        self._tenant = tenant
        self._history = history
        self._opened = opened
        self._budget_owner = owner_of(opened.policy_name, owner)
        self._inline: Revision | None = None
        if opened.policy is not None:
            self._inline = Revision.of(opened.policy, opened.policy_metadata, tenant.functors)
        self._policy = self._floor = _UNBOUND
        self._data = tenant.data
        self._versions: tuple[tuple[str, str], ...] = ()  # of the sets that the two policies read
        self._labels: LabelProtection | None = None
        self._own: OwnHistory | None = None  # from the first record that has origins
        self._rebound = False  # whether the policies have yet to catch up since then
        self._lineages: Lineages | None = None  # from the first origin that is asked for
        self._guard: GuardProtection | None = None
        self._guarded_from = 0  # the index of the first message that was recorded under the guard
        self._sanitizing = False
        self.index: TextIndex | None = None  # of the messages' text, for the labels
        self.protections: list[Protection] = []
        self.approvals = Approvals()

    @property
    def policies(self) -> tuple[Policy, ...]:
        """Those that it keeps in memory."""
        revisions = self._inline or self._policy.revision, self._floor.revision
        return tuple(revision.policy for revision in revisions if revision is not None)

    @property
    def held_bytes(self) -> int:
        """An estimate of the memory of its monitors and protections."""
        monitors = filter(None, (self._policy.monitor, self._floor.monitor))
        protections = sum(each.held_bytes() for each in tuple(self.protections))
        return protections + sum(monitor.held_bytes for monitor in monitors)

    def stands(self, decided: Event, caller: Caller, now: float) -> bool:
        """Whether the caller, the policies and the time that they read are as they were then."""
        assert decided.decision is not None
        self._rebind()
        revisions = filter(None, (self._policy.revision, self._floor.revision))
        late = now - decided.time >= CLOCK_TICK_SECONDS
        return (
            (decided.principal, decided.roles) == (caller.principal, caller.roles)
            and (decided.decision.policy, decided.decision.floor)
            == (self._policy.id, self._floor.id)
            and decided.decision.data == self._versions
            and not (late and any(revision.policy.reads_clock for revision in revisions))
        )

    def advance(self, limit: int) -> bool:
        """Show the policies up to `limit` more steps of history. True once they have seen all."""
        self._rebind()
        return self._follow(limit)

    def lagging(self, coming: Operation) -> Backlog | None:
        """Work that is waiting, which `coming` might otherwise have to do."""
        if self._rebound:
            return Slices(self._catch_up)
        if type(coming) is Trace and (lineages := self._traced()).behind:
            return Slices(lineages.advance)
        if type(coming) is Check and coming.sinks is not None and self._labels is None:
            self._add_labels()
        if self.index is not None and self.index.behind:
            return self.index
        for protection in self.protections:
            if (index := protection.lagging()) is not None:
                return index
        return None

    def record(self, message: Message, operation: Record) -> Done:
        """Take in the message that the graph has just gained, and give the record's answer."""
        done = DONE
        if self._guard is not None:
            done, operation = self.receipt(message, operation)
        labelled = operation.label is not None
        if labelled and self._labels is None:
            self._add_labels(before=message.index)
        if message.lineage is not None:
            operation = replace(operation, label=tightened(message, operation.label))
            self._inherit(message)
        if self.index is not None:
            self.index.add(_searchable(message, labelled))
        for protection in self.protections:
            protection.record(message, operation)
        self.advance(FOLLOW_STEPS)
        return done

    def lineage(self, inputs: Sequence[int]) -> Lineage:
        """What lies behind these messages. A guard knows better what could carry an instruction."""
        lineage = self._traced().of(inputs)
        if self._guard is None:
            return lineage
        return replace(lineage, outside=self._guard.exposed(self._history.graph.ancestry(inputs)))

    def receipt(self, message: Message, operation: Record) -> tuple[Done, Record]:
        """A record's answer, and the record with what that removed, so that it is found once."""
        if self._guard is None or message.index < self._guarded_from:
            return DONE, operation
        if not is_unsanitized(operation):
            return _GUARDED, operation
        if message.refusal or not self._sanitizing:
            return Done(operation.contents, guarded=True), operation
        text, operation = sanitized(operation)
        return Done(text, guarded=True), operation

    def protect(self, operation: Protect) -> None:
        """Put the guard on the session, or give it more tools."""
        from tidegate.engine.guard import GuardProtection

        guard = self._guard or GuardProtection(self._history.graph)
        guard.configure(operation.guard)
        if self._guard is None:
            self._guard, self._sanitizing = guard, operation.guard.sanitize
            self._guarded_from = len(self._history.graph.messages)
            self.protections.append(guard)

    def answered(self, answer: SendMessage, decision: Decision) -> None:
        """Note an answer to the user, which is shown if nothing objects to it."""
        if self._guard is not None:
            shown = not decision.objections and not decision.transform_ids
            self._guard.answered(answer.contents if shown else "")

    def allowed(self, check: Check) -> None:
        for protection in self.protections:
            protection.allowed(check)
        self._follow(FOLLOW_STEPS)

    def trusts(self, operation: RecordCall, query: Query) -> bool:
        """Whether there is a guard, and it would have let this call run."""
        check = Check(operation.id, operation.call)
        return self._guard is not None and not self._guard.inspect(check, query).reasons

    def ran(self, call: ToolCall, trusted: bool) -> None:
        """Note a call that ran without an allow."""
        if self._guard is not None:
            self._guard.ran(call, trusted)
        self._follow(FOLLOW_STEPS)

    def decide(self, decision_id: str, check: Check, query: Query) -> Decision:
        """Any block denies. Any other reason asks, unless a review has settled it."""
        if type(check.action) is ToolCall:
            try:
                query.arguments = parse_arguments(check.action.args)
            except ValueError as error:
                return Decision(decision_id, "deny", (_malformed(error),))
        self._rebind()
        decision = self._verdict(decision_id, check, query)
        return replace(decision, data=self._versions) if self._versions else decision

    def _verdict(self, decision_id: str, check: Check, query: Query) -> Decision:
        if check.sinks is not None and self._labels is None:
            self._add_labels()
        found = self._inspect(check, query) if self.protections else ()
        answer = self._evaluate(query)
        reasons = answer.reasons + found
        policy, floor = self._policy.id, self._floor.id
        allowed_by, transforms = answer.allowed_by, answer.transforms
        if allowed_by and not reasons:
            allow = Decision(decision_id, "allow", (), transforms, allowed_by, policy, floor)
            return replace(allow, charges=answer.charges) if answer.charges else allow
        for reason in reasons:
            if reason.kind == "block":
                if transforms:  # it may not go as it is, whatever else a client ignores
                    reasons = tuple(replace(each, default_deny=False) for each in reasons)
                return Decision(decision_id, "deny", reasons, (), "", policy, floor)
        if not allowed_by:
            return Decision(decision_id, "deny", (NO_POLICY, *reasons), (), "", policy, floor)
        left, remembered = self.approvals.recall(query.caller.principal, check, reasons)
        review = self.approvals.ruling(query.caller.principal, check, left, query.now)
        if review is None and left:
            if futile := out_of_reach(answer.charges):  # no approval could let it run
                return Decision(decision_id, "deny", (*futile, *reasons), (), "", policy, floor)
            return Decision(decision_id, "ask", left, (), "", policy, floor, "", remembered)
        if review is None:
            approval = remembered[0]
        elif review.grant:
            approval = review.id
            remembered = tuple(other for other in remembered if other != approval)
        else:
            return Decision(decision_id, "deny", (REJECTED, *reasons), (), "", policy, floor)
        allow = Decision(decision_id, "allow", (), transforms, allowed_by, policy, floor, approval)
        return replace(allow, remembered=remembered, charges=answer.charges)

    def _inspect(self, check: Check, query: Query) -> tuple[Reason, ...]:
        """The protections' reasons. Their findings go into `query`, for policies to read."""
        reasons: tuple[Reason, ...] = ()
        query.findings = found = {}
        for protection in self.protections:
            if (findings := protection.inspect(check, query)) is not None:
                found[protection.relation] = findings
                reasons += findings.reasons
        return reasons

    def _evaluate(self, query: Query) -> PolicyAnswer:
        """What the session's policy and the floor say together."""
        policy, floor = self._policy.monitor, self._floor.monitor
        if policy is None and (floor is None or self._opened.policy_name is not None):
            return PolicyAnswer("")  # there is none, or the operator has removed the one chosen
        own = None if policy is None else policy.evaluate(query)
        if own is not None and own.charges:
            own = replace(own, charges=owned(own.charges, self._budget_owner))
        if floor is None:
            return own  # type: ignore[return-value]
        query.metadata = ()  # the floor reads the operator's metadata alone
        least = floor.evaluate(query)
        if least.charges:
            least = replace(least, charges=owned(least.charges, FLOOR))
        if own is None:
            return least
        both = least.allowed_by and own.allowed_by and f"{own.allowed_by}, {least.allowed_by}"
        reasons = least.reasons + own.reasons
        # A transform may hand out a credential, so only the floor can grant one. It may as well
        # be what makes the call safe, so the call cannot go without it.
        for name in own.transforms:
            if name not in least.transforms:
                return PolicyAnswer(both, (*reasons, _ungranted(name)))
        return PolicyAnswer(both, reasons, least.transforms, least.charges + own.charges)

    def _rebind(self) -> None:
        """Follow the operator's changes to the floor, to a named policy and to data sets."""
        if self._data is not self._tenant.data:
            self._data = self._tenant.data
            self._policy, self._floor = map(self._unless_stale, (self._policy, self._floor))
            self._name_versions()
        name, floor = self._opened.policy_name, self._tenant.floor
        policy = self._inline if name is None else self._tenant.named.get(name)
        if policy is not self._policy.revision:
            # A named policy is the session's own choice, so the session may add to its metadata.
            more = () if name is None else self._opened.policy_metadata
            self._policy = self._bind(policy, more, "policy")
            self._name_versions()
        if floor is not self._floor.revision:
            self._floor = self._bind(floor, (), "floor")
            self._name_versions()

    def _unless_stale(self, binding: _Binding) -> _Binding:
        same = all(self._data.get(name) is held for name, held in binding.data)
        return binding if same and type(binding.monitor) is not Unready else _UNBOUND

    def _name_versions(self) -> None:
        read = dict(self._policy.data + self._floor.data)
        self._versions = tuple(sorted((name, held.version) for name, held in read.items() if held))

    def _bind(
        self, revision: Revision | None, more: tuple[Fact, ...], origin: PolicyOrigin
    ) -> _Binding:
        if revision is None:
            return _UNBOUND
        metadata = revision.metadata + more
        monitor = revision.policy.bind(self._history, metadata, origin, self._data, self._own)
        data = tuple((each.data, self._data.get(each.data)) for each in revision.policy.readings)
        return _Binding(revision, monitor, revision.id, data)

    def _follow(self, limit: int) -> bool:
        own, floor = self._policy.monitor, self._floor.monitor
        ready = own is None or own.advance(limit)
        return (floor is None or floor.advance(limit)) and ready

    def _inherit(self, message: Message) -> None:
        while self.index is not None and len(self.index) < message.index:
            self.index.add("")
        if self._own is None and self._history.graph.messages[message.index - 1].inherited:
            self._own, self._rebound = OwnHistory(self._history), True
            self._policy = self._floor = _UNBOUND

    def _catch_up(self, limit: int) -> None:
        self._rebound = not self.advance(limit)

    def _traced(self) -> Lineages:
        self._lineages = self._lineages or Lineages(self._history.graph, self._label_of)
        return self._lineages

    def _label_of(self, index: int) -> MessageLabel | None:
        return None if self._labels is None else self._labels.label_of(index)

    def _add_labels(self, before: int | None = None) -> None:
        from tidegate.engine.labels import LabelProtection

        self._labels = LabelProtection(self._history.graph, self._text_index(before))
        self.protections.insert(0, self._labels)

    def _text_index(self, before: int | None = None) -> "TextIndex":
        """Made on first use, from the messages so far, none of which can have a label."""
        if self.index is None:
            from tidegate.provenance.search.index import TextIndex

            self.index = TextIndex()
            for message in self._history.graph.messages[:before]:
                self.index.add(_searchable(message, labelled=False))
        return self.index


def _searchable(message: Message, labelled: bool) -> str:
    """A refusal neither vouches nor is evidence. Nor are a model's words, unless labelled."""
    labelled = labelled or message.lineage is not None
    return "" if message.refusal or (message.role == "llm" and not labelled) else message.text


def _malformed(error: ValueError) -> Reason:
    fix = "Make the call again with one complete JSON object as its arguments"
    return Reason("block", f"The arguments cannot be read: {error}", "arguments", fix)


def _ungranted(transform: str) -> Reason:
    text = f"The session's policy needs the transform `{transform}`, which the floor does not give"
    fix = "Ask the operator to give it in the floor too, with an `ApplyTransform` rule"
    return Reason("block", text, "floor", fix)
