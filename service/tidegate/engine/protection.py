"""What the engine needs of a protection that works beside the policy: the labels or the guard."""

from typing import TYPE_CHECKING, Protocol

from tidegate.engine.history import Findings, Query
from tidegate.provenance.graph import Message
from tidegate.wire.operations import Check, Record

if TYPE_CHECKING:
    from tidegate.provenance.search.index import TextIndex


class Backlog(Protocol):
    """Work that a host does in slices, so that no operation stalls: mostly a text index's."""

    @property
    def unfiled(self) -> int:
        """The characters that one slice might have to take."""

    def work_slice(self) -> object: ...


class Protection(Protocol):
    """Follows one session and judges its checks. Policies read what it finds as `relation`."""

    relation: str

    def inspect(self, check: Check, query: Query) -> Findings | None:
        """Judge an action, or give None if it was not asked to. A reload does not call this."""

    def record(self, message: Message, operation: Record) -> None:
        """Take in a message that the graph and the text index already hold. Never refuses."""
        return

    def allowed(self, check: Check) -> None:
        """Note that a check was allowed, on a reload as well."""
        return

    def is_secret(self, tool: str, names: tuple[str, ...]) -> bool:
        """Whether it marks the argument that these keys lead to as a secret."""
        return False

    def held_bytes(self) -> int:
        """An estimate of its memory. Another thread may be changing it meanwhile."""
        return 0

    def lagging(self) -> "TextIndex | None":
        """A text index of its own, if that has work waiting."""
        return None
