"""A compiled policy, and the cache that makes binding one again cheap."""

from collections import OrderedDict
from collections.abc import Callable, Container, Mapping
from functools import cached_property
from itertools import chain
from threading import Lock
from types import MappingProxyType
from typing import Any

from pyroaring import FrozenBitMap

from tidegate.datalog import Diagnostic, Program, ProgramError, parse
from tidegate.datalog.compiler import fill_settings
from tidegate.datalog.runtime.execution import SessionTables
from tidegate.datalog.syntax import Atom, walk
from tidegate.engine.datasets import NO_DATA, DataSets, misfit
from tidegate.engine.history import Caller, History, Query
from tidegate.engine.policy.build import build
from tidegate.engine.policy.inheriting import OwnHistory, TwofoldMonitor
from tidegate.engine.policy.monitor import Misconfigured, Monitor, Unready
from tidegate.engine.policy.reasons import Hints, PolicyOrigin
from tidegate.engine.policy.settings import misspelt_setting, setting_tests
from tidegate.engine.policy.state import Shapes, State
from tidegate.engine.policy.strict_reads.shapes import expected_shapes
from tidegate.engine.policy.terms import bad_annotations
from tidegate.errors import PolicyError
from tidegate.wire.actions import SendMessage
from tidegate.wire.base import Fact
from tidegate.wire.policies import PolicySource

MAX_CACHED_WEIGHT = 5_000_000  # about ten of the largest published policies, or 1,000 small ones
MIN_WEIGHT = 4_000  # what the prelude adds to each
BYTES_PER_WEIGHT = 33  # of memory; the most that was measured
BYTES_PER_SETTING = 600
MAX_SETTINGS_STEPS = 500_000  # for the tables that follow from a session's metadata, which it keeps
STEPS_PER_SETTING = 200  # more, for each fact of the metadata and of the policy
MAX_CACHED_SETTINGS = 16  # sets of metadata for one policy; sessions mostly share a few

Functors = Mapping[str, Callable[..., Any]]


class Policy:
    """Immutable, and shared by any number of sessions and threads. `program` is its syntax tree."""

    def __init__(
        self, program: Program, functors: Functors, coverage: bool = False, inheriting: bool = False
    ) -> None:
        self.program = program
        self._functors = dict(functors)
        self._built = build(program, functors, coverage, inheriting)
        self._hints = Hints(self._built)
        self.weight = self._built.weight
        self.size = 0  # of its sources, in characters
        self.bad_annotations = bad_annotations(program)
        self.charges = bool(self._built.budgets)  # whether it has any shared budget
        self.readings = tuple(self._built.data.readings.values())  # of data sets
        self._settings: dict[tuple[Fact, ...], tuple[SessionTables, Shapes]] = {}

    @property
    def held_bytes(self) -> int:
        """An estimate of its memory."""
        settings = BYTES_PER_SETTING * sum(map(len, tuple(self._settings)))
        return 3 * MIN_WEIGHT + BYTES_PER_WEIGHT * (self.size + self.weight) + settings

    def bind(
        self,
        history: History,
        metadata: tuple[Fact, ...],
        origin: PolicyOrigin,
        data: DataSets = NO_DATA,
        own: OwnHistory | None = None,
        ration: int = 0,
    ) -> Monitor:
        """The policy's monitor for one session. Tables that follow from `metadata` are shared.

        If the history has inherited results, `own` is the rest of it. `ration` is a `Monitor`'s.
        """
        if own is not None:
            if isinstance(inheriting := self._inheriting, str):
                return Misconfigured(inheriting, origin, "Have the policy made simpler")
            without = self.bind(own.history, metadata, origin, data, None, ration)
            whole = inheriting.bind(history, metadata, origin, data, None, ration)
            unready = (each for each in (without, whole) if type(each) is Unready)
            return next(unready, None) or TwofoldMonitor(without, whole, own, origin)
        built = self._built
        key = metadata if built.settings else ()
        shared = self._settings.get(key)
        if shared is None:
            run = State(History(), metadata, settings := SessionTables(), {})
            if mistake := misspelt_setting(self.program, metadata):
                return Misconfigured(mistake, origin, "Have the policy's metadata mended")
            facts = len(metadata) + len(self.program.rules)
            run.steps = MAX_SETTINGS_STEPS + STEPS_PER_SETTING * facts
            fill_settings(run, built.settings, built.origins)
            if len(self._settings) >= MAX_CACHED_SETTINGS:
                self._settings = {}
            shapes = expected_shapes(chain(*built.reads.values()), settings)
            shared = self._settings[key] = settings, shapes
        if self.readings:
            if mistake := misfit(self.readings, data):
                return Misconfigured(mistake, origin, "Have the operator mend the data set")
            if (tables := built.data.tables(shared[0], data)) is None:
                return Unready(self.readings)
            shared = tables, shared[1]
        return Monitor(built, self._hints, State(history, metadata, *shared), origin, ration)

    def prepare(self, metadata: tuple[Fact, ...]) -> None:
        """Do now the slow work that the first sessions to bind it would otherwise do."""
        self.bind(History(), metadata, "policy", own=OwnHistory(History()))

    def refuse_bad_facts(self) -> None:
        """Raise if a library policy would deny every action, for a setting that it cannot use."""
        if not (spans := setting_tests(self.program)):
            return
        nothing = Query(SendMessage(""), {}, (), FrozenBitMap(), Caller("", ""), 0)
        reasons = self.bind(History(), (), "policy").evaluate(nothing).reasons
        if bad := [
            Diagnostic(r.text, spans[r.rule], r.suggestion) for r in reasons if r.rule in spans
        ]:
            raise ProgramError(bad, self.program.sources)

    @cached_property
    def rules(self) -> tuple[str, ...]:
        """The `file:line` of each rule that has a body."""
        return tuple(dict.fromkeys(rule.span.place for rule in self.program.rules if rule.body))

    @cached_property
    def reads_clock(self) -> bool:
        nodes = (node for rule in self.program.rules for node in walk(*rule.body))
        return any(type(node) is Atom and node.relation == "Now" for node in nodes)

    @cached_property
    def warnings(self) -> tuple[Diagnostic, ...]:
        from tidegate.engine.policy.lints import warnings

        other = self._inheriting
        return warnings(self.program, self._built, None if isinstance(other, str) else other._built)

    def coverage(
        self, history: History, metadata: tuple[Fact, ...], query: Query, data: DataSets = NO_DATA
    ) -> set[str]:
        """The `file:line` of each rule whose body holds for this check. It is slow."""
        return self._for_coverage.bind(history, metadata, "policy", data).holding(query)

    def budget_names(
        self, history: History, metadata: tuple[Fact, ...], query: Query, data: DataSets = NO_DATA
    ) -> set[str] | None:
        """Those that `Budget` rows state for this check, or None if that cannot be told."""
        return self._for_coverage.bind(history, metadata, "policy", data).budget_names(query)

    @cached_property
    def _inheriting(self) -> "Policy | str":
        try:
            return Policy(self.program, self._functors, inheriting=True)
        except (ProgramError, RecursionError):
            return "The policy is too complex to judge what came from another session"

    @cached_property
    def _for_coverage(self) -> "Policy":
        return Policy(self.program, self._functors, coverage=True)


class _Cache:
    """The policies used most recently, up to a total size."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Any, tuple[Policy, int]] = OrderedDict()
        self._size = self._dropped = 0
        self._fresh: set[Policy] = set()  # used since the last `trim`, and so perhaps about to be
        self._lock = Lock()

    def get(self, key: Any) -> Policy | None:
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                return None
            self._entries.move_to_end(key)
            self._fresh.add(entry[0])
            return entry[0]

    def put(self, key: Any, policy: Policy, size: int) -> Policy:
        with self._lock:
            if key not in self._entries:
                self._entries[key] = policy, size
                self._size += size
                self._fresh.add(policy)
            while self._size > MAX_CACHED_WEIGHT and len(self._entries) > 1:
                self._drop(next(iter(self._entries)))
            return self._entries.get(key, (policy,))[0]

    def trim(self, in_use: Container[Policy], room: int) -> tuple[int, int]:
        """Drop unused policies beyond `room` bytes. Gives the bytes of those kept and dropped."""
        with self._lock:
            kept = 0
            for key, (policy, _) in reversed(list(self._entries.items())):
                if policy in in_use:
                    continue
                if policy in self._fresh or kept + policy.held_bytes <= room:
                    kept += policy.held_bytes
                else:
                    self._drop(key)
            self._fresh.clear()
            dropped, self._dropped = self._dropped, 0
            return kept, dropped

    def _drop(self, key: Any) -> None:
        policy, size = self._entries.pop(key)
        self._fresh.discard(policy)
        self._size -= size
        self._dropped += policy.held_bytes


_cache = _Cache()
trim_policies = _cache.trim


def compile_policy(
    source: PolicySource, functors: Functors = MappingProxyType({}), *, new: bool = False
) -> Policy:
    """Raises `PolicyError` with every independent diagnostic. Any thread may call it.

    Only a `new` one is refused for a bad id or term. One that was stored in format 1 may have
    comments that read as those. They had no effect then and have none now, and it must still open.
    """
    policy = _compiled(source, functors)
    if policy.bad_annotations and new:
        raise ProgramError(policy.bad_annotations, policy.program.sources)
    return policy


def _compiled(source: PolicySource, functors: Functors) -> Policy:
    # A cached policy holds its functors, so their ids cannot be reused meanwhile.
    names = [(name, id(call)) for name, call in functors.items()] if functors else ()
    key = source.text, source.name, *source.includes.items(), *names
    if policy := _cache.get(key):
        return policy
    try:
        policy = Policy(parse(source.text, source.name, source.includes), functors)
    except RecursionError:
        raise PolicyError("error: the policy is nested too deeply to compile") from None
    policy.refuse_bad_facts()
    policy.size = len(source.text) + sum(map(len, source.includes.values()))
    return _cache.put(key, policy, MIN_WEIGHT + policy.size + policy.weight)
