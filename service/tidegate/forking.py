"""Locks that a forked child can use, whatever the parent's other threads were doing.

A fork copies only its own thread, so a lock that another held would stay held, over data that is
half changed. A fork therefore waits until it holds all of these.
"""

import os
import threading
from collections.abc import Callable
from weakref import WeakSet

_locks: "WeakSet[threading.RLock]" = WeakSet()
_listing = threading.RLock()
_taken: "list[threading.RLock]" = []


def new_lock() -> "threading.RLock":
    """A reentrant lock. Never wait on the network while holding it."""
    lock = threading.RLock()
    with _listing:
        _locks.add(lock)
    return lock


def in_child(reset: Callable[[], None]) -> None:
    """Have each forked child call `reset` before anything else."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


def _take_all() -> None:
    """It waits for one lock at a time with none in hand, so no order of nesting can deadlock."""
    awaited = _listing
    while True:
        awaited.acquire()
        taken = [awaited]
        if (busy := _take_rest(taken)) is None:
            _taken.extend(taken)
            return
        for lock in taken:
            lock.release()
        awaited = busy


def _take_rest(taken: "list[threading.RLock]") -> "threading.RLock | None":
    """Returns the first lock that another thread holds, if any does."""
    if not _listing.acquire(blocking=False):
        return _listing
    taken.append(_listing)
    for lock in list(_locks):
        if not lock.acquire(blocking=False):
            return lock
        taken.append(lock)
    return None


def _release_all() -> None:
    taken, _taken[:] = _taken[:], []
    for lock in taken:
        lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_release_all)
