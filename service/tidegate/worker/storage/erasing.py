"""Finds and erases what a tenant has stored under an entity: sessions, their asks, and ledgers."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import aclosing, suppress
from typing import Protocol

from msgspec import Struct, field

from tidegate.bus.connection import open_bus
from tidegate.bus.profile import Profile
from tidegate.engine.budgets import counted_per
from tidegate.engine.ledger import SECOND
from tidegate.errors import InvalidRequest, Unavailable
from tidegate.wire import subjects
from tidegate.wire.base import Tolerant
from tidegate.worker.storage import ledgers, log, registry, retention
from tidegate.worker.storage.consumer import Stored
from tidegate.worker.storage.jetstream import Storage, Versioned, decode

ERASE_TRIES = 50  # at a session or a ledger that is being appended to meanwhile


class Targets(Protocol):
    """What is to go. Whatever first names an entity after its erasure is new, and stays."""

    def entity(self, name: str, time: float) -> bool: ...
    def key(self, key: str, time: float, *, spelled: bool) -> bool: ...
    def session(self, id: str, time: float) -> bool: ...


class Named(Struct):
    """What was found: sessions by id, and ledgers by owner, name and key."""

    sessions: list[str] = field(default_factory=list)
    asks: int = 0
    budgets: list[tuple[str, str, str]] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)  # sessions of which nobody can tell


class _WithEntity(Tolerant, frozen=True):
    entity: str = ""


class _EntityEvent(Tolerant, frozen=True):
    operation: _WithEntity
    time: float


class _EntityEntry(Versioned, frozen=True):
    events: tuple[_EntityEvent, ...] = ()


async def find(storage: Storage, tenant: str, targets: Targets, tick: Callable[[], None]) -> Named:
    """Read all of the tenant's logs. `tick` is called for each entry."""
    sessions: dict[str, None] = {}
    damaged: set[str] = set()
    for part in await registry.parts(storage, tenant):
        async for stored in _every(storage, subjects.log_stream(part), subjects.logs(part)):
            tick()
            session = subjects.session_of(stored.subject)
            try:
                if session not in sessions and _is_target(stored, session, targets):
                    sessions[session] = None
            except InvalidRequest:
                damaged.add(session)
    budgets = [each async for each in _keys(storage, tenant, targets)]
    found = Named(list(sessions), 0, budgets, sorted(damaged - sessions.keys()))
    for session in sessions:
        found.asks += await storage.count(subjects.ASKS_STREAM, subjects.asks(tenant, session))
    return found


async def erase(storage: Storage, worker: Profile, tenant: str, found: Named) -> None:
    bus = await open_bus(worker, subjects.WORKER_INBOX, "tidegate erase")  # to tell the workers
    try:
        for session in found.sessions:
            for _ in _tries(f"the session {session!r}"):
                with suppress(log.InUse):
                    await retention.delete(storage, bus, tenant, session)
                    break
        await bus.round_trip()
    finally:
        await bus.shut()
    for ledger in found.budgets:
        for _ in _tries(f"the budget {ledger[1]!r}"):
            newest = await ledgers.last(storage, subjects.ledger(tenant, *ledger))
            if newest is None or await ledgers.erase(storage, newest):
                break


def _is_target(stored: Stored, session: str, targets: Targets) -> bool:
    return any(
        targets.entity(each.operation.entity, each.time) or targets.session(session, each.time)
        for each in decode(stored, _EntityEntry).events
    )


async def _keys(
    storage: Storage, tenant: str, targets: Targets
) -> AsyncIterator[tuple[str, str, str]]:
    stream, skip = subjects.budgets_stream(tenant), 0
    if await storage.describe(stream) is None:
        return
    while names := (await storage.listing(stream, subjects.ledger(tenant), skip))[0]:
        skip += len(names)
        for subject in names:
            _, name, key = ledger = subjects.ledger_of(subject)
            # A customer who shares a name with the tenant or a principal must not reset its limit.
            if (per := counted_per(name)) in ("principal", "tenant"):
                continue
            if targets.key(key, 0.0, spelled=per == "arg:"):
                loaded = await ledgers.load(storage, subject, await ledgers.last(storage, subject))
                if targets.key(key, loaded.ledger.earliest / SECOND, spelled=per == "arg:"):
                    yield ledger


async def _every(storage: Storage, stream: str, match: str) -> AsyncIterator[Stored]:
    """At least each message that the stream has now. The leader says whether a reader lagged."""
    if (info := await storage.describe(stream)) is None:
        raise Unavailable(f"the stream {stream} is missing: run `tidegate init apply`")
    start = 1
    while start <= info.state.last_seq:
        # A reader for each page: on 2.9, a purge moves every reader that its subject matches.
        async with aclosing(storage.read(stream, match, start)) as pages:
            page: list[Stored] = await anext(pages, [])
        if not page:
            if (following := await storage.first(stream, match, start)) is None:
                return
            page = [following]
        for stored in page:
            yield stored
        start = page[-1].sequence + 1


def _tries(what: str) -> Iterable[int]:
    yield from range(ERASE_TRIES)
    raise Unavailable(f"{what} is in constant use: stop its agent, and erase again")
