"""The sessions that `analyze` opens for itself: one for each conversation, and not too many.

A session is used again only for a transcript that starts with the whole of the last one that it
judged. Two conversations therefore part at their first difference, and share no later state.
"""

import atexit
import contextlib
import os
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from tidegate.client import blocking
from tidegate.client.session import Session
from tidegate.errors import TidegateError, Unavailable
from tidegate.labels.conversation import Conversation, Labelled

MAX_SESSIONS = 128  # past this the least recently used ends, and costs a resend if it comes back
MAX_CHARACTERS = 64 << 20  # of text in all of them, since the engine holds and indexes it too


@dataclass
class Held:
    """`counted` is whether a call at its end was allowed under a budget, and `last` is the
    caller's own object for that turn."""

    session: Session
    talk: Conversation = Conversation()  # noqa: RUF009 (it is immutable)
    counted: bool = False
    last: object = None
    characters: int = 0


# Filled from finalizers, which may run anywhere and so must not wait on the network or a lock.
_retired: deque[Session] = deque()
_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()


class Pool:
    def __init__(self) -> None:
        self._held: dict[int, Held] = {}
        self._lock = threading.Lock()
        _pools.add(self)
        weakref.finalize(self, _retire_all, self._held).atexit = False

    def take(self, turns: Sequence[Labelled]) -> tuple[int, Held | None]:
        """The key for these turns, and the session that they continue, now the caller's alone."""
        keys = list(accumulate(map(hash, turns), lambda before, turn: hash((before, turn))))
        with self._lock:
            for key in reversed(keys):
                held = self._held.get(key)
                if held is not None and held.talk.turns == turns[: len(held.talk.turns)]:
                    return keys[-1], self._held.pop(key)
        return keys[-1], None

    def give(self, key: int, held: Held) -> None:
        with self._lock:
            if key in self._held:
                retire(self._held.pop(key).session)
            self._held[key] = held
            characters = sum(other.characters for other in self._held.values())
            while len(self._held) > (1 if characters > MAX_CHARACTERS else MAX_SESSIONS):
                oldest = self._held.pop(next(iter(self._held)))
                characters -= oldest.characters
                retire(oldest.session)

    def clear(self) -> None:
        with self._lock:
            _retire_all(self._held)


def retire(session: Session) -> None:
    _retired.append(session)


async def end_retired() -> None:
    """One that cannot be ended expires by itself, and is no reason to fail an analysis."""
    with contextlib.suppress(IndexError, Unavailable):
        while _retired:
            try:
                await _retired.popleft().end()
            except Unavailable:
                raise
            except TidegateError:
                continue


def end_at_exit() -> None:
    """Call it once the client exists: handlers run last in, first out, and it must be open."""
    atexit.unregister(_end_all)
    atexit.register(_end_all)


def _end_all() -> None:
    for pool in list(_pools):
        pool.clear()
    blocking.run(end_retired())


def _retire_all(held: dict[int, Held]) -> None:
    while held:
        retire(held.popitem()[1].session)


def _forget_all() -> None:
    """A forked child must neither use nor end its parent's sessions."""
    _retired.clear()
    for pool in _pools:
        pool._held.clear()
        pool._lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_all)
