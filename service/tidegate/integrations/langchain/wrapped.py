"""A chat model that a node of the application's own graph calls."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from langchain_core.messages import AIMessage, AnyMessage, convert_to_messages
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import Runnable, RunnableLambda

from tidegate.client import blocking
from tidegate.integrations.core.gatekeeper import Gatekeeper
from tidegate.integrations.core.hooks import AgentHooks, caller
from tidegate.integrations.core.values import plain, text_of
from tidegate.integrations.langchain.graph import state_messages
from tidegate.integrations.langchain.items import (
    history_of,
    served_tools,
    translate,
    translate_added,
)
from tidegate.integrations.langchain.outcomes import checked_structure, replied
from tidegate.integrations.langchain.request import declare, readable, sanitized, screen


class _Middleware(Protocol):
    gatekeeper: Gatekeeper
    _described: set[str]

    def _name(self, state: Any) -> str: ...

    def _hooks(self, name: str, view: str = "") -> AgentHooks: ...


class CheckedModel(RunnableLambda[Any, Any]):
    """It runs `runnable`, which is `model` itself or gives that model's reply as `raw`."""

    def __init__(
        self,
        gate: _Middleware,
        model: Any,
        runnable: Runnable[Any, Any],
        tools: Sequence[Any] = (),
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(self._call, self._acall, name="tidegate")
        self._gate, self._model, self._runnable = gate, model, runnable
        self._tools, self._served, self._settings = tools, served_tools(tools), settings or {}

    def bind_tools(self, tools: Sequence[Any], **options: Any) -> "CheckedModel":
        served = served_tools(tools)
        self._gate._described.update(served)
        shown = readable(self._gate.gatekeeper.settings, tools, served)
        bound = self._model.bind_tools(shown, **options)
        return CheckedModel(self._gate, bound, bound, tools)

    def with_structured_output(
        self, schema: Any, *, include_raw: bool = False, **options: Any
    ) -> Runnable[Any, Any]:
        chain = self._model.with_structured_output(schema, include_raw=True, **options)
        options.pop("method", None)  # LangChain's own; the rest may go to the provider
        checked = CheckedModel(self._gate, self._model, chain, settings=options)
        return checked if include_raw else checked | _parsed

    def _call(self, given: Any, **options: Any) -> Any:
        hooks, messages = blocking.run(self._before(given, options))
        return blocking.run(_after(hooks, self._runnable.invoke(messages, **options)))

    async def _acall(self, given: Any, **options: Any) -> Any:
        hooks, messages = await self._before(given, options)
        return await _after(hooks, await self._runnable.ainvoke(messages, **options))

    async def _before(
        self, given: Any, options: Mapping[str, Any]
    ) -> tuple[AgentHooks, list[AnyMessage]]:
        given = given.to_messages() if isinstance(given, PromptValue) else given
        messages = convert_to_messages([given] if isinstance(given, str) else history_of(given))
        state = [] if caller.get() else state_messages()  # a tool's prompt is an agent's anyway
        name = self._gate._name(state or messages)
        hooks = self._gate._hooks(name, "request")
        declare(hooks, self._tools)
        if state:
            await self._gate._hooks(name).read(state, translate, opening=True)
        await hooks.read(messages, translate_added if state else translate, opening=True)
        await screen(hooks, self._model, self._tools, self._served)
        if settings := {**self._settings, **options}:
            await hooks.configure(settings)
        return hooks, sanitized(hooks, messages)


async def _after(hooks: AgentHooks, outcome: Any) -> Any:
    match outcome:
        case AIMessage():
            return await replied(hooks, outcome)
        case {"raw": AIMessage() as reply, "parsed": value}:
            if value is not None and (shown := await checked_structure(hooks, value)) is not value:
                outcome = outcome | {"parsed": shown}
                _put_in(reply, shown)
            return outcome | {"raw": await replied(hooks, reply)}
    shown = await checked_structure(hooks, outcome)  # an accepted chain's
    await replied(hooks, AIMessage(text_of(shown)))
    return shown


def _put_in(reply: AIMessage, answer: Any) -> None:
    """Providers keep further copies of a structured answer, in a call or beside the text."""
    for call in reply.tool_calls:
        call["args"] = plain(answer)
    for copy in ("parsed", "tool_calls"):
        reply.additional_kwargs.pop(copy, None)


def _parsed(outcome: Mapping[str, Any]) -> Any:
    if outcome["parsing_error"] is not None:
        raise outcome["parsing_error"]
    return outcome["parsed"]
