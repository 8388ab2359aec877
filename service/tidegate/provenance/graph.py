"""A session's messages, and which of them each was computed from."""

from array import array
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import Struct
from pyroaring import BitMap, FrozenBitMap

from tidegate.provenance.inputs import as_bitmap, packed
from tidegate.provenance.lineage import Lineage

if TYPE_CHECKING:
    from tidegate.provenance.search.lost import LostSecrets

# A message keeps its ancestry as a large set that it shares with its relatives, plus a small one of
# its own. Interleaved agents defeat run compression, and a whole set each would be quadratic.
MAX_OWN_ANCESTORS = 96

_NOTHING = FrozenBitMap()


class Message(Struct, frozen=True, gc=False):
    """One recorded message. `index` is its place in the order of recording.

    `inputs` holds indexes in the order given. `tool` and `args` name the call that a result
    answers; `tool` is None for any other message, and for a `refusal`, Tidegate's own words.
    `args`, `tool_calls` and `metadata` are JSON text. `lineage` is what its origins say, and an
    `inherited` message stands for a part of that. If it is `sealed`, its texts may hold digests.
    """

    index: int
    id: str
    role: str
    text: str
    inputs: Sequence[int] = ()
    tool: str | None = None
    args: str = ""
    failed: bool = False
    refusal: bool = False
    tool_calls: str = "[]"
    agent: str = ""
    entity: str = ""
    principal: str = ""
    metadata: str = ""
    lineage: Lineage | None = None
    inherited: bool = False
    sealed: bool = False

    @property
    def computed(self) -> bool:
        """Whether a model or an agent made it from other messages."""
        return self.tool is None and self.role in ("llm", "agent")

    @property
    def about(self) -> str:
        """A short description, such as `result of search`, which quotes none of its text."""
        if self.tool is None:
            return "inherited outside text" if self.inherited else f"{self.role} message"
        kind = "error" if self.failed else "result"
        return f"{'inherited ' * self.inherited}{kind} of {self.tool}"


def _compact(found: FrozenBitMap) -> FrozenBitMap:
    found.run_optimize()
    found.shrink_to_fit()
    return found


class Graph:
    """A session's messages. They are only added, so an ancestry never changes once recorded."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.index_of: dict[str, int] = {}
        self.lost: LostSecrets | None = None  # once a message has lost a secret from its text
        self._shared: list[FrozenBitMap] = []
        # Arrays, because small bitmaps that last come from `malloc`, where they pin the holes that
        # large passing ones leave: some 6 KB for each check among interleaved agents.
        self._own: list[array[int]] = []
        self._prefix = _NOTHING  # the first messages, for those that depend on all before them
        self._last_inputs: Sequence[int] = ()
        self._last_ancestry = _NOTHING

    def resolve(self, ids: Sequence[str] | None) -> Sequence[int]:
        """The indexes of `ids`, or of everything for None. An unknown id raises `KeyError`."""
        if ids is None:
            return range(len(self.messages))
        if len(ids) == 1:
            return (self.index_of[ids[0]],)
        # A model turn that lists the whole history would otherwise keep a long tuple.
        return packed(tuple(map(self.index_of.__getitem__, ids)))

    def add(self, message: Message) -> None:
        inputs = message.inputs
        itself = array("I", (message.index,))
        if len(inputs) == 1:
            shared, own = self._shared[inputs[0]], self._own[inputs[0]] + itself
        elif type(inputs) is range and inputs.start == 0 and len(self._prefix) <= inputs.stop:
            if inputs.stop - len(self._prefix) >= MAX_OWN_ANCESTORS:
                self._prefix = _compact(FrozenBitMap(inputs))
            shared, own = self._prefix, array("I", inputs[len(self._prefix) :]) + itself
        elif inputs:
            relatives = (self._shared[inputs[n]] for n in (0, -1, -2))
            shared = max(relatives, key=len)
            if len(rest := self.ancestry(inputs) - shared) >= MAX_OWN_ANCESTORS:
                shared, rest = _compact(shared | rest), _NOTHING
            own = rest.to_array() + itself
        else:
            shared, own = _NOTHING, itself
        if len(own) > MAX_OWN_ANCESTORS:
            shared, own = _compact(shared | FrozenBitMap(own, optimize=False)), array("I")
        self.messages.append(message)
        self.index_of[message.id] = message.index
        self._shared.append(shared)
        self._own.append(own)

    def ancestry(self, inputs: Sequence[int]) -> FrozenBitMap:
        """The indexes of `inputs` and of everything behind them."""
        # A turn's parallel calls, and the results that follow, all ask about the same inputs.
        if type(inputs) is not type(self._last_inputs) or inputs != self._last_inputs:
            self._last_inputs, self._last_ancestry = inputs, self._gather(inputs)
        return self._last_ancestry

    def _gather(self, inputs: Sequence[int]) -> FrozenBitMap:
        if len(inputs) == 1:
            return self._shared[inputs[0]] | FrozenBitMap(self._own[inputs[0]], optimize=False)
        if isinstance(inputs, range) and inputs.start == 0:
            return FrozenBitMap(inputs)
        found = BitMap()
        left = BitMap(as_bitmap(inputs))
        while left:  # newest first: it usually covers the rest
            newest = left.max()
            found |= self._shared[newest]
            found.update(self._own[newest])
            left -= found
        return FrozenBitMap(found)

    def reaches(self, source: int, dest: int) -> bool:
        """Whether a path of one or more edges leads from `source` to `dest`."""
        return source < dest and (source in self._shared[dest] or source in self._own[dest])
