"""The transport that reaches the workers over NATS."""

import asyncio
import contextlib
import weakref
from collections.abc import Coroutine, Hashable, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import msgspec

from tidegate import forking
from tidegate.bus.connection import Bus, open_bus
from tidegate.bus.profile import Profile
from tidegate.client import blocking, tracing
from tidegate.client.dispatch import Dispatcher
from tidegate.client.transport import Parents, Route
from tidegate.client.waiting import Waiters
from tidegate.errors import InvalidRequest, TidegateError, Unavailable
from tidegate.wire import subjects
from tidegate.wire.admin import AskNotice
from tidegate.wire.operations import Operation, Record
from tidegate.wire.results import Failure, Result

if TYPE_CHECKING:
    from tidegate.client.spans import Spans

_CLOSED = Failure("invalid_request", "this client has been closed")

_running_loop = asyncio._get_running_loop
_transports: "weakref.WeakSet[RemoteTransport]" = weakref.WeakSet()
# Never collected: closing a parent's socket would also take it out of the parent's own selector.
_inherited: list[object] = []
_binding = forking.new_lock()


class RemoteTransport:
    """A `Transport` over one connection. That lives on the loop given, or else its first user's.

    While that loop is not running, calls take a second connection on the background loop. So do a
    forked child's.
    """

    remote = True

    def __init__(
        self, profile: Profile, timeout: float, loop: asyncio.AbstractEventLoop | None = None
    ) -> None:
        if not profile.tenant:
            raise InvalidRequest(
                "a client's profile needs `tenant` and `principal` "
                "(TIDEGATE_TENANT and TIDEGATE_PRINCIPAL); is this one a worker's?"
            )
        if not 0 < timeout < 1e9:
            raise InvalidRequest("a timeout is a positive number of seconds")
        self.profile = profile
        self.timeout = timeout
        self.service: Hashable = profile.address, profile.tenant
        self.waiters = Waiters()
        self.loop = loop
        self._dispatcher: Dispatcher | None = None
        self._connecting: asyncio.Task[Dispatcher] | None = None
        self._closed = False
        self._spare: RemoteTransport | None = None
        self._choose_loop = blocking.current_loop
        with _binding:
            _transports.add(self)

    def leave_to_parent(self) -> None:
        """In a forked child: stop using the parent's connection, without closing it."""
        _inherited.append((self.loop, self._dispatcher, self._connecting))
        self.loop = self._dispatcher = self._connecting = self._spare = None
        self._choose_loop = blocking.background_loop

    @property
    def bus(self) -> Bus:
        if self._dispatcher is None:
            raise InvalidRequest("this client is not connected")
        return self._dispatcher.bus

    async def start(self) -> None:
        if self._dispatcher is not None:
            return
        if self._bind().is_running() or self._closed:
            await blocking.on_loop(self._connected(), self.loop, self.timeout)
        else:
            await self._spared().start()

    async def send(self, route: Route, operation: Operation) -> Result:
        dispatcher = self._dispatcher
        elsewhere = _running_loop() is not self.loop or blocking.is_blocking()
        if dispatcher is None or elsewhere or tracing.spans:
            return (await self.send_all(route, [operation]))[0]
        result = await dispatcher.submit(route, operation)
        if isinstance(result, Failure):
            raise result.exception()
        return result

    def send_blocking(self, route: Route, operation: Operation) -> Result:
        return blocking.run(self.send_all(route, [operation]))[0]

    async def send_all(self, route: Route, operations: list[Operation]) -> list[Result]:
        answers = await self.carry(route, [], operations, ())
        if answers and isinstance(answers[-1], Failure):
            raise answers[-1].exception()
        return answers  # type: ignore[return-value]

    def carry(
        self, route: Route, records: list[Record], operations: list[Operation], parents: Parents
    ) -> Coroutine[Any, Any, list[Result | Failure]]:
        if tracing.spans is None:
            return self._carry(route, records, operations, ())
        return self._carry_traced(tracing.spans, route, records, operations, parents)

    async def _carry_traced(
        self,
        spans: "Spans",
        route: Route,
        records: list[Record],
        operations: list[Operation],
        parents: Parents,
    ) -> list[Result | Failure]:
        """Each operation has one span, however often it is sent again."""
        started = [
            spans.start(route.session, operation, parent, remote=True)
            for operation, parent in zip_longest([*records, *operations], parents)
        ]
        answers: list[Result | Failure] = []
        try:
            traceparents = list(map(spans.traceparent, started))
            answers = await self._carry(route, records, operations, traceparents)
        except TidegateError as error:
            answers = [Failure.of(error)]
            raise
        finally:  # a failure is the last answer, and holds for all that follow it
            for index, span in enumerate(started):
                spans.end(span, answers[min(index, len(answers) - 1)] if answers else None)
        return answers

    def _carry(
        self,
        route: Route,
        records: list[Record],
        operations: list[Operation],
        traceparents: Sequence[str],
    ) -> Coroutine[Any, Any, list[Result | Failure]]:
        here = _running_loop() is self.loop is not None
        if self._closed:
            return _closed()
        if here and not blocking.is_blocking():
            return self._exchange(route, records, operations, traceparents)
        # A sync call on another client may have to send what this one holds, from this one's loop.
        loop = self._bind()
        if not loop.is_running() or (
            here and not operations and loop is not blocking.background_loop()
        ):
            return self._spared()._carry(route, records, operations, traceparents)  # noqa: SLF001
        exchange = self._exchange(route, records, operations, traceparents)
        return blocking.on_loop(exchange, loop, self.timeout)

    async def close(self) -> None:
        self._closed = True
        for decision_id in list(self.waiters):
            self.waiters.wake(decision_id)
        if self._spare is not None:
            await self._spare.close()
        if self.loop is not None and self.loop.is_running():
            await blocking.on_loop(self._disconnect(), self.loop, self.timeout)
        elif self.loop is not None and not self.loop.is_closed():  # in case it runs again
            self.loop.call_soon_threadsafe(lambda: asyncio.ensure_future(self._disconnect()))

    def _bind(self) -> asyncio.AbstractEventLoop:
        if self.loop is None:
            with _binding:
                self.loop = self.loop or self._choose_loop()
        return self.loop

    def _spared(self) -> "RemoteTransport":
        with _binding:
            if self._spare is None:
                self._spare = RemoteTransport(
                    self.profile, self.timeout, blocking.background_loop()
                )
                self._spare.waiters = self.waiters
            return self._spare

    async def _exchange(
        self,
        route: Route,
        records: list[Record],
        operations: list[Operation],
        traceparents: Sequence[str],
    ) -> list[Result | Failure]:
        dispatcher = self._dispatcher or await self._connected()
        futures = dispatcher.submit_all(route, records, operations, traceparents)
        answers: list[Result | Failure] = []
        try:
            if records and operations:
                await futures[len(records)]  # by then, as a rule, the records' answers are in
            for future in futures:
                if not future.done():
                    await (asyncio.shield(future) if len(answers) < len(records) else future)
                answers.append(answer := future.result())
                if type(answer) is Failure:
                    break
        finally:
            if len(answers) < len(futures):
                for future in futures[max(len(answers), len(records)) :]:
                    future.cancel()
        return answers

    async def _connected(self) -> Dispatcher:
        if self._closed:
            raise _CLOSED.exception()
        if self._connecting is None:
            self._connecting = asyncio.create_task(self._connect())
        return await asyncio.shield(self._connecting)

    async def _connect(self) -> Dispatcher:
        profile = self.profile
        bus = None
        try:
            async with asyncio.timeout(self.timeout):
                inbox = subjects.inbox(profile.tenant, profile.principal)
                bus = await open_bus(profile, inbox, f"tidegate {profile.principal}")
                notices = subjects.reviews(profile.tenant, profile.principal)
                await bus.listen(notices, self._on_notice)
                dispatcher = Dispatcher(bus, profile.tenant, profile.principal, self.timeout)
                await dispatcher.start()
        except BaseException as error:
            self._connecting = None
            if bus is not None:
                await bus.shut()
            if isinstance(error, TimeoutError):
                raise Unavailable(f"NATS at {profile.address} did not answer in time") from None
            raise
        self._dispatcher = dispatcher
        return dispatcher

    def _on_notice(self, _subject: bytes, _reply: bytes, _header: bytes, body: bytes) -> None:
        with contextlib.suppress(ValueError):  # any reply can be addressed to this subject
            self.waiters.wake(msgspec.json.decode(body, type=AskNotice).decision)

    async def _disconnect(self) -> None:
        if self._connecting is not None:
            await asyncio.gather(self._connecting, return_exceptions=True)
        dispatcher, self._dispatcher = self._dispatcher, None
        if dispatcher is not None:
            dispatcher.abandon(Failure("unavailable", "the client was closed"))
            await dispatcher.bus.shut()


async def _closed() -> list[Result | Failure]:
    return [_CLOSED]


def _after_fork() -> None:
    for transport in _transports:
        transport.leave_to_parent()


forking.in_child(_after_fork)
