"""Shares the processor between tenants, in short turns with the network served in between.

One operation cannot be cut short, so a round that may be long runs in a thread instead. The
interpreter then alternates between it and the loop, which goes on beating and serving.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from time import monotonic, thread_time
from typing import TypeVar
from weakref import WeakKeyDictionary

from tidegate.engine.session import SessionState
from tidegate.errors import TidegateError
from tidegate.wire.operations import Operation, Protect
from tidegate.wire.results import Failure
from tidegate.worker.sessions.tenants import CachedSession, TenantState
from tidegate.worker.storage.registry import CONFIRM_SECONDS
from tidegate.worker.tasks import Tasks

TURN_SECONDS = 0.002
OVERRUN_SECONDS = 0.01  # after a turn that ran over by more, its tenant sits out as long
RIVAL_SECONDS = 5.0  # another tenant that was heard from this recently is likely to come back

LONG_BYTES = 256 * 1024  # of a request that a policy may take many turns to read
LONG_SEARCHED_BYTES = 16 * 1024  # the same, for labels and the guard
LOOK_AHEAD = 128  # requests; about as many as one turn decides
STALL_SECONDS = 0.25  # a turn that took this long shows that small requests can be slow too
STALL_FACTOR = 20  # so its tenant is kept off the loop for this many times as long
THREADS = 4  # each one that runs slows the loop, which takes turns with them all

T = TypeVar("T")


def is_long(session: SessionState, operation: Operation, size: int) -> bool:
    """Whether an operation of about `size` bytes may take much more than a turn."""
    if type(operation) is Protect:  # a guard first reads all that came before
        return session.size + size > LONG_SEARCHED_BYTES
    return size > LONG_SEARCHED_BYTES and (size > LONG_BYTES or session.indexed)


@dataclass
class Scheduler:
    """Gives each tenant a turn in rotation, in which `work` is called on its ready sessions."""

    tenants: dict[str, TenantState]
    tasks: Tasks
    work: Callable[[CachedSession, float], None]
    fail: Callable[[CachedSession, Failure], None]
    after_turn: Callable[[], None]

    def __post_init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[TenantState] = deque()
        self._due = False
        self._threads = ThreadPoolExecutor(THREADS, "deciding")
        self._free_threads = asyncio.Semaphore(THREADS)
        self._own_thread: WeakKeyDictionary[TenantState, asyncio.Lock] = WeakKeyDictionary()
        self._off_loop: dict[str, float] = {}  # until when, by the name of a tenant that stalled it

    def may_be_long(self, cached: CachedSession) -> bool:
        """Whether the session's next round should go through `in_thread`."""
        if self._off_loop and (name := cached.tenant.name) in self._off_loop:
            if monotonic() < self._off_loop[name]:
                return True
            del self._off_loop[name]
        for job in islice(cached.queue, LOOK_AHEAD):
            if is_long(cached.state, job.request.operation, job.weight):
                return True
        return False

    async def in_thread(self, tenant: TenantState, work: Callable[[], T]) -> Future[T]:
        """Run `work` to its end. A tenant has one thread at a time, so it cannot take them all."""
        async with self._own_thread.setdefault(tenant, asyncio.Lock()), self._free_threads:
            await tenant.confirm(monotonic() - CONFIRM_SECONDS * 3 / 4)  # the wait may be long
            done = self._threads.submit(work)
            await asyncio.gather(asyncio.wrap_future(done), return_exceptions=True)
            return done

    def add(self, cached: CachedSession) -> None:
        """Queue a session for `work`. Follow it with `start` or `start_soon`."""
        cached.busy = True
        tenant = cached.tenant
        tenant.ready.append(cached)
        if not tenant.scheduled:
            tenant.scheduled = True
            self._waiting.append(tenant)

    def start(self) -> None:
        """Take a turn at once, but only one before the loop has been round.

        Otherwise a burst of messages would each get a turn, with nobody else served in between.
        """
        if not self._due:
            self._due = True
            self._loop.call_soon(self._next)
            try:
                if self._waiting:
                    self._serve(self._waiting.popleft())
            finally:
                self.after_turn()

    def start_soon(self) -> None:
        if not self._due and self._waiting:
            self._due = True
            self._loop.call_soon(self._next)

    def _next(self) -> None:
        self._due = False
        if self._waiting:
            self.start()

    def _serve(self, tenant: TenantState) -> None:
        now = monotonic()
        if now - tenant.confirmed > CONFIRM_SECONDS:
            self.tasks.spawn(self._confirm(tenant, now))
            return
        ready, until, began = tenant.ready, now + TURN_SECONDS, thread_time()
        try:
            while ready and now < until:
                self.work(ready.popleft(), until)
                now = monotonic()
        finally:
            spent = thread_time() - began if now - until > OVERRUN_SECONDS else 0.0
            if spent > STALL_SECONDS:
                self._off_loop[tenant.name] = now + STALL_FACTOR * spent
            if spent > OVERRUN_SECONDS and self._has_rival(tenant, now - spent):
                self._loop.call_later(spent, self._resume, tenant)
            elif ready:
                self._waiting.append(tenant)
            else:
                tenant.scheduled = False

    def _has_rival(self, tenant: TenantState, now: float) -> bool:
        """Whether another tenant is likely to want the processor."""
        others = (other for other in self.tenants.values() if other is not tenant)
        return any(now - other.active < RIVAL_SECONDS for other in others)

    async def _confirm(self, tenant: TenantState, now: float) -> None:
        try:
            await tenant.confirm(now - CONFIRM_SECONDS / 2)
        except TidegateError as error:
            while tenant.ready:
                self.fail(tenant.ready.popleft(), Failure.of(error))
        finally:
            self._resume(tenant)

    def _resume(self, tenant: TenantState) -> None:
        tenant.scheduled = bool(tenant.ready)
        if tenant.scheduled:
            self._waiting.append(tenant)
            self.start_soon()
