"""Finds the secrets that sealing took out of messages, by keyed digests of their pieces.

The pieces do not overlap and their digests are short, so that even with the key they cannot be
guessed one by one and put together.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from hashlib import blake2b

from pyroaring import AbstractBitMap, BitMap

from tidegate.text.decoding import decodings
from tidegate.text.folding import folded_words
from tidegate.text.work import Work

PIECE = 10  # letters and digits, so any 19 in a row give a secret away
MIN_PIECE = 6  # a shorter one turns up in honest text by chance
MAX_LETTERS = 120  # from each end of a secret
MAX_WORDS = 32  # of a secret such as a list of cookies, that are also looked for alone
DIGEST_BYTES = 4


class LostSecrets:
    """A message is `unsearchable` if a secret of its is too short, or the key was another."""

    def __init__(self, key: bytes) -> None:
        self.unsearchable = BitMap()
        self._hash = blake2b(key=key, digest_size=DIGEST_BYTES, person=b"pieces")
        self._messages: dict[str, BitMap] = defaultdict(BitMap)
        self._sizes: set[int] = set()

    def digests(self, secrets: list[str]) -> set[str]:
        """What the log keeps of a message's secrets. The digest of nothing tells the key."""
        if not secrets or any(len(_letters(each)) < MIN_PIECE for each in secrets):
            return set()
        words = (w for each in secrets for w in each.split()[:MAX_WORDS] if not w.isalpha())
        pieces = (piece for each in (*secrets, *words) for piece in _pieces(_letters(each)))
        return set(map(self._digest, (b"", *pieces)))

    def take(self, number: int, digests: Iterable[str]) -> None:
        pieces = {each for each in digests if ":" in each}
        if self._digest(b"") not in pieces:
            self.unsearchable.add(number)
            return
        for each in pieces - {self._digest(b"")}:
            self._messages[each].add(number)
            self._sizes.add(int(each.partition(":")[0]))

    def source(self, text: str, among: AbstractBitMap, work: Work) -> int | None:
        """One of these messages whose secret the text holds, however spaced, or encoded."""
        for form in (text, *(each.text for each in decodings(text, thorough=True))):
            letters = _letters(form)
            work.spend(1 + len(letters) * len(self._sizes) // 4)
            for size in sorted(self._sizes):
                for at in range(len(letters) - size + 1):
                    filed = self._messages.get(self._digest(letters[at : at + size]))
                    if filed and filed.intersect(among):
                        return (filed & among).min()
        return None

    def _digest(self, piece: bytes) -> str:
        digest = self._hash.copy()
        digest.update(piece)
        return f"{len(piece)}:{digest.hexdigest()}"


def _letters(text: str) -> bytes:
    return b"".join(folded_words(text))


def _pieces(letters: bytes) -> Iterator[bytes]:
    """Backwards as well. A short rest is left out, but for the only piece of a short secret."""
    size = max(MIN_PIECE, min(PIECE, len(letters)))
    for part in (letters[:MAX_LETTERS], letters[-MAX_LETTERS:]):
        for at in range(0, len(part) - size + 1, size):
            yield from (part[at : at + size], part[at : at + size][::-1])
