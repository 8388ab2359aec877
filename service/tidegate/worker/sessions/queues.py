"""Requests wait by session, are decided in rounds, and are answered once the log confirms them.

A round that changes the session is confirmed by its fenced append. One that changes nothing is
confirmed by reading that the log still ends where the session does. If either fails, the session is
rebuilt from the log and the round is decided again. A session that is not in memory needs no path
of its own: it starts out empty, like any copy that is out of date.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from time import monotonic
from typing import Any

import msgspec

from tidegate.bus.connection import Bus
from tidegate.engine.datasets import DataNotReady
from tidegate.engine.policy import Functors
from tidegate.engine.protection import Backlog
from tidegate.engine.session import SessionState
from tidegate.errors import TidegateError, Unavailable
from tidegate.wire import subjects
from tidegate.wire.envelope import Request
from tidegate.wire.log import FORMAT_VERSION, Entry, Event
from tidegate.wire.operations import Open
from tidegate.wire.results import Failure
from tidegate.worker.budgets.ordering import Budgets
from tidegate.worker.metrics import Metrics
from tidegate.worker.sessions import deciding
from tidegate.worker.sessions.batches import Batch, Job, Requests
from tidegate.worker.sessions.feeding import Feeder
from tidegate.worker.sessions.reloading import Reloader
from tidegate.worker.sessions.replies import Replies
from tidegate.worker.sessions.scheduler import Scheduler
from tidegate.worker.sessions.tenants import CachedSession, TenantState
from tidegate.worker.settings import WorkerSettings
from tidegate.worker.storage import asks
from tidegate.worker.storage.jetstream import Storage
from tidegate.worker.storage.log import MAX_TRIES, PAUSE_SECONDS, Appender
from tidegate.worker.tasks import Tasks

ENTRY_MARGIN_BYTES = 1_024  # so that any stored event also fits in a reply to an operator
THREAD_TURN_SECONDS = 0.02  # long enough to pay for the handover

_encode = msgspec.json.Encoder().encode
_log = logging.getLogger("tidegate.worker")


@dataclass
class SessionQueues:
    """Every tenant's sessions in memory, each with its queue of requests."""

    bus: Bus
    storage: Storage
    settings: WorkerSettings
    functors: Functors
    replies: Replies
    metrics: Metrics
    tasks: Tasks
    budgets: Budgets
    feeder: Feeder

    def __post_init__(self) -> None:
        self.tenants: dict[str, TenantState] = {}
        self.appender = Appender(self.storage, self._stored, self._not_stored)
        self._appending: dict[CachedSession, list[Event]] = {}
        self._stats = self.storage.bus.stats
        self._indexing = asyncio.Lock()
        self._reloader = Reloader(self.storage)
        flush = self.appender.flush
        self._scheduler = Scheduler(self.tenants, self.tasks, self._work, self._fail, flush)

    def add_tenant(self, name: str) -> TenantState | None:
        """None if no tenant could have this name."""
        if subjects.is_name(name):
            self.tenants[name] = TenantState(name, self.storage, self.settings, self.functors)
        return self.tenants.get(name)

    def submit(self, tenant: TenantState, batch: Batch, requests: Requests) -> None:
        self.replies.count(tenant, batch.count, batch.size)
        weight, sessions = batch.size // batch.count, tenant.sessions
        for index, request in enumerate(requests):
            if not isinstance(request, Request):
                self.replies.reject(batch, index, request)
                continue
            try:
                cached = sessions.get(request.session) or self._new_session(tenant, request.session)
            except TidegateError as error:
                self.replies.reject(batch, index, Failure.of(error))
                continue
            cached.used = batch.received
            cached.queue.append(Job(batch, index, request, weight))
            if not cached.busy:
                self._scheduler.add(cached)
        if batch.left:
            self._scheduler.start()
        else:
            self.replies.finish(tenant, batch)

    def _new_session(self, tenant: TenantState, session_id: str) -> CachedSession:
        state, reconnects = SessionState(tenant.engine, session_id), self._stats["reconnects"]
        subject = subjects.log(subjects.part_for(tenant.parts, session_id), session_id).encode()
        cached = CachedSession(subject, tenant=tenant, state=state, reconnects=reconnects)
        return tenant.sessions.setdefault(session_id, cached)

    def _work(self, cached: CachedSession, until: float) -> None:
        """Decide one round of a session's requests, stopping at about the time `until`."""
        if cached.queue[0].is_late(until) and self._drop_late(cached):
            return
        if cached.reconnects != self._stats["reconnects"]:
            # A server that lost data uses its sequences again, and so would pass a stale fence.
            self._in_task(cached, self._compare_with_log(cached))
            return
        if self._scheduler.may_be_long(cached):
            self._in_task(cached, self._work_in_thread(cached))
        else:
            self._store(cached, lambda: self._decide(cached, until))

    async def _work_in_thread(self, cached: CachedSession) -> None:
        done = await self._scheduler.in_thread(
            cached.tenant, lambda: self._decide(cached, monotonic() + THREAD_TURN_SECONDS)
        )
        self._store_late(cached, done.result)

    async def _charge(self, cached: CachedSession, needed: deciding.NeedsLedgers) -> None:
        receipts = await self.budgets.reserve(cached.tenant.name, needed.check.decision)
        deciding.take_receipts(cached, needed, receipts)
        self._store_late(cached, lambda: needed.events)

    def _store_late(self, cached: CachedSession, decided: Callable[[], list[Event] | None]) -> None:
        """As `_store`, outside the scheduler's turn."""
        if cached.reconnects != self._stats["reconnects"]:
            raise Unavailable("the connection to NATS was lost")
        self._store(cached, decided)
        self.appender.flush_soon()
        self._scheduler.start_soon()

    def _decide(self, cached: CachedSession, until: float) -> list[Event] | None:
        """A round's events, or None if the session needs another turn first. It does no I/O."""
        ready = deciding.catch_up(cached, until) and deciding.index_text(cached, until)
        return deciding.decide(cached, until, self.settings, self.storage.clock) if ready else None

    def _store(self, cached: CachedSession, decided: Callable[[], list[Event] | None]) -> None:
        """Append what a round has decided, or do what it raises a need for."""
        try:
            if (events := decided()) is None:
                self._scheduler.add(cached)
                return
            entry = _encode(Entry(FORMAT_VERSION, cached.number + 1, tuple(events)))
        except deciding.NeedsLedgers as waiting:
            self._in_task(cached, self._charge(cached, waiting))
            return
        except deciding.NeedsCompiling:
            self._in_task(cached, self._compile(cached))
            return
        except DataNotReady as unready:
            self._in_task(cached, self._load_data(cached, unready))
            return
        except deciding.NeedsIndexing as needed:
            self._in_task(cached, self._index(cached, needed.index))
            return
        except Exception as error:
            job = cached.queue.pop(0) if cached.queue else cached.decided.pop()[0]
            self.replies.give_up(cached, job, _internal(cached, error))
            self._start_over(cached, "the engine failed")
            return
        if not events:
            self._in_task(cached, self._compare_with_log(cached))
        elif len(entry) <= self.storage.bus.max_body - ENTRY_MARGIN_BYTES:
            cached.tenant.stored_bytes += len(entry)
            if cached.asks_changed and asks.settled_by(events):
                self._in_task(cached, self._append_settling(cached, entry, events))
            else:
                self._appending[cached] = events
                self.appender.append(cached, entry)
        else:  # try each request in an append of its own, and refuse one that is too large alone
            if len(cached.decided) == 1:
                cached.decided[0][0].refusal = Failure.of(self.storage.bus.too_large(len(entry)))
            for job, _ in cached.decided:
                job.weight = deciding.APPEND_BYTES + 1
            self._start_over(cached, "an append was too large")

    async def _append_settling(
        self, cached: CachedSession, entry: bytes, events: list[Event]
    ) -> None:
        await asks.expect_settling(self.storage, cached.state, cached.sequence)
        if cached.reconnects != self._stats["reconnects"]:
            raise Unavailable("the connection to NATS was lost")
        self._appending[cached] = events
        self.appender.append(cached, entry)
        self.appender.flush_soon()

    def _stored(self, cached: CachedSession, sequence: int) -> None:
        self.metrics.appends += 1
        if not cached.number:
            cached.tenant.stored_sessions += 1
        previous = cached.sequence
        cached.advance(sequence, cached.appending)
        if cached.asks_changed or cached.releases:
            self._in_task(cached, self._follow_up(cached, previous))
        else:
            self._answer(cached)
        self.feeder.add(cached, self._appending.pop(cached))

    def _not_stored(self, cached: CachedSession, why: str) -> None:
        self.metrics.refused_appends += 1
        del self._appending[cached]
        self.feeder.doubt(cached.tenant.name)
        self._start_over(cached, why)

    def _answer(self, cached: CachedSession) -> None:
        """Send the results that the log has confirmed, and go on to the next round."""
        decided, cached.decided = cached.decided, []
        for job, result in decided:
            self.replies.answer(cached, job, result)
        cached.retries = 0
        self._next(cached)

    def _next(self, cached: CachedSession) -> None:
        if cached.queue:
            self._scheduler.add(cached)
            self._scheduler.start_soon()
            return
        cached.busy = False
        # A slow reload puts `used` ahead, to keep the session for its caller's next try.
        if not cached.number or (cached.state.ended and cached.used <= monotonic()):
            del cached.tenant.sessions[cached.state.id]

    def _fail(self, cached: CachedSession, failure: Failure) -> None:
        queue, cached.queue, cached.retries = cached.queue, [], 0
        for job in queue:
            self.replies.give_up(cached, job, failure)
        self._next(cached)

    def _drop_late(self, cached: CachedSession) -> bool:
        """Refuse the requests whose callers have stopped waiting. True if that was all of them."""
        now = monotonic()
        late = Failure("unavailable", "the request's time ran out while it waited")
        queue, cached.queue = cached.queue, []
        for job in queue:
            if job.is_late(now):
                self.replies.give_up(cached, job, late)
            else:
                cached.queue.append(job)
        if not cached.queue:
            self._next(cached)
        return not cached.queue

    def _start_over(self, cached: CachedSession, why: str) -> None:
        """Drop a session that may hold what the log does not, or lack what it does."""
        cached.reset()
        cached.retries += 1
        if cached.retries < MAX_TRIES:
            self._in_task(cached, self._recover(cached))
        else:
            self._fail(cached, Failure("unavailable", why))

    async def _recover(self, cached: CachedSession) -> None:
        if cached.retries > 1:
            await asyncio.sleep(PAUSE_SECONDS * 2**cached.retries)
        if not self._drop_late(cached):
            await self._compare_with_log(cached)

    async def _compare_with_log(self, cached: CachedSession) -> None:
        """Reload the session if its log has moved on, or else answer what was decided."""
        reconnects = self._stats["reconnects"]
        subject = cached.subject.decode()
        last = await self.storage.last(subjects.stream_of(subject), subject)
        cached.reconnects = reconnects
        if not cached.ends_at(last):
            cached.reset()
            self.metrics.reloads += 1
            await self._reloader.reload(cached, last)
            if last is not None and not cached.number:
                raise Unavailable("JetStream gave none of the session's entries")
            self._next(cached)
        elif cached.decided:
            await self._follow_up(cached)
        else:
            self._next(cached)

    async def _follow_up(self, cached: CachedSession, previous: int = 0) -> None:
        """Do what a logged round owes to the ledgers and the index of asks, and then answer."""
        if cached.releases:
            await self.budgets.release(cached.tenant.name, cached.releases)
            cached.releases = []
        if cached.asks_changed:
            results = [(job.request.operation, result) for job, result in cached.decided]
            await asks.update(self.storage, self.bus, cached.state, cached, results, previous)
            cached.asks_changed = False
        self._answer(cached)

    async def _compile(self, cached: CachedSession) -> None:
        job = cached.queue[0]
        operation = job.request.operation
        assert isinstance(operation, Open) and operation.policy is not None
        try:
            deciding.use_policy(job, await cached.tenant.compiled(operation.policy))
        except TidegateError as error:
            deciding.use_policy(job, Failure.of(error))
        self._next(cached)

    async def _load_data(self, cached: CachedSession, unready: DataNotReady) -> None:
        await cached.tenant.data.load(unready.readings)
        self._next(cached)

    async def _index(self, cached: CachedSession, index: Backlog) -> None:
        async with self._indexing:  # more threads would only keep the loop from the interpreter
            await asyncio.to_thread(index.work_slice)
        self._next(cached)

    def _in_task(self, cached: CachedSession, step: Coroutine[Any, Any, None]) -> None:
        """Run a slow step for a session. Whatever happens, its requests go on or are refused."""

        async def guarded() -> None:
            try:
                await step
            except Unavailable as error:
                self._start_over(cached, str(error))
            except TidegateError as error:
                cached.reset()
                self._fail(cached, Failure.of(error))
            except Exception as error:
                cached.reset()
                self._fail(cached, _internal(cached, error))

        self.tasks.spawn(guarded()).add_done_callback(lambda _: step.close())


def _internal(cached: CachedSession, error: Exception) -> Failure:
    details = {"tenant": cached.tenant.name, "session": cached.state.id}
    _log.error("the engine failed", exc_info=error, extra=details)
    return Failure("unavailable", f"the engine failed ({type(error).__name__}): see its log")
