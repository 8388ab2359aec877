"""The seam between a session handle and an engine, in this process or over NATS."""

from collections.abc import Awaitable, Hashable, Sequence
from typing import Any, Protocol

from msgspec import Struct

from tidegate.client.waiting import Waiters
from tidegate.wire.operations import Operation, Record
from tidegate.wire.results import Failure, Result

DEADLINE_SECONDS = 10.0  # outlasts a JetStream leader election

# The trace context in which each held record was made, or None where there is no tracing.
Parents = Sequence[Any]


class Route(Struct):
    """What a handle has been told about its session. The transport keeps it current."""

    session: str
    position: int = 0
    home: str = ""


class Transport(Protocol):
    """Its coroutines work on any event loop and under `blocking.run`."""

    timeout: float
    remote: bool  # whether a call costs a round trip
    service: Hashable  # equal for transports that reach the same sessions
    waiters: Waiters  # which it wakes when it hears that an ask has changed

    async def start(self) -> None:
        """Connect, or raise `Unavailable`."""

    async def send(self, route: Route, operation: Operation) -> Result:
        """Return the result, or raise a `TidegateError` by the deadline."""

    def send_blocking(self, route: Route, operation: Operation) -> Result:
        """As `send`, on the caller's thread."""

    async def send_all(self, route: Route, operations: list[Operation]) -> list[Result]:
        """As `send`, for operations that are applied in order."""

    def carry(
        self, route: Route, records: list[Record], operations: list[Operation], parents: Parents
    ) -> Awaitable[list[Result | Failure]]:
        """As `send_all`, behind held records, which other callers may be sending too.

        The answers are to both, and end at the first failure.
        """

    async def close(self) -> None: ...
