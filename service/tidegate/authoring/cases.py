"""A policy's test cases as data: a history, an action and the verdict expected, in TOML."""

import tomllib
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import field

from tidegate.errors import InvalidRequest
from tidegate.provenance.lineage import Lineage, write_origin
from tidegate.text.json import to_json
from tidegate.text.terminal import printable
from tidegate.wire.actions import Action, HttpRequest, Role, SendMessage, ToolCall
from tidegate.wire.base import Fact, Strict
from tidegate.wire.decision import Verdict

SUFFIX = ".cases.toml"

# A table, or JSON text for what TOML cannot say: null, a duplicate key, broken syntax.
JsonOrText = dict[str, Any] | str
CaseData = dict[str, str | list[Any]]  # by name: a path from the case file's folder, or the rows
T = TypeVar("T")


class CaseCall(Strict, frozen=True):
    """A tool call."""

    tool: str
    args: JsonOrText = field(default_factory=dict)

    def action(self) -> ToolCall:
        return ToolCall(self.tool, json_text(self.args))


class CaseRequest(Strict, frozen=True):
    """An outgoing HTTP request."""

    url: str
    body: JsonOrText = ""
    headers: JsonOrText = field(default_factory=dict)


class Outgoing(Strict, frozen=True):
    """An outgoing message."""

    text: str
    role: Role = "agent"
    agent: str = ""


class Prior(Strict, frozen=True):
    """A call that was allowed earlier, at `time` (by default, the case's `now`).

    One that never `ran` was settled so, and one that was only `recorded` charged no shared budget.
    """

    tool: str
    args: JsonOrText = field(default_factory=dict)
    time: float | None = None
    ran: bool = True
    recorded: bool = False


class Spent(Strict, frozen=True):
    """What a shared budget holds for a key, since `time` (by default, the case's `now`)."""

    budget: str
    key: str
    amount: Decimal
    time: float | None = None


class CaseOrigin(Strict, frozen=True):
    """An origin, written out: the tools whose results and errors are behind a stored text."""

    results: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()
    unattributed: bool = False

    def written(self) -> str:
        tools = frozenset(self.results), frozenset(self.errors)
        return write_origin(Lineage(*tools, unattributed=self.unattributed))


class CaseMessage(Strict, frozen=True):
    """A message of the history, as `record` takes it. `result_of` and `args` name its call.

    An `id` is needed only to list the message among `inputs`. `principal` is who recorded it, by
    default the case's caller.
    """

    text: JsonOrText = ""
    id: str = ""
    role: Role = "agent"
    result_of: str | None = None
    args: JsonOrText = field(default_factory=dict)
    error: bool = False
    inputs: tuple[str, ...] | None = None
    tool_calls: tuple[CaseCall, ...] = ()
    agent: str = ""
    entity: str = ""
    principal: str | None = None
    metadata: JsonOrText = ""
    origins: tuple[str | CaseOrigin, ...] = ()


class Scenario(Strict, frozen=True, kw_only=True):
    """One check and all that it depends on. It has one of `call`, `request` and `message`.

    `metadata` adds to the file's `PolicyMetadata`. `now` is in Unix seconds. `target_origins` and
    `flow_violations` stand in for a guard and labels; left out, the check has none.
    """

    call: CaseCall | None = None
    request: CaseRequest | None = None
    message: Outgoing | None = None
    inputs: tuple[str, ...] | None = None
    tenant: str = "local"
    principal: str = "agent"
    roles: tuple[str, ...] = ()
    entity: str = ""
    now: float = 0.0
    metadata: tuple[Fact, ...] = ()
    data: CaseData = field(default_factory=dict)
    action_metadata: tuple[Fact, ...] = ()
    history: tuple[CaseMessage, ...] = ()
    prior_calls: tuple[Prior, ...] = ()
    spent: tuple[Spent, ...] | None = None  # left out, it is what the prior calls were charged
    target_origins: tuple[Fact, ...] | None = None
    flow_violations: tuple[Fact, ...] | None = None

    def action(self) -> Action:
        match self.call, self.request, self.message:
            case CaseCall() as call, None, None:
                return call.action()
            case None, CaseRequest(url, body, headers), None:
                return HttpRequest(url, json_text(body), json_text(headers))
            case None, None, Outgoing(text, role, agent):
                return SendMessage(text, role, agent)
        raise InvalidRequest("give exactly one of `call`, `request` and `message`")


class Case(Scenario, frozen=True, kw_only=True):
    """A scenario and its verdict. `reason` is text that one of the reasons must hold.

    `rule` is the id of a rule that must be among those that object, or for an allow, that allow.
    `approvers` is all that an ask must need: a number of any approvers, or numbers by role.
    `expires` is how long it must wait, as `@expires` has it.
    """

    name: str
    expect: Verdict
    reason: str = ""
    transforms: tuple[str, ...] | None = None
    approvers: int | dict[str, int] | None = None
    expires: str = ""
    rule: str = ""


class CaseFile(Strict, frozen=True):
    """The cases of one policy: by default NAME.dl, for a file called NAME.cases.toml.

    `policy` is a path from the file's folder, and `metadata` is every case's `PolicyMetadata`.
    `setup` is Datalog that is added to the policy for these cases alone, such as its settings.
    `history` comes before each case's own, and a case's `data` replaces the sets that it names.
    """

    policy: str = ""
    setup: str = ""
    metadata: tuple[Fact, ...] = ()
    history: tuple[CaseMessage, ...] = ()
    data: CaseData = field(default_factory=dict)
    cases: tuple[Case, ...] = field(default=(), name="case")


def action_fields(action: Action) -> dict[str, Any]:
    """The keyword argument that gives a `Case` this action."""
    match action:
        case ToolCall(name, args):
            return {"call": CaseCall(name, args)}
        case HttpRequest(url, body, headers):
            return {"request": CaseRequest(url, body, headers)}
        case SendMessage(contents, role, agent):
            return {"message": Outgoing(contents, role, agent)}


def json_text(value: JsonOrText) -> str:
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
