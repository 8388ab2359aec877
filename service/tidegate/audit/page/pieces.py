"""Recorded text as the scripts take it. Offsets are settled here: JavaScript's are not code points.

Long text is a list of pieces: a string, `{"mark": string, "at": offset}` for evidence, or the
length of a gap. In any string, what lies between two NULs names characters that could not be seen.
"""

import re
from collections.abc import Collection, Iterable
from itertools import groupby
from typing import Any

from tidegate.audit.excerpts import Piece, excerpt
from tidegate.text.hidden import INVISIBLE, hidden_runs, untagged
from tidegate.text.terminal import is_visible
from tidegate.wire.decision import Span

# All in code points.
EVIDENCE_CONTEXT = 110  # about two lines on each side
MOST_EVIDENCE = 1_000  # of one span in an excerpt; the rest of it becomes a gap
MOST_LABEL = 1_000  # of a name or a reason

_UNUSUAL = re.compile("[^\t\n -~\U0001f000-\U0001faff]+")  # Python may not know the newest emoji
_INVISIBLE = re.compile(f"[{INVISIBLE}]")

JsonObject = dict[str, Any]
Pieces = list[str | int | JsonObject]


def pieces(text: str, spans: Collection[Span], head: int) -> Pieces:
    """The first `head` code points of a text, and its evidence."""
    if not spans and len(text) <= head:
        return [shown(text)]
    return listed(excerpt(text, spans, EVIDENCE_CONTEXT, head), max(head, MOST_EVIDENCE))


def listed(parts: Iterable[Piece], most_marked: int) -> Pieces:
    found: Pieces = []
    at = 0
    for part in parts:
        if isinstance(part, int):
            found.append(part)
            at += part
            continue
        text, marked = part
        found.append({"mark": shown(text[:most_marked]), "at": at} if marked else shown(text))
        if marked and len(text) > most_marked:
            found.append(len(text) - most_marked)
        at += len(text)
    return found


def label(text: str) -> str:
    if len(text) <= MOST_LABEL:
        return shown(text)
    return f"{shown(text[:MOST_LABEL])}\0{len(text) - MOST_LABEL:,} more characters\0"


def labelled(facts: dict[str, str]) -> list[tuple[str, str]]:
    return [(name, label(value)) for name, value in facts.items() if value]


def shown(text: str) -> str:
    """The text with its invisible characters named, but for those that shape emoji or a script."""
    if is_visible(text):
        return text
    text = text.replace("\r\n", "\n")
    hidden = {at for run in hidden_runs(text) for at in range(*run.span())}

    def sort(place: tuple[int, str]) -> str:
        at, character = place
        if at in hidden:
            return "tags" if untagged(character) else "unseen"
        return "seen" if is_visible(character) or _INVISIBLE.match(character) else "unseen"

    def named(found: re.Match[str]) -> str:
        if is_visible(found[0]):
            return found[0]
        runs = groupby(enumerate(found[0], found.start()), sort)
        return "".join(_name(kind, "".join(c for _, c in run)) for kind, run in runs)

    return _UNUSUAL.sub(named, text)


def _name(kind: str, run: str) -> str:
    if kind == "seen":
        return run
    codes = (f"U+{ord(character):04X}" for character in run)
    return f"\0hidden: {untagged(run)}\0" if kind == "tags" else f"\0{' '.join(codes)}\0"
