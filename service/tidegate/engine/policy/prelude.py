"""The relations that every policy can read, defined in Datalog over a few native ones.

Names that start with `?` are hidden from policies. To them a message is its id; here it is its
place in the session, and each of its parts is a function of that. The optimizer inlines all of it.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from msgspec.structs import replace

from tidegate.datalog import Program, parse
from tidegate.datalog.check.schema import Host
from tidegate.datalog.runtime.operations import EXACT_CONVERSIONS
from tidegate.engine.policy import natives
from tidegate.engine.policy.functors import metered

LIBRARY_PREFIX = "tidegate/"

_TEXT = """
.type AgentRole = UserRole {} | SystemRole {} | Assistant {} | AgentType {}
.type Message = [
    contents: symbol, tools_json: symbol, agent: symbol, agent_role: AgentRole,
    entity: symbol, principal: symbol
]
.type Action = CallTool {fn_name: symbol, args: symbol}
    | HTTPRequest {url: symbol, body: symbol, headers_json: symbol}
    | SendAttempt {message: Message}
.type EdgeInfo = [proximal: number, message_index: number]
.type Role = AgentRole

.decl ?Message, ?Call, ?Current, ?Depends(place: number)
.decl ?Edge, ?Reaches(source: number, dest: number)
.decl ?Role(role: symbol)
.decl ?Arg(path: symbol, value: symbol)
.decl ?Setting, ?ActionFact, ?Flow, ?Target(a: symbol, b: symbol, c: symbol)

.decl Actions(idx: unsigned, action: Action)
.decl IsTool(action: Action, name: symbol)
.decl IsToolCall(action: Action)
.decl QueriesHost(action: Action, host: symbol)
.decl ActionMetadata(idx: unsigned, rel: symbol, a: symbol, b: symbol)
.decl Arg(idx: unsigned, path: symbol, value: symbol)
.decl FlowViolation(idx: unsigned, sink: symbol, kind: symbol, proof: symbol)
.decl TargetOrigin(idx: unsigned, path: symbol, value: symbol, origin: symbol)
Actions(0, @?action()).
IsTool(a, name) :- Actions(_, a), a = $CallTool(name, _).
IsToolCall(a) :- IsTool(a, _).
QueriesHost(a, @url_host(url)) :- Actions(_, a), a = $HTTPRequest(url, _, _).
ActionMetadata(0, rel, a, b) :- ?ActionFact(rel, a, b).
Arg(0, path, value) :- ?Arg(path, value).
FlowViolation(0, sink, kind, proof) :- ?Flow(sink, kind, proof).
TargetOrigin(0, path, value, origin) :- ?Target(path, value, origin).

.decl ?Host, ?AsHost, ?Recipient, ?AsRecipient(a: symbol, b: symbol, c: symbol)
.decl ReachesHost, ArgAsHost(idx: unsigned, path: symbol, host: symbol, port: symbol)
.decl ReachesRecipient, ArgAsRecipient(idx: unsigned, path: symbol, who: symbol, domain: symbol)
ReachesHost(0, path, host, port) :- ?Host(path, host, port).
ArgAsHost(0, path, host, port) :- ?AsHost(path, host, port).
ReachesRecipient(0, path, who, domain) :- ?Recipient(path, who, domain).
ArgAsRecipient(0, path, who, domain) :- ?AsRecipient(path, who, domain).
.decl ?Named, ?AsNamed(a: symbol, b: symbol, c: symbol)
.decl NamesRecipient, ArgNamesRecipient(idx: unsigned, path: symbol, who: symbol, domain: symbol)
NamesRecipient(0, path, who, domain) :- ?Named(path, who, domain).
ArgNamesRecipient(0, path, who, domain) :- ?AsNamed(path, who, domain).

.decl Principal, TenantId, Entity(id: symbol)
.decl PrincipalRole(principal: symbol, role: symbol)
.decl HasPrincipal()
.decl HasRole(role: symbol)
.decl PolicyMetadata(rel: symbol, a: symbol, b: symbol)
Principal(id) :- id = @?caller(), id != "".
TenantId(@?tenant()).
Entity(id) :- id = @?claimed(), id != "".
PrincipalRole(@?caller(), role) :- ?Role(role).
HasPrincipal() :- Principal(_).
HasRole(role) :- ?Role(role).
PolicyMetadata(rel, a, b) :- ?Setting(rel, a, b).

.decl SentMessage(id: symbol, message: Message)
.decl ToolResult, ToolError(id: symbol, fn_name: symbol, args: symbol)
.decl MessageMetadata(id: symbol, json: symbol)
.decl MessageOrder(id: symbol, n: number)
.decl InheritedResult(id: symbol, fn_name: symbol)
SentMessage(@?id(m), [@?text(m), @?calls(m), @?agent(m), @?role(m), @?entity(m), @?principal(m)]) :-
    ?Message(m).
ToolResult(@?id(m), @?tool(m), @?args(m)) :- ?Message(m), @?outcome(m) = "result".
ToolError(@?id(m), @?tool(m), @?args(m)) :- ?Message(m), @?outcome(m) = "error".
MessageMetadata(@?id(m), json) :- ?Message(m), json = @?metadata(m), json != "".
MessageOrder(@?id(m), m) :- ?Message(m).
InheritedResult(@?id(m), @?tool(m)) :- ?Message(m), @?inherited(m) = 1, @?tool(m) != "".

.decl Current, CurrentDepends(id: symbol)
.decl Edge, ReachableFrom(source: symbol, dest: symbol)
.decl EdgeData(source: symbol, dest: symbol, data: EdgeInfo)
.decl EdgePrincipal, EdgeEntity(source: symbol, dest: symbol, who: symbol)
Current(@?id(m)) :- ?Message(m), ?Current(m).
CurrentDepends(@?id(m)) :- ?Message(m), ?Depends(m).
Edge(@?id(s), @?id(d)) :- ?Message(s), ?Message(d), ?Edge(s, d).
ReachableFrom(@?id(s), @?id(d)) :-
    ?Message(s), ?Message(d), ?Depends(s), ?Depends(d), ?Reaches(s, d).
EdgeData(@?id(s), @?id(d), [@?proximal(s, d, n), n]) :-
    ?Message(s), ?Message(d), ?Edge(s, d), n = @?positions(s, d).
EdgePrincipal(s, d, message.principal) :- Edge(s, d), SentMessage(d, message).
EdgeEntity(s, d, who) :- Edge(s, d), SentMessage(d, message), who = message.entity, who != "".

.decl PriorCall(seq: number, fn_name: symbol, args: symbol)
.decl CallTime(seq: number, t: number)
.decl Now(t: number)
PriorCall(c, @?call_name(c), @?call_args(c)) :- ?Call(c).
CallTime(c, @?call_time(c)) :- ?Call(c).
Now(@?now()).

.decl ToolResultFieldName(field: symbol)
.decl ToolResultField(tool: symbol, field: symbol, value: symbol)
.decl UnattributedInput(id: symbol)
.decl UnattributedInputOrigin(id: symbol, origin: symbol)
.decl DependsOnUnattributedInput()
ToolResultField(tool, field, value) :-
    CurrentDepends(id), ToolResult(id, tool, _), SentMessage(id, message),
    ToolResultFieldName(field), value = @json_get_str(message.contents, field), value != "".
UnattributedInput(id) :-
    SentMessage(id, message),
    @json_get_str(message.contents, "provenance") = "unattributed external input".
UnattributedInputOrigin(id, @json_get_str(message.contents, "origin")) :-
    UnattributedInput(id), SentMessage(id, message).
DependsOnUnattributedInput() :- CurrentDepends(id), UnattributedInput(id).

.decl IsAuthorized, Unauthorized, Authorized, AllowPassthrough, DenyUnauthorized(idx: unsigned)
.decl DenialReason(idx: unsigned, kind: symbol, reason: symbol, suggestion: symbol)
.decl ApplyTransform(idx: unsigned, id: symbol)
.decl Budget(name: symbol, limit: number, seconds: number)
.decl Charge(idx: unsigned, name: symbol, key: symbol, amount: number)
.decl CurrentDependsPolicyRelevant, ReachableFromPolicyRelevant()
CurrentDependsPolicyRelevant(). ReachableFromPolicyRelevant().
.decl ?Blocked(idx: unsigned)
Authorized(i) :- IsAuthorized(i), !?Blocked(i).
?Blocked(i) :- Unauthorized(i).
"""

# Tidegate's additions to SASY's relations. A policy may declare its own of the same name.
OWN = frozenset(
    {"Arg", "PriorCall", "ToolError", "CallTime", "Now", "MessageOrder", "InheritedResult"}
    | {"FlowViolation", "TargetOrigin"}
    | {"ReachesHost", "ArgAsHost", "ReachesRecipient", "ArgAsRecipient"}
    | {"NamesRecipient", "ArgNamesRecipient"}
)
BUDGETS = frozenset({"Budget", "Charge"})  # likewise, if its own has other columns
IGNORED = frozenset({"AllowPassthrough", "DenyUnauthorized"})  # accepted, and without effect
COUNTED = frozenset({"PriorCall", "CallTime"})  # a budget must count two calls that look alike
GATES = frozenset({"CurrentDependsPolicyRelevant", "ReachableFromPolicyRelevant"})  # always true
_RECORDED = frozenset(
    {"Actions", "SentMessage", "ToolResult", "MessageMetadata", "Current", "CurrentDepends"}
    | {"Edge", "EdgeData", "EdgePrincipal", "EdgeEntity", "ReachableFrom"}
)
# Rules for these would seem to change what is derived from them, and would not.
_DERIVING = frozenset({"Principal", "PrincipalRole", "Authorized"})
_DECLINED = {"llm_check_fn": "a functor must be quick and repeatable, so none asks a model"}
_SEARCHING = {"str_contains": replace(metered.FUNCTORS["str_contains"], searches=(0, 1))}


def host(registered: Mapping[str, Callable[..., Any]]) -> Host:
    """All that the compiler is told of the engine. `registered` are the operator's functors."""
    return Host(
        prelude=_program(),
        natives=natives.RELATIONS,
        functors=natives.FUNCTIONS | metered.FUNCTORS | _SEARCHING,
        operations=EXACT_CONVERSIONS,
        registered=registered,
        sealed=OWN | _RECORDED | _DERIVING,
        overridable=OWN | BUDGETS | IGNORED | GATES,
        outputs=BUDGETS,
        unread=IGNORED | GATES,
        counted=COUNTED,
        declined=_DECLINED,
        library=LIBRARY_PREFIX,
    )


@cache
def _program() -> Program:
    return parse(_TEXT, "<built in>")
