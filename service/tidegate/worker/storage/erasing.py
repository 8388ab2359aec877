"""Finds and erases what a tenant has stored under an entity: sessions, their asks, and ledgers."""

from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from typing import Protocol

from msgspec import Struct, field

from tidegate.bus.connection import open_bus
from tidegate.bus.profile import Profile
from tidegate.engine.budgets import counted_per
from tidegate.engine.ledger import SECOND
from tidegate.errors import InvalidRequest, Unavailable
from tidegate.wire import subjects
from tidegate.wire.base import Tolerant
from tidegate.worker.storage import ledgers, registry, retention
from tidegate.worker.storage.consumer import Stored
from tidegate.worker.storage.jetstream import Storage, Versioned, decode
from tidegate.worker.storage.scanning import read_all

ERASE_TRIES = 50  # at a ledger that is being charged meanwhile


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
    rows: int = 0  # of the feed, once they have lost the entity


class _WithEntity(Tolerant, frozen=True):
    entity: str = ""


class _EntityEvent(Tolerant, frozen=True):
    operation: _WithEntity
    time: float


class _EntityEntry(Versioned, frozen=True):
    events: tuple[_EntityEvent, ...] = ()
    tombstone: bool = False


async def find(storage: Storage, tenant: str, targets: Targets, tick: Callable[[], None]) -> Named:
    """Read all of the tenant's logs. `tick` is called for each entry."""
    sessions: dict[str, None] = {}
    damaged: set[str] = set()
    for part in await registry.parts(storage, tenant):
        async for stored in _entries(storage, part):
            tick()
            session = subjects.session_of(stored.subject)
            try:
                if session not in sessions and await _is_target(storage, stored, targets):
                    sessions[session] = None
            except InvalidRequest:
                damaged.add(session)
    budgets = [each async for each in _keys(storage, tenant, targets)]
    found = Named(list(sessions), 0, budgets, sorted(damaged - sessions.keys()))
    for session in sessions:
        found.asks += await storage.count(subjects.ASKS_STREAM, subjects.asks(tenant, session))
    return found


async def erase_sessions(storage: Storage, worker: Profile, tenant: str, found: Named) -> None:
    bus = await open_bus(worker, subjects.WORKER_INBOX, "tidegate erase")  # to tell the workers
    try:
        for session in found.sessions:
            await retention.delete(storage, bus, tenant, session)
        await bus.round_trip()
    finally:
        await bus.shut()


async def erase_budgets(storage: Storage, tenant: str, found: Named) -> None:
    """A worker that has yet to drop an erased session can still charge, so this comes last."""
    for ledger in found.budgets:
        for _ in range(ERASE_TRIES):
            newest = await ledgers.last(storage, subjects.ledger(tenant, *ledger))
            if newest is None or await ledgers.erase(storage, newest):
                break
        else:
            raise Unavailable(f"the budget {ledger[1]!r} is in constant use: erase again")


async def _is_target(storage: Storage, stored: Stored, targets: Targets) -> bool:
    session, entry = subjects.session_of(stored.subject), decode(stored, _EntityEntry)
    if entry.tombstone and targets.session(session, 0.0):  # cut short, or only asks were restored
        asks = subjects.asks(subjects.tenant_of(stored.subject), session)
        return await storage.count(subjects.ASKS_STREAM, asks) > 0
    return any(
        targets.entity(each.operation.entity, each.time) or targets.session(session, each.time)
        for each in entry.events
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


async def _entries(storage: Storage, part: subjects.LogPart) -> AsyncIterator[Stored]:
    """At least those that the part has now. A busy log has no end to wait for."""
    if (info := await storage.describe(stream := subjects.log_stream(part))) is None:
        raise Unavailable(f"the stream {stream} is missing: run `tidegate init apply`")
    async with aclosing(read_all(storage, stream, subjects.logs(part), 1)) as runs:
        async for run in runs:
            for stored in run:
                yield stored
            if run[-1].sequence >= info.state.last_seq:
                return
