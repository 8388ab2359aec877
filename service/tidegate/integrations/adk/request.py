"""Looks at a request that ADK is about to send, and records the text in it that no event holds.

ADK builds a request from the session's events and the agent's instructions. Tools, plugins and
callbacks may then write anything into it, such as memories, artifacts and MCP resources.
"""

import re
from functools import lru_cache
from typing import cast

from google.adk.agents import LlmAgent
from google.adk.agents.invocation_context import InvocationContext
from google.adk.flows.llm_flows import agent_transfer, identity
from google.adk.models.llm_request import LlmRequest
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.base_toolset import BaseToolset
from google.genai import types

from tidegate.client.toolschemas import read_tool_schema
from tidegate.integrations.adk.contents import screen_contents
from tidegate.integrations.adk.items import sanitized
from tidegate.integrations.adk.kinds import has_served_instruction, screen_tools
from tidegate.integrations.core import outside
from tidegate.integrations.core.hooks import AgentHooks
from tidegate.integrations.core.provider_settings import provider_tools
from tidegate.integrations.core.values import MAX_CACHED_TOOLS, text_of

_LIST_OF_NAMES = re.compile(r'^ *\[".*"\]$', re.MULTILINE)  # of artifacts or resources

_SCHEMAS = ("parameters", "parameters_json_schema", "response", "response_json_schema")


async def screen_request(
    hooks: AgentHooks, invocation: InvocationContext, request: LlmRequest
) -> None:
    """Refuse what would run unchecked, record what is new, and leave what the model may read."""
    agent, config = cast(LlmAgent, invocation.agent), request.config
    tools = [*request.tools_dict.values(), *(invocation.canonical_tools_cache or ())]
    writers = list(filter(_writes_requests, set(map(type, (*tools, *agent.tools)))))
    await _screen_instructions(hooks, invocation, request, writers)
    await screen_tools(hooks, request.tools_dict.values())
    for name, tool in request.tools_dict.items():
        served = getattr(tool, "raw_mcp_tool", None)
        if declared := read_tool_schema(served)[1] if served else getattr(tool, "func", None):
            hooks.declare(name, declared)
    await _screen_declarations(hooks, config, tools)
    settings = {name: value for name, value in vars(config).items() if value is not None}
    for name in ("system_instruction", "tools", "http_options"):
        settings.pop(name, None)
    if config.http_options is not None:
        settings["extra_body"] = config.http_options.extra_body
    await hooks.configure(settings)
    # This pass grows with the history, so it is left out where nothing could have written.
    if writers or _has_other_writers(invocation, agent):
        await screen_contents(hooks, invocation, request.contents, bool(writers))
    if cleaned := hooks.conversation.cleaned:
        request.contents = [sanitized(content, cleaned) for content in request.contents]


@lru_cache(MAX_CACHED_TOOLS)
def _writes_requests(kind: type) -> bool:
    """Whether a tool or a toolset can do more to a request than declare itself."""
    plain = (None, BaseTool.process_llm_request, BaseToolset.process_llm_request)
    return getattr(kind, "process_llm_request", None) not in plain


def _has_other_writers(invocation: InvocationContext, agent: LlmAgent) -> bool:
    return bool(
        type(agent) is not LlmAgent
        or agent.before_model_callback
        or len(invocation.plugin_manager.plugins) > 1
        or (invocation.run_config and invocation.run_config.model_input_context)
        or has_served_instruction(agent)
    )


async def _screen_instructions(
    hooks: AgentHooks, invocation: InvocationContext, request: LlmRequest, writers: list[type]
) -> None:
    """Only the template is the system's: the state that is filled in holds agents' output."""
    agent = cast(LlmAgent, invocation.agent)
    written = agent.instruction if isinstance(agent.instruction, str) else None
    await hooks.instruct(written)
    if not request.config.system_instruction:
        return
    sent = shown = text_of(request.config.system_instruction)
    if has_served_instruction(agent) and not agent.static_instruction:
        added = [outside.served(outside.PROMPT, sent)]
    elif any(not kind.__module__.startswith("google.adk.") for kind in writers):
        added = [outside.context(await _after_adks_own(invocation, request, sent))]
    else:  # ADK's own tools add fixed words, and lists of what they could load
        added = list(map(outside.context, _LIST_OF_NAMES.findall(sent))) if writers else []
    rest = sent.replace(written or "", "", 1)
    for turn in added:
        if turn.text:
            shown, rest = (
                shown.replace(turn.text, await hooks.show(turn)),
                rest.replace(turn.text, ""),
            )
    if rest.strip() != f'You are an agent. Your internal name is "{agent.name}".':
        await hooks.instruct(rest.strip(), "relayed")
    if shown != sent:
        request.config.system_instruction = shown


async def _after_adks_own(invocation: InvocationContext, request: LlmRequest, sent: str) -> str:
    """What tools have added to the instructions. It follows all that ADK says of the agent."""
    written = cast(LlmAgent, invocation.agent).instruction
    marks = [written] if written and isinstance(written, str) else []
    for processor in (identity.request_processor, agent_transfer.request_processor):
        scratch = LlmRequest(model=request.model)
        async for _ in processor.run_async(invocation, scratch):
            pass
        marks += filter(None, [cast(str, scratch.config.system_instruction)])
    for mark in marks:
        sent = sent.partition(mark)[2] if mark in sent else sent
    return sent.strip()


async def _screen_declarations(
    hooks: AgentHooks, config: types.GenerateContentConfig, tools: list[BaseTool]
) -> None:
    offered = config.tools or ()
    await hooks.offer(provider_tools(offered), "the model's provider runs it")
    if direct := [tool for tool in offered if not isinstance(tool, types.Tool | dict)]:
        names = (getattr(tool, "__name__", type(tool).__name__) for tool in direct)
        await hooks.offer(names, "the model's client runs it")
    if not (theirs := {tool.name for tool in tools if hasattr(tool, "raw_mcp_tool")}):
        return
    served = []
    for group in offered:
        declarations = getattr(group, "function_declarations", None) or []
        for place, declared in enumerate(declarations):
            if declared.name in theirs:
                fields = declared.model_dump(include={"description", *_SCHEMAS}, exclude_none=True)
                served.append(tool := outside.served_tool(declared.name, fields))
                if clean := hooks.settings.fields_to_show(tool):
                    declarations[place] = types.FunctionDeclaration(**vars(declared) | clean)
    await hooks.describe(served)
