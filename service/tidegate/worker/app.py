"""The FastStream application: start-up, the subscribers, and the drain."""

import asyncio
import contextlib
import gc
import logging
import secrets
import sys
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Any

from faststream import FastStream
from faststream.nats import NatsBroker, NatsMessage
from msgspec.structs import replace
from nats import errors as nats_errors
from nats.aio.msg import Msg

from tidegate.bus.connection import Bus, open_bus
from tidegate.bus.profile import Profile
from tidegate.errors import InvalidRequest, Unavailable
from tidegate.wire import subjects
from tidegate.worker import health
from tidegate.worker.exporting import export_traces
from tidegate.worker.logformat import log_as_json
from tidegate.worker.replica import Replica
from tidegate.worker.settings import WorkerSettings, load_functors
from tidegate.worker.storage import registry
from tidegate.worker.storage.jetstream import open_storage

DRAIN_SECONDS = 8.0  # under the ten that Docker gives before it kills
GREETING_SECONDS = 0.05  # for the other workers to answer this one's first heartbeat
QUEUED_BYTES = 64 * 2**20  # read from the socket and not yet looked at, for each subscriber
MIN_DIGEST_KEY_CHARS = 32  # or whoever reads the log could guess it, and then the secrets

_log = logging.getLogger("tidegate.worker")


def run(profile: Profile, settings: WorkerSettings) -> None:
    """Serve until SIGTERM or SIGINT, and then drain. Prints a line starting `ready`."""
    log_as_json()
    export_traces()
    sys.setswitchinterval(0.0005)  # or a compiling thread would delay each socket call by 5 ms
    loop_factory = None
    if sys.platform != "win32":
        import uvloop

        loop_factory = uvloop.new_event_loop
    with asyncio.Runner(loop_factory=loop_factory) as runner:
        runner.run(_serve(_keyed(profile), settings.checked()))


def _keyed(profile: Profile) -> Profile:
    """A profile from before `digest_key` gets one that only this process knows."""
    if not profile.digest_key:
        _log.warning(
            "the profile has no digest_key, so a call with a secret must be approved again on "
            "another worker or after a restart: run `tidegate init apply` and restart"
        )
        return replace(profile, digest_key=secrets.token_hex(32))
    if len(profile.digest_key) < MIN_DIGEST_KEY_CHARS:
        raise InvalidRequest(f"`digest_key` must be at least {MIN_DIGEST_KEY_CHARS} characters")
    return profile


class _Broker(NatsBroker):
    """FastStream with its extras off, on a connection that is opened and closed elsewhere."""

    def __init__(self, bus: Bus) -> None:
        super().__init__(apply_types=False, serializer=None, logger=None)
        self._bus = bus

    async def _connect(self) -> Bus:
        self.config.connect(self._bus)
        return self._bus

    async def stop(self, *error: Any, **named: Any) -> None:
        self._connection = None
        await super().stop(*error, **named)

    def take(self, subject: str, queue: str, receive: Callable[[str, str, bytes], None]) -> Any:
        # Left to itself, FastStream would answer on whatever reply subject the sender named.
        subscriber = self.subscriber(
            subject, queue, no_reply=True, decoder=_raw, pending_bytes_limit=QUEUED_BYTES
        )

        @subscriber
        async def handle(message: Msg) -> None:
            try:
                receive(message.subject, message.reply, message.data)
            except Exception:
                _log.exception("a message could not be handled")

        return subscriber


async def _raw(message: NatsMessage) -> Any:
    return message.raw_message


async def _serve(profile: Profile, settings: WorkerSettings) -> None:
    functors = load_functors(settings.functors)
    async with contextlib.AsyncExitStack() as stack:
        bus = await open_bus(profile, subjects.WORKER_INBOX, "tidegate worker")
        stack.push_async_callback(bus.shut)
        if not bus.server.get("auth_required") and not settings.allow_unauthenticated:
            raise InvalidRequest(
                f"NATS at {profile.address} asks for no credentials, so anyone could act as any "
                "principal. Set it up with `tidegate init`, or pass --allow-unauthenticated"
            )
        await bus.stop_listening(await bus.listen(bus.new_inbox(), lambda *_: None))
        await _check_permissions(bus)  # now, or an agent's profile would look like a storage fault
        storage = await stack.enter_async_context(open_storage(profile, "tidegate storage"))
        await registry.prepare(storage, settings.replicas)
        replica = Replica(bus, storage, settings, functors)
        stack.push_async_callback(replica.tasks.cancel)
        await replica.prepare()
        http = await _serve_http(replica, settings.http, stack) if settings.http else ""
        await (await _application(bus, replica, http)).run()


async def _check_permissions(bus: Bus) -> None:
    """Raise if the server has refused any of the subscriptions made so far."""
    await bus.round_trip()
    if bus.latest_error:
        raise InvalidRequest(
            "these are not a worker's credentials: give --profile the worker.toml from `init` or "
            f"`up` (NATS says: {bus.latest_error})"
        )


async def _application(bus: Bus, replica: Replica, http: str) -> FastStream:
    broker, me, receive = _Broker(bus), replica.membership.id, replica.intake.receive
    subscribers = [
        broker.take(subjects.any_worker("*", "*"), subjects.QUEUE, partial(receive, route="any")),
        broker.take(subjects.forwarded("*", "*", me), "", partial(receive, route="forwarded")),
        broker.take(subjects.admin("*", "*"), subjects.QUEUE, replica.receive_admin),
        broker.take(subjects.direct_admin("*", "*", me), "", replica.receive_admin),
        broker.take(subjects.roll_call("*", "*"), "", replica.receive_roll_call),
    ]

    # A client that has been told its home bypasses FastStream: docs/architecture.md has what its
    # queue and middleware would cost.
    def on_direct(subject: bytes, reply: bytes, _header: bytes, body: bytes) -> None:
        receive(subject.decode(), reply.decode(), body, "direct")

    direct = await bus.listen(subjects.direct("*", "*", me), on_direct)
    app = FastStream(broker, logger=None)

    @app.after_startup
    async def announce() -> None:
        await replica.join()
        await _check_permissions(bus)
        await asyncio.sleep(GREETING_SECONDS)
        # What is loaded by now lives for ever, and sessions are long-lived too.
        gc.freeze()
        gc.set_threshold(20_000, 10, 10)
        _log.info("serving", extra={"worker": me})
        print(f"ready: worker {me} on NATS {bus.server['version']}{http}", flush=True)

    @app.on_shutdown
    async def drain() -> None:
        _log.info("draining", extra={"worker": me})
        replica.membership.leave()
        subscriptions: list[Any] = [direct, *(one.subscription for one in subscribers)]
        with contextlib.suppress(TimeoutError, Unavailable, nats_errors.Error):
            async with asyncio.timeout(DRAIN_SECONDS):
                # FastStream's own stop would drop the messages that it has queued.
                await asyncio.gather(*(one.drain() for one in subscriptions))
                while replica.replies.pending and bus.is_connected:
                    await asyncio.sleep(0.01)
                await replica.feeder.flush()
                await bus.round_trip()
        for subscriber in subscribers:
            subscriber.subscription = None

    return app


async def _serve_http(replica: Replica, address: str, stack: contextlib.AsyncExitStack) -> str:
    routes: dict[str, health.HealthPage] = {
        "/healthz": health.probe(replica.why_not_live),
        "/readyz": health.probe(replica.why_not_ready),
        "/metrics": lambda: (HTTPStatus.OK, replica.render_metrics()),
    }
    server = await health.serve_http(address, routes)
    stack.callback(server.close)
    host, port = server.sockets[0].getsockname()[:2]
    return f", http://{f'[{host}]' if ':' in host else host}:{port}"
