"""A tenant's feed, a stream of batches of rows as JSON Lines: publishing, reading, forgetting."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import aclosing
from functools import partial
from time import monotonic
from zlib import crc32

import msgspec

from tidegate.engine.session import MAX_CLOCK_SKEW_SECONDS
from tidegate.errors import InvalidRequest, Unavailable
from tidegate.wire import subjects
from tidegate.wire.feed import FeedPage, FeedRow, ReadFeed
from tidegate.worker.storage import room
from tidegate.worker.storage.consumer import Stored
from tidegate.worker.storage.feed_rows import selected
from tidegate.worker.storage.jetstream import Storage, StoreFull
from tidegate.worker.storage.scanning import held_at, read_all

BATCH_BYTES = 128 * 1024  # a server syncs each message, and a reader decodes one without a pause
PAGE_SECONDS = 0.25  # of looking for rows that fit, well within the time that a client waits
# Rows are published within this time of being decided or read from the log, or else not at all.
# So this long after a session was erased, even a paused worker has no more to say about it.
HOLD_SECONDS = 3.0
CHECKSUMS = 2**16  # a cursor has one, and is still a whole number in JavaScript

_encode = msgspec.json.Encoder().encode_lines
_decode = msgspec.json.Decoder(FeedRow).decode_lines


async def publish(storage: Storage, tenant: str, rows: Sequence[FeedRow], since: float) -> None:
    """`since` is when the rows were first held, by `monotonic`. If this raises, some may be fed."""
    data, size = _encode(rows), min(BATCH_BYTES, storage.bus.max_body)
    while data:
        if storage.full:
            raise StoreFull(storage.full)
        if monotonic() - since > HOLD_SECONDS:
            raise Unavailable("the rows were held too long")
        end = data.rfind(b"\n", 0, size) + 1 or data.index(b"\n") + 1
        await storage.put(subjects.feed(tenant), data[:end])
        data = data[end:]


async def page(storage: Storage, tenant: str, request: ReadFeed, size: int) -> FeedPage:
    """Up to `size` bytes of rows, or one batch's. The cursor names the last batch read."""
    stream, subject = subjects.feed_stream(tenant), subjects.feed(tenant)
    if (info := await storage.describe(stream)) is None:
        raise InvalidRequest(f"the tenant {tenant!r} has no feed yet: run `tidegate init apply`")
    last, cursor, after = info.state.last_seq, request.cursor, request.cursor // CHECKSUMS
    read = await storage.first(stream, subject, after) if after else None
    if after > last or (read and read.sequence == after and _cursor(read) != cursor):
        cursor = after = 0  # the stream has gone back, and uses its sequences again
    if not cursor and request.where.since:
        earliest = request.where.since - MAX_CLOCK_SKEW_SECONDS  # a row's time can be ahead
        after = await held_at(storage, stream, earliest, last)
    rows: list[FeedRow] = []
    until = monotonic() + PAGE_SECONDS
    async with aclosing(read_all(storage, stream, subject, after + 1, size // 2)) as runs:
        async for run in runs:
            found = selected(_decode(b"".join([stored.data for stored in run])), request.where)
            size -= len(_encode(found))
            if size >= 0 or not rows:
                rows += found
                cursor, after = _cursor(run[-1]), run[-1].sequence
            if size < 0 or monotonic() > until:
                return FeedPage(rows, cursor, max(last - after, 1))
    return FeedPage(rows, cursor)


def _cursor(batch: Stored) -> int:
    return batch.sequence * CHECKSUMS + crc32(batch.data) % CHECKSUMS


async def forget(storage: Storage, tenant: str, erased: Callable[[FeedRow], bool]) -> int:
    """Blank the entity of each row for which `erased` holds, and count those.

    First erase the sessions that the rows came from, or they could be fed again. The entity is
    as `feed_rows.shown` gives it. If this is cut short, calling it again finishes the work.
    """
    stream, subject = subjects.feed_stream(tenant), subjects.feed(tenant)
    changed: set[str] = set()  # so that a repeat counts once
    if await storage.describe(stream) is None:
        return 0
    await asyncio.sleep(HOLD_SECONDS)
    async with aclosing(read_all(storage, stream, subject, 1)) as runs:
        async for run in runs:
            for stored in run:
                named = {row.id for row in _decode(stored.data) if row.entity and erased(row)}
                if not named:
                    continue
                # As plain objects, which keep the fields that only a newer worker knows.
                rows = msgspec.json.Decoder().decode_lines(stored.data)
                data = _encode(
                    [row | {"entity": ""} if row["id"] in named else row for row in rows]
                )
                await room.with_reserve(storage, partial(storage.put, subject, data))
                await storage.remove(stream, stored.sequence)
                changed |= named
    return len(changed)
