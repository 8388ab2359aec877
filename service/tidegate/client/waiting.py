"""Waiting for an ask's reviews. A notice only says when to look: the session has the answer."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from tidegate import forking
from tidegate.client import blocking
from tidegate.errors import Unavailable
from tidegate.wire.results import Approval

# A notice is lost while the connection is down, or if its worker dies, so a waiter also looks.
FIRST_LOOK_SECONDS = 2.0
SLOWEST_LOOK_SECONDS = 30.0
AFTER_EXPIRY_SECONDS = 0.25  # the service's clock may be a little behind this one

_lock = forking.new_lock()


class Waiters(dict[str, set[Future[None]]]):
    """Who waits, by the id of the decision. They may be on any thread and any event loop."""

    def wake(self, decision_id: str) -> None:
        with _lock:
            for notice in self.pop(decision_id, ()):
                notice.set_result(None)

    async def wait(
        self, decision_id: str, look: Callable[[], Awaitable[Approval]], timeout: float
    ) -> Approval:
        """`look` until the ask is no longer pending. An outage is an error only at the timeout."""
        deadline, pause = time.monotonic() + timeout, FIRST_LOOK_SECONDS
        while True:
            with self._expecting(decision_id) as notice:  # first, so that none falls in between
                try:
                    approval = await look()
                except Unavailable:
                    if time.monotonic() >= deadline:
                        raise
                    soon = pause = FIRST_LOOK_SECONDS
                else:
                    if approval.standing != "pending" or time.monotonic() >= deadline:
                        return approval
                    soon = min(pause, abs(approval.expires - time.time()) + AFTER_EXPIRY_SECONDS)
                await blocking.on_loop(_until(notice, min(soon, deadline - time.monotonic())))
            pause = min(2 * pause, SLOWEST_LOOK_SECONDS)

    @contextmanager
    def _expecting(self, decision_id: str) -> Iterator[Future[None]]:
        notice: Future[None] = Future()
        notice.set_running_or_notify_cancel()  # so that only `wake` can finish it
        with _lock:
            self.setdefault(decision_id, set()).add(notice)
        try:
            yield notice
        finally:
            with _lock:
                self.get(decision_id, set()).discard(notice)
                if not self.get(decision_id):
                    self.pop(decision_id, None)


async def _until(notice: Future[None], seconds: float) -> None:
    await asyncio.wait([asyncio.wrap_future(notice)], timeout=seconds)
