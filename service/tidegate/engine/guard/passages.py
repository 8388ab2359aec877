"""Parts of messages, indexed apart: what outsiders wrote, what the user said, and so on."""

import json
from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import NamedTuple

from pyroaring import AbstractBitMap, BitMap

from tidegate.provenance.graph import Message
from tidegate.provenance.search.evidence import Excuse, evidence
from tidegate.provenance.search.index import TextIndex
from tidegate.text.folding import Folded, folded_words
from tidegate.text.spans import find_whole
from tidegate.text.work import Work
from tidegate.wire.decision import Evidence, Span

MAX_QUOTE_CHARACTERS = 160  # enough for an approver to see what it is
QUOTE_MARGIN = 40  # characters on each side of a value, to show an approver its setting

MAX_PLACES = 12  # of one value, that are looked at

PASSAGE_BYTES = 350  # of memory, by estimate, beside its text

_BETWEEN = "\n\n"


class Passage(NamedTuple):
    """`record` holds the authors and ids of the record that the text is from.

    `field` names the provider's field whose whole value it is, unless that is meant for prose.
    """

    text: str
    record: frozenset[str] = frozenset()
    field: str = ""
    outer: frozenset[str] = frozenset()  # the record around its own, as a bill is around its payee


class Occurrence(NamedTuple):
    """`start:end` of a passage of a message."""

    message: Message
    passage: Passage
    start: int
    end: int

    @property
    def whole_field(self) -> bool:
        return bool(self.passage.field) and self.end - self.start >= len(self.passage.text) - 1

    def evidence(self, about: str = "") -> Evidence:
        """An empty one cites its message as a whole."""
        about += self.message.about
        if self.start == self.end:
            return Evidence(self.message.id, about)
        quote = self.passage.text[max(0, self.start - QUOTE_MARGIN) : self.end + QUOTE_MARGIN]
        return Evidence(self.message.id, about, self._spans(), quote[:MAX_QUOTE_CHARACTERS])

    def whole(self) -> "Occurrence":
        return self._replace(start=0, end=len(self.passage.text))

    def _spans(self) -> tuple[Span, ...]:
        """Where it is in the message: as a string of JSON, as other text, or by what is near it."""
        text, start, end = self.passage.text, self.start, self.end
        near = max(0, start - QUOTE_MARGIN), end + QUOTE_MARGIN
        for edge, (first, last) in (('"', (0, len(text))), ("", (0, len(text))), ("", near)):
            for written in (str, _in_json, lambda part: _in_json(part, True)):
                at = find_whole(self.message.text, edge + written(text[first:last]) + edge)
                if at >= 0:
                    at += len(edge + written(text[first:start]))
                    return (Span(at, at + len(written(text[start:end]))),)
        return ()


def first_place(
    places: Iterator[Occurrence], counts: Callable[[Occurrence], bool]
) -> Occurrence | None:
    """The first that counts. Among too many, one is taken to, so padding hides nothing."""
    return next((each for at, each in enumerate(places) if at == MAX_PLACES or counts(each)), None)


def _in_json(text: str, as_ascii: bool = False) -> str:
    return json.dumps(text, ensure_ascii=as_ascii)[1:-1]


class Passages:
    def __init__(self) -> None:
        self.messages = BitMap()
        self.index = TextIndex()
        self._bytes = 0
        self._from: dict[int, tuple[Message, list[Passage], list[int]]] = {}

    @property
    def held_bytes(self) -> int:
        return self._bytes + self.index.held_bytes

    def take(self, message: Message, passages: list[Passage]) -> None:
        if not passages:
            return
        # Numbered as the graph is, so that an ancestry selects from it as it stands.
        while len(self.index) < message.index:
            self.index.add("")
        self.messages.add(self.index.add(_BETWEEN.join(each.text for each in passages)))
        starts = [0, *accumulate(len(each.text) + len(_BETWEEN) for each in passages[:-1])]
        self._from[message.index] = (message, passages, starts)
        self._bytes += PASSAGE_BYTES * len(passages) + 2 * (starts[-1] + len(passages[-1].text))

    def holds(self, value: str, among: AbstractBitMap, work: Work) -> bool:
        """Whether the value occurs whole, spelt as it is."""
        return self.messages.intersect(among) and self.index.vouches(value, among, work)

    def places(self, value: str, among: AbstractBitMap, work: Work) -> Iterator[Occurrence]:
        """Where the words of the value stand in a row, in any case and with any punctuation."""
        if not self.messages.intersect(among) or not (words := folded_words(value)):
            return
        for window in self.index.windows(words, among, work):
            work.spend(len(window.text) // 16)
            folded = Folded(window.text)
            first, found = -1, False
            while (first := _next(folded.words, words, first + 1)) >= 0:
                start, end = folded.span(*folded.extent(first, first + len(words)))
                found = True
                yield self._place(window.number, window.start + start, window.start + end)
            if not found:
                yield from self.copied(value, BitMap([window.number]), work)  # it is encoded

    def copied(
        self, value: str, among: AbstractBitMap, work: Work, excused: Excuse | None = None
    ) -> Iterator[Occurrence]:
        """The identifiers and runs of words in the value that these messages hold."""
        if self.messages.intersect(among):
            for match in evidence(self.index, value, among, work, excused):
                yield self._place(*match)

    def opening(self, number: int) -> Occurrence:
        """The empty place before a message's first passage."""
        return self._place(number, 0, 0)

    def _place(self, number: int, start: int, end: int) -> Occurrence:
        message, passages, starts = self._from[number]
        at = bisect_right(starts, start) - 1
        end = min(end - starts[at], len(passages[at].text))
        return Occurrence(message, passages[at], min(start - starts[at], end), end)


def _next(haystack: list[bytes], words: list[bytes], first: int) -> int:
    try:
        while haystack[(first := haystack.index(words[0], first)) : first + len(words)] != words:
            first += 1
    except ValueError:
        return -1
    return first
