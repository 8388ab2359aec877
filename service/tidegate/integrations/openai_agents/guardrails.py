"""The guardrails that check a function tool's call and record its result."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from agents import (
    FunctionTool,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
    ToolOutputGuardrail,
    ToolOutputGuardrailData,
)
from agents.function_schema import function_schema
from agents.mcp import MCPServer
from agents.tool import (
    default_tool_error_function,
    resolve_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from pydantic import BaseModel

from tidegate.integrations.core.hooks import AgentHooks
from tidegate.integrations.core.values import MAX_CACHED_TOOLS, validated_arguments
from tidegate.integrations.openai_agents.items import is_failure, output_text, tool_name
from tidegate.integrations.openai_agents.state import CheckedRun, current
from tidegate.text.json import parse_arguments
from tidegate.transcript.turns import Call


@dataclass
class Pending:
    """A call between its check and its result."""

    context: ToolContext[Any]
    hooks: AgentHooks
    call: Call
    failed: bool


_pending: ContextVar[Pending | None] = ContextVar("tidegate.openai.call", default=None)


def was_checked(context: object) -> bool:
    return (pending := _pending.get()) is not None and pending.context is context


def guard_server(server: MCPServer) -> None:
    _add_guardrails(server)
    if not isinstance(server.custom_data_extractor, _NoteMcpOutcome):
        server.custom_data_extractor = _NoteMcpOutcome(server.custom_data_extractor)


def guard_tool(tool: FunctionTool) -> None:
    _add_guardrails(tool)
    on_error = resolve_function_tool_failure_error_function(tool)
    if on_error is not None and on_error is not default_tool_error_function:
        set_function_tool_failure_error_function(tool, _noting_failure(on_error))
    if tool.timeout_error_function is not None:
        tool.timeout_error_function = _noting_failure(tool.timeout_error_function)


def _add_guardrails(owner: Any) -> None:
    # The check comes last, so that a call that another guardrail stops spends no budget.
    before, after = owner.tool_input_guardrails or [], owner.tool_output_guardrails or []
    if before[-1:] != [_CHECK]:
        owner.tool_input_guardrails = [*(g for g in before if g is not _CHECK), _CHECK]
    if after[-1:] != [_RECORD]:
        owner.tool_output_guardrails = [*(g for g in after if g is not _RECORD), _RECORD]


def _noting_failure(function: Callable[..., Any]) -> Callable[..., Any]:
    """The SDK passes off what an error function returns as the tool's own output."""
    return function if isinstance(function, _NoteFailure) else _NoteFailure(function)


@dataclass(frozen=True)
class _NoteFailure:
    function: Callable[..., Any]

    def __call__(self, *args: Any) -> Any:
        if (pending := _pending.get()) is not None:
            pending.failed = True
        return self.function(*args)


@dataclass(frozen=True)
class _NoteMcpOutcome:
    """The only hook that is told whether an MCP server reported an error."""

    extractor: Callable[[Any], Any] | None

    def __call__(self, context: Any) -> Any:
        if (pending := _pending.get()) is not None:
            pending.failed = bool(context.is_error)
        return self.extractor and self.extractor(context)


async def _check(data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
    run, context = current.get(), data.context
    if run is None:
        return ToolGuardrailFunctionOutput.allow()
    name = tool_name(context.tool_name, context.tool_namespace)
    listing = run.listings.get(id(data.agent))
    own = data.agent.tools if listing is None else listing.own
    # An MCP server's tool is not among them.
    alike = [tool for tool in own if name.endswith(tool.name)]  # `qualified_name` is slow
    tools = [t for t in alike if isinstance(t, FunctionTool) and t.qualified_name == name]
    hooks = run.hooks(data.agent)
    call = hooks.call_of(name, _arguments(tools, context.tool_arguments), context.tool_call_id)
    if run.resumed and not (await hooks.conversation.look_up()).held:
        run.gatekeeper.settings.refuse(
            "the run is resumed, but its conversation's session is empty"
        )
    if context.run_config and (formatter := context.run_config.tool_error_formatter):
        context.run_config.tool_error_formatter = _noting_failure(formatter)
    feedback = await hooks.check(call)
    if feedback is not None:
        return ToolGuardrailFunctionOutput.reject_content(feedback)
    config = context.run_config
    if tools and (resolve := tools[-1]._resolve_agent_tool_run_config):  # `as_tool` may set one
        config = resolve(config)
    # The SDK gives each call a task, and so a context, of its own.
    _pending.set(Pending(context, hooks, call, failed=not tools))
    current.set(CheckedRun(run.gatekeeper, run.name, config))  # for an agent that the tool starts
    hooks.enter()
    return ToolGuardrailFunctionOutput.allow()


async def _record(data: ToolOutputGuardrailData) -> ToolGuardrailFunctionOutput:
    pending, output = _pending.get(), data.output
    if pending is None or pending.context is not data.context:
        return ToolGuardrailFunctionOutput.allow()
    shown, failed = output_text(output), pending.failed or is_failure(output)
    value = output if shown == str(output) else shown  # content parts count for their text
    stops = data.agent.tool_use_behavior
    named = stops["stop_at_tool_names"] if isinstance(stops, dict) else ()
    final = stops == "stop_on_first_tool" or pending.call.name in named
    clean = await pending.hooks.result(pending.call, value, shown, error=failed, final=final)
    if clean is None:
        return ToolGuardrailFunctionOutput.allow()
    return ToolGuardrailFunctionOutput.reject_content(clean)


_CHECK: ToolInputGuardrail[Any] = ToolInputGuardrail(_check, "tidegate")
_RECORD: ToolOutputGuardrail[Any] = ToolOutputGuardrail(_record, "tidegate")


def _arguments(tools: list[FunctionTool], text: str) -> str | Mapping[str, Any]:
    function = getattr(tools[-1], "__wrapped__", None) if tools else None
    try:
        given: Mapping[str, Any] = parse_arguments(text)
    except ValueError:
        return text  # for the engine to refuse, with the cause
    return text if function is None else validated_arguments(_model(function), given)


@lru_cache(MAX_CACHED_TOOLS)
def _model(function: Callable[..., Any]) -> type[BaseModel]:
    schema = function_schema(
        function, name_override="tool", use_docstring_info=False, strict_json_schema=False
    )
    return schema.params_pydantic_model
