"""Tidegate as middleware for LangChain agents and LangGraph tool nodes."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any, NotRequired, Unpack, cast

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AIMessage, AnyMessage, ToolMessage, convert_to_messages
from langchain_core.runnables import Runnable
from langgraph.config import get_config
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from tidegate.client import blocking
from tidegate.integrations.core.gatekeeper import Gatekeeper, is_generated, new_name
from tidegate.integrations.core.hooks import AgentHooks
from tidegate.integrations.core.settings import Options
from tidegate.integrations.langchain.graph import input_messages
from tidegate.integrations.langchain.items import (
    NAME,
    arguments_of,
    history_of,
    served_tools,
    translate,
    translate_added,
)
from tidegate.integrations.langchain.models import unstreamed
from tidegate.integrations.langchain.ordering import is_last
from tidegate.integrations.langchain.outcomes import after_model, after_tool
from tidegate.integrations.langchain.request import declare, readable, sanitized, screen
from tidegate.integrations.langchain.wrapped import CheckedModel
from tidegate.transcript.history import same
from tidegate.transcript.providers import content_text
from tidegate.transcript.turns import Call, Turn

NOT_LAST = (
    "put TidegateMiddleware last in the list: middleware after it could change a request or a call "
    "that has been checked. Or accept that with unchecked=['middleware']"
)

ToolOutput = ToolMessage | Command[Any]


class _NamedState(AgentState[Any]):
    tidegate_conversation: NotRequired[Annotated[str, PrivateStateAttr]]


class TidegateMiddleware(AgentMiddleware[_NamedState, Any, Any]):
    """`create_agent(..., middleware=[..., TidegateMiddleware(policy=...)])`. Put it last."""

    state_schema = _NamedState

    def __init__(self, **options: Unpack[Options]) -> None:
        self.gatekeeper = Gatekeeper(**options)
        self._described: set[str] = set()  # MCP tools that `wrap_model` was given

    def before_agent(self, state: _NamedState, runtime: Any) -> dict[str, Any]:
        return blocking.run(self.abefore_agent(state, runtime))

    async def abefore_agent(self, state: _NamedState, runtime: Any) -> dict[str, Any]:
        """Earlier middleware has had the state, so only the run's input shows the user's words."""
        name, messages = self._name(state), state["messages"]
        hooks = self._hooks(name)
        given = {content_text(message.content): message for message in input_messages()}
        own = set(given)
        replies = [place for place, message in enumerate(messages) if message.type == "ai"]
        if replies and await hooks.is_new():  # a thread from before Tidegate
            own.update(content_text(message.content) for message in messages[: replies[-1]])

        def as_given(message: AnyMessage) -> Iterator[Turn]:
            return (translate if content_text(message.content) in own else translate_added)(message)

        await hooks.read(messages, as_given, opening=True)
        kept = {content_text(message.content) for message in messages}
        if edited := [m for text, m in given.items() if m.type == "human" and text not in kept]:
            await self._hooks(name, "input").read(edited, translate, opening=True)
        return {NAME: name}

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        hooks, request = blocking.run(self._before_model(request, handler))
        return blocking.run(after_model(hooks, request, handler(request)))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        hooks, request = await self._before_model(request, handler)
        return await after_model(hooks, request, await handler(request))

    def wrap_model(self, model: Runnable[Any, Any], tools: Sequence[Any] = ()) -> CheckedModel:
        """For a graph of your own: the model, with its input recorded and its answers checked.

        It binds any `tools` itself. Once they are bound, an MCP server's look like any others.
        """
        model = unstreamed(model) if self.gatekeeper.settings.holds_text else model
        checked = CheckedModel(self, model, model)
        return checked.bind_tools(tools) if tools else checked

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolOutput]
    ) -> ToolOutput:
        hooks, call, refusal = blocking.run(self._before_tool(request, handler))
        if refusal is not None:
            return refusal
        with hooks.running():
            outcome = handler(request)
        return blocking.run(after_tool(hooks, call, request, outcome))  # type: ignore[no-any-return]

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolOutput]]
    ) -> ToolOutput:
        hooks, call, refusal = await self._before_tool(request, handler)
        if refusal is not None:
            return refusal
        with hooks.running():
            outcome = await handler(request)
        return await after_tool(hooks, call, request, outcome)  # type: ignore[no-any-return]

    async def _before_model(
        self, request: ModelRequest[Any], handler: object
    ) -> tuple[AgentHooks, ModelRequest[Any]]:
        self._confirm_last(handler)
        name = self._name(request.state)
        hooks = self._hooks(name)
        declare(hooks, request.tools)
        await hooks.read(request.state["messages"], translate)
        if not same(request.messages, request.state["messages"]):  # other middleware edited them
            request = request.override(messages=cast(Any, convert_to_messages(request.messages)))
            await self._hooks(name, "request").read(request.messages, translate_added)
        if request.system_message is not None:
            await hooks.instruct(content_text(request.system_message.content))
        served = served_tools(request.tools)
        await screen(hooks, request.model, request.tools, served)
        if request.model_settings:
            await hooks.configure(request.model_settings)
        holds_text = self.gatekeeper.settings.holds_text
        if not (holds_text or served or hooks.conversation.cleaned):
            return hooks, request
        model = unstreamed(request.model) if holds_text else request.model
        tools = readable(hooks.settings, request.tools, served) if served else request.tools
        messages = sanitized(hooks, request.messages)
        return hooks, request.override(model=model, tools=tools, messages=messages)

    async def _before_tool(
        self, request: ToolCallRequest, handler: object
    ) -> tuple[AgentHooks, Call, ToolMessage | None]:
        self._confirm_last(handler)
        in_agent = isinstance(request.state, Mapping) and NAME in request.state
        hooks = self._hooks(self._name(request.state))
        declare(hooks, () if in_agent else request.runtime.tools)
        # A bare tool node has no other hook, so it takes the history for the run's input.
        await hooks.read(history_of(request.state), translate, opening=not in_agent)
        served = {} if in_agent else served_tools(request.runtime.tools)
        if not served.keys() <= self._described:
            await hooks.describe(served.values())
            hooks.forget_reply()  # the model had read them before it replied
        made = request.tool_call
        call = hooks.call_of(made["name"], arguments_of(request), made.get("id") or "")
        feedback = await hooks.check(call)
        if feedback is None:
            return hooks, call, None
        refusal = ToolMessage(feedback, tool_call_id=call.id, name=call.name, status="error")
        return hooks, call, refusal

    def _confirm_last(self, handler: object) -> None:
        if not (is_last(handler) or "middleware" in self.gatekeeper.settings.unchecked):
            self.gatekeeper.settings.refuse(NOT_LAST)

    def _name(self, state: Any) -> str:
        thread_id = get_config().get("configurable", {}).get("thread_id")
        if thread_id is not None:
            return str(thread_id)
        if isinstance(state, Mapping) and NAME in state:
            return str(state[NAME])
        replies = [message for message in history_of(state) if isinstance(message, AIMessage)]
        for reply in reversed(replies):
            if is_generated(name := str(reply.response_metadata.get(NAME))):
                return name
        if replies:
            self.gatekeeper.unnamed('config={"configurable": {"thread_id": ...}}')
        return new_name()

    def _hooks(self, name: str, view: str = "") -> AgentHooks:
        agent = get_config().get("metadata", {}).get("lc_agent_name") or ""
        return self.gatekeeper.hooks(name, agent, view)
