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
from tidegate.gateway.relay import MessageRelay

MAX_CONNECTIONS = 256  # each pings NATS twice a second
IDLE_SECONDS = 300.0
LOGINS_AT_ONCE = 32  # and one for each address, so that a flood waits behind itself
LOGIN_SECONDS = 5.0
MAX_UNDER_WAY = 1_024  # of one principal at once

_log = logging.getLogger("tidegate.gateway")

_OPEN = "NATS lets anyone in, so callers could act as any principal. Set it up with `tidegate init`"


@dataclass(eq=False)
class PooledClient:
    """One principal's connection, and the requests and bytes of body that are using it."""

    client: Client
    relay: MessageRelay
    under_way: int = 0
    body_bytes: int = 0
    used: float = 0.0

    async def close(self) -> None:
        with contextlib.suppress(TidegateError):
            await self.client.close()


class ClientPool:
    """Only a login that NATS has accepted takes a place here."""

    def __init__(self, server: Profile) -> None:
        self._server = server
        self._clients: dict[bytes, PooledClient] = {}
        self._retired: set[PooledClient] = set()  # closed once their last request has ended
        self._logins = asyncio.Semaphore(LOGINS_AT_ONCE)
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def check_server(self) -> None:
        """Refuse a server that takes a made-up login, as one does that maps TLS certificates."""
        nobody = replace(self._server, user=secrets.token_hex(8), password=secrets.token_hex(16))
        with contextlib.suppress(LoginRefused):
            await (await open_bus(nobody, "_INBOX", "tidegate gateway")).shut()
            raise InvalidRequest(_OPEN)

    @contextlib.asynccontextmanager
    async def lease(self, login: Login, address: str) -> AsyncIterator[PooledClient]:
        key = login.digest()
        if (pooled := self._live(key)) is None:
            async with self._turn(address):
                pooled = self._live(key) or self._keep(key, await self._connect(login))
        if pooled.under_way >= MAX_UNDER_WAY:
            raise Unavailable(f"this principal has {MAX_UNDER_WAY:,} requests under way")
        pooled.under_way += 1
        try:
            yield pooled
        except Unavailable:
            if not pooled.relay.bus.is_connected:  # perhaps because its login has just been revoked
                await self.verify(login, address)
            raise
        finally:
            pooled.under_way -= 1
            pooled.used = monotonic()

    async def verify(self, login: Login, address: str) -> None:
        """Have NATS check a login, and keep nothing of it."""
        async with self._turn(address):
            await (await self._connect(login)).close()

    async def sweep(self) -> None:
        for key, pooled in list(self._clients.items()):
            if (
                self._live(key)
                and not pooled.under_way
                and monotonic() - pooled.used > IDLE_SECONDS
            ):
                self._retired.add(self._clients.pop(key))
        unused = {pooled for pooled in self._retired if not pooled.under_way}
        self._retired -= unused
        await asyncio.gather(*(pooled.close() for pooled in unused))

    async def close(self) -> None:
        await asyncio.gather(
            *(pooled.close() for pooled in (*self._clients.values(), *self._retired))
        )

    def _live(self, key: bytes) -> PooledClient | None:
        """NATS hangs up on a login that it no longer takes. Only a new try tells that apart."""
        if key in self._clients and not self._clients[key].relay.bus.is_connected:
            self._retired.add(self._clients.pop(key))
        return self._clients.get(key)

    def _keep(self, key: bytes, pooled: PooledClient) -> PooledClient:
        if key not in self._clients and len(self._clients) >= MAX_CONNECTIONS:
            key_out, _ = min(
                self._clients.items(), key=lambda kept: (kept[1].under_way, kept[1].used)
            )
            self._retired.add(self._clients.pop(key_out))
        if (kept := self._clients.setdefault(key, pooled)) is not pooled:
            self._retired.add(pooled)
        return kept

    @contextlib.asynccontextmanager
    async def _turn(self, address: str) -> AsyncIterator[None]:
        turn = self._turns.setdefault(address, asyncio.Lock())
        try:
            async with asyncio.timeout(LOGIN_SECONDS), turn, self._logins:
                yield
        except TimeoutError:
            raise Unavailable("NATS did not check the credentials in time") from None

    async def _connect(self, login: Login) -> PooledClient:
        profile = login.profile(self._server)
        transport = RemoteTransport(profile, DEADLINE_SECONDS, asyncio.get_running_loop())
        try:
            await transport.start()
            if not transport.bus.server.get("auth_required"):
                raise Unavailable(_OPEN)
            relay = MessageRelay(transport.bus, profile.tenant, profile.principal)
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
        return PooledClient(Client(transport), relay)
