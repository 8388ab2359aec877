"""Which workers are alive, and which of them is a session's home.

Workers may disagree about both. That costs a reload, and never a wrong answer.
"""

import secrets
from collections.abc import Callable
from hashlib import blake2b
from time import monotonic

import msgspec

from tidegate.bus.connection import Bus
from tidegate.wire import subjects
from tidegate.wire.base import Tolerant

HEARTBEAT_SECONDS = 0.25
SILENCE_SECONDS = 1.0  # four missed heartbeats, and a worker's sessions move


class Heartbeat(Tolerant, frozen=True):
    worker: str
    serving: bool


class Membership:
    """This worker's view of the pool. `others` says when each was last heard."""

    def __init__(self, bus: Bus, can_serve: Callable[[], bool]) -> None:
        self.id = secrets.token_hex(4)
        self.leaving = False
        self.epoch = 1  # changes whenever homes may have
        self.echoed = 0.0  # when this worker last heard itself: a real round trip
        self.others: dict[str, float] = {}
        self._bus = bus
        self._can_serve = can_serve
        self._beat = monotonic()

    @property
    def serving(self) -> bool:
        return not self.leaving and self._can_serve()

    async def join(self) -> None:
        await self._bus.listen(subjects.HEARTBEATS, self._on_heartbeat)
        await self._bus.round_trip()
        self.beat()

    def leave(self) -> None:
        self.leaving = True
        self.epoch += 1
        self._announce()

    def beat(self) -> None:
        # Counted from the last beat, so that this worker's own stall does not drop the others.
        for worker, heard in list(self.others.items()):
            if self._beat + HEARTBEAT_SECONDS - heard > SILENCE_SECONDS:
                self.forget(worker)
        self._beat = monotonic()
        self._announce()

    def forget(self, worker: str) -> None:
        if self.others.pop(worker, None) is not None:
            self.epoch += 1

    def home(self, tenant: str, session: str) -> str:
        """The worker for a session. By rendezvous hash, so a change moves the fewest sessions."""
        if not self.others:
            return self.id
        key = f" {tenant} {session}".encode()
        workers = self.others if self.leaving else (self.id, *self.others)
        return max(workers, key=lambda w: blake2b(w.encode() + key, digest_size=8).digest())

    def _announce(self) -> None:
        heartbeat = Heartbeat(self.id, self.serving)
        self._bus.post(subjects.HEARTBEATS.encode(), msgspec.json.encode(heartbeat))

    def _on_heartbeat(self, _subject: bytes, _reply: bytes, _header: bytes, body: bytes) -> None:
        heartbeat = msgspec.json.decode(body, type=Heartbeat)
        if heartbeat.worker == self.id:
            self.echoed = monotonic()
        elif not heartbeat.serving:
            self.forget(heartbeat.worker)
        else:
            if heartbeat.worker not in self.others:
                self.epoch += 1
                self._announce()  # so that a newcomer knows the pool at once
            self.others[heartbeat.worker] = monotonic()
