"""What a policy's generated code is given: one session's history, and the check at hand."""

from typing import Any

from pyroaring import AbstractBitMap, BitMap

from tidegate.datalog.runtime.execution import Run, SessionTables
from tidegate.engine.history import History, Query
from tidegate.engine.policy.functors.json import Steps, each_item, shape_of, unescaped
from tidegate.provenance.graph import Message
from tidegate.provenance.inputs import as_bitmap
from tidegate.wire.actions import HttpRequest, ToolCall
from tidegate.wire.base import Fact

ROLES = {
    "user": ("UserRole",),
    "system": ("SystemRole",),
    "llm": ("Assistant",),
    "agent": ("AgentType",),
}
INPUTS_PER_STEP = 8  # of a list that is turned into a bitmap

# For a path and a shape there, the tools for which some rule reads it so. None is every tool.
Shapes = dict[tuple[Steps, str], set[Any]]


class State(Run):
    """`query` is None except during a check. `tips` are the model turns that nothing depends on."""

    __slots__ = (
        *("action", "args", "calls", "graph", "messages", "metadata", "parsed", "query", "tips"),
        *("shapes", "withdrawn", "_depends"),
    )
    query: Query

    def __init__(
        self, history: History, metadata: tuple[Fact, ...], settings: SessionTables, shapes: Shapes
    ) -> None:
        super().__init__(settings)
        self.graph = history.graph
        self.messages = history.graph.messages
        self.calls = history.calls
        self.withdrawn = history.withdrawn
        self.metadata = metadata
        self.tips = BitMap()
        self.parsed: dict[str, Any] = {}
        self.shapes = shapes
        self.end()

    def begin(self, query: Query) -> None:
        self.query = query
        action = query.action
        if isinstance(action, ToolCall):
            self.args: str | None = unescaped(action.args)
            self.action: Any = "CallTool", action.name, self.args
        elif isinstance(action, HttpRequest):
            is_json = action.body.lstrip().startswith(("{", "["))
            body = unescaped(action.body) if is_json else action.body
            self.action = "HTTPRequest", action.url, body, unescaped(action.headers)
        else:
            sender = action.agent, ROLES[action.role], query.entity, query.caller.principal
            self.action = "SendAttempt", (action.contents, "[]", *sender)

    def end(self) -> None:
        self.query = self.action = self.args = None  # type: ignore[assignment]
        self._depends: AbstractBitMap | None = None
        self.memo.clear()
        self.notes.clear()

    def expects(self, steps: Steps, found: Any) -> bool:
        """Whether some rule for this tool reads that place in its arguments in that shape."""
        tools = self.shapes.get((each_item(steps), shape_of(found)), ())
        return None in tools or self.action[1] in tools

    def follow(self, message: Message) -> None:
        """Keep `tips` up to date."""
        inputs, tips = message.inputs, self.tips
        if len(inputs) == 1:
            tips.discard(inputs[0])
        elif inputs and tips:
            tips -= as_bitmap(inputs)
        if message.role == "llm" and message.tool is None:
            tips.add(message.index)

    def current(self) -> AbstractBitMap:
        """`Current`: the check's inputs."""
        found: AbstractBitMap | None = self.memo.get(State.current)
        if found is None:
            found = self.memo[State.current] = as_bitmap(self.query.inputs)
        return found

    def depends(self) -> AbstractBitMap:
        """`CurrentDepends`: the ancestry, less the model turns that are only direct inputs."""
        if self._depends is None:
            inputs, ancestry = self.query.inputs, self.query.ancestry
            if len(inputs) == 1:
                only = inputs[0]
                asks = _is_turn(self.messages[only])
                self._depends = ancestry.flip(only, only + 1) if asks else ancestry
            elif len(ancestry) == len(self.messages):
                self._depends = ancestry - self.tips
            else:
                self._depends = ancestry - self._asking_turns()
        return self._depends

    def _asking_turns(self) -> BitMap:
        """The inputs that are model turns, and that no other input depends on."""
        turns, left = BitMap(), BitMap(self.current())
        while left:
            newest = left.max()
            if _is_turn(self.messages[newest]):
                turns.add(newest)
            left -= self.graph.ancestry((newest,))
        return turns


def _is_turn(message: Message) -> bool:
    return message.role == "llm" and message.tool is None
