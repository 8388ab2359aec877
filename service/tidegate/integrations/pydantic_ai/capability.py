"""Tidegate as a capability of Pydantic AI agents."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from copy import copy
from dataclasses import replace
from typing import Any, Unpack

from pydantic_ai import RunContext
from pydantic_ai import messages as m
from pydantic_ai._utils import strip_markdown_fences
from pydantic_ai.agent import AgentRunResult
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ModelRetry
from pydantic_ai.models import (
    CompletedStreamedResponse,
    Model,
    ModelRequestContext,
    ModelRequestParameters,
    StreamedResponse,
)
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.output import OutputContext
from pydantic_ai.settings import ModelSettings
from pydantic_ai.toolsets import AbstractToolset

from tidegate.client.values import plain_arguments
from tidegate.integrations.core import outside
from tidegate.integrations.core.gatekeeper import Gatekeeper
from tidegate.integrations.core.hooks import AgentHooks
from tidegate.integrations.core.settings import Options
from tidegate.integrations.pydantic_ai.items import (
    default_settings,
    sanitized,
    translate,
    translate_added,
    turns_of_response,
)
from tidegate.integrations.pydantic_ai.toolset import (
    CheckedToolset,
    caught_up,
    hooks_of,
    is_checked,
    server_instructions,
)
from tidegate.transcript.history import same


class TidegateCapability(AbstractCapability[Any]):
    """`Agent(..., capabilities=[TidegateCapability(policy=...)])`."""

    def __init__(self, **options: Unpack[Options]) -> None:
        self.gatekeeper = Gatekeeper(**options)
        self._listed: set[str] = set()

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def for_run(self, ctx: RunContext[Any]) -> "TidegateCapability":
        own = copy(self)
        own._listed = set()
        return own

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        # A toolset is inside every hook, so nothing can change the arguments after the check.
        return CheckedToolset(toolset, self.gatekeeper, self._listed)

    def get_wrapper_model(self, model: Model) -> Model | None:
        return _HeldStream(model, self.gatekeeper) if self.gatekeeper.settings.holds_text else None

    async def before_run(self, ctx: RunContext[Any]) -> None:
        hooks = hooks_of(self.gatekeeper, ctx)
        await hooks.read(ctx.messages, translate, opening=True)
        if ctx.realtime:
            why = "no hook sees what its model is offered, hears or says"
            await hooks.offer(["realtime"], why, what="kind of session")

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        hooks, request = await caught_up(self.gatekeeper, ctx), request_context
        if not same(request.messages, ctx.messages):
            await hooks_of(self.gatekeeper, ctx, "request").read(request.messages, translate_added)
        offered = await _instructed(hooks, ctx, request.model_request_parameters)
        for tool in (*offered.function_tools, *offered.output_tools):
            hooks.declare(tool.name, tool.parameters_json_schema)
        if offered.native_tools:
            hosted = (tool.kind for tool in offered.native_tools if tool.kind != "tool_search")
            await hooks.offer(hosted, "the model's provider runs it")
        if apart := [t.name for t in offered.function_tools if not is_checked(t, self._listed)]:
            await hooks.offer(apart, "it runs outside the agent's toolsets", unseen=False)
        for settings in filter(None, [request.model_settings, *default_settings(request.model)]):
            await hooks.configure(settings)
        if offered is not request.model_request_parameters:
            request = replace(request, model_request_parameters=offered)
        if cleaned := hooks.conversation.cleaned:
            return replace(
                request, messages=[sanitized(each, cleaned) for each in request.messages]
            )
        return request

    async def after_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        response: m.ModelResponse,
    ) -> m.ModelResponse:
        hooks, settings = hooks_of(self.gatekeeper, ctx), self.gatekeeper.settings
        if settings.check_answers and not (request_context.streaming and settings.holds_text):
            response = await _answered(hooks, response, request_context.model_request_parameters)
        if not request_context.streaming:  # a streamed one may be in the history already
            await hooks.replied(list(turns_of_response(response)))
        return response

    async def before_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any
    ) -> Any:
        """An output function acts on the model's arguments as any tool does."""
        if output_context.has_function and not ctx.partial_output:
            made = output_context.tool_call
            hooks, named = (
                await caught_up(self.gatekeeper, ctx),
                type(plain_arguments(output)) is dict,
            )
            call = hooks.call_of(
                output_context.function_name or (made.tool_name if made else "final_result"),
                output if named else {"output": output},
                made.tool_call_id if made else "",
            )
            feedback = await hooks.check(call)
            if feedback is not None:
                raise ModelRetry(feedback)
        elif output_context.has_function and self.gatekeeper.settings.enforce:
            raise ModelRetry("the call is not complete")  # streaming skips a partial output
        return output

    async def after_run(
        self, ctx: RunContext[Any], *, result: AgentRunResult[Any]
    ) -> AgentRunResult[Any]:
        await hooks_of(self.gatekeeper, ctx).read(result.all_messages(), translate)
        return result


async def _instructed(
    hooks: AgentHooks, ctx: RunContext[Any], offered: ModelRequestParameters
) -> ModelRequestParameters:
    """Record the instructions. Those of an MCP server are not the application's."""
    parts = offered.instruction_parts or []
    theirs = server_instructions(ctx) if parts else set()
    await hooks.instruct("\n\n".join(p.content for p in parts if p.content not in theirs))
    for place, part in enumerate(parts):
        if part.content in theirs:
            shown = await hooks.show(outside.served(outside.INSTRUCTIONS, part.content))
            if shown != part.content:
                hooks.conversation.cleaned[part.content] = shown  # the history may repeat it
                parts = [*parts[:place], replace(part, content=shown), *parts[place + 1 :]]
                offered = replace(offered, instruction_parts=parts)
    return offered


class _HeldStream(WrapperModel):
    """Takes in a streamed response whole, and streams it again once it is checked."""

    def __init__(self, wrapped: Model, gatekeeper: Gatekeeper) -> None:
        super().__init__(wrapped)
        self._gatekeeper = gatekeeper

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[m.ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        assert run_context is not None
        offered = model_request_parameters
        async with super().request_stream(messages, model_settings, offered, run_context) as stream:
            async for _ in stream:
                pass
        response = await _answered(hooks_of(self._gatekeeper, run_context), stream.get(), offered)
        yield CompletedStreamedResponse(
            response, model_request_parameters=stream.model_request_parameters, replay_events=True
        )


async def _answered(
    hooks: AgentHooks, response: m.ModelResponse, offered: ModelRequestParameters
) -> m.ModelResponse:
    """The response as the user may see it. Its texts are shown joined, and so are checked so."""
    outputs, parts = {tool.name for tool in offered.output_tools}, list(response.parts)
    for place, part in enumerate(parts):
        if isinstance(part, m.ToolCallPart) and part.tool_name in outputs:
            given = part.args_as_json_str()
            if (shown := await hooks.answer(given)) != given:
                parts[place] = replace(part, args=shown)
    text = "".join(part.content for part in parts if isinstance(part, m.TextPart))
    given = text
    if offered.output_object is not None and hooks.settings.holds_text:
        given = strip_markdown_fences(text)  # the framework parses only this, and so undoes escapes
    if (shown := await hooks.answer(given)) != text:
        first = next(place for place, part in enumerate(parts) if isinstance(part, m.TextPart))
        parts = [part for part in parts if not isinstance(part, m.TextPart)]
        parts.insert(first, m.TextPart(shown))
    return replace(response, parts=parts)
