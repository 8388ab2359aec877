"""Which blocks of text hold a key, in about ten bytes for each key and block."""

import sys
from array import array
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from pyroaring import BitMap

BLOCK_BITS = 24  # 16 million blocks: several times the largest session
KEY_MASK = (1 << 64) - (1 << BLOCK_BITS)  # a key is the other 40 bits of an entry
MAX_MEAN_BUCKET = 64  # entries; scanned by one call into C
MIN_COMMON_BLOCKS = 8  # from here on, a key's bitmaps cost less to read than its entries

_BLOCK_MASK = (1 << BLOCK_BITS) - 1


class Posting(NamedTuple):
    """Not to be changed by whoever reads it."""

    blocks: BitMap
    texts: BitMap


class Postings:
    """A hash table of packed integers, since a dict would take ten times the memory.

    A key that a lookup finds to be common moves to bitmaps, so no entry of it is read twice.
    """

    def __init__(self) -> None:
        self.text_of = array("I")
        self._buckets = [array("Q")]
        self._entries = 0
        self._common: dict[int, Posting] = {}

    def add(self, text: int, keys: Collection[int]) -> None:
        """Add the next block, which belongs to `text`. Each key is already under `KEY_MASK`."""
        block = len(self.text_of)
        self.text_of.append(text)
        self.reserve(len(keys))
        self._entries += len(keys)
        buckets, mask = self._buckets, len(self._buckets) - 1
        for key in keys:
            buckets[key >> BLOCK_BITS & mask].append(key | block)

    def reserve(self, more: int) -> None:
        """Make room, in steps of four so that an entry is seldom moved."""
        size = len(self._buckets)
        while self._entries + more > size * MAX_MEAN_BUCKET:
            size *= 4
        if size > len(self._buckets):
            buckets, mask = [array("Q") for _ in range(size)], size - 1
            for bucket in self._buckets:
                for entry in bucket:
                    buckets[entry >> BLOCK_BITS & mask].append(entry)
            self._buckets = buckets

    def get(self, key: int) -> Posting | None:
        bucket = self._buckets[key >> BLOCK_BITS & len(self._buckets) - 1]
        if len(bucket) > 4 * MAX_MEAN_BUCKET:
            self._move_common(bucket)
        if (key >> BLOCK_BITS).to_bytes(5, sys.byteorder) not in bucket.tobytes():
            return self._common.get(key)
        blocks = [entry & _BLOCK_MASK for entry in bucket if entry & KEY_MASK == key]
        if key in self._common or len(blocks) >= MIN_COMMON_BLOCKS:
            self._move_common(bucket)
            return self._common[key]
        return self._posting(blocks) if blocks else None

    def _move_common(self, bucket: "array[int]") -> None:
        by_key = defaultdict(list)
        for entry in bucket:
            by_key[entry & KEY_MASK].append(entry & _BLOCK_MASK)
        del bucket[:]
        for key, blocks in by_key.items():
            if key in self._common:
                for held, new in zip(self._common[key], self._posting(blocks), strict=True):
                    held |= new
            elif len(blocks) >= MIN_COMMON_BLOCKS:
                self._common[key] = self._posting(blocks)
            else:
                bucket.extend(key | block for block in blocks)

    def _posting(self, blocks: list[int]) -> Posting:
        return Posting(BitMap(blocks), BitMap([self.text_of[block] for block in blocks]))
