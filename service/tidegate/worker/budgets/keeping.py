"""Carries out orders on ledgers, in rounds: a hot key's orders share one append.

As with a session, a round is answered once the log confirms it, by its fenced append or by still
ending where the ledger does. If it does not, the ledger is reloaded and the round is done again.
"""

import asyncio
import logging
from time import monotonic

import msgspec
from msgspec import Struct, field

from tidegate.engine.ledger import Movement, Released, Reset
from tidegate.errors import TidegateError, Unavailable
from tidegate.wire.budgets import Charge
from tidegate.wire.results import Failure
from tidegate.worker.metrics import Metrics
from tidegate.worker.storage import ledgers
from tidegate.worker.storage.jetstream import Storage
from tidegate.worker.storage.ledgers import LoggedLedger
from tidegate.worker.storage.log import MAX_TRIES, PAUSE_SECONDS, Appender
from tidegate.worker.tasks import Tasks

ROUND_ORDERS = 256  # so that a round fits in one message, and in one turn
IDLE_SECONDS = 60.0  # a ledger unused for this long leaves memory
LEDGER_BYTES, ITEM_BYTES = 3_000, 300  # of memory, by estimate

_encode = msgspec.json.Encoder().encode
_log = logging.getLogger("tidegate.worker")


class Reserve(Struct, frozen=True, array_like=True, tag="?", gc=False):
    decision: str
    charge: Charge


Order = Reserve | Released | Reset
Receipt = Charge | Failure | None  # only a `Reserve` gets a charge


class _Desk(Struct, eq=False):
    """One ledger, and the orders that wait for it. While `busy`, a task is working through them."""

    log: LoggedLedger
    reconnects: int | None  # the connection's count when `log` was compared; None if it is spoilt
    queue: list[tuple[Order, "asyncio.Future[Receipt]"]] = field(default_factory=list)
    busy: bool = False
    used: float = 0.0


class Keeper:
    """The ledgers in this worker's memory, by subject."""

    def __init__(self, storage: Storage, metrics: Metrics, tasks: Tasks) -> None:
        self.appender = Appender(storage, self._stored, self._not_stored)
        self._storage = storage
        self._metrics = metrics
        self._tasks = tasks
        self._stats = storage.bus.stats
        self._loop = asyncio.get_running_loop()
        self._desks: dict[str, _Desk] = {}
        self._acks: dict[LoggedLedger, asyncio.Future[int]] = {}

    def submit(self, subject: str, order: Order) -> "asyncio.Future[Receipt]":
        if (desk := self._desks.pop(subject, None)) is None:
            desk = _Desk(LoggedLedger(subject.encode()), self._stats["reconnects"])
        self._desks[subject] = desk  # which keeps them in the order of their last use
        desk.queue.append((order, receipt := self._loop.create_future()))
        if not desk.busy:
            desk.busy = True
            self._tasks.spawn(self._serve(subject, desk))
        return receipt

    def evict(self, room: int) -> int:
        """Drop idle ledgers, and the oldest beyond `room` bytes. Returns the bytes left."""
        stale, held = monotonic() - IDLE_SECONDS, 0
        for subject, desk in reversed(list(self._desks.items())):
            size = LEDGER_BYTES + ITEM_BYTES * desk.log.ledger.size
            if desk.busy or (desk.used > stale and (not held or held + size <= room)):
                held += size
            else:
                del self._desks[subject]
        return held

    async def _serve(self, subject: str, desk: _Desk) -> None:
        while desk.queue:
            waiting, desk.queue = desk.queue[:ROUND_ORDERS], desk.queue[ROUND_ORDERS:]
            try:
                receipts = await self._insist(subject, desk, [order for order, _ in waiting])
            except Exception as error:
                if not isinstance(error, TidegateError):
                    _log.error("a ledger failed", exc_info=error)
                    error = Unavailable(f"a budget's ledger failed ({type(error).__name__})")
                desk.reconnects, waiting, desk.queue = None, waiting + desk.queue, []
                receipts = [Failure.of(error)] * len(waiting)
            for (_, future), receipt in zip(waiting, receipts, strict=True):
                if not future.done():
                    future.set_result(receipt)
        desk.busy, desk.used = False, monotonic()

    async def _insist(self, subject: str, desk: _Desk, orders: list[Order]) -> list[Receipt]:
        for tries in range(1, MAX_TRIES):
            try:
                return await self._round(subject, desk, orders)
            except Unavailable:
                desk.reconnects = None
                if tries > 1:
                    await asyncio.sleep(PAUSE_SECONDS * 2**tries)
        return await self._round(subject, desk, orders)

    async def _round(self, subject: str, desk: _Desk, orders: list[Order]) -> list[Receipt]:
        storage = self._storage
        # A server that lost data uses its sequences again, and so would pass a stale fence.
        while desk.reconnects != (reconnects := self._stats["reconnects"]):
            desk.log = await ledgers.load(storage, subject, await ledgers.last(storage, subject))
            desk.reconnects = reconnects
        log, now = desk.log, storage.clock.now()
        snapshot, kept = log.snapshot_if_due(now), log.kept
        movements: list[Movement] = []
        receipts = [_carry_out(log, order, now, movements) for order in orders]
        if not movements and snapshot is None and log.kept == kept:
            if not log.ends_at(await ledgers.last(storage, subject)):
                raise Unavailable("another worker keeps changing a budget")
            return receipts
        entry, folded = log.entry(movements, snapshot), log.folded_sequence
        ack = self._acks[log] = self._loop.create_future()
        self.appender.append(log, _encode(entry))
        self.appender.flush_soon()
        log.logged(entry, await ack, log.appending, now)
        self._metrics.budget_appends += 1
        if snapshot is not None:
            self._tasks.spawn(self._purge(subject, folded))
        return receipts

    async def _purge(self, subject: str, before: int) -> None:
        try:
            await ledgers.purge_before(self._storage, subject, before)
        except Unavailable as error:  # the next one takes these entries too
            _log.warning("cannot shorten a budget's log: %s", error)

    def _stored(self, log: LoggedLedger, sequence: int) -> None:
        self._acks.pop(log).set_result(sequence)

    def _not_stored(self, log: LoggedLedger, why: str) -> None:
        self._acks.pop(log).set_exception(Unavailable(why))


def _carry_out(log: LoggedLedger, order: Order, now: float, movements: list[Movement]) -> Receipt:
    receipt: Receipt = None
    movement: Movement | None
    if type(order) is Reserve:
        receipt, movement = log.ledger.reserve(order.decision, order.charge, now)
        if movement is not None:
            log.note_limits(order.charge.limits)
        else:
            log.note_reading(order.charge.limits)
    elif type(order) is Released:
        movement = log.ledger.release(order)
    else:
        assert type(order) is Reset
        movement = log.ledger.reset(order)
    if movement is not None:
        movements.append(movement)
    return receipt
