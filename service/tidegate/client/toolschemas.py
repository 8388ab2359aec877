"""A tool's definition, in whichever form a model provider or MCP gives it."""

from collections.abc import Mapping
from typing import Any

from tidegate.errors import InvalidRequest

# OpenAI, Anthropic and MCP, in that order.
_PARAMETER_KEYS = ("parameters", "input_schema", "inputSchema")


def read_tool_schema(schema: object) -> tuple[str, dict[str, Any]]:
    """The tool's name, and the JSON Schema of its parameters (empty if it gives none).

    `schema` is a dict, or an SDK's object for one.
    """
    if hasattr(schema, "model_dump"):
        schema = schema.model_dump(by_alias=True, exclude_none=True)
    if isinstance(schema, Mapping) and isinstance(schema.get("function"), Mapping):
        schema = schema["function"]
    if not isinstance(schema, Mapping) or not isinstance(name := schema.get("name"), str):
        raise InvalidRequest("a tool's schema needs a `name`, as OpenAI, Anthropic or MCP write it")
    given = (schema[key] for key in _PARAMETER_KEYS if schema.get(key) is not None)
    parameters: object = next(given, {})
    if not isinstance(parameters, Mapping):
        raise InvalidRequest(f"the parameters of the tool {name!r} are not a JSON Schema object")
    return name, dict(parameters)
