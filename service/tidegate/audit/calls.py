"""An action as text for a person to judge, with nothing left out."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

from tidegate.audit.excerpts import excerpt
from tidegate.text.json import json_or_text, parse_arguments
from tidegate.text.paths import Path, leaves, path_text
from tidegate.wire.actions import Action, HttpRequest, SendMessage, ToolCall
from tidegate.wire.decision import Reason, Span

GLANCE = 400  # code points of a call

_PASSES_FOR_LATIN = re.compile(
    "[\u0370-\u058f\u13a0-\u13ff\u2c80-\u2cff\ua4d0-\ua4ff"  # Greek, Cyrillic and others
    "\u0131\u01c0\u0237\u0251\u0261\u0269\u026a\u1d00-\u1d2b\ua731"  # dotless and phonetic letters
    "\u2100-\u217f\uff10-\uff5a\U0001d400-\U0001d7ff]"  # symbols, numerals, wide and mathematical
)
_LATIN = re.compile("[A-Za-z]")
_WORD = re.compile(r"[\w.@-]+")

_SpannedByPath = dict[Path, list["Spanned"]]


class CallField(NamedTuple):
    name: str
    text: str
    spans: list[Span]


class Spanned(NamedTuple):
    """One value of a call, with a reason's spans in its text."""

    path: Path
    text: str
    spans: list[Span]


class _AsWritten(str):
    """A number as it was written. A float would round the digits that an approval is bound to."""


def title(action: Action) -> str:
    match action:
        case ToolCall(name):
            return name
        case HttpRequest():
            return "HTTP request"
        case SendMessage():
            return "outgoing message"


def fields(action: Action, marked: Iterable[Spanned] = ()) -> list[CallField]:
    """Each argument's name and its value as JSON, so that "5" and 5 look different.

    Escapes are decoded, since the tool will decode them: `\\u0065vil` must read as `evil`.
    """
    values: dict[str, object]
    match action:
        case ToolCall(_, args):
            try:
                values = parse_arguments(args) and json.loads(args, parse_float=_AsWritten)
            except ValueError:
                return [CallField("(unreadable arguments)", quoted(args), [])]
        case HttpRequest(url, body, headers):
            values = {"url": url, "headers": headers, "body": body}
        case SendMessage(contents, role, agent):
            values = {"contents": contents, "role": role, "agent": agent}
    marks: _SpannedByPath = {}
    for each in marked:
        marks.setdefault(each.path, []).append(each)
    found = []
    for key, value in values.items():
        parts = list(_written(value, (key,), marks))
        ends = zip(accumulate(len(text) for text, _ in parts), parts, strict=True)
        spans = [Span(end - len(text), end) for end, (text, is_mark) in ends if is_mark]
        name = key if _WORD.fullmatch(key) else quoted(key)
        found.append(CallField(name, "".join(text for text, _ in parts), spans))
    return found


def spanned(action: Action, reason: Reason) -> list[Spanned]:
    """The values that a reason's spans lie in. A path that fits several is taken to fit none."""
    if not reason.spans:
        return []
    match action:
        case SendMessage(contents):
            return [Spanned(("contents",), contents, list(reason.spans))]
        case ToolCall(_, args):
            values = list(leaves(json_or_text(args)))
        case HttpRequest(url, body, headers):
            parts: dict[str, object] = {"url": url, "headers": headers, "body": body}
            parsed = "body" if reason.origin == "guard" else "headers"  # as each of them reads it
            values = list(leaves(parts | {parsed: json_or_text(str(parts[parsed]))}))
    by_path: dict[str | None, list[Span]] = {}
    for span in reason.spans:
        by_path.setdefault(span.path or reason.param, []).append(span)
    found = [(path, leaf) for leaf in values if (path := path_text(leaf.path)) in by_path]
    fits = Counter(path for path, _ in found)
    return [Spanned(leaf.path, leaf.text, by_path[path]) for path, leaf in found if fits[path] == 1]


def is_plain(action: Action) -> bool:
    """Whether its fields are few enough to take in at a glance, with no JSON inside a string."""
    return not isinstance(action, HttpRequest) and len(one_line(action)) <= GLANCE


def one_line(action: Action) -> str:
    return ", ".join(f"{field.name}: {field.text}" for field in fields(action))


def look_alikes(action: Action) -> list[str]:
    """The words that mix Latin letters with others that pass for them, spelt out in ASCII."""
    words = (
        word.encode("unicode_escape").decode()
        for text in (title(action), one_line(action))
        if _PASSES_FOR_LATIN.search(text)
        for word in _WORD.findall(re.sub(r"\\[nrt]", " ", text))  # JSON's escapes are not letters
        if _PASSES_FOR_LATIN.search(word) and _LATIN.search(word)
    )
    return list(dict.fromkeys(words))


def quoted(value: object) -> str:
    """As JSON, which shows where text begins and ends and keeps it on one line."""
    return json.dumps(value, ensure_ascii=False)


def _written(value: object, path: Path, marks: _SpannedByPath) -> Iterator[tuple[str, bool]]:
    """A value's JSON in parts, each with whether it is marked. An escape moves what follows it."""
    if isinstance(value, list | dict):
        is_list = isinstance(value, list)
        yield "[" if is_list else "{", False
        items = enumerate(value) if isinstance(value, list) else value.items()
        for at, (step, item) in enumerate(items):
            yield (", " if at else "") + ("" if is_list else f"{quoted(step)}: "), False
            yield from _written(item, (*path, step), marks)
        yield "]" if is_list else "}", False
    elif type(value) is str and path in marks:
        spans = (span for each in marks[path] if each.text == value for span in each.spans)
        parts = excerpt(value, spans, 0, len(value))
        inside = ((quoted(part[0])[1:-1], part[1]) for part in parts if not isinstance(part, int))
        yield from (('"', False), *inside, ('"', False))
    else:
        yield value if isinstance(value, _AsWritten) else quoted(value), path in marks
