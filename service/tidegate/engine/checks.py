"""One verdict from the floor, the session's policy, the labels and the guard."""

from typing import Literal

from tidegate.engine.approvals import REJECTED, Approvals
from tidegate.engine.flows import Flows
from tidegate.engine.history import History, Outcome, Query
from tidegate.engine.policy import Monitor
from tidegate.engine.targets import Targets
from tidegate.engine.tenant import Revision, Tenant
from tidegate.provenance.graph import Message
from tidegate.provenance.index import TextIndex
from tidegate.wire.actions import ToolCall
from tidegate.wire.decision import Decision, Reason
from tidegate.wire.operations import Check, Open, Protect, Record
from tidegate.wire.text import parse_arguments

FOLLOW_STEPS = 4  # history taken in per operation: enough to keep up, too little to stall

NO_POLICY = Reason(
    "block",
    "No policy is in force, so every call is denied",
    "engine",
    "Open the session with a policy, or ask the operator to set a floor",
)


class _Binding:
    """A session's state under one revision. A new revision starts over from the history."""

    def __init__(
        self, revision: Revision, history: History, opened: Open, origin: Literal["policy", "floor"]
    ) -> None:
        self.revision = revision
        # Metadata configures a policy, so a session may not add to what the operator pushed
        # as a floor. A named policy is the session's own choice, and takes both.
        named = origin == "policy" and opened.policy_name is not None
        metadata = revision.metadata + (opened.policy_metadata if named else ())
        self.monitor: Monitor = revision.policy.bind(history, metadata, origin)


class Checks:
    def __init__(self, tenant: Tenant, history: History, opened: Open) -> None:
        self._tenant = tenant
        self._history = history
        self._opened = opened
        self._inline = opened.policy and Revision.of(
            opened.policy, opened.policy_metadata, tenant.functors
        )
        self._policy: _Binding | None = None
        self._floor: _Binding | None = None
        self._index: TextIndex | None = None
        self._flows: Flows | None = None
        self._targets: Targets | None = None
        self.approvals = Approvals()

    def advance(self, limit: int) -> bool:
        """Show the policies up to `limit` more steps of history. True once they have seen all."""
        self._rebind()
        policy_ready = self._policy is None or self._policy.monitor.advance(limit)
        return (self._floor is None or self._floor.monitor.advance(limit)) and policy_ready

    def record(self, message: Message, operation: Record) -> None:
        if operation.label is not None:
            self._labels()
        if self._index is not None:
            self._index.catch_up()
        if self._flows is not None:
            self._flows.record(message, operation)
        if self._targets is not None:
            self._targets.record(message, operation)
        self.advance(FOLLOW_STEPS)

    def protect(self, operation: Protect) -> None:
        targets = self._targets or Targets(self._history.graph, self._text_index())
        targets.protect(operation.guard)
        self._targets = targets

    def allowed(self, check: Check) -> None:
        if self._targets is not None:
            self._targets.allowed(check)
        self.advance(FOLLOW_STEPS)

    def decide(self, decision_id: str, check: Check, query: Query) -> Decision:
        if type(check.action) is ToolCall:
            try:
                query.arguments = parse_arguments(check.action.args)
            except ValueError as error:
                return Decision(decision_id, "deny", (_malformed(error),))
        self._rebind()
        found = self._inspect(check, query) if check.sinks or self._targets else ()
        outcome = self._evaluate(query)
        reasons = outcome.reasons + found
        policy = self._policy.revision.id if self._policy else ""
        floor = self._floor.revision.id if self._floor else ""
        approval = ""
        if reasons or not outcome.allowed_by:
            for reason in reasons:
                if reason.kind == "block":
                    return Decision(decision_id, "deny", reasons, (), "", policy, floor)
            if not outcome.allowed_by:
                return Decision(decision_id, "deny", (NO_POLICY, *reasons), (), "", policy, floor)
            review = self.approvals.ruling(query.caller.principal, check.action, reasons, query.now)
            if review is None:
                return Decision(decision_id, "ask", reasons, (), "", policy, floor)
            if not review.grant:
                return Decision(decision_id, "deny", (REJECTED, *reasons), (), "", policy, floor)
            approval = review.id
        return Decision(
            decision_id,
            "allow",
            (),
            outcome.transforms,
            outcome.allowed_by,
            policy,
            floor,
            approval,
        )

    def _inspect(self, check: Check, query: Query) -> tuple[Reason, ...]:
        reasons: tuple[Reason, ...] = ()
        if check.sinks is not None:
            flows = self._labels().inspect(query, check.sinks)
            query.flows, reasons = flows.rows, flows.reasons
        if self._targets is not None:
            targets = self._targets.inspect(query)
            query.targets, reasons = targets.rows, reasons + targets.reasons
        return reasons

    def _evaluate(self, query: Query) -> Outcome:
        if self._policy is not None:
            own = self._policy.monitor.evaluate(query)
        elif self._opened.policy_name is not None:
            return Outcome("")
        if self._floor is None:
            return own if self._policy is not None else Outcome("")
        query.metadata = ()  # the floor reads the operator's metadata alone
        floor = self._floor.monitor.evaluate(query)
        if self._policy is None:
            return floor
        both = floor.allowed_by and own.allowed_by and f"{own.allowed_by}, {floor.allowed_by}"
        return Outcome(both, floor.reasons + own.reasons, floor.transforms)

    def _rebind(self) -> None:
        name = self._opened.policy_name
        policy = self._inline if name is None else self._tenant.named.get(name)
        if policy is not (self._policy and self._policy.revision):
            self._policy = policy and _Binding(policy, self._history, self._opened, "policy")
        floor = self._tenant.floor
        if floor is not (self._floor and self._floor.revision):
            self._floor = floor and _Binding(floor, self._history, self._opened, "floor")

    def _labels(self) -> Flows:
        if self._flows is None:
            self._flows = Flows(self._history.graph, self._text_index())
        return self._flows

    def _text_index(self) -> TextIndex:
        # A session with neither labels nor a guard never pays for indexing its text.
        if self._index is None:
            self._index = TextIndex(self._history.graph)
            self._index.catch_up()
        return self._index


def _malformed(error: ValueError) -> Reason:
    return Reason(
        "block",
        f"The arguments cannot be read: {error}",
        "arguments",
        "Make the call again with one complete JSON object as its arguments",
    )
