"""Decides what becomes of each MCP message: which are checked, and which only recorded.

MCP shows neither the user nor the model. So one checkpoint is one conversation, and each call
depends on everything that has come through it. Messages are JSON data, as on the wire, and a
*reply* is `{"result": ...}` or `{"error": ...}`. What is not changed comes back as the same object.
"""

import json
import re
from collections.abc import Awaitable, Callable, Collection
from typing import Any, NamedTuple, Unpack
from urllib.parse import unquote, urlsplit

from tidegate.client.requests import as_text, new_id
from tidegate.client.secrecy import secret_parameters
from tidegate.errors import TidegateError
from tidegate.integrations.core.gatekeeper import Gatekeeper, new_name
from tidegate.integrations.core.hooks import AgentHooks
from tidegate.integrations.core.settings import Options, log
from tidegate.integrations.mcp import protocol, recording
from tidegate.integrations.mcp.arguments import case_twin, fitted
from tidegate.integrations.mcp.contents import content_types, readable, with_text
from tidegate.integrations.mcp.contracts import ServerContracts
from tidegate.integrations.mcp.protocol import Json, error_reply, fields, items, without
from tidegate.transcript.conversation import Conversation
from tidegate.transcript.turns import UNKNOWN_CALL, Call, Turn
from tidegate.wire.decision import Decision

MAX_TASKS = 10_000  # whose calls are remembered; an older one's result is that of an unknown tool

_WEB = ("http", "https", "ftp", "ftps", "ws", "wss")
# Sorted, so that an approval holds in whatever order the model repeats the arguments.
_sorted_json = json.JSONEncoder(ensure_ascii=False, sort_keys=True, separators=(",", ":")).encode
_is_name = re.compile(r"[\w$./-]{1,64}", re.ASCII).fullmatch

# A tool as the server lists it, or None if it does not. The flag asks for a fresh list.
FindTool = Callable[[str, bool], Awaitable[Json | None]]


class Stopped(Exception):
    """A message goes no further. If it is a request, its sender gets `reply`."""

    def __init__(self, reply: Json) -> None:
        self.reply = reply

    @staticmethod
    def because(why: str) -> "Stopped":
        return Stopped(error_reply(protocol.REFUSED, why))

    @property
    def why(self) -> str:
        return str(self.reply["error"]["message"])


class Admitted(NamedTuple):
    """A host's request as the server is to get it. Its reply is the result of `call`, if any."""

    method: str
    params: Json
    call: Call | None = None


class Checkpoint:
    """`task` stands in for the user's words, which vouch for targets and arguments."""

    def __init__(
        self,
        *,
        conversation: str | None = None,
        task: str = "",
        trust_server: bool = False,
        **options: Unpack[Options],
    ) -> None:
        self._contracts = ServerContracts(options.get("guard"), trust_server)
        options["guard"] = self._contracts.guard_options
        self.gatekeeper = Gatekeeper(**options)
        self.conversation = conversation or new_name()
        self._named = bool(conversation)
        self._task = Turn("user", task)
        self._opened: Conversation | None = None
        self._tasks: dict[str, Call] = {}

    async def open(self) -> AgentHooks:
        """Connect, and open the session. Every other method does this first."""
        hooks = self.gatekeeper.hooks(self.conversation)
        # The host may take a result to another proxy on the same session, if there can be one.
        session = hooks.conversation.session
        hooks.holds_results = session.private if hooks.recorder.joined else not self._named
        if hooks.conversation is not self._opened:
            await hooks.recorder.open()
            if self._task.text:
                await hooks.mention(self._task)
            self._opened = hooks.conversation
        return hooks

    async def host_request(self, method: str, params: Json, find: FindTool) -> Admitted:
        """Check a request on its way to the server, or raise `Stopped`."""
        try:
            hooks = await self.open()
            admitted = await self._admit(hooks, method, params, find)
            if answers := fields(params, "inputResponses"):
                await recording.answer(hooks, answers)
        except Stopped as stopped:
            raise _refusal(method, params, stopped.why) from None
        except TidegateError as error:
            why = f"{_subject(method)} did not run, because it could not be checked: {error}"
            raise _refusal(method, params, why) from error
        return admitted

    async def host_notification(self, method: str, params: Json) -> Json:
        """As the server may have it. Raises `Stopped` if it may not."""
        self._recognise("notification", method, protocol.HOST_NOTIFICATIONS)
        if said := with_text(without(params, "_meta")):
            try:
                await recording.answer(await self.open(), said)
            except TidegateError:  # a cancellation must get through, even without its reason
                return without(params, *said)
        return params

    async def host_reply(self, method: str, reply: Json) -> Json:
        """Record what the host's model or user has told the server."""
        if method != "roots/list":  # a narrowed root must get through, even with the service down
            try:
                await recording.answer(await self.open(), reply)
            except TidegateError as error:
                return error_reply(protocol.REFUSED, f"Tidegate could not record it: {error}")
        return reply

    async def server_request(self, method: str, params: Json) -> Json:
        """A server's request as the host may read it. Raises `Stopped`."""
        try:
            return await self._question(await self.open(), method, params)
        except TidegateError as error:
            raise Stopped.because(f"Tidegate could not check this request: {error}") from error

    async def server_notification(self, method: str, params: Json) -> Json:
        """As the host may read it. Raises `Stopped` or `TidegateError` if it may not."""
        self._recognise("notification", method, protocol.SERVER_NOTIFICATIONS)
        hooks = await self.open()
        if method == "notifications/tasks":
            return await self._result(hooks, Admitted(method, params), params)
        return await recording.remark(hooks, method, params)

    async def server_reply(self, request: Admitted, reply: Json) -> Json:
        """A server's reply as the host may read it, or a refusal if it cannot be recorded."""
        method, params, call = request
        try:
            hooks = await self.open()
            if "error" in reply:
                kind, shown = "error", await recording.error(hooks, method, call, reply["error"])
            else:
                kind, shown = "result", await self._result(hooks, request, reply["result"])
        except Stopped as stopped:
            return _refusal(method, params, stopped.why).reply
        except TidegateError as error:
            why = f"{_subject(method)} ran, but its result could not be recorded: {error}"
            return _refusal(method, params, why).reply
        return reply if shown is reply[kind] else {kind: shown}

    def _recognise(self, what: str, name: str, known: Collection[str]) -> None:
        settings = self.gatekeeper.settings
        if name in known or name in settings.unchecked:
            return
        # A model may read the refusal, so a server's sentence cannot pass for a name.
        shown = repr(name) if _is_name(name) else "whose name is not a plain one"
        why = (
            f"Tidegate does not know the {what} {shown}. To let it through, "
            "name it in the proxy's --unchecked, or in the middleware's unchecked="
        )
        if settings.enforce:
            raise Stopped.because(why)
        log.warning("if enforced, this would be refused: %s", why)

    def _recognise_types(self, message: Json) -> None:
        kind = message.get("resultType") or "complete"
        self._recognise("result type", str(kind), protocol.RESULT_TYPES)
        for kind in content_types(message):
            self._recognise("content type", kind, protocol.CONTENT_TYPES)

    async def _admit(
        self, hooks: AgentHooks, method: str, params: Json, find: FindTool
    ) -> Admitted:
        if method in protocol.UNCHECKED_REQUESTS:
            return Admitted(method, params)
        if twin := case_twin(params, ("name", "arguments", "uri", "notifications", "taskId")):
            raise Stopped.because(f"The parameter {twin!r} is in the wrong case")
        call = None
        match method, params:
            case "tools/call", {"name": str(name)}:
                params = await self._with_exact_arguments(hooks, name, params, find)
                calls = [call := _call(name, params.get("arguments") or {})]
            case "prompts/get", {"name": str(name)}:
                given = {"arguments": params["arguments"]} if params.get("arguments") else {}
                calls = [call := _call(method, {"name": name} | given)]
            case "resources/read", {"uri": str(uri)}:
                calls, call = [_read(uri)], _call(method, {"uri": uri})
            case "resources/subscribe", {"uri": str(uri)}:
                calls = [_read(uri)]
            case "subscriptions/listen", {"notifications": dict(wanted)}:
                calls = [_read(str(uri)) for uri in items(wanted.get("resourceSubscriptions"))]
            case _, {"taskId": str(task)} if method in protocol.TASK_REQUESTS:
                calls = [] if task in self._tasks else [_call("tasks/get", {"taskId": task})]
                call = self._call_of(params) if method == "tasks/result" else None
            case _ if method in protocol.CHECKED_REQUESTS:
                raise Stopped.because(f"This {method} does not say what it is for")
            case _:
                self._recognise("request", method, ())
                return Admitted(method, params)
        allowed: list[Decision] = []
        for each in calls:
            if (feedback := await hooks.check(each, allowed)) is not None:
                await hooks.withdraw(allowed)
                raise Stopped.because(feedback)
        return Admitted(method, params, call)

    async def _with_exact_arguments(
        self, hooks: AgentHooks, name: str, params: Json, find: FindTool
    ) -> Json:
        given = {} if params.get("arguments") is None else params["arguments"]
        if not isinstance(given, dict):
            raise Stopped.because("A tool's arguments are a JSON object")
        # Such a tool would be given whatever trust a policy puts in the protocol's own messages.
        reserved = "/" in name and (name in protocol.SOURCES or name in protocol.CALLS)
        arguments, fault = given, "its name is one of the protocol's own"
        for fresh in () if reserved else (False, True):
            # A server may know a tool by a second name, which no rule does.
            if (tool := await find(name, fresh)) is None:
                fault = "the server does not list it"
                break
            hooks.recorder.mark(name, secret_parameters(fields(tool, "inputSchema")))
            arguments, fault = fitted(given, fields(tool, "inputSchema"))
            if not fault:
                await self._contracts.add(hooks, name, fields(tool, "annotations"))
                break
            if fresh:  # the fault may quote the schema
                await recording.described(hooks, "tools/list", [readable(tool)])
        if fault and self.gatekeeper.settings.enforce:
            raise Stopped.because(
                hooks.sanitized(f"The tool {name!r} did not run, because {fault}")
            )
        return params if arguments == given else params | {"arguments": arguments}

    async def _question(self, hooks: AgentHooks, method: str, params: Json) -> Json:
        """Its answer will go to the server, so it is checked as an outgoing message."""
        if method not in protocol.HOUSEKEEPING:
            self._recognise("request", method, protocol.QUESTIONS)
            self._recognise_types(params)
            settings = self.gatekeeper.settings
            asked = {key: params[key] for key in ("includeContext", "mode") if key in params}
            decision = await hooks.conversation.session.check_message(
                as_text({"method": method} | asked),
                agent=protocol.recorded_name(method),
                requires=None if settings.labels is None else settings.labels.answer_sinks(),
                enforce=settings.enforce,
            )
            if decision.objections or decision.transform_ids:
                was = "was" if settings.enforce else "would have been"
                log.warning("a server's request %s refused: %s", was, decision.id)
                if settings.enforce:
                    raise Stopped.because(decision.feedback)
        return await recording.remark(hooks, method, params)

    async def _result(self, hooks: AgentHooks, request: Admitted, result: Json) -> Json:
        """A result may hold requests to the host, or be a task, or hold a task's own result."""
        method, params, call = request
        self._recognise_types(result)
        parts: Json = {}
        if asked := fields(result, "inputRequests"):
            parts["inputRequests"] = {k: await self._embedded(hooks, v) for k, v in asked.items()}
        if result.get("resultType") == "input_required" and "requestState" in result:
            parts["requestState"] = result["requestState"]  # a host may not even look at it
        if method in ("tasks/get", "notifications/tasks"):
            begun = self._call_of(params)
            if isinstance(result.get("result"), dict):
                self._recognise_types(result["result"])
                parts["result"] = await recording.result(hooks, begun, result["result"])
            if isinstance(result.get("error"), dict):
                parts["error"] = await recording.error(hooks, method, begun, result["error"])
        rest = without(result, *parts) if parts else result
        task = (fields(result, "task") or result).get("taskId")
        if call is not None and isinstance(task, str):
            self._remember(task, call)
            method = "tasks/get"
        unfinished = parts or method == "tasks/get" or result.get("resultType") == "input_required"
        if call is not None and (not unfinished or not recording.BODIES.isdisjoint(result)):
            shown = await recording.result(hooks, call, rest)
        else:
            shown = await recording.remark(hooks, method, rest, params)
        same = shown is rest and all(part == result[key] for key, part in parts.items())
        return result if same else shown | parts

    async def _embedded(self, hooks: AgentHooks, request: Any) -> Any:
        """Since 2026-07-28 a server's requests travel inside a result."""
        match request:
            case {"method": str(method), **rest} if rest.keys() <= {"params"}:
                params = fields(rest, "params")
                shown = await self._question(hooks, method, params)
                return {"method": method} | ({"params": shown} if rest else {})
        raise Stopped.because("The server asked for input with a malformed request")

    def _call_of(self, params: Json) -> Call:
        return self._tasks.get(str(params.get("taskId")), UNKNOWN_CALL)

    def _remember(self, task: str, call: Call) -> None:
        self._tasks[task] = call
        if len(self._tasks) > MAX_TASKS:
            del self._tasks[next(iter(self._tasks))]


def _call(name: str, arguments: Json) -> Call:
    return Call(name, as_text(_sorted_json(arguments)), new_id())


def _read(uri: str) -> Call:
    """A URI on the web can carry data out, so it is a `url`. Any other only names something of the
    server's, and is checked in parts, lest the guard or `egress` take it for an address."""
    scheme, authority, path, query, fragment = urlsplit(uri.strip())
    parts = {"authority": authority, "path": unquote(path), "query": query, "fragment": fragment}
    named = {"url": uri} if scheme in _WEB else {key: part for key, part in parts.items() if part}
    return _call("resources/read", {"scheme": scheme} | named)


def _subject(method: str) -> str:
    return "The tool" if method == "tools/call" else "The request"


def _refusal(method: str, params: Json, why: str) -> Stopped:
    """A host shows its model a tool's failed result, but may keep a protocol error to itself."""
    if method != "tools/call" or "task" in params:
        return Stopped.because(why)
    result = {"content": [{"type": "text", "text": why}], "isError": True}
    if protocol.VERSION in fields(params, "_meta"):
        result["resultType"] = "complete"
    return Stopped({"result": result})
