"""The index of asks that wait for a person, so that approvers need not search the logs.

It is updated after the log and before the reply, and a worker may die in between. If the ask was
new, its caller retries and that lists it. If the entry settled asks (a review or an end), a note
was stored beforehand, and whoever reads the index next sees the note and unlists them.
"""

from collections.abc import Iterable
from contextlib import aclosing

import msgspec

from tidegate.bus.connection import Bus
from tidegate.engine.session import SessionState
from tidegate.errors import InvalidRequest
from tidegate.provenance.graph import Graph
from tidegate.wire import subjects
from tidegate.wire.admin import Ask, AskNotice, Excerpt, Page
from tidegate.wire.decision import Decision, split_decision_id
from tidegate.wire.log import FORMAT_VERSION, Entry, Event
from tidegate.wire.operations import APPROVAL_SECONDS, Check, End, Operation, Review
from tidegate.wire.results import Failure, Result
from tidegate.wire.subjects import ASKS_STREAM
from tidegate.worker.storage import log
from tidegate.worker.storage.consumer import Stored
from tidegate.worker.storage.jetstream import Storage, Versioned, decode

PAGE_ASKS = 200  # each is a round trip, and a client waits only so long for a page
EXCERPT_CHARACTERS = 2_000  # code points: a page, which is what a reviewer will read
MAX_EXCERPTS = 16  # of one ask, so that they cannot outgrow a NATS message


class _ListedAsk(Versioned, frozen=True):
    ask: Ask


class _SettlingNote(Versioned, frozen=True):
    session: str
    after: int


def settled_by(events: Iterable[Event]) -> bool:
    return any(isinstance(event.operation, Review | End) for event in events)


async def expect_settling(storage: Storage, session: SessionState, after: int) -> None:
    """Call it before appending, behind the sequence `after`, an entry that settles asks."""
    data = msgspec.json.encode(_SettlingNote(FORMAT_VERSION, session.id, after))
    await storage.put(subjects.settling(session.tenant.name, session.id, after), data)


async def update(
    storage: Storage,
    bus: Bus,
    session: SessionState,
    known: log.KnownLog,
    results: Iterable[tuple[Operation, Result | Failure]],
    after: int,
) -> None:
    """List new asks and unlist settled ones. `after` is the sequence before their entry, or 0."""
    tenant = session.tenant.name
    listed = settled = False
    for operation, result in results:
        match operation, result:
            case _, Failure():
                pass
            case End() | Review(), _:
                await _unlist(storage, tenant, session.id, operation)
                settled = True
            case Check() as check, Decision(verdict="ask") as decision:
                asked = session.waiting(check.id, storage.clock.now())
                if asked is None:  # this is a repeat, and things have moved on
                    continue
                expires = asked.time + APPROVAL_SECONDS
                cited = _excerpts(session.history.graph, decision)
                ask = Ask(session.id, asked.principal, asked.time, expires, check, decision, cited)
                data = msgspec.json.encode(_ListedAsk(FORMAT_VERSION, ask))
                await storage.put(subjects.asks(tenant, session.id, check.id), data)
                notice = msgspec.json.encode(AskNotice(decision.id))
                bus.post(subjects.approvals(tenant).encode(), notice)
                listed = True
    if listed:
        await _unlist_overtaken(storage, tenant, session.id, known)
    if settled and after:
        await storage.purge(ASKS_STREAM, subjects.settling(tenant, session.id, after))


async def _unlist(storage: Storage, tenant: str, session: str, operation: Operation) -> None:
    if isinstance(operation, Review | End):
        check = operation.check if isinstance(operation, Review) else None
        await storage.purge(ASKS_STREAM, subjects.asks(tenant, session, check))


async def _unlist_overtaken(
    storage: Storage, tenant: str, session: str, known: log.KnownLog
) -> None:
    """Another worker may have settled an ask, or erased its session, before this one listed it."""
    stream, subject = subjects.log_stream(tenant), known.subject.decode()
    if known.ends_at(await storage.last(stream, subject)):
        return
    try:
        async with aclosing(log.entries(storage, stream, subject, known.sequence, None)) as later:
            async for _, entry in later:
                for event in entry.events:
                    await _unlist(storage, tenant, session, event.operation)
    except InvalidRequest:  # erased or damaged, and either way past reviewing
        await storage.purge(ASKS_STREAM, subjects.asks(tenant, session))


async def _finish_settling(storage: Storage, tenant: str) -> None:
    """Unlist the asks that were settled by a worker that died before it could."""
    stream, cursor = subjects.log_stream(tenant), 1
    while stored := await storage.first(ASKS_STREAM, subjects.settling(tenant), cursor):
        cursor, note = stored.sequence + 1, decode(stored, _SettlingNote)
        following = await storage.first(stream, subjects.log(tenant, note.session), note.after + 1)
        if following is not None:  # or else its append may be on its way
            for event in decode(following, Entry).events:
                await _unlist(storage, tenant, note.session, event.operation)
            await storage.purge(ASKS_STREAM, stored.subject)


def _excerpts(graph: Graph, decision: Decision) -> tuple[Excerpt, ...]:
    """An approver cannot read the log, so the ask carries the text around its evidence."""
    starts = dict.fromkeys(
        (item.message, max(item.spans[0].start - EXCERPT_CHARACTERS // 2, 0) if item.spans else 0)
        for reason in decision.reasons
        for item in reason.evidence
    )
    excerpts = []
    for message, start in list(starts)[:MAX_EXCERPTS]:
        text = graph.messages[graph.index_of[message]].text
        excerpts.append(
            Excerpt(message, text[start : start + EXCERPT_CHARACTERS], start, len(text))
        )
    return tuple(excerpts)


async def find(storage: Storage, tenant: str, decision_id: str) -> Ask | None:
    await _finish_settling(storage, tenant)
    stored = await storage.last(ASKS_STREAM, subjects.asks(tenant, *split_decision_id(decision_id)))
    return _pending(storage, stored) if stored else None


async def page(storage: Storage, tenant: str, cursor: int, room: int) -> Page[Ask]:
    """The tenant's waiting asks from the sequence `cursor`, in about `room` bytes."""
    await _finish_settling(storage, tenant)
    # One read each from the leader: a consumer may lag, and on 2.9 a review's purge derails it.
    items: list[Ask] = []
    while stored := await storage.first(ASKS_STREAM, subjects.asks(tenant), max(cursor, 1)):
        room -= len(stored.data)
        if items and (room < 0 or len(items) == PAGE_ASKS):
            return Page(items, stored.sequence)
        if ask := _pending(storage, stored):
            items.append(ask)
        cursor = stored.sequence + 1
    return Page(items)


def _pending(storage: Storage, stored: Stored) -> Ask | None:
    ask = decode(stored, _ListedAsk).ask
    return ask if storage.clock.now() < ask.expires else None
