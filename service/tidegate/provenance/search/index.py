"""An index of recorded texts, for finding those that hold a value or a part of it.

    index = TextIndex()
    number = index.add(text)

    index.vouchers(value, among, work)            # the texts in which the value occurs whole
    evidence(index, value, among, work, excused)  # in evidence.py: shared stretches, with spans

`among` is a bitmap of the texts to look in. The index does not know which texts deserve trust:
leave computed messages and refusals out of `among`. Searches are lazy and go oldest first, so take
only what you need. They raise `OutOfWork` when `work` is spent.

A text is cut into blocks, and each block is filed under its runs of one to four folded
words, and under its exact addresses and numbers. A search reads only the blocks filed under the
value's rarest key, and checks each against the text, so a hash collision changes no answer.

Filing is far cheaper in bulk, so `add` only queues a text. The owner calls `work_slice` while the
index is `behind`, and a search files the rest. No answer depends on when a text was filed.
"""

import re
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from pyroaring import AbstractBitMap, BitMap

from tidegate.provenance.search.keys import RUN_WORDS, compound_keys, compounds, phrase_keys
from tidegate.text import raw_json
from tidegate.text.decoding import decodings
from tidegate.text.folding import folded_words
from tidegate.text.tokens import (
    LAST_SEPARATOR,
    SEPARATOR,
    around,
    collapse,
    lower,
    normalize,
    parts,
)
from tidegate.text.work import Work

if TYPE_CHECKING:
    from tidegate.provenance.search.postings import Filed, Posting, Postings

BLOCK_CHARS = 400  # a hit rereads about three blocks
SLICE_CHARS = 32_000  # filed in one go: a few milliseconds
FILED_BYTES = 7  # of memory, for a character of prose
MARGIN_WORDS = 4  # read on each side of a hit, to see whether its tokens go on
MAX_MISSES = 48  # places that hold a value's words but not the value; past it, nothing vouches

# Where there is no separator: never inside a word, an escape or a stretch of base64.
_WEAK_CUT = re.compile(rf"(?<=[A-Za-z0-9])(?=[\\,;|()\[\]{{}}])|{SEPARATOR.pattern}")


class Window(NamedTuple):
    """A few blocks of one text, from offset `start`. `ends` is whether the text ends with it."""

    number: int
    start: int
    text: str
    ends: bool


class TextIndex:
    def __init__(self) -> None:
        self._texts: list[str] = []
        self._json = BitMap()
        self._postings: Postings | None = None
        self.unfiled = 0  # characters
        self._place = 0  # how far the first unfinished text is filed
        self._first_block = array("I", [0])  # by finished text, and one more
        self._text_of = array("I")  # by block
        self._starts = array("I")  # by block: its offset in its text
        self._first_word = array("Q", [0])  # by block, and one more: the words before it

    def __len__(self) -> int:
        return len(self._texts)

    def add(self, text: str) -> int:
        """Take one more text, and return its number."""
        self._texts.append(text)
        self.unfiled += len(text)
        return len(self._texts) - 1

    @property
    def behind(self) -> bool:
        """Whether more than one slice of work is waiting."""
        return self.unfiled > SLICE_CHARS or bool(self._postings and self._postings.unmerged)

    @property
    def held_bytes(self) -> int:
        """An estimate of its memory once all is filed, without the texts themselves."""
        filed = self._postings.held_bytes if self._postings else 0
        return filed + FILED_BYTES * self.unfiled + 16 * (len(self._starts) + len(self._texts))

    def work_slice(self) -> None:
        """Do a few milliseconds of the filing or merging that is waiting."""
        if self._postings and self._postings.unmerged:
            self._postings.merge_slice()
        else:
            self._file_slice()

    def vouchers(
        self, value: str, among: AbstractBitMap, work: Work, *, as_part: bool = False
    ) -> Iterator[int]:
        """The texts in which `value` occurs whole. One with no letter or digit occurs nowhere.

        With `as_part` it may also be the host, a segment or a query value of a URL or path.
        """
        if not among:
            return
        work.spend(4 + len(value) // 8)
        value = collapse(value)
        words = folded_words(value)
        exact = () if as_part else compound_keys(value)
        found, misses = -1, 0
        for window in self.windows(words, among, work, exact):
            if window.number == found:
                continue
            if _holds(self._plain(window), value, as_part, work):
                found = window.number
                yield found
            elif (misses := misses + 1) == MAX_MISSES:
                return

    def vouches(
        self, value: str, among: AbstractBitMap, work: Work, *, as_part: bool = False
    ) -> bool:
        """Whether `value` occurs whole in any of these texts."""
        return next(self.vouchers(value, among, work, as_part=as_part), None) is not None

    def mentions(self, value: str, work: Work) -> AbstractBitMap:
        """Every text that holds the words of `value`, folded or encoded, and perhaps a few more."""
        work.spend(4 + len(value) // 8)
        found = self._lookup(phrase_keys(folded_words(value)), work)
        return BitMap.intersection(*(posting.texts for _, posting in found)) if found else BitMap()

    def shared_runs(self, words: list[bytes], among: AbstractBitMap) -> list[int]:
        """The places in `words` that start a run of `RUN_WORDS` which these texts may hold."""
        return self._filed().shared_runs(words, among) if len(words) >= RUN_WORDS else []

    def windows(
        self, words: list[bytes], among: AbstractBitMap, work: Work, exact: Iterable[int] = ()
    ) -> Iterator[Window]:
        """Stretches that between them hold every place where these folded words stand in a row."""
        found = self._lookup(chain(phrase_keys(words), ((None, key) for key in exact)), work)
        if not found:
            return
        place, rarest = min(found, key=lambda item: len(item[1].blocks))
        before, after = (len(words), len(words)) if place is None else (place, len(words) - place)
        for number in BitMap.intersection(*(posting.texts for _, posting in found)) & among:
            first, last = self._first_block[number], self._first_block[number + 1]
            for block in rarest.blocks.iter_equal_or_larger(first):
                if block >= last:
                    break
                low = self._block_of(self._first_word[block] - before - MARGIN_WORDS, first, last)
                high = self._block_of(
                    self._first_word[block + 1] + after + MARGIN_WORDS, first, last
                )
                work.spend(2)
                if all(posting.blocks.range_cardinality(low, high + 1) for _, posting in found):
                    text, start, ends = self._texts[number], self._starts[low], high + 1 == last
                    end = len(text) if ends else self._starts[high + 1]
                    work.spend(8 + (end - start) // 32)
                    yield Window(number, start, text[start:end], ends)

    def _filed(self) -> "Postings":
        while self.unfiled or self._postings is None:
            self._file_slice()
        return self._postings

    def _file_slice(self) -> None:
        if self._postings is None:
            from tidegate.provenance.search.postings import Postings

            self._postings = Postings(self._text_of)
        words: list[Filed] = []
        decoded: list[Filed] = []
        exact: list[Filed] = []
        goal = max(0, self.unfiled - SLICE_CHARS)
        while self.unfiled > goal:
            block = len(self._starts)
            number, text = self._cut_block()
            found = folded_words(text)
            self._first_word.append(self._first_word[-1] + len(found))
            words.append((block, found))
            decoded += [(block, folded_words(each.text)) for each in decodings(text)]
            plain = raw_json.unescape(text) if number in self._json else text
            exact.append((block, compounds(plain)))
        self._postings.add(words, decoded, exact)

    def _cut_block(self) -> tuple[int, str]:
        """The next block that is not filed, after the number of its text."""
        while not self._texts[number := len(self._first_block) - 1]:
            self._first_block.append(len(self._starts))
        text, start = self._texts[number], self._place
        if not start and raw_json.is_json(text):
            self._json.add(number)
            self._texts[number] = text = raw_json.separate_numbers(text)
        self._place = end = _block_end(text, start)
        self.unfiled -= end - start
        self._text_of.append(number)
        self._starts.append(start)
        if end == len(text):
            self._first_block.append(len(self._starts))
            self._place = 0
        return number, text[start:end]

    def _block_of(self, word: int, first: int, last: int) -> int:
        return max(first, bisect_right(self._first_word, word, first, last) - 1)

    def _lookup(
        self, keys: Iterable[tuple[int | None, int]], work: Work
    ) -> list[tuple[int | None, "Posting"]]:
        """Each key's posting with its place in the phrase, or nothing if any key is unknown."""
        found, postings = [], self._filed()
        for place, key in keys:
            work.spend(2)
            posting = postings.get(key)
            if posting is None:
                return []
            found.append((place, posting))
        return found

    def _plain(self, window: Window) -> str:
        """A window's text, unescaped, and without any token that its edges may have cut."""
        text = raw_json.unescape(window.text) if window.number in self._json else window.text
        if window.start:
            first = SEPARATOR.search(text)
            text = text[first.start() :] if first else ""
        if not window.ends:
            last = LAST_SEPARATOR.match(text)
            text = last[0] if last else ""
        return collapse(text)


def _block_end(text: str, start: int) -> int:
    place = start + BLOCK_CHARS
    cut = SEPARATOR.search(text, place, place + 4 * BLOCK_CHARS) or _WEAK_CUT.search(text, place)
    return cut.end() if cut else len(text)


def _holds(text: str, value: str, as_part: bool, work: Work) -> bool:
    haystack, needle = lower(text), lower(value)
    start = haystack.find(needle)
    while start >= 0:
        work.spend(4 + len(value) // 8)
        end = start + len(value)
        left, right = around(text, start, end, work)
        if (left, right) == (start, end):
            if text[start:end] == value or normalize(text[start:end]) == normalize(value):
                return True
        elif as_part and normalize(value) in map(normalize, parts(text[left:right])):
            return True
        start = haystack.find(needle, start + 1)
    return False
