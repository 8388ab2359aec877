"""The gateway's routes, and serving them."""

import secrets
import signal
import socket

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from tidegate.errors import InvalidRequest
from tidegate.gateway import api, hooks, openapi
from tidegate.gateway.console.routes import console_routes
from tidegate.gateway.front import Front
from tidegate.gateway.logins import Tokens
from tidegate.gateway.pool import ClientPool
from tidegate.gateway.settings import GatewaySettings, origin_of
from tidegate.gateway.signing import GatewayState, as_json, make_link, sign_in
from tidegate.wire.envelope import Reply
from tidegate.wire.results import Failure
from tidegate.worker.logformat import log_as_json
from tidegate.worker.tasks import Tasks

DRAIN_SECONDS = 15  # longer than a request waits by default
SWEEP_SECONDS = 1.0
QUIET_SECONDS = 30  # that a connection may go without a whole request


async def _health(_: Request) -> Response:
    return PlainTextResponse("ok\n")


async def _openapi(_: Request) -> Response:
    return as_json(openapi.document())


ROUTES = [
    Route(api.REQUESTS, api.requests, methods=["POST"]),
    Route(api.ADMIN, api.admin, methods=["POST"]),
    Route(hooks.PATH, hooks.hook, methods=["POST"]),
    Route("/v1/sign-in", sign_in, methods=["POST"]),
    Route("/v1/links", make_link, methods=["POST"]),
    Route("/openapi.json", _openapi),
    Route("/healthz", _health),
]


def run(settings: GatewaySettings) -> None:
    """Serve until SIGTERM or SIGINT, and then drain. Prints a line starting `ready`."""
    log_as_json()
    server = Gateway(settings)
    for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn would drain, and then die of it
        signal.signal(number, server.handle_exit)
    server.run([server.listener])


class Gateway(uvicorn.Server):
    """Listens on `url` from when it is made, and answers while `serve([listener])` runs."""

    def __init__(self, settings: GatewaySettings) -> None:
        settings.check()
        public_url = settings.public_url and origin_of(settings.public_url)
        self.pool = ClientPool(settings.server)
        self._tasks = Tasks()
        self._latest: set[tuple[int, int]] = set()  # the ids of each connection and its request
        app = Starlette(
            routes=[*ROUTES, *console_routes()],
            middleware=[Middleware(Front, settings.names(), public_url, _refusal)],
            exception_handlers={HTTPException: _leave_to_front},
        )
        app.router.redirect_slashes = False
        tokens = Tokens(settings.key() or secrets.token_bytes(32))
        app.state.gateway = GatewayState(self.pool, tokens, public_url)
        config = uvicorn.Config(
            app,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=QUIET_SECONDS,
            timeout_graceful_shutdown=DRAIN_SECONDS,
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
        )
        try:
            config.load()
        except OSError as error:
            raise InvalidRequest(f"cannot load --tls-cert and --tls-key: {error}") from None
        super().__init__(config)
        host = settings.host.strip("[]")
        family, shown = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
        try:
            self.listener = socket.create_server((host, settings.port), family=family)
        except OSError as error:
            raise InvalidRequest(f"cannot listen on port {settings.port}: {error}") from None
        scheme = "https" if settings.tls_cert else "http"
        self.url = f"{scheme}://{shown}:{self.listener.getsockname()[1]}"

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await self.pool.check_server()
        await super().startup(sockets)
        self._tasks.every(SWEEP_SECONDS, self.pool.sweep)
        self._tasks.every(QUIET_SECONDS, self._close_stalled)
        print(f"ready: gateway on {self.url}", flush=True)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await super().shutdown(sockets)
        await self._tasks.cancel()
        await self.pool.close()

    def _close_stalled(self) -> None:
        """uvicorn would wait for ever for a request's head. One that is being answered finishes."""
        now = {
            (id(each), id(getattr(each, "cycle", None))): each
            for each in self.server_state.connections
        }
        for stalled in self._latest & now.keys():
            now[stalled].shutdown()
        self._latest = set(now)


async def _leave_to_front(_: Request, error: Exception) -> Response:
    raise error


def _refusal(path: str, status: int, failure: Failure) -> Response:
    if hooks.PREFIX in path:  # loosely, so that a mistyped URL blocks too
        return hooks.refusal(status, failure)
    return as_json(Reply(failure) if path == api.REQUESTS else {"error": failure}, status)
