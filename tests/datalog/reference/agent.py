"""What a policy's relations and verdict mean: the whole program, run afresh on all history."""

import json
from dataclasses import dataclass, field
from functools import cache

from tests.datalog.reference.naive import Model, needed_by
from tidegate.datalog import Program, parse
from tidegate.wire.actions import HttpRequest, SendMessage, ToolCall

PRELUDE = parse("""
.type Message = [
    contents: symbol, tools_json: symbol, agent: symbol, agent_role: Role, entity: symbol,
    principal: symbol
]
.type EdgeInfo = [proximal: number, message_index: number]

IsTool(action, name) :- Actions(_, action), action = $CallTool(name, _).
IsToolCall(action) :- IsTool(action, _).
QueriesHost(action, @url_host(url)) :- Actions(_, action), action = $HTTPRequest(url, _, _).
HasPrincipal() :- Principal(_).
HasRole(role) :- Principal(p), PrincipalRole(p, role).

Edge(a, b) :- EdgeData(a, b, _).
EdgePrincipal(a, b, m.principal) :- Edge(a, b), SentMessage(b, m).
Behind(a) :- Current(b), Edge(a, b).
Behind(a) :- Behind(b), Edge(a, b).
CurrentDepends(id) :- Behind(id).
CurrentDepends(id) :- Current(id), SentMessage(id, m), m.agent_role != $Assistant().
ReachableFrom(a, b) :- Edge(a, b), CurrentDepends(a), CurrentDepends(b).
ReachableFrom(a, c) :- Edge(a, b), ReachableFrom(b, c).

ToolResultField(tool, name, value) :-
    ToolResultFieldName(name), ToolResult(id, tool, _), CurrentDepends(id), SentMessage(id, m),
    value = @json_get_str(m.contents, name), value != "".
UnattributedInput(id) :-
    SentMessage(id, m), @json_get_str(m.contents, "provenance") = "unattributed external input".
DependsOnUnattributedInput() :- UnattributedInput(id), CurrentDepends(id).
""")
COUNTED = ("PriorCall", "CallTime")  # two equal calls are two calls
ROLES = {"user": "UserRole", "system": "SystemRole", "llm": "Assistant", "agent": "AgentType"}


@cache
def _field(text, key):
    try:
        return json.loads(text).get(key)
    except (ValueError, AttributeError):
        return None


def _is_broken(text):
    try:
        return not isinstance(json.loads(text or "{}"), dict | None)
    except ValueError:
        return True


def _as_text(value):
    if value is None or isinstance(value, list | dict):
        return ""
    return value if isinstance(value, str) else json.dumps(value)


def _as_number(value):
    try:
        return int(_as_text(value))
    except ValueError:
        return -1


# Enough for the generated scenarios, whose calls are readable and whose numbers are whole.
FUNCTORS = {
    "json_get_str": lambda text, key: _as_text(_field(text, key)),
    "json_get_int": lambda text, key: _as_number(_field(text, key)),
    # For spelling out what a limit means: see `test_missing_values.py`.
    "may_be_there": lambda text, key: int(_field(text, key) is not None or _is_broken(text)),
    "is_number": lambda text, key: int(_as_text(_field(text, key)).isdigit()),
    "str_contains": lambda text, part: int(part in text),
    "str_starts_with": lambda text, prefix: int(text.startswith(prefix)),
    "str_to_lower": str.lower,
    "url_host": lambda url: url.split("/")[2],
}


def guessing(args, key, guess):
    """The functors, as they would be if the field `key` of the text `args` held `guess`."""

    def reader(convert):
        return lambda *at: convert(guess if at == (args, key) else _field(*at))

    return FUNCTORS | {"json_get_str": reader(_as_text), "json_get_int": reader(_as_number)}


def _leaves(value, path):
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, f"{path}[]")
    else:
        yield path, _as_text(value)


@dataclass
class Answer:
    verdict: str
    reasons: set
    transforms: set


@dataclass
class World:
    """One session, as the facts that it has gathered."""

    program: Program
    metadata: tuple = ()
    facts: dict = field(default_factory=dict)
    ids: list = field(default_factory=list)
    calls: dict = field(default_factory=dict)  # the `seq` of each, by its id

    def record(self, op, caller):
        computed = op.role == "llm" or (op.role == "agent" and op.result_of is None)
        inputs = op.inputs if op.inputs is not None else self.ids if computed else ()
        for position, source in enumerate(inputs):
            self._add("EdgeData", source, op.id, (int(position == len(inputs) - 1), position))
        role = (ROLES[op.role],)
        self._add("SentMessage", op.id, (op.contents, "[]", op.agent, role, "", caller.principal))
        self._add("MessageOrder", op.id, len(self.ids))
        if call := op.result_of:
            self._add("ToolError" if op.error else "ToolResult", op.id, call.name, call.args)
        self.ids.append(op.id)

    def decide(self, op, caller, now, functors=FUNCTORS):
        program = self.program
        facts = self.facts | self._facts_of(op, caller, now)
        model = Model(
            needed_by(program.rules, PRELUDE.rules) + program.rules,
            PRELUDE.types + program.types,
            facts,
            functors,
            COUNTED,
        )
        reasons = {(kind, text) for _, kind, text, _ in model.rows["DenialReason"]}
        for rule in program.rules:
            if rule.head.relation == "Unauthorized" and model.derive(rule):
                reasons.add(("ask" if rule.annotations.ask else "block", rule.annotations.message))
        blocked = any(kind == "block" for kind, _ in reasons) or not model.rows["IsAuthorized"]
        verdict = "deny" if blocked else "ask" if reasons else "allow"
        return Answer(verdict, reasons, {name for _, name in model.rows["ApplyTransform"]})

    def allowed(self, id, action, now):
        if isinstance(action, ToolCall):
            seq = self.calls[id] = len(self.calls)
            self._add("PriorCall", seq, action.name, action.args)
            self._add("CallTime", seq, now)

    def withdraw(self, id):
        for name in COUNTED:
            self.facts[name] = {row for row in self.facts[name] if row[0] != self.calls[id]}

    def _add(self, relation, *row):
        self.facts.setdefault(relation, set()).add(row)

    def _facts_of(self, op, caller, now):
        leaves = ()
        match op.action:
            case ToolCall(name, args):
                action, leaves = ("CallTool", name, args), _leaves(json.loads(args), "")
            case HttpRequest(url, body, headers):
                action = ("HTTPRequest", url, body, headers)
            case SendMessage(text, role, agent):
                action = ("SendAttempt", (text, "[]", agent, (ROLES[role],), "", caller.principal))
        return {
            "Actions": {(0, action)},
            "Arg": {(0, *leaf) for leaf in leaves},
            "ActionMetadata": {(0, *row) for row in op.metadata},
            "Current": {(id,) for id in (self.ids if op.inputs is None else op.inputs)},
            "Now": {(now,)},
            "PolicyMetadata": set(self.metadata),
            "Principal": {(caller.principal,)},
            "PrincipalRole": {(caller.principal, role) for role in caller.roles},
            "TenantId": {(caller.tenant,)},
        }
