"""The index of asks that wait, so that approvers and retention need not search the logs.

It is updated after the log and before the reply, and a worker may die in between. If the ask was
new, its caller retries and that lists it. If the entry changed asks that are listed, a note was
stored beforehand, and whoever reads the index next sees the note and finishes the work.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Sequence
from contextlib import aclosing, suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from tidegate.bus.connection import Bus
from tidegate.engine.approvals import AskState
from tidegate.engine.listing import listing
from tidegate.engine.session import SessionState
from tidegate.errors import InvalidRequest, Unavailable
from tidegate.wire import subjects
from tidegate.wire.admin import Ask, AskNotice, Page
from tidegate.wire.decision import Decision, split_decision_id
from tidegate.wire.log import FORMAT_VERSION, Entry, Event
from tidegate.wire.operations import Check, End, Operation, Review
from tidegate.wire.results import Approval, Failure, Result
from tidegate.wire.subjects import ASKS_STREAM
from tidegate.worker.storage import log, registry
from tidegate.worker.storage.consumer import Stored
from tidegate.worker.storage.jetstream import Storage, Versioned, decode

PAGE_ASKS = 200  # each is a request, and a client waits only so long for a page
READS_AT_ONCE = 16  # also how many are read one by one, before a look ahead is worth its cost
NOTE_SECONDS = 3_600.0  # after which the append that a note expects is not coming


class _Listed(Versioned, frozen=True):
    """An ask that waits. With none, it only keeps the session `until` a grant or a note lapses."""

    ask: Ask | None = None
    until: float = 0.0
    began: int = 0  # the sequence of the session's first entry

    @property
    def expires(self) -> float:
        return self.until if self.ask is None else self.ask.expires


class _SettlingNote(Versioned, frozen=True):
    session: str
    after: int
    until: float = 0.0


class Requester(NamedTuple):
    """Sees only its own asks, and none from before its name was revoked and added again."""

    principal: str
    parts: Sequence[subjects.LogPart]
    readmission: registry.Readmission | None

    def owns(self, ask: Ask, began: int) -> bool:
        part = subjects.part_for(self.parts, ask.session)
        barred = self.readmission is not None and self.readmission.bars(part, began)
        return ask.requester == self.principal and not barred


def settled_by(events: Iterable[Event]) -> bool:
    return any(_changes_listed(event.operation, event.decision) for event in events)


def _changes_listed(operation: Operation, result: Result | None) -> bool:
    return isinstance(operation, Review | End) or (
        type(result) is Decision and result.replaces != ""
    )


async def expect_settling(storage: Storage, session: SessionState, after: int) -> None:
    """Call it before appending, behind the sequence `after`, an entry that settles asks."""
    note = _SettlingNote(FORMAT_VERSION, session.id, after, storage.clock.now() + NOTE_SECONDS)
    subject = subjects.settling(session.tenant.name, session.id, after)
    await storage.put(subject, msgspec.json.encode(note))


async def update(
    storage: Storage,
    bus: Bus,
    session: SessionState,
    known: log.KnownLog,
    results: Iterable[tuple[Operation, Result | Failure]],
    after: int,
) -> None:
    """Bring the index up to date, and tell those who wait.

    `after` is the sequence before the entry that holds these results, or 0.
    """
    if session.opened is None:
        return
    tenant, now, approvals = session.tenant.name, storage.clock.now(), session.decider.approvals
    asked: dict[str, bool] = {}  # by check: whether it was opened, and not only repeated
    changed: dict[str, AskState] = {}
    settled = False
    for operation, result in results:
        if isinstance(result, Failure):
            continue
        settled |= _changes_listed(operation, result)
        match operation, result:
            case End(), _:
                changed |= {id: ask for id, ask in approvals.asks.items() if ask.waits(now)}
                await storage.purge(ASKS_STREAM, subjects.asks(tenant, session.id))
            case Review(check=check), _:
                changed[check] = approvals.asks[check]
            case Check(id), Decision(verdict="ask", replaces=replaced):
                check = session.ask_of(id).check.id
                asked[check] = asked.get(check, False) or check == id
                changed |= {replaced: approvals.asks[replaced]} if replaced else {}
            case Check(), Decision(grant_used=review) if review:
                changed[approvals.by_review[review].check.id] = approvals.by_review[review]
    listed = False
    for check in () if session.ended else changed | asked:
        ask, subject = approvals.asks[check], subjects.asks(tenant, session.id, check)
        if (shown := listing(session, ask, now)) is None:
            await _follow_review(storage, subject, ask.status(now))
        elif check in changed or asked[check] or not await storage.last(ASKS_STREAM, subject):
            entry = _Listed(FORMAT_VERSION, shown, began=known.first_sequence)
            await storage.put(subject, msgspec.json.encode(entry))
            listed = True
            if check in asked:
                _announce(bus, subjects.approvals(tenant), ask)
    for ask in changed.values():
        _announce(bus, subjects.reviews(tenant, ask.event.principal), ask)
    if listed:
        await _follow_overtaking(storage, tenant, session.id, known)
    if settled and after:
        await storage.purge(ASKS_STREAM, subjects.settling(tenant, session.id, after))


def _announce(bus: Bus, subject: str, ask: AskState) -> None:
    bus.post(subject.encode(), msgspec.json.encode(AskNotice(ask.decision.id)))


async def _follow(storage: Storage, tenant: str, session: str, event: Event) -> None:
    """Change the index as one event of a log does, for a worker that lacks the session."""
    operation, replaced = event.operation, event.decision and event.decision.replaces
    if isinstance(operation, Review):
        subject = subjects.asks(tenant, session, operation.check)
        # A review of format 1 does not say, and always settled its ask.
        approval = Approval("expired") if event.approval is None else event.approval
        await _follow_review(storage, subject, approval)
    elif isinstance(operation, End) or replaced:
        await storage.purge(ASKS_STREAM, subjects.asks(tenant, session, replaced or None))


async def _follow_review(storage: Storage, subject: str, approval: Approval) -> None:
    if approval.standing == "pending":
        await _show_progress(storage, subject, approval)
    elif approval.standing == "granted":
        held = _Listed(FORMAT_VERSION, until=approval.expires)
        await storage.put(subject, msgspec.json.encode(held))
    else:
        await storage.purge(ASKS_STREAM, subject)


async def _show_progress(storage: Storage, subject: str, approval: Approval) -> None:
    while stored := await storage.last(ASKS_STREAM, subject):  # never undoing a later review
        old = decode(stored, _Listed)
        if old.ask is None or len(old.ask.granted_by) >= len(approval.granted_by):
            break
        ask = replace(old.ask, granted_by=approval.granted_by, needs=approval.needs)
        if await storage.swap(subject, msgspec.json.encode(replace(old, ask=ask)), stored.sequence):
            break


async def _follow_overtaking(
    storage: Storage, tenant: str, session: str, known: log.KnownLog
) -> None:
    """Another worker may have settled an ask, or erased its session, before this one listed it."""
    subject = known.subject.decode()
    stream = subjects.stream_of(subject)
    if known.ends_at(await storage.last(stream, subject)):
        return
    try:
        async with aclosing(log.entries(storage, stream, subject, known.sequence, None)) as later:
            async for _, entry in later:
                for event in entry.events:
                    await _follow(storage, tenant, session, event)
    except InvalidRequest:  # erased or damaged, and either way past reviewing
        await storage.purge(ASKS_STREAM, subjects.asks(tenant, session))


async def _finish_settling(storage: Storage, tenant: str) -> None:
    """Do what a worker would have done, had it not died just after its append."""
    async for stored in _each(storage, subjects.settling(tenant)):
        note = decode(stored, _SettlingNote)
        subject = await registry.log_subject(storage, tenant, note.session)
        following = await storage.first(subjects.stream_of(subject), subject, note.after + 1)
        if following is not None:  # or else its append may be on its way
            for event in decode(following, Entry).events:
                await _follow(storage, tenant, note.session, event)
            await storage.purge(ASKS_STREAM, stored.subject)


async def find(
    storage: Storage, tenant: str, decision_id: str, requester: Requester | None = None
) -> Ask | None:
    await _finish_settling(storage, tenant)
    stored = await storage.last(ASKS_STREAM, subjects.asks(tenant, *split_decision_id(decision_id)))
    return _pending(storage, stored, requester) if stored else None


async def page(
    storage: Storage, tenant: str, cursor: int, room: int, requester: Requester | None = None
) -> Page[Ask]:
    """The waiting asks from the sequence `cursor`, in about `room` bytes. It may be empty."""
    await _finish_settling(storage, tenant)
    items: list[Ask] = []
    read = 0
    async for stored in _each(storage, subjects.asks(tenant), cursor):
        room -= len(stored.data)
        if read and (room < 0 or read == PAGE_ASKS):
            return Page(items, stored.sequence)
        read += 1
        if ask := _pending(storage, stored, requester):
            items.append(ask)
    return Page(items)


async def holds(storage: Storage, tenant: str, session: str) -> bool:
    """Whether the session has an ask that waits, or a grant that can still be used."""
    async for stored in _each(storage, subjects.asks(tenant, session)):
        if storage.clock.now() < decode(stored, _Listed).expires:
            return True
    return False


async def lapsed(storage: Storage, tenant: str) -> AsyncGenerator[str, None]:
    """Remove all that has expired, each once its session's id has been given and dealt with."""
    await _finish_settling(storage, tenant)
    for match in (subjects.asks(tenant), subjects.settling(tenant)):
        async for stored in _each(storage, match):
            if storage.clock.now() >= decode(stored, _Listed).expires:
                yield subjects.text_of(stored.subject.split(".")[3])
                await storage.purge(ASKS_STREAM, stored.subject)


async def _each(storage: Storage, match: str, start: int = 1) -> AsyncIterator[Stored]:
    """Each comes from the leader: a consumer may lag, and on 2.9 a review's purge derails it.

    A consumer only says where the next reads are likely to start, so that they can go together.
    """
    start, singly = max(start, 1), 0
    likely: list[int] = []
    while True:
        if singly == READS_AT_ONCE:
            likely, singly = await _look_ahead(storage, match, start), 0
        likely = [at for at in likely if at > start]
        singly += not likely
        starts = [start, *likely[: READS_AT_ONCE - 1]]
        found = await asyncio.gather(*(storage.first(ASKS_STREAM, match, at) for at in starts))
        for at, stored in zip(starts, found, strict=True):
            if at > start:  # the consumer skipped one
                break
            if stored is None:
                return
            if stored.sequence >= start:
                start = stored.sequence + 1
                yield stored


async def _look_ahead(storage: Storage, match: str, start: int) -> list[int]:
    with suppress(Unavailable):
        # With their bodies, so that a page's bound in bytes also holds for the reads that follow.
        async with aclosing(storage.read(ASKS_STREAM, match, start)) as pages:
            return [stored.sequence + 1 for stored in await anext(pages, [])]
    return []


def _pending(storage: Storage, stored: Stored, requester: Requester | None) -> Ask | None:
    listed = decode(stored, _Listed)
    if (ask := listed.ask) is None or storage.clock.now() >= ask.expires:
        return None
    if requester and not requester.owns(ask, listed.began):
        return None
    return ask
