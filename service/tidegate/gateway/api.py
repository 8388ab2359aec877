"""The protocol's requests and replies, over HTTP."""

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from starlette.responses import Response

from tidegate.gateway.front import STATUS
from tidegate.gateway.signing import SignedRequest, as_json, signed
from tidegate.wire.decision import Decision
from tidegate.wire.envelope import DEFAULT_BUDGET_MS, Request
from tidegate.wire.results import Failure, Result
from tidegate.worker.intake.parsing import read_requests

REQUESTS = "/v1/requests"
ADMIN = "/v1/admin"
LONGEST_SECONDS = 60.0  # whatever `budget_ms` says
NOT_ALLOWED = 403


class _AdminOutcome(Struct):
    error: Failure | None = None


@signed
async def requests(incoming: SignedRequest) -> Response:
    body = incoming.body
    found, array = read_requests(body)
    valid = [request for request in found if isinstance(request, Request)]
    if (parent := incoming.request.headers.get("traceparent")) and len(valid) == len(found):
        traced = [replace(each, traceparent=each.traceparent or parent[:256]) for each in valid]
        body = msgspec.json.encode(traced if array else traced[0])
    session = found[0].session if isinstance(found[0], Request) else ""
    budget = max((request.budget_ms for request in valid), default=DEFAULT_BUDGET_MS)
    seconds = min(budget / 1000, LONGEST_SECONDS)
    answer, replies = await incoming.relay.request(body, session, len(found), seconds)
    return as_json(answer, _status([reply.result for reply in replies]))


@signed
async def admin(incoming: SignedRequest) -> Response:
    answer = await incoming.relay.administer(incoming.body)
    error = msgspec.json.decode(answer, type=_AdminOutcome).error
    return as_json(answer, STATUS[error.code] if error else 200)


def _status(results: list[Result | Failure]) -> int:
    """200 only if a caller that never reads the body may safely go on."""
    codes = {result.code for result in results if isinstance(result, Failure)}
    if codes:
        return next(status for code, status in STATUS.items() if code in codes)
    # A decision is false for an ask too, and for an allow that has transforms to apply.
    return 200 if all(result for result in results if isinstance(result, Decision)) else NOT_ALLOWED
