"""Who may work in a session: its owner, those whom the owner named, and those who have joined."""

from collections.abc import Sequence

from tidegate.engine.history import Caller
from tidegate.errors import InvalidRequest
from tidegate.provenance.graph import Graph
from tidegate.wire.operations import MAX_AFTER, End, Invite, Join, Open, Operation, Poll, Review
from tidegate.wire.results import Joined


class Access:
    """One session's. A refusal has one message for every cause, to tell a stranger nothing."""

    __slots__ = ("_invitations", "_others", "_session", "owner")

    def __init__(self, session_id: str) -> None:
        self.owner: str | None = None
        self._session = session_id
        self._others: tuple[str, ...] = ()
        self._invitations: dict[str, tuple[tuple[str, ...], Joined]] = {}

    def open(self, op: Open, owner: str) -> None:
        self.owner, self._others = owner, op.share_with

    def admits(self, principal: str) -> bool:
        return principal == self.owner or principal in self._others

    def authorize(self, op: Operation, caller: Caller) -> None:
        """Raise unless this caller, who is not the owner, may carry out `op`."""
        if type(op) is Join:
            self.invited(op, caller.principal)
            return
        if self.owner is None:
            if type(op) is Open:
                return
        elif type(op) in (Open, End):
            raise InvalidRequest(f"session {self._session!r} belongs to another principal")
        elif caller.principal in self._others or (
            "approver" in caller.roles and type(op) in (Review, Poll)
        ):
            return
        raise InvalidRequest(
            f"no session {self._session!r} is open to {caller.principal!r}: "
            "it was never opened, or its owner did not name this principal in share_with"
        )

    def invite(self, invite: Invite, graph: Graph, inputs: Sequence[int]) -> None:
        if len(inputs) > MAX_AFTER:
            raise InvalidRequest(f"an invitation stands for at most {MAX_AFTER} messages")
        joined = Joined(tuple(graph.messages[index].id for index in inputs))
        self._invitations[invite.id] = invite.to, joined

    def invited(self, join: Join, principal: str) -> Joined:
        """The answer to `join`, which must present an invitation that is for this principal."""
        to, joined = self._invitations.get(join.invitation, ((), None))
        if joined is None or (to and principal not in to):
            raise InvalidRequest(
                f"no session {self._session!r} holds this invitation for {principal!r}: the header "
                "was changed, is for others or from another tenant, or the session has expired"
            )
        return joined

    def join(self, join: Join, principal: str) -> Joined:
        joined = self.invited(join, principal)
        self._others += (principal,)
        return joined


def admit_resume(session_id: str, opened: Open | None, op: Open, *, partial: bool = False) -> None:
    """Raise unless the session has these settings. A `partial` one may leave some out."""
    for field in ("policy", "policy_name", "policy_metadata", "entity", "share_with"):
        given = getattr(op, field)
        if given != getattr(opened, field) and (given or not partial):
            fix = ": to work in it, leave that option out" if partial else ""
            raise InvalidRequest(
                f"session {session_id!r} is already open with another {field}{fix}"
            )
