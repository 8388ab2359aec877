"""Which messages fit a sink, in time that depends on the sink and not on the history."""

from collections import defaultdict
from typing import NamedTuple

from pyroaring import AbstractBitMap, BitMap

from tidegate.provenance.graph import Message
from tidegate.wire.labels import EVERY_TAG, FlowDetail, MessageLabel, Sink, Tags

UNLABELLED = MessageLabel(source=(EVERY_TAG,), visibility=())

_NOTHING = BitMap()

ENTRY_BYTES = 400  # of memory, by estimate, for a label or a tag


class SinkFit(NamedTuple):
    """A call's ancestry, sorted by how each message fits one sink.

    `untrusted` messages fail on integrity, `hidden` ones on confidentiality, and `unfit` is both
    sets. The `vouching` ones fit and were not computed; they are listed only if some are unfit.
    """

    unfit: AbstractBitMap
    untrusted: AbstractBitMap
    hidden: AbstractBitMap
    vouching: AbstractBitMap


class LabelTable:
    """The messages' labels, indexed by tag.

    A computed message is left out unless it was given a label, since what it was computed from is
    in every ancestry that holds it. A label on one can only add a restriction.
    """

    def __init__(self) -> None:
        self.labels: dict[int, MessageLabel] = {}
        self.background = BitMap()
        self.results = BitMap()
        self._sources = BitMap()
        self._originals = BitMap()
        self._visible_to: dict[str, BitMap] = defaultdict(BitMap)
        self._from: dict[frozenset[str], BitMap] = {frozenset(): BitMap()}
        # Each set of sources is filed under one of its tags: a sink that accepts it lists that too.
        self._filed: dict[str, list[frozenset[str]]] = defaultdict(list)

    @property
    def held_bytes(self) -> int:
        return ENTRY_BYTES * (len(self.labels) + len(self._visible_to) + 2 * len(self._from))

    def add(self, message: Message, label: MessageLabel | None) -> None:
        if message.refusal or message.inherited or (message.computed and label is None):
            return
        index = message.index
        self._sources.add(index)
        if not message.computed:
            self._originals.add(index)
        if message.tool is not None:
            self.results.add(index)
        if (message.role == "system" and message.tool is None) or (label and label.background):
            self.background.add(index)
        if label is None:
            return
        self.labels[index] = label
        for tag in label.visibility:
            self._visible_to[tag].add(index)
        source = frozenset(label.source)
        if source not in self._from:
            self._from[source] = BitMap()
            self._filed[min(label.source, key=lambda tag: len(self._filed[tag]))].append(source)
        self._from[source].add(index)

    def fit(self, sink: Sink, ancestry: AbstractBitMap) -> SinkFit:
        if EVERY_TAG in sink.source and not sink.visibility:  # the usual `requires`: all fit
            return SinkFit(_NOTHING, _NOTHING, _NOTHING, _NOTHING)
        sources = ancestry & self._sources
        seen = sources
        for tag in sink.visibility:
            seen = seen & self._visible_to.get(tag, _NOTHING)
        hidden = sources - seen - self._visible_to.get(EVERY_TAG, _NOTHING)
        untrusted: AbstractBitMap = _NOTHING
        if EVERY_TAG not in sink.source:
            accepted = frozenset(sink.source)
            sets = [s for tag in accepted for s in self._filed.get(tag, ()) if s <= accepted]
            trusted = BitMap.union(self._from[frozenset()], *map(self._from.__getitem__, sets))
            untrusted = sources - trusted
        unfit = untrusted | hidden if untrusted else hidden
        return SinkFit(unfit, untrusted, hidden, (sources & self._originals) - unfit)

    def detail(self, index: int, sink: Sink) -> FlowDetail:
        """The tags by which one message fails to fit the sink."""
        label = self.labels.get(index, UNLABELLED)
        return FlowDetail(
            label.source,
            label.visibility,
            sink.source,
            sink.visibility,
            integrity=outside(label.source, sink.source),
            confidentiality=outside(sink.visibility, label.visibility),
        )


def outside(tags: Tags, allowed: Tags) -> Tags:
    """The tags that keep `tags` from being a subset of `allowed`."""
    return () if EVERY_TAG in allowed else tuple(sorted(set(tags).difference(allowed)))
