"""What a worker holds in memory for each tenant and for each session."""

import asyncio
import contextlib
import logging
from collections import deque
from time import monotonic

from msgspec import Struct, field

from tidegate.client.loading import load_policy
from tidegate.engine.budgets import Releases
from tidegate.engine.datasets import DataSets
from tidegate.engine.history import Caller
from tidegate.engine.policy import Functors, Policy, compile_policy
from tidegate.engine.sealing import Secrecy
from tidegate.engine.session import SessionState
from tidegate.engine.tenant import Revision, Tenant
from tidegate.errors import InvalidRequest, PolicyError, TidegateError, Unavailable
from tidegate.wire import subjects
from tidegate.wire.policies import PolicySource
from tidegate.wire.results import Failure, Result
from tidegate.wire.rollouts import Published
from tidegate.worker.sessions.batches import Job
from tidegate.worker.sessions.candidates import CandidateLoader
from tidegate.worker.sessions.data import TenantData
from tidegate.worker.settings import WorkerSettings
from tidegate.worker.storage import registry, retention
from tidegate.worker.storage.jetstream import Storage, budgets_settings, log_settings
from tidegate.worker.storage.log import KnownLog

MAX_LOADS = 16  # at once for one tenant: enough to hide the round trips, and each holds a page

# Python cannot say what an object graph holds at any bearable cost. These were fitted to the
# resident memory of workers, and err on the high side.
TENANT_BYTES = 8_192
ENTRY_BYTES = 400  # for a principal, or a fact of a policy's metadata
SESSION_BYTES = 8_192
OPERATION_BYTES = 700
BYTES_PER_BYTE = 2

_log = logging.getLogger("tidegate.worker")


class Weight(Struct, frozen=True):
    """A session's memory when it had this `size`: its own bytes, and the policies it shares."""

    size: int = 0
    held: int = SESSION_BYTES
    policies: tuple[Policy, ...] = ()


class CachedSession(KnownLog, eq=False, kw_only=True):
    """A session in memory, which is only a cache of its log, and the requests that wait for it.

    While `busy`, it is in its tenant's `ready` queue, or one append or task has it. Its state may
    then hold events that are not in the log yet, whose results wait in `decided`.
    """

    tenant: "TenantState"
    state: SessionState
    reconnects: int  # the storage connection's count, when this was last compared with the log
    queue: list[Job] = field(default_factory=list)
    decided: list[tuple[Job, Result | Failure]] = field(default_factory=list)
    busy: bool = False
    used: float = 0.0  # when its latest request came
    home: str = ""  # the worker that should serve it, as of the membership's `home_epoch`
    home_epoch: int = 0
    policy_epoch: int = 0  # the tenant's, when its policies last caught up with this history
    asked: bool = False  # whether the index of asks may list one of its checks
    asks_changed: bool = False  # whether `decided` changes that index
    releases: Releases = field(default_factory=list)  # for the ledgers, once `decided` is logged
    retries: int = 0  # failed tries in a row
    weight: Weight = Weight()

    def weigh(self, slack: int = 0) -> Weight:
        """Estimate again if its size has changed by more than `slack` bytes."""
        session = self.state
        if abs(session.size - self.weight.size) > slack and session.opened is not None:
            held = SESSION_BYTES + OPERATION_BYTES * session.operations
            held += BYTES_PER_BYTE * session.size
            monitors = session.decider.held_bytes
            if held + monitors > self.tenant.memory_bytes:  # or a shadow could get it refused
                session.decider.shed()
                monitors = session.decider.held_bytes
            self.weight = Weight(session.size, held + monitors, session.decider.policies)
        return self.weight

    def reset(self) -> None:
        """Empty the session for a reload. Results that the log has not confirmed are dropped."""
        for job, _ in self.decided:
            job.lift_bar()
        self.queue[:0] = (job for job, _ in self.decided)
        self.decided, self.releases = [], []
        self.state = SessionState(self.tenant.engine, self.state.id)
        self.weight = Weight()
        self.sequence = self.first_sequence = self.number = self.position = self.policy_epoch = 0
        del self.positions[:]


class TenantState:
    """One tenant's configuration, sessions in memory, and use of this worker."""

    def __init__(
        self, name: str, storage: Storage, settings: WorkerSettings, functors: Functors
    ) -> None:
        self.name = name
        self.parts: list[subjects.LogPart] = []  # of its log, known before any caller is
        self.engine = Tenant(name, functors=functors, limits=settings.limits, ledgers=None)
        self.data = TenantData(name, storage, self._use_data)
        self.candidates = CandidateLoader(self.engine, self.data, self._revision)
        self.memory_bytes = settings.memory_bytes
        self.engine.ask_seconds = settings.ask_seconds
        self.engine.secrecy = Secrecy.of(storage.digest_key, name, settings.secrets)
        self.callers: dict[str, Caller] = {}
        self.readmitted: dict[str, registry.Readmission] = {}
        self.policy_epoch = 1  # changes with the floor, the named policies and the data sets
        self.confirmed = float("-inf")  # when the last good read of the configuration began
        self.broken = ""  # why no check can be decided, if none can
        self.sessions: dict[str, CachedSession] = {}
        self.ready: deque[CachedSession] = deque()  # those that wait for the scheduler
        self.loads = asyncio.Semaphore(MAX_LOADS)
        # Emptied every second, so that what it lists is still in the compiler's own cache.
        self.known_policies: dict[object, PolicySource | Failure] = {}
        self.pending = self.pending_bytes = self.operations = self.counted = 0
        self.stored_bytes = self.stored_sessions = self.replicas = self._feed_bytes = 0
        self.measured = float("-inf")  # when the latest look at its streams began
        self.byte_limit = settings.tenant_bytes  # or less, under a limit on a stream
        self.rate = 0.0  # operations a second, smoothed, for `tidegate status`
        self.active = 0.0  # when its latest request came
        self.scheduled = False  # whether it has a turn coming
        self._storage = storage
        self._settings = settings
        self._configuration: registry.Configuration | None = None
        self._safe_parts: list[subjects.LogPart] = []  # whose streams were last found fit for use
        self._allowance = 1.0  # seconds of its rate that it may use at once
        self.confirming = asyncio.Lock()
        self._compiling = asyncio.Lock()
        self._failed: tuple[float, Failure] | None = None

    @property
    def policies(self) -> tuple[Policy, ...]:
        return tuple(revision.policy for revision in self._revisions)

    @property
    def held_bytes(self) -> int:
        """An estimate of its memory, without its sessions and policies."""
        entries = len(self.callers) + sum(len(revision.metadata) for revision in self._revisions)
        return TENANT_BYTES + ENTRY_BYTES * entries + self.data.held_bytes

    @property
    def _revisions(self) -> list[Revision]:
        tried = (candidate.revision for candidate in self.engine.candidates.values())
        return [*filter(None, (self.engine.floor, *self.engine.named.values(), *tried))]

    def within_rate(self, now: float) -> bool:
        """Whether the tenant has any of its rate left, after refilling it up to `now`."""
        self._allowance = min(1.0, self._allowance + now - self.active)
        self.active = now
        return self._allowance > 0

    def charge(self, operations: int, seconds: float = 0.0) -> None:
        self._allowance -= operations / self._settings.tenant_rate + seconds

    async def confirm(self, since: float) -> None:
        """Read the stored configuration, unless that was last done at `since` or later."""
        async with self.confirming:
            if self.confirmed >= since:
                return
            if self._failed is not None and self._failed[0] >= since:
                raise self._failed[1].exception()  # or each waiter would time out in turn
            began = monotonic()
            try:
                await self._read()
            except TidegateError as error:
                self._failed = monotonic(), Failure.of(error)
                raise
            self.confirmed, self._failed = began, None

    async def admit(self, principal: str, now: float) -> None:
        """Raise unless the principal is listed, reading the list again if it seems not to be."""
        known = principal in self.callers and self._failed is None
        await self.confirm(now - registry.CONFIRM_SECONDS if known else now)
        if principal not in self.callers:
            raise InvalidRequest(self.not_listed(principal))

    @property
    def store_full(self) -> str:
        """Why nothing can be appended for any tenant, if nothing can."""
        return self._storage.full

    def not_listed(self, principal: str) -> str:
        return f"the operator has not listed {principal!r} as a principal of tenant {self.name!r}"

    async def measure(self, parts: list[subjects.LogPart], *, feed: bool = True) -> None:
        """Learn what the log holds, and that its streams are still safe to use."""
        storage, replicas = self._storage, self._settings.replicas
        self.measured = monotonic()
        if feed:
            with contextlib.suppress(Unavailable):
                found = await storage.describe(subjects.feed_stream(self.name))
                self._feed_bytes = found.state.bytes if found else 0
        try:
            looks = (storage.ensure(log_settings(part), replicas, create=False) for part in parts)
            streams = await asyncio.gather(*looks)
            # A tenant from before shared budgets has none until `init apply`.
            if budgets := await storage.describe(subjects.budgets_stream(self.name)):
                budgets = await storage.ensure(budgets_settings(self.name), replicas, create=False)
        except InvalidRequest:
            self._safe_parts = []
            raise
        sweeps = await asyncio.gather(*(retention.progress(storage, part) for part in parts))
        self.replicas = min(stream.replicas for stream in streams)
        self.stored_bytes = sum(stream.state.bytes for stream in (*streams, budgets) if stream)
        self.stored_bytes += self._feed_bytes
        logs = sum(stream.state.num_subjects for stream in streams)
        self.stored_sessions = logs - sum(sweep.tombstones for sweep in sweeps)
        room = min(stream.room for stream in streams)  # one session could put it all in one
        self.byte_limit = min(self._settings.tenant_bytes, self.stored_bytes + room)
        self._safe_parts = parts

    async def compiled(self, source: PolicySource) -> PolicySource:
        """The source with its includes, compiled off the loop, one at a time for each tenant."""

        def build() -> PolicySource:
            whole = load_policy(source)
            compile_policy(whole, self.engine.functors)
            return whole

        key = policy_key(source)
        known = self.known_policies
        if key not in known:
            async with self._compiling:
                if key not in known:
                    try:
                        known[key] = await asyncio.to_thread(build)
                    except TidegateError as error:
                        known[key] = Failure.of(error)
        found = known[key]
        if isinstance(found, Failure):
            raise found.exception()
        return found

    async def _read(self) -> None:
        configuration, sequence = await registry.read(self._storage, self.name)
        parts = subjects.parts(self.name, configuration.log_streams)
        # Later looks are in the background, so that a stream with no leader stalls only its own.
        if sequence and parts != self._safe_parts:
            await self.measure(parts, feed=False)  # checks wait for this, and never for the feed
        if configuration != self._configuration:  # a restored server uses its sequences again
            await self._follow(configuration, parts)
        await self.candidates.load()

    async def _follow(
        self, configuration: registry.Configuration, parts: list[subjects.LogPart]
    ) -> None:
        floor = await self._revision(configuration.floor) if configuration.floor else None
        named = {name: await self._revision(item) for name, item in configuration.named.items()}
        self.broken = ""
        if configuration.floor and floor is None:
            self.broken = "this worker cannot compile the floor: does it lack a functor?"
        self.engine.floor = floor
        # The engine denies every call of a session whose named policy is missing.
        self.engine.named = {name: revision for name, revision in named.items() if revision}
        self.parts = parts
        self.callers = {p: Caller(self.name, p, roles) for p, roles in configuration.roles.items()}
        self.readmitted = configuration.readmitted
        self.data.follow(configuration.data)
        self.candidates.follow(configuration)
        self._configuration = configuration

    def _use_data(self, data: DataSets) -> None:
        self.engine.data = data
        self.policy_epoch += 1

    async def _revision(self, published: Published) -> Revision | None:
        # Sessions compare revisions by identity, so an unchanged one must stay the same object.
        for held in self._revisions:
            if held.id == published.revision:
                return held
        stored = await registry.read_revision(self._storage, self.name, published.revision)
        try:
            functors = self.engine.functors
            return await asyncio.to_thread(Revision.of, stored.source, stored.metadata, functors)
        except PolicyError:
            _log.error("cannot compile", extra={"tenant": self.name, "revision": stored.id})
            return None


def policy_key(source: PolicySource) -> tuple[object, ...]:
    return source.text, source.name, *source.includes.items()
