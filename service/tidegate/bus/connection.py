"""The NATS connection of a client or a worker, and logging in with a profile."""

import asyncio
import contextlib
import logging
import re
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Any, final

from msgspec.structs import replace
from nats import errors
from nats.aio.client import Client, RawCredentials
from nats.aio.subscription import Subscription
from nats.aio.transport import TcpTransport
from nats.js.errors import APIError, NoStreamResponseError

from tidegate.bus.parser import Listener, MessageParser
from tidegate.bus.profile import KeyedProfile, Profile
from tidegate.errors import InvalidRequest, LoginRefused, TidegateError, Unavailable

RECONNECT_SECONDS = 0.2  # between tries at one server; a restart should go almost unnoticed
PING_SECONDS = 0.5
SILENCE_SECONDS = 1.5  # then another server is tried, with most of a call's deadline left
LONGEST_SILENCE_SECONDS = 6.0  # for an only server, and however much it has been sent
SLOWEST_BYTES_PER_SECOND = 2 * 2**20  # a ping waits behind what was sent before it
CLOSE_SECONDS = 2.0
LOGIN_TRIES = 20  # at a server that keeps hanging up; each takes one round trip
LIMIT_SECONDS = 3.0  # between looks at max_payload, each of which is a login
AMPLE_PAYLOAD_BYTES = 25 * 2**20  # holds any message that the default limits allow
HEADER_ROOM = 256  # bytes: the server counts headers toward max_payload, and nats-py does not

_log = logging.getLogger("tidegate.bus")


@final
class Bus(Client):
    """nats-py's client, with a faster way to send and receive, and Tidegate's errors."""

    def __init__(self, profile: Profile) -> None:
        super().__init__()
        self._profile = profile
        self._outgrown = False  # something has been refused for its size
        self.listeners: dict[bytes, Listener] = {}
        self._ps: MessageParser = MessageParser(self, self.listeners)
        self._unconfirmed = 0  # bytes sent since the server last answered every ping
        self.latest_error = ""  # the latest error, which may be why a request got no answer
        self.on_reconnect: Callable[[], None] = lambda: None
        self.on_denied: Callable[[str], None] = lambda _: None

    @property
    def max_body(self) -> int:
        """The largest body that can be sent, in bytes."""
        return self._max_payload - HEADER_ROOM

    @property
    def server(self) -> dict[str, Any]:
        """The server's INFO message."""
        return self._server_info

    async def listen(self, subject: str, listener: Listener) -> Subscription:
        """Subscribe. `listener` is called straight from the read loop, so it must not block."""
        subscription = await self.subscribe(subject)
        self.listeners[b"%d" % subscription._id] = listener
        return subscription

    async def stop_listening(self, subscription: Subscription) -> None:
        with contextlib.suppress(errors.Error):  # it ended when the connection closed
            await subscription.unsubscribe()

    def send(self, frames: bytes) -> bool:
        """Write protocol frames at once. False if the connection is down.

        Nothing is kept for a reconnection, since it would arrive after its caller gave up.
        """
        if self._status != Client.CONNECTED or self._transport is None:
            return False
        self._unconfirmed += len(frames)
        try:
            self._transport.write(frames)
        except (OSError, RuntimeError):  # the socket has closed, and the read loop will see it
            return False
        return True

    def post(self, subject: bytes, body: bytes, reply: bytes = b"") -> bool:
        """Publish one message, in the manner of `send`."""
        return self.send(b"PUB %b %b %d\r\n%b\r\n" % (subject, reply, len(body), body))

    def too_large(self, size: int) -> InvalidRequest:
        self._outgrown = True
        return InvalidRequest(
            f"{size:,} bytes will not fit in the NATS server's max_payload of {self.max_payload:,}"
        )

    async def ask(self, subject: str, body: bytes, timeout: float) -> bytes:
        """Send a request and return its reply's body, or raise `Unavailable`."""
        if len(body) > self.max_body:
            raise self.too_large(len(body))
        try:
            return (await self.request(subject, body, timeout)).data
        except errors.Error as error:
            raise Unavailable(self.why_unanswered(error)) from None

    def why_unanswered(self, error: errors.Error) -> str:
        """A failed request's cause in words. JetStream has its own errors for no responders."""
        if isinstance(error, errors.NoRespondersError | NoStreamResponseError | APIError):
            return "nothing is listening"
        return "no answer came" if self.is_connected else "NATS is out of reach"

    async def round_trip(self) -> None:
        """Return once the server has seen all that was sent, subscriptions included."""
        await asyncio.sleep(0)  # nats-py writes a ping ahead of what it has queued
        try:
            await self.flush()
        except errors.Error as error:
            raise Unavailable(f"NATS did not answer: {_describe(error)}") from None

    async def shut(self) -> None:
        """Close, even with the server gone or frozen."""
        with contextlib.suppress(OSError, RuntimeError):
            await asyncio.wait_for(self.close(), CLOSE_SECONDS)

    async def _read_loop(self) -> None:
        self._ps.reset()
        if isinstance(self._transport, TcpTransport) and self._transport._io_reader:
            self._ps.read_directly(self._transport._io_reader)
        await super()._read_loop()

    async def _ping_interval(self) -> None:
        """nats-py runs this for as long as each connection lasts."""
        following = asyncio.create_task(self._follow_max_payload())
        try:
            await self._watch_for_silence()
        finally:
            following.cancel()

    async def _follow_max_payload(self) -> None:
        """A server that reloads its limit tells only new connections, so make one.

        A worker does not wait for a refusal, since a newer client would be the one to suffer it.
        """
        worker = not self._profile.principal
        while True:
            await asyncio.sleep(LIMIT_SECONDS)
            tight = self._outgrown or (worker and self._max_payload < AMPLE_PAYLOAD_BYTES)
            if tight and (url := self.connected_url):
                with contextlib.suppress(TidegateError):
                    here = replace(self._profile, url=url.geturl())
                    fresh = await open_bus(here, "_INBOX", "tidegate max_payload")
                    self._max_payload, self._outgrown = fresh.max_payload, False
                    await fresh.shut()

    async def _watch_for_silence(self) -> None:
        """Leave a server that has gone silent. A paused one keeps its sockets open."""
        silence = 0.0  # counted in pings, so that this process's own stall is not taken for it
        while True:
            await asyncio.sleep(PING_SECONDS)
            silence = 0.0 if self._ps.heard else silence + PING_SECONDS
            self._ps.heard = False
            patience = SILENCE_SECONDS + self._unconfirmed // SLOWEST_BYTES_PER_SECOND
            elsewhere = len(self._server_pool) > 1 and silence >= patience
            if elsewhere or silence >= LONGEST_SILENCE_SECONDS:
                await self._process_op_err(errors.StaleConnectionError())
                return
            if self.send(b"PING\r\n"):  # nats-py's own ping would wait on a full socket
                self._pongs.append(asyncio.Future())

    async def _process_pong(self) -> None:
        await super()._process_pong()
        if not self._pongs:
            self._unconfirmed = 0

    async def _process_op_err(self, e: Exception) -> None:
        if self.is_connected:
            # nats-py would wait for the server to read what is unsent, and might choose it again.
            if isinstance(self._transport, TcpTransport) and self._transport._io_writer:
                self._transport._io_writer.transport.abort()
            self._server_pool.sort(key=lambda server: server is self._current_server)
            self._unconfirmed = 0
        await super()._process_op_err(e)

    def _remove_sub(self, sid: int, max_msgs: int = 0) -> None:
        super()._remove_sub(sid, max_msgs)
        self.listeners.pop(b"%d" % sid, None)

    async def _process_err(self, err_msg: str) -> None:
        self.latest_error = err_msg.strip("'")
        _log.warning("NATS says: %s", self.latest_error)
        if "permissions violation" in err_msg:
            self.on_denied(self.latest_error)
        else:  # reconnect, where nats-py would close for good
            raise errors.ProtocolError


async def open_bus(profile: Profile, inbox_prefix: str, name: str) -> Bus:
    """Connect, trying each server once. After that, it reconnects for as long as it takes."""
    bus = Bus(profile)
    failures: list[Exception] = []

    async def on_error(error: Exception) -> None:
        if not (failures and _is_refusal(failures[0])):
            failures[:] = [error]
        # A server that refuses a login hangs up, and the reset can overtake its reason.
        cut_off = isinstance(failures[0], ConnectionResetError | BrokenPipeError)
        if cut_off and 0 < bus.options["max_reconnect_attempts"] < LOGIN_TRIES:
            bus.options["max_reconnect_attempts"] += 1
        bus.latest_error = _describe(error)

    async def on_reconnect() -> None:
        bus.latest_error = ""
        bus.on_reconnect()

    try:
        await bus.connect(
            [url.strip().rstrip("/") for url in profile.url.split(",")],
            name=name,
            inbox_prefix=inbox_prefix,
            error_cb=on_error,
            reconnected_cb=on_reconnect,
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
            pending_size=0,
            **_credentials(profile),
        )
    except (errors.Error, OSError, ValueError) as error:
        cause = failures[0] if failures else error
        hopeless = isinstance(cause, ssl.SSLError | errors.SecureConnWantedError | ValueError)
        kind = LoginRefused if _is_refusal(cause) else InvalidRequest if hopeless else Unavailable
        raise kind(f"cannot connect to NATS at {profile.address}: {_describe(cause)}") from None
    except asyncio.CancelledError:
        if bus._transport:
            bus._transport.close()  # type: ignore[no-untyped-call]
        raise
    bus.options.update(
        max_reconnect_attempts=-1, reconnect_time_wait=RECONNECT_SECONDS, dont_randomize=True
    )
    bus.latest_error = ""
    return bus


def _is_refusal(error: Exception) -> bool:
    return "authoriz" in str(error).lower()


def _describe(error: Exception) -> str:
    return str(error).removeprefix("nats: ").strip("'") or type(error).__name__


def _credentials(profile: Profile) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if profile.user:
        options.update(user=profile.user, password=profile.password)
    if profile.nkey_file:
        options["nkeys_seed_str"] = _read_keys(profile.nkey_file)[1]
    if profile.creds_file:
        text, _ = _read_keys(profile.creds_file)
        if "BEGIN NATS USER JWT" not in text:  # nats-py would look for it for ever
            raise InvalidRequest(f"{profile.creds_file} holds no user JWT")
        options["user_credentials"] = RawCredentials(text + "\n")
    if isinstance(profile, KeyedProfile) and profile.creds:
        options["user_credentials"] = RawCredentials(profile.creds)
    elif isinstance(profile, KeyedProfile):
        options["nkeys_seed_str"] = profile.seed
    if profile.tls_ca or profile.tls_cert:
        try:
            options["tls"] = ssl.create_default_context(cafile=profile.tls_ca or None)
            if profile.tls_cert:
                options["tls"].load_cert_chain(profile.tls_cert, profile.tls_key or None)
        except OSError as error:
            files = ", ".join(filter(None, (profile.tls_ca, profile.tls_cert, profile.tls_key)))
            raise InvalidRequest(f"cannot load the TLS files ({files}): {error}") from None
    return options


def _read_keys(path: str) -> tuple[str, str]:
    """A key file's text, and the seed in it."""
    try:
        text = Path(path).read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InvalidRequest(f"cannot read {path}: {error}") from None
    seed = re.search(r"^\s*(SU[A-Z2-7]{56})\s*$", text, re.MULTILINE)
    if seed is None:
        raise InvalidRequest(f"{path} holds no user's nkey seed")
    return text, seed[1]
