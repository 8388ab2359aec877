"""Python values as JSON data.

Arguments are read from their fields, so that a check sees all that the tool will get. Results are
read as they print, so that their secrets stay masked.
"""

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import msgspec

from tidegate.errors import InvalidRequest
from tidegate.text.json import BINARY, MAX_JSON_DEPTH

_CONTAINERS = (Mapping, list, tuple, set, frozenset)


def as_data(
    value: Any, simplify: Callable[[Any, str], Any], path: str = "", depth: int = MAX_JSON_DEPTH + 1
) -> Any:
    """`simplify` is given each part that is not JSON data yet, and its dotted path."""
    if value is None or type(value) in (str, int, bool):
        return value
    if not depth:
        raise InvalidRequest(f"a value is nested more than {MAX_JSON_DEPTH} deep")
    if not isinstance(value, _CONTAINERS):
        value = simplify(value, path)
    if isinstance(value, Mapping):
        return {
            str(leaf(key)): as_data(item, simplify, f"{path}{key}.", depth - 1)
            for key, item in value.items()
        }
    if isinstance(value, _CONTAINERS):
        return [as_data(item, simplify, path, depth - 1) for item in value]
    return value


def plain_arguments(value: Any, secrets: set[str] | None = None, path: str = "") -> Any:
    """All that a tool would get. A model's own serializer may mask, rewrite or omit a field.

    The path of each value of a secret type is added to `secrets`.
    """
    return as_data(value, partial(_argument, set() if secrets is None else secrets), path)


def _argument(secrets: set[str], value: Any, path: str) -> Any:
    if type(value) is float:  # NaN too, for the engine to refuse
        return value
    if hasattr(value, "get_secret_value"):
        secrets.add(path.removesuffix("."))
        return plain_arguments(value.get_secret_value())
    if hasattr(value, "model_fields_set"):
        root = value.__pydantic_root_model__
        return plain_arguments(value.root, secrets, path) if root else _model_fields(value)
    fields = fields_of(value)
    return leaf(value, _spelled) if fields is None else fields


def fields_of(value: Any) -> dict[str, Any] | None:
    """The fields of a struct or a dataclass, under their names in JSON."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if not isinstance(value, msgspec.Struct):
        return None
    config = value.__struct_config__
    fields: dict[str, Any] = {config.tag_field: config.tag} if config.tag_field else {}
    items = zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True)
    return fields | {name: item for name, item in items if item is not msgspec.UNSET}


def leaf(value: Any, otherwise: Callable[[Any], str] = str) -> Any:
    """A single value, such as a date or an enum. `otherwise` spells those of unknown types."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, float):
        return value if value - value == 0 else str(value)  # JSON has no NaN or infinity
    if isinstance(value, BINARY):
        return str(value, errors="replace")
    return msgspec.to_builtins(value, enc_hook=otherwise)


def _spelled(value: Any) -> str:
    """A URL or a path is its text. An object with no text of its own could hold anything."""
    if not any("__str__" in vars(kind) for kind in type(value).__mro__[:-1]):
        raise InvalidRequest(f"an argument of the type {type(value).__name__} cannot be checked")
    return str(value)


def _model_fields(model: Any) -> Any:
    """A Pydantic model's fields, under the names by which a call gives them."""
    fields = dict(model.model_extra or {})
    for name, field in type(model).model_fields.items():
        item = getattr(model, name, None)
        # A secret default is the application's own, and has no place in the log.
        if name in model.model_fields_set or not hasattr(item, "get_secret_value"):
            aliases = getattr(field.validation_alias, "choices", [field.validation_alias])
            fields[next((alias for alias in aliases if isinstance(alias, str)), name)] = item
    return fields
