"""Sends the held records that no check has come for: after a while, at a close, and at exit."""

import asyncio
import functools
import logging
import threading
from importlib import import_module
from time import monotonic

from tidegate import forking
from tidegate.client import blocking
from tidegate.client.pending import PendingRecords
from tidegate.client.transport import Transport
from tidegate.errors import TidegateError, Unavailable

LINGER_SECONDS = 0.2  # longer than code takes to reach its check, and shorter than a model's turn
SWEEP_SECONDS = 0.05
RETRY_SECONDS = 1.0

_log = logging.getLogger("tidegate")
_lock = forking.new_lock()
_watching = _exiting = False


def exiting() -> bool:
    """Whether it is too late for a held record to be sent at exit."""
    try:
        _send_at_exit()
    except RuntimeError:  # the hooks have begun to run
        return True
    return _exiting


def watch() -> None:
    """Call it once a record is held."""
    global _watching
    if _watching:
        return
    with _lock:
        if not _watching:
            asyncio.run_coroutine_threadsafe(_sweep(), blocking.background_loop())
            _watching = True


async def drain(transport: Transport | None = None) -> None:
    """Send all that is held, or all for one client. Then raise the first failure, if any."""
    failures: list[TidegateError] = []
    silent: list[Transport] = []  # one deadline is long enough to wait
    for records in PendingRecords.unfinished():
        senders = [each.sender for each in records.held]
        own = [sender for sender in senders if transport in (None, sender.transport)]
        try:
            if own and own[0].transport not in silent:
                await own[0].drain()
            if own or transport in (None, records.untold and records.untold.transport):
                records.tell()
        except TidegateError as error:
            failures.append(error)
            silent += [own[0].transport] if own and isinstance(error, Unavailable) else []
    if failures:
        raise failures[0]


async def _sweep() -> None:
    global _watching
    sending: dict[PendingRecords, asyncio.Task[None]] = {}
    while True:
        await asyncio.sleep(SWEEP_SECONDS)
        sending = {records: task for records, task in sending.items() if not task.done()}
        with _lock:
            _watching = False  # before looking, since `watch` reads it with no lock
            holding = [records for records in PendingRecords.unfinished() if records.held]
            if not (holding or sending):
                return
            _watching = True
        for records in holding:
            if records not in sending and monotonic() - records.held_since >= LINGER_SECONDS:
                sending[records] = asyncio.create_task(_send(records))


async def _send(records: PendingRecords) -> None:
    """What cannot be sent stays held, for the next check to raise or the next sweep to send."""
    try:
        if held := records.held:
            await held[0].sender.drain(past_failures=False)
    except TidegateError:
        records.held_since = monotonic() + RETRY_SECONDS


@functools.cache
def _send_at_exit() -> None:
    """`atexit` would not do: a child of `multiprocessing` skips it, and by then the thread pool
    that looks up host names has shut. Such hooks run last in, first out."""
    import_module("concurrent.futures.thread")
    threading._register_atexit(_exit)  # type: ignore[attr-defined]


def _exit() -> None:
    global _exiting
    _exiting = True
    try:
        blocking.run(drain())
    except TidegateError as error:
        _log.error("a record made with wait=False was lost at exit: %s", error)


def _restart() -> None:
    global _watching
    _watching = False


forking.in_child(_restart)
