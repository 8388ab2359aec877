"""A session's log, which is one subject in one stream: appending, reading and erasing.

An append is fenced: it names the stream sequence of the log's last entry, and the server refuses it
if the log has moved on. A position is an entry's number followed by a checksum of its bytes. The
number alone would not expose a lost tail once other writers had made the log as long again.
"""

import asyncio
from array import array
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial
from typing import Generic, TypeVar
from zlib import crc32

import msgspec
from msgspec import Struct, field

from tidegate.errors import InvalidRequest, Unavailable
from tidegate.wire import subjects
from tidegate.wire.log import FORMAT_VERSION, Entry
from tidegate.worker.storage import room
from tidegate.worker.storage.consumer import Stored
from tidegate.worker.storage.jetstream import FENCE, Storage, StoreFull, decode

CHECKSUM_BITS = 24  # leaves room for 500 million entries in the 53 bits that JavaScript keeps
MAX_TRIES = 6  # at an append, in a row; then callers are told why, and it is for them to try again
PAUSE_SECONDS = 0.003  # between tries, doubled each time
ACK_TICKS = 5  # and not seconds, so that the worker's own stall is not taken for a lost ack

_FENCE = b"NATS/1.0\r\n" + FENCE.encode() + b": %d\r\n\r\n"


def position_of(number: int, entry: bytes) -> int:
    return number << CHECKSUM_BITS | crc32(entry) >> (32 - CHECKSUM_BITS)


class KnownLog(Struct, eq=False):
    """A log as far as this worker knows it: up to entry `number`, at the stream's `sequence`."""

    subject: bytes
    first_sequence: int = 0
    sequence: int = 0
    number: int = 0
    position: int = 0
    positions: "array[int]" = field(default_factory=lambda: array("Q"))  # of every entry
    appending: int = 0  # the position of the entry in flight
    ack: bytes = b""  # the subject on which its appends are acknowledged

    def advance(self, sequence: int, position: int) -> None:
        """Take note of one more entry."""
        if not self.number:
            self.first_sequence = sequence
        self.number += 1
        self.sequence, self.position = sequence, position
        self.positions.append(position)

    def ends_at(self, last: Stored | None) -> bool:
        """Whether `last`, the subject's last message, is the last entry known here."""
        if last is None:
            return not self.number
        return (self.sequence, self.position) == (
            last.sequence,
            position_of(self.number, last.data),
        )

    def holds(self, position: int) -> bool:
        """Whether one of the entries has this position. Every log holds 0."""
        number = position >> CHECKSUM_BITS
        return self.positions[number - 1] == position if 0 < number <= self.number else not position


L = TypeVar("L", bound=KnownLog)


class _AckError(Struct, gc=False):
    description: str = ""
    err_code: int = 0


class _Ack(Struct, gc=False):
    seq: int = 0
    error: _AckError | None = None


_decode = msgspec.json.Decoder(_Ack).decode


class Appender(Generic[L]):
    """Sends fenced appends. Each ends in a call of `stored` or of `failed`.

    A failed append may have been stored, or may be yet: only the log can say. nats-py's
    `publish` is not used, because its future and timer for each append would slow every check.
    """

    def __init__(
        self, storage: Storage, stored: Callable[[L, int], None], failed: Callable[[L, str], None]
    ) -> None:
        self._storage = storage
        self._bus = storage.bus
        self._stored = stored
        self._failed = failed
        self._inbox = storage.bus.new_inbox()
        self._count = self._ticks = 0
        self._unacked: dict[bytes, L] = {}
        self._frames: list[bytes] = []
        self._older: list[tuple[bytes, int]] = []

    async def start(self) -> None:
        others = self._bus.on_reconnect

        def on_reconnect() -> None:
            others()
            self._give_up(self._in_flight())

        self._bus.on_reconnect = on_reconnect
        await self._bus.listen(f"{self._inbox}.*", self._on_ack)
        await self._bus.round_trip()

    def append(self, log: L, entry: bytes) -> None:
        """Queue an entry for the next `flush`."""
        # The server routes a subject that it has seen before faster, so a log keeps its reply
        # subject until an append fails, after which a late ack could be taken for the next one's.
        if not log.ack:
            self._count += 1
            log.ack = f"{self._inbox}.{self._count:x}".encode()
        self._unacked[log.ack] = log
        log.appending = position_of(log.number + 1, entry)
        header = _FENCE % log.sequence
        self._frames.append(
            b"HPUB %b %b %d %d\r\n%b%b\r\n"
            % (log.subject, log.ack, len(header), len(header) + len(entry), header, entry)
        )

    def flush(self) -> None:
        if self._frames:
            frames, self._frames = self._frames, []
            self._bus.send(b"".join(frames))  # if it is lost, the reconnection gives them up

    def flush_soon(self) -> None:
        """As `flush`, in one write with what other tasks append in this turn of the loop."""
        if len(self._frames) == 1:  # with more, a flush is on its way
            asyncio.get_running_loop().call_soon(self.flush)

    def expire(self) -> None:
        """Give up on the appends that have gone unanswered for `ACK_TICKS` calls of this."""
        self._ticks += 1
        if self._ticks % ACK_TICKS == 0:
            self._give_up(self._older)
            self._older = self._in_flight()

    def _in_flight(self) -> list[tuple[bytes, int]]:
        return [(ack, log.sequence) for ack, log in self._unacked.items()]

    def _give_up(self, appends: list[tuple[bytes, int]]) -> None:
        for ack, sequence in appends:
            if ack in self._unacked and self._unacked[ack].sequence == sequence:
                self._fail(self._unacked[ack], "JetStream did not acknowledge the append")

    def _fail(self, log: L, why: str) -> None:
        del self._unacked[log.ack]
        log.ack = b""
        self._failed(log, why)

    def _on_ack(self, subject: bytes, _reply: bytes, _header: bytes, body: bytes) -> None:
        log = self._unacked.get(subject)
        if log is None:
            return
        ack = _decode(body) if body else _Ack(0, _AckError("no stream takes the append"))
        if ack.error is None and ack.seq > log.sequence:
            del self._unacked[subject]
            self._stored(log, ack.seq)
        else:
            error = ack.error or _AckError("the stream has gone back")
            self._fail(log, str(self._storage.refusal(error.err_code, error.description)))


class InUse(Unavailable):
    """Something was appended to a session while it was being erased."""


def erased(session: str) -> InvalidRequest:
    return InvalidRequest(f"session {session!r} has expired or was deleted")


def following(stored: Stored, number: int | None) -> Entry:
    """The entry in `stored`, which must come next after entry `number`, if that is known."""
    entry = decode(stored, Entry)
    if entry.tombstone:
        raise erased(subjects.session_of(stored.subject))
    if number is not None and entry.number != number + 1:
        raise InvalidRequest(
            f"the log of session {subjects.session_of(stored.subject)!r} is damaged: "
            f"entry {number + 1} is missing"
        )
    return entry


async def entries(
    storage: Storage, stream: str, subject: str, after: int, number: int | None
) -> AsyncGenerator[tuple[Stored, Entry], None]:
    """The entries after the sequence `after`, which held entry `number`. A gap is an error."""
    async with aclosing(storage.read(stream, subject, after + 1)) as pages:
        async for page in pages:
            for stored in page:
                entry = following(stored, number)
                number = entry.number
                yield stored, entry


async def erase(storage: Storage, last: Stored) -> bool:
    """Leave only a tombstone, unless something has followed `last`. True if this wrote it."""
    try:
        entry = decode(last, Entry)
    except InvalidRequest:  # a damaged log can be deleted too
        entry = Entry(FORMAT_VERSION, 0)
    stream = subjects.stream_of(last.subject)
    if not entry.tombstone:
        tombstone = Entry(FORMAT_VERSION, entry.number + 1, tombstone=True)
        write = partial(storage.swap, last.subject, msgspec.json.encode(tombstone), last.sequence)
        try:
            written = await room.with_reserve(storage, write)
        except StoreFull:
            # The session must make its own room. A log without its head can never be loaded.
            await storage.purge_before(stream, last.subject, last.sequence)
            written = await write()
        if not written:
            raise InUse("the session is in use")
    # The tombstone stays: on an empty subject, the fence would let the id open again, clean.
    await storage.purge(stream, last.subject, keep=1)
    return not entry.tombstone
