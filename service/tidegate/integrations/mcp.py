"""Tidegate in front of an MCP server, for any host.

The protocol has no sessions and shows neither the user nor the model. So one proxy is one
conversation, and each call depends on everything that has come through it.
"""

from collections.abc import Mapping
from typing import Any, Unpack

import jsonschema_rs
from fastmcp.exceptions import ToolError
from fastmcp.prompts import PromptResult
from fastmcp.resources import ResourceResult
from fastmcp.server.middleware import CallNext, Middleware, MiddlewareContext
from fastmcp.tools import ToolResult
from fastmcp.tools.base import InputRequiredToolResult
from mcp.types import TextContent

from tidegate.errors import TidegateError
from tidegate.integrations.gatekeeper import Gatekeeper, new_name
from tidegate.integrations.messages import Message
from tidegate.integrations.rules import Options
from tidegate.integrations.thread import Thread
from tidegate.integrations.values import text_of
from tidegate.labels.transcript import content_text
from tidegate.labels.turns import Call
from tidegate.wire.text import parse_json


class TidegateMiddleware(Middleware):
    """`task` stands in for the user's words, which vouch for targets and arguments."""

    def __init__(
        self, *, conversation: str | None = None, task: str = "", **options: Unpack[Options]
    ) -> None:
        self.gatekeeper = Gatekeeper(**options)
        self.conversation = conversation or new_name()
        self._task = Message("user", task)

    async def open(self) -> Thread:
        """Connect, and open the session. Every hook does this first."""
        thread = self.gatekeeper.thread(self.conversation)
        await thread.conversation.protections.open()
        if self._task.text:
            await thread.mention(self._task)
        return thread

    async def on_call_tool(
        self, context: MiddlewareContext[Any], call_next: CallNext[Any, ToolResult]
    ) -> ToolResult:
        context = await _with_exact_arguments(context, strict=self.gatekeeper.rules.enforce)
        call = Call(context.message.name, text_of(context.message.arguments))
        try:
            thread = await self.open()
            feedback = await thread.check(call)
        except TidegateError as error:
            raise ToolError(
                f"The tool did not run, because it could not be checked: {error}"
            ) from error
        if feedback is not None:
            return ToolResult(feedback, is_error=True)
        result = await _passed_on(thread, call, context, call_next)
        if isinstance(result, InputRequiredToolResult):  # it has not succeeded yet
            await thread.result(call, "", "", error=True)
            return result
        return await _observed(thread, call, result)

    async def on_read_resource(
        self, context: MiddlewareContext[Any], call_next: CallNext[Any, ResourceResult]
    ) -> ResourceResult:
        thread, call = (
            await self.open(),
            Call("resources/read", text_of({"uri": context.message.uri})),
        )
        result: ResourceResult = await _passed_on(thread, call, context, call_next)
        for item in result.contents:
            text = item.content if isinstance(item.content, str) else f"[{item.mime_type}]"
            if (clean := await thread.result(call, text, text)) is not None:
                item.content = clean
        return result

    async def on_get_prompt(
        self, context: MiddlewareContext[Any], call_next: CallNext[Any, PromptResult]
    ) -> PromptResult:
        thread, call = (
            await self.open(),
            Call("prompts/get", text_of({"name": context.message.name})),
        )
        result: PromptResult = await _passed_on(thread, call, context, call_next)
        for message in result.messages:  # the server's words, though most are in the user's role
            text = _text([message.content])
            if (clean := await thread.result(call, text, text)) is not None:
                message.content = TextContent(type="text", text=clean)
        return result


async def _passed_on(
    thread: Thread, call: Call, context: Any, call_next: CallNext[Any, Any]
) -> Any:
    try:
        return await call_next(context)
    except Exception as error:  # its text reaches the model too
        clean = await thread.result(call, str(error), str(error), error=True)
        if clean is None:
            raise
        raise ToolError(clean) from None


async def _observed(thread: Thread, call: Call, result: ToolResult) -> ToolResult:
    """A host may show the model the text, the structured form or both, so neither is left out."""
    text, data = _text(result.content), result.structured_content
    wrapped = isinstance(data, dict) and data.keys() == {"result"}
    value = text if data is None else data["result"] if wrapped else data
    clean = await thread.result(call, value, text_of(value), error=result.is_error)
    if clean is not None and data is not None:
        cleaned: Any = clean if isinstance(value, str) else parse_json(clean)
        data = {"result": cleaned} if wrapped else cleaned
    shown = clean
    if text and text != value and _parsed(text) != value:
        shown = await thread.attachment(call, text, error=result.is_error)
    content = result.content if shown is None else [TextContent(type="text", text=shown)]
    return result.model_copy(update={"content": content, "structured_content": data})


def _text(blocks: list[Any]) -> str:
    return content_text([block.model_dump(mode="json", exclude_none=True) for block in blocks])


def _parsed(text: str) -> Any:
    try:
        return parse_json(text)
    except ValueError:
        return text


async def _with_exact_arguments(
    context: MiddlewareContext[Any], *, strict: bool
) -> MiddlewareContext[Any]:
    """A server may convert what does not fit its schema, and so act on what was not checked."""
    assert context.fastmcp_context is not None
    arguments = context.message.arguments or {}
    tool = await context.fastmcp_context.fastmcp.get_tool(context.message.name)
    if tool is None and strict:  # a server may know a tool by a second name, which no rule does
        raise ToolError(f"Unknown tool: {context.message.name!r}")
    if tool is not None:
        validator = jsonschema_rs.validator_for(tool.parameters, retriever=_no_retrieval)
        arguments = _defaults(tool.parameters) | arguments
        for name in {
            e.instance_path[0] for e in validator.iter_errors(arguments) if e.instance_path
        }:
            if isinstance(arguments[name], str):  # "5" for 5, or a list as JSON text
                arguments[name] = _parsed(arguments[name])
        for error in validator.iter_errors(arguments) if strict else ():
            where = ".".join(map(str, error.instance_path)) or "the arguments"
            raise ToolError(f"The tool did not run, because of {where}: {error.message}")
    return context.copy(message=context.message.model_copy(update={"arguments": arguments}))


def _defaults(schema: Mapping[str, Any]) -> dict[str, Any]:
    fields = schema.get("properties", {}).items()
    return {
        k: v["default"] for k, v in fields if isinstance(v, dict) and v.get("default") is not None
    }


def _no_retrieval(uri: str) -> Any:
    raise ValueError("a tool's schema may refer only to itself")
