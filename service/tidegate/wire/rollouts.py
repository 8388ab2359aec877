"""The requests on the `admin` subject that publish policies, try them and go back, with answers.

Where a `name` may be null, that stands for the floor. A change is answered once it binds every
worker, and a repeat of one changes nothing more.
"""

from typing import Annotated, Literal

from msgspec import Meta, field

from tidegate.wire.base import Fact, Strict, Tolerant
from tidegate.wire.data import Precondition
from tidegate.wire.policies import PolicySource

PolicyName = Annotated[str, Meta(min_length=1, max_length=128)]
RevisionId = Annotated[str, Meta(max_length=64)]
How = Literal["push", "promote", "rollback", "clear"]


class PushPolicy(Strict, frozen=True, tag_field="op", tag="push_policy"):
    """Publish a policy under a name, or as that name's `shadow`. Answer: `Published`.

    With `version`, from `Policies`, it applies only if nothing has changed since, so that a
    delayed copy of this request cannot undo a later one.
    """

    name: PolicyName
    source: PolicySource
    metadata: tuple[Fact, ...] = ()
    version: Precondition = None
    shadow: bool = False


class SetFloor(Strict, frozen=True, tag_field="op", tag="set_floor"):
    """Set the tenant's floor. Otherwise as `PushPolicy`."""

    source: PolicySource
    metadata: tuple[Fact, ...] = ()
    version: Precondition = None
    shadow: bool = False


class ClearFloor(Strict, frozen=True, tag_field="op", tag="clear_floor"):
    """Remove the floor. Answer: `Done`."""

    version: Precondition = None


class Promote(Strict, frozen=True, tag_field="op", tag="promote"):
    """Put a shadow in force, if it is still this `revision`. Answer: `Published`."""

    name: PolicyName | None
    revision: RevisionId
    version: Precondition = None


class DropShadow(Strict, frozen=True, tag_field="op", tag="drop_shadow"):
    """End a shadow's trial. Answer: `Done`."""

    name: PolicyName | None
    version: Precondition = None


class RollBack(Strict, frozen=True, tag_field="op", tag="roll_back"):
    """Put a `revision` of the `PolicyHistory` in force again. Answer: `Published`.

    It is refused unless that or `replacing` is in force, which is "" for a floor that is cleared.
    """

    name: PolicyName | None
    revision: RevisionId
    replacing: RevisionId
    version: Precondition = None


class ListPolicies(Strict, frozen=True, tag_field="op", tag="list_policies"):
    """Answer: `Policies`."""


class GetHistory(Strict, frozen=True, tag_field="op", tag="get_history"):
    """Answer: `PolicyHistory`."""

    name: PolicyName | None


class GetRevision(Strict, frozen=True, tag_field="op", tag="get_revision"):
    """Any revision ever pushed or set as the floor. Answer: `StoredRevision`.

    A policy that a session brought with it is in that session's `open` event instead.
    """

    id: RevisionId


PolicyChange = PushPolicy | SetFloor | ClearFloor | Promote | DropShadow | RollBack
PolicyRequest = PolicyChange | ListPolicies | GetHistory | GetRevision


class Published(Tolerant, frozen=True):
    """A revision, and who put it in force or on trial. A floor's `name` is its file's."""

    name: str
    revision: str
    by: str
    time: float
    metadata: tuple[Fact, ...] = ()
    how: How = "push"


class Policies(Tolerant, frozen=True):
    """What is in force, and the shadows that decide beside it."""

    floor: Published | None = None
    named: dict[str, Published] = field(default_factory=dict)
    version: int = 0
    floor_shadow: Published | None = None
    shadows: dict[str, Published] = field(default_factory=dict)

    def live(self, name: str | None) -> Published | None:
        return self.floor if name is None else self.named.get(name)

    def shadow(self, name: str | None) -> Published | None:
        return self.floor_shadow if name is None else self.shadows.get(name)


class PolicyHistory(Tolerant, frozen=True):
    """The latest changes, oldest first and without metadata. A `clear` has no revision.

    `previous` is the revision that a rollback goes to unless it is told another, if there is one.
    """

    changes: tuple[Published, ...] = ()
    previous: str = ""


class StoredRevision(Tolerant, frozen=True):
    id: str
    source: PolicySource
    metadata: tuple[Fact, ...] = ()


def called(name: str | None) -> str:
    """How a message names a policy or the floor."""
    return "the floor" if name is None else f"the policy {name!r}"


def unknown_name(name: str) -> str:
    hint = ": for the floor itself, give `--floor`" if name == "floor" else ""
    return f"the operator has pushed no policy named {name!r}{hint}"
