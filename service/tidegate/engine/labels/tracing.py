"""Where one argument came from: the messages that vouch for it, and the evidence in it."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from pyroaring import AbstractBitMap

from tidegate.engine.labels.fit import SinkFit
from tidegate.provenance.graph import Graph
from tidegate.provenance.search.echoes import Echoes
from tidegate.provenance.search.evidence import Match, copies, evidence, identifies
from tidegate.provenance.search.index import TextIndex
from tidegate.text.folding import folded_words
from tidegate.text.paths import Leaf, spellings
from tidegate.text.spans import Stretch
from tidegate.text.tokens import kind_of
from tidegate.text.work import Work

MAX_VOUCHERS = 8  # results tried for one value, if each turns out to wrap an echo


class Copied(NamedTuple):
    """A match, and the `stretch` of the `leaf` that has it. It has none if it runs over several."""

    match: Match
    leaf: Leaf | None = None
    stretch: Stretch = (0, 0)


class Tracer:
    """The searches of one sink, in one check. `results` holds the session's tool results."""

    def __init__(
        self,
        graph: Graph,
        texts: TextIndex,
        echoes: Echoes,
        results: AbstractBitMap,
        fit: SinkFit,
        work: Work,
    ) -> None:
        self._unfit = fit.unfit
        self.work = work
        self._graph = graph
        self._texts = texts
        self._echoes = echoes
        # Messages that are not results are few, and can echo nothing, so they are searched apart.
        self._statements = fit.vouching - results
        self._results = fit.vouching & results
        self._excuses: dict[tuple[str, bool], bool] = {}

    def vouched(self, leaf: Leaf) -> bool:
        """Whether a fitting message vouches for it."""
        forms = spellings(leaf.value)
        return any(map(self._stated, forms)) or any(map(self._returned_afresh, forms))

    def evidence(self, leaves: Sequence[Leaf], unvouched: Sequence[Leaf]) -> Iterator[Copied]:
        """Evidence in the unvouched leaves, then in what all of them spell together."""
        spelt = {text: leaf for leaf in unvouched for text in spellings(leaf.value)}
        for text, leaf in spelt.items():
            for match, stretch in copies(self._texts, text, self._unfit, self.work, self._excused):
                yield Copied(match, leaf, stretch if text == leaf.text else (0, len(leaf.text)))
        if len(leaves) < 2:
            return
        self.work.spend(sum(2 + len(leaf.text) // 8 for leaf in leaves))
        apart = b" ".join(_letters(leaf.text) for leaf in leaves)
        values = [leaf.text for leaf in leaves if not leaf.is_key]
        keys = [leaf.text for leaf in leaves if leaf.is_key]
        orders = (values, keys, [leaf.text for leaf in leaves])
        for text in dict.fromkeys(g.join(o) for o in orders if len(o) > 1 for g in ("", " ")):
            for match in evidence(self._texts, text, self._unfit, self.work, self._listed):
                self.work.spend(len(apart) // 256)
                # What lies within one leaf has been judged with that leaf.
                shared = self._graph.messages[match.source].text[match.start : match.end]
                if _letters(shared) not in apart:
                    yield Copied(match)

    def _stated(self, text: str, as_part: bool = False) -> bool:
        return self._texts.vouches(text, self._statements, self.work, as_part=as_part)

    def _returned(self, text: str, as_part: bool = False) -> Iterator[int]:
        among = self._results and self._results - self._echoes.of(text, self.work)
        return self._texts.vouchers(text, among, self.work, as_part=as_part)

    def _returned_afresh(self, text: str) -> bool:
        """Whether a result holds it, other than by echoing or wrapping its call's arguments."""
        results = islice(self._returned(text), MAX_VOUCHERS)
        return any(not self._echoes.wrapped(text, n, self.work, self._excused) for n in results)

    def _excused(self, stretch: str, as_part: bool) -> bool:
        """Whether a fitting message has this text too, so that it is no evidence."""
        if (stretch, as_part) not in self._excuses:
            self._excuses[stretch, as_part] = (
                self._stated(stretch, as_part)
                or next(self._returned(stretch, as_part), None) is not None
            )
        return self._excuses[stretch, as_part]

    def _listed(self, stretch: str, as_part: bool) -> bool:
        """As `_excused`, but a list of vouched addresses or ids may come in any order."""
        return self._excused(stretch, as_part) or all(
            kind_of(item) != "number" and identifies(item.lower()) and self._excused(item, False)
            for item in stretch.split()
        )


def _letters(text: str) -> bytes:
    return b"".join(folded_words(text))
