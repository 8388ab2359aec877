"""A Bloom filter with one hash: it rules out most keys that were never added.

Bisecting a large level misses the processor's cache at nearly every step, and a value in prose has
a key for each of its words.
"""

import numpy as np
from numpy.typing import NDArray

from tidegate.provenance.search.keys import BLOCK_BITS

MIN_BITS_A_KEY = 12  # with this, about a quarter of unknown keys pass at 10 MB of text


class Sieve:
    def __init__(self) -> None:
        self._bytes = np.zeros(64, np.uint8)
        self._keys = 0

    @property
    def held_bytes(self) -> int:
        return len(self._bytes)

    def add(self, keys: NDArray[np.uint64]) -> None:
        self._keys += len(keys)
        while self._keys * MIN_BITS_A_KEY > len(self._bytes) * 8:
            # Wherever an earlier key now falls, a copy of its bit is there.
            self._bytes = np.tile(self._bytes, 4)
        np.bitwise_or.at(self._bytes, *self._locate(keys))

    def passes(self, keys: NDArray[np.uint64]) -> NDArray[np.intp]:
        """The places of the keys that may have been added."""
        places, bits = self._locate(keys)
        return (self._bytes[places] & bits).nonzero()[0]

    def _locate(self, keys: NDArray[np.uint64]) -> tuple[NDArray[np.intp], NDArray[np.uint8]]:
        places = (keys >> BLOCK_BITS).astype(np.intp) & len(self._bytes) - 1
        return places, np.uint8(1) << (keys >> 61).astype(np.uint8)
