"""One verdict from the floor, the session's policy and its protections."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tidegate.engine.approvals import Approvals
from tidegate.engine.bindings import Bindings
from tidegate.engine.combining import Answers
from tidegate.engine.history import Caller, History, Query
from tidegate.engine.origins import Lineages, Slices, tightened
from tidegate.engine.policy import Policy
from tidegate.engine.protection import Backlog, Protection
from tidegate.engine.readable import is_unsanitized, sanitized
from tidegate.engine.shadows import Shadows
from tidegate.engine.tenant import Tenant
from tidegate.provenance.graph import Message
from tidegate.provenance.lineage import Lineage
from tidegate.text.json import parse_arguments
from tidegate.wire.actions import SendMessage, ToolCall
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

_GUARDED = Done(guarded=True)


class Decider:
    """Decides one session's checks, and keeps its policies and protections up to date for that."""

    def __init__(
        self, tenant: Tenant, history: History, opened: Open, owner: str, key: bytes
    ) -> None:
        self._tenant = tenant
        self._history = history
        self._bindings = Bindings(tenant, history, opened, owner)
        self._shadows: Shadows | None = None  # while the tenant has candidates
        self._answers: Answers | None = None  # to the check that is being decided, for those
        self._labels: LabelProtection | None = None
        self._rebound = False  # whether the policies have yet to catch up since it first inherited
        self._lineages: Lineages | None = None  # from the first origin that is asked for
        self._guard: GuardProtection | None = None
        self._guarded_from = 0  # the index of the first message that was recorded under the guard
        self._sanitizing = False
        self.index: TextIndex | None = None  # of the messages' text, for the labels
        self.protections: list[Protection] = []
        self.approvals = Approvals(opened.entity, key)

    @property
    def policies(self) -> tuple[Policy, ...]:
        """Those that it keeps in memory."""
        shadows = self._shadows
        return self._bindings.policies + (shadows.policies if shadows else ())

    @property
    def held_bytes(self) -> int:
        """An estimate of the memory of its monitors and protections."""
        shadows = self._shadows
        protections = sum(each.held_bytes() for each in tuple(self.protections))
        return protections + self._bindings.held_bytes + (shadows.held_bytes if shadows else 0)

    def shed(self) -> None:
        """Free the memory that no answer depends on."""
        if shadows := self._shadows:
            shadows.give_up()

    def stands(self, decided: Event, caller: Caller, now: float) -> bool:
        """Whether the caller, the policies and the time that they read are as they were then."""
        assert decided.decision is not None
        bound = self._bindings
        bound.rebind()
        revisions = filter(None, (bound.policy.revision, bound.floor.revision))
        late = now - decided.time >= CLOCK_TICK_SECONDS
        return (
            (decided.principal, decided.roles) == (caller.principal, caller.roles)
            and (decided.decision.policy, decided.decision.floor)
            == (bound.policy.id, bound.floor.id)
            and decided.decision.data == bound.versions
            and not (late and any(revision.policy.reads_clock for revision in revisions))
        )

    def advance(self, limit: int) -> bool:
        """Show the policies up to `limit` more steps of history. True once they have seen all."""
        if self._shadows is not None and not self._tenant.candidates:
            self._shadows = self._answers = None
        self._bindings.rebind()
        return self._bindings.follow(limit)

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
        self._bindings.follow(FOLLOW_STEPS)

    def trusts(self, operation: RecordCall, query: Query) -> bool:
        """Whether there is a guard, and it would have let this call run."""
        check = Check(operation.id, operation.call)
        return self._guard is not None and not self._guard.inspect(check, query).reasons

    def ran(self, call: ToolCall, trusted: bool) -> None:
        """Note a call that ran without an allow."""
        if self._guard is not None:
            self._guard.ran(call, trusted)
        self._bindings.follow(FOLLOW_STEPS)

    def decide(self, decision_id: str, check: Check, query: Query) -> Decision:
        """Ask the protections, and then the policies, which can read what those found.

        `query` has the action as it came, and `check` as it is stored, with its secrets sealed.
        """
        if type(query.action) is ToolCall:
            try:
                query.arguments = parse_arguments(query.action.args)
            except ValueError as error:
                return Decision(decision_id, "deny", (_malformed(error),))
        bound = self._bindings
        bound.rebind()
        if check.sinks is not None and self._labels is None:
            self._add_labels()
        found = self._inspect(check, query) if self.protections else ()
        policy, floor, named = bound.policy, bound.floor, bound.name is not None
        answers = Answers(check, query, found, policy.answer(query), floor.answer(query), named)
        if self._tenant.candidates:
            self._answers = answers
        decision = answers.decision(decision_id, self.approvals, policy.id, floor.id)
        return replace(decision, data=bound.versions) if bound.versions else decision

    def shadowed(self, event: Event) -> Event:
        """A new event, before it is committed, with what the tenant's candidates say of it.

        A reload leaves them out, so they catch up afterwards.
        """
        answers, self._answers = self._answers, None
        if answers is not None and answers.check.id != event.operation.id:
            answers = None  # of a check that was refused after all
        self._shadows = self._shadows or Shadows(self._tenant, self._bindings, self.approvals)
        return self._shadows.noted(event, answers)

    def _inspect(self, check: Check, query: Query) -> tuple[Reason, ...]:
        """The protections' reasons. Their findings go into `query`, for policies to read."""
        reasons: tuple[Reason, ...] = ()
        query.findings = found = {}
        for protection in self.protections:
            if (findings := protection.inspect(check, query)) is not None:
                found[protection.relation] = findings
                reasons += findings.reasons
        return reasons

    def _inherit(self, message: Message) -> None:
        while self.index is not None and len(self.index) < message.index:
            self.index.add("")
        if self._bindings.own is None and self._history.graph.messages[message.index - 1].inherited:
            self._bindings.inherit()
            self._rebound = True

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
