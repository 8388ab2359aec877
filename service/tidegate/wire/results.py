"""What a session answers."""

from typing import Literal, NoReturn

from msgspec import field

from tidegate.errors import InvalidRequest, PolicyError, TidegateError, Unavailable
from tidegate.wire.base import Tolerant
from tidegate.wire.decision import Decision
from tidegate.wire.terms import Needs

Code = Literal["invalid_request", "policy_error", "unavailable"]
ApprovalStatus = Literal["pending", "granted", "rejected", "used", "expired"]

_ERRORS: dict[Code, type[TidegateError]] = {
    "invalid_request": InvalidRequest,
    "policy_error": PolicyError,
    "unavailable": Unavailable,
}


class Done(Tolerant, frozen=True, tag_field="type", tag="done"):
    """The operation took effect.

    `text` is what the model may read of a tool's result. It answers a record on a guarded session
    that did not say what the client's own sanitizer had `removed`.
    """

    text: str | None = None
    guarded: bool = False  # whether a record was made under a guard


class Approval(Tolerant, frozen=True, tag_field="type", tag="approval"):
    """How an `ask` stands. `reviewer` gave the review that settled it.

    `expires` is when a pending ask or a settled one's answer lapses, in Unix seconds. `needs` is
    how many more approvers it takes, by role, where "" is any.
    """

    standing: ApprovalStatus
    reviewer: str = ""
    by: str = ""
    expires: float = 0.0
    granted_by: tuple[str, ...] = ()
    needs: Needs = field(default_factory=dict)

    def __bool__(self) -> NoReturn:
        raise InvalidRequest("an approval authorizes nothing: make the check again, and use that")


class Missing(Tolerant, frozen=True, tag_field="type", tag="missing"):
    """The ids of a lookup that the session lacks, and how the session stands.

    `newest` is the id of the last message, as long as the decisions made on it still hold: no other
    call has been allowed, and the caller, the policies and any time that they read are the same.
    """

    messages: tuple[str, ...]
    held: int  # messages in all
    newest: str = ""
    floor: bool = False  # whether the operator's floor applies
    calls: int = 0  # allowed or recorded in all


class Traced(Tolerant, frozen=True, tag_field="type", tag="origin"):
    """A string to store beside a text, and to give to the record that reads that back."""

    origin: str


class Joined(Tolerant, frozen=True, tag_field="type", tag="joined"):
    """Send `after` with each later `record`, `check`, `origin` and `invite`."""

    after: tuple[str, ...]


class Failure(Tolerant, frozen=True, tag_field="type", tag="error"):
    """No answer. Only `unavailable` is worth a retry, with the same operation id."""

    code: Code
    message: str

    @staticmethod
    def of(error: TidegateError) -> "Failure":
        codes = (code for code, kind in _ERRORS.items() if isinstance(error, kind))
        return Failure(next(codes), str(error))

    def exception(self) -> TidegateError:
        return _ERRORS[self.code](self.message)


DONE = Done()
Result = Done | Decision | Approval | Missing | Traced | Joined
