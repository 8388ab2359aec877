"""Lists of message indexes, in forms that a long history does not make long.

One that ascends is a range, or with gaps a bitmap. Any other is a tuple, or a `Concatenation`.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from pyroaring import AbstractBitMap, FrozenBitMap

MAX_PLAIN = 8  # indexes, up to which a tuple is the cheapest form


class Concatenation(Sequence[int]):
    """One list followed by another, neither of which is copied.

    Each extension of a list adds one to a chain. `_jump` skips back along it as in a skew-binary
    random-access list, so any place is reached in a logarithmic number of steps.
    """

    __slots__ = ("_depth", "_first", "_jump", "_length", "_then", "members")

    def __init__(self, first: Sequence[int], then: Sequence[int] = ()) -> None:
        self._first, self._then = first, then
        self._length = len(first) + len(then)
        self.members = _shrunk(as_bitmap(first) | as_bitmap(then))
        self._depth: int = 0
        self._jump: Concatenation | None = None
        if type(first) is Concatenation:
            self._depth, self._jump = first._depth + 1, first
            near = first._jump
            far = near and near._jump
            if near and far and first._depth - near._depth == near._depth - far._depth:
                self._jump = far

    def __len__(self) -> int:
        return self._length

    def __contains__(self, index: Any) -> bool:
        return index in self.members

    def __getitem__(self, place: Any) -> Any:
        place, part = range(self._length)[place], self
        while place < len(first := part._first):
            if type(first) is not Concatenation:
                return first[place]
            part = part._jump if part._jump and place < part._jump._length else first
        return part._then[place - len(first)]

    def __iter__(self) -> Iterator[int]:
        parts: list[Sequence[int]] = []
        waiting: list[Sequence[int]] = [self]  # they nest too deeply to recurse
        while waiting:
            if type(part := waiting.pop()) is Concatenation:
                waiting += part._then, part._first
            else:
                parts.append(part)
        return chain.from_iterable(parts)


def as_bitmap(inputs: Sequence[int] | AbstractBitMap) -> AbstractBitMap:
    if type(inputs) is Concatenation:
        return inputs.members
    return inputs if isinstance(inputs, AbstractBitMap) else FrozenBitMap(inputs, optimize=False)


def ascends(inputs: Sequence[int]) -> bool:
    """Whether it is in one of the forms that hold only ascending indexes."""
    return type(inputs) is not tuple and type(inputs) is not Concatenation


def packed(indexes: tuple[int, ...]) -> Sequence[int]:
    if len(indexes) <= MAX_PLAIN:
        return indexes
    members = FrozenBitMap(indexes)
    return _ascending(members) if tuple(members.to_array()) == indexes else indexes


def concatenated(first: Sequence[int], then: Sequence[int]) -> Sequence[int]:
    """Its cost does not grow with a part that is not a tuple."""
    if not (first and then):
        return first or then
    if len(first) + len(then) <= MAX_PLAIN:
        return (*first, *then)
    if first[-1] < then[0] and _is_sorted(first) and _is_sorted(then):
        return _ascending(_shrunk(as_bitmap(first) | as_bitmap(then)))
    return Concatenation(first, then)


def _is_sorted(part: Sequence[int]) -> bool:
    # A long tuple is out of order, or `packed` would not have left it one.
    return ascends(part) or (len(part) <= MAX_PLAIN and list(part) == sorted(set(part)))


def _ascending(members: AbstractBitMap) -> Sequence[int]:
    whole = range(members.min(), members.max() + 1)
    return whole if len(whole) == len(members) else members  # type: ignore[return-value]


def _shrunk(members: AbstractBitMap) -> AbstractBitMap:
    members.run_optimize()
    members.shrink_to_fit()
    return members
