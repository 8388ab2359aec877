"""ADK's events, calls and tools, in Tidegate's terms."""

import inspect
import typing
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from google.adk.events import Event
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.function_tool import FunctionTool
from google.adk.tools.tool_context import ToolContext
from google.genai import types
from msgspec.structs import replace
from pydantic import PydanticUserError, TypeAdapter, ValidationError

from tidegate.integrations.core.hooks import AgentHooks
from tidegate.integrations.core.outside import context
from tidegate.integrations.core.values import MAX_CACHED_TOOLS, plain, text_of
from tidegate.transcript.providers import content_text
from tidegate.transcript.turns import Call, Turn, TurnKind

# The framework's own exchanges, which are calls only in form.
CONTROL = (
    "transfer_to_agent",
    "exit_loop",
    "set_model_response",
    "adk_request_confirmation",
    "adk_request_credential",
)


def call_of(
    hooks: AgentHooks, tool: BaseTool, args: dict[str, Any], tool_context: ToolContext
) -> Call:
    given = _convert(tool.func, args) if isinstance(tool, FunctionTool) else args
    return hooks.call_of(tool.name, given, tool_context.function_call_id or "")


def _convert(function: Callable[..., Any], args: dict[str, Any]) -> dict[str, Any]:
    """What the function will get. ADK converts some values and not others, so do it here first."""
    given = dict(args)
    for name, (adapter, default) in _parameters(function).items():
        if name in args and adapter is not None:
            try:
                given[name] = adapter.validate_python(args[name])
            except ValidationError:
                continue
            if plain(given[name]) == given[name]:  # models and the like are ADK's to build
                args[name] = given[name]
        elif name not in args and default is not inspect.Parameter.empty:
            given[name] = default
    return given


@lru_cache(MAX_CACHED_TOOLS)
def _parameters(function: Callable[..., Any]) -> dict[str, tuple[TypeAdapter[Any] | None, Any]]:
    try:
        hints = typing.get_type_hints(function)
    except (NameError, TypeError):
        hints = {}
    found = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if name != "tool_context":
            try:
                adapter = TypeAdapter(hints[name]) if name in hints else None
            except PydanticUserError:
                adapter = None
            found[name] = (adapter, parameter.default)
    return found


def unwrapped(response: Any) -> tuple[Any, bool]:
    """A tool's own value, and whether ADK's conventions make it a failure."""
    if not isinstance(response, dict):
        return response, False
    failed = bool(response.get("error") or response.get("isError"))
    failed = failed or response.get("status") == "error"
    if response.keys() in ({"result"}, {"error"}):
        return next(iter(response.values())), failed
    return response, failed


def translate(event: Event) -> Iterator[Turn]:
    if event.actions.compaction is not None:
        yield Turn("summary", content_of(event.actions.compaction.compacted_content), event.id)
    for response in event.get_function_responses():
        if response.name not in CONTROL:
            value, failed = unwrapped(response.response)
            call = Call(response.name or "", id=response.id or "")
            yield Turn("result", text_of(value), call=call, error=failed, agent=event.author)
    speech = event.input_transcription or event.output_transcription
    text = content_of(event.content) if speech is None or event.content else speech.text or ""
    if event.grounding_metadata is not None and event.grounding_metadata.grounding_chunks:
        found = event.grounding_metadata.model_dump(include={"grounding_chunks"}, exclude_none=True)
        yield context(content_text([{"type": "grounding", **found}]), f"in {event.id}")
    made = event.get_function_calls()
    calls = tuple(Call(call.name or "", text_of(call.args or {}), call.id or "") for call in made)
    if event.author == "user":
        if text:
            yield Turn("user", text, event.id)
    elif text or calls:
        remote = any(key.startswith("a2a:") for key in event.custom_metadata or ())
        kind: TurnKind = "foreign" if remote else "reply"
        yield Turn(kind, text, event.id, calls, agent=event.author)


def translate_live(event: Event) -> Iterator[Turn]:
    """The user keeps speaking through a live run. What a workflow hands a node is not theirs."""
    for turn in translate(event):
        handed = turn.kind == "user" and (event.node_info.path or event.isolation_scope)
        yield replace(turn, kind="doubtful") if handed and not event.input_transcription else turn


def content_of(content: types.Content | None) -> str:
    parts = (content and content.parts) or ()
    kept = [
        part.text or {"type": "part", **part.model_dump(exclude_none=True)}
        for part in parts
        if not part.function_call and not part.function_response
    ]
    return content_text(kept) if kept else ""


def sanitized(content: types.Content, cleaned: dict[str, str]) -> types.Content:
    parts = list(content.parts or ())
    for place, part in enumerate(parts):
        if part.text and part.text in cleaned and content.role == "user":
            parts[place] = types.Part(text=cleaned[part.text])
        elif (response := part.function_response) is not None:
            value, failed = unwrapped(response.response)
            if (clean := cleaned.get(text_of(value))) is not None:
                fields = {"response": {"error" if failed else "result": clean}}
                parts[place] = types.Part(function_response=response.model_copy(update=fields))
    return content.model_copy(update={"parts": parts})
