"""Feeds, from the log, the entries that no worker is known to have fed."""

import contextlib
import logging
from collections.abc import Container, Sequence
from contextlib import aclosing
from itertools import count, filterfalse
from time import monotonic

import msgspec
from msgspec import field

from tidegate.errors import InvalidRequest
from tidegate.wire import subjects
from tidegate.wire.base import Tolerant
from tidegate.wire.feed import FeedRow
from tidegate.wire.log import Entry
from tidegate.wire.operations import Open
from tidegate.wire.subjects import LogPart
from tidegate.worker.storage import feed
from tidegate.worker.storage.consumer import Stored
from tidegate.worker.storage.feed_rows import MAX_NAME_CHARS, add_rows
from tidegate.worker.storage.jetstream import Storage, StoreFull, Versioned, decode
from tidegate.worker.storage.scanning import read_all

STEP_SECONDS = 0.5  # of reading, before the rows are published: well within `feed.HOLD_SECONDS`
STEP_ROWS = 2_000  # encoding more at once would hold up checks
READ_BYTES = 128 * 1024  # likewise, for decoding
MAX_SESSIONS = 10_000  # whose entities are remembered

_log = logging.getLogger("tidegate.worker")


class StreamMark(Tolerant, frozen=True):
    """A stream up to `sequence`, as it was at `time`. A restored one uses its sequences again."""

    sequence: int = 0
    time: float = 0.0


class FeedProgress(Versioned, frozen=True):
    """The feed, up to its mark, holds the rows of each part of the log up to that one's."""

    feed: StreamMark = StreamMark()
    parts: dict[str, StreamMark] = field(default_factory=dict)

    def reached(self, part: LogPart) -> int:
        return self.parts.get(part, StreamMark()).sequence


async def progress(storage: Storage, tenant: str) -> tuple[FeedProgress, int]:
    return await storage.load(subjects.feed_progress(tenant), FeedProgress)


async def save(storage: Storage, tenant: str, new: FeedProgress, expected: int) -> bool:
    """False if another worker has saved since `progress` gave the sequence `expected`."""
    return await storage.swap(subjects.feed_progress(tenant), msgspec.json.encode(new), expected)


async def lag(storage: Storage, tenant: str, parts: Sequence[LogPart]) -> float:
    """The age in seconds of the oldest log entry that is not yet known to be in the feed."""
    known, _ = await progress(storage, tenant)
    oldest = now = storage.clock.now()
    for part in parts:
        if waiting := await storage.first(subjects.log_stream(part), ">", known.reached(part) + 1):
            oldest = min(oldest, waiting.time)
    return now - oldest


async def feed_session(storage: Storage, last: Stored) -> None:
    """For a log that is about to be erased. A feed that is missing or has no room is no bar."""
    tenant = subjects.tenant_of(last.subject)
    reached = (await progress(storage, tenant))[0].reached(subjects.part_of(last.subject))
    if reached < last.sequence and await storage.describe(subjects.feed_stream(tenant)):
        backfill = Backfill(storage, last.subject)
        with contextlib.suppress(StoreFull):
            while reached < last.sequence:
                reached = await backfill.step(reached, last.sequence)


class Backfill:
    """Feeds the entries under a subject of the log, apart from those whose sequences are `fed`."""

    def __init__(self, storage: Storage, subject: str, fed: Container[int] = ()) -> None:
        self._storage = storage
        self._subject = subject
        self._stream = subjects.stream_of(subject)
        self._fed = fed
        self._entities: dict[str, str | None] = {}

    async def step(self, reached: int, end: int) -> int:
        """Go on from the sequence `reached` toward `end`, and say how far it has got."""
        start = next(filterfalse(self._fed.__contains__, count(reached + 1)))
        if start > end:
            return end
        rows: list[FeedRow] = []
        began = monotonic()
        reached = await self._read(rows, start, end, began + STEP_SECONDS)
        await feed.publish(self._storage, subjects.tenant_of(self._subject), rows, began)
        return reached

    async def _read(self, rows: list[FeedRow], start: int, end: int, until: float) -> int:
        storage = self._storage
        async with aclosing(
            read_all(storage, self._stream, self._subject, start, READ_BYTES)
        ) as runs:
            async for run in runs:
                for stored in run:
                    if stored.sequence > end:
                        return end
                    if stored.sequence not in self._fed:
                        await self._add(rows, stored)
                    if len(rows) >= STEP_ROWS or monotonic() > until:
                        return stored.sequence
        return end

    async def _add(self, rows: list[FeedRow], stored: Stored) -> None:
        try:
            entry = decode(stored, Entry)
        except InvalidRequest as error:  # it will never be readable, and must not stop the rest
            _log.warning("feed: %s", error, extra={"tenant": subjects.tenant_of(stored.subject)})
            return
        if stored.subject not in self._entities:
            if len(self._entities) >= MAX_SESSIONS:
                self._entities.clear()
            first = await self._storage.first(self._stream, stored.subject)
            self._entities[stored.subject] = _entity_in(first) if first else None
        if (entity := self._entities[stored.subject]) is not None:
            add_rows(rows, subjects.session_of(stored.subject), entity, entry.events)


def _entity_in(first: Stored) -> str | None:
    """A session's entity, by its first entry. None if it has been erased, which fed its rows."""
    try:
        entry = decode(first, Entry)
    except InvalidRequest:
        return ""
    opening = entry.events[0].operation if entry.events else None
    entity = opening.entity[: 2 * MAX_NAME_CHARS] if isinstance(opening, Open) else ""
    return None if entry.tombstone else entity
