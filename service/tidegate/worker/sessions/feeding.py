"""Feeds what this worker has just logged, and tells the tenant's home which entries those were.

Nothing is tried twice. Whatever the home does not hear of, its `Gapfiller` feeds from the log.
"""

import asyncio
import contextlib
from collections import defaultdict
from dataclasses import dataclass, field
from operator import attrgetter
from time import monotonic

import msgspec

from tidegate.bus.connection import Bus
from tidegate.errors import TidegateError
from tidegate.wire import subjects
from tidegate.wire.base import Tolerant
from tidegate.wire.feed import FeedRow
from tidegate.wire.log import Event
from tidegate.worker.membership import Membership
from tidegate.worker.sessions.tenants import CachedSession
from tidegate.worker.storage import feed
from tidegate.worker.storage.feed_rows import add_rows
from tidegate.worker.storage.jetstream import Storage
from tidegate.worker.tasks import Tasks

GATHER_SECONDS = 1.0  # a reader pays more for a message than for a row
GATHER_EVENTS = 3_000  # encoding the rows of more at once would hold up checks


class Fed(Tolerant, frozen=True):
    """The log entries whose rows are in the feed, if they have any: their sequences, by part."""

    tenant: str
    sequences: dict[str, list[int]]


def tell_home(bus: Bus, membership: Membership, fed: Fed) -> None:
    """Even with no sequences, it makes the home look at the tenant's log."""
    if len(body := msgspec.json.encode(fed)) <= bus.max_body:
        bus.post(subjects.worker_feed(membership.home(fed.tenant, "")).encode(), body)


@dataclass(slots=True)
class _Gathered:
    reconnects: int
    events: int = 0
    rows: list[FeedRow] = field(default_factory=list)
    # By the log's subject without its last token.
    sequences: dict[bytes, list[int]] = field(default_factory=lambda: defaultdict(list))
    closed: asyncio.Event = field(default_factory=asyncio.Event)


class Feeder:
    """It holds no row for longer than `feed.HOLD_SECONDS` and one request, which bounds it."""

    def __init__(self, bus: Bus, storage: Storage, membership: Membership, tasks: Tasks) -> None:
        self._bus = bus
        self._storage = storage
        self._stats = storage.bus.stats
        self._membership = membership
        self._tasks = tasks
        self._open: dict[str, _Gathered] = {}
        self._sending: set[asyncio.Task[None]] = set()

    def add(self, cached: CachedSession, events: list[Event]) -> None:
        """Take the session's latest entry, which the log has acknowledged."""
        tenant, session = cached.tenant.name, cached.state
        gathered = self._open.get(tenant) or self._begin(tenant)
        add_rows(gathered.rows, session.id, session.opened.entity if session.opened else "", events)
        gathered.sequences[cached.subject.rpartition(b".")[0]].append(cached.sequence)
        gathered.events += len(events)
        if gathered.events >= GATHER_EVENTS:
            self._close(tenant, gathered)

    def doubt(self, tenant: str) -> None:
        """An append has failed, and yet may be in the log."""
        if tenant not in self._open:
            self._begin(tenant)

    async def flush(self) -> None:
        for tenant, gathered in list(self._open.items()):
            self._close(tenant, gathered)
        await asyncio.gather(*self._sending, return_exceptions=True)

    def _begin(self, tenant: str) -> _Gathered:
        gathered = self._open[tenant] = _Gathered(self._stats["reconnects"])
        task = self._tasks.spawn(self._send(tenant, gathered))
        self._sending.add(task)
        task.add_done_callback(self._sending.discard)
        return gathered

    def _close(self, tenant: str, gathered: _Gathered) -> None:
        if not gathered.closed.is_set():
            del self._open[tenant]
            gathered.closed.set()

    async def _send(self, tenant: str, gathered: _Gathered) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(gathered.closed.wait(), GATHER_SECONDS)
        self._close(tenant, gathered)
        fed = Fed(tenant, {})
        with contextlib.suppress(TidegateError):  # the home will meet it too, and report it
            # From the deciding, since a pause can come before the acknowledgement is read.
            now = self._storage.clock.now()
            held = now - min(map(attrgetter("time"), gathered.rows), default=now)
            await feed.publish(self._storage, tenant, gathered.rows, monotonic() - held)
            # A server that lost data uses its sequences again.
            if gathered.reconnects == self._stats["reconnects"]:
                for prefix, sequences in gathered.sequences.items():
                    fed.sequences[subjects.part_of(prefix.decode())] = sequences
        tell_home(self._bus, self._membership, fed)
