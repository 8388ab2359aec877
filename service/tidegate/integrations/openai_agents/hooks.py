"""Puts Tidegate's hooks on an OpenAI agent. Outside a checked run they do nothing.

The SDK has guardrails for each tool and none for a run, and an agent that is used as a tool does
not inherit the run's hooks. So they are added to the agents and tools themselves, once.
"""

from collections.abc import Callable, Iterable
from functools import partial, wraps
from typing import Any

from agents import Agent, FunctionTool, Tool
from agents import AgentHooks as SdkHooks
from agents._public_agent import get_public_agent
from openai.types.responses import ResponseOutputMessage, ResponseOutputText

from tidegate import forking
from tidegate.errors import InvalidRequest
from tidegate.integrations.core.hooks import AgentHooks
from tidegate.integrations.openai_agents.guardrails import guard_server, guard_tool, was_checked
from tidegate.integrations.openai_agents.items import translate
from tidegate.integrations.openai_agents.request import (
    NO_GUARDRAIL,
    listed,
    sanitize,
    screen,
    translate_mid_run,
)
from tidegate.integrations.openai_agents.state import current
from tidegate.transcript.providers import content_text

_covering = forking.new_lock()
_watching: set[Callable[..., Any]] = set()


def cover(agent: Agent[Any], seen: set[int] | None = None) -> None:
    """Put the hooks on an agent, and on each that it can start as a tool."""
    seen = set() if seen is None else seen
    if id(agent) in seen:
        return
    if not isinstance(agent, Agent):
        raise InvalidRequest(f"a {type(agent).__name__} cannot be checked: it is no `Agent`")
    seen.add(id(agent))
    with _covering:
        if not isinstance(agent.hooks, _Hooks):
            agent.hooks = _Hooks(agent.hooks or SdkHooks())
        if type(agent).get_all_tools not in _watching:
            # The SDK compares a class's method with `Agent`'s, so none may gain one of its own.
            kinds = type(agent).__mro__
            _watch_tools(next(k for k in kinds if k is Agent or "get_all_tools" in vars(k)))
        _cover_tools(agent, agent.tools, seen)


def _cover_tools(agent: Agent[Any], tools: Iterable[Tool], seen: set[int]) -> None:
    with _covering:
        for server in agent.mcp_servers:
            guard_server(server)
        for tool in tools:
            if isinstance(tool, FunctionTool):
                guard_tool(tool)
                if tool._agent_instance is not None:  # `as_tool` keeps no public reference
                    cover(tool._agent_instance, seen)


def _watch_tools(kind: type[Agent[Any]]) -> None:
    """No hook is told which tools a model is offered, so wrap the method that lists them.

    That is done on the class, since the SDK runs a copy of a sandbox's agent, with more tools.
    """
    get_all_tools = kind.get_all_tools

    @wraps(get_all_tools)
    async def watching(self: Agent[Any], run_context: Any) -> list[Tool]:
        tools, run = await get_all_tools(self, run_context), current.get()
        # A subclass gets its base's tools untouched, and what it makes of them is what counts.
        if (
            run is None
            or not isinstance(self.hooks, _Hooks)
            or type(self).get_all_tools is not watching
        ):
            return tools
        _cover_tools(self, tools, {id(self)})
        run.listings[id(get_public_agent(self))], shown = listed(
            self, tools, run.gatekeeper.settings
        )
        return shown

    _watching.add(watching)
    kind.get_all_tools = watching  # type: ignore[method-assign,assignment]


async def _open(hooks: AgentHooks, items: list[Any]) -> None:
    """The user's last message is new, though a trimmed history may not show it to be."""
    spoke = bool(items) and items[-1].get("role") == "user"
    await hooks.read(items[:-1] if spoke else items, translate, opening=True)
    if spoke:
        await hooks.said(content_text(items[-1].get("content")))


async def _check_answer(hooks: AgentHooks, message: ResponseOutputMessage) -> None:
    """It is changed in place, since the run's items, session and output are all made from it."""
    text = "".join(part.text for part in message.content if part.type == "output_text")
    if (shown := await hooks.answer(text)) != text:
        message.content = [ResponseOutputText(type="output_text", text=shown, annotations=[])]


class _Hooks(SdkHooks[Any]):
    def __init__(self, inner: SdkHooks[Any]) -> None:
        self.inner = inner

    def __getattr__(self, name: str) -> Any:
        """The application may read its own hooks' state back through `agent.hooks`."""
        return getattr(object.__getattribute__(self, "inner"), name)

    async def on_start(self, context: Any, agent: Agent[Any]) -> None:
        await self.inner.on_start(context, agent)
        if (run := current.get()) is not None:
            cover(agent)
            if run.opening:
                run.opening = False
                await _open(run.hooks(agent), run.given or context.turn_input)

    async def on_llm_start(
        self, context: Any, agent: Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        await self.inner.on_llm_start(context, agent, system_prompt, input_items)
        if (run := current.get()) is not None:
            hooks, filtered = run.hooks(agent), run.config and run.config.call_model_input_filter
            given = run.given or (context.turn_input if filtered else None)
            await hooks.read(input_items, partial(translate_mid_run, given=given))
            sanitize(input_items, hooks.conversation.cleaned)
            await screen(run, agent, system_prompt)

    async def on_llm_end(self, context: Any, agent: Agent[Any], response: Any) -> None:
        if (run := current.get()) is not None:
            for item in response.output:
                if isinstance(item, ResponseOutputMessage):
                    await _check_answer(run.hooks(agent), item)
                    run.answers.append(item)
            messages = [message for item in response.output for message in translate(item)]
            await run.hooks(agent).replied(messages)
        await self.inner.on_llm_end(context, agent, response)

    async def on_tool_start(self, context: Any, agent: Agent[Any], tool: Any) -> None:
        if (run := current.get()) is not None:
            settings = run.gatekeeper.settings
            if not isinstance(tool, FunctionTool):  # a resumed run starts one before any request
                settings.refuse_unless_accepted("tool", tool.name, NO_GUARDRAIL)
            elif not was_checked(context):
                settings.refuse(f"the tool {tool.name!r} has lost Tidegate's guardrail")
        await self.inner.on_tool_start(context, agent, tool)

    async def on_handoff(self, context: Any, agent: Agent[Any], source: Agent[Any]) -> None:
        if current.get() is not None:
            cover(agent)
        await self.inner.on_handoff(context, agent=agent, source=source)

    async def on_tool_end(self, context: Any, agent: Agent[Any], tool: Any, result: object) -> None:
        await self.inner.on_tool_end(context, agent, tool, result)

    async def on_end(self, context: Any, agent: Agent[Any], output: Any) -> None:
        await self.inner.on_end(context, agent, output)
