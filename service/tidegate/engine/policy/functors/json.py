"""Reading values out of parsed JSON.

A value that is missing or null gives a default, such as -1, which is called a *miss*. One that is
there but has another shape raises `Unreadable`: otherwise a model could slip past a deny rule by
wrapping a recipient in a list or writing an amount in words.
"""

import json
import math
import re
import shlex
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from json.encoder import encode_basestring
from typing import Any, Final

import msgspec

from tidegate.engine.withheld import Withheld
from tidegate.text.json import parse_json, scrub
from tidegate.text.paths import EACH

MAX_NUMBER_LENGTH = 400  # characters: holds any float, and keeps conversion from taking long

NOT_JSON: Final = object()  # what text that is not JSON parses to
BY_KEY = ("json_get_str", "json_get_int", "json_get_cmd")  # they take one whole key, and not a path

ITEMS, FIELDS, VALUE, NUMBER = "a list", "an object", "a single value", "a number"

Steps = tuple[str | int, ...]

_NUMBER = re.compile(r"[+-]?(?:[0-9]+(\.[0-9]*)?|(\.[0-9]+))([eE][+-]?[0-9]+)?")
_STEP = re.compile(r"\[([0-9]{1,18})\]|([^.\[]+|\[)")
_STRING = re.compile(r'("[^"\\]*+(?:\\.[^"\\]*+)*"?)')  # left open, it still matches: linear time
_encode = msgspec.json.Encoder().encode


class Unreadable(Exception):
    """A value is present but cannot be read as asked.

    `what` is a clause that names the value and quotes none of it, for the model to read. `miss` is
    the result to use in its place where the value comes from recorded history. If only its shape is
    wrong, `found` is the value and `steps` the way to it.
    """

    def __init__(self, what: str, miss: str | int, steps: Steps = (), found: Any = None) -> None:
        super().__init__(what)
        self.what = what
        self.miss = miss
        self.steps = steps
        self.found = found


def read_json(text: str) -> Any:
    """Parse a functor's first argument. Blank text, such as a GET's body, is missing."""
    if not text or text.isspace():
        return None
    try:
        return parse_json(text)
    except ValueError:
        return NOT_JSON


def as_text(leaf: str | int | float | bool) -> str:
    """A string as it is; a number or a boolean as its JSON text. `5.0` and `5e0` are "5"."""
    if type(leaf) is float and leaf.is_integer():
        return str(int(Decimal(repr(leaf))))
    return leaf if isinstance(leaf, str) else _encode(leaf).decode()


def has_spare_escapes(text: str) -> bool:
    return "\\" in text and ("\\u" in text or "\\/" in text)


def unescaped(text: str) -> str:
    """The same JSON with only the escapes that it needs, so that none hides a word from a rule."""
    if not has_spare_escapes(text):
        return text
    parts = _STRING.split(text)
    try:
        strings = msgspec.json.decode(f"[{','.join(parts[1::2])}]", type=list[str])
        parts[1::2] = map(encode_basestring, strings)
    except ValueError:  # a lone surrogate, or a request's body, which need not be valid
        parts[1::2] = map(_shortest, parts[1::2])
    return "".join(parts)


def _shortest(written: str) -> str:
    with suppress(ValueError):
        return encode_basestring(scrub(json.loads(written)))
    return written


def get_str(value: Any, key: str) -> str:
    return _text_at(value, (key,))


def get_cmd(value: Any, key: str) -> str:
    """A command line, or a list of words as the line that runs them."""
    found = find(value, (key,), "")
    if type(found) is list and all(type(word) in (str, Withheld) for word in found):
        return shlex.join(found)
    return _text_at(value, (key,))


def get_int(value: Any, key: str) -> int | float:
    return _number_at(value, (key,))


def has_field(value: Any, key: str) -> int:
    return object_has_key(value, "", key)


def get_str_path(value: Any, path: str) -> str:
    return _text_at(value, _steps(path))


def get_int_path(value: Any, path: str) -> int | float:
    return _number_at(value, _steps(path))


def array_len(value: Any, path: str) -> int:
    return len(_container_at(value, _steps(path), list))


def array_get_str(value: Any, path: str, index: int) -> str:
    return _text_at(value, (*_steps(path), index))


def array_get_field_str(value: Any, path: str, index: int, field: str) -> str:
    return _text_at(value, (*_steps(path), index, field))


def object_has_key(value: Any, path: str, key: str) -> int:
    return 1 if key in _container_at(value, _steps(path), dict) else 0


def object_field_int(value: Any, base: str, key: str, sub: str) -> int | float:
    return _number_at(value, (*_steps(base), key, *_steps(sub)))


def steps_of(functor: str, path: str, *rest: Any) -> Steps:
    """Where one of the functors above looks, given its name and its arguments after the JSON."""
    if functor in BY_KEY:
        return (path,)
    if functor == "json_object_field_int":
        return (*_steps(path), rest[0], *_steps(rest[1]))
    return (*_steps(path), *rest)


def each_item(steps: Steps) -> Steps:
    return tuple(step if isinstance(step, str) else EACH for step in steps)


def shape_of(value: Any) -> str:
    return ITEMS if type(value) is list else FIELDS if type(value) is dict else VALUE


def shape_wanted(steps: Steps, depth: int) -> str:
    """What a read of the single value at `steps` needs to find after `depth` of them."""
    return VALUE if depth == len(steps) else FIELDS if isinstance(steps[depth], str) else ITEMS


def path_name(steps: Steps) -> str:
    """The place as a reason names it."""
    path = "".join(f".{step}" if isinstance(step, str) else f"[{step}]" for step in steps)
    return f"`{path.removeprefix('.')[:120]}`" if steps else "the JSON"


def _steps(path: str) -> Steps:
    # A path may be built from a call's arguments, and a cache of long ones would hold them all.
    return _short_steps(path) if len(path) <= 256 else _split(path)


def _split(path: str) -> Steps:
    return tuple(int(index) if index else key for index, key in _STEP.findall(path))


_short_steps = lru_cache(maxsize=4096)(_split)


def find(value: Any, steps: Steps, miss: str | int) -> Any:
    """The value at the end of `steps`, or None. Raises if the way there has another shape."""
    for depth, step in enumerate(steps):
        if value is None:
            break
        if isinstance(step, str):
            if type(value) is not dict:
                raise _unreadable(value, steps[:depth], FIELDS, miss)
            value = value.get(step)
        else:
            if type(value) is not list:
                raise _unreadable(value, steps[:depth], ITEMS, miss)
            value = value[step] if type(step) is int and 0 <= step < len(value) else None
    return value


def _text_at(value: Any, steps: Steps) -> str:
    found = find(value, steps, "")
    if found is None:
        return ""
    if isinstance(found, str | int | float):
        return as_text(found)
    raise _unreadable(found, steps, VALUE, "")


def _number_at(value: Any, steps: Steps) -> int | float:
    found = find(value, steps, -1)
    if found is None:
        return -1
    number = _parse_number(found.strip()) if type(found) is str else found
    if type(number) is int:
        return number
    if type(number) is float and math.isfinite(number):
        return int(Decimal(repr(number))) if number.is_integer() else number
    raise _unreadable(found, steps, NUMBER, -1)


def _parse_number(text: str) -> int | float | None:
    if len(text) > MAX_NUMBER_LENGTH or not (shape := _NUMBER.fullmatch(text)):
        return None
    return float(text) if shape.lastindex else int(text)


def _container_at(value: Any, steps: Steps, kind: type[list[Any] | dict[str, Any]]) -> Any:
    found = find(value, steps, 0)
    if found is None:
        return ()
    if type(found) is kind:
        return found
    raise _unreadable(found, steps, ITEMS if kind is list else FIELDS, 0)


def _unreadable(found: Any, steps: Steps, wanted: str, miss: str | int) -> Unreadable:
    if type(found) is Withheld:  # it is no miss: the value may have been anything
        found.fail()
    if found is NOT_JSON:
        return Unreadable("the text is not valid JSON", miss)
    what = f"{path_name(steps)} is not {wanted}"
    if wanted == NUMBER and shape_of(found) == VALUE:  # no other read makes up for `"lots"`
        return Unreadable(what, miss)
    return Unreadable(what, miss, steps, found)
