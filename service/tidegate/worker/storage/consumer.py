"""Reads a JetStream pull consumer in pages that are bounded in both messages and bytes.

nats-py's `fetch` bounds only the count. A few hundred large entries at once would pass the server's
`max_pending`, and it would drop the connection that every session shares.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

import msgspec
from msgspec import Struct

from tidegate.bus.connection import Bus
from tidegate.errors import Unavailable

PAGE_MESSAGES = 512
PAGE_BYTES = 2**20  # small, since a reader may stop early; a larger message is pulled by itself
PULL_SECONDS = 2.0
PULL_TICKS = 8  # that time is counted in ticks, so that the worker's own stall uses up only one
# In a cluster, a pull can reach a node that has yet to hear of a new consumer on another.
UNHEARD_PAUSES = (0.002, 0.01, 0.05)  # seconds

_NOBODY_LISTENS = b"503"
_NO_MORE_MESSAGES = (b"404", b"408")
_NO_MORE_BYTES = b"409"


class Stored(Struct, frozen=True, gc=False):
    """A message in a stream."""

    subject: str
    sequence: int
    data: bytes
    time: float = 0.0  # the server's, but not on what `Storage.last` gives
    left: int = 0  # how many more its consumer counted, if one delivered it


class PageReader:
    """Pulls from one consumer. First subscribe `on_message` to `inbox`.*, and set `left`.

    Some servers count too many as left, and never answer a pull for those. So when a pull is
    silent or ends early, `first_from` asks the stream's leader for the next message.
    """

    def __init__(
        self,
        bus: Bus,
        pull_subject: str,
        start: int,
        first_from: Callable[[int], Awaitable[Stored | None]],
    ) -> None:
        self._next, self._first_from = start, first_from
        self.inbox = bus.new_inbox()
        self._bus = bus
        self._pull_subject = pull_subject.encode()
        self.left = 0  # messages that the consumer has yet to deliver
        self._page: list[Stored] = []
        self._received = self._pulls = self._messages_due = self._bytes_due = 0
        self._reply = self._status = b""
        self._missed_one = False
        self._pulled = asyncio.Event()

    async def next_page(self, size: int = 0) -> list[Stored]:
        """Up to `size` bytes, or by default `PAGE_BYTES`. Empty once there is no more."""
        if self.left:
            await self._pull(PAGE_MESSAGES, size or PAGE_BYTES)
            for pause in UNHEARD_PAUSES:
                if self._status == _NOBODY_LISTENS:
                    await asyncio.sleep(pause)
                    await self._pull(PAGE_MESSAGES, size or PAGE_BYTES)
            if self._status == _NO_MORE_BYTES and not self._page:
                await self._pull(1, 0)  # 0 is no limit
        ended = self.left and self._status in _NO_MORE_MESSAGES
        if ended and (not self._page or await self._first_from(self._next) is None):
            self.left = 0
        page, self._page = self._page, []
        if self._missed_one or (self.left and not page):
            raise Unavailable("JetStream stopped in the middle of a read")
        return page

    async def _pull(self, messages: int, size: int) -> None:
        # A pull's closing status can arrive during the next pull, so each has its own subject.
        self._pulls += 1
        self._reply, self._status = f"{self.inbox}.{self._pulls}".encode(), b""
        self._messages_due, self._bytes_due = messages, size
        self._pulled.clear()
        request = msgspec.json.encode({"batch": messages, "max_bytes": size, "no_wait": True})
        self._bus.post(self._pull_subject, request, self._reply)
        for _ in range(PULL_TICKS):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._pulled.wait(), PULL_SECONDS / PULL_TICKS)
                return
            if await self._first_from(self._next) is None:
                self.left = 0
                return

    def on_message(self, subject: bytes, reply: bytes, header: bytes, data: bytes) -> None:
        if not reply:  # a status
            if subject == self._reply:
                self._status = header[9:12]
                self._pulled.set()
            return
        words = reply.split(b".")
        sequence, count, time, self.left = map(int, words[5:9] if len(words) == 9 else words[7:11])
        self._received += 1
        self._missed_one |= count != self._received
        self._page.append(Stored(subject.decode(), sequence, data, time / 1e9, self.left))
        self._next = sequence + 1
        # No status need follow a pull that is used up exactly, so count as the server does.
        self._messages_due -= 1
        self._bytes_due -= len(subject) + len(reply) + len(header) + len(data)
        if not (self.left and self._messages_due and self._bytes_due):
            self._pulled.set()
