"""What operators and approvers ask on the `admin` subject, and what they are told.

Each request's docstring names its answer, which comes as the `result` of an `AdminReply`.
Times are Unix seconds. A page's `next` goes in the next request's `cursor`; 0 means no more.
"""

from typing import Annotated, Generic, TypeVar

from msgspec import Meta, field

from tidegate.wire.base import Strict, Tolerant
from tidegate.wire.data import DataRequest
from tidegate.wire.decision import Decision, Span
from tidegate.wire.feed import ReadFeed
from tidegate.wire.operations import Check
from tidegate.wire.results import Failure
from tidegate.wire.rollouts import PolicyRequest
from tidegate.wire.terms import Needs

T = TypeVar("T")

Unsigned = Annotated[int, Meta(ge=0, lt=2**53)]  # and exact in JavaScript
LedgerPart = Annotated[str, Meta(min_length=1, max_length=256)]


class ListSessions(Strict, frozen=True, tag_field="op", tag="list_sessions"):
    """Answer: a `Page` of `SessionSummary`."""

    cursor: Unsigned = 0


class ReadLog(Strict, frozen=True, tag_field="op", tag="read_log"):
    """Answer: a `Page` of `Event`, oldest first."""

    session: str
    cursor: Unsigned = 0


class DeleteSession(Strict, frozen=True, tag_field="op", tag="delete_session"):
    """Erase a session's log. Its id can never be used again. Answer: `Done`."""

    session: str


class ListAsks(Strict, frozen=True, tag_field="op", tag="list_asks"):
    """Answer: a `Page` of pending `Ask`: the tenant's for an approver, and else the caller's."""

    cursor: Unsigned = 0


class GetAsk(Strict, frozen=True, tag_field="op", tag="get_ask"):
    """Answer: the `Ask`, or no result if it is not among those that `ListAsks` would give."""

    decision: Annotated[str, Meta(max_length=512)]


class ListBudgets(Strict, frozen=True, tag_field="op", tag="list_budgets"):
    """Answer: a `Page` of `BudgetUse`, for the ledgers that have each part that is given."""

    owner: LedgerPart | None = None
    name: LedgerPart | None = None
    key: LedgerPart | None = None
    cursor: Unsigned = 0


class ResetBudget(Strict, frozen=True, tag_field="op", tag="reset_budget"):
    """Forget what a ledger has spent up to the `ticket` of a `BudgetUse`. Answer: `Done`."""

    owner: LedgerPart
    name: LedgerPart
    key: LedgerPart
    ticket: Unsigned


class GetStatus(Strict, frozen=True, tag_field="op", tag="status"):
    """Answer: `Status`."""


class GetRoles(Strict, frozen=True, tag_field="op", tag="get_roles"):
    """Any principal may ask. Answer: `HeldRoles`, which are its own."""


AdminRequest = (
    PolicyRequest
    | ListSessions
    | ReadLog
    | DeleteSession
    | ListAsks
    | GetAsk
    | ListBudgets
    | ResetBudget
    | GetStatus
    | GetRoles
    | ReadFeed
    | DataRequest
)


class AdminReply(Tolerant, Generic[T], frozen=True):
    result: T | None = None
    error: Failure | None = None


class Page(Tolerant, Generic[T], frozen=True):
    items: list[T]
    next: int = 0


class HeldRoles(Tolerant, frozen=True):
    roles: tuple[str, ...]


class SessionSummary(Tolerant, frozen=True):
    """`entries` counts appends, each of one or more events. `policy` is a name or a file's name."""

    id: str
    owner: str
    opened: float
    last_used: float
    entries: int
    ended: bool = False
    policy: str = ""
    entity: str = ""
    share_with: tuple[str, ...] = ()


class Excerpt(Tolerant, frozen=True):
    """Part of a message that a reason cites: `text` begins `start` code points into `length`.

    `secrets` are the parts of `text` to mask, which were found before it was cut out.
    """

    message: str
    text: str
    start: int
    length: int
    secrets: tuple[Span, ...] = ()


class Ask(Tolerant, frozen=True):
    """A check that waits for a person: the exact call, and the reasons with their evidence.

    `granted_by` and `needs` say how far it has come, as in an `Approval`.
    """

    session: str
    requester: str
    time: float
    expires: float
    check: Check
    decision: Decision
    excerpts: tuple[Excerpt, ...] = ()
    granted_by: tuple[str, ...] = ()
    needs: Needs = field(default_factory=lambda: {"": 1})


class AskNotice(Tolerant, frozen=True):
    """Says only that an ask is new or has changed. `GetAsk` and `Poll` have the rest."""

    decision: str


class WorkerStatus(Tolerant, frozen=True):
    """One worker. The counts are of the asking tenant alone; `sessions` are those in memory."""

    id: str
    host: str
    pid: int
    version: str
    started: float
    sessions: int = 0
    pending: int = 0
    operations: int = 0
    operations_per_second: float = 0.0


class Status(Tolerant, frozen=True):
    """`sessions` and `stored_bytes` are what the tenant's log holds, ended sessions included."""

    tenant: str
    server_version: str
    replicas: int
    sessions: int
    stored_bytes: int
    workers: tuple[WorkerStatus, ...]
    log_streams: int = 1
