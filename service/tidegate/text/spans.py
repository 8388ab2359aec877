"""Stretches of a text, each as a start and an end."""

import re
from collections.abc import Iterable

Stretch = tuple[int, int]

MAX_TRIES = 64  # places of one part that are looked at

_ENDS_A_TOKEN = re.compile(r"(?<!\\)\w[.+@-]?\Z").search  # the letter of an escape ends none
_GOES_ON = re.compile(r"[.+@-]?\w").match


def find_whole(text: str, part: str, start: int = 0) -> int:
    """As `str.find`, but if it can, it passes over `eve@x` in `steve@x` and in `eve@x.com`."""
    first = at = text.find(part, start)
    for _ in range(MAX_TRIES):
        if at < 0:
            break
        if not _ENDS_A_TOKEN(text, max(at - 2, 0), at) and not _GOES_ON(text, at + len(part)):
            return at
        at = text.find(part, at + 1)
    return first


def merged(stretches: Iterable[Stretch], gap: int = 0) -> list[Stretch]:
    """In order, with those joined that overlap or have at most `gap` characters between them."""
    joined: list[Stretch] = []
    for start, end in sorted(stretches):
        if joined and start <= joined[-1][1] + gap:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
        else:
            joined.append((start, end))
    return joined


def replaced(text: str, stretches: Iterable[Stretch], mark: str) -> str:
    """The text with `mark` in place of each stretch. They must be in order and apart."""
    edges = [0, *(edge for stretch in stretches for edge in stretch), len(text)]
    return mark.join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
