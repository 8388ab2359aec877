"""Keeps whole the feeds of the tenants whose home is this worker.

A look notes where the log ends, waits for the workers' word of what they have fed, feeds the rest
from the log, and stores how far it has got. Word that is lost or late costs repeats, never a row.
"""

import asyncio
import logging
from collections import defaultdict
from dataclasses import dataclass, field
from math import inf
from time import monotonic

import msgspec
from msgspec.structs import replace

from tidegate.bus.connection import Bus
from tidegate.errors import TidegateError, Unavailable
from tidegate.wire import subjects
from tidegate.wire.subjects import LogPart
from tidegate.worker.membership import Membership
from tidegate.worker.sessions.feeding import GATHER_SECONDS, Fed, tell_home
from tidegate.worker.settings import WorkerSettings
from tidegate.worker.storage import backfill, registry
from tidegate.worker.storage.backfill import Backfill, FeedProgress, StreamMark
from tidegate.worker.storage.jetstream import Storage, feed_settings
from tidegate.worker.storage.scanning import held_at
from tidegate.worker.tasks import Tasks

WORD_SECONDS = GATHER_SECONDS + 1.0  # from an append until the home has heard that it was fed
BUSY_SECONDS = 5.0  # between looks at a tenant in use
IDLE_SECONDS = 60.0  # and at the others, unless a worker has come or gone
MAX_AT_WORK = 4  # tenants at once: each may hold a page of the log
MAX_FED = 500_000  # sequences remembered for one tenant, which only a long backfill reaches

_log = logging.getLogger("tidegate.worker")


@dataclass
class _Watched:
    fed: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))  # by part
    next_look: float | None = -inf  # None while one is under way
    due: bool = True
    trouble: str = ""

    def distrust(self) -> None:
        for sequences in self.fed.values():
            sequences.clear()


class Gapfiller:
    """Call `start`, and then `tick` every second."""

    def __init__(
        self,
        bus: Bus,
        storage: Storage,
        membership: Membership,
        tasks: Tasks,
        settings: WorkerSettings,
    ) -> None:
        self._bus = bus
        self._storage = storage
        self._settings = settings
        self._membership = membership
        self._tasks = tasks
        self._watched: dict[str, _Watched] = defaultdict(_Watched)
        self._at_work = asyncio.Semaphore(MAX_AT_WORK)
        self._epoch, self._listed = 0, -inf

    async def start(self) -> None:
        others = self._storage.bus.on_reconnect

        def on_reconnect() -> None:  # a server that lost data uses its sequences again
            others()
            self._listed = -inf
            for watched in self._watched.values():
                watched.distrust()

        self._storage.bus.on_reconnect = on_reconnect
        await self._bus.listen(subjects.worker_feed(self._membership.id), self._on_fed)

    async def tick(self) -> None:
        membership, now = self._membership, monotonic()
        if (epoch := membership.epoch) != self._epoch or now - self._listed > IDLE_SECONDS:
            for tenant in await registry.tenant_names(self._storage):
                if tenant in self._watched or membership.home(tenant, "") == membership.id:
                    self._watched[tenant].due = True
            self._epoch, self._listed = epoch, now
        for tenant, watched in list(self._watched.items()):
            if not watched.due or watched.next_look is None or watched.next_look > now:
                continue
            if membership.home(tenant, "") == membership.id:
                watched.due, watched.next_look = False, None
                self._tasks.spawn(self._look_or_report(tenant, watched))
            else:  # its home may not know that it was ever away, as after a pause
                del self._watched[tenant]
                tell_home(self._bus, membership, Fed(tenant, {}))

    def _on_fed(self, _subject: bytes, _reply: bytes, _header: bytes, body: bytes) -> None:
        word = msgspec.json.decode(body, type=Fed)
        watched = self._watched[word.tenant]
        watched.due = True
        if sum(map(len, watched.fed.values())) < MAX_FED:
            for part, sequences in word.sequences.items():
                watched.fed[part].update(sequences)

    async def _look_or_report(self, tenant: str, watched: _Watched) -> None:
        began = monotonic()
        try:
            await self._look(tenant, watched)
            watched.trouble = ""
        except TidegateError as error:
            if str(error) != watched.trouble:
                _log.warning("the feed is behind: %s", error, extra={"tenant": tenant})
            watched.due, watched.trouble = True, str(error)
        finally:
            watched.next_look = began + BUSY_SECONDS

    async def _look(self, tenant: str, watched: _Watched) -> None:
        storage, reconnects = self._storage, self._storage.bus.stats["reconnects"]
        async with self._at_work:
            stored, version = await backfill.progress(storage, tenant)
            parts = await registry.parts(storage, tenant)
            ends = {part: await self._end_of(subjects.log_stream(part)) for part in parts}
            known = await self._still_true(tenant, stored, ends)
        if known != stored:
            watched.distrust()
        elif all(known.reached(part) == end.sequence for part, end in ends.items()):
            return
        await asyncio.sleep(WORD_SECONDS)

        async def save() -> None:
            nonlocal version
            end = await self._end_of(subjects.feed_stream(tenant))
            if reconnects != storage.bus.stats["reconnects"]:
                raise Unavailable("the connection to NATS was lost")
            if not await backfill.save(storage, tenant, replace(known, feed=end), version):
                raise Unavailable("another worker has taken it over")
            version = (await backfill.progress(storage, tenant))[1]

        for part, end in ends.items():
            filling = Backfill(storage, subjects.logs(part), watched.fed[part])
            reached = known.reached(part)
            while reached < end.sequence:
                async with self._at_work:
                    reached = await filling.step(reached, end.sequence)
                known.parts[part] = replace(end, sequence=reached)
                if reached < end.sequence:
                    await save()
        await save()
        for part, end in ends.items():
            watched.fed[part] = set(filter(end.sequence.__lt__, watched.fed[part]))

    async def _still_true(
        self, tenant: str, stored: FeedProgress, ends: dict[LogPart, StreamMark]
    ) -> FeedProgress:
        """The progress, less what a stream has lost since. It also keeps the feed's settings."""
        storage, settings = self._storage, self._settings
        stream = await storage.ensure(feed_settings(tenant), settings.replicas, create=False)
        await storage.limit_age(stream, settings.feed_seconds)
        last = StreamMark(stream.state.last_seq, stream.state.last_time)
        if await self._surviving(subjects.feed_stream(tenant), stored.feed, last) != stored.feed:
            return FeedProgress(stored.version)
        parts = {
            str(part): await self._surviving(subjects.log_stream(part), stored.parts[part], end)
            for part, end in ends.items()
            if part in stored.parts
        }
        return replace(stored, parts=parts)

    async def _surviving(self, stream: str, mark: StreamMark, end: StreamMark) -> StreamMark:
        if mark == end or not mark.sequence:
            return mark
        held = await held_at(self._storage, stream, mark.time, min(mark.sequence, end.sequence))
        return replace(mark, sequence=held)

    async def _end_of(self, stream: str) -> StreamMark:
        if (info := await self._storage.describe(stream)) is None:
            raise Unavailable(f"the stream {stream} is missing: run `tidegate init apply`")
        return StreamMark(info.state.last_seq, info.state.last_time)
