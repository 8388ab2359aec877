"""Erases whole sessions: when the operator says so, and once they have gone unused for too long.

The stream's own limits cannot do it, since they would take the head of a session still in use.
"""

import contextlib
from contextlib import aclosing
from itertools import takewhile

import msgspec
from msgspec.structs import replace

from tidegate.bus.connection import Bus
from tidegate.errors import InvalidRequest
from tidegate.wire import subjects
from tidegate.wire.log import FORMAT_VERSION, Entry
from tidegate.wire.subjects import ASKS_STREAM, LogPart
from tidegate.worker.storage import asks, backfill, log, registry, room
from tidegate.worker.storage.consumer import Stored
from tidegate.worker.storage.jetstream import Storage, Versioned, decode


class SweepProgress(Versioned, frozen=True):
    """Entries up to the sequence `swept` need no second look. `tombstones` counts erasures."""

    swept: int = 0
    tombstones: int = 0
    purged_again: bool = False  # on a server later than 2.9


async def progress(storage: Storage, part: LogPart) -> SweepProgress:
    return (await storage.load(subjects.retention(part), SweepProgress))[0]


async def delete(storage: Storage, bus: Bus, tenant: str, session: str) -> None:
    subject = await registry.log_subject(storage, tenant, session)
    if (last := await storage.last(stream := subjects.stream_of(subject), subject)) is None:
        raise InvalidRequest(f"there is no session {session!r}")
    try:
        erased = await _erase(storage, bus, tenant, last)
    except log.InUse:  # a busy session could win every race, so this tombstone has no fence
        tombstone = msgspec.json.encode(Entry(FORMAT_VERSION, 0, tombstone=True))
        await room.with_reserve(storage, lambda: storage.put(subject, tombstone))
        await _erase(storage, bus, tenant, await storage.last(stream, subject) or last)
        erased = True
    await _advance(storage, subjects.part_of(subject), 0, erased)


async def sweep(storage: Storage, bus: Bus, tenant: str, retention_seconds: float) -> None:
    """Erase the tenant's sessions whose last entry is older than `retention_seconds`.

    One with a live ask or grant is passed over, and comes up again when that lapses.
    """
    parts, cutoff = await registry.parts(storage, tenant), storage.clock.now() - retention_seconds
    for part in parts if storage.can_sync else ():
        await _purge_again(storage, bus, tenant, part)
    swept = {part: await _sweep_log(storage, bus, tenant, part, cutoff) for part in parts}
    async with aclosing(asks.lapsed(storage, tenant)) as sessions:
        async for session in sessions:
            part = subjects.part_for(parts, session)
            last = await storage.last(subjects.log_stream(part), subjects.log(part, session))
            if last is not None and last.sequence <= swept[part]:
                await _advance(storage, part, 0, await _expire(storage, bus, tenant, last))


async def _purge_again(storage: Storage, bus: Bus, tenant: str, part: LogPart) -> None:
    """Once for each part: a later server that encrypts a store of 2.9's undoes its purges."""
    done, stream, skip = await progress(storage, part), subjects.log_stream(part), 0
    if done.purged_again or not done.tombstones:
        return
    while names := (await storage.listing(stream, subjects.logs(part), skip))[0]:
        skip += len(names)
        for subject in names:
            if (last := await storage.last(stream, subject)) and _is_tombstone(last):
                await _erase(storage, bus, tenant, last)
    mark = subjects.retention(part)
    await storage.update(mark, SweepProgress, lambda old, _: replace(old, purged_again=True))


async def _sweep_log(storage: Storage, bus: Bus, tenant: str, part: LogPart, cutoff: float) -> int:
    """Gives the sequence up to which every entry is older than `cutoff`."""
    stream = subjects.log_stream(part)
    swept = (await progress(storage, part)).swept
    while True:
        # A reader for each page: on 2.9, a purge moves every reader that its subject matches.
        pages = storage.read(stream, subjects.logs(part), swept + 1, bodies=False)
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
            await _advance(storage, part, swept, erased)


def _is_tombstone(stored: Stored) -> bool:
    with contextlib.suppress(InvalidRequest):
        return decode(stored, Entry).tombstone
    return False


async def _expire(storage: Storage, bus: Bus, tenant: str, last: Stored) -> bool:
    if not await asks.holds(storage, tenant, subjects.session_of(last.subject)):
        with contextlib.suppress(log.InUse):
            return await _erase(storage, bus, tenant, last)
    return False


async def _erase(storage: Storage, bus: Bus, tenant: str, last: Stored) -> bool:
    """Remove every copy of a session's text: its log, its asks, and what workers hold in memory."""
    await backfill.feed_session(storage, last)
    first_time = await log.erase(storage, last)
    bus.post(subjects.ERASURES.encode(), last.subject.encode())
    await storage.purge(ASKS_STREAM, subjects.asks(tenant, subjects.session_of(last.subject)))
    return first_time


async def _advance(storage: Storage, part: LogPart, swept: int, erased: int) -> None:
    def change(old: SweepProgress, _: int) -> SweepProgress:
        return replace(old, swept=max(old.swept, swept), tombstones=old.tombstones + erased)

    mark = subjects.retention(part)
    await room.with_reserve(storage, lambda: storage.update(mark, SweepProgress, change))
