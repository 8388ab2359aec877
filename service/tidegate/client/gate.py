"""Holds a handle's checks back until its records are in.

A check on a history that lacks a message would miss whatever that message carried.
"""

import asyncio
import threading
from concurrent.futures import Future

from msgspec.structs import replace

from tidegate.client.blocking import on_loop
from tidegate.errors import InvalidRequest, Unavailable
from tidegate.wire.operations import Record


class Gate:
    def __init__(self) -> None:
        self.pending: dict[object, list[Future[None]]] = {}
        self.failed: list[tuple[Record, BaseException]] = []
        self._lock = threading.Lock()

    def begin(self) -> object:
        ticket = object()
        with self._lock:
            self.pending[ticket] = []
        return ticket

    def same_attempt(self, record: Record) -> Record:
        """Give a repeat of a failed record its first id: the first may have been stored."""
        for earlier, _ in self.failed:
            if replace(record, id=earlier.id) == earlier:
                return earlier
        return record

    def finish(self, ticket: object, record: Record, error: BaseException | None) -> None:
        with self._lock:
            if self.failed:
                self.failed = [item for item in self.failed if not _same_message(item[0], record)]
            if error is not None:
                self.failed.append((record, error))
            waiters = self.pending.pop(ticket, ())
        for waiter in waiters:
            waiter.set_result(None)

    def discard(self) -> None:
        self.failed = []

    async def wait(self, timeout: float) -> None:
        """Return once every earlier record is in, or raise."""
        waiters: list[Future[None]] = []
        with self._lock:
            for waiting in self.pending.values():
                waiters.append(Future())
                waiters[-1].set_running_or_notify_cancel()  # so that only `finish` settles it
                waiting.append(waiters[-1])
        if waiters and not await on_loop(_all_done(waiters, timeout)):
            raise Unavailable("an earlier record is still not in: was it awaited?")
        for _, error in self.failed:
            kind = InvalidRequest if isinstance(error, InvalidRequest) else Unavailable
            raise kind(
                f"an earlier record failed ({error or type(error).__name__}). Record it again, "
                "or call discard_failed() if no model saw it"
            )


async def _all_done(waiters: list[Future[None]], timeout: float) -> bool:
    _, unfinished = await asyncio.wait(map(asyncio.wrap_future, waiters), timeout=timeout)
    return not unfinished


def _same_message(first: Record, second: Record) -> bool:
    """Inputs may differ, since an unknown input is one reason for a record to fail."""
    return first.contents == second.contents and first.result_of == second.result_of
