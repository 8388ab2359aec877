"""The sessions that `analyze` opens for itself: one for each conversation, and not too many.

A session is used again only for a transcript that starts with the whole of the last one that it
judged. Two conversations therefore part at their first difference, and share no later state.
"""

import atexit
import contextlib
import weakref
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from tidegate import forking
from tidegate.client import blocking
from tidegate.client.connection import Client
from tidegate.client.session import Session
from tidegate.errors import InvalidRequest, TidegateError, Unavailable
from tidegate.transcript.analysis import Analyst
from tidegate.transcript.choice import SessionChoice
from tidegate.transcript.conversation import Conversation
from tidegate.transcript.recorder import Labels, Recorder
from tidegate.transcript.turns import Turn
from tidegate.wire.decision import Decision
from tidegate.wire.labels import Sinks

MAX_SESSIONS = 128  # past this the least recently used ends, and costs a resend if it comes back
MAX_CHARACTERS = 64 << 20  # of text in all of them, since the engine holds and indexes it too


@dataclass
class PooledSession:
    """`counted` is whether a call at its end was allowed under a budget, and `last` is the
    caller's own object for that turn."""

    session: Session
    analyst: Analyst
    counted: bool = False
    last: object = None
    characters: int = 0


# Filled from finalizers, which may run anywhere and so must not wait on the network or a lock.
_retired: deque[Session] = deque()
_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()


class Pool:
    def __init__(self, choice: SessionChoice) -> None:
        self._choice = choice
        self._client: Client | None = None
        self._held: dict[int, PooledSession] = {}
        self._lock = forking.new_lock()
        _pools.add(self)
        weakref.finalize(self, _retire_all, self._held).atexit = False

    async def judge(
        self, labels: Labels, turns: list[Turn], last: object, answer: Sinks | None
    ) -> tuple[list[Decision], list[str]]:
        """As `Analyst.judge`. `last` is the caller's own object for the last turn."""
        if (client := self._choice.connect()) is not self._client:
            self._client = client
            self.clear()
            atexit.unregister(_end_all)  # handlers run last in, first out, and it needs the client
            atexit.register(_end_all)
        key, held = self._take(turns)
        seen = len(held.analyst.transcript) if held else 0
        if held and held.counted and held.last is not last and seen == len(turns):
            # It may be another conversation with the same words, which gets a decision of its own.
            _retired.append(held.session)
            held = None
        while True:
            reused, held = held is not None, held or self._new(labels)
            try:
                decisions, ids = await held.analyst.judge(turns, last, answer)
                break
            except BaseException as error:
                _retired.append(held.session)
                if not (reused and isinstance(error, InvalidRequest)):
                    raise
                held = None  # the service may have ended or expired the session since
        held.characters += sum(len(turn.text) for turn in turns[seen if reused else 0 :])
        settled = all(decision.verdict != "ask" for decision in decisions)
        held.counted = settled and (self._choice.has_policy or any(d.floor for d in decisions))
        held.last = last
        self._give(key, held)
        await end_retired()
        return decisions, ids

    def _new(self, labels: Labels) -> PooledSession:
        session = self._choice.own_session()
        # A proxy, so that a runtime's sessions end as soon as the program drops the runtime.
        conversation = Conversation(Recorder(session, weakref.proxy(labels)), private=True)
        return PooledSession(session, Analyst(conversation, budgeted=self._choice.has_policy))

    def _take(self, turns: Sequence[Turn]) -> tuple[int, PooledSession | None]:
        """The key for these turns, and the session that they continue, now the caller's alone."""
        keys = list(accumulate(map(hash, turns), lambda before, turn: hash((before, turn))))
        with self._lock:
            for key in reversed(keys):
                held = self._held.get(key)
                if held is not None and (seen := held.analyst.transcript) == turns[: len(seen)]:
                    return keys[-1], self._held.pop(key)
        return keys[-1], None

    def _give(self, key: int, held: PooledSession) -> None:
        with self._lock:
            if key in self._held:
                _retired.append(self._held.pop(key).session)
            self._held[key] = held
            characters = sum(other.characters for other in self._held.values())
            while len(self._held) > (1 if characters > MAX_CHARACTERS else MAX_SESSIONS):
                oldest = self._held.pop(next(iter(self._held)))
                characters -= oldest.characters
                _retired.append(oldest.session)

    def clear(self) -> None:
        with self._lock:
            _retire_all(self._held)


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


def _end_all() -> None:
    for pool in list(_pools):
        pool.clear()
    blocking.run(end_retired())


def _retire_all(held: dict[int, PooledSession]) -> None:
    while held:
        _retired.append(held.popitem()[1].session)


def _forget_all() -> None:
    """A forked child must neither use nor end its parent's sessions."""
    _retired.clear()
    for pool in _pools:
        pool._held.clear()


forking.in_child(_forget_all)
