"""Provenance that crosses sessions: the origin of a message, and what a record inherits from one.

Each inherited result becomes a message of the graph with no text, just before the message that
brings it. Policies then decide with those messages and without them: see `policy/inheriting.py`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from tidegate.provenance.graph import Graph, Message
from tidegate.provenance.inputs import concatenated
from tidegate.provenance.lineage import CLEAN, EVERYONE, Lineage
from tidegate.text.json import json_or_text
from tidegate.wire.labels import MessageLabel

SLICE_MESSAGES = 64  # between a worker's looks at the clock
UNATTRIBUTED = "unattributed external input"  # as the prelude has it


def inherit(graph: Graph, message: Message, lineage: Lineage) -> Message:
    """Add what `message` inherits to the graph, and give the message that is to follow that."""
    first = len(graph.messages)
    found: list[tuple[str | None, bool, str]] = [
        *((tool, False, "") for tool in sorted(lineage.results)),
        *((tool, True, "") for tool in sorted(lineage.errors)),
    ]
    if lineage.unattributed:
        found.append((None, False, f'{{"provenance": "{UNATTRIBUTED}"}}'))
    elif lineage.outside and not found:
        found.append((None, False, ""))
    for n, (tool, failed, text) in enumerate(found):
        id, args = f"{message.id}~{n + 1}", "" if tool is None else "{}"
        graph.add(Message(first + n, id, "agent", text, (), tool, args, failed, inherited=True))
    inputs, end = message.inputs, len(graph.messages)
    # The last input stays the last, as `EdgeData` marks it.
    inputs = range(end) if inputs == range(first) else concatenated(range(first, end), inputs)
    return replace(message, index=end, inputs=inputs, lineage=lineage)


def tightened(message: Message, label: MessageLabel | None) -> MessageLabel | None:
    """The label of a message, joined with the one that it inherits."""
    if message.lineage is None or (label is None and not message.computed):
        return label  # with no label, it fits no sink as it is
    own = CLEAN if label is None else _of_label(label)
    both = own | message.lineage
    if (both.source, both.visibility) == (own.source, own.visibility):
        return label
    confirms = () if label is None else label.confirms
    return MessageLabel(tuple(sorted(both.source)), tuple(sorted(both.visibility)), False, confirms)


def _of_label(label: MessageLabel) -> Lineage:
    return Lineage(source=frozenset(label.source), visibility=frozenset(label.visibility))


class Slices(NamedTuple):
    """A `Backlog` of history, of which `advance` takes in so many messages."""

    advance: Callable[[int], None]
    unfiled: int = 0

    def work_slice(self) -> None:
        self.advance(SLICE_MESSAGES)


class Lineages:
    """The lineage of each message, worked out once, from the time of a session's first origin."""

    def __init__(self, graph: Graph, label_of: Callable[[int], MessageLabel | None]) -> None:
        self._messages = graph.messages
        self._label_of = label_of
        self._each: list[Lineage] = []
        self._before = [CLEAN]  # of all the messages before each one

    @property
    def behind(self) -> bool:
        return len(self._each) < len(self._messages)

    def advance(self, limit: int) -> None:
        for message in self._messages[len(self._each) : len(self._each) + limit]:
            lineage = self._joined(message.inputs) | self._own(message)
            self._each.append(lineage)
            self._before.append(self._before[-1] | lineage)

    def of(self, inputs: Sequence[int]) -> Lineage:
        self.advance(len(self._messages))
        return self._joined(inputs)

    def _joined(self, inputs: Sequence[int]) -> Lineage:
        if type(inputs) is range and inputs.start == 0:
            return self._before[inputs.stop]
        lineage = CLEAN
        for each in dict.fromkeys(map(self._each.__getitem__, inputs)):
            lineage |= each
        return lineage

    def _own(self, message: Message) -> Lineage:
        if message.inherited or message.refusal:
            return CLEAN
        tool = frozenset(() if message.tool is None else (message.tool,))
        own = Lineage(
            frozenset() if message.failed else tool,
            tool if message.failed else frozenset(),
            # An agent's words that have nothing behind them came from somewhere else.
            bool(tool) or (message.role == "agent" and not message.inputs),
            _is_unattributed(message.text),
        )
        label = self._label_of(message.index)
        if message.role == "system":
            pass  # the application's own prompt shapes every turn by design
        elif label is not None:
            own |= _of_label(label)
        elif not message.computed:
            own = replace(own, source=EVERYONE, visibility=frozenset())
        return own | (message.lineage or CLEAN)


def _is_unattributed(text: str) -> bool:
    value = json_or_text(text) if UNATTRIBUTED in text else None
    return isinstance(value, dict) and value.get("provenance") == UNATTRIBUTED
