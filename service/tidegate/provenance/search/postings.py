"""The storage of the text index: for each key, the blocks of text that hold it.

An entry is a key and a block number in one integer. Entries lie in a few sorted levels, each
several times as long as the next, so an entry is seldom moved and a lookup is a few bisections.
"""

from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from pyroaring import AbstractBitMap, BitMap

from tidegate.provenance.search.keys import (
    BLOCK_BITS,
    COMPOUND,
    KEY_MASK,
    MULTIPLIER,
    RUN_WORDS,
    WORD,
)
from tidegate.provenance.search.sieve import Sieve

LEVEL_RATIO = 4  # higher means fewer levels to search, and more merging
MERGE_ENTRIES = 500_000  # merged in one go: a few milliseconds
MIN_COMMON_BLOCKS = 8  # from here on, a key's bitmaps are worth keeping
POSTING_BYTES = 500  # of memory, by estimate, for those bitmaps
MAX_RECENT_KEYS = 16  # a check asks about one value several times: as voucher, evidence and excuse

NumberArray = NDArray[np.uint64]
Filed = tuple[int, list[bytes]]  # a block's number, and some words of it

_BLOCK_MASK = (1 << BLOCK_BITS) - 1
_KEY_MASK, _MULTIPLIER = np.uint64(KEY_MASK), np.uint64(MULTIPLIER)


class Posting(NamedTuple):
    """The blocks and texts that hold a key, among the first `known` blocks. Read-only."""

    blocks: BitMap
    texts: BitMap
    known: int


class Postings:
    def __init__(self, text_of: "array[int]") -> None:
        """`text_of` gives each block's text. The index extends it."""
        self._text_of = text_of
        self._small: list[NumberArray] = []  # merged as they are added
        self._large: list[NumberArray] = []  # merged by `merge_slice`
        self._merging: Iterator[bool] | None = None
        self._common: dict[int, Posting] = {}
        self._recent: dict[int, Posting | None] = {}
        self._runs = Sieve()
        self._last_words = self._last_blocks = np.empty(0, np.uint64)

    def add(self, words: list[Filed], decoded: list[Filed], compounds: list[Filed]) -> None:
        """File the next blocks. Runs of `words` go on into the next block of the same text."""
        self._recent.clear()
        sums, blocks, _ = _checksums(words, WORD)
        sums = np.concatenate((self._last_words, sums))
        blocks = np.concatenate((self._last_blocks, blocks))
        self._last_words = sums[1 - RUN_WORDS :].copy()
        self._last_blocks = blocks[1 - RUN_WORDS :].copy()
        found = [*_entries(sums, blocks, np.frombuffer(self._text_of, np.uint32)[blocks])]
        if decoded:
            sums, blocks, counts = _checksums(decoded, WORD)
            found += _entries(sums, blocks, np.arange(len(counts)).repeat(counts))
        self._runs.add(np.concatenate(found[RUN_WORDS - 1 :: RUN_WORDS]))  # the longest runs
        sums, blocks, _ = _checksums(compounds, COMPOUND)
        entries = np.concatenate((*found, sums * _MULTIPLIER & _KEY_MASK | blocks))
        if len(entries):
            entries.sort()
            self._store(entries[np.concatenate(((True,), entries[1:] != entries[:-1]))])

    @property
    def unmerged(self) -> bool:
        """Whether `merge_slice` has work to do. Lookups are right meanwhile, only slower."""
        return self._merging is not None

    @property
    def held_bytes(self) -> int:
        entries = sum(level.nbytes for level in (*self._large, *self._small))
        return (
            entries + self._runs.held_bytes + POSTING_BYTES * (len(self._common) + MAX_RECENT_KEYS)
        )

    def merge_slice(self) -> None:
        if self._merging is not None and not next(self._merging, False):
            self._merging = None

    def get(self, key: int) -> Posting | None:
        if key not in self._recent:
            if len(self._recent) == MAX_RECENT_KEYS:
                self._recent.clear()
            self._recent[key] = self._read(key)
        return self._recent[key]

    def _read(self, key: int) -> Posting | None:
        held, known = self._common.get(key), len(self._text_of)
        if held is not None and held.known == known:
            return held
        blocks: list[int] = []
        for level in (*self._large, *self._small):
            entries: Sequence[int] = level.data
            first = bisect_left(entries, key | (held.known if held else 0))
            if first < len(entries) and entries[first] <= key | _BLOCK_MASK:
                last = bisect_left(entries, key + _BLOCK_MASK, first)
                blocks += map(_BLOCK_MASK.__and__, entries[first:last])
        if not (held or blocks):
            return None
        posting = Posting(*(held[:2] if held else (BitMap(), BitMap())), known)
        posting.blocks.update(blocks)
        posting.texts.update([*map(self._text_of.__getitem__, blocks)])
        if held or len(blocks) >= MIN_COMMON_BLOCKS:
            self._common[key] = posting
        return posting

    def shared_runs(self, words: list[bytes], among: AbstractBitMap) -> list[int]:
        """The places in `words` that start a run of `RUN_WORDS` which these texts may hold."""
        *_, keys = _run_keys(np.fromiter(map(crc32, words), np.uint64, len(words)) + WORD)
        if not len(places := self._runs.passes(keys)):
            return []
        keys, present = keys[places] & _KEY_MASK, np.zeros(len(places), np.bool_)
        for level in (*self._large, *self._small):
            present |= level.take(level.searchsorted(keys), mode="clip") & _KEY_MASK == keys
        places, found = places[present], keys[present].tolist()
        shared = {key for key in set(found) if (p := self.get(key)) and p.texts.intersect(among)}
        return [place for place, key in zip(places.tolist(), found, strict=True) if key in shared]

    def _store(self, entries: NumberArray) -> None:
        levels, size = [entries], len(entries)
        while self._small and len(self._small[-1]) < size * LEVEL_RATIO:
            levels.insert(0, self._small.pop())
            size += len(levels[0])
        if size < MERGE_ENTRIES:
            self._small.append(_merged(levels))
        else:
            self._large.append(_merged(levels))
            self._merging = self._merging or _merge_large(self._large)


def _merged(levels: list[NumberArray]) -> NumberArray:
    entries = np.concatenate(levels)
    entries.sort(kind="stable")  # this kind makes use of what is already in order
    return entries


def _merge_large(levels: list[NumberArray]) -> Iterator[bool]:
    """Merge neighbours of like size, a slice at each step. Levels may be appended meanwhile."""
    while alike := [
        n for n in range(len(levels) - 1) if len(levels[n]) < len(levels[n + 1]) * LEVEL_RATIO
    ]:
        pair = slice(alike[-1], alike[-1] + 2)
        rest, done = levels[pair], 0
        entries = np.empty(sum(map(len, rest)), np.uint64)
        while rest:
            limit = min(level[:MERGE_ENTRIES][-1] for level in rest)
            cuts = [(level, level.searchsorted(limit, "right")) for level in rest]
            piece = _merged([level[:cut] for level, cut in cuts])
            entries[done : done + len(piece)] = piece
            done += len(piece)
            rest = [level[cut:] for level, cut in cuts if cut < len(level)]
            yield True
        levels[pair] = [entries]


def _checksums(filed: list[Filed], kind: int) -> tuple[NumberArray, NumberArray, list[int]]:
    """The checksum and the block of each word, and how many words each item has."""
    counts = [len(words) for _, words in filed]
    every = chain.from_iterable([words for _, words in filed])
    sums = np.fromiter(map(crc32, every), np.uint64, sum(counts)) + np.uint64(kind)
    return sums, np.array([block for block, _ in filed], np.uint64).repeat(counts), counts


def _run_keys(sums: NumberArray) -> Iterator[NumberArray]:
    """The key of the run that starts at each word, for runs of one word, then two, and so on.

    The bits for the block are yet to be cleared.
    """
    yield (keys := sums * _MULTIPLIER)
    for reach in range(1, RUN_WORDS):
        yield (keys := (keys[:-1] + sums[reach:]) * _MULTIPLIER)


def _entries(
    sums: NumberArray, blocks: NumberArray, owners: NDArray[np.integer]
) -> Iterator[NumberArray]:
    """Each run of words that have one owner, filed under the block of its first word."""
    for reach, keys in enumerate(_run_keys(sums)):
        yield (keys & _KEY_MASK | blocks[: len(keys)])[owners[: len(keys)] == owners[reach:]]
