"""Carries a message of the protocol to a worker whole, and brings its reply back."""

import asyncio
import contextlib
from itertools import count
from time import monotonic

import msgspec
from msgspec import Raw

from tidegate.bus.connection import Bus
from tidegate.bus.parser import NO_RESPONDERS
from tidegate.client.dispatch import PATIENCE_SECONDS, SLOWEST_BYTES_PER_SECOND
from tidegate.client.transport import DEADLINE_SECONDS
from tidegate.errors import LoginRefused, Unavailable
from tidegate.wire import subjects
from tidegate.wire.envelope import Reply

ADMIN_SECONDS = 60.0  # a large data set is indexed before it is answered
MAX_HOMES = 1_024  # sessions whose home is remembered; any other's message takes one more hop

_decode_reply = msgspec.json.Decoder(Reply).decode
_split = msgspec.json.Decoder(list[Raw]).decode

_Heard = asyncio.Queue[tuple[int, bytes | None]]  # a try's number, and a reply or no responders


class MessageRelay:
    """A client's dispatcher would split and join messages, and so change an array's rules."""

    def __init__(self, bus: Bus, tenant: str, principal: str) -> None:
        self.bus = bus
        self.sender = tenant, principal
        self._inbox = bus.new_inbox().encode()
        self._numbers = count(1)
        self._tries: dict[int, _Heard] = {}
        self._homes: dict[str, str] = {}

    async def start(self) -> None:
        """Refuses a login that may not make requests, such as a feed reader's."""
        await self.bus.listen(f"{self._inbox.decode()}.*", self._on_reply)
        self.bus.post(subjects.roll_call(*self.sender).encode(), b"", self._inbox + b".0")
        await self.bus.round_trip()
        if "permissions violation" in self.bus.latest_error:
            raise LoginRefused(self.bus.latest_error)

    async def administer(self, body: bytes) -> bytes:
        """Sent once, since a change that names no version could undo a later one."""
        subject = subjects.direct_admin(*self.sender, await self._live_worker(DEADLINE_SECONDS))
        return await self.bus.ask(subject, body, ADMIN_SECONDS)

    async def request(
        self, body: bytes, session: str, expected: int, seconds: float
    ) -> tuple[bytes, list[Reply]]:
        """The reply to a message of `expected` requests, as it came and decoded."""
        if len(body) > self.bus.max_body:
            raise self.bus.too_large(len(body))
        parts: dict[int, list[tuple[Reply, Raw]]] = {}
        try:
            async with asyncio.timeout(seconds):
                answer, replies = await self._exchange(body, session, expected, parts)
        except TimeoutError:
            raise Unavailable(f"no worker answered within {seconds:g} s") from None
        finally:
            for number in parts:
                del self._tries[number]
        if replies[0].position:  # so the session exists, and its id is not a long one
            self._homes[session] = replies[0].home
            if len(self._homes) > MAX_HOMES:
                del self._homes[next(iter(self._homes))]
        return answer, replies

    async def _exchange(
        self, body: bytes, session: str, expected: int, parts: dict[int, list[tuple[Reply, Raw]]]
    ) -> tuple[bytes, list[Reply]]:
        """Send it again until one try is answered in full. Its ids make that safe."""
        heard: _Heard = asyncio.Queue()
        any_worker = subjects.any_worker(*self.sender)
        worker = self._homes.pop(session, "")
        patience = PATIENCE_SECONDS + len(body) / SLOWEST_BYTES_PER_SECOND
        while True:
            sent = next(self._numbers)
            self._tries[sent], parts[sent] = heard, []
            subject = subjects.direct(*self.sender, worker) if worker else any_worker
            if not self.bus.post(subject.encode(), body, b"%b.%d" % (self._inbox, sent)):
                raise Unavailable("NATS is out of reach")
            until = monotonic() + patience
            with contextlib.suppress(TimeoutError):
                while True:
                    number, answer = await asyncio.wait_for(heard.get(), until - monotonic())
                    if answer is None and subject == any_worker and number == sent:
                        raise Unavailable("no worker is running")
                    if answer is None:
                        break
                    if not answer.startswith(b"["):
                        return answer, [_decode_reply(answer)]
                    # On the direct route, an array's replies may come in several messages.
                    got = parts[number]
                    got += [(_decode_reply(raw), raw) for raw in _split(answer)]
                    if len(got) == expected:
                        got.sort(key=lambda part: part[0].index)
                        return msgspec.json.encode([raw for _, raw in got]), [r for r, _ in got]
            worker, patience = "", patience * 2
            with contextlib.suppress(Unavailable):
                worker = await self._live_worker(patience)

    async def _live_worker(self, seconds: float) -> str:
        """A frozen worker keeps its share of the queue group, but never answers this."""
        try:
            found = await self.bus.ask(subjects.roll_call(*self.sender), b"", seconds)
        except Unavailable as error:
            raise Unavailable(f"no Tidegate worker answered: {error}") from None
        return found.decode()

    def _on_reply(self, subject: bytes, _reply: bytes, header: bytes, body: bytes) -> None:
        number = int(subject[len(self._inbox) + 1 :])
        if (heard := self._tries.get(number)) is not None:
            heard.put_nowait((number, None if header.startswith(NO_RESPONDERS) else body))
