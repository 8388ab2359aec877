"""Coding agents' hook events, over HTTP. A host takes any status but 2xx for "go on"."""

from starlette.responses import Response

from tidegate.errors import InvalidRequest
from tidegate.gateway.signing import SignedRequest, as_json, signed
from tidegate.hook.answering import HookOptions, answer
from tidegate.hook.hosts import blocked
from tidegate.wire.results import Failure

PREFIX = "/v1/hook"
PATH = PREFIX + "/{host}"
OPTIONS = ("policy_name", "project")


@signed
async def hook(incoming: SignedRequest) -> Response:
    query, host = incoming.request.query_params, incoming.request.path_params["host"]
    if query.keys() - OPTIONS:  # a misspelt one would put the default policy in another's place
        raise InvalidRequest(f"a hook's URL takes only {' and '.join(OPTIONS)}")
    options = HookOptions(policy_name=query.get("policy_name"), project=query.get("project", ""))
    return as_json(await answer(incoming.client.transport, host, incoming.body, options))


def refusal(status: int, failure: Failure) -> Response:
    """The body may not have been read, so this suits any event."""
    cause = f"POST the event to {PATH}" if status in (404, 405) else failure.message
    return as_json(blocked("", f"Tidegate's gateway could not take this event: {cause}"))
