"""Which results may only be repeating what their own call put in."""

import re
from collections.abc import Collection

from pyroaring import AbstractBitMap, BitMap

from tidegate.provenance.evidence import Excuse, evidence
from tidegate.provenance.index import TextIndex
from tidegate.provenance.values import leaves, spellings
from tidegate.provenance.work import Work

_NUMERIC = re.compile(r"[-+]?\d[\d,]{0,18}(?:\.\d{1,15})?")


class Echoes:
    """An index of calls' arguments, numbered as their results are."""

    def __init__(self) -> None:
        self._arguments = TextIndex()

    def add(self, number: int, arguments: object, confirmed: Collection[str] = ()) -> None:
        """Note the parsed arguments behind result `number`, but for the `confirmed` ones."""
        while len(self._arguments) < number:
            self._arguments.add("")
        found = [
            leaf
            for leaf in leaves(arguments, keys=True)
            if leaf.is_key or not (leaf.path and leaf.path[0] in confirmed)
        ]
        texts = [leaf.text for leaf in found if not leaf.is_key]
        # A tool may join its arguments, or print a number its own way.
        forms = [*texts, "".join(texts)] if len(texts) > 1 else [*texts]
        forms += (leaf.text for leaf in found if leaf.is_key)
        for text in filter(_NUMERIC.fullmatch, texts):
            forms += spellings(float(text.replace(",", "")))
        self._arguments.add("\n".join(forms))

    def of(self, value: str, work: Work) -> AbstractBitMap:
        """The results whose arguments held `value` in any spelling. It errs toward too many."""
        return self._arguments.mentions(value, work)

    def wrapped(self, value: str, result: int, work: Work, excused: Excuse) -> bool:
        """Whether `value` holds evidence from the arguments behind this result."""
        return any(evidence(self._arguments, value, BitMap([result]), work, excused))
