"""Looks at what LangChain is about to send to a model, and leaves what the model may read."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AnyMessage
from langchain_core.runnables import RunnableBinding
from langchain_core.tools import BaseTool

from tidegate.integrations.core.hooks import AgentHooks
from tidegate.integrations.core.outside import ServedTool
from tidegate.integrations.core.provider_settings import provider_tools
from tidegate.integrations.core.settings import Settings
from tidegate.integrations.langchain.models import bound_settings
from tidegate.transcript.providers import content_text, outside_source


def declare(hooks: AgentHooks, tools: Sequence[Any]) -> None:
    for tool in tools:
        if isinstance(tool, BaseTool) and tool.args_schema is not None:
            hooks.declare(tool.name, tool.args_schema)


async def screen(
    hooks: AgentHooks, model: object, tools: Sequence[Any], served: Mapping[str, ServedTool]
) -> None:
    """Refuse what a model and its tools would run unchecked, and record what servers wrote."""
    if not (bound := list(bound_settings(model))):
        why = (
            "it is no chat model: wrap the model alone, then chain other steps around that "
            "or call its with_structured_output"
        )
        while isinstance(model, RunnableBinding):  # as `unstreamed` makes, in some runs only
            model = model.bound
        await hooks.offer([type(model).__name__], why, what="runnable")
    for settings in filter(None, bound):
        await hooks.configure(settings)
    if declared := [tool for tool in tools if isinstance(tool, dict)]:
        await hooks.offer(provider_tools(declared), "the model's provider runs it")
    if served:
        await hooks.describe(served.values())


def sanitized(hooks: AgentHooks, messages: Sequence[Any]) -> list[AnyMessage]:
    shown, cleaned = list(messages), hooks.conversation.cleaned
    for place, message in enumerate(shown if cleaned else ()):
        if (text := content_text(message.content)) in cleaned and message.type != "ai":
            shown[place] = message.model_copy(update={"content": cleaned[text]})
        elif isinstance(message.content, list) and any(map(outside_source, message.content)):
            blocks = [hooks.sanitized(b) if outside_source(b) else b for b in message.content]
            shown[place] = message.model_copy(update={"content": blocks})
    return shown


def readable(
    settings: Settings, tools: Sequence[Any], served: Mapping[str, ServedTool]
) -> list[Any]:
    """The tools, with a copy in place of each whose description the guard has changed."""
    fields = {name: settings.fields_to_show(tool) for name, tool in served.items()}
    return [
        tool.model_copy(update=clean)
        if isinstance(tool, BaseTool) and (clean := fields.get(tool.name))
        else tool
        for tool in tools
    ]
