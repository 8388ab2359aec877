"""The frameworks' values as the text and JSON that are recorded and checked."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from tidegate.client.values import as_data, leaf
from tidegate.text.json import scrub

MAX_CACHED_TOOLS = 1_024  # more than an application has, unless it makes them for each request


def plain(value: Any) -> Any:
    """A value as JSON data, as a model would read it: secrets stay masked."""
    return as_data(value, _serialized)


def _serialized(value: Any, path: str) -> Any:
    """By Pydantic, as the frameworks do, so that a stored history reads back as the same text."""
    if isinstance(value, bytes):
        return leaf(value)
    return to_jsonable_python(value, fallback=str, bytes_mode="base64")


def text_of(value: Any) -> str:
    """Text as it is, and anything else as JSON. Keys are sorted, as a database may reorder them."""
    if isinstance(value, str):
        return scrub(value)
    return scrub(
        json.dumps(plain(value), ensure_ascii=False, sort_keys=True, separators=(",", ":"))
    )


def validated_arguments(model: type[BaseModel], arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    """What a tool with this model gets: converted, with defaults. It does not run on the rest."""
    try:
        return dict(model.model_validate(arguments))
    except ValidationError:
        return arguments
