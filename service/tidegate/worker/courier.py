"""Requests from one worker to another, given up as soon as the other seems to be gone."""

import asyncio
from itertools import count
from time import monotonic

from tidegate.bus.connection import Bus
from tidegate.bus.parser import NO_RESPONDERS
from tidegate.worker.membership import Membership

HOME_SECONDS = 5.0  # for a home that is alive but slow, perhaps reloading what was asked for


class Courier:
    """Call `expire` several times a second."""

    def __init__(self, bus: Bus, membership: Membership) -> None:
        self._bus = bus
        self._membership = membership
        self._inbox = bus.new_inbox().encode()
        self._numbers = count(1)
        self._waiting: dict[bytes, tuple[str, float, asyncio.Future[bytes | None]]] = {}

    async def start(self) -> None:
        await self._bus.listen(f"{self._inbox.decode()}.*", self._on_reply)

    def ask(self, worker: str, subject: str, body: bytes) -> "asyncio.Future[bytes | None]":
        """The worker's answer, or None if it gives none, so that this worker must."""
        inbox = b"%b.%d" % (self._inbox, next(self._numbers))
        answer = asyncio.get_running_loop().create_future()
        self._waiting[inbox] = worker, monotonic() + HOME_SECONDS, answer
        self._bus.post(subject.encode(), body, inbox)
        return answer

    def expire(self) -> None:
        now = monotonic()
        for inbox, (worker, deadline, _) in list(self._waiting.items()):
            if now > deadline or worker not in self._membership.others:
                self._end(inbox, None)

    def _on_reply(self, inbox: bytes, _reply: bytes, header: bytes, body: bytes) -> None:
        if inbox in self._waiting:
            if gone := header.startswith(NO_RESPONDERS):
                self._membership.forget(self._waiting[inbox][0])
            self._end(inbox, None if gone else body)

    def _end(self, inbox: bytes, body: bytes | None) -> None:
        if not (answer := self._waiting.pop(inbox)[2]).done():
            answer.set_result(body)
