"""The toolset that checks each call of a Pydantic AI agent, and records its result."""

import re
import sys
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pydantic_ai import RunContext, ToolDefinition
from pydantic_ai import messages as m
from pydantic_ai.exceptions import ModelRetry, ToolFailed
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from tidegate.integrations.core.gatekeeper import Gatekeeper
from tidegate.integrations.core.hooks import AgentHooks
from tidegate.integrations.core.outside import ServedTool, served_tool
from tidegate.integrations.core.values import text_of
from tidegate.integrations.pydantic_ai.items import content_text, data_of, translate
from tidegate.transcript.turns import Call

_MCP_METADATA = {"meta", "annotations"}
_FINDERS = ("tool-search", "capability-load")
_is_gate = re.compile(r"call_[a-z]+_[0-9a-f]{8}_tool").fullmatch


@dataclass
class CheckedToolset(WrapperToolset[Any]):
    gatekeeper: Gatekeeper
    listed: set[str]  # the run's tools whose calls come through here

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        """Descriptions are recorded here, since a search or a catalogue can show them too."""
        tools = await self.wrapped.get_tools(ctx)
        self.listed.update(tools)
        served = {n: _served(t.tool_def) for n, t in tools.items() if _is_served(t.tool_def)}
        if served:
            await hooks_of(self.gatekeeper, ctx).describe(served.values())
        for name, each in served.items():
            if clean := self.gatekeeper.settings.fields_to_show(each):
                definition = replace(tools[name].tool_def, **clean)
                tools = tools | {name: replace(tools[name], tool_def=definition)}
        return tools

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        hooks = await caught_up(self.gatekeeper, ctx)
        call = hooks.call_of(name, tool_args, ctx.tool_call_id or "")
        feedback = await hooks.check(call)
        if feedback is not None:
            raise ToolFailed(feedback)
        try:
            with hooks.running():
                returned = await super().call_tool(name, tool_args, ctx, tool)
        except (ModelRetry, ToolFailed) as failure:
            clean = await hooks.result(call, failure.message, failure.message, error=True)
            if clean is None:
                raise
            kind = ModelRetry if isinstance(failure, ModelRetry) else ToolFailed
            raise kind(clean) from failure
        if not isinstance(returned, m.ToolReturn):
            return await _observed(hooks, call, returned)
        value, content = await _observed(hooks, call, returned.return_value), returned.content
        if content and (clean := await hooks.attachment(call, content_text(content))) is not None:
            content = clean
        return replace(returned, return_value=value, content=content)


def is_checked(tool: ToolDefinition, listed: set[str]) -> bool:
    """Whether its calls reach the check, or it only finds, loads or passes on to those that do."""
    if tool.name in listed:
        return tool.kind in ("function", "unapproved")
    return tool.tool_kind in _FINDERS or bool(_is_gate(tool.name))


def _is_served(tool: ToolDefinition) -> bool:
    """Wrappers hide which toolset made a tool, and keep the metadata that MCP's gives each."""
    if tool.description_authority != "operator":
        return True
    return tool.metadata is not None and tool.metadata.keys() >= _MCP_METADATA


def _served(tool: ToolDefinition) -> ServedTool:
    fields = ("description", "parameters_json_schema", "return_schema")
    return served_tool(tool.name, {field: getattr(tool, field) for field in fields})


def server_instructions(ctx: RunContext[Any]) -> set[str]:
    """What the run's MCP servers ask to have in the system prompt."""
    found: set[str] = set()
    mcp = sys.modules.get("pydantic_ai.mcp")  # an extra, so it is loaded only where it is used

    def visit(toolset: AbstractToolset[Any]) -> None:
        if mcp and isinstance(toolset, mcp.MCPToolset):
            found.add(getattr(toolset, "instructions", None) or "")

    if mcp and ctx.tool_manager is not None:
        ctx.tool_manager.toolset.apply(visit)
    return found - {""}


async def _observed(hooks: AgentHooks, call: Call, value: Any) -> Any:
    data = data_of(value)
    clean = await hooks.result(call, data, text_of(data))
    return value if clean is None else clean


def hooks_of(gatekeeper: Gatekeeper, ctx: RunContext[Any], view: str = "") -> AgentHooks:
    agent = (ctx.agent and ctx.agent.name) or ""
    return gatekeeper.hooks(str(ctx.conversation_id), agent, view)


async def caught_up(gatekeeper: Gatekeeper, ctx: RunContext[Any]) -> AgentHooks:
    hooks = hooks_of(gatekeeper, ctx)
    # The run's first request is made after `before_run`. Of all that is new since, the translation
    # leaves the user's role to the run's own prompt alone.
    await hooks.read(ctx.messages, partial(translate, ctx=ctx), opening=True)
    return hooks
