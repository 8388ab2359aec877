"""The paths of the arguments that a tool declares to be secret, by their types or in its schema."""

import typing
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from tidegate.client.toolschemas import MAX_PATH_DEPTH, field_types, schema_parts

MAX_CACHED_TYPES = 1_024  # more than an application has, unless it makes tools for each request


def secret_parameters(declared: Any) -> tuple[str, ...]:
    """`declared` is a JSON Schema of the parameters, or a function or a class that takes them."""
    if isinstance(declared, Mapping):
        parts = schema_parts(declared)
        return tuple(sorted({path for path, part in parts if path and _is_secret(part)}))
    hashable = isinstance(declared, typing.Hashable)
    return _of_types(declared) if hashable else _of_types.__wrapped__(declared)


def _is_secret(schema: Mapping[str, Any]) -> bool:
    """Of an object with keys of any name, only the whole can be marked."""
    parts = filter(None, (schema, schema.get("additionalProperties")))
    return any(
        part.get("format") == "password" or part.get("writeOnly") is True
        for part in parts
        if isinstance(part, Mapping)
    )


@lru_cache(MAX_CACHED_TYPES)
def _of_types(owner: Any) -> tuple[str, ...]:
    return tuple(sorted(set(_in_fields(owner, (), ()))))


def _in_fields(owner: Any, path: tuple[str, ...], within: tuple[Any, ...]) -> Iterator[str]:
    if len(path) < MAX_PATH_DEPTH and owner not in within:
        for name, hint in field_types(owner).items():
            if name != "return":
                yield from _in_hint(hint, (*path, name), (*within, owner))


def _in_hint(hint: Any, path: tuple[str, ...], within: tuple[Any, ...]) -> Iterator[str]:
    origin = typing.get_origin(hint)
    if hasattr(origin or hint, "get_secret_value"):
        yield ".".join(path)
    elif isinstance(hint, type):
        yield from _in_fields(hint, path, within)
    else:
        keyed = isinstance(origin, type) and issubclass(origin, Mapping)
        for inner in typing.get_args(hint):
            yield from (".".join(path) if keyed else each for each in _in_hint(inner, path, within))
