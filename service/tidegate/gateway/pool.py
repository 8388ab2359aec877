"""The NATS connections that the gateway has opened with its callers' credentials."""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import AsyncIterator
from dataclasses import dataclass
from time import monotonic
from weakref import WeakValueDictionary

from msgspec.structs import replace

from tidegate.bus.connection import open_bus
from tidegate.bus.profile import Profile
from tidegate.client.connection import Client
from tidegate.client.remote import RemoteTransport
from tidegate.client.transport import DEADLINE_SECONDS
from tidegate.errors import InvalidRequest, LoginRefused, TidegateError, Unavailable
from tidegate.gateway.logins import WRONG, Login
from tidegate.gateway.relay import Relay

MAX_CONNECTIONS = 256  # each pings NATS twice a second
IDLE_SECONDS = 300.0
LOGINS_AT_ONCE = 32  # and one for each address, so that a flood waits behind itself
LOGIN_SECONDS = 5.0
MAX_VISITS = 1_024  # of one principal at once

_log = logging.getLogger("tidegate.gateway")

_OPEN = "NATS lets anyone in, so callers could act as any principal. Set it up with `tidegate init`"


@dataclass(eq=False)
class Line:
    """One principal's connection, and the requests and bytes of body that are using it."""

    client: Client
    relay: Relay
    visits: int = 0
    body_bytes: int = 0
    used: float = 0.0

    async def close(self) -> None:
        with contextlib.suppress(TidegateError):
            await self.client.close()


class Pool:
    """Only a login that NATS has accepted takes a place here."""

    def __init__(self, server: Profile) -> None:
        self._server = server
        self._lines: dict[bytes, Line] = {}
        self._retired: set[Line] = set()  # closed once their last visit has ended
        self._logins = asyncio.Semaphore(LOGINS_AT_ONCE)
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def check_server(self) -> None:
        """Refuse a server that takes a made-up login, as one does that maps TLS certificates."""
        nobody = replace(self._server, user=secrets.token_hex(8), password=secrets.token_hex(16))
        with contextlib.suppress(LoginRefused):
            await (await open_bus(nobody, "_INBOX", "tidegate gateway")).shut()
            raise InvalidRequest(_OPEN)

    @contextlib.asynccontextmanager
    async def lease(self, login: Login, address: str) -> AsyncIterator[Line]:
        key = login.digest()
        if (line := self._live(key)) is None:
            async with self._turn(address):
                line = self._live(key) or self._keep(key, await self._connect(login))
        if line.visits >= MAX_VISITS:
            raise Unavailable(f"this principal has {MAX_VISITS:,} requests under way")
        line.visits += 1
        try:
            yield line
        except Unavailable:
            if not line.relay.bus.is_connected:  # perhaps because its login has just been revoked
                await self.verify(login, address)
            raise
        finally:
            line.visits -= 1
            line.used = monotonic()

    async def verify(self, login: Login, address: str) -> None:
        """Have NATS check a login, and keep nothing of it."""
        async with self._turn(address):
            await (await self._connect(login)).close()

    async def sweep(self) -> None:
        for key, line in list(self._lines.items()):
            if self._live(key) and not line.visits and monotonic() - line.used > IDLE_SECONDS:
                self._retired.add(self._lines.pop(key))
        unused = {line for line in self._retired if not line.visits}
        self._retired -= unused
        await asyncio.gather(*(line.close() for line in unused))

    async def close(self) -> None:
        await asyncio.gather(*(line.close() for line in (*self._lines.values(), *self._retired)))

    def _live(self, key: bytes) -> Line | None:
        """NATS hangs up on a login that it no longer takes. Only a new try tells that apart."""
        if key in self._lines and not self._lines[key].relay.bus.is_connected:
            self._retired.add(self._lines.pop(key))
        return self._lines.get(key)

    def _keep(self, key: bytes, line: Line) -> Line:
        if key not in self._lines and len(self._lines) >= MAX_CONNECTIONS:
            key_out, _ = min(self._lines.items(), key=lambda kept: (kept[1].visits, kept[1].used))
            self._retired.add(self._lines.pop(key_out))
        if (kept := self._lines.setdefault(key, line)) is not line:
            self._retired.add(line)
        return kept

    @contextlib.asynccontextmanager
    async def _turn(self, address: str) -> AsyncIterator[None]:
        turn = self._turns.setdefault(address, asyncio.Lock())
        try:
            async with asyncio.timeout(LOGIN_SECONDS), turn, self._logins:
                yield
        except TimeoutError:
            raise Unavailable("NATS did not check the credentials in time") from None

    async def _connect(self, login: Login) -> Line:
        profile = login.profile(self._server)
        transport = RemoteTransport(profile, DEADLINE_SECONDS, asyncio.get_running_loop())
        try:
            await transport.start()
            if not transport.bus.server.get("auth_required"):
                raise Unavailable(_OPEN)
            relay = Relay(transport.bus, profile.tenant, profile.principal)
            await relay.start()
        except BaseException as error:
            await transport.close()
            # The causes name the server, and whoever asks is not known yet.
            if isinstance(error, LoginRefused):
                raise LoginRefused(WRONG) from None
            if isinstance(error, TidegateError):
                _log.warning("cannot check a login: %s", error)
                raise Unavailable("the gateway cannot use NATS: its log says why") from None
            raise
        return Line(Client(transport), relay)
