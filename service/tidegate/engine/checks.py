"""The checks that a session has answered, and which of their calls count."""

from tidegate.engine.budgets import Charges, Releases, given_back, unused
from tidegate.engine.history import History, PriorCall
from tidegate.errors import InvalidRequest
from tidegate.wire.actions import ToolCall
from tidegate.wire.decision import REFUSAL_PREFIX, Decision, Verdict
from tidegate.wire.log import Event
from tidegate.wire.operations import Check, Operation, Settle


class Checks:
    """One session's, each by the id of its operation."""

    __slots__ = ("_counted", "_history", "_session", "_settled", "decided")

    def __init__(self, session_id: str, history: History) -> None:
        self.decided: dict[str, Event] = {}
        self._session = session_id
        self._history = history
        self._counted: dict[str, int] = {}  # each call's `seq`
        self._settled: dict[str, float | None] = {}  # when it was said not to have run, if it was

    def decision(self, check_id: str, verdict: Verdict | None = None) -> Decision:
        """A check's answer, which must have had this verdict."""
        event = self.decided.get(check_id)
        if event is None or event.decision is None:
            raise InvalidRequest(f"session {self._session!r} holds no check {check_id!r}")
        if verdict not in (None, event.decision.verdict):
            raise InvalidRequest(f"that decision is {event.decision.verdict!r}, not an {verdict}")
        return event.decision

    def made_by(self, check_id: str, principal: str) -> bool:
        return check_id in self.decided and self.decided[check_id].principal == principal

    def count(self, check_id: str, call: ToolCall, time: float, sealed: bool) -> None:
        calls = self._history.calls
        self._counted[check_id] = len(calls)
        calls.append(PriorCall(call.name, call.args, time, True, sealed))

    def counts(self, check_id: str) -> bool:
        return check_id in self._counted

    def withdrawn(self, check_id: str) -> bool:
        return self._settled.get(check_id) is not None

    def admit_settle(self, op: Settle, principal: str) -> None:
        self.decision(op.check, "allow")
        if not self.made_by(op.check, principal):
            raise InvalidRequest("only the principal that made a check can settle it")
        if op.check in self._settled:
            raise InvalidRequest("this call has been settled already")

    def settle(self, op: Settle, time: float) -> None:
        self._settled[op.check] = None if op.ran else time
        if not op.ran and op.check in self._counted:  # a request or a message is no `PriorCall`
            self._history.withdraw(self._counted.pop(op.check))

    def releases(self, op: Operation, held: Charges = ()) -> Releases:
        """What the ledgers get back once `op` has been answered, and the log has confirmed that.

        A check must have succeeded. A settling need not: it may repeat one that got no answer.
        """
        if type(op) is Check:
            return unused(self.decided[op.id], held)
        if type(op) is Settle and (time := self._settled.get(op.check)) is not None:
            allow = self.decision(op.check)
            return given_back(allow, allow.charges, time)
        return []

    def is_refusal(self, text: str) -> bool:
        """Only the exact words count, so a tool cannot pass its output off as a refusal."""
        decided = self.decided.get(text[len(REFUSAL_PREFIX) :][:65].partition(")")[0])
        decision = decided.decision if decided else None
        return decision is not None and not decision and text in decision.wordings
