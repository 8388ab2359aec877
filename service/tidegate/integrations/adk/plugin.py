"""Tidegate as a plugin for Google's Agent Development Kit."""

import inspect
from collections.abc import Callable
from contextvars import ContextVar, Token
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, Unpack, cast
from urllib.parse import quote
from weakref import WeakSet

from google.adk.agents import BaseAgent, LlmAgent
from google.adk.agents.callback_context import CallbackContext
from google.adk.agents.invocation_context import InvocationContext
from google.adk.agents.readonly_context import ReadonlyContext
from google.adk.events import Event
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.sessions import Session
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.exit_loop_tool import exit_loop
from google.adk.tools.function_tool import FunctionTool
from google.adk.tools.set_model_response_tool import SetModelResponseTool
from google.adk.tools.tool_context import ToolContext
from google.adk.tools.transfer_to_agent_tool import transfer_to_agent

from tidegate.integrations.adk.answers import check_answer, hold_text
from tidegate.integrations.adk.items import (
    call_of,
    content_of,
    translate,
    translate_live,
    unwrapped,
)
from tidegate.integrations.adk.kinds import is_unscreened, screen_agent, screen_tools
from tidegate.integrations.adk.live import CheckedLiveModel
from tidegate.integrations.adk.request import screen_request
from tidegate.integrations.core.gatekeeper import MAX_CACHED_CONVERSATIONS, Gatekeeper
from tidegate.integrations.core.hooks import AgentHooks, RunningTool, caller
from tidegate.integrations.core.outside import context
from tidegate.integrations.core.settings import Options
from tidegate.integrations.core.values import text_of
from tidegate.transcript.turns import Call
from tidegate.wire.decision import Decision


@dataclass
class _CallInProgress:
    """A call between its check and its result. ADK gives each call a context of its own."""

    context: ToolContext
    hooks: AgentHooks
    call: Call
    settled: bool = False
    failed: bool = False
    entered: Token[RunningTool | None] | None = None
    allowed: list[Decision] = field(default_factory=list)

    async def check(self) -> dict[str, Any] | None:
        await self.hooks.withdraw(self.allowed)  # of the call as it was before an edit
        feedback = await self.hooks.check(self.call, self.allowed)
        self.settled = feedback is not None
        return None if feedback is None else {"error": feedback}


_pending: ContextVar[_CallInProgress | None] = ContextVar("tidegate.adk", default=None)
_wrapped: WeakSet[object] = WeakSet()  # the queues of the live runs whose connections are checked


class TidegatePlugin(BasePlugin):
    """`App(..., plugins=[TidegatePlugin(policy=...), ...])`. Put it first."""

    def __init__(self, **options: Unpack[Options]) -> None:
        super().__init__("tidegate")
        self.gatekeeper = Gatekeeper(**options)

    async def before_run_callback(self, *, invocation_context: InvocationContext) -> None:
        await self._hooks(invocation_context.session).read(
            invocation_context.session.events, translate, opening=True
        )

    async def after_run_callback(self, *, invocation_context: InvocationContext) -> None:
        await self._caught_up(invocation_context)

    async def before_agent_callback(
        self, *, agent: BaseAgent, callback_context: CallbackContext
    ) -> None:
        invocation = callback_context.get_invocation_context()
        await screen_agent(await self._caught_up(invocation), agent)
        config = invocation.run_config
        if isinstance(agent, LlmAgent) and (
            _is_live(invocation) or (config and config.support_cfc)
        ):
            # A live model is sent most things with no callback, so its connection is wrapped.
            vars(agent)["canonical_live_model_async"] = _live_model

    async def before_model_callback(
        self, *, callback_context: CallbackContext, llm_request: LlmRequest
    ) -> None:
        invocation = callback_context.get_invocation_context()
        if _is_live(invocation):
            self._confirm_wrapped(invocation)
            return
        await screen_request(await self._caught_up(invocation), invocation, llm_request)
        # Later plugins and the agent's callbacks may add to the request, so look again after.
        if isinstance(agent := invocation.agent, LlmAgent):
            callbacks = agent.canonical_before_model_callbacks
            if self._is_followed(invocation, callbacks, _screen_again):
                own = (callback for callback in callbacks if callback is not _screen_again)
                agent.before_model_callback = [*own, _screen_again]

    async def after_model_callback(
        self, *, callback_context: CallbackContext, llm_response: LlmResponse
    ) -> None:
        """The response is changed in place, so that later callbacks still run."""
        content = llm_response.content
        if content is None or not content.parts or not self.gatekeeper.settings.check_answers:
            return
        if not llm_response.partial:
            await check_answer(self._hooks(callback_context.session), content)
        elif self.gatekeeper.settings.holds_text:  # the whole of it follows
            hold_text(content)

    async def on_event_callback(
        self, *, invocation_context: InvocationContext, event: Event
    ) -> None:
        """A reply that is recorded as it is made need not be looked for in the session later."""
        if event.content and is_unscreened(invocation_context, event, self.gatekeeper.settings):
            await self._pass_to_user(await self._caught_up(invocation_context), event)
        if event.get_function_calls() and not event.partial:
            hooks = await self._caught_up(invocation_context)
            await hooks.replied(list(translate(event)))

    async def before_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: ToolContext
    ) -> dict[str, Any] | None:
        steers = isinstance(tool, FunctionTool) and tool.func in (transfer_to_agent, exit_loop)
        if steers or isinstance(tool, SetModelResponseTool):
            return None
        invocation = tool_context.get_invocation_context()
        hooks = await self._caught_up(invocation)
        if _is_live(invocation):
            self._confirm_wrapped(invocation)
        await screen_tools(hooks, [tool])  # a workflow runs one that no model was offered
        pending = _CallInProgress(
            tool_context, hooks, call_of(hooks, tool, tool_args, tool_context)
        )
        _pending.set(pending)
        refusal = await pending.check()
        if refusal is None:
            self._have_last_word(invocation)
            pending.entered = hooks.enter()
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
        value, failed = unwrapped(result)
        failed = failed or pending.failed
        final = bool(tool_context.actions.skip_summarization) and value is not None
        shown = text_of(value)
        clean = await pending.hooks.result(pending.call, value, shown, error=failed, final=final)
        if clean is None:
            return None
        response = {"error" if failed else "result": clean}
        return await self._handed_on(tool, tool_args, tool_context, response)

    async def _handed_on(
        self,
        tool: BaseTool,
        args: dict[str, Any],
        tool_context: ToolContext,
        response: dict[str, Any],
    ) -> dict[str, Any]:
        """ADK stops at the first callback that answers, and a later one may redact the result."""
        invocation = tool_context.get_invocation_context()
        plugins = invocation.plugin_manager.plugins
        later: list[Callable[[], Any]] = [
            partial(
                p.after_tool_callback,
                tool=tool,
                tool_args=args,
                tool_context=tool_context,
                result=response,
            )
            for p in plugins[plugins.index(self) + 1 :]
        ] + [
            partial(
                callback, tool=tool, args=args, tool_context=tool_context, tool_response=response
            )
            for callback in getattr(invocation.agent, "canonical_after_tool_callbacks", ())
        ]
        for callback in later:
            answer = callback()
            if (answer := await answer if inspect.isawaitable(answer) else answer) is not None:
                return dict(answer)
        return response

    async def _pass_to_user(self, hooks: AgentHooks, event: Event) -> None:
        """Record and check text that reaches the user from no model that the callbacks see."""
        assert event.content is not None
        if event.partial:
            if self.gatekeeper.settings.holds_text:
                hold_text(event.content)
        elif text := content_of(event.content):
            await hooks.mention(context(text))
            await check_answer(hooks, event.content)

    def _hooks(self, session: Session) -> AgentHooks:
        return self.gatekeeper.hooks(_name_of(session.app_name, session.user_id, session.id))

    async def _caught_up(self, invocation: InvocationContext) -> AgentHooks:
        hooks, live = self._hooks(invocation.session), _is_live(invocation)
        events = invocation.session.events
        await hooks.read(events, translate_live if live else translate, opening=live)
        # The agents share one list of events, each with its author, so it is read under no name.
        hooks.agent = invocation.agent.name if invocation.agent else ""
        return hooks

    def _confirm_wrapped(self, invocation: InvocationContext) -> None:
        if isinstance(invocation.agent, LlmAgent) and invocation.live_request_queue not in _wrapped:
            why = "ADK connected its model without Tidegate"
            self.gatekeeper.settings.refuse_unless_accepted("kind of run", "live", why)

    def _is_followed(self, invocation: InvocationContext, callbacks: list[Any], last: Any) -> bool:
        """Whether a later plugin or one of `callbacks` has a turn, with `last` not after them."""
        others = callbacks or invocation.plugin_manager.plugins[-1] is not self
        return bool(others) and callbacks[-1:] != [last]

    def _have_last_word(self, invocation: InvocationContext) -> None:
        """Later plugins and the agent's callbacks may edit the arguments, so look again after."""
        if isinstance(agent := invocation.agent, LlmAgent):
            callbacks = agent.canonical_before_tool_callbacks
            if self._is_followed(invocation, callbacks, _check_if_edited):
                agent.before_tool_callback = [*callbacks, _check_if_edited]


@lru_cache(MAX_CACHED_CONVERSATIONS)
def _name_of(*parts: str) -> str:
    """An ADK session's id is unique only within its application and user."""
    return "/".join(quote(part, safe="@") for part in parts)


def _is_live(invocation: InvocationContext) -> bool:
    return invocation.live_request_queue is not None


def _plugin_of(invocation: InvocationContext) -> TidegatePlugin | None:
    """What is put on an agent stays there, and the agent may run in another application."""
    plugin = invocation.plugin_manager.get_plugin("tidegate")
    return plugin if isinstance(plugin, TidegatePlugin) else None


async def _screen_again(callback_context: CallbackContext, llm_request: LlmRequest) -> None:
    invocation = callback_context.get_invocation_context()
    if (plugin := _plugin_of(invocation)) is not None and not _is_live(invocation):
        await screen_request(await plugin._caught_up(invocation), invocation, llm_request)


async def _live_model(ctx: ReadonlyContext) -> Any:
    invocation = ctx._invocation_context
    agent = cast(LlmAgent, invocation.agent)
    model = await type(agent).canonical_live_model_async(agent, ctx)
    if (plugin := _plugin_of(invocation)) is None:
        return model
    _wrapped.add(invocation.live_request_queue)
    caught_up = partial(plugin._caught_up, invocation)
    return CheckedLiveModel(model, invocation, caught_up)


async def _check_if_edited(
    tool: BaseTool, args: dict[str, Any], tool_context: ToolContext
) -> dict[str, Any] | None:
    pending = _pending.get()
    if pending is None or pending.context is not tool_context:
        return None
    checked, pending.call = pending.call, call_of(pending.hooks, tool, args, tool_context)
    return None if pending.call == checked else await pending.check()
