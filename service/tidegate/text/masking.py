"""Masks card numbers and key-shaped text for a reader, star for character, so that spans hold.

An approver must still see what a call does. So a mask ends where a shell would begin something
else, and covers no host, mail address or path. Scans are linear: each run is bounded or read once.
"""

import json
import re
from collections.abc import Iterable, Iterator

from tidegate.text.cards import cards_in
from tidegate.text.fields import words, wordset
from tidegate.text.json import scrub
from tidegate.text.keys import LOOK_AROUND, ends_as_a_host, keys_in
from tidegate.text.spans import Stretch, merged

ECHO = 6  # characters in a row; fewer are shared by chance, and give little away
MAX_ECHOED = 20_000  # characters of secrets, which is several private keys

_PLACES = wordset("to cc bcc recipient host hostname path file filename folder directory")
_COMMANDS = wordset("command cmd script shell arg argv")
_JSON_TOKEN = re.compile(r'("[^"\\]*+(?:\\.[^"\\]*+)*")(\s*+:)?|-?\d[-+.\deE]*+')
_STARRED = re.compile(r"[^ -]")


def mask(text: str, field: str = "") -> str:
    """The text with stars for its secrets. `field` names the argument whose value it is."""
    return starred(text, secret_stretches(text, field))


def mask_json(text: str) -> str:
    """JSON stays valid, and each value keeps its length. A masked number becomes a string."""
    pieces: list[str] = []
    at = 0
    for place, value, field in _values(text):
        if (masked := mask(value, field)) != value:
            if place is None:
                return masked
            pieces += text[at : place[0]], scrub(json.dumps(masked, ensure_ascii=False))
            at = place[1]
    return "".join([*pieces, text[at:]])


def secret_stretches(text: str, field: str = "") -> list[Stretch]:
    last = words(field)[-1:]
    if not _PLACES.isdisjoint(last) and len(text) <= LOOK_AROUND and "://" not in text:
        return merged(cards_in(text))
    return merged([*cards_in(text), *keys_in(text, field, not _COMMANDS.isdisjoint(last))])


def starred(text: str, stretches: Iterable[Stretch]) -> str:
    """The stretches must be in order and apart. Spaces and hyphens stay, to show their shape."""
    pieces: list[str] = []
    at = 0
    for start, end in stretches:
        pieces += text[at:start], _STARRED.sub("*", text[start:end])
        at = end
    return "".join([*pieces, text[at:]])


def masked_parts(text: str) -> Iterator[str]:
    """What `mask_json` would take out of a text, which need not be JSON."""
    for _, value, field in _values(text):
        yield from (value[start:end] for start, end in secret_stretches(value, field))


class KnownSecrets:
    """Masks known secrets where they are quoted, perhaps cut short or without their names."""

    def __init__(self, secrets: Iterable[str]) -> None:
        known = "\0".join(secrets)[:MAX_ECHOED]
        self._pieces = {known[at : at + ECHO].lower() for at in range(len(known) - ECHO + 1)}

    def mask(self, text: str) -> str:
        text = mask(text)
        places = range(len(text) if self._pieces else 0)
        found = merged((at, at + ECHO) for at in places if self._knows(text[at : at + ECHO]))
        return starred(text, (each for each in found if not ends_as_a_host(text, *each)))

    def _knows(self, piece: str) -> bool:
        return piece.lower() in self._pieces


def _values(text: str) -> Iterator[tuple[Stretch | None, str, str]]:
    """Where each string and number is, and the latest key before it. Other text is one value."""
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        yield None, text, ""
        return
    field = ""
    for found in _JSON_TOKEN.finditer(text):
        value = json.loads(found[1]) if found[1] else found[0]
        yield found.span(1 if found[1] else 0), value, "" if found[2] else field
        field = value if found[2] else field
