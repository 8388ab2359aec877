"""One face for the ways to describe a value: Pydantic, msgspec, dataclasses and JSON Schema."""

import sys
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from typing import Any

import msgspec

from tidegate.client.secrecy import secret_parameters
from tidegate.client.toolschemas import schema_parts
from tidegate.client.values import as_data, fields_of, leaf, plain_arguments
from tidegate.errors import InvalidRequest
from tidegate.text.json import parse_json, to_json

_Conversion = Callable[[Any], Any]


class Model:
    """Its methods raise `ValueError` with a cause that quotes no value."""

    def __init__(self, model: Any) -> None:
        self.schema, self._parse, self._write = _adapt(model)
        self._open = _validator(self.schema)

    @cached_property
    def paths(self) -> tuple[str, ...]:
        """The dotted path of every declared field. Lists add nothing to a path."""
        return tuple(sorted({path for path, _ in schema_parts(self.schema) if path}))

    @cached_property
    def secrets(self) -> tuple[str, ...]:
        return secret_parameters(self.schema)

    def arguments(self, value: dict[str, Any]) -> Any:
        """The value that the tool will get: defaults filled in, no field that is undeclared."""
        return self._validated(self._closed, value, plain_arguments)

    def response(self, value: Any) -> Any:
        """The value as the model would write it. Providers add fields, so that is no error."""
        return self._validated(self._open, value, self._write)

    @cached_property
    def _closed(self) -> Any:
        return _validator(_close(self.schema))

    def _validated(self, validator: Any, value: Any, write: _Conversion) -> Any:
        for error in validator.iter_errors(value):
            where = ".".join(map(str, error.instance_path))[:80]
            raise ValueError(f"`{where}`: {error.message}"[:300] if where else error.message[:300])
        try:
            return write(self._parse(value))
        except Exception as error:  # a model's own validators raise whatever they like
            raise ValueError(f"its model refused it ({type(error).__name__})") from error


def plain(value: object) -> tuple[Any, tuple[str, ...]]:
    """A value as JSON data, and the dotted paths of the fields that its types declare."""
    typed: set[str] = set()

    def simplify(part: Any, path: str) -> Any:
        if hasattr(part, "model_dump"):
            kind: type = type(part)
            typed.update(path + name for name in _model_of(kind).paths)
            return part.model_dump(mode="json", by_alias=True)
        fields = fields_of(part)
        typed.update(path + name for name in fields or ())
        return leaf(part) if fields is None else fields

    return as_data(value, simplify), tuple(sorted(typed))


@cache
def _model_of(kind: type) -> Model:
    try:
        return Model(kind)
    except InvalidRequest:  # a type with no schema declares nothing
        return Model({})


def _adapt(model: Any) -> tuple[dict[str, Any], _Conversion, _Conversion]:
    """A model's schema, how it reads JSON data, and how it writes what it read."""
    if isinstance(model, Mapping):
        return dict(model), lambda value: value, lambda value: value
    try:
        if not hasattr(model, "model_json_schema"):
            schema, decode = msgspec.json.schema(model), msgspec.json.Decoder(model).decode
            return schema, lambda value: decode(to_json(value)), lambda parsed: plain(parsed)[0]
    except TypeError:
        pass
    try:
        # Whoever has a Pydantic type has imported Pydantic.
        adapter = sys.modules["pydantic"].TypeAdapter(model)
        schema = adapter.json_schema()
    except Exception as error:
        raise InvalidRequest(
            f"{model!r} is no model: give a Pydantic model, a msgspec struct, a dataclass, "
            "a list of one of them, or a JSON Schema"
        ) from error
    return (
        schema,
        lambda value: adapter.validate_json(to_json(value)),
        lambda parsed: parse_json(adapter.dump_json(parsed, by_alias=True).decode()),
    )


def _validator(schema: dict[str, Any]) -> Any:
    import jsonschema_rs

    try:
        return jsonschema_rs.validator_for(schema, retriever=_no_retrieval, mask="the value")
    except ValueError as error:
        cause = str(error).partition("\n")[0]
        raise InvalidRequest(f"a model's JSON Schema is not valid: {cause}") from None


def _no_retrieval(uri: str) -> Any:
    raise ValueError("a schema may refer only to itself")


def _close(schema: Any) -> Any:
    """Forbid undeclared fields in each object that does not say that it takes them."""
    if isinstance(schema, list):
        return [_close(branch) for branch in schema]
    if not isinstance(schema, dict):
        return schema
    closed = dict(schema)
    for key in ("properties", "$defs", "definitions"):
        if isinstance(schema.get(key), dict):
            closed[key] = {name: _close(part) for name, part in schema[key].items()}
    for key in ("items", "additionalProperties", "anyOf", "oneOf", "prefixItems"):
        if key in schema:
            closed[key] = _close(schema[key])
    if "allOf" in schema:  # its branches share the fields between them
        closed.setdefault("unevaluatedProperties", False)
    elif "properties" in schema:
        closed.setdefault("additionalProperties", False)
    return closed
