"""What every request passes first: the checks on where it came from, and the reply's headers."""

import ipaddress
import logging
from collections.abc import Callable
from dataclasses import dataclass

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tidegate.errors import LoginRefused, TidegateError
from tidegate.wire.results import Code, Failure

# From the gravest down, which is the order in which an array's status is chosen.
STATUS: dict[Code, int] = {"unavailable": 503, "invalid_request": 400, "policy_error": 422}

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "cache-control": "no-store",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    "referrer-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
}
_BY_STATUS: dict[int, dict[str, str]] = {
    # Never Basic: a browser would prompt, and then add the answer to other sites' requests.
    401: {"www-authenticate": 'Bearer realm="tidegate"'},
    503: {"retry-after": "1"},
}

_log = logging.getLogger("tidegate.gateway")


@dataclass
class Front:
    """ASGI middleware. `refusal` words any failure as the callers of that path expect it."""

    app: ASGIApp
    names: frozenset[str]
    public_url: str
    refusal: Callable[[str, int, Failure], Response]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in (_HEADERS | _BY_STATUS.get(message["status"], {})).items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            self._admit(scope)
            await self.app(scope, receive, with_headers)
        except ClientDisconnect:
            pass
        except Exception as error:
            await self.refusal(scope["path"], *_explained(error))(scope, receive, with_headers)

    def _admit(self, scope: Scope) -> None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if name.rstrip(".") not in self.names and not _is_address(name):
            raise HTTPException(421, "the gateway has no such name: see its --allow-host")
        own = f"{scope['scheme']}://{host}"
        # A link from elsewhere may open a page, which holds no data until its script signs in.
        opening = scope["method"] == "GET" and headers.get("sec-fetch-dest") == "document"
        foreign = headers.get("sec-fetch-site", "none") not in ("same-origin", "none")
        if headers.get("origin", own) not in (own, self.public_url) or (foreign and not opening):
            raise HTTPException(403, "another site may not use the gateway: see its --public-url")


def _is_address(name: str) -> bool:
    """Rebinding takes a name: a page that was loaded from an address came from that address."""
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _explained(error: Exception) -> tuple[int, Failure]:
    if isinstance(error, HTTPException):
        return error.status_code, Failure("invalid_request", error.detail)
    if isinstance(error, TidegateError):
        failure = Failure.of(error)
        return 401 if isinstance(error, LoginRefused) else STATUS[failure.code], failure
    _log.error("a request failed", exc_info=error)
    return 500, Failure("unavailable", "the gateway failed")
