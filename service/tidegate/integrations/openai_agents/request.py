"""Looks at what an OpenAI agent is about to send to its model."""

import copy
from collections.abc import Iterator
from typing import Any

from agents import Agent, FunctionTool, Tool, ToolSearchTool
from agents.sandbox.capabilities import Memory
from agents.tool import ToolOriginType, get_function_tool_origin
from msgspec.structs import replace

from tidegate.integrations.core.outside import CONTEXT, ServedTool, served_tool
from tidegate.integrations.core.settings import Settings
from tidegate.integrations.openai_agents.items import translate
from tidegate.integrations.openai_agents.state import CheckedRun, ToolListing
from tidegate.transcript.providers import content_text
from tidegate.transcript.turns import Turn

NO_GUARDRAIL = "the SDK gives it no guardrail"


def listed(
    agent: Agent[Any], tools: list[Tool], settings: Settings
) -> tuple[ToolListing, list[Tool]]:
    """The agent's listing, and its tools as the model may read them."""
    listing, shown = (
        ToolListing(agent, [], [], [t for t in tools if isinstance(t, FunctionTool)]),
        list(tools),
    )
    for place, tool in enumerate(tools):
        served = _served(tool) if isinstance(tool, FunctionTool) else None
        if served is None or any(tool is own for own in agent.tools):
            listing.own.append(tool)
        if served is not None:
            listing.served.append(served)
            if clean := settings.fields_to_show(served):
                shown[place] = copy.copy(tool)
                vars(shown[place]).update(clean)
    return listing, shown


def _served(tool: FunctionTool) -> ServedTool | None:
    origin = tool._tool_origin and get_function_tool_origin(tool)
    if origin is None or origin.type is not ToolOriginType.MCP:
        return None
    fields = {"description": tool.description, "params_json_schema": tool.params_json_schema}
    return served_tool(tool.name, fields)


async def screen(run: CheckedRun, agent: Agent[Any], system_prompt: str | None) -> None:
    """Refuse what the request would run unchecked, and record the text that no item holds."""
    hooks, listing = run.hooks(agent), run.listings.get(id(agent))
    if listing is None or listing.agent is agent:
        await hooks.instruct(system_prompt)
    else:  # a sandbox adds the names of its files and what its skills say of themselves
        await hooks.instruct(agent.instructions if isinstance(agent.instructions, str) else None)
        await hooks.instruct(system_prompt, "relayed")
    if listing is None:
        await hooks.offer([agent.name], "its tools were listed out of sight", what="agent")
        return
    for tool in listing.functions:
        hooks.declare(tool.qualified_name, tool.params_json_schema)
    if others := [t.name for t in listing.own if not isinstance(t, FunctionTool | ToolSearchTool)]:
        await hooks.offer(others, NO_GUARDRAIL)
    if agent.prompt is not None or type(agent).get_prompt is not Agent.get_prompt:
        why = "a stored prompt brings tools and text of its own"
        await hooks.offer(["prompt"], why, what="setting")
    if any(isinstance(each, Memory) for each in getattr(agent, "capabilities", ())):
        why = "agents of the SDK's own write it, and it goes into the system prompt"
        await hooks.offer(["memory"], why, what="capability")
    for settings in (listing.agent.model_settings, run.config and run.config.model_settings):
        if settings and (settings.extra_body or settings.extra_args):
            raw = {"extra_body": settings.extra_body, "extra_args": settings.extra_args}
            await hooks.configure(raw)
    if listing.served:
        await hooks.describe(listing.served)


def translate_mid_run(item: Any, given: list[Any] | None = None) -> Iterator[Turn]:
    """An output that no guardrail saw is the SDK's own word on a call that did not run.

    `given` is the input before a filter or a callback had it, which put in what that lacks.
    """
    for turn in translate(item, failed=True):
        added = given is not None and turn.kind == "user" and item not in given
        yield replace(turn, kind="foreign", call=CONTEXT) if added else turn


def sanitize(items: list[Any], cleaned: dict[str, str]) -> None:
    for place, item in enumerate(items if cleaned else ()):
        field = "output" if item.get("type") == "function_call_output" else "content"
        if item.get("role") != "assistant" and (text := content_text(item.get(field))) in cleaned:
            items[place] = item | {field: cleaned[text]}
