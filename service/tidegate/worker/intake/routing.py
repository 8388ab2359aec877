"""Works out who sent a message, where its reply may go, and which worker should give it."""

import re
from dataclasses import dataclass
from time import monotonic, thread_time

import msgspec

from tidegate.bus.connection import Bus
from tidegate.errors import InvalidRequest, TidegateError
from tidegate.wire import subjects
from tidegate.wire.envelope import Reply, Request
from tidegate.wire.results import Failure
from tidegate.worker.courier import Courier
from tidegate.worker.intake.parsing import read_requests
from tidegate.worker.membership import Membership
from tidegate.worker.metrics import Metrics
from tidegate.worker.sessions.batches import Batch, Requests
from tidegate.worker.sessions.queues import SessionQueues
from tidegate.worker.sessions.replies import Replies
from tidegate.worker.sessions.tenants import TenantState
from tidegate.worker.settings import WorkerSettings
from tidegate.worker.tasks import Tasks

TENANT_SHARES = 4  # all tenants together may have this many times one tenant's pending work
LARGE_BYTES = 32 * 1024  # a message whose reading is worth timing

# Up to 256 printable ASCII characters, in two or more tokens, with no wildcard.
_is_subject = re.compile(r"(?=.{1,256}\Z)[!-)+-\-/-=?-~]+(\.[!-)+-\-/-=?-~]+)+").fullmatch


@dataclass
class Intake:
    """Passes each message to the session queues or to its home worker, or refuses it."""

    bus: Bus
    settings: WorkerSettings
    membership: Membership
    queues: SessionQueues
    replies: Replies
    metrics: Metrics
    tasks: Tasks
    courier: Courier

    def identify(
        self, subject: str, reply: str, *, forwarded: bool = False
    ) -> tuple[TenantState, str] | None:
        """The sender, or None if the message must be dropped.

        The server does not check a reply subject, so a sender could name anything that this worker
        may publish to: another's inbox, or a request in another's name.
        """
        name, principal = subjects.sender_of(subject)
        inbox = subjects.WORKER_INBOX if forwarded else subjects.inbox(name, principal)
        imported = self.settings.cross_account and reply.startswith("_R_.")
        own = (reply.startswith(f"{inbox}.") or imported) and _is_subject(reply)
        if own and (tenant := self.queues.tenants.get(name) or self.queues.add_tenant(name)):
            return tenant, principal
        self.metrics.dropped += 1
        return None

    def receive(self, subject: str, reply: str, body: bytes, route: str) -> None:
        """Take a message that came by the `route` "any", "direct" or "forwarded"."""
        sender = self.identify(subject, reply, forwarded=route == "forwarded")
        if sender is None:
            return
        tenant, principal = sender
        self.metrics.messages[route] += 1
        now = monotonic()
        # Before the body is read, so that refusing costs next to nothing.
        if busy := self.overloaded(tenant) or self._over_rate(tenant, now):
            self._refuse(reply, busy, self.membership.id if route == "direct" else "")
            return
        try:
            requests, array = _read(tenant, body)
        except InvalidRequest as error:
            self._refuse(reply, Failure.of(error))
            return
        count, in_parts = len(requests), array and route == "direct"
        tenant.charge(count)
        batch = Batch(
            principal, route, reply.encode(), len(body), now, array, in_parts, count, count, []
        )
        home, first = self.membership.id, requests[0]
        if route == "any" and isinstance(first, Request):
            home = self.membership.home(tenant.name, first.session)
        if home == self.membership.id and principal in tenant.callers:
            self.queues.submit(tenant, batch, requests)
        else:
            self.replies.count(tenant, count, len(body))
            self.tasks.spawn(self._forward_or_serve(tenant, batch, requests, body, home))

    def overloaded(self, tenant: TenantState) -> Failure | None:
        """The refusal to give, if this tenant or the whole worker has too much work waiting."""
        most, most_bytes = self.settings.pending_operations, self.settings.pending_bytes
        if (
            tenant.pending < most
            and tenant.pending_bytes < most_bytes
            and self.replies.pending < most * TENANT_SHARES
            and self.replies.pending_bytes < most_bytes * TENANT_SHARES
        ):
            return None
        return Failure("unavailable", "the worker is at its limit of pending work")

    def _over_rate(self, tenant: TenantState, now: float) -> Failure | None:
        if tenant.within_rate(now):
            return None
        limit = f"{self.settings.tenant_rate:,} operations a second, or fewer if they are large"
        return Failure("unavailable", f"the tenant is over its limit of {limit}")

    def _refuse(self, reply: str, failure: Failure, home: str = "") -> None:
        self.metrics.refused_messages[failure.code] += 1
        self.bus.post(reply.encode(), msgspec.json.encode(Reply(failure, 0, home)))

    async def _forward_or_serve(
        self, tenant: TenantState, batch: Batch, requests: Requests, body: bytes, home: str
    ) -> None:
        """The slow path: the home is another worker, or the principal must be looked up."""
        try:
            if home == self.membership.id or not await self._forward(tenant, batch, body, home):
                await tenant.admit(batch.principal, batch.received)
                self.queues.submit(tenant, batch, requests)
        except TidegateError as error:
            self._refuse(batch.reply.decode(), Failure.of(error))
        finally:
            self.replies.count(tenant, -batch.count, -batch.size)

    async def _forward(self, tenant: TenantState, batch: Batch, body: bytes, home: str) -> bool:
        """Relay the home's answer. False if it gave none, so that this worker must."""
        self.metrics.forwards += 1
        subject = subjects.forwarded(tenant.name, batch.principal, home)
        if (relayed := await self.courier.ask(home, subject, body)) is not None:
            self.bus.post(batch.reply, relayed)
        return relayed is not None


def _read(tenant: TenantState, body: bytes) -> tuple[Requests, bool]:
    """Parse a body. That comes before the fair scheduling, so a tenant gets a third of the time."""
    if len(body) < LARGE_BYTES:
        return read_requests(body)
    began = thread_time()
    try:
        return read_requests(body)
    finally:
        tenant.charge(0, 3 * (thread_time() - began))
