"""Which texts a value, or a stretch of it, came from.

    index = TextIndex(graph)      # follows a graph's messages: text n is message n
    index = TextIndex()           # or any list of texts, through `add`

    index.vouchers(value, among, work)            # the texts in which the value occurs whole
    evidence(index, value, among, work, excused)  # in evidence.py: shared stretches, with spans

`among` is a bitmap of the texts to look in. The index does not know which texts deserve trust:
leave computed messages and refusals out of `among`. Searches are lazy and go oldest first, so take
only what you need. They raise `OutOfWork` when `work` is spent.

A text is cut into blocks, and each block is filed under its runs of one to four folded
words, and under its exact addresses and numbers. A search reads only the blocks filed under the
value's rarest key, and checks each against the text, so a hash collision changes no answer.
"""

import re
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import chain, filterfalse
from typing import NamedTuple
from zlib import crc32

from pyroaring import AbstractBitMap, BitMap

from tidegate.provenance import jsontext
from tidegate.provenance.decoding import decodings
from tidegate.provenance.folding import Folded
from tidegate.provenance.graph import Graph
from tidegate.provenance.postings import KEY_MASK, Posting, Postings
from tidegate.provenance.tokens import (
    LAST_SEPARATOR,
    SEPARATOR,
    around,
    collapse,
    lower,
    normalize,
    parts,
    token_texts,
)
from tidegate.provenance.work import Work

BLOCK_CHARS = 400  # a hit rereads about three blocks
RUN_WORDS = 4  # the longest run that has a key of its own
MARGIN_WORDS = 4  # read on each side of a hit, to see whether its tokens go on
MAX_KEYS = 12  # of one phrase; more would not narrow the search further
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
    def __init__(self, graph: Graph | None = None) -> None:
        self._graph = graph
        self._texts: list[str] = []
        self._json = BitMap()
        self._postings = Postings()
        self._first_block = array("I", [0])  # by text, and one more
        self._starts = array("I")  # by block: its offset in its text
        self._first_word = array("Q", [0])  # by block, and one more: the words before it

    def __len__(self) -> int:
        return len(self._texts)

    def catch_up(self) -> None:
        """Index the messages that the graph has gained since the last call."""
        assert self._graph is not None
        for message in self._graph.messages[len(self._texts) :]:
            self.add("" if message.refusal else message.text)

    def add(self, text: str) -> int:
        """Index one more text, and return its number."""
        number = len(self._texts)
        if is_json := jsontext.is_json(text):
            self._json.add(number)
            text = jsontext.separate_numbers(text)
        self._texts.append(text)
        self._postings.reserve(len(text) // 2)
        following: list[int] = []
        starts = _cuts(text)
        blocks = []
        # Backwards, so that each block knows the words with which its last runs go on.
        for start, end in reversed(list(zip(starts, [*starts[1:], len(text)], strict=False))):
            block = text[start:end]
            words = list(map(crc32, Folded(block).words))
            keys = _all_keys(words, following)
            following = (words[:RUN_WORDS] + following)[: RUN_WORDS - 1]
            keys += _token_keys(jsontext.unescape(block) if is_json else block)
            for decoded in decodings(block):
                keys += _all_keys(list(map(crc32, Folded(decoded.text).words)), [])
            blocks.append((len(words), array("Q", {key & KEY_MASK for key in keys})))
        self._starts.extend(starts)
        for count, distinct in reversed(blocks):
            self._postings.add(number, distinct)
            self._first_word.append(self._first_word[-1] + count)
        self._first_block.append(len(self._starts))
        return number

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
        words = Folded(value).words
        exact = [] if as_part else _token_keys(value[:BLOCK_CHARS].rpartition(" ")[0] or value)
        found, misses = -1, 0
        for window in self.windows(words, among, work, exact[:MAX_KEYS]):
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
        found = self._lookup(_phrase_keys(Folded(value).words), work)
        return BitMap.intersection(*(posting.texts for _, posting in found)) if found else BitMap()

    def shared_runs(self, words: list[bytes], among: AbstractBitMap) -> list[bool]:
        """For each run of `RUN_WORDS` in `words`, whether one of these texts may hold it."""
        keys = _run_keys(list(map(crc32, words)), RUN_WORDS)
        postings = map(self._postings.get, [key & KEY_MASK for key in keys])
        return [posting is not None and posting.texts.intersect(among) for posting in postings]

    def windows(
        self, words: list[bytes], among: AbstractBitMap, work: Work, exact: Iterable[int] = ()
    ) -> Iterator[Window]:
        """Stretches that between them hold every place where these folded words stand in a row."""
        found = self._lookup([*_phrase_keys(words), *((None, key) for key in exact)], work)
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

    def _block_of(self, word: int, first: int, last: int) -> int:
        return max(first, bisect_right(self._first_word, word, first, last) - 1)

    def _lookup(
        self, keys: Iterable[tuple[int | None, int]], work: Work
    ) -> list[tuple[int | None, Posting]]:
        """Each key's posting with its place in the phrase, or nothing if any key is unknown."""
        found = []
        for place, key in keys:
            work.spend(2)
            posting = self._postings.get(key & KEY_MASK)
            if posting is None:
                return []
            found.append((place, posting))
        return found

    def _plain(self, window: Window) -> str:
        """A window as it reads, less any token that its edges may have cut."""
        text = jsontext.unescape(window.text) if window.number in self._json else window.text
        if window.start:
            first = SEPARATOR.search(text)
            text = text[first.start() :] if first else ""
        if not window.ends:
            last = LAST_SEPARATOR.match(text)
            text = last[0] if last else ""
        return collapse(text)


def _cuts(text: str) -> list[int]:
    """Where each block starts."""
    starts, place = [], 0
    while place < len(text):
        starts.append(place)
        place += BLOCK_CHARS
        cut = SEPARATOR.search(text, place, place + 4 * BLOCK_CHARS) or _WEAK_CUT.search(
            text, place
        )
        place = cut.end() if cut else len(text)
    return starts


def _run_keys(words: list[int], length: int) -> Iterable[int]:
    # The hash of a tuple of integers, unlike that of text, is the same in every process.
    return map(hash, zip(*[words[skip:] for skip in range(length)], strict=False))


def _all_keys(words: list[int], following: list[int]) -> list[int]:
    runs = (_run_keys(words + following[: n - 1], n) for n in range(1, RUN_WORDS + 1))
    return list(chain.from_iterable(runs))


def _phrase_keys(words: list[bytes]) -> list[tuple[int | None, int]]:
    """Keys that every occurrence of the words is filed under, each with its place in them."""
    if not words:
        return []
    length = min(len(words), RUN_WORDS)
    last = len(words) - length
    places = [*range(0, last, last // MAX_KEYS + 1), last]
    return [(place, hash(tuple(map(crc32, words[place : place + length])))) for place in places]


def _token_keys(text: str) -> list[int]:
    """Keys for the tokens that are more than letters: they tell `500` from a piece of `1,500`."""
    chunks = lower(text if text.isascii() else collapse(text)).split()
    found = token_texts(" ".join(filterfalse(str.isalpha, chunks)))
    return [
        hash((crc32(token.encode(errors="replace")), 0, 0))
        for token in dict.fromkeys(found)
        if token.isdigit() or (len(token) > 1 and not token.isalpha())
    ]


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
