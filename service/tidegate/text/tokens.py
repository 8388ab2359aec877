"""Splits text into tokens, which decide whether a value occurs in a text whole or only in part.

An address, URL, path or number is one token, so no piece of it occurs whole. Runs of characters
are matched possessively, which keeps a scan linear. Groups are not: Python before 3.11.5 gets a
possessive group wrong.
"""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from tidegate.text.folding import UNSPACED
from tidegate.text.mail import is_address
from tidegate.text.memo import memoized
from tidegate.text.urls import authority, is_host
from tidegate.text.work import Work

TokenKind = Literal["address", "url", "host", "path", "number", "word", "symbol"]

# No token goes on past one of these, so a scan may begin after any.
SEPARATOR = re.compile(rf'[ \t\r\n"<>{UNSPACED}]')
LAST_SEPARATOR = re.compile(rf"(?s:.*){SEPARATOR.pattern}")

_WIDE_BREAKS = (
    "\x80-\xa9\xab\xac\xae-\xb1\xb4\xb6-\xb8\xbb\xbf\xd7\xf7\u060c\u061b\u061f\u0964\u1680"
    "\u2000-\u200a\u2012-\u2029\u202f-\u205f\u20a0-\u20cf\u2190-\u245f\u2500-\u2bff\u3000-\u303f"
    f"\ufe0f\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f\U0001f000-\U0001faff{UNSPACED}"
)
# All that is not known to separate counts as a letter, so no hidden character splits a token.
_LETTER = rf"[^\x00-\x2f\x3a-\x40\x5b-\x5e\x60\x7b-\x7f{_WIDE_BREAKS}]"
_JOINT = rf"(?:[-.@+&%~]++|['\u2019](?![sS](?!{_LETTER}))|(?<=\d)[,:](?=\d))"
_NAME = rf"{_LETTER}++(?:\.{_LETTER}++:\d++|{_JOINT}{_LETTER}++)*"
# Punctuation belongs to a URL or path only if more of it follows.
_TAIL = (
    rf"(?:[.,;:!?]*+(?:{_LETTER}++|[-/\\@+&%~=#$^]|(?<=[/.])\*++|(?<=/)\.\.|'(?={_LETTER})"
    rf"|\({_LETTER}*+\)|\[[0-9a-fA-F:]*+\])|(?<=/)\.\.)*"
)
_TOKEN = re.compile(
    rf"(?:(?<![-+.])[-+.])?{_NAME}(?:(?::(?=//|\\)|(?<=\b[A-Za-z]):(?=/))?[/\\]{_TAIL}"
    rf"|\?(?={_LETTER}++=){_TAIL})?|(?:~|\.\.?)?[/\\]{_TAIL}|\S"
)
_NUMBER = re.compile(r"[-+.]?\d++(?:[.,]\d++)*")
_GROUPING_SPACE = re.compile(r"[\xa0\u2009\u202f](?<=\d.)(?=\d{3}(?!\d))")
_ANY_LETTER = re.compile(_LETTER)
_PART = re.compile(r"[^/\\?#&=,;:]++")
# These have an ordinary letter as their lower case: the Kelvin sign would become `k`.
_SAFE_TO_LOWER = re.compile("[^\u0130\u03f4\u1e9e\u2126\u212a\u212b]++")


class Token(NamedTuple):
    """`text[start:end]` of the text that was scanned."""

    text: str
    start: int
    end: int


def tokens(text: str) -> Iterator[Token]:
    """Every token of plain text, in order. Only whitespace lies between them."""
    return (Token(found[0], *found.span()) for found in _TOKEN.finditer(text))


def token_texts(text: str) -> list[str]:
    """As `tokens`, several times faster, for when offsets are not needed."""
    return _TOKEN.findall(text)


@memoized
def kind_of(token: str) -> TokenKind:
    """A `url` has a scheme, or a host and more. Identifiers such as `ord_12` are words."""
    if token.isalpha():
        return "word"
    if _NUMBER.fullmatch(token):
        return "number"
    scheme, user, host = authority(token)
    if len(user) + len(host) < len(token):
        return "url" if scheme or is_host(host, token[len(user) + len(host) :]) else "path"
    if user and is_address(token):
        return "address"
    if is_host(token):
        return "host"
    if not _ANY_LETTER.search(token):
        return "symbol"
    return "path" if "." in token else "word"


def normal_form(token: str) -> str:
    """Two tokens are the same when these are equal: case counts in paths and nowhere else."""
    lowered = lower(token)
    if lowered == token:
        return token
    match kind_of(token):
        case "path":
            return token
        case "url":
            scheme, user, host = authority(token)
            return lower(scheme) + user + lower(host) + token[len(scheme + user + host) :]
    return lowered


@memoized
def normalize(text: str) -> str:
    """A whole value in normal form, with its whitespace collapsed."""
    return _TOKEN.sub(lambda found: normal_form(found[0]), collapse(text))


def parts(token: str) -> list[str]:
    """The host, segments and query values of a URL or path."""
    return _PART.findall(token) if kind_of(token) in ("url", "path") else []


def lower(text: str) -> str:
    """Lower case of the same length, in which no look-alike has become an ordinary letter."""
    return text.lower() if text.isascii() else _SAFE_TO_LOWER.sub(lambda m: m[0].lower(), text)


def collapse(text: str) -> str:
    """One space for each run of whitespace. A no-break space inside a number still joins it."""
    return " ".join((text if text.isascii() else _GROUPING_SPACE.sub("'", text)).split())


def around(text: str, start: int, end: int, work: Work) -> tuple[int, int]:
    """The smallest stretch of whole tokens that holds `text[start:end]`."""
    return _token_at(text, start, work)[0], _token_at(text, end - 1, work)[1]


def _token_at(text: str, place: int, work: Work) -> tuple[int, int]:
    before = LAST_SEPARATOR.match(text, 0, place)
    begin = before.end() if before else 0
    work.spend(1 + (place - begin) // 4)
    for found in _TOKEN.finditer(text, begin):
        if found.end() > place:
            work.spend((found.end() - place) // 16)
            return found.span() if found.start() <= place else (place, place + 1)
    return place, place + 1
