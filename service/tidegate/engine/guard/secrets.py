"""The keys, tokens and passwords in results, and whether an argument holds one."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from pyroaring import AbstractBitMap, BitMap

from tidegate.engine.guard.english.results import MIN_SECRET_CHARACTERS, secret_sorts
from tidegate.text.decoding import decodings
from tidegate.text.folding import folded_words
from tidegate.text.work import Work

PIECE = 10  # letters and digits of a secret that give it away, however they are spaced
MAX_FILED = 120  # of one secret; a private key is known by its start and its end

_DIGIT = re.compile(rb"\d")


class Secrets:
    def __init__(self) -> None:
        self.messages = BitMap()
        self.withheld = BitMap()  # those with a secret of which only a digest is kept
        self._pieces: dict[bytes, dict[str, BitMap]] = defaultdict(dict)  # then by sort
        self._sizes: set[int] = set()

    def take(self, number: int, secrets: Iterable[tuple[str, str]]) -> None:
        for name, secret in secrets:
            letters = b"".join(folded_words(secret))
            if len(letters) < MIN_SECRET_CHARACTERS:
                continue
            self.messages.add(number)
            size = min(PIECE, len(letters))
            self._sizes.add(size)
            for part in {letters[:MAX_FILED], letters[-MAX_FILED:], letters[:MAX_FILED][::-1]}:
                for piece in _pieces(part, size):
                    # Letters alone may be a word that the secret only holds: `production-7f3a`.
                    if _DIGIT.search(piece) or not _DIGIT.search(letters):
                        self._pieces[piece].setdefault(secret_sorts(name)[0], BitMap()).add(number)

    def source(
        self, text: str, sorts: Collection[str], among: AbstractBitMap, work: Work
    ) -> int | None:
        """The oldest of these messages with a secret that the text holds, even encoded."""
        for form in (text, *(each.text for each in decodings(text, thorough=True))):
            letters = b"".join(folded_words(form))
            work.spend(1 + len(letters) * len(self._sizes) // 16)
            for size in sorted(self._sizes):
                for piece in filter(self._pieces.__contains__, _pieces(letters, size)):
                    filed = (at for sort, at in self._pieces[piece].items() if sort in sorts)
                    if held := BitMap().union(*filed) & among:
                        return held.min()
        return None


def _pieces(letters: bytes, size: int) -> Iterator[bytes]:
    return (letters[at : at + size] for at in range(len(letters) - size + 1))
