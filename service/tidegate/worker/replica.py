"""One worker: its parts wired together, its periodic jobs and its health."""

import asyncio
import contextlib
import logging
import os
import socket
from importlib.metadata import version
from time import monotonic

import msgspec

from tidegate.bus.connection import Bus
from tidegate.engine.policy import Functors
from tidegate.errors import TidegateError, Unavailable
from tidegate.wire import subjects
from tidegate.wire.admin import WorkerStatus
from tidegate.worker.admin import AdminService
from tidegate.worker.budgets.keeping import Keeper
from tidegate.worker.budgets.ordering import Budgets
from tidegate.worker.census import Census
from tidegate.worker.courier import Courier
from tidegate.worker.data import load_ahead
from tidegate.worker.intake.routing import Intake
from tidegate.worker.membership import HEARTBEAT_SECONDS, SILENCE_SECONDS, Membership
from tidegate.worker.metrics import Metrics
from tidegate.worker.sessions.eviction import Evictor
from tidegate.worker.sessions.feeding import Feeder
from tidegate.worker.sessions.gapfilling import Gapfiller
from tidegate.worker.sessions.queues import SessionQueues
from tidegate.worker.sessions.replies import Replies
from tidegate.worker.sessions.tenants import TenantState
from tidegate.worker.settings import WorkerSettings
from tidegate.worker.storage import data, ledgers, registry, retention, room
from tidegate.worker.storage.jetstream import Storage
from tidegate.worker.storage.registry import CONFIRM_SECONDS
from tidegate.worker.tasks import Tasks

ACTIVE_SECONDS = 60.0  # a tenant's configuration is kept fresh for this long after its last request
USAGE_SECONDS = 5.0  # between looks at the size of an active tenant's log
READY_SECONDS = 3.0  # without a round trip to the server, or one to JetStream
LIVE_SECONDS = 60.0  # a restart mends no outage, so it takes a long one to look dead
SWEEP_SECONDS = 60.0
LEDGER_SWEEPS = 30  # in each period of retention
LEDGERS_SHARE = 8  # ledgers may hold this fraction of `memory_bytes`
ADMIN_WEIGHT = 64  # an operator's request counts as this many pending operations

_log = logging.getLogger("tidegate.worker")


class Replica:
    """Call `prepare`, then subscribe `intake.receive` and `receive_admin`, then call `join`."""

    def __init__(
        self, bus: Bus, storage: Storage, settings: WorkerSettings, functors: Functors
    ) -> None:
        self.tasks = tasks = Tasks()
        self.metrics = metrics = Metrics()
        self.membership = Membership(bus, lambda: storage.bus.is_connected)
        self.replies = replies = Replies(bus, self.membership, metrics)
        self._courier = courier = Courier(bus, self.membership)
        self._budgets = budgets = Budgets(
            bus, self.membership, courier, Keeper(storage, metrics, tasks), tasks
        )
        self.feeder = Feeder(bus, storage, self.membership, tasks)
        self._gapfiller = Gapfiller(bus, storage, self.membership, tasks, settings)
        self.queues = queues = SessionQueues(
            bus, storage, settings, functors, replies, metrics, tasks, budgets, self.feeder
        )
        self.intake = Intake(
            bus, settings, self.membership, queues, replies, metrics, tasks, courier
        )
        self._admin = AdminService(bus, storage, budgets, self._pool_status)
        self._ledgers_swept = float("-inf")
        self._evictor = Evictor(self.queues.tenants, settings)
        self._census = Census(storage, settings, self.membership, metrics)
        self._bus = bus
        self._storage = storage
        self._settings = settings
        started = storage.clock.now()
        self._identity = (socket.gethostname(), os.getpid(), version("tidegate"), started)
        self._storage_answered = self._tidied = monotonic()

    async def prepare(self) -> None:
        with contextlib.suppress(Unavailable):  # it is tried again every second
            await self.check_room()
        await self.queues.appender.start()
        await self._courier.start()
        await self._budgets.start()
        await self._gapfiller.start()
        await self._bus.listen(subjects.worker_status(self.membership.id), self._on_status)
        await self._bus.listen(subjects.ERASURES, self._on_erased)
        await self._bus.listen(subjects.COMING_DATA, self._on_coming_data)

    async def join(self) -> None:
        await self.membership.join()
        self.tasks.every(HEARTBEAT_SECONDS, self.membership.beat)
        self.tasks.every(HEARTBEAT_SECONDS, self.queues.appender.expire)
        self.tasks.every(HEARTBEAT_SECONDS, self._budgets.keeper.appender.expire)
        self.tasks.every(HEARTBEAT_SECONDS / 2, self._courier.expire)
        self.tasks.every(HEARTBEAT_SECONDS, self.refresh)
        self.tasks.every(1.0, self.tidy)
        self.tasks.every(1.0, self._gapfiller.tick)
        self.tasks.every(1.0, self.probe_storage)
        self.tasks.every(1.0, self.check_room)
        self.tasks.every(1.0, self._census.take)
        self.tasks.every(min(SWEEP_SECONDS, self._settings.retention_seconds / 4), self.sweep)

    def receive_admin(self, subject: str, reply: str, body: bytes) -> None:
        if (sender := self.intake.identify(subject, reply)) is None:
            return
        tenant, principal = sender
        self.metrics.messages["admin"] += 1
        if busy := self.intake.overloaded(tenant):
            self._admin.refuse(reply, busy)
            return
        self.replies.count(tenant, ADMIN_WEIGHT, len(body))
        task = self.tasks.spawn(self._admin.answer(tenant, principal, reply, body))
        task.add_done_callback(lambda _: self.replies.count(tenant, -ADMIN_WEIGHT, -len(body)))

    def receive_roll_call(self, subject: str, reply: str, _body: bytes) -> None:
        if self.membership.serving and self.intake.identify(subject, reply):
            self._bus.post(reply.encode(), self.membership.id.encode())

    def why_not_live(self, seconds: float = LIVE_SECONDS) -> str:
        return "no round trip to NATS" if monotonic() - self.membership.echoed > seconds else ""

    def why_not_ready(self) -> str:
        if self.membership.leaving:
            return "draining"
        stalled = monotonic() - self._storage_answered > READY_SECONDS
        stored = "no round trip to JetStream" if stalled else self._storage.full
        return self.why_not_live(READY_SECONDS) or stored

    def render_metrics(self) -> bytes:
        self.metrics.sessions = sum(len(t.sessions) for t in self.queues.tenants.values())
        self.metrics.pending_operations = self.replies.pending
        self.metrics.workers = len(self.membership.others) + 1
        self.metrics.ready = not self.why_not_ready()
        self.metrics.store_full = bool(self._storage.full)
        return self.metrics.render()

    def refresh(self) -> None:
        """Confirm busy tenants' configurations early, so that no check has to wait for it."""
        now = monotonic()
        for tenant in self.queues.tenants.values():
            if now - tenant.active >= ACTIVE_SECONDS:
                continue
            if now - tenant.confirmed > CONFIRM_SECONDS / 2 and not tenant.confirming.locked():
                self.tasks.spawn(_confirm(tenant, now))
            if now - tenant.measured >= USAGE_SECONDS and tenant.callers:
                self.tasks.spawn(_measure(tenant))

    def tidy(self) -> None:
        """Keep within the budget for memory, and update each tenant's rate."""
        tenants, now = self.queues.tenants, monotonic()
        ledgers = self._budgets.keeper.evict(self._settings.memory_bytes // LEDGERS_SHARE)
        self.metrics.evictions += self._evictor.evict(self.membership.id, ledgers)
        self.metrics.session_bytes = self._evictor.held
        for tenant in tenants.values():
            rate = (tenant.operations - tenant.counted) / (now - self._tidied)
            tenant.rate += (rate - tenant.rate) / 3
            tenant.counted = tenant.operations
            tenant.known_policies.clear()
        self._tidied = now

    async def probe_storage(self) -> None:
        await self._storage.read_clock()
        self._storage_answered = monotonic()

    async def check_room(self) -> None:
        await room.check(self._storage)

    async def sweep(self) -> None:
        """Erase expired sessions, ledgers and data. The tenants are shared out among workers."""
        seconds = self._settings.retention_seconds
        # A ledger with a long window is passed over, so each of these reads all the old ones.
        if ledgers_too := monotonic() - self._ledgers_swept > seconds / LEDGER_SWEEPS:
            self._ledgers_swept = monotonic()
        for tenant in await registry.tenant_names(self._storage):
            if self.membership.home(tenant, "") == self.membership.id:
                try:
                    await retention.sweep(self._storage, self._bus, tenant, seconds)
                    await data.sweep(self._storage, tenant, seconds)
                    if ledgers_too:
                        await ledgers.sweep(self._storage, tenant, seconds)
                except TidegateError as error:
                    _log.warning("retention: %s", error, extra={"tenant": tenant})

    def _status(self, name: str) -> WorkerStatus:
        tenant = self.queues.tenants.get(name)
        if tenant is None:
            return WorkerStatus(self.membership.id, *self._identity)
        waiting = sum(len(one.queue) + len(one.decided) for one in tenant.sessions.values())
        counts = len(tenant.sessions), waiting, tenant.operations, round(tenant.rate, 1)
        return WorkerStatus(self.membership.id, *self._identity, *counts)

    def _on_status(self, _subject: bytes, reply: bytes, _header: bytes, tenant: bytes) -> None:
        if reply.startswith(f"{subjects.WORKER_INBOX}.".encode()):
            self._bus.post(reply, msgspec.json.encode(self._status(tenant.decode())))

    def _on_erased(self, _subject: bytes, _reply: bytes, _header: bytes, body: bytes) -> None:
        log = body.decode()
        tenant = self.queues.tenants.get(subjects.tenant_of(log))
        if tenant is not None and (cached := tenant.sessions.get(subjects.session_of(log))):
            cached.used = float("-inf")  # it may be busy, so the next `tidy` evicts it

    def _on_coming_data(self, _subject: bytes, _reply: bytes, _header: bytes, body: bytes) -> None:
        self.tasks.spawn(load_ahead(self.queues.tenants, body))

    async def _pool_status(self, tenant: str) -> list[WorkerStatus]:
        async def ask(worker: str) -> WorkerStatus | None:
            try:
                subject = subjects.worker_status(worker)
                body = await self._bus.ask(subject, tenant.encode(), SILENCE_SECONDS)
            except Unavailable:
                return None
            return msgspec.json.decode(body, type=WorkerStatus)

        others = await asyncio.gather(*map(ask, self.membership.others))
        return sorted([self._status(tenant), *filter(None, others)], key=lambda w: w.started)


async def _measure(tenant: TenantState) -> None:
    try:
        await tenant.measure(tenant.parts)
    except TidegateError as error:
        _log.warning("cannot measure the log: %s", error, extra={"tenant": tenant.name})


async def _confirm(tenant: TenantState, now: float) -> None:
    try:
        await tenant.confirm(now)
    except TidegateError as error:
        _log.warning("cannot confirm the configuration: %s", error, extra={"tenant": tenant.name})
