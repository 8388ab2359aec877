"""Which values in a call or a request are marked as secret.

A name is matched in any letter case, and lists add nothing to a path, since a model may wrap
a value in one.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from tidegate.text.fields import words, wordset
from tidegate.text.json import json_or_text
from tidegate.text.memo import memoized
from tidegate.text.paths import parse_path

KeyPath = tuple[str, ...]  # the keys that lead to a value

MIN_WORD_CHARS = 16  # of letters alone, or of a part of a secret such as one cookie among many

SECRET_HEADERS = wordset(
    "authorization proxy-authorization cookie set-cookie api-key x-api-key x-goog-api-key "
    "x-auth-token x-access-token x-amz-security-token private-token"
)
_CREDENTIALS = wordset("password passphrase pin token key secret credential authorization cookie")
_LINKS = wordset("url uri endpoint dsn")
# An approver must see these, so a caller's word is not enough to hide one.
_DECISIVE = _LINKS | wordset(
    "to cc bcc recipient receiver payee beneficiary destination target email phone channel "
    "host domain account iban amount total price quantity command cmd"
)

_is_address = re.compile(r"[^@\s]++@[\w-]++\.[\w.-]++").fullmatch
_is_login = re.compile(r"(?i)(?:bearer|basic|token) \S+").fullmatch
_url_password = re.compile(r"\s*+[\w+.-]++://[^/?#\\:]*+:([^/?#\\]+)@").match
_url_with_password = re.compile(r"://[^/?#:]*+:[^/?#@]*+@").search
_headers_key = re.compile(r"""eader[^"']{0,200}+["']\s*+:""").search
_escapes_ascii = re.compile(r"\\(?:u00[2-7]|/)").search
_keys_in = re.compile(r"(?<![\w-])([\w-]++)\\?+['\"]?+\s*+[:=]").findall


class Value(NamedTuple):
    """A string or a number in a JSON text, or the whole of any other text.

    `secret` is the part of it that is marked. The mark `hides` if it may cover more than a secret.
    """

    names: KeyPath
    text: str
    secret: tuple[int, int] | None = None
    hides: bool = False


def names_of(paths: Iterable[str]) -> frozenset[KeyPath]:
    return frozenset(map(_path, paths))


def is_credential(name: str) -> bool:
    return not _CREDENTIALS.isdisjoint(words(name)[-1:])


def may_hold_marks(text: str) -> bool:
    """False only if JSON has neither a secret header nor a URL's password. The quick tests lead."""
    if "\\" in text and _escapes_ascii(text):
        return True
    # Lowering a long text would take three times as long as all of these.
    if "ookie" in text or "uthorization" in text:
        return True
    if "O" in text and ("OOKIE" in text or "UTHORIZATION" in text):
        return True
    if ("eader" in text and _headers_key(text)) or ("H" in text and "HEADER" in text):
        return may_name_a_header(text) or "@" in text
    return "@" in text and "://" in text and _url_with_password(text) is not None


def may_name_a_header(text: str) -> bool:
    lowered = text.lower()
    return any(part in lowered for part in ("authorization", "cookie", "key", "token", "\\u"))


def key_paths(data: Any, names: KeyPath = ()) -> Iterator[KeyPath]:
    """The way to each key of parsed JSON."""
    if type(data) is dict:
        for key, item in data.items():
            yield (here := (*names, key))
            if type(item) in (dict, list):
                yield from key_paths(item, here)
    elif type(data) is list:
        for item in data:
            yield from key_paths(item, names)


class Marking(NamedTuple):
    """The operator's paths, the caller's, and whether the guard gives a field the `secret` kind."""

    operator: frozenset[KeyPath] = frozenset()
    caller: frozenset[KeyPath] = frozenset()
    guard: Callable[[KeyPath], bool] | None = None

    def values(self, data: Any, names: KeyPath = (), inside: bool = False) -> Iterator[Value]:
        """Those of parsed JSON, in order. It may be `inside` a header or a field that is marked."""
        if type(data) is dict:
            for key, item in data.items():
                named = _in_headers(names) and (
                    _is_header(key) or (key == "value" and _is_header(data.get("name")))
                )
                here = (*names, key)
                yield from self.values(item, here, inside or named or self._of_secret_kind(here))
        elif type(data) is list:
            pair = len(data) == 2 and _in_headers(names) and _is_header(data[0])
            for place, item in enumerate(data):
                yield from self.values(item, names, inside or (pair and place == 1))
        elif data is not None and type(data) is not bool:
            yield self._value(names, str(data), inside)

    def _value(self, names: KeyPath, text: str, inside: bool) -> Value:
        whole, path = (0, len(text)), _path(".".join(names)) if self.operator or self.caller else ()
        if not text:
            return Value(names, text)
        if inside or _under(path, self.operator) or _stands_for_a_header(names, text):
            return Value(names, text, whole)
        if _under(path, self.caller):
            return Value(names, text, whole, _is_decisive(names, text))
        name, _, rest = text.partition(":") if _in_headers(names) else ("", "", "")
        if _is_header(name) and rest.strip() and rest.isprintable():
            return Value(names, text, (len(text) - len(rest.lstrip()), len(text)))
        if self._spells_a_secret(path, names, text):
            return Value(names, text, whole, hides=True)
        linked = "@" in text and names and not _LINKS.isdisjoint(words(names[-1]))
        found = _url_password(text) if linked else None
        return Value(names, text, found.span(1) if found else None)

    def _of_secret_kind(self, names: KeyPath) -> bool:
        return self.guard is not None and self.guard(names)

    def _spells_a_secret(self, path: KeyPath, names: KeyPath, text: str) -> bool:
        """Whether it is text in place of an object, such as broken JSON, with a marked key."""
        paths = (*self.operator, *self.caller)
        wanted = {each[-1] for each in paths if each[: len(path)] == path}
        if not names or _in_headers(names):
            wanted |= SECRET_HEADERS
        return bool(wanted) and any(
            key.lower() in wanted or (not names and self._of_secret_kind((key,)))
            for key in _keys_in(text)
        )


def values_in(text: str, marks: Marking | None, names: KeyPath) -> tuple[list[Value], bool]:
    """The values of a text, and whether it is JSON. With no `marks`, none of them is marked."""
    data = json_or_text(text) if text.lstrip().startswith(("{", "[")) else text
    structured = type(data) is not str
    if marks is None and not structured:
        return [Value(names, text)], False
    found = (marks or Marking()).values(data if structured else text, names)
    return [each if marks else Value(each.names, each.text) for each in found], structured


@memoized
def _path(text: str) -> KeyPath:
    return tuple(step.lower() for step in parse_path(text) if isinstance(step, str))


def _is_header(name: object) -> bool:
    return type(name) is str and name.strip().lower().replace("_", "-") in SECRET_HEADERS


@memoized
def _in_headers(names: KeyPath) -> bool:
    return any("header" in words(name) for name in names)


def _stands_for_a_header(names: KeyPath, text: str) -> bool:
    """As `cookies={...}` does. Outside headers the name is not enough, as a cookie may be oat."""
    *outer, last = map(str.lower, ("", *names[-2:]))
    if last == "authorization":
        return bool(_is_login(text))
    parts = text.split() if last == "cookie" or "cookies" in (*outer, last) else ()
    return any(len(each) >= MIN_WORD_CHARS and any(map(str.isdigit, each)) for each in parts)


def _under(path: KeyPath, marked: frozenset[KeyPath]) -> bool:
    return bool(marked) and any(path[:end] in marked for end in range(len(path) + 1))


def _is_decisive(names: KeyPath, text: str) -> bool:
    if names and is_credential(names[-1]):
        return False
    return bool(_is_address(text)) or any(not _DECISIVE.isdisjoint(words(each)) for each in names)
