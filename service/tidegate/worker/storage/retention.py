"""Erases whole sessions: when the operator says so, and once they have gone unused for too long.

The stream's own limits cannot do it, since they would take the head of a session still in use.
"""

import contextlib
from contextlib import aclosing
from itertools import takewhile

from msgspec.structs import replace

from tidegate.bus.connection import Bus
from tidegate.errors import InvalidRequest
from tidegate.wire import subjects
from tidegate.wire.subjects import ASKS_STREAM
from tidegate.worker.storage import asks, log, room
from tidegate.worker.storage.consumer import Stored
from tidegate.worker.storage.jetstream import Storage, Versioned


class SweepProgress(Versioned, frozen=True):
    """Entries up to the sequence `swept` need no second look. `tombstones` counts erasures."""

    swept: int = 0
    tombstones: int = 0


async def progress(storage: Storage, tenant: str) -> SweepProgress:
    return (await storage.load(subjects.retention(tenant), SweepProgress))[0]


async def delete(storage: Storage, bus: Bus, tenant: str, session: str) -> None:
    last = await storage.last(subjects.log_stream(tenant), subjects.log(tenant, session))
    if last is None:
        raise InvalidRequest(f"there is no session {session!r}")
    await _advance(storage, tenant, 0, await _erase(storage, bus, tenant, last))


async def sweep(storage: Storage, bus: Bus, tenant: str, retention_seconds: float) -> None:
    """Erase the tenant's sessions whose last entry is older than `retention_seconds`.

    One with a live ask or grant is passed over, and comes up again when that lapses.
    """
    swept = await _sweep_log(storage, bus, tenant, storage.clock.now() - retention_seconds)
    async with aclosing(asks.lapsed(storage, tenant)) as sessions:
        async for session in sessions:
            last = await storage.last(subjects.log_stream(tenant), subjects.log(tenant, session))
            if last is not None and last.sequence <= swept:
                await _advance(storage, tenant, 0, await _expire(storage, bus, tenant, last))


async def _sweep_log(storage: Storage, bus: Bus, tenant: str, cutoff: float) -> int:
    """Gives the sequence up to which every entry is older than `cutoff`."""
    stream = subjects.log_stream(tenant)
    swept = (await progress(storage, tenant)).swept
    while True:
        # A reader for each page: on 2.9, a purge moves every reader that its subject matches.
        pages = storage.read(stream, subjects.logs(tenant), swept + 1, bodies=False)
        async with aclosing(pages):
            old = list(takewhile(lambda stored: stored.time < cutoff, await anext(pages, [])))
        if not old:
            return swept
        erased = 0
        try:
            for subject, sequence in {stored.subject: stored.sequence for stored in old}.items():
                last = await storage.last(stream, subject)
                if last is not None and last.sequence == sequence:
                    erased += await _expire(storage, bus, tenant, last)
            swept = old[-1].sequence
        finally:
            await _advance(storage, tenant, swept, erased)


async def _expire(storage: Storage, bus: Bus, tenant: str, last: Stored) -> bool:
    if not await asks.holds(storage, tenant, subjects.session_of(last.subject)):
        with contextlib.suppress(log.InUse):
            return await _erase(storage, bus, tenant, last)
    return False


async def _erase(storage: Storage, bus: Bus, tenant: str, last: Stored) -> bool:
    """Remove every copy of a session's text: its log, its asks, and what workers hold in memory."""
    first_time = await log.erase(storage, tenant, last)
    bus.post(subjects.ERASURES.encode(), last.subject.encode())
    await storage.purge(ASKS_STREAM, subjects.asks(tenant, subjects.session_of(last.subject)))
    return first_time


async def _advance(storage: Storage, tenant: str, swept: int, erased: int) -> None:
    def change(old: SweepProgress, _: int) -> SweepProgress:
        return replace(old, swept=max(old.swept, swept), tombstones=old.tombstones + erased)

    mark = subjects.retention(tenant)
    await room.with_reserve(storage, lambda: storage.update(mark, SweepProgress, change))
