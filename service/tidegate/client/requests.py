"""From the values that programs pass to the operations that an engine takes."""

import contextlib
import itertools
import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Protocol, TypedDict, TypeVar

import msgspec

from tidegate import forking
from tidegate.client.values import plain_arguments
from tidegate.errors import InvalidRequest
from tidegate.text.json import BINARY, scrub, to_json
from tidegate.wire.actions import Action, HttpRequest, Role, ToolCall
from tidegate.wire.base import ID_PATTERN, Fact
from tidegate.wire.decision import Decision, split_decision_id
from tidegate.wire.guard import Observation
from tidegate.wire.labels import MessageLabel, Sinks
from tidegate.wire.operations import Check, Record

T = TypeVar("T")

Arguments = Mapping[str, Any] | str | None
CallPair = tuple[str, Arguments]

ROLES = ("system", "user", "llm", "agent")

_is_id = re.compile(ID_PATTERN).fullmatch


class Labelled(Protocol):
    """A static `tidegate.Label`, which lives in a layer above this one."""

    def for_message(self) -> MessageLabel: ...

    def for_sink(self) -> Sinks: ...


class RecordOptions(TypedDict, total=False):
    role: Role
    inputs: Iterable[str] | None
    result_of: CallPair | None
    error: bool
    tool_calls: Iterable[CallPair]
    agent: str
    entity: str
    metadata: Mapping[str, Any] | str | None
    label: Labelled | MessageLabel | None
    observation: Observation | None
    origins: Iterable[str]
    id: str


class CheckOptions(TypedDict, total=False):
    entity: str
    metadata: Iterable[Sequence[str]]
    requires: Labelled | Sinks | None
    asked: Decision | str | None
    enforce: bool
    id: str


def _reseed() -> None:
    global _prefix, _counter
    _prefix, _counter = secrets.token_hex(8), itertools.count()


_prefix: str
_counter: "itertools.count[int]"
_reseed()
forking.in_child(_reseed)


def new_id() -> str:
    """An operation id that no other process will make."""
    return f"{_prefix}-{next(_counter)}"


def tool_call(name: str, args: Arguments) -> ToolCall:
    if type(name) is not str:
        raise InvalidRequest(f"a tool's name is a str, not {type(name).__name__}")
    marked: set[str] = set()
    text = "{}" if args is None else as_text(args, lambda data: plain_arguments(data, marked))
    return ToolCall(name if name.isascii() else scrub(name), text, paths(marked) if marked else ())


def http_request(url: object, body: object, headers: object) -> HttpRequest:
    marked: set[str] = set()

    def text(name: str, part: object) -> str:
        if hasattr(part, "get_secret_value"):
            part = plain_arguments(part, marked, name)
        return as_text(part, partial(plain_arguments, secrets=marked, path=f"{name}."))

    parts = text("url", url), text("body", body), text("headers", headers or {})
    return HttpRequest(*parts, paths(marked))


def paths(marked: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(map(scrub, marked)))


def as_text(value: object, flatten: Callable[[Any], Any] | None = None) -> str:
    """Text as it is, and anything else as JSON."""
    if type(value) is not dict:
        if isinstance(value, str):
            return scrub(str.__str__(value))
        if isinstance(value, BINARY):
            return str(value, errors="replace")
    try:
        return to_json(value, flatten)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidRequest(f"this value cannot be written as JSON: {error}") from None


def validated(value: object, kind: type[T], name: str) -> T:
    """Hold a value to the wire's types, so that both transports refuse the same things."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise InvalidRequest(f"`{name}` is not valid: {error}") from None


def checked_role(role: Role) -> Role:
    if role not in ROLES:
        raise InvalidRequest(f"the role {role!r} is not one of {', '.join(ROLES)}")
    return role


def facts(rows: Iterable[Sequence[str]], name: str) -> tuple[Fact, ...]:
    checked = validated(list(rows), tuple[Fact, ...], f"{name} (rows of three strings)")
    return tuple((scrub(a), scrub(b), scrub(c)) for a, b, c in checked)


def record(
    contents: object,
    *,
    role: Role = "agent",
    inputs: Iterable[str] | None = None,
    result_of: CallPair | None = None,
    error: bool = False,
    tool_calls: Iterable[CallPair] = (),
    agent: str = "",
    entity: str = "",
    metadata: Mapping[str, Any] | str | None = None,
    label: Labelled | MessageLabel | None = None,
    observation: Observation | None = None,
    origins: Iterable[str] = (),
    id: str = "",
) -> Record:
    return Record(
        given_id(id) if id else new_id(),
        "" if contents is None else as_text(contents),
        checked_role(role),
        None if inputs is None else ids(inputs),
        None if result_of is None else pair(result_of),
        bool(error),
        tuple(map(pair, tool_calls)) if tool_calls else (),
        as_text(agent) if agent else "",
        as_text(entity) if entity else "",
        as_text(metadata) if metadata else "",
        label if label is None or isinstance(label, MessageLabel) else label.for_message(),
        observation,
        () if origins == () else strings(origins, "origins"),
    )


def stand_in(contents: object, options: RecordOptions) -> Record:
    """As much of a malformed record as lets a corrected one take its place."""
    with contextlib.suppress(Exception):
        role = options.get("role", "agent")
        kept = record(contents, result_of=options.get("result_of"))
        origins = ("",) if options.get("origins") else ()  # so that it is not mended by having none
        return msgspec.structs.replace(kept, role=role if role in ROLES else "", origins=origins)
    return Record(new_id(), new_id())  # like no other: only `discard_failed` clears it


def check(action: Action, inputs: Iterable[str] | None, options: CheckOptions) -> Check:
    given = None if inputs is None else ids(inputs)
    return _check_with(action, given, **options) if options else Check(new_id(), action, given)


def _check_with(
    action: Action,
    inputs: tuple[str, ...] | None,
    *,
    entity: str = "",
    metadata: Iterable[Sequence[str]] = (),
    requires: Labelled | Sinks | None = None,
    asked: Decision | str | None = None,
    enforce: bool = True,
    id: str = "",
) -> Check:
    return Check(
        given_id(id) if id else new_id(),
        action,
        inputs,
        as_text(entity) if entity else "",
        facts(metadata, "metadata") if metadata else (),
        requires if requires is None or isinstance(requires, Sinks) else requires.for_sink(),
        asked=None if asked is None else split_id(asked)[1],
        enforce=bool(enforce),
    )


def split_id(decision: Decision | str) -> tuple[str, str]:
    """The ids of the session and of the check, from a decision or its id."""
    given = decision.id if isinstance(decision, Decision) else as_text(decision)
    session, check = split_decision_id(given)
    if not session:
        raise InvalidRequest(f"{given!r} is not a decision's id")
    return session, given_id(check)


def pair(call: CallPair) -> ToolCall:
    if not isinstance(call, tuple | list) or len(call) != 2:
        raise InvalidRequest("a call is a pair: (tool name, arguments)")
    return tool_call(*call)


def ids(inputs: Iterable[str]) -> tuple[str, ...]:
    try:
        found = tuple(inputs)
        if not found and isinstance(inputs, Iterator):  # a used one would drop every source
            raise InvalidRequest("the iterator of inputs is empty: pass [] to mean none")
        if "".join(found).isascii() and type(inputs) not in (str, bytes):
            return found
    except TypeError:
        pass
    raise InvalidRequest("inputs are a list of the ids that `record` returned")


def strings(values: Iterable[str], name: str) -> tuple[str, ...]:
    """Bytes are read as text, since some stores hand a string back so."""
    if isinstance(values, Iterable) and not isinstance(values, str | bytes):
        found = tuple(values)
        if all(isinstance(each, (str, *BINARY)) for each in found):
            return tuple(map(as_text, found))
    raise InvalidRequest(f"`{name}` is a list of strings")


def given_id(id: str) -> str:
    if type(id) is not str or not _is_id(id):
        raise InvalidRequest("an id is 1 to 64 letters, digits, hyphens and underscores")
    return id
