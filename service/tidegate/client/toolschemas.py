"""A tool's definition, as a function or in whichever form a model provider or MCP gives it."""

import contextlib
import inspect
import typing
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import chain
from json import detect_encoding
from pathlib import Path
from typing import Any, NamedTuple

from tidegate.errors import InvalidRequest
from tidegate.text.json import parse_json

# OpenAI, Anthropic and MCP, in that order.
_PARAMETER_KEYS = ("parameters", "input_schema", "inputSchema")
_WRAPPERS = ("tools", "functions", "result", "function", "custom")  # keys that hold tools
_BRANCHES = ("anyOf", "oneOf", "allOf", "prefixItems")

MAX_PATH_DEPTH = 6  # fields; it ends the walk of a schema that refers to itself


class ToolShape(NamedTuple):
    """What a function or schema declares. `keys` are its names at any depth."""

    name: str
    parameters: tuple[str, ...]
    optional: tuple[str, ...]
    defaults: Mapping[str, Any]
    keys: tuple[str, ...]


def shape_of(tool: object) -> ToolShape:
    return _of_function(tool) if callable(tool) else _of_schema(tool)


def returned_fields(tool: Any) -> tuple[str, ...]:
    """The names, at any depth, in a function's return type or an MCP tool's `outputSchema`."""
    if callable(tool):
        return tuple(sorted(set(_field_names(_hints(tool).get("return"), set()))))
    return tuple(sorted(set(_property_names(tool.get("outputSchema")))))


def load_tool_schemas(path: Path) -> list[Mapping[str, Any]]:
    """The tools in a JSON file: one, a list, or a whole request or reply that holds them."""
    data = path.read_bytes()
    try:
        text = data.decode(detect_encoding(data))
        by_line = path.suffix.lower() in (".jsonl", ".ndjson")
        documents = filter(str.strip, text.split("\n")) if by_line else [text]
        schemas = list(_unwrapped([parse_json(document) for document in documents]))
        if not list(map(shape_of, schemas)):
            raise ValueError("it holds none")
        return schemas
    except (ValueError, InvalidRequest) as error:
        raise InvalidRequest(f"{path}: cannot read tool schemas as JSON: {error}") from None


def _unwrapped(value: object) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _unwrapped(item)
    elif not isinstance(value, Mapping):
        yield value
    elif inner := [value[key] for key in _WRAPPERS if isinstance(value.get(key), list | dict)]:
        yield from _unwrapped(inner)
    elif "name" in value or value.get("type", "function") in ("function", "custom", "object"):
        yield value  # any other type is a tool that the provider runs itself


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


def _of_function(fn: Callable[..., Any]) -> ToolShape:
    name = getattr(fn, "__name__", "")
    try:
        every = list(inspect.signature(fn).parameters.values())
    except (TypeError, ValueError):
        raise InvalidRequest(f"the tool {name or fn!r} has no signature: give its schema") from None
    if every and every[0].name in ("self", "cls"):
        del every[0]
    taken = [item for item in every if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)]
    defaults = {item.name: item.default for item in taken if item.default is not item.empty}
    names = tuple(item.name for item in taken)
    keys, seen = set(names), set[type]()
    for hint in (_hints(fn) or {item.name: item.annotation for item in taken}).items():
        if hint[0] != "return":
            keys.update(_field_names(hint[1], seen))
    return ToolShape(name, names, _may_be_empty(defaults), defaults, tuple(sorted(keys)))


def field_types(owner: object) -> dict[str, Any]:
    """The type of each field of a class, or parameter of a function, by its name in JSON."""
    models = getattr(owner, "model_fields", None)
    return {f.alias or k: f.annotation for k, f in models.items()} if models else _hints(owner)


def schema_parts(root: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Each part of a JSON Schema, with the dotted path of the field that it describes."""
    return _parts(root, root, (), frozenset())


def _parts(
    schema: Any, root: Mapping[str, Any], path: tuple[str, ...], within: frozenset[str]
) -> Iterator[tuple[str, Mapping[str, Any]]]:
    yield ".".join(path), schema if isinstance(schema, Mapping) else {}
    if not isinstance(schema, Mapping) or len(path) >= MAX_PATH_DEPTH:
        return
    reference = schema.get("$ref")
    if isinstance(reference, str) and reference not in within:
        target: Any = root
        for step in reference.split("/")[1:]:
            target = target.get(step) if isinstance(target, Mapping) else None
        yield from _parts(target, root, path, within | {reference})
    branches = (each for key in _BRANCHES if isinstance(each := schema.get(key), list | tuple))
    for branch in filter(None, (schema.get("items"), *chain.from_iterable(branches))):
        yield from _parts(branch, root, path, within)
    fields = schema.get("properties")
    for name, field in fields.items() if isinstance(fields, Mapping) else ():
        yield from _parts(field, root, (*path, name), within)


def _hints(owner: object) -> dict[str, Any]:
    # A hint that cannot be resolved declares no keys, so its keys are judged as data.
    with contextlib.suppress(NameError, TypeError):
        return typing.get_type_hints(owner)
    return {}


def _field_names(hint: object, seen: set[type]) -> Iterator[str]:
    for inner in typing.get_args(hint):
        yield from _field_names(inner, seen)
    if isinstance(hint, type) and hint not in seen:
        seen.add(hint)
        for key, inner in field_types(hint).items():
            yield key
            yield from _field_names(inner, seen)


def _of_schema(schema: object) -> ToolShape:
    name, parameters = read_tool_schema(schema)
    properties = parameters.get("properties") or {}
    required = parameters.get("required") or ()
    if not isinstance(properties, Mapping) or not isinstance(required, Collection):
        raise InvalidRequest(f"the tool {name!r} has malformed `properties` or `required`")
    defaults = {
        key: item["default"]
        for key, item in properties.items()
        if isinstance(item, Mapping) and "default" in item
    }
    # A strict schema requires every parameter, and marks the optional ones by allowing null.
    omissible = [key for key, item in properties.items() if key not in required or _nullable(item)]
    optional = _may_be_empty({key: defaults.get(key) for key in omissible})
    keys = tuple(sorted(set(_property_names(parameters))))
    return ToolShape(name, tuple(properties), optional, defaults, keys)


def _nullable(schema: object) -> bool:
    if not isinstance(schema, Mapping):
        return False
    return "null" in str(schema.get("type")) or any(map(_nullable, schema.get("anyOf") or ()))


def _may_be_empty(defaults: Mapping[str, Any]) -> tuple[str, ...]:
    """Where the default is not empty, an empty value is a choice like any other."""
    return tuple(key for key, value in defaults.items() if value in (None, "", (), [], {}))


def _property_names(schema: object) -> Iterator[str]:
    if isinstance(schema, Mapping):
        if isinstance(schema.get("properties"), Mapping):
            yield from schema["properties"]
        schema = list(schema.values())
    if isinstance(schema, list):
        for item in schema:
            yield from _property_names(item)
