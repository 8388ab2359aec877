"""What the guard keeps about a session, and the view of it that one check has."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

from msgspec.structs import replace
from pyroaring import AbstractBitMap, BitMap

from tidegate.engine.guard.arguments import Parts
from tidegate.engine.guard.contracts import GuardedTool
from tidegate.engine.guard.english import verbs
from tidegate.engine.guard.identities import Identities
from tidegate.engine.guard.outside import Outside
from tidegate.engine.guard.passages import MAX_PLACES, Occurrence, Passages
from tidegate.engine.guard.reasons import reason, shortened
from tidegate.engine.guard.secrets import Secrets
from tidegate.engine.guard.task import Task
from tidegate.provenance.graph import Graph
from tidegate.text.paths import Path
from tidegate.text.spans import find_whole
from tidegate.text.work import Work
from tidegate.wire.decision import Evidence, Reason, Span

EMPTY_BYTES = 12_000
FILED_BYTES = 450  # for a key and its bitmap


@dataclass(slots=True)
class Knowledge:
    graph: Graph
    task: Task
    identities: Identities = field(default_factory=Identities)
    outside: Outside = field(default_factory=Outside)
    secrets: Secrets = field(default_factory=Secrets)
    removed: Passages = field(default_factory=Passages)
    writes: BitMap = field(default_factory=BitMap)  # their results
    awaiting_code: BitMap = field(default_factory=BitMap)  # those that ask for a one-time code

    @property
    def passages(self) -> tuple[Passages, ...]:
        return (*self.outside.everything, self.task.firm.texts, self.task.loose.texts, self.removed)

    def suspect(self, among: AbstractBitMap) -> Occurrence | None:
        """What to show for outside text at large: the newest injection, or else the newest text."""
        latest = self.outside.latest(among)
        if latest and (injected := self.removed.messages & among):
            return self.removed.opening(injected.max()).whole()
        return latest

    @property
    def held_bytes(self) -> int:
        """An estimate of its memory, which goes by what was filed far more than by the text."""
        task, identities = self.task, self.identities
        parts = (
            task,
            task.asked,
            task.firm,
            task.loose,
            identities,
            identities.parties,
            self.secrets,
        )
        tables = (each for part in parts for each in vars(part).values())
        filed = sum(len(table) for table in tables if isinstance(table, dict | set))
        return EMPTY_BYTES + FILED_BYTES * filed + sum(each.held_bytes for each in self.passages)


@dataclass(slots=True)
class GuardCase:
    """One thing that a call does. `among` is its ancestry, `exposed` if that has outside text."""

    known: Knowledge
    among: AbstractBitMap
    work: Work
    exposed: bool
    tool: GuardedTool
    arguments: dict[str, Any]
    parts: Parts
    written: dict[Path, str] = field(default_factory=dict)  # each argument, as the call has it
    script: Path = ()  # the argument that this is a step of

    def ask(
        self,
        rule: str,
        path: Path = (),
        value: str = "",
        source: Evidence | None = None,
        start: int = 0,
        *,
        judgeable: bool = False,
        target: str = "",
    ) -> Reason:
        """Its span is where the value stands in the argument, which may hold more, as a list does.

        A step of a script is shown as that script, since its tool is only a likeness.
        """
        name = shortened(self.written.get(self.script, self.tool.name))
        text = self.written.get(path := path or self.script, value)
        start = find_whole(text, value, start) if value else -1
        found = reason(rule, name, path, value, source, start, judgeable=judgeable, target=target)
        return replace(found, spans=(Span(0, len(text)),) if text else ()) if start < 0 else found

    def user_gave(self, value: str, kind: str, firmly: bool = False) -> bool:
        task = self.known.task
        return task.vouches(value, kind, self.tool.name, self.among, self.work, firmly)

    def trusts(self, value: str, kind: str) -> bool:
        """Whether a provider or the user vouches for the value."""
        provided = self.known.identities.holds("identity", value, kind, self.among)
        return provided or self.user_gave(value, kind)

    def user_said(self, stretch: str, as_part: bool = False) -> bool:
        turns, said = self.known.task.turns & self.among, self.known.task.loose.texts
        return said.messages.intersect(turns) and said.index.vouches(
            stretch, turns, self.work, as_part=as_part
        )

    def is_unled(self, result: int) -> bool:
        """Whether no outside text came before this result, to have had a say in its call."""
        outside = self.known.outside.messages & self.among
        return not outside or outside.min() >= result

    def places(self, value: str) -> Iterator[Occurrence]:
        """Where the value shows up in what was read."""
        for passages in self.known.outside.everything:
            yield from passages.places(value, self.among, self.work)

    def records_with(self, word: str, value: str, kind: str) -> set[bool]:
        """For each record with the word in a name or a short field, whether it is this object's.

        Only its siblings are compared: the records of its kind in the result that first held it.
        """
        identities, outside = self.known.identities, self.known.outside
        first = identities.first_holder(value, kind, self.among)
        if first is None or verbs.thing(word.lower()) in self.tool.deed.things:
            return set()
        result = BitMap([first])
        found = (each.places(word, result, self.work) for each in (outside.fields, outside.titles))

        def is_sibling(record: frozenset[str]) -> bool:
            return any(identities.holds("identity", each, kind, result) for each in record)

        passages = (place.passage for place in islice(chain(*found), MAX_PLACES))
        records = (next(filter(is_sibling, (each.record, each.outer)), None) for each in passages)
        return {value in record for record in records if record}

    def source(self, value: str) -> Evidence | None:
        """Where the value, or else a part of it, was read."""
        found = next(self.places(value), None)
        for passages in self.known.outside.everything:
            found = found or next(passages.copied(value, self.among, self.work), None)
        return found.evidence() if found else None

    def was_removed(self, value: str) -> bool:
        """Whether what the sanitizer took out may be where a value came from."""
        removed, among, work = self.known.removed, self.among, self.work
        return any(removed.places(value, among, work)) or any(removed.copied(value, among, work))
