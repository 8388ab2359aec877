"""A session's long lists of inputs, which later operations extend and so need not repeat."""

from collections.abc import Sequence
from sys import getsizeof

import msgspec
from msgspec.structs import replace

from tidegate.errors import InvalidRequest
from tidegate.provenance.inputs import as_bitmap, concatenated
from tidegate.wire.operations import LONG_LIST, Check, Record

MAX_EXTENDED = 1_000_000  # inputs; only a list that names its messages many times over has more

_pack = msgspec.msgpack.Encoder().encode


def is_long(op: Record | Check) -> bool:
    return op.extends is not None or (op.inputs is not None and len(op.inputs) >= LONG_LIST)


class InputLists:
    def __init__(self) -> None:
        # By operation: its inputs, and a hash of all else in it.
        self._kept: dict[str, tuple[Sequence[int], int]] = {}

    def extend(self, earlier_id: str, more: Sequence[int]) -> Sequence[int]:
        if earlier_id not in self._kept:
            raise InvalidRequest(
                f"`extends` names {earlier_id!r}, which is no record or check of this session "
                f"with {LONG_LIST} inputs or more"
            )
        earlier = self._kept[earlier_id][0]
        if len(earlier) + len(more) > MAX_EXTENDED:
            raise InvalidRequest(f"`extends` can make a list of at most {MAX_EXTENDED:,} inputs")
        return concatenated(earlier, more)

    def keep(self, op: Record | Check, principal: str, inputs: Sequence[int]) -> int:
        """Returns the bytes that this takes beyond the operation's own size."""
        self._kept[op.id] = inputs, _rest(op, principal)
        return 0 if op.extends is None or type(inputs) is range else getsizeof(as_bitmap(inputs))

    def is_repeat(self, op: Record | Check, principal: str, inputs: Sequence[int]) -> bool:
        """Whether it is the operation that was kept under its id, with its list put another way."""
        first, rest = self._kept.get(op.id, ((), None))
        return rest == _rest(op, principal) and list(first) == list(inputs)


def _rest(op: Record | Check, principal: str) -> int:
    return hash((_pack(replace(op, inputs=None, extends=None)), principal))
