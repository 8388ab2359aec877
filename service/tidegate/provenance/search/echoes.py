"""Finds tool results that may only repeat their own call's arguments, and so prove nothing."""

import re
from collections.abc import Collection
from itertools import islice

from pyroaring import AbstractBitMap, BitMap

from tidegate.provenance.search.evidence import Excuse, evidence
from tidegate.provenance.search.index import TextIndex
from tidegate.text.paths import leaves, spellings
from tidegate.text.work import Work

MAX_LEAVES = 10_000  # of one call; past it, its result is taken to echo everything

_NUMERIC = re.compile(r"[-+]?\d[\d,]{0,18}(?:\.\d{1,15})?")


class Echoes:
    """An index of each call's arguments, under the number of the message that is its result."""

    def __init__(self) -> None:
        self.arguments = TextIndex()
        self._unread = BitMap()

    def add(
        self, number: int, arguments: object, confirmed: Collection[str] = (), known: bool = True
    ) -> None:
        """Index the parsed arguments of result `number`, except the `confirmed` ones.

        Unless all of them are `known`, the result is taken to echo everything.
        """
        while len(self.arguments) < number:
            self.arguments.add("")
        every = list(islice(leaves(arguments, keys=True), MAX_LEAVES + 1))
        if len(every) > MAX_LEAVES or not known:
            self._unread.add(self.arguments.add(""))
            return
        found = [
            leaf for leaf in every if leaf.is_key or not (leaf.path and leaf.path[0] in confirmed)
        ]
        texts = [leaf.text for leaf in found if not leaf.is_key]
        # A tool may join its arguments, or print a number its own way.
        forms = [*texts, "".join(texts)] if len(texts) > 1 else [*texts]
        forms += (leaf.text for leaf in found if leaf.is_key)
        for text in filter(_NUMERIC.fullmatch, texts):
            forms += spellings((float if "." in text else int)(text.replace(",", "")))
        self.arguments.add("\n".join(forms))

    def of(self, value: str, work: Work) -> AbstractBitMap:
        """The results whose arguments held `value` in any spelling. It errs toward too many."""
        return self.arguments.mentions(value, work) | self._unread

    def wrapped(self, value: str, result: int, work: Work, excused: Excuse) -> bool:
        """Whether a part of `value` was copied from the arguments of this result's call."""
        return any(evidence(self.arguments, value, BitMap([result]), work, excused))
