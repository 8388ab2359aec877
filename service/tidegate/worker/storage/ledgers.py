"""A ledger's log, which is one subject of its tenant's stream of budgets, fenced as a session's is.

Now and then an entry starts with a snapshot, and what came before the previous snapshot is purged.
The entries between the two stay, so that a retry can find its reservation after a reload.
"""

from contextlib import aclosing
from itertools import takewhile
from time import monotonic

import msgspec
from msgspec import field

from tidegate.engine.ledger import Ledger, Movement, Snapshot
from tidegate.errors import Unavailable
from tidegate.wire import subjects
from tidegate.wire.admin import ListBudgets, Page
from tidegate.wire.budgets import Allowance, BudgetUse
from tidegate.wire.log import FORMAT_VERSION
from tidegate.worker.storage.consumer import Stored
from tidegate.worker.storage.jetstream import Storage, Versioned, decode
from tidegate.worker.storage.log import KnownLog, position_of
from tidegate.worker.storage.room import with_reserve

# A snapshot follows this many movements, or the fewer below once this long has passed.
MOST_MOVEMENTS = 16_384  # twice this is the longest reload
FEWEST_MOVEMENTS = 64
SNAPSHOT_SECONDS = 60.0  # longer than a caller goes on retrying

PAGE_LEDGERS = 100  # the largest that there can be fit in a message
PAGE_SECONDS = 0.5  # well within the time that a client waits for a page

FOR_EVER = 2**53


class LedgerEntry(Versioned, frozen=True):
    """One append. `kept` is the longest window that the ledger has had, in seconds.

    Number 0 says that the ledger has expired, and is empty.
    """

    number: int
    movements: tuple[Movement, ...] = ()
    limits: tuple[Allowance, ...] = ()
    kept: int = 0
    snapshot: Snapshot | None = None


class LoggedLedger(KnownLog, eq=False, kw_only=True):
    """A ledger in memory, which is only a cache of its log."""

    ledger: Ledger = field(default_factory=Ledger)
    limits: tuple[Allowance, ...] = ()  # of its latest charge, or of a longer window since
    kept: int = 0
    unfolded: int = 0  # movements since the latest snapshot
    folded_at: float = 0.0
    folded_sequence: int = 0

    def note_limits(self, limits: tuple[Allowance, ...]) -> None:
        if limits != self.limits:
            self.limits = limits
            self.kept = max(self.kept, _longest(limits))

    def note_reading(self, limits: tuple[Allowance, ...]) -> None:
        """A check that charges nothing may still need what was spent to be kept for longer."""
        if 0 < self.kept < _longest(limits):
            self.note_limits(limits)

    def snapshot_if_due(self, now: float) -> Snapshot | None:
        enough = FEWEST_MOVEMENTS if now - self.folded_at >= SNAPSHOT_SECONDS else MOST_MOVEMENTS
        if self.unfolded < enough:
            return None
        self.ledger.age()
        return self.ledger.snapshot()

    def entry(self, movements: list[Movement], snapshot: Snapshot | None) -> LedgerEntry:
        number = self.number + 1
        return LedgerEntry(
            FORMAT_VERSION, number, tuple(movements), self.limits, self.kept, snapshot
        )

    def logged(self, entry: LedgerEntry, sequence: int, position: int, now: float) -> None:
        """Take note of an entry whose movements the ledger has."""
        self.number, self.sequence, self.position = entry.number, sequence, position
        if entry.snapshot is not None or entry.number == 1:
            self.unfolded, self.folded_at, self.folded_sequence = 0, now, sequence
        self.unfolded += len(entry.movements)

    def restore(self, stored: Stored) -> None:
        entry = decode(stored, LedgerEntry)
        if entry.number <= 1:
            self.ledger = Ledger()
        elif entry.number != self.number + 1:
            if entry.snapshot is None:  # as when a purge overtakes the read
                raise Unavailable(f"the log of a budget lacks entry {entry.number - 1}")
            self.ledger = Ledger(entry.snapshot)
        elif entry.snapshot is not None:
            self.ledger.age()
        for movement in entry.movements:
            self.ledger.restore(movement)
        self.limits, self.kept = entry.limits, entry.kept
        self.logged(entry, stored.sequence, position_of(entry.number, stored.data), stored.time)


async def last(storage: Storage, subject: str) -> Stored | None:
    try:
        return await storage.last(_stream_of(subject), subject)
    except Unavailable as error:
        if "stream not found" in str(error):
            raise Unavailable("shared budgets are not set up: run `tidegate init apply`") from None
        raise


async def load(storage: Storage, subject: str, newest: Stored | None) -> LoggedLedger:
    """Read a ledger, given its subject's last message."""
    loaded = LoggedLedger(subject.encode())
    if newest is None:
        return loaded
    if decode(newest, LedgerEntry).number <= 1:
        loaded.restore(newest)
        return loaded
    async with aclosing(storage.read(_stream_of(subject), subject, 1)) as pages:
        async for messages in pages:
            for stored in messages:
                loaded.restore(stored)
            if loaded.sequence >= newest.sequence:  # a hot key's log has no end to wait for
                return loaded
    raise Unavailable("JetStream gave only part of a budget's log")


async def purge_before(storage: Storage, subject: str, sequence: int) -> None:
    await storage.purge_before(_stream_of(subject), subject, sequence)


async def page(storage: Storage, tenant: str, request: ListBudgets) -> Page[BudgetUse]:
    """The cursor is an offset among the subjects that fit, which the server sorts."""
    match = subjects.ledger(tenant, request.owner, request.name, request.key)
    await last(storage, match)  # for its error, if there is no stream
    names, _ = await storage.listing(subjects.budgets_stream(tenant), match, request.cursor)
    found: list[BudgetUse] = []
    until, done = monotonic() + PAGE_SECONDS, 0
    for done, subject in enumerate(names[:PAGE_LEDGERS], 1):  # noqa: B007
        log = await load(storage, subject, await last(storage, subject))
        if log.number:
            limits = log.ledger.read(log.limits, storage.clock.now())
            found.append(BudgetUse(*subjects.ledger_of(subject), limits, log.ledger.latest))
        if monotonic() > until:
            break
    return Page(found, request.cursor + done if done < len(names) else 0)


async def sweep(storage: Storage, tenant: str, retention_seconds: float) -> None:
    """Erase the ledgers that have been idle for `retention_seconds`, and for every window too."""
    stream, now, start = subjects.budgets_stream(tenant), storage.clock.now(), 1
    if await storage.describe(stream) is None:  # as after an upgrade, until `init apply`
        return
    while True:
        # A reader for each page: on 2.9, a purge moves every reader that its subject matches.
        pages = storage.read(stream, subjects.ledger(tenant), start, bodies=False)
        async with aclosing(pages):
            first: list[Stored] = await anext(pages, [])
        if not (old := list(takewhile(lambda each: now - each.time > retention_seconds, first))):
            return
        for seen in {stored.subject: stored for stored in old}.values():
            newest = await last(storage, seen.subject)
            idle = newest is not None and newest.sequence == seen.sequence
            if newest and idle and decode(newest, LedgerEntry).kept < now - seen.time:
                await erase(storage, newest)
        start = old[-1].sequence + 1


async def erase(storage: Storage, newest: Stored) -> bool:
    """A purge has no fence, so an entry that has one empties the ledger first.

    False if something has followed `newest`, and so the ledger stays.
    """
    subject, empty = newest.subject, msgspec.json.encode(LedgerEntry(FORMAT_VERSION, 0))
    if not await with_reserve(storage, lambda: storage.swap(subject, empty, newest.sequence)):
        return False
    marker = await storage.first(_stream_of(subject), subject, newest.sequence + 1)
    if marker is not None and marker.data == empty:
        await purge_before(storage, subject, marker.sequence + 1)
    return True


def _longest(limits: tuple[Allowance, ...]) -> int:
    return max(each.seconds or FOR_EVER for each in limits)


def _stream_of(subject: str) -> str:
    return subjects.budgets_stream(subjects.tenant_of(subject))
