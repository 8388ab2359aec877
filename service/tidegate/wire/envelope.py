"""The body of a request and of its reply. A message holds one, or a JSON array of them."""

from typing import Annotated, Any

from msgspec import Meta

from tidegate.wire.base import Strict, Tolerant
from tidegate.wire.operations import Operation
from tidegate.wire.results import Failure, Result

DEFAULT_BUDGET_MS = 10_000  # outlasts a JetStream leader election
MAX_REQUESTS = 1_024  # in one message, so that reading it never holds a worker up for long

# Of any type, so that no fault in tracing can fail a request.
Traceparent = Annotated[Any, Meta(extra_json_schema={"type": "string"})]


class Request(Strict, frozen=True):
    """One operation on one session.

    A worker does not start it once it has held it for `budget_ms`. `position` is the highest that
    a reply has named for this session: a log that no longer holds that entry is an error.
    `traceparent` is the caller's W3C trace context. It is never stored, and ignored if malformed.
    """

    session: str
    operation: Operation
    budget_ms: Annotated[int, Meta(gt=0, lt=2**53)] = DEFAULT_BUDGET_MS
    position: Annotated[int, Meta(ge=0, lt=2**53)] = 0
    traceparent: Traceparent = ""


class Reply(Tolerant, frozen=True):
    """The answer to the request at `index` of its message.

    `position` names the last entry of the session's log, and `home` is the worker to send to next.
    An array that is refused as a whole gets one reply, and not an array.
    """

    result: Result | Failure
    position: int = 0
    home: str = ""
    index: int = 0
