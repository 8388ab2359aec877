"""Tidegate as a plugin for Google's Agent Development Kit."""

import inspect
import typing
from collections.abc import Callable, Iterator
from contextvars import ContextVar, Token
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Unpack
from urllib.parse import quote

from google.adk.agents import LlmAgent
from google.adk.agents.callback_context import CallbackContext
from google.adk.agents.invocation_context import InvocationContext
from google.adk.events import Event
from google.adk.models.llm_request import LlmRequest
from google.adk.plugins import BasePlugin
from google.adk.sessions import Session
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.function_tool import FunctionTool
from google.adk.tools.set_model_response_tool import SetModelResponseTool
from google.adk.tools.tool_context import ToolContext
from google.adk.tools.transfer_to_agent_tool import transfer_to_agent
from google.genai import types
from pydantic import PydanticUserError, TypeAdapter, ValidationError

from tidegate.integrations.gatekeeper import Gatekeeper
from tidegate.integrations.messages import Kind, Message
from tidegate.integrations.rules import Options
from tidegate.integrations.thread import Caller, Thread, caller
from tidegate.integrations.values import MAX_CACHED_TOOLS, plain, text_of
from tidegate.labels.transcript import content_text
from tidegate.labels.turns import Call

# The framework's own exchanges, which are calls only in form.
CONTROL = (
    "transfer_to_agent",
    "set_model_response",
    "adk_request_confirmation",
    "adk_request_credential",
)


@dataclass
class _Pending:
    """A call between its check and its result. ADK gives each call a context of its own."""

    context: ToolContext
    thread: Thread
    call: Call
    settled: bool = False
    failed: bool = False
    entered: Token[Caller | None] | None = None

    async def check(self) -> dict[str, Any] | None:
        feedback = await self.thread.check(self.call)
        self.settled = feedback is not None
        return None if feedback is None else {"error": feedback}


_pending: ContextVar[_Pending | None] = ContextVar("tidegate.adk", default=None)


class TidegatePlugin(BasePlugin):
    """`App(..., plugins=[TidegatePlugin(policy=...), ...])`. Put it first."""

    def __init__(self, **options: Unpack[Options]) -> None:
        super().__init__("tidegate")
        self.gatekeeper = Gatekeeper(**options)

    async def before_run_callback(self, *, invocation_context: InvocationContext) -> None:
        await self._caught_up(invocation_context.session, opening=True)

    async def after_run_callback(self, *, invocation_context: InvocationContext) -> None:
        await self._caught_up(invocation_context.session)

    async def before_model_callback(
        self, *, callback_context: CallbackContext, llm_request: LlmRequest
    ) -> None:
        thread = await self._caught_up(callback_context.session)
        agent = callback_context.get_invocation_context().agent
        # State and memory are filled into the instruction, and they hold other agents' output.
        written = getattr(agent, "instruction", "")
        if isinstance(written, str):
            await thread.instruct(written)
        sent = llm_request.config.system_instruction
        if sent and not (isinstance(written, str) and written in str(sent)):
            await thread.instruct(text_of(sent), "relayed")
        await thread.offer(_hosted(llm_request), "the model's provider runs it")
        if getattr(agent, "code_executor", None) is not None:
            await thread.offer(["code_execution"], "a code executor is no tool")
        tools = llm_request.tools_dict.values()
        apart = (t.name for t in tools if isinstance(t, AgentTool) and not t.include_plugins)
        await thread.offer(apart, "its agent runs without the plugins", unseen=False)

    async def before_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: ToolContext
    ) -> dict[str, Any] | None:
        transfers = isinstance(tool, FunctionTool) and tool.func is transfer_to_agent
        if transfers or isinstance(tool, SetModelResponseTool):
            return None
        thread = await self._caught_up(tool_context.session)
        pending = _Pending(tool_context, thread, _call(tool, tool_args, tool_context))
        _pending.set(pending)
        refusal = await pending.check()
        if refusal is None:
            self._have_last_word(tool_context.get_invocation_context())
            pending.entered = thread.enter()
        return refusal

    async def on_tool_error_callback(
        self,
        *,
        tool: BaseTool,
        tool_args: dict[str, Any],
        tool_context: ToolContext,
        error: Exception,
    ) -> None:
        pending = _pending.get()
        if pending is not None and pending.context is tool_context:
            pending.failed = True

    async def after_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: ToolContext, result: Any
    ) -> dict[str, Any] | None:
        pending = _pending.get()
        if pending is None or pending.context is not tool_context:
            return None
        if pending.entered is not None:
            caller.reset(pending.entered)
        if pending.settled:
            return None
        if tool.is_long_running and not result:
            return None  # the result comes with a later message
        value, failed = _unwrapped(result)
        failed = failed or pending.failed
        clean = await pending.thread.result(pending.call, value, text_of(value), error=failed)
        if clean is None:
            return None
        response = {"error" if failed else "result": clean}
        return await self._handed_on(tool, tool_args, tool_context, response)

    async def _handed_on(
        self, tool: BaseTool, args: dict[str, Any], context: ToolContext, response: dict[str, Any]
    ) -> dict[str, Any]:
        """ADK stops at the first callback that answers, and a later one may redact the result."""
        invocation = context.get_invocation_context()
        plugins = invocation.plugin_manager.plugins
        later: list[Callable[[], Any]] = [
            partial(
                p.after_tool_callback,
                tool=tool,
                tool_args=args,
                tool_context=context,
                result=response,
            )
            for p in plugins[plugins.index(self) + 1 :]
        ] + [
            partial(callback, tool=tool, args=args, tool_context=context, tool_response=response)
            for callback in getattr(invocation.agent, "canonical_after_tool_callbacks", ())
        ]
        for callback in later:
            answer = callback()
            if (answer := await answer if inspect.isawaitable(answer) else answer) is not None:
                return dict(answer)
        return response

    async def _caught_up(self, session: Session, *, opening: bool = False) -> Thread:
        name = conversation_name(session.app_name, session.user_id, session.id)
        thread = self.gatekeeper.thread(name)
        await thread.read(session.events, _translate, opening=opening)
        return thread

    def _have_last_word(self, invocation: InvocationContext) -> None:
        """Later plugins and the agent's callbacks may edit the arguments, so look again after."""
        agent = invocation.agent
        if isinstance(agent, LlmAgent):
            callbacks = list(agent.canonical_before_tool_callbacks)
            others = callbacks or invocation.plugin_manager.plugins[-1] is not self
            if others and callbacks[-1:] != [_check_if_edited]:
                agent.before_tool_callback = [*callbacks, _check_if_edited]


def conversation_name(app_name: str, user_id: str, session_id: str) -> str:
    """An ADK session's id is unique only within its application and user."""
    return "/".join(quote(part, safe="@") for part in (app_name, user_id, session_id))


async def _check_if_edited(
    tool: BaseTool, args: dict[str, Any], tool_context: ToolContext
) -> dict[str, Any] | None:
    pending = _pending.get()
    if pending is None or pending.context is not tool_context:
        return None
    checked, pending.call = pending.call, _call(tool, args, tool_context)
    return None if pending.call == checked else await pending.check()


def _call(tool: BaseTool, args: dict[str, Any], context: ToolContext) -> Call:
    given = _convert(tool.func, args) if isinstance(tool, FunctionTool) else args
    return Call(tool.name, text_of(given), context.function_call_id or "")


def _convert(function: Callable[..., Any], args: dict[str, Any]) -> dict[str, Any]:
    """What the function will get. ADK converts some values and not others, so do it here first."""
    given = dict(args)
    for name, (adapter, default) in _parameters(function).items():
        if name in args and adapter is not None:
            try:
                given[name] = adapter.validate_python(args[name])
            except ValidationError:
                continue
            if plain(given[name]) == given[name]:  # models and the like are ADK's to build
                args[name] = given[name]
        elif name not in args and default is not inspect.Parameter.empty:
            given[name] = default
    return given


@lru_cache(MAX_CACHED_TOOLS)
def _parameters(function: Callable[..., Any]) -> dict[str, tuple[TypeAdapter[Any] | None, Any]]:
    try:
        hints = typing.get_type_hints(function)
    except (NameError, TypeError):
        hints = {}
    found = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if name != "tool_context":
            try:
                adapter = TypeAdapter(hints[name]) if name in hints else None
            except PydanticUserError:
                adapter = None
            found[name] = (adapter, parameter.default)
    return found


def _unwrapped(response: Any) -> tuple[Any, bool]:
    """A tool's own value, and whether ADK's conventions make it a failure."""
    if not isinstance(response, dict):
        return response, False
    failed = bool(response.get("error") or response.get("isError"))
    failed = failed or response.get("status") == "error"
    if response.keys() in ({"result"}, {"error"}):
        return next(iter(response.values())), failed
    return response, failed


def _translate(event: Event) -> Iterator[Message]:
    if event.actions.compaction is not None:
        yield Message("summary", _text(event.actions.compaction.compacted_content), event.id)
    for response in event.get_function_responses():
        if response.name not in CONTROL:
            value, failed = _unwrapped(response.response)
            call = Call(response.name or "", id=response.id or "")
            yield Message("result", text_of(value), call=call, error=failed, agent=event.author)
    text = _text(event.content)
    made = event.get_function_calls()
    calls = tuple(Call(call.name or "", text_of(call.args or {}), call.id or "") for call in made)
    if event.author == "user":
        if text:
            yield Message("user", text, event.id)
    elif text or calls:
        remote = any(key.startswith("a2a:") for key in event.custom_metadata or ())
        kind: Kind = "foreign" if remote else "reply"
        yield Message(kind, text, event.id, calls, agent=event.author)


def _text(content: types.Content | None) -> str:
    parts = (content and content.parts) or ()
    kept = (part for part in parts if not part.function_call and not part.function_response)
    return content_text(
        [p.text or {"type": "part", **p.model_dump(exclude_none=True)} for p in kept]
    )


def _hosted(request: LlmRequest) -> Iterator[str]:
    for tool in request.config.tools or ():
        if isinstance(tool, types.Tool):
            yield from (k for k, v in tool if v is not None and k != "function_declarations")
