"""Users' text on its way to the wire, to JSON values and to a terminal."""

import json
import math
import re
from typing import Any

import msgspec

MAX_JSON_DEPTH = 64  # deeper than any tool's schema, and far short of Python's recursion limit

_SURROGATE = re.compile("[\ud800-\udfff]")
# `str.isprintable` passes these, yet they leave no mark: fillers, joiners and variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode


def scrub(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot carry, one for one so that offsets hold."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def printable(text: str) -> str:
    """Escape whatever a terminal would obey or hide."""
    if is_visible(text):
        return text
    return "".join(c if is_visible(c) else c.encode("unicode_escape").decode() for c in text)


def is_visible(text: str) -> bool:
    """Whether every character is a plain space or leaves a mark, and does nothing else."""
    return text.isprintable() and (text.isascii() or not _BLANK.search(text))


def to_json(value: object) -> str:
    """JSON text for a value. `NaN` stays `NaN`, for the engine to refuse."""
    try:
        data = _encode(value)
        if b"null" not in data:  # msgspec writes NaN as null
            return data.decode()
    except (TypeError, UnicodeEncodeError):
        pass
    return scrub(json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_plain))


def parse_json(text: str) -> Any:
    """Parse JSON that has one meaning, or raise `ValueError` with the cause."""
    try:
        # Text that survives a round trip has no duplicate key, and this is several times faster.
        value = _decode(text)
        exact = _encode(value).decode() == text
    except (ValueError, RecursionError):
        exact = False
    if exact and text.count("{") + text.count("[") <= MAX_JSON_DEPTH:
        return value
    try:
        return _checked(json.loads(text, object_pairs_hook=_unique), MAX_JSON_DEPTH)
    except RecursionError:
        raise ValueError(f"nested more than {MAX_JSON_DEPTH} deep") from None


def parse_arguments(text: str) -> dict[str, Any]:
    """A call's arguments, or `ValueError` with the cause. Blank text is no arguments."""
    if not text or text.isspace():
        return {}
    value = parse_json(text)
    if type(value) is not dict:
        raise ValueError("not a JSON object")
    return value


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    return msgspec.to_builtins(value)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        key = scrub(key)
        if key in fields:
            raise ValueError(f"the key {key[:80]!r} appears twice")
        fields[key] = value
    return fields


def _checked(value: Any, depth: int) -> Any:
    match value:
        case str():
            return scrub(value)
        case float() if not math.isfinite(value):
            raise ValueError("a number is NaN or infinite")
        case dict() | list() if not depth:
            raise RecursionError
        case dict():
            return {key: _checked(item, depth - 1) for key, item in value.items()}
        case list():
            return [_checked(item, depth - 1) for item in value]
    return value
