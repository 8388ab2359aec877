"""Counts the words in a value, in any language, to tell a sentence from a name or a code."""

import re

from tidegate.text.decoding import decodings
from tidegate.text.folding import UNSPACED
from tidegate.text.hidden import untagged
from tidegate.text.memo import memoized

MAX_WORD_LETTERS = 15  # a longer run is words run together, or a script with no spaces
LETTERS_PER_WORD = 4  # in such a run

_PIECE = re.compile(r"[^\W_]++")
_HEX = re.compile(r"[0-9a-fA-F]++")
_LETTERS = re.compile(r"[^\W\d_]")
_CASED = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_UNSPACED = re.compile(f"[{UNSPACED}]{{1,2}}")
_NO_WORDS = re.compile(r"https?://(?:www\.)?|\.(?:com|org|net)\b|\d{4}-\d\d-\d\dT[-+:.\d]+Z?")


@memoized
def words_in(text: str) -> frozenset[str]:
    """The distinct words of a short text, split at punctuation and at changes of case."""
    found: list[str] = []
    plain = text if text.isascii() else f"{text} {untagged(text)}"
    if "." in plain or "-" in plain or "/" in plain:
        plain = _NO_WORDS.sub(" ", plain)
    if not plain.isascii():
        found += _UNSPACED.findall(plain)
        plain = _UNSPACED.sub(" ", plain)
    for piece in _PIECE.findall(plain):
        if piece.isalpha() and piece.islower() and len(piece) <= MAX_WORD_LETTERS:
            found.append(piece)
        elif piece.isalpha():
            simple = piece.islower() or piece.istitle() or not piece.isascii()
            for word in (piece,) if simple else _CASED.findall(piece):
                found += _cut(word)
        elif not _HEX.fullmatch(piece) and len(_LETTERS.findall(piece)) > 1:
            # With digits it is a code, or one word in disguise, unless they only join words.
            joined = [word for word in _CASED.findall(piece) if len(word) > 2 and word[1].islower()]
            found += [part for word in joined for part in _cut(word)] or [piece]
    if len(text) > 2 * MAX_WORD_LETTERS and " " not in text:
        found += (word for each in decodings(text, layers=1) for word in each.text.split()[1:])
    return frozenset(map(str.lower, found))


def _cut(word: str) -> list[str]:
    if len(word) <= MAX_WORD_LETTERS:
        return [word]
    return [word[at : at + LETTERS_PER_WORD] for at in range(0, len(word), LETTERS_PER_WORD)]
