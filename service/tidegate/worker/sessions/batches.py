"""A message's requests while they wait for their sessions."""

from collections.abc import Sequence

from msgspec import Struct

from tidegate.wire.budgets import Charge
from tidegate.wire.envelope import Reply, Request
from tidegate.wire.log import Event
from tidegate.wire.operations import would_miss
from tidegate.wire.results import Failure

Requests = Sequence[Request | Failure]  # each request, or what is wrong with it


class Batch(Struct, eq=False):
    """One NATS message of `count` requests, of which `left` have no reply yet."""

    principal: str
    route: str  # by which it came
    reply: bytes
    size: int  # bytes
    received: float
    array: bool  # whether it came as a JSON array
    in_parts: bool  # whether replies may go in several messages, so as not to wait for the slowest
    count: int
    left: int
    replies: list[Reply]
    # By session and index, the ids and failures that bar what follows them in this message.
    failed: dict[str, dict[int, tuple[str, Failure]]] | None = None


class Job(Struct, eq=False):
    """One request of a batch. `weight` guesses at the bytes that it will add to an append."""

    batch: Batch
    index: int
    request: Request
    weight: int
    compiled: bool = False  # whether the policy that it brings is ready
    refusal: Failure | None = None
    held: tuple[Charge, ...] = ()  # its reservations in ledgers, from every try at deciding it
    event: Event | None = None  # what the latest try added to the log; None for a repeat

    def is_late(self, now: float) -> bool:
        """Whether its caller has stopped waiting."""
        return (now - self.batch.received) * 1000 > self.request.budget_ms

    def bar_what_follows(self, failure: Failure) -> None:
        if self.batch.failed is None:
            self.batch.failed = {}
        failed = self.batch.failed.setdefault(self.request.session, {})
        failed[self.index] = self.request.operation.id, failure

    def lift_bar(self) -> None:
        if self.batch.failed:
            self.batch.failed.get(self.request.session, {}).pop(self.index, None)

    def barred_by(self) -> Failure | None:
        """The failure, if any, of an earlier request for this session that must fail this too.

        Nothing may overtake a request that will be sent again, or miss a record that failed.
        """
        failed = (self.batch.failed or {}).get(self.request.session, {})
        operation = self.request.operation
        for index, (id, failure) in failed.items():
            if index < self.index and (failure.code == "unavailable" or would_miss(operation, id)):
                return knock_on(failure)
        return None


def knock_on(failure: Failure) -> Failure:
    """What a request is told when one before it has failed."""
    return Failure(failure.code, f"an earlier operation failed: {failure.message}")
