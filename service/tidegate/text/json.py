"""Writes and parses JSON strictly, so that a text has one meaning to every reader."""

import gc
import json
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

MAX_JSON_DEPTH = 64  # deeper than any tool's schema, and far short of Python's recursion limit
LONG_BYTES = 512  # from here, looking at a value's types is quicker than reading its JSON back
BINARY = (bytes, bytearray, memoryview)

_SURROGATE = re.compile("[\ud800-\udfff]")
_STARTS_A_VALUE = re.compile(r'[ \t\r\n]*+(?:[-"\[{0-9]|true|false|null)').match
_PLAIN = frozenset((dict, list, str, int, float, bool, type(None)))
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode
_TOO_DEEP = f"nested more than {MAX_JSON_DEPTH} deep"


def scrub(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot carry, one for one so that offsets hold."""
    try:
        if not text.isascii():
            text.encode()  # ten times as fast as the search
    except UnicodeEncodeError:
        return _SURROGATE.sub("\ufffd", text)
    return text


def to_json(value: object, flatten: Callable[[Any], Any] | None = None) -> str:
    """JSON text for a value. `NaN` stays `NaN`, for the engine to refuse, and bytes become text.

    `flatten` is given any value that is not plain JSON data already.
    """
    try:
        # msgspec is much the faster, but it writes NaN as null and hides bytes in base64.
        data = _encode(value)
        if _decode(data) == value if len(data) < LONG_BYTES else _is_plain(value):
            return data.decode()
    except (TypeError, ValueError):
        pass
    return scrub(_dump(flatten(value) if flatten else value))


def parse_json(text: str) -> Any:
    """Parse JSON that has one meaning, or raise `ValueError` with the cause."""
    try:
        value = _decode(text)
        # A duplicate key takes its colon with it, and counting is far faster than the careful way.
        colons = text.count(":")
        if colons > 1 and (_encode(value).count(b":") != colons or _may_escape_one(text)):
            value = _parse_carefully(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        value = _parse_carefully(text)
    if len(text) > 2 * MAX_JSON_DEPTH:
        _limit_depth(value)
    return value


def parse_arguments(text: str) -> dict[str, Any]:
    """A call's arguments, or `ValueError` with the cause. Blank text is no arguments."""
    if not text or text.isspace():
        return {}
    value = parse_json(text)
    if type(value) is not dict:
        raise ValueError("not a JSON object")
    return value


def json_or_text(text: str) -> Any:
    """The parsed value, or the text itself if it is not JSON."""
    try:
        return parse_json(text) if _STARTS_A_VALUE(text) else text.strip()
    except ValueError:
        return text.strip()


def _plain(value: Any) -> Any:
    if isinstance(value, BINARY):
        return str(value, errors="replace")
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    return msgspec.to_builtins(value, builtin_types=BINARY, enc_hook=_model)


def _model(value: Any) -> Any:
    if isinstance(value, Mapping) or hasattr(value, "model_dump"):
        return _plain(value)
    raise TypeError(f"{type(value).__name__} is not a JSON type")


_dump = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_plain).encode


def _parse_carefully(text: str) -> Any:
    try:
        return _checked(json.loads(text, object_pairs_hook=_unique))
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None


def _may_escape_one(text: str) -> bool:
    """Whether a colon may be written as an escape."""
    return "\\" in text and "\\u003" in text


def _is_plain(value: object) -> bool:
    """Whether it is all JSON's own types. It must hold no cycle."""
    level = [value]
    while level:
        kinds = set(map(type, level))
        if not _PLAIN.issuperset(kinds):
            return False
        if float in kinds and not math.isfinite(sum(x for x in level if type(x) is float)):
            return False
        level = gc.get_referents(*level)  # what the containers hold, without a loop in Python
    return True


def _limit_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_JSON_DEPTH):
        if not (level := gc.get_referents(*level)):
            return
    if any(type(item) in (dict, list) for item in level):
        raise ValueError(_TOO_DEEP)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        key = scrub(key)
        if key in fields:
            raise ValueError(f"the key {key[:80]!r} appears twice")
        fields[key] = value
    return fields


def _checked(value: Any) -> Any:
    match value:
        case str():
            return scrub(value)
        case float() if not math.isfinite(value):
            raise ValueError("a number is NaN or infinite")
        case dict():
            return {key: _checked(item) for key, item in value.items()}
        case list():
            return [_checked(item) for item in value]
    return value
