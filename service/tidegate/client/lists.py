"""Shortens a list of inputs that begins with the whole of one that the session already has."""

from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from tidegate.wire.operations import LONG_LIST, Check, Operation, Record

MAX_KNOWN = 256  # lists: a few for each of many agents that take turns

Op = TypeVar("Op", bound=Operation)


class KnownList(NamedTuple):
    """Stands for the inputs of the operation `id`, so that no list is held."""

    id: str
    length: int
    last: str
    hashed: int


class KnownLists:
    def __init__(self) -> None:
        self._known: list[KnownList] = []  # newest first; replaced, so threads need no lock

    def shorten(self, operation: Op) -> tuple[Op, KnownList | None]:
        """Also gives what to `add` once the session has taken the operation."""
        if not isinstance(operation, Record | Check) or operation.extends is not None:
            return operation, None
        if (ids := operation.inputs) is None or len(ids) < LONG_LIST:
            return operation, None
        own = KnownList(operation.id, len(ids), ids[-1], hash(ids))
        for id, length, last, hashed in self._known:
            if length <= len(ids) and ids[length - 1] == last and hash(ids[:length]) == hashed:
                return replace(operation, inputs=ids[length:], extends=id), own
        return operation, own

    def add(self, known: KnownList | None) -> None:
        if known is not None:
            self._known = [known, *self._known[: MAX_KNOWN - 1]]
