"""Erases whole sessions: when the operator says so, and once they have gone unused for too long.

The stream's own limits cannot do it, since they would take the head of a session still in use.
"""

import contextlib
import time
from contextlib import aclosing

import msgspec

from tidegate.errors import InvalidRequest, Unavailable
from tidegate.wire import subjects
from tidegate.wire.base import Tolerant
from tidegate.wire.log import FORMAT_VERSION
from tidegate.worker import journal
from tidegate.worker.storage import ASKS, STATE, Storage


class Progress(Tolerant, frozen=True):
    """Every entry up to the sequence `swept` has been looked at, so each is read only once."""

    version: int
    swept: int = 0
    tombstones: int = 0


async def progress(storage: Storage, tenant: str) -> tuple[Progress, int]:
    stored = await storage.last(STATE.name, subjects.retention(tenant))
    if stored is None:
        return Progress(FORMAT_VERSION), 0
    return msgspec.json.decode(stored.data, type=Progress), stored.sequence


async def delete(storage: Storage, tenant: str, session: str) -> None:
    last = await storage.last(subjects.log_stream(tenant), subjects.log(tenant, session))
    if last is None:
        raise InvalidRequest(f"there is no session {session!r}")
    await _advance(storage, tenant, 0, await journal.erase(storage, tenant, last))
    await storage.purge(ASKS.name, subjects.asks(tenant, session))


async def sweep(storage: Storage, tenant: str, retention_seconds: float) -> None:
    stream, cutoff = subjects.log_stream(tenant), time.time() - retention_seconds
    start = (await progress(storage, tenant))[0].swept + 1
    async with aclosing(storage.read(stream, subjects.logs(tenant), start, bodies=False)) as pages:
        async for page in pages:
            old = [stored for stored in page if stored.time < cutoff]
            erased = 0
            try:
                for subject, sequence in {s.subject: s.sequence for s in old}.items():
                    last = await storage.last(stream, subject)
                    if last is not None and last.sequence == sequence:
                        with contextlib.suppress(journal.InUse):
                            erased += await journal.erase(storage, tenant, last)
            except Unavailable:
                await _advance(storage, tenant, 0, erased)
                raise
            # Clocks step, so only the unbroken run of old entries counts as swept.
            run = [one for one, other in zip(old, page, strict=False) if one is other]
            await _advance(storage, tenant, run[-1].sequence if run else 0, erased)
            if len(old) < len(page):
                return


async def _advance(storage: Storage, tenant: str, swept: int, erased: int) -> None:
    while swept or erased:
        old, sequence = await progress(storage, tenant)
        new = Progress(FORMAT_VERSION, max(old.swept, swept), old.tombstones + erased)
        if await storage.swap(subjects.retention(tenant), msgspec.json.encode(new), sequence):
            return
