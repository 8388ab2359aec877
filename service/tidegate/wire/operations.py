"""What a client can ask of a session."""

from typing import Annotated

from msgspec import Meta

from tidegate.wire.actions import Action, Role, ToolCall
from tidegate.wire.base import ID_PATTERN, Fact, Id, Strict
from tidegate.wire.guard import GuardSettings, Observation
from tidegate.wire.labels import MessageLabel, Sinks
from tidegate.wire.policies import Language, PolicySource

APPROVAL_SECONDS = 3600.0  # of a review that does not say
MAX_APPROVAL_SECONDS = 30 * 86_400.0  # no longer than a session is kept by default

ApprovalSeconds = Annotated[float, Meta(gt=0, le=MAX_APPROVAL_SECONDS)]
MAX_AFTER = 64  # messages that a service's work follows
LONG_LIST = 16  # inputs, from which a later operation can extend the list
MIN_INVITATION_CHARS = 22  # room for 128 random bits

Invitation = Annotated[str, Meta(pattern=ID_PATTERN, min_length=MIN_INVITATION_CHARS)]
After = Annotated[
    tuple[str, ...],
    Meta(
        max_length=MAX_AFTER,
        description="What `join` answered: messages that count whatever `inputs` names.",
    ),
]
Extends = Annotated[
    str,
    Meta(
        pattern=ID_PATTERN,
        description=f"An earlier record or check with {LONG_LIST} inputs or more, all of which "
        "come before this one's `inputs`.",
    ),
]
Digests = Annotated[
    tuple[str, ...],
    Meta(description="Only in the log: digests of the secrets taken out of it, and of pieces."),
]


class Open(Strict, frozen=True, tag_field="op", tag="open"):
    """Start a session, or resume a live one that has the same owner and settings.

    Give `language` 2 for a policy with an ask's terms or a data set, which an older worker refuses.
    """

    id: Id
    policy: PolicySource | None = None
    policy_name: str | None = None
    policy_metadata: tuple[Fact, ...] = ()
    entity: str = ""
    share_with: tuple[str, ...] = ()
    language: Language = 1


class Record(Strict, frozen=True, tag_field="op", tag="record"):
    """Add a message, whose id is the operation's.

    Leaving `inputs` out of a computed message (`llm`, or `agent` with no `result_of`) means
    everything recorded so far. `metadata` is JSON text. `origins` were stored with the text.
    """

    id: Id
    contents: str
    role: Role = "agent"
    inputs: tuple[str, ...] | None = None
    result_of: ToolCall | None = None
    error: bool = False
    tool_calls: tuple[ToolCall, ...] = ()
    agent: str = ""
    entity: str = ""
    metadata: str = ""
    label: MessageLabel | None = None
    observation: Observation | None = None
    origins: tuple[str, ...] = ()
    after: After = ()
    extends: Extends | None = None
    sealed: Digests = ()

    @property
    def computed(self) -> bool:
        return self.role == "llm" or (self.role == "agent" and self.result_of is None)


class Check(Strict, frozen=True, tag_field="op", tag="check"):
    """Ask whether an action may run. Leaving `inputs` out means everything recorded so far.

    `asked` names the ask that the caller waited on. If its grant has been used, this is denied.
    `enforce` false says, for the log alone, that the action will run whatever the answer.
    """

    id: Id
    action: Action
    inputs: tuple[str, ...] | None = None
    entity: str = ""
    metadata: tuple[Fact, ...] = ()
    sinks: Sinks | None = None
    after: After = ()
    asked: Id | None = None
    extends: Extends | None = None
    enforce: bool = True
    sealed: Digests = ()


class RecordCall(Strict, frozen=True, tag_field="op", tag="record_call"):
    """Count a call that ran without being allowed. Nothing is decided, and nothing is charged.

    `check` names the check that refused it, if one did. Otherwise the guard judges it by `inputs`
    and `metadata`, as in a check, to know whether to trust its result.
    """

    id: Id
    call: ToolCall
    inputs: tuple[str, ...] | None = None
    metadata: tuple[Fact, ...] = ()
    check: Id | None = None
    after: After = ()
    sealed: Digests = ()


class Settle(Strict, frozen=True, tag_field="op", tag="settle"):
    """Say whether the action that the operation `check` allowed `ran`. If not, it stops counting.

    Only the principal that made the check can settle it, once.
    """

    id: Id
    check: Id
    ran: bool


class Protect(Strict, frozen=True, tag_field="op", tag="protect"):
    """Put the guard on every later check of the session."""

    id: Id
    guard: GuardSettings


class Review(Strict, frozen=True, tag_field="op", tag="review"):
    """Grant or reject the `ask` that answered the operation `check`.

    It takes the `approver` role, or with `judge` the `judge` role, which clears only the reasons
    marked `judgeable`. `by` names the person behind a bot. With `remember`, a person's grant also
    lifts each later reason that has the rule and the `target` of one of this ask's.

    The answer stands for `seconds` from when the ask is settled. With null, that is as long as the
    ask could wait, and at least an hour.
    """

    id: Id
    check: Id
    grant: bool
    by: str = ""
    seconds: ApprovalSeconds | None = APPROVAL_SECONDS
    judge: bool = False
    remember: bool = False


class Poll(Strict, frozen=True, tag_field="op", tag="poll"):
    """Read how the `ask` that answered the operation `check` stands. Nothing is logged."""

    id: Id
    check: Id


class Lookup(Strict, frozen=True, tag_field="op", tag="lookup"):
    """Read which of these message ids the session lacks. Nothing is logged.

    It is an error if the session was not opened with each setting that `expected` gives.
    """

    id: Id
    messages: tuple[str, ...]
    expected: Open | None = None


class Trace(Strict, frozen=True, tag_field="op", tag="origin"):
    """Read the origin of these messages, or of all so far, to store with a text. Not logged."""

    id: Id
    inputs: tuple[str, ...] | None = None
    after: After = ()


class Invite(Strict, frozen=True, tag_field="op", tag="invite"):
    """Let any principal that knows `id`, or only those in `to`, join the session at `message`.

    So the id must be random.
    """

    id: Invitation
    message: str
    to: tuple[str, ...] = ()
    after: After = ()


class Join(Strict, frozen=True, tag_field="op", tag="join"):
    """Present an invitation. The caller may then do what those in `share_with` may."""

    id: Id
    invitation: Invitation


class End(Strict, frozen=True, tag_field="op", tag="end"):
    """End the session for good. Its log stays readable until it expires."""

    id: Id


Operation = (
    Open
    | Record
    | Check
    | RecordCall
    | Settle
    | Protect
    | Review
    | Poll
    | Lookup
    | Trace
    | Invite
    | Join
    | End
)
READS = (Poll, Lookup, Trace)  # never logged


def would_miss(operation: Operation, failed: str) -> bool:
    """Whether an operation must fail because the one with this id, just before it, has."""
    if type(operation) is not Record:
        return type(operation) in (Check, RecordCall, Trace, Invite)
    if operation.inputs is None:
        return operation.computed
    return failed in operation.inputs or failed == operation.extends
