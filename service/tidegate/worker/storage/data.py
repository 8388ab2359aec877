"""Data sets in the state stream: a version's chunks, and a record that says that they are whole.

A version is in force only once the tenant's configuration names it, so no check can see an upload
that was cut short. A version's name is a hash of its content, so writing it again changes nothing.
"""

from collections import defaultdict
from contextlib import aclosing, suppress

import msgspec

from tidegate.errors import InvalidRequest
from tidegate.wire import subjects
from tidegate.wire.data import DataInfo
from tidegate.wire.log import FORMAT_VERSION, Entry
from tidegate.wire.subjects import STATE_STREAM
from tidegate.worker.storage import registry
from tidegate.worker.storage.consumer import Stored
from tidegate.worker.storage.jetstream import Storage, StoreFull, Versioned, decode

GRACE_SECONDS = 3_600.0  # far longer than an upload, or a decision on its way to the log
MAX_OLD_BYTES = 16 * 2**30  # of a tenant's old versions; one endless session would keep them all

_RECORD = "record"


class _DataRecord(Versioned, frozen=True):
    """It is written again as the version leaves force, so no later decision can have read it."""

    info: DataInfo


class _OldestEntry(Versioned, frozen=True):
    """The log holds only tombstones before this sequence."""

    sequence: int = 0


async def write_chunk(
    storage: Storage, tenant: str, version: str, number: int, text: bytes
) -> None:
    await storage.put(subjects.data_part(tenant, version, str(number)), text)


async def read_chunk(storage: Storage, tenant: str, version: str, number: int) -> bytes:
    stored = await storage.last(STATE_STREAM, subjects.data_part(tenant, version, str(number)))
    if stored is None:
        raise InvalidRequest(f"chunk {number} of the data version {version} is not stored")
    return stored.data


async def write_info(storage: Storage, tenant: str, info: DataInfo) -> None:
    record = msgspec.json.encode(_DataRecord(FORMAT_VERSION, info))
    await storage.put(subjects.data_part(tenant, info.version, _RECORD), record)


async def read_info(storage: Storage, tenant: str, version: str) -> DataInfo | None:
    stored = await storage.last(STATE_STREAM, subjects.data_part(tenant, version, _RECORD))
    return decode(stored, _DataRecord).info if stored else None


async def sweep(storage: Storage, tenant: str, retention_seconds: float) -> None:
    """Erase abandoned uploads, and versions that left force before any stored session began."""
    parts: dict[str, list[Stored]] = defaultdict(list)
    if not await storage.first(STATE_STREAM, subjects.data_part(tenant)):
        return
    pages = storage.read(STATE_STREAM, subjects.data_part(tenant), 1, bodies=False)
    async with aclosing(pages):
        async for page in pages:
            for stored in page:
                parts[stored.subject.split(".")[-2]].append(stored)
    in_force = {info.version for info in (await registry.read(storage, tenant))[0].data.values()}
    cutoff = storage.clock.now() - (grace := min(GRACE_SECONDS, retention_seconds))
    old = {v: p[-1] for v, p in parts.items() if v not in in_force and p[-1].time < cutoff}
    if not old:
        return
    began = [await _oldest_session(storage, each) for each in await registry.parts(storage, tenant)]
    needed_from, room = min(began) - grace, MAX_OLD_BYTES
    for version, newest in sorted(old.items(), key=lambda item: -item[1].sequence):
        if newest.time >= needed_from and (info := await read_info(storage, tenant, version)):
            room -= info.bytes
            if room >= 0:
                continue
        subject = subjects.data_part(tenant, version)
        # The reader may have lagged, and the version may be on its way up again.
        if not await storage.first(STATE_STREAM, subject, newest.sequence + 1):
            await storage.purge_before(STATE_STREAM, subject, newest.sequence + 1)


async def _oldest_session(storage: Storage, part: subjects.LogPart) -> float:
    """When the oldest session still in this part began, or infinity if there is none."""
    mark, stream = subjects.data_retention(part), subjects.log_stream(part)
    start = (await storage.load(mark, _OldestEntry))[0].sequence
    oldest, pages = None, storage.read(stream, subjects.logs(part), start)
    async with aclosing(pages):
        async for page in pages:
            oldest = next((one for one in page if not decode(one, Entry).tombstone), None)
            start = oldest.sequence if oldest else page[-1].sequence + 1
            if oldest is not None:
                break
    with suppress(StoreFull):  # it only saves the next sweep some reading
        await storage.update(mark, _OldestEntry, lambda *_: _OldestEntry(FORMAT_VERSION, start))
    if oldest is not None:
        return oldest.time
    lagged = await storage.first(stream, subjects.logs(part), max(start, 1))
    return 0.0 if lagged else float("inf")
