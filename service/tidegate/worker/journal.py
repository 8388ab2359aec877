"""A session's log: one subject of its tenant's stream, appended to behind a fence."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from tidegate.client.bus import Bus
from tidegate.errors import InvalidRequest, Unavailable
from tidegate.wire import subjects
from tidegate.wire.log import FORMAT_VERSION, Entry
from tidegate.worker.storage import FENCE, Storage, Stored, decode

T = TypeVar("T")

ACK_LOOKS = 5  # and not seconds, so that the worker's own stall is not taken for a lost ack

_FENCE = b"NATS/1.0\r\n" + FENCE.encode() + b": %d\r\n\r\n"


class InUse(Unavailable):
    """Something was appended to a session while it was being erased."""


class _Error(Struct, gc=False):
    description: str = ""


class _Ack(Struct, gc=False):
    seq: int = 0
    error: _Error | None = None


_decode_ack = msgspec.json.Decoder(_Ack).decode


class Appender(Generic[T]):
    """Fenced appends with no task or timer each. Every one ends in `stored` or in `failed`.

    A failed append may have been stored, or may be yet: only the log can say.
    """

    def __init__(
        self, bus: Bus, stored: Callable[[T, int], None], failed: Callable[[T, str], None]
    ) -> None:
        self._bus = bus
        self._stored = stored
        self._failed = failed
        self._inbox = f"{subjects.STORAGE_INBOX}.{bus.new_inbox()[-10:]}.".encode()
        self._count = 0
        self._flying: dict[bytes, T] = {}
        self._frames: list[bytes] = []
        self._older: list[bytes] = []
        self._looks = 0

    async def start(self) -> None:
        self._bus.on_reconnect = lambda: self._give_up(list(self._flying))
        await self._bus.listen(f"{self._inbox.decode()}*", self._on_ack)
        await self._bus.settle()

    def append(self, owner: T, subject: bytes, after: int, entry: bytes) -> None:
        """Queue an append for the next `flush`. `after` is the sequence that it must follow."""
        self._count += 1
        reply = b"%b%x" % (self._inbox, self._count)
        self._flying[reply] = owner
        header = _FENCE % after
        self._frames.append(
            b"HPUB %b %b %d %d\r\n%b%b\r\n"
            % (subject, reply, len(header), len(header) + len(entry), header, entry)
        )

    def flush(self) -> None:
        if self._frames:
            frames, self._frames = self._frames, []
            self._bus.send(b"".join(frames))  # if it is lost, the reconnection gives them up

    def expire(self) -> None:
        """Give up on the appends that have gone unanswered for `ACK_LOOKS` calls of this."""
        self._looks += 1
        if self._looks % ACK_LOOKS == 0:
            self._give_up(self._older)
            self._older = list(self._flying)

    def _give_up(self, replies: list[bytes]) -> None:
        for reply in replies:
            if (owner := self._flying.pop(reply, None)) is not None:
                self._failed(owner, "JetStream did not acknowledge the append")

    def _on_ack(self, subject: bytes, _reply: bytes, _header: bytes, body: bytes) -> None:
        ack = _decode_ack(body) if body else _Ack(0, _Error("no stream takes the append"))
        owner = self._flying.pop(subject, None)
        if owner is None:
            return
        if ack.error is None and ack.seq:
            self._stored(owner, ack.seq)
        else:
            self._failed(owner, f"JetStream says: {ack.error and ack.error.description}")


def damaged(subject: str, how: str) -> InvalidRequest:
    return InvalidRequest(f"the log of session {subjects.session_of(subject)!r} is damaged: {how}")


def erased(session: str) -> InvalidRequest:
    return InvalidRequest(f"session {session!r} has expired or was deleted")


async def entries(
    storage: Storage, stream: str, subject: str, after: int, number: int | None
) -> AsyncGenerator[tuple[int, Entry], None]:
    """The entries that follow the sequence `after`, which held entry `number`, with no gap."""
    async with aclosing(storage.read(stream, subject, after + 1)) as pages:
        async for page in pages:
            for stored in page:
                entry = decode(stored, Entry)
                if entry.tombstone:
                    raise erased(subjects.session_of(subject))
                if number is not None and entry.number != number + 1:
                    raise damaged(subject, f"entry {number + 1} is missing")
                number = entry.number
                yield stored.sequence, entry


async def erase(storage: Storage, tenant: str, last: Stored) -> bool:
    """Leave only a tombstone, unless something has followed `last`. True if this wrote it."""
    try:
        entry = decode(last, Entry)
    except InvalidRequest:  # a damaged log can be deleted too
        entry = Entry(FORMAT_VERSION, 0)
    if not entry.tombstone:
        tombstone = Entry(FORMAT_VERSION, entry.number + 1, tombstone=True)
        if not await storage.swap(last.subject, msgspec.json.encode(tombstone), last.sequence):
            raise InUse("the session is in use")
    # The tombstone stays: on an empty subject, the fence would let the id open again, clean.
    await storage.purge(subjects.log_stream(tenant), last.subject, keep=1)
    return not entry.tombstone
