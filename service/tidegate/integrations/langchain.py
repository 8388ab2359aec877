"""Tidegate as middleware for LangChain agents and LangGraph tool nodes."""

import inspect
import re
import uuid
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Annotated, Any, NotRequired, Unpack, cast

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
)
from langchain_core.tools import BaseTool
from langgraph.config import get_config
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command
from pydantic import BaseModel, create_model

from tidegate.client import blocking
from tidegate.errors import InvalidRequest
from tidegate.integrations.gatekeeper import Gatekeeper, new_name
from tidegate.integrations.history import same
from tidegate.integrations.messages import Message
from tidegate.integrations.rules import Options
from tidegate.integrations.thread import Thread
from tidegate.integrations.values import MAX_CACHED_TOOLS, text_of, validated_arguments
from tidegate.labels.transcript import content_text
from tidegate.labels.turns import Call
from tidegate.wire.text import parse_json

# With no thread id, the state carries a conversation's name through a run, and replies carry it on.
NAME = "tidegate_conversation"
_is_generated = re.compile(r"run-[0-9a-f]{32}").fullmatch

Outcome = ToolMessage | Command[Any]


class _State(AgentState[Any]):
    tidegate_conversation: NotRequired[Annotated[str, PrivateStateAttr]]


class TidegateMiddleware(AgentMiddleware[_State, Any, Any]):
    """`create_agent(..., middleware=[..., TidegateMiddleware(policy=...)])`. Put it last."""

    state_schema = _State

    def __init__(self, **options: Unpack[Options]) -> None:
        self.gatekeeper = Gatekeeper(**options)

    def before_agent(self, state: _State, runtime: Any) -> dict[str, Any]:
        return blocking.run(self.abefore_agent(state, runtime))

    async def abefore_agent(self, state: _State, runtime: Any) -> dict[str, Any]:
        name = self._name(state)
        await self._thread(name).read(state["messages"], _translate, opening=True)
        return {NAME: name}

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        thread = blocking.run(self._before_model(request))
        return blocking.run(_after_model(thread, request, handler(request)))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        thread = await self._before_model(request)
        return await _after_model(thread, request, await handler(request))

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Outcome]
    ) -> Outcome:
        thread, call, refusal = blocking.run(self._before_tool(request, handler))
        if refusal is not None:
            return refusal
        with thread.running():
            outcome = handler(request)
        return blocking.run(_after_tool(thread, call, request, outcome))  # type: ignore[no-any-return]

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Outcome]]
    ) -> Outcome:
        thread, call, refusal = await self._before_tool(request, handler)
        if refusal is not None:
            return refusal
        with thread.running():
            outcome = await handler(request)
        return await _after_tool(thread, call, request, outcome)  # type: ignore[no-any-return]

    async def _before_model(self, request: ModelRequest[Any]) -> Thread:
        name = self._name(request.state)
        thread = self._thread(name)
        await thread.read(request.state["messages"], _translate)
        if not same(request.messages, request.state["messages"]):  # other middleware edited them
            await self._thread(name, "request").read(request.messages, _translate)
        if request.system_message is not None:
            await thread.instruct(content_text(request.system_message.content))
        await thread.offer(_hosted(request.tools), "the model's provider runs it")
        return thread

    async def _before_tool(
        self, request: ToolCallRequest, handler: object
    ) -> tuple[Thread, Call, ToolMessage | None]:
        # The innermost middleware is handed the tool node's own function, and the rest LangChain's.
        if getattr(handler, "__module__", "") == "langchain.agents.factory":
            raise InvalidRequest(
                "put TidegateMiddleware last in the list: "
                "middleware after it could change a call that has been checked"
            )
        in_agent = isinstance(request.state, Mapping) and NAME in request.state
        thread = self._thread(self._name(request.state))
        # A bare tool node has no other hook, so it takes the history for the run's input.
        await thread.read(_history(request.state), _translate, opening=not in_agent)
        made = request.tool_call
        call = Call(made["name"], text_of(_arguments(request)), made.get("id") or "")
        feedback = await thread.check(call)
        if feedback is None:
            return thread, call, None
        refusal = ToolMessage(feedback, tool_call_id=call.id, name=call.name, status="error")
        return thread, call, refusal

    def _name(self, state: Any) -> str:
        thread_id = get_config().get("configurable", {}).get("thread_id")
        if thread_id is not None:
            return str(thread_id)
        if isinstance(state, Mapping) and NAME in state:
            return str(state[NAME])
        replies = [message for message in _history(state) if isinstance(message, AIMessage)]
        for reply in reversed(replies):
            if _is_generated(name := str(reply.response_metadata.get(NAME))):
                return name
        if replies:
            self.gatekeeper.unnamed('config={"configurable": {"thread_id": ...}}')
        return new_name()

    def _thread(self, name: str, view: str = "") -> Thread:
        agent = get_config().get("metadata", {}).get("lc_agent_name") or ""
        return self.gatekeeper.thread(name, agent, view)


async def _after_model(
    thread: Thread, request: ModelRequest[Any], response: ModelResponse[Any]
) -> ModelResponse[Any]:
    name = request.state.get(NAME)
    for message in response.result:
        if isinstance(message, AIMessage):
            message.id = message.id or str(uuid.uuid4())  # as the graph would, but too late
            if _is_generated(str(name)):
                message.response_metadata[NAME] = name
            await thread.replied([_reply(message)])
        elif isinstance(message, ToolMessage):
            await thread.receipt(next(_translate(message)))
    return response


async def _after_tool(thread: Thread, call: Call, request: ToolCallRequest, outcome: Any) -> Any:
    """Record the result, wherever in the outcome it is, and leave what the model may read."""
    clean = None
    match outcome:
        case ToolMessage() if outcome.tool_call_id == call.id:
            text, failed = content_text(outcome.content), outcome.status == "error"
            clean = await thread.result(call, _returned(request.tool, text), text, error=failed)
        case HumanMessage() | SystemMessage():  # the tool's output, in whatever role it is sent
            outcome = outcome.model_copy(update={"id": outcome.id or str(uuid.uuid4())})
            clean = await thread.attachment(call, content_text(outcome.content), outcome.id)
        case list():
            return [await _after_tool(thread, call, request, item) for item in outcome]
        case Command(update={"messages": list(messages)}):
            old = {message.id for message in _history(request.state)} - {None}  # as in a handoff
            messages = [
                message if message.id in old else await _after_tool(thread, call, request, message)
                for message in convert_to_messages(messages)
            ]
            return replace(
                outcome, update={**cast(dict[str, Any], outcome.update), "messages": messages}
            )
    return outcome if clean is None else outcome.model_copy(update={"content": clean})


def _history(state: Any) -> list[BaseMessage]:
    if isinstance(state, Mapping):
        messages = state.get("messages")
    else:
        messages = state if isinstance(state, list) else getattr(state, "messages", None)
    if not messages:
        raise InvalidRequest("Tidegate reads the conversation from the state's `messages`")
    return messages if isinstance(messages[0], BaseMessage) else convert_to_messages(messages)


def _translate(message: BaseMessage) -> Iterator[Message]:
    if isinstance(message, AIMessage):
        yield _reply(message)
        return
    text, uid = content_text(message.content), message.id or ""
    if isinstance(message, ToolMessage):
        call = Call(message.name or "", id=message.tool_call_id)
        yield Message("result", text, call=call, error=message.status == "error")
    elif message.additional_kwargs.get("lc_source") == "summarization":
        yield Message("summary", text, uid)
    elif isinstance(message, SystemMessage):
        yield Message("system", text, uid)
    else:  # a name is how multi-agent graphs mark one agent's words to another
        is_user = isinstance(message, HumanMessage) and not message.name
        yield Message("user" if is_user else "doubtful", text, uid, agent=message.name or "")


def _reply(message: AIMessage) -> Message:
    made: list[Mapping[str, Any]] = [*message.tool_calls, *message.invalid_tool_calls]
    calls = tuple(Call(c["name"] or "", text_of(c["args"] or {}), c["id"] or "") for c in made)
    text = content_text(message.content)
    return Message("reply", text, message.id or "", calls, agent=message.name or "")


def _arguments(request: ToolCallRequest) -> Mapping[str, Any]:
    tool, given = request.tool, request.tool_call["args"]
    model = tool and tool.args_schema
    if tool is None or not isinstance(model, type) or not issubclass(model, BaseModel):
        return given
    visible: Any = tool.tool_call_schema
    injected = frozenset(model.model_fields.keys() - visible.model_fields.keys())
    arguments = validated_arguments(_optional(model, injected), given)
    return {name: value for name, value in arguments.items() if name not in injected}


@lru_cache(MAX_CACHED_TOOLS)
def _optional(model: type[BaseModel], injected: frozenset[str]) -> type[BaseModel]:
    """The model with its validators, but able to do without what the graph injects later."""
    fields: dict[str, Any] = dict.fromkeys(injected, (Any, None))
    return create_model(model.__name__, __base__=model, **fields) if injected else model


def _returned(tool: BaseTool | None, text: str) -> object:
    """LangChain has made JSON of the value by now. Text that only looks like JSON stays text."""
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    if function is None or not text.startswith(("{", "[")):
        return text
    declared = inspect.get_annotations(function).get("return")
    spelt = declared.__name__ if isinstance(declared, type) else str(declared)
    if declared is None or re.search(r"\b(str|Any|object)\b", re.sub(r"\[.*\]", "", spelt)):
        return text
    try:
        return parse_json(text)
    except ValueError:
        return text


def _hosted(tools: list[BaseTool | dict[str, Any]]) -> Iterator[str]:
    for tool in tools:
        if isinstance(tool, dict) and not tool.keys() & {"function", "parameters", "input_schema"}:
            yield str(tool.get("name") or tool.get("type") or next(iter(tool), ""))
