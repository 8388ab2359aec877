"""The relations and functions, written in Python, from which the prelude is built."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from pyroaring import AbstractBitMap, BitMap

from tidegate.datalog.check.schema import Native
from tidegate.datalog.ir import (
    APPLY,
    EACH,
    LINK,
    LOG,
    QUESTION,
    SETTINGS,
    Const,
    Function,
    Goal,
    Link,
    Log,
    Source,
    Subset,
)
from tidegate.datalog.runtime.execution import CHARS_COMPARED_PER_STEP
from tidegate.datalog.runtime.indexes import SEARCH_STEPS
from tidegate.datalog.runtime.operations import CHARS_MADE_PER_STEP
from tidegate.datalog.runtime.searches import position_of
from tidegate.engine.history import FLOW_VIOLATION, TARGET_ORIGIN
from tidegate.engine.policy.functors.json import as_text, has_spare_escapes, unescaped
from tidegate.engine.policy.state import INPUTS_PER_STEP, ROLES, State
from tidegate.engine.withheld import Withheld, withheld
from tidegate.provenance.inputs import as_bitmap, ascends
from tidegate.text.paths import scalars, without_indexes
from tidegate.wire.actions import SEAL
from tidegate.wire.base import Fact

MESSAGES = Log("run.messages", cited=True)
CALLS = Log("run.calls", cited=False, present="counts")
DEPENDS = Subset("run.depends()", "run.query.ancestry")


def _inputs(run: State, dest: int) -> AbstractBitMap:
    inputs = run.messages[dest].inputs
    if type(inputs) is tuple:
        run.spend(len(inputs) // INPUTS_PER_STEP)
    return as_bitmap(inputs)


def _is_input(run: State, source: int, dest: int) -> bool:
    return source in _inputs(run, dest)


def _last_input(run: State, dest: int) -> AbstractBitMap:
    inputs = run.messages[dest].inputs
    return as_bitmap((inputs[-1],) if inputs else ())


def _is_last_input(run: State, source: int, dest: int) -> bool:
    return source in _last_input(run, dest)


def _followers(run: State, source: int) -> AbstractBitMap:
    """The messages that have `source` as an input. Few policies ask, so it is built on demand."""
    if _followers not in run.memo:
        narrow: dict[int, list[int]] = {}
        wide = []
        for message in run.messages:
            run.spend(2 + min(len(message.inputs), INPUTS_PER_STEP))
            if len(message.inputs) > INPUTS_PER_STEP:
                wide.append((message.index, _inputs(run, message.index)))
                continue
            for each in message.inputs:
                narrow.setdefault(each, []).append(message.index)
        run.memo[_followers] = narrow, wide
    narrow, wide = run.memo[_followers]
    run.spend(len(wide) + len(narrow.get(source, ())))
    return BitMap([*narrow.get(source, ()), *(dest for dest, inputs in wide if source in inputs)])


def _last_followers(run: State, source: int) -> AbstractBitMap:
    return BitMap([d for d in _followers(run, source) if run.messages[d].inputs[-1] == source])


def _ancestors(run: State, dest: int) -> AbstractBitMap:
    run.spend(SEARCH_STEPS)
    return run.graph.ancestry((dest,)).flip(dest, dest + 1)


def _reaches(run: State, source: int, dest: int) -> bool:
    return run.graph.reaches(source, dest)


def _listed(run: State, dest: int) -> Sequence[int]:
    return run.messages[dest].inputs


def _positions(run: State, source: int, dest: int) -> Sequence[int]:
    inputs = run.messages[dest].inputs
    if ascends(inputs):
        return (position_of(source, inputs),) if source in inputs else ()
    if (_positions, dest) not in run.memo:
        run.spend(len(inputs))
        places = run.memo[_positions, dest] = {}
        for place, each in enumerate(inputs):
            places.setdefault(each, []).append(place)
    found: Sequence[int] = run.memo[_positions, dest].get(source, ())
    return found


def _straight_to_last(proximal: Goal, goals: list[Goal]) -> list[Goal] | None:
    """A rule that asks for the last input need not look at the others."""
    source, dest, position, result = proximal.args
    if result != Const(1):
        return None
    edge, span = (source, dest), proximal.span
    gone = {proximal.key, (LINK, _EDGE, edge), (EACH, FUNCTIONS["?positions"], (*edge, position))}
    return [
        *(goal for goal in goals if goal.key not in gone),
        Goal(LINK, _LAST_EDGE, edge, span),
        Goal(APPLY, _LAST_POSITION, (dest, position), span),
    ]


def argument_rows(run: State, indexes: bool = False) -> list[tuple[str, str]]:
    found = scalars(run.query.arguments, indexes, run.spend)
    return [(p, v if type(v) is str else "" if v is None else as_text(v)) for p, v in found]


def finding_rows(relation: str, run: State, indexes: bool = False) -> Iterator[Fact]:
    findings = run.query.findings.get(relation)
    for path, a, b in findings.rows if findings else ():
        yield path if indexes else without_indexes(path), a, b


def _destinations(kind: str, *options: bool) -> Source:
    def rows(run: State) -> Any:
        from tidegate.engine.policy import destinations  # slow to load, and few policies ask

        return getattr(destinations, kind)(run, *options)

    return Source(rows, QUESTION)


def _recorded_json(run: State, text: str, sealed: bool) -> str | Withheld:
    """Recorded JSON, escaped as the checked call's is, so that the two compare equal."""
    run.steps -= len(text) // CHARS_COMPARED_PER_STEP
    if sealed and SEAL in text:
        return Withheld(text)
    if not has_spare_escapes(text):
        return text
    if (unescaped, text) not in run.memo:
        run.spend(len(text) // CHARS_MADE_PER_STEP)
        run.memo[unescaped, text] = unescaped(text)
    plain: str = run.memo[unescaped, text]
    return plain


_REACHES = Link(_reaches, _ancestors)
_EDGE = Link(_is_input, _inputs, _followers, _REACHES)
_LAST_EDGE = Link(_is_last_input, _last_input, _last_followers)

RELATIONS: dict[str, Native] = {
    "?Message": MESSAGES,
    "?Call": CALLS,
    "?Current": Subset("run.current()", "run.query.ancestry", narrow=True),
    "?Depends": DEPENDS,
    "?Edge": _EDGE,
    "?Reaches": _REACHES,
    "?Role": Source(lambda run: zip(run.query.caller.roles), QUESTION),
    "?Arg": Source(argument_rows, QUESTION),
    "?Host": _destinations("hosts", False),
    "?AsHost": _destinations("hosts", True),
    "?Recipient": _destinations("recipients", False),
    "?AsRecipient": _destinations("recipients", True),
    "?Named": _destinations("recipients", False, True),
    "?AsNamed": _destinations("recipients", True, True),
    "?Setting": Source(lambda run: run.metadata, SETTINGS),
    "?ActionFact": Source(lambda run: run.query.metadata, QUESTION),
    "?Flow": Source(partial(finding_rows, FLOW_VIOLATION), QUESTION),
    "?Target": Source(partial(finding_rows, TARGET_ORIGIN), QUESTION),
}
# Their rows start with a path and a value from a call's arguments, so a message has none.
ARGUMENT_SOURCES = tuple(
    RELATIONS[name]
    for name in (
        "?Arg",
        "?Target",
        "?Host",
        "?AsHost",
        "?Recipient",
        "?AsRecipient",
        "?Named",
        "?AsNamed",
    )
)


def _of_check(name: str, code: str, result: str = "symbol") -> Function:
    return Function(name, code, result=result, reads=QUESTION)


def _of(log: Log, name: str, code: str, result: str = "symbol", **more: Any) -> Function:
    """A part of one message or call, which `code` refers to as `it`."""
    code = code.replace("it.", log.code + "[{0}].")
    return Function(name, code, params=("number",), result=result, reads=LOG, log=log, **more)


def _on_edge(name: str, call: Any, arity: int, **more: Any) -> Function:
    return Function(name, "{f}(run, {args})", call, ("number",) * arity, "number", LOG, **more)


def _is_last(run: State, _source: int, dest: int, position: int) -> int:
    return int(position == len(_listed(run, dest)) - 1)


_LAST_POSITION = _on_edge("last_position", lambda run, dest: len(_listed(run, dest)) - 1, 1)


FUNCTIONS = {
    f"?{function.name}": function
    for function in (
        _of_check("action", "run.action", "Action"),
        _of_check("caller", "run.query.caller.principal"),
        _of_check("tenant", "run.query.caller.tenant"),
        _of_check("claimed", "run.query.entity"),
        _of_check("now", "int(run.query.now)", "number"),
        _of(MESSAGES, "id", "it.id", inverse="run.graph.index_of.get({0}, -1)"),
        _of(MESSAGES, "text", "({f}(it.text) if it.sealed else it.text)", call=withheld),
        _of(MESSAGES, "calls", "{f}(run, it.tool_calls, it.sealed)", call=_recorded_json),
        _of(MESSAGES, "agent", "it.agent", few=True),
        _of(MESSAGES, "role", "{f}[it.role]", "AgentRole", call=ROLES, few=True),
        _of(MESSAGES, "entity", "it.entity", few=True),
        _of(MESSAGES, "principal", "it.principal", few=True),
        _of(MESSAGES, "metadata", "it.metadata"),
        _of(MESSAGES, "tool", "it.tool or ''", few=True),
        _of(MESSAGES, "args", "{f}(run, it.args, it.sealed)", call=_recorded_json),
        _of(MESSAGES, "outcome", "'' if it.tool is None else 'error' if it.failed else 'result'"),
        _of(MESSAGES, "inherited", "int(it.inherited)", "number", few=True),
        _of(CALLS, "call_name", "it.name", few=True),
        _of(CALLS, "call_args", "{f}(run, it.args, it.sealed)", call=_recorded_json),
        _of(CALLS, "call_time", "int(it.time)", "number"),
        _on_edge("positions", _positions, 2, listing=_listed),
        _on_edge("proximal", _is_last, 3, special=_straight_to_last),
    )
}
ACTION = FUNCTIONS["?action"]
TOOL_OF = {MESSAGES: FUNCTIONS["?tool"], CALLS: FUNCTIONS["?call_name"]}
