"""Packs operations into messages, and sends them again until they are answered or out of time.

Each session has an outbox, which sends nothing new until all that it last sent is answered.
That keeps a session's operations in order through any retry. There is one timer for everything.
"""

import asyncio
import random
from collections import deque
from collections.abc import Sequence
from itertools import count
from time import monotonic

import msgspec
from msgspec import Struct, field

from tidegate.bus.connection import Bus
from tidegate.bus.parser import NO_RESPONDERS
from tidegate.client.transport import Route
from tidegate.errors import LoginRefused
from tidegate.wire import subjects
from tidegate.wire.envelope import Reply, Request
from tidegate.wire.operations import Operation, Protect, Record, RecordCall, would_miss
from tidegate.wire.results import Failure, Result

PACKET_OPERATIONS = 64  # small enough that client, server and worker each have one to work on
PACKET_BYTES = 256 * 1024
WINDOW_OPERATIONS = 1_024  # in flight; more would only wait at the worker, and then be resent
WINDOW_BYTES = 16 * 2**20  # well under what the server lets pile up for one worker
TICK_SECONDS = 0.05
PATIENCE_SECONDS = 0.4  # before a first resend: a dead worker's sessions answer within a second
SLOWEST_BYTES_PER_SECOND = 2 * 2**20  # a large message is given longer
LAG_DECAY = 0.85  # each tick, so that a slow spell is forgotten in about a second
HEARD_SECONDS = 30.0  # a worker that replied this recently is taken to be alive
LONGEST_PAUSE_SECONDS = 0.5  # between refused tries

_EARLIER = "an earlier record failed: "

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(list[Reply] | Reply).decode


class _Submitted(Struct, eq=False):
    """An operation, and the future on which its caller waits."""

    route: Route
    operation: Operation
    future: "asyncio.Future[Result | Failure]"
    deadline: float
    succeeded: bool = False
    traceparent: str = ""


class _Outbox(Struct, eq=False):
    """One session's unanswered calls, oldest first, and how their last tries went."""

    session: str
    calls: list[_Submitted]
    in_flight: int = 0
    refusals: int = 0
    timeouts: int = 0
    refusal: str = ""
    pause: float = 0.0  # to take before the next try


class _Packet(Struct, eq=False):
    """One NATS message, of which `left` calls have no reply. No `worker` means any worker."""

    worker: str
    calls: list[tuple[_Outbox, _Submitted] | None] = field(default_factory=list)
    parts: list[bytes] = field(default_factory=list)
    size: int = 0
    left: int = 0
    number: int = 0
    sent: float = 0.0
    timeouts: int = 0


class Dispatcher:
    """Sends one principal's operations over one connection. Use it only on that loop."""

    def __init__(self, bus: Bus, tenant: str, principal: str, timeout: float) -> None:
        self.bus = bus
        self._sender = tenant, principal
        self._timeout = timeout
        self._loop = asyncio.get_running_loop()
        self._new_future = self._loop.create_future
        self._inbox = bus.new_inbox().encode()
        self._outboxes: dict[str, _Outbox] = {}
        self._ready: deque[_Outbox] = deque()
        self._paused: list[tuple[float, _Outbox]] = []
        self._packets: dict[int, _Packet] = {}
        self._heard: dict[str, float] = {}  # when each worker last replied
        self._lag = 0.0  # the slowest recent reply, in seconds
        self._numbers = count(1)
        self._calls_out = self._bytes_out = 0  # sent, and not yet answered
        self._flush_due = False
        self._tick_due = 0.0
        self._denied = ""

    async def start(self) -> None:
        self.bus.on_denied = self._on_denied
        self.bus.on_reconnect = self._on_reconnect
        await self.bus.listen(f"{self._inbox.decode()}.*", self._on_reply)
        await self.bus.listen(self._inbox.decode(), self._on_roll_call)
        await self.bus.round_trip()
        if self._denied:
            raise LoginRefused(self._denied)

    def submit(self, route: Route, operation: Operation) -> "asyncio.Future[Result | Failure]":
        call = _Submitted(route, operation, self._new_future(), monotonic() + self._timeout)
        outbox = self._outboxes.get(route.session)
        if outbox is not None:
            outbox.calls.append(call)
            return call.future
        outbox = self._outboxes[route.session] = _Outbox(route.session, [call])
        self._ready.append(outbox)
        self._flush_soon()
        return call.future

    def submit_all(
        self,
        route: Route,
        records: list[Record],
        operations: list[Operation],
        traceparents: Sequence[str],
    ) -> "list[asyncio.Future[Result | Failure]]":
        """Other callers may be sending the same `records`, so do not cancel their futures."""
        outbox = self._outboxes.get(route.session)
        if outbox is None:
            outbox = self._outboxes[route.session] = _Outbox(route.session, [])
            self._ready.append(outbox)
            self._flush_soon()
        calls, deadline = outbox.calls, monotonic() + self._timeout
        futures: list[asyncio.Future[Result | Failure]] = []
        under_way = _under_way(calls) if calls and records else {}
        for operation in (*records, *operations):
            if under_way and (call := under_way.get(id(operation))):
                call.deadline = deadline
            else:
                calls.append(call := _Submitted(route, operation, self._new_future(), deadline))
            if traceparents:
                call.traceparent = traceparents[len(futures)]
            futures.append(call.future)
        return futures

    def abandon(self, failure: Failure) -> None:
        """Fail every call that is waiting."""
        for outbox in self._outboxes.values():
            for call in outbox.calls:
                _fail(call, failure)

    def _flush(self) -> None:
        """Send what the ready outboxes hold, as far as the window allows."""
        self._flush_due = False
        now = monotonic()
        filling: dict[str, _Packet] = {}
        ready, room = self._ready, min(PACKET_BYTES, self.bus.max_body)
        while ready and self._calls_out < WINDOW_OPERATIONS and self._bytes_out < WINDOW_BYTES:
            outbox = ready.popleft()
            for call in outbox.calls:
                if call.future.done():
                    _prune(outbox)
                    break
            if not outbox.calls:
                del self._outboxes[outbox.session]
                continue
            # The queue group gets one session a message, since a message is forwarded whole.
            worker = outbox.calls[0].route.home
            packet = filling.pop(worker, None) or _Packet(worker)
            if len(outbox.calls) > 1 and not _has_room(packet, outbox, room):
                self._send(packet, now)  # or a step would take two messages, one after the other
                packet = _Packet(worker)
            if not self._pack(outbox, packet, now, room) or not worker:
                self._send(packet, now)
            else:
                filling[worker] = packet
        for packet in filling.values():
            self._send(packet, now)
        if not self._tick_due and self._outboxes:
            self._tick_due = now + TICK_SECONDS
            self._loop.call_later(TICK_SECONDS, self._tick)

    def _pack(self, outbox: _Outbox, packet: _Packet, now: float, room: int) -> bool:
        """Add the outbox's first calls. Returns whether there is room for more."""
        more = True
        for call in outbox.calls:
            budget, position = max(int((call.deadline - now) * 1000), 1), call.route.position
            request = Request(outbox.session, call.operation, budget, position, call.traceparent)
            try:
                part = _encode(request)
            except (TypeError, ValueError, OverflowError) as error:
                _fail(call, Failure("invalid_request", f"this cannot be sent: {error}"))
                break
            size = len(part) + 2
            if packet.size + size > room:
                if size > self.bus.max_body:
                    _fail(call, Failure.of(self.bus.too_large(size)))
                    break
                more = False
                if packet.parts:
                    break
            packet.parts.append(part)
            packet.calls.append((outbox, call))
            packet.size += size
            outbox.in_flight += 1
            self._bytes_out += size
            if not more or len(packet.parts) >= PACKET_OPERATIONS:
                more = False
                break
        if not outbox.in_flight:
            self._ready.appendleft(outbox)
        elif outbox.timeouts > packet.timeouts:
            packet.timeouts = outbox.timeouts
        self._calls_out += outbox.in_flight
        return more

    def _send(self, packet: _Packet, now: float) -> None:
        if not packet.parts:
            return
        packet.number, packet.sent, packet.left = next(self._numbers), now, len(packet.parts)
        body, packet.parts = b"[%b]" % b",".join(packet.parts), []
        self._packets[packet.number] = packet
        if packet.worker:
            subject = subjects.direct(*self._sender, packet.worker)
        else:
            subject = subjects.any_worker(*self._sender)
        if not self.bus.post(subject.encode(), body, b"%b.%d" % (self._inbox, packet.number)):
            self._requeue(packet, refusal="NATS is out of reach")

    def _on_reply(self, subject: bytes, _reply: bytes, header: bytes, body: bytes) -> None:
        packet = self._packets.get(int(subject[len(self._inbox) + 1 :]))
        if packet is None:
            return
        if header.startswith(NO_RESPONDERS):
            self._heard.pop(packet.worker, None)
            self._requeue(packet, refusal="" if packet.worker else "no worker is running")
            return
        now = self._heard[packet.worker] = monotonic()
        self._lag = max(self._lag, now - packet.sent)
        replies = _decode(body)
        if isinstance(replies, Reply):
            replies = [Reply(replies.result, 0, replies.home, n) for n in range(len(packet.calls))]
        for reply in replies:
            if (sent := packet.calls[reply.index]) is None:
                continue
            packet.calls[reply.index] = None
            packet.left -= 1
            outbox, call = sent
            result, route = reply.result, call.route
            route.home = reply.home
            if reply.position > route.position:
                route.position = reply.position
            if type(result) is not Failure:
                call.succeeded = True
                outbox.refusals = outbox.timeouts = 0
                if not call.future.done():
                    call.future.set_result(result)
            elif result.code == "unavailable":
                _back_off(outbox, result.message)
            else:
                _fail(call, result)
            self._end_try(outbox)
        if not packet.left:
            del self._packets[packet.number]
            self._bytes_out -= packet.size
        self._flush_soon()

    def _end_try(self, outbox: _Outbox) -> None:
        """One of the outbox's calls is no longer in flight. After the last, it may send again."""
        self._calls_out -= 1
        outbox.in_flight -= 1
        if outbox.in_flight:
            return
        for call in outbox.calls:
            if not call.succeeded:
                break
        else:
            del self._outboxes[outbox.session]
            return
        if outbox.pause:
            self._paused.append((monotonic() + outbox.pause, outbox))
            outbox.pause = 0.0
        else:
            _prune(outbox)
            self._ready.append(outbox)

    def _requeue(self, packet: _Packet, *, refusal: str = "", via: str = "") -> None:
        """Give up on a message. Its calls go again, to the worker `via` or the queue group."""
        del self._packets[packet.number]
        self._bytes_out -= packet.size
        for outbox, call in filter(None, packet.calls):
            call.route.home, outbox.timeouts = via, packet.timeouts
            if refusal:
                _back_off(outbox, refusal)
            self._end_try(outbox)
        self._flush_soon()

    def _flush_soon(self) -> None:
        if self._ready and not self._flush_due:
            self._flush_due = True
            self._loop.call_soon(self._flush)

    def _tick(self) -> None:
        """Resend what seems lost, fail what is out of time, and wake the paused outboxes."""
        now = monotonic()
        # After the program has held this loop up, the replies are yet to be read.
        read = min(now, self._tick_due)
        lost = [packet for packet in self._packets.values() if self._is_lost(packet, read)]
        for packet in lost:
            packet.timeouts += 1
            self._heard.pop(packet.worker, None)
            self._requeue(packet, via=self._other_worker(now) if packet.timeouts % 2 == 0 else "")
        if lost and not self._other_worker(now):
            self.bus.post(subjects.roll_call(*self._sender).encode(), b"", self._inbox)
        self._lag *= LAG_DECAY
        for outbox in self._outboxes.values():
            if any(call.deadline <= self._tick_due + TICK_SECONDS for call in outbox.calls):
                self._expire(outbox, self._tick_due + TICK_SECONDS)
        self._ready.extend(outbox for until, outbox in self._paused if until <= now)
        self._paused = [paused for paused in self._paused if paused[0] > now]
        self._tick_due = 0.0
        if not self._outboxes:
            self._lag = 0.0
        self._flush()

    def _is_lost(self, packet: _Packet, now: float) -> bool:
        # While replies are slow, a resend would only lengthen the queue that makes them so.
        patience = max(PATIENCE_SECONDS * 1.4**packet.timeouts, 3 * self._lag)
        return now - packet.sent >= patience + packet.size / SLOWEST_BYTES_PER_SECOND

    def _other_worker(self, now: float) -> str:
        """A frozen worker stays in the queue group, so every other try goes to one that answers."""
        self._heard = {worker: at for worker, at in self._heard.items() if now - at < HEARD_SECONDS}
        return random.choice([worker for worker in self._heard if worker] or [""])

    def _on_roll_call(self, _subject: bytes, _reply: bytes, _header: bytes, body: bytes) -> None:
        self._heard[body.decode()] = monotonic()

    def _expire(self, outbox: _Outbox, now: float) -> None:
        cause = outbox.refusal or "no worker answered"
        if self.bus.latest_error and not self.bus.is_connected:
            cause = f"NATS is out of reach ({self.bus.latest_error})"
        failure = Failure("unavailable", f"no answer within {self._timeout:g} s: {cause}")
        for call in outbox.calls:
            if call.deadline <= now:
                _fail(call, failure)
        _prune(outbox)

    def _on_reconnect(self) -> None:
        for packet in list(self._packets.values()):
            self._requeue(packet)

    def _on_denied(self, violation: str) -> None:
        if subjects.approvals(self._sender[0]).lower() not in violation:
            self._denied = (
                f"these credentials are not those of {'.'.join(self._sender)}: check the "
                f"profile's tenant and principal (NATS says: {violation})"
            )
            self.abandon(Failure("invalid_request", self._denied))


def _under_way(calls: list[_Submitted]) -> dict[int, _Submitted]:
    """The records that have not failed, by identity."""
    live = (call for call in calls if call.succeeded or not call.future.done())
    return {id(call.operation): call for call in live if type(call.operation) is Record}


def _has_room(packet: _Packet, outbox: _Outbox, room: int) -> bool:
    """Whether all of the outbox's calls are likely to fit, going by their text."""
    if len(packet.parts) + len(outbox.calls) > PACKET_OPERATIONS:
        return False
    size = packet.size
    for call in outbox.calls:
        if type(call.operation) is Record:
            size += len(call.operation.contents)
    return size <= room * 3 // 4


def _fail(call: _Submitted, failure: Failure) -> None:
    if not call.future.done():
        call.future.set_result(failure)


def _back_off(outbox: _Outbox, refusal: str) -> None:
    outbox.refusal = refusal
    if not outbox.pause:
        longest = min(TICK_SECONDS * 2 ** min(outbox.refusals, 8), LONGEST_PAUSE_SECONDS)
        outbox.pause = random.uniform(longest / 2, longest)
        outbox.refusals += 1


def _prune(outbox: _Outbox) -> None:
    """Drop the finished calls. What would miss a failed record's text fails with it."""
    waiting = []
    failures: dict[str, Failure] = {}
    for call in outbox.calls:
        for id, failure in () if call.future.done() else failures.items():
            if would_miss(call.operation, id):
                _fail(call, failure)
                break
        if not call.future.done():
            waiting.append(call)
        elif not call.succeeded and type(call.operation) in (Record, RecordCall, Protect):
            cause = None if call.future.cancelled() else call.future.result()
            cause = cause if isinstance(cause, Failure) else Failure("unavailable", "cancelled")
            why = cause.message.removeprefix(_EARLIER)
            failures[call.operation.id] = Failure(cause.code, _EARLIER + why)
    outbox.calls = waiting
