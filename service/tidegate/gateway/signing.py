"""Signing in: how a route gets its caller's connection, and how a browser gets a token."""

import asyncio
import functools
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import msgspec
from msgspec import Struct
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from tidegate.client.connection import Client
from tidegate.errors import LoginRefused, Unavailable
from tidegate.gateway.logins import CODE_SECONDS, TOKEN_SECONDS, Codes, Login, Tokens
from tidegate.gateway.pool import ClientPool, PooledClient
from tidegate.gateway.relay import MessageRelay

BODY_SECONDS = 30.0
BODIES_AT_ONCE = 4  # of the largest size, for one principal


@dataclass
class GatewayState:
    """All that a gateway holds. It is the application's `state.gateway`."""

    pool: ClientPool
    tokens: Tokens
    public_url: str
    codes: Codes = field(default_factory=Codes)


@dataclass(frozen=True)
class SignedRequest:
    """A request whose caller has signed in. Its connection is shared, so do not close it."""

    request: Request
    body: bytes
    client: Client
    relay: MessageRelay


class SignedIn(Struct, frozen=True):
    """Send `token` as `Authorization: Bearer` until `expires`, in Unix seconds."""

    token: str
    expires: float
    tenant: str
    principal: str


class OneTimeLink(Struct, frozen=True):
    """Opens the console as the caller, once, until `expires`, in Unix seconds."""

    url: str
    expires: float


def as_json(value: object, status: int = 200) -> Response:
    """Bytes are taken to be JSON already."""
    body = value if isinstance(value, bytes) else msgspec.json.encode(value)
    return Response(body, status, media_type="application/json")


def signed(
    route: Callable[[SignedRequest], Awaitable[Response]],
) -> Callable[[Request], Awaitable[Response]]:
    """Makes an endpoint of a route that needs a caller."""

    @functools.wraps(route)
    async def endpoint(request: Request) -> Response:
        state: GatewayState = request.app.state.gateway
        login = _login(request, basic=Login.from_basic, bearer=state.tokens.open)
        async with state.pool.lease(login, _address(request)) as pooled:
            body = bytearray()
            try:
                await _read(request, pooled, body)
                return await route(SignedRequest(request, bytes(body), pooled.client, pooled.relay))
            finally:
                pooled.body_bytes -= len(body)

    return endpoint


async def sign_in(request: Request) -> Response:
    """A token cannot be exchanged for a newer one, or it would never expire."""
    state: GatewayState = request.app.state.gateway
    login = _login(request, basic=Login.from_basic, link=state.codes.redeem)
    async with state.pool.lease(login, _address(request)) as pooled:
        expires = time.time() + TOKEN_SECONDS
        return as_json(SignedIn(state.tokens.seal(login, expires), expires, *pooled.relay.sender))


async def make_link(request: Request) -> Response:
    state: GatewayState = request.app.state.gateway
    login = _login(request, basic=Login.from_basic)
    await state.pool.verify(login, _address(request))
    expires = time.time() + CODE_SECONDS
    base = state.public_url or str(request.base_url).rstrip("/")
    return as_json(OneTimeLink(f"{base}/#/sign-in/{state.codes.issue(login, expires)}", expires))


def _login(request: Request, **schemes: Callable[[str], Login]) -> Login:
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    if (read := schemes.get(scheme.lower())) is None:
        raise LoginRefused("sign in by HTTP Basic, with the `user` and `password` of a profile")
    return read(value.strip())


def _address(request: Request) -> str:
    return request.client.host if request.client else ""


async def _read(request: Request, pooled: PooledClient, body: bytearray) -> None:
    bus = pooled.relay.bus
    declared = int(request.headers.get("content-length", 0))
    try:
        async with asyncio.timeout(BODY_SECONDS):
            if declared <= bus.max_body:
                async for chunk in request.stream():
                    body += chunk
                    pooled.body_bytes += len(chunk)
                    if len(body) > bus.max_body:
                        break
                    if pooled.body_bytes > BODIES_AT_ONCE * bus.max_body:
                        raise Unavailable("this principal has too many large requests under way")
    except TimeoutError:
        raise HTTPException(408, f"the body did not come within {BODY_SECONDS:g} s") from None
    if (size := max(declared, len(body))) > bus.max_body:
        raise HTTPException(413, str(bus.too_large(size)))
