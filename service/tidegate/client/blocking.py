"""Sync calls on async code, so that each piece of logic is written once.

`run` drives a coroutine on the caller's thread, with no event loop. That works because everything
that really waits goes through `on_loop`, which blocks in place when it is called under `run`.
"""

import asyncio
import contextlib
import functools
import math
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from tidegate import forking
from tidegate.errors import InvalidRequest, Unavailable

WATCH_SECONDS = 0.25  # between looks at a loop that a call is waiting on

P = ParamSpec("P")
T = TypeVar("T")


class _ThreadMode(threading.local):
    blocking = False


_mode = _ThreadMode()
_starting = forking.new_lock()


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    outer, _mode.blocking = _mode.blocking, True
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]
    finally:
        _mode.blocking = outer
    coroutine.close()
    raise InvalidRequest("this call has to wait on the event loop: use its async form")


def sync_form(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    """The sync twin of a method whose name ends in `_async`."""

    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run(method(self, *args, **kwargs))

    call.__name__ = method.__name__.removesuffix("_async")
    return call


def is_blocking() -> bool:
    """Whether the current coroutine is being driven by `run`."""
    return _mode.blocking


def current_loop() -> asyncio.AbstractEventLoop:
    """The loop on which this caller's connections and timers belong."""
    return background_loop() if _mode.blocking else asyncio.get_running_loop()


async def on_loop(
    coroutine: Coroutine[Any, Any, T],
    loop: asyncio.AbstractEventLoop | None = None,
    patience: float = math.inf,
) -> T:
    """Await `coroutine` on `loop`, from any loop or from under `run`.

    Its own deadlines pass only while that loop turns. So this gives up if the loop stops, or is
    held up for `patience` seconds.
    """
    loop = loop or current_loop()
    here = asyncio._get_running_loop() is loop
    if here and not _mode.blocking:
        return await coroutine
    if here or not loop.is_running():
        coroutine.close()
        if here:
            raise InvalidRequest("a sync call would block its own connection: use the async form")
        raise InvalidRequest("the event loop that this client was connected on is not running")
    errand = _Errand(coroutine, loop, patience)
    try:
        return errand.wait_blocking() if _mode.blocking else await errand.wait()
    except BaseException:
        errand.cancel()
        raise


class _Errand(Generic[T]):
    """A coroutine on another thread's loop. `run_coroutine_threadsafe` would do, but its futures
    and its further turn of the loop would be a tenth of a sync check."""

    def __init__(
        self, coroutine: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop, patience: float
    ) -> None:
        self._coroutine, self._loop, self._patience = coroutine, loop, patience
        self._task: asyncio.Task[None] | None = None
        self._result: T
        self._error: BaseException | None = None
        self._cancelled = False
        self._silent = 0.0  # seconds for which the loop has not been seen to turn

    def wait_blocking(self) -> T:
        done = threading.Lock()
        done.acquire()
        self._post(self._start, done.release)
        while not done.acquire(timeout=WATCH_SECONDS):
            self._watch()
        return self._outcome()

    async def wait(self) -> T:
        here, done = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # the caller's loop has closed
                here.call_soon_threadsafe(done.set)

        self._post(self._start, wake)
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(WATCH_SECONDS):
                    await done.wait()
            if done.is_set():
                return self._outcome()
            self._watch()

    def cancel(self) -> None:
        self._cancelled = True
        self._post(lambda: self._task and self._task.cancel())

    def _post(self, call: Callable[..., object], *args: object) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed, as `_watch` will find
            self._loop.call_soon_threadsafe(call, *args)

    def _start(self, wake: Callable[[], None]) -> None:
        if self._cancelled:
            self._coroutine.close()
        else:
            self._task = self._loop.create_task(self._run(wake))

    async def _run(self, wake: Callable[[], None]) -> None:
        try:
            self._result = await self._coroutine
        except asyncio.CancelledError:  # not the caller, which must not be told that it was
            self._error = Unavailable("the call was cancelled on its client's event loop")
        except BaseException as error:
            self._error = error
        wake()

    def _outcome(self) -> T:
        if self._error is not None:
            raise self._error
        return self._result

    def _watch(self) -> None:
        self._silent += WATCH_SECONDS
        if not self._loop.is_running():
            raise Unavailable("the event loop that this client was connected on has stopped")
        if self._silent > self._patience + WATCH_SECONDS:
            raise Unavailable(
                f"the event loop that this client was connected on was blocked for "
                f"{self._patience:g} s. Is it waiting for this call?"
            )
        self._post(setattr, self, "_silent", 0.0)


def background_loop() -> asyncio.AbstractEventLoop:
    """One loop per process, on a daemon thread, for callers that have none to lend."""
    with _starting:
        return _start_loop(os.getpid())  # a forked child inherits the loop but not its thread


@functools.cache
def _start_loop(pid: int) -> asyncio.AbstractEventLoop:
    loop, running = asyncio.new_event_loop(), threading.Event()
    loop.call_soon(running.set)
    threading.Thread(target=loop.run_forever, name="tidegate", daemon=True).start()
    running.wait()
    return loop
