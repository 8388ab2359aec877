"""Masks card numbers and key-shaped text for a reader, star for character, so that spans hold.

An approver must still see what a call does. So a mask ends where a shell would begin something
else, and covers no host, mail address or path. Scans are linear: each run is bounded or read once.
"""

import json
import re
from collections.abc import Iterator

from tidegate.text.cards import cards_in
from tidegate.text.fields import words, wordset
from tidegate.text.keys import keys_in
from tidegate.text.spans import Stretch, merged

_PLACES = wordset("to cc bcc recipient host hostname path file filename folder directory")
_COMMANDS = wordset("command cmd script shell arg argv")
_JSON_TOKEN = re.compile(r'("(?:[^"\\]++|\\.?)*"?)(\s*+:)?|-?\d[-+.\deE]*+', re.DOTALL)


def mask(text: str, field: str = "") -> str:
    """The text with stars for its secrets. `field` names the argument whose value it is."""
    pieces, at = [], 0
    for start, end in secret_stretches(text, field):
        pieces += text[at:start], re.sub(r"[^ -]", "*", text[start:end])
        at = end
    return "".join([*pieces, text[at:]])


def secret_stretches(text: str, field: str = "") -> list[Stretch]:
    last = words(field)[-1:]
    if not _PLACES.isdisjoint(last):
        return merged(cards_in(text))
    return merged([*cards_in(text), *keys_in(text, field, not _COMMANDS.isdisjoint(last))])


def mask_json(text: str) -> str:
    """JSON stays valid, and each value keeps its length. A masked number becomes a string."""
    pieces, at = [], 0
    for found, value, field in _values(text):
        if (masked := mask(value, field)) != value:
            start, end = found.span(1 if found[1] else 0)
            pieces += text[at:start], json.dumps(masked, ensure_ascii=False)
            at = end
    return "".join([*pieces, text[at:]])


def _values(text: str) -> Iterator[tuple[re.Match[str], str, str]]:
    """Each string and number of valid JSON, with the latest key before it."""
    field = ""
    for found in _JSON_TOKEN.finditer(text):
        value = json.loads(found[1]) if found[1] else found[0]
        yield found, value, "" if found[2] else field
        field = value if found[2] else field
