"""Rebuilds a session from its log, in slices short enough that other sessions do not notice."""

import asyncio
from contextlib import aclosing, suppress
from time import monotonic

from tidegate.errors import Unavailable
from tidegate.wire import subjects
from tidegate.wire.log import Entry
from tidegate.wire.operations import Open
from tidegate.worker.sessions.scheduler import TURN_SECONDS, is_long
from tidegate.worker.sessions.tenants import CachedSession
from tidegate.worker.storage import log
from tidegate.worker.storage.consumer import Stored
from tidegate.worker.storage.jetstream import Storage, decode

STALL_SECONDS = 30.0  # a reload keeps its progress through an election or a restart of the server
RETRY_SECONDS = 0.2
# A session whose reload took most of a caller's time counts as in use for this long, so that it is
# in memory for the next try. Otherwise one that is over the budget for memory might never answer.
KEPT_SECONDS = 60.0


class Reloader:
    """Runs every reload of a worker."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._processor = asyncio.Lock()  # all reloads together take one turn in each round
        self._thread = asyncio.Lock()  # and one thread, for what would not fit in a turn
        self._until = 0.0

    async def reload(self, cached: CachedSession, last: Stored | None) -> None:
        """Read into an empty session, given its subject's last message."""
        if last is None:
            return
        newest = decode(last, Entry)
        if newest.tombstone:
            raise log.erased(cached.state.id)
        if newest.number == 1:
            await self._restore(cached, last, newest)
            return
        began = monotonic()
        async with cached.tenant.loads:
            await self._read_until(cached, last)
        now = monotonic()
        erased = cached.used == float("-inf")
        if not erased and any(job.is_late(now + (now - began)) for job in cached.queue):
            cached.used = now + KEPT_SECONDS

    async def _read_until(self, cached: CachedSession, last: Stored) -> None:
        """A read that breaks or stops short goes on from where it got to."""
        stream, advanced = subjects.stream_of(last.subject), monotonic()
        while True:
            reached, why = cached.sequence, "JetStream gave only part of the session's log"
            try:
                if reached and not cached.ends_at(
                    await self._storage.first(stream, last.subject, reached)
                ):
                    break
                entries = log.entries(self._storage, stream, last.subject, reached, cached.number)
                async with aclosing(entries):
                    async for stored, entry in entries:
                        await self._restore(cached, stored, entry)
            except Unavailable as error:
                why = str(error)
            if cached.sequence >= last.sequence:
                return
            if cached.sequence > reached:
                advanced = monotonic()
            elif not reached or monotonic() - advanced > STALL_SECONDS:
                raise Unavailable(why)
            elif await self._has_lost(stream, last):
                break
        raise Unavailable("the session's log changed while it was being read")

    async def _has_lost(self, stream: str, last: Stored) -> bool:
        """Pause, and say whether the log is now known to end short of `last`."""
        await asyncio.sleep(RETRY_SECONDS)
        with suppress(Unavailable):
            return await self._storage.first(stream, last.subject, last.sequence) is None
        return False

    async def _restore(self, cached: CachedSession, stored: Stored, entry: Entry) -> None:
        size = len(stored.data) // max(1, len(entry.events))
        for event in entry.events:
            operation = event.operation
            if type(operation) is Open and operation.policy is not None:
                await cached.tenant.compiled(operation.policy)
            if monotonic() >= self._until:
                async with self._processor:
                    await asyncio.sleep(0)
                    self._until = monotonic() + TURN_SECONDS
            if is_long(cached.state, operation, size):
                async with self._thread:
                    await asyncio.to_thread(cached.state.restore, event)
            else:
                cached.state.restore(event)
            if event.decision is not None and event.decision.verdict == "ask":
                cached.asked = True
        cached.advance(stored.sequence, log.position_of(entry.number, stored.data))
