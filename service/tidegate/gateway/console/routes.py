"""The console's page, its files, and the requests that its scripts make."""

from collections.abc import Awaitable, Callable
from importlib.resources import files
from typing import TypeVar

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from tidegate.audit.page.render import SCRIPTS, STYLES, asset
from tidegate.errors import InvalidRequest
from tidegate.gateway.console import approvals, decisions, policies, sessions, usage
from tidegate.gateway.signing import SignedRequest, as_json, signed
from tidegate.wire.admin import ListBudgets, ListSessions
from tidegate.wire.base import Strict

T = TypeVar("T")

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}


def console_routes() -> list[Route]:
    own = (file for file in files(__package__).iterdir() if file.name.endswith((".css", ".js")))
    texts = {name: asset(name) for name in (*SCRIPTS, *STYLES)}
    texts |= {file.name: file.read_text("utf-8") for file in own}
    return [
        _file("/", "html", files(__package__).joinpath("console.html").read_text("utf-8")),
        *(_file(f"/console/{name}", name.split(".")[-1], text) for name, text in texts.items()),
        _api("caller", Strict, approvals.overview),
        _api("asks", approvals.AsksWanted, approvals.asks),
        _api("review", approvals.ReviewGiven, approvals.review),
        _api("decisions", decisions.DecisionsWanted, decisions.Tallies().answer),
        _api("sessions", ListSessions, sessions.page),
        _api("search", sessions.SearchWanted, sessions.search),
        _api("session", sessions.SessionWanted, sessions.session),
        _api("policies", Strict, policies.listing),
        _api("policy", policies.PolicyWanted, policies.policy),
        _api("budgets", ListBudgets, usage.budgets),
        _api("workers", Strict, usage.workers),
    ]


def _file(path: str, suffix: str, text: str) -> Route:
    async def send(_: Request) -> Response:
        return Response(text, media_type=_TYPES[suffix])

    return Route(path, send)


def _api(
    name: str, kind: type[T], answer: Callable[[SignedRequest, T], Awaitable[object]]
) -> Route:
    async def route(caller: SignedRequest) -> Response:
        try:
            wanted = msgspec.json.decode(caller.body, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InvalidRequest(f"the request is not valid: {error}") from None
        return as_json(await answer(caller, wanted))

    return Route(f"/console/api/{name}", signed(route), methods=["POST"])
