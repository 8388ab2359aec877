"""Pages of a session's log, and of a tenant's sessions, for operators."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from time import monotonic

import msgspec
from msgspec.structs import replace

from tidegate.errors import InvalidRequest, Unavailable
from tidegate.wire import subjects
from tidegate.wire.admin import Page, SessionSummary
from tidegate.wire.log import Entry, Event
from tidegate.wire.operations import End, Open
from tidegate.worker.storage import log
from tidegate.worker.storage.jetstream import Storage, decode

PAGE_SESSIONS = 2_000
PAGE_SECONDS = 0.5  # well within the time that a client waits for one


async def events(storage: Storage, subject: str, cursor: int, room: int) -> Page[Event]:
    """The cursor is the sequence of the last entry given. No entry is fetched twice."""
    stream, session = subjects.stream_of(subject), subjects.session_of(subject)
    found: list[Event] = []
    reached, number, more = cursor, None if cursor else 0, False
    async with aclosing(storage.read(stream, subject, cursor + 1, page_bytes=room)) as pages:
        for stored in await anext(pages, []):
            entry = log.following(stored, number)
            found += entry.events
            reached, number, more = stored.sequence, entry.number, stored.left > 0
    # The reader may have lagged, so only the leader can say that the log ends here.
    if more or await storage.first(stream, subject, reached + 1):
        if reached == cursor:
            raise Unavailable("JetStream gave none of the session's entries")
        return Page(found, reached)
    if not reached:
        raise InvalidRequest(f"there is no session {session!r}")
    if cursor and number and await storage.count(stream, subject) < number:  # a gap between pages
        raise InvalidRequest(f"the log of session {session!r} is damaged: an entry is missing")
    return Page(found)


async def sessions(
    storage: Storage, parts: Sequence[subjects.LogPart], cursor: int, room: int
) -> Page[SessionSummary]:
    """The cursor holds a part, and an offset among its subjects, which the server sorts.

    No subject ever goes, so a session that opens meanwhile can cause a repeat but not a miss.
    """
    offset, index = divmod(cursor, len(parts))
    stream = subjects.log_stream(parts[index])
    names, total = await storage.listing(stream, subjects.logs(parts[index]), offset)
    found: list[SessionSummary] = []
    until = monotonic() + PAGE_SECONDS
    for subject in names[:PAGE_SESSIONS]:
        if summary := await _summary(storage, stream, subject):
            room -= len(msgspec.json.encode(summary))
            if found and room < 0:
                break
            found.append(summary)
        offset += 1
        if monotonic() > until:
            break
    if names and offset < total:
        return Page(found, offset * len(parts) + index)
    return Page(found, (index + 1) % len(parts))


async def _summary(storage: Storage, stream: str, subject: str) -> SessionSummary | None:
    ends = await asyncio.gather(storage.first(stream, subject), storage.last(stream, subject))
    if ends[0] is None or ends[1] is None:
        return None
    session = subjects.session_of(subject)
    try:
        first, last = decode(ends[0], Entry), decode(ends[1], Entry)
    except InvalidRequest:  # listed all the same, so that the operator can find it
        return SessionSummary(session, "", 0.0, 0.0, 0)
    if first.tombstone or last.tombstone:
        return None
    opening, latest = first.events[0], last.events[-1]
    ended = isinstance(latest.operation, End)
    summary = SessionSummary(
        session, opening.principal, opening.time, latest.time, last.number, ended
    )
    if not isinstance(opened := opening.operation, Open):
        return summary
    policy = opened.policy_name or (opened.policy.name if opened.policy else "")
    return replace(summary, policy=policy, entity=opened.entity, share_with=opened.share_with)
