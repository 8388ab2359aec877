"""Judges each sink of an action, by the table of rules in docs/labels.md."""

import re
from collections.abc import Iterator
from itertools import chain, islice

from msgspec.structs import replace
from pyroaring import BitMap

from tidegate.engine.guard.english.failures import reads_as_failure
from tidegate.engine.history import FLOW_VIOLATION, Findings, Query
from tidegate.engine.labels import reasons
from tidegate.engine.labels.fit import LabelTable, SinkFit, outside
from tidegate.engine.labels.reasons import Place
from tidegate.engine.labels.tracing import Copied, Tracer
from tidegate.engine.messages import lost_a_secret
from tidegate.engine.origins import tightened
from tidegate.engine.protection import Protection
from tidegate.provenance.graph import Graph, Message
from tidegate.provenance.search.echoes import Echoes
from tidegate.provenance.search.evidence import merge
from tidegate.provenance.search.index import TextIndex
from tidegate.text.json import parse_arguments
from tidegate.text.paths import Leaf, leaves
from tidegate.text.work import OutOfWork, Work
from tidegate.wire.actions import SEAL, HttpRequest, SendMessage
from tidegate.wire.base import Fact
from tidegate.wire.decision import Reason
from tidegate.wire.labels import FlowDetail, MessageLabel, Sink, Sinks
from tidegate.wire.operations import Check, Record

MAX_ARGUMENTS = 1_000  # each is a sink; no tool has so many
MAX_MATCHES = 16  # for one argument: one denies it, and the rest only help a person to see why
MAX_NAMED = 4  # messages named in one sink's ask
MAX_REASONS = 64  # in one decision, the gravest first

# Too short to be evidence, so it can pass for a declared name where no schema was given.
_PLAIN_NAME = re.compile(r"[A-Za-z]{1,23}(?:[_-][A-Za-z]{1,16}){0,2}_?\d?").fullmatch


class LabelProtection(Protection):
    """Judges each check that has sinks. Messages from before it was made have no label."""

    relation = FLOW_VIOLATION

    def __init__(self, graph: Graph, index: TextIndex) -> None:
        self._graph = graph
        self._index = index
        self._table = LabelTable()
        self._echoes = Echoes()
        self._withheld = BitMap()  # the messages that have lost a secret from their text
        self._taken = 0

    def record(self, message: Message, operation: Record) -> None:
        self._take_unlabelled(message.index)
        self._take(message, operation.label)
        self._taken += 1
        if message.tool is not None and operation.label is not None:
            confirms = operation.label.confirms
            # Chat transcripts cannot flag a failed call, and a failure must confirm nothing.
            if confirms and (message.failed or reads_as_failure(message.text)):
                confirms = ()
            known = not (message.sealed and SEAL in message.args)
            self._echoes.add(message.index, _parsed(message.args), confirms, known)

    def label_of(self, index: int) -> MessageLabel | None:
        return self._table.labels.get(index)

    def held_bytes(self) -> int:
        return self._index.held_bytes + self._echoes.arguments.held_bytes + self._table.held_bytes

    def lagging(self) -> TextIndex | None:
        """The index of calls' arguments, if it is behind."""
        return self._echoes.arguments if self._echoes.arguments.behind else None

    def inspect(self, check: Check, query: Query) -> Findings | None:
        if (sinks := check.sinks) is None:
            return None
        self._take_unlabelled(len(self._graph.messages))
        if sinks.problem or len(query.arguments) > MAX_ARGUMENTS:
            problem = sinks.problem or f"A call has at most {MAX_ARGUMENTS} arguments"
            return Findings((Reason("block", problem, "labels", rule="refused"),), complete=False)
        work, complete = Work(), True
        fits: dict[Sink, SinkFit] = {}
        found: list[Reason] = []
        unnamed: list[Fact] = []
        for place, data in _places(query, sinks):
            if not place.sink.source:
                found.append(reasons.closed(place))
                continue
            if place.sink not in fits:
                fits[place.sink] = self._table.fit(place.sink, query.ancestry)
            if not (fit := fits[place.sink]).unfit:
                continue
            tracer = Tracer(self._graph, self._index, self._echoes, self._table.results, fit, work)
            matches: list[Copied] = []
            values = list(data or ()) if self._withheld.intersect(fit.unfit) else []
            try:
                if data is not None and _trace(iter(values) if values else data, tracer, matches):
                    continue
                complete = complete and len(matches) < MAX_MATCHES
                if values and not matches and self._may_copy_a_secret(values, fit, work):
                    complete = False
                    found.append(reasons.untraced(place, "may copy a secret that is not kept"))
            except OutOfWork:
                complete = False
                found += () if matches else (reasons.untraced(place),)
            if matches:
                found += self._copied(place, matches)
            else:
                found += self._shaped(place, fit, sinks, unnamed)
        found.sort(key=lambda reason: (reason.kind != "block", reason.judgeable))
        rows = dict.fromkeys(chain(*map(_rows, found), unnamed))
        return Findings(tuple(found[:MAX_REASONS]), tuple(rows), complete)

    def _may_copy_a_secret(self, values: list[Leaf], fit: SinkFit, work: Work) -> bool:
        lost, among = self._graph.lost, self._withheld & fit.unfit
        assert lost is not None
        text = "\n".join(each.text for each in values)
        return lost.unsearchable.intersect(among) or lost.source(text, among, work) is not None

    def _copied(self, place: Place, matches: list[Copied]) -> Iterator[Reason]:
        """A block for each message that does not fit the sink, and whose text the data holds."""
        for index, spans in merge(each.match for each in matches).items():
            named = index in self._table.labels
            reason = reasons.copied(place, *self._about(index, place), spans, named)
            copied = (each for each in matches if each.match.source == index)
            yield replace(reason, spans=reasons.in_argument(place, copied))

    def _shaped(
        self, place: Place, fit: SinkFit, sinks: Sinks, rows: list[Fact]
    ) -> Iterator[Reason]:
        """Asks for the messages that do not fit, and that the data might paraphrase."""
        unfit = fit.unfit - self._table.background
        hidden = unfit & fit.hidden
        # A sink that accepts what the model composes minds only who may see it.
        composes = sinks.assistant_source and not outside(sinks.assistant_source, place.sink.source)
        others = () if composes else unfit - hidden
        if (hidden if composes else unfit).intersect(fit.untrusted):
            # Policies must learn of it, though the few messages that are named may not show it.
            rows.append((place.param or "", "integrity", "influence"))
        # The oldest are named, so that an approval outlasts later turns.
        for index in islice(chain(hidden, others), MAX_NAMED):
            yield reasons.shaped(place, *self._about(index, place), index in self._table.labels)

    def _about(self, index: int, place: Place) -> tuple[Message, FlowDetail]:
        return self._graph.messages[index], self._table.detail(index, place.sink)

    def _take_unlabelled(self, end: int) -> None:
        """Catch up on the messages that were recorded before the session had labels."""
        for message in self._graph.messages[self._taken : end]:
            self._take(message, tightened(message, None))
        self._taken = end

    def _take(self, message: Message, label: MessageLabel | None) -> None:
        self._table.add(message, label)
        if lost_a_secret(message) and (label or message.role != "llm"):
            self._withheld.add(message.index)


def _trace(data: Iterator[Leaf], tracer: Tracer, matches: list[Copied]) -> bool:
    """Whether the argument is vouched for. Evidence goes into `matches` as it is found."""
    found = []
    for leaf in data:
        tracer.work.spend(8)
        found.append(leaf)
    unvouched = [leaf for leaf in found if not tracer.vouched(leaf)]
    for match in tracer.evidence(found, unvouched):
        matches.append(match)
        if len(matches) == MAX_MATCHES:
            break
    return not (matches or unvouched)


def _places(query: Query, sinks: Sinks) -> Iterator[tuple[Place, Iterator[Leaf] | None]]:
    """Each sink, with the leaves that flow into it. None flow into the choice of a tool."""
    action, arguments = query.action, query.arguments
    if type(action) is SendMessage:
        yield Place("The message", None, sinks.requires), leaves(action.contents)
        return
    if type(action) is HttpRequest:
        parts = {"url": action.url, "body": action.body, "headers": _parsed(action.headers)}
        arguments = {name: value for name, value in parts.items() if value}
    yield Place("The choice of this call", None, sinks.requires), None
    params, keys = sinks.params or {}, frozenset(sinks.keys or ())
    for name, value in arguments.items():
        declared = name in params or (_PLAIN_NAME(name) if sinks.keys is None else name in keys)
        sink = params.get(name, sinks.requires)
        if not declared:
            data = chain([Leaf((name,), name, True)], _data(value, keys))
            yield Place("An undeclared argument", name, sink), data
        else:
            empty = name in sinks.optional and value in (None, "", [], {})
            yield (
                Place(f"The argument `{name}`", name, sink),
                iter(()) if empty else _data(value, keys),
            )


def _data(value: object, declared: frozenset[str]) -> Iterator[Leaf]:
    """The values and keys that the model chose, which the schema's own names are not."""
    for leaf in leaves(value, keys=True):
        # Strict schemas have a model write null for each declared field that it leaves out.
        if not ((leaf.is_key or leaf.value is None) and leaf.path and leaf.path[-1] in declared):
            yield leaf


def _parsed(text: str) -> object:
    try:
        return parse_arguments(text)
    except ValueError:
        return text


def _rows(reason: Reason) -> Iterator[Fact]:
    """`FlowViolation`'s sink, kind and proof."""
    flow, sink = reason.flow, reason.param or ""
    traced = reason.rule != "untraced"
    if flow is not None and (flow.integrity or reason.rule in ("closed", "untraced")):
        yield sink, "integrity", reason.rule
    if flow is not None and (flow.confidentiality or not traced):
        yield sink, "confidentiality", reason.rule
