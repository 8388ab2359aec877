"""A policy's test cases as data: a history, an action and the verdict expected, in TOML."""

import tomllib
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import field

from tidegate.errors import InvalidRequest
from tidegate.wire.actions import Action, HttpRequest, Role, SendMessage, ToolCall
from tidegate.wire.base import Fact, Strict
from tidegate.wire.decision import Verdict
from tidegate.wire.text import printable, to_json

SUFFIX = ".cases.toml"

# A table, or JSON text for what TOML cannot say: null, a duplicate key, broken syntax.
Json = dict[str, Any] | str
T = TypeVar("T")


class Call(Strict, frozen=True):
    """A tool call."""

    tool: str
    args: Json = field(default_factory=dict)

    def action(self) -> ToolCall:
        return ToolCall(self.tool, json_text(self.args))


class Request(Strict, frozen=True):
    """An outgoing HTTP request."""

    url: str
    body: Json = ""
    headers: Json = field(default_factory=dict)


class Outgoing(Strict, frozen=True):
    """An outgoing message."""

    text: str
    role: Role = "agent"
    agent: str = ""


class Prior(Strict, frozen=True):
    """A call that the session was allowed earlier, at `time` (by default, the case's `now`)."""

    tool: str
    args: Json = field(default_factory=dict)
    time: float | None = None


class Recorded(Strict, frozen=True):
    """A message of the history, as `record` takes it. `result_of` and `args` name its call.

    An `id` is needed only to list the message among `inputs`. `principal` is who recorded it, by
    default the case's caller.
    """

    text: Json = ""
    id: str = ""
    role: Role = "agent"
    result_of: str | None = None
    args: Json = field(default_factory=dict)
    error: bool = False
    inputs: tuple[str, ...] | None = None
    tool_calls: tuple[Call, ...] = ()
    agent: str = ""
    entity: str = ""
    principal: str | None = None
    metadata: Json = ""


class Scenario(Strict, frozen=True, kw_only=True):
    """One check and all that it depends on. It has one of `call`, `request` and `message`.

    `metadata` adds to the file's `PolicyMetadata`. `now` is in Unix seconds.
    """

    call: Call | None = None
    request: Request | None = None
    message: Outgoing | None = None
    inputs: tuple[str, ...] | None = None
    tenant: str = "local"
    principal: str = "agent"
    roles: tuple[str, ...] = ()
    entity: str = ""
    now: float = 0.0
    metadata: tuple[Fact, ...] = ()
    action_metadata: tuple[Fact, ...] = ()
    history: tuple[Recorded, ...] = ()
    prior_calls: tuple[Prior, ...] = ()

    def action(self) -> Action:
        match self.call, self.request, self.message:
            case Call() as call, None, None:
                return call.action()
            case None, Request(url, body, headers), None:
                return HttpRequest(url, json_text(body), json_text(headers))
            case None, None, Outgoing(text, role, agent):
                return SendMessage(text, role, agent)
        raise InvalidRequest("give exactly one of `call`, `request` and `message`")


class Case(Scenario, frozen=True, kw_only=True):
    """A scenario and its verdict. `reason` is text that one of the reasons must hold."""

    name: str
    expect: Verdict
    reason: str = ""
    transforms: tuple[str, ...] | None = None


class CaseFile(Strict, frozen=True):
    """The cases of one policy: by default NAME.dl, for a file called NAME.cases.toml.

    `policy` is a path from the file's folder, and `metadata` is every case's `PolicyMetadata`.
    `setup` is Datalog that is added to the policy for these cases alone, such as its settings.
    `history` comes before each case's own.
    """

    policy: str = ""
    setup: str = ""
    metadata: tuple[Fact, ...] = ()
    history: tuple[Recorded, ...] = ()
    cases: tuple[Case, ...] = field(default=(), name="case")


def action_fields(action: Action) -> dict[str, Any]:
    """The keyword argument that gives a `Case` this action."""
    match action:
        case ToolCall(name, args):
            return {"call": Call(name, args)}
        case HttpRequest(url, body, headers):
            return {"request": Request(url, body, headers)}
        case SendMessage(contents, role, agent):
            return {"message": Outgoing(contents, role, agent)}


def json_text(value: Json) -> str:
    return value if isinstance(value, str) else to_json(value)


def dump(file: CaseFile) -> str:
    """The TOML text of a case file."""
    import tomli_w

    data = msgspec.to_builtins(file)
    if file.cases:  # a reader looks for the name first
        data["case"] = [{"name": case["name"]} | case for case in data["case"]]
    return tomli_w.dumps(data)


def read(path: Path, kind: type[T]) -> T:
    """Read a `CaseFile` or a `Scenario`, or raise `InvalidRequest` with the place and the cause."""
    try:
        return msgspec.convert(tomllib.loads(path.read_text("utf-8-sig")), kind)
    except OSError as error:
        raise InvalidRequest(printable(f"{path}: {error.strerror}")) from None
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InvalidRequest(printable(f"{path}: {error}")) from None
