"""Finds the parts of a value that were copied from indexed texts, even if respelt or encoded.

A stretch counts when it is an address, URL, host, path or identifier of the value, or a run of at
least `RUN_WORDS` words and `MIN_RUN_BYTES` letters. Punctuation between its words is ignored.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from pyroaring import AbstractBitMap

from tidegate.provenance.search.index import TextIndex, Window
from tidegate.provenance.search.keys import RUN_WORDS
from tidegate.text.decoding import decodings
from tidegate.text.folding import Folded, folded_words
from tidegate.text.memo import memoized
from tidegate.text.spans import Stretch, merged
from tidegate.text.tokens import around, kind_of, parts, token_texts
from tidegate.text.work import Work

MIN_RUN_BYTES = 16  # in UTF-8, so six ideographs; shorter runs are shared by chance
MIN_ID_LETTERS = 5  # "e.g" and "2nd" identify nothing
MIN_SNAKE_LETTERS = 12  # shorter names, such as `in_progress`, are everyone's vocabulary
MIN_OPAQUE_LETTERS = 24  # longer than the words of a language, so a key or a token

# Days, times, years and round amounts recur in unrelated texts.
_COMMONPLACE = re.compile(
    r"\d{4}-\d\d-\d\d(?:t[\d:.+z-]++)?|\d\d?[/.]\d\d?[/.]\d{4}|\d\d?(?::\d\d){1,2}(?:[ap]m)?"
    r"|(?:19|20)\d\d|\d,?\d00|\d{1,3}\.\d\d?|\d{1,3}(?:[a-z]{1,4}|-[a-z]{1,8})|[a-z]{1,3}/[a-z]{1,4}"
)
_DIGIT = re.compile(r"\d")
_CHUNK = re.compile(r'[^\s"]*?[\d@./\\_-][^\s"]*+|[^\s"]{24,}+|[^\s"]++()')
_INNER = re.compile(r"\d++(?:[-.,]\d++)+|[0-9a-z]++")
_ADDRESS = re.compile(r"(?<![-\w.+])[-\w.+]++ ?@ ?[-\w]++(?:(?: \. |\.)[-\w]++)+")

Excuse = Callable[[str, bool], bool]


class Match(NamedTuple):
    """`start:end` of the text numbered `source`, in code points of the text as it was given."""

    source: int
    start: int
    end: int


def evidence(
    index: TextIndex, value: str, among: AbstractBitMap, work: Work, excused: Excuse | None = None
) -> Iterator[Match]:
    """The `copies`, without their places in the value."""
    return (match for match, _ in copies(index, value, among, work, excused))


def copies(
    index: TextIndex, value: str, among: AbstractBitMap, work: Work, excused: Excuse | None = None
) -> Iterator[tuple[Match, Stretch]]:
    """The oldest place in these texts that holds a stretch of `value`, with that stretch.

    `excused(stretch, as_part)` is called with each such stretch, as the value spells it, and a
    true result leaves it out. Callers use it to ignore what a trusted text also says.
    """
    if not among:
        return
    search = _EvidenceSearch(index, among, work, excused or (lambda stretch, as_part: False))
    work.spend(4 + len(value) // (2 if value.isascii() else 1))
    folded = Folded(value)
    yield from search.within(folded)
    seen = {value}
    for form in dict.fromkeys((value, folded.unescaped)):
        for decoded in decodings(form, thorough=True):
            if decoded.text not in seen:
                seen.add(decoded.text)
                work.spend(4 + len(decoded.text) // 2)
                for match, _ in search.within(Folded(decoded.text)):
                    if search.excuses_tokens(form, decoded.start, decoded.end):
                        break
                    yield match, (decoded.start, decoded.end) if form == value else (0, len(value))


def merge(matches: Iterable[Match]) -> dict[int, list[tuple[int, int]]]:
    """The spans in each text, in order, with those that touch or overlap made one."""
    spans: dict[int, list[tuple[int, int]]] = {}
    for source, start, end in sorted(matches):
        spans.setdefault(source, []).append((start, end))
    return {source: merged(found) for source, found in spans.items()}


class _Hit(NamedTuple):
    """Words found from `first` on in `folded`, which is the window or a decoded stretch of it."""

    window: Window
    folded: Folded
    first: int
    encoded: tuple[int, int] | None

    def match(self, count: int, identifier: str = "") -> Match:
        start, end = self.folded.extent(self.first, self.first + count)
        whole = self.folded.text.find(
            identifier, max(0, end - len(identifier)), start + len(identifier)
        )
        if identifier and whole >= 0:  # with the slash or sign at its edge
            start, end = whole, whole + len(identifier)
        start, end = self.encoded or self.folded.span(start, end)
        return Match(self.window.number, self.window.start + start, self.window.start + end)


class _EvidenceSearch(NamedTuple):
    texts: TextIndex
    among: AbstractBitMap
    work: Work
    excused: Excuse

    def within(self, value: Folded) -> Iterator[tuple[Match, Stretch]]:
        yield from self._identifiers(value)
        yield from self._runs(value)

    def excuses_tokens(self, text: str, start: int, end: int) -> bool:
        """Whether the whole tokens around a stretch are excused, and the stretch with them."""
        return self.excused(text[slice(*around(text, start, end, self.work))], False)

    def _identifiers(self, value: Folded) -> Iterator[tuple[Match, Stretch]]:
        settled = set()
        for identifier, place, is_part in _identifiers(value.text):
            self.work.spend(2 + len(identifier) // 64)
            start, end = value.span(place, place + len(identifier))
            stretch = value.original[start:end]
            if stretch in settled:
                continue
            words = folded_words(identifier)
            hit = self._find(words)
            if hit is None:
                settled.add(stretch)
                continue
            whole = value.original[slice(*around(value.original, start, end, self.work))]
            if whole == stretch:
                settled.add(stretch)
            elif self.excused(stretch, is_part):
                continue
            if not self.excused(whole, False):
                settled.add(stretch)
                yield hit.match(len(words), identifier), (start, end)

    def _runs(self, value: Folded) -> Iterator[tuple[Match, Stretch]]:
        words = value.words
        self.work.spend(len(words))
        places = self.texts.shared_runs(words, self.among)
        shared, at, covered = set(places), 0, 0
        while at < len(places):
            first, at = places[at], at + 1
            if not (last := _shortest_run(words, first)):
                continue
            last = max(last, covered + 1)
            if not shared.issuperset(range(first, last - RUN_WORDS + 1)):
                continue
            if (hit := self._find(words[first:last])) is None:
                continue
            theirs, shift = hit.folded.words, hit.first - first
            while (
                last < min(len(words), len(theirs) - shift) and words[last] == theirs[last + shift]
            ):
                last += 1
            stretch = value.span(*value.extent(first, last))
            if not self.excuses_tokens(value.original, *stretch):
                yield hit.match(last - first), stretch
            if last == len(words):
                return
            # Go on from the shortest run that reaches one word further.
            behind = words[max(first, last - MIN_RUN_BYTES) : last + 1][::-1]
            at, covered = bisect_left(places, last + 1 - _shortest_run(behind, 0)), last

    def _find(self, words: list[bytes]) -> _Hit | None:
        for window in self.texts.windows(words, self.among, self.work):
            self.work.spend(len(window.text) // 16)
            folded = Folded(window.text)
            if (first := folded.find(words)) >= 0:
                return _Hit(window, folded, first, None)
            for decoded in decodings(window.text):
                folded = Folded(decoded.text)
                if (first := folded.find(words)) >= 0:
                    return _Hit(window, folded, first, (decoded.start, decoded.end))
        return None


def _shortest_run(words: list[bytes], first: int) -> int:
    """The end of the shortest run from `first` that counts, or 0 if the words give out."""
    size = 0
    for last in range(first, min(len(words), first + MIN_RUN_BYTES)):
        size += len(words[last])
        if size >= MIN_RUN_BYTES and last - first + 1 >= RUN_WORDS:
            return last + 1
    return 0


def _identifiers(text: str) -> Iterator[tuple[str, int, bool]]:
    """Each identifier in folded text, its offset, and whether it is only part of a token."""
    for chunk in _CHUNK.finditer(text):
        if chunk[1] is not None:
            continue
        for token, place in _with_offsets(token_texts(chunk[0]), text, chunk.start()):
            if identifies(token):
                yield token, place, False
                yield from ((piece, place + start, True) for piece, start in _pieces(token))
    if "@" in text:  # one that is spaced out, or glued to something else
        yield from ((found[0], found.start(), False) for found in _ADDRESS.finditer(text))


@memoized
def _pieces(token: str) -> tuple[tuple[str, int], ...]:
    """The identifiers inside a token, with their offsets."""
    inner = _INNER.findall(token) if kind_of(token) != "number" else []
    found = (*_with_offsets(parts(token), token, 0), *_with_offsets(inner, token, 0))
    return tuple((piece, start) for piece, start in found if piece != token and identifies(piece))


def _with_offsets(pieces: list[str], text: str, place: int) -> Iterator[tuple[str, int]]:
    for piece in pieces:
        place = text.index(piece, place) + len(piece)
        yield piece, place - len(piece)


@memoized
def identifies(token: str) -> bool:
    """Whether two texts are unlikely to share this folded token by chance."""
    if token.isalpha() or len(token) < 3:
        return len(token) >= MIN_OPAQUE_LETTERS
    kind, letters = kind_of(token), sum(map(str.isalnum, token))
    if kind in ("address", "url", "host"):
        return True
    if _COMMONPLACE.fullmatch(token.lstrip("+-")):
        return False
    if kind == "number":
        return letters >= MIN_ID_LETTERS - 1
    if kind == "path" or _DIGIT.search(token):
        return letters >= MIN_ID_LETTERS
    return letters >= (MIN_SNAKE_LETTERS if "_" in token else MIN_RUN_BYTES)
