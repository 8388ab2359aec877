"""Sends results back to the messages that asked for them."""

import asyncio
from operator import attrgetter
from time import monotonic

import msgspec

from tidegate.bus.connection import Bus
from tidegate.client import tracing
from tidegate.wire.decision import Decision
from tidegate.wire.envelope import Reply
from tidegate.wire.results import Failure, Result
from tidegate.worker.membership import Membership
from tidegate.worker.metrics import Metrics
from tidegate.worker.sessions.batches import Batch, Job
from tidegate.worker.sessions.tenants import CachedSession, TenantState

LINGER_SECONDS = 0.01  # how long finished replies wait for the rest of their message

_encode = msgspec.json.Encoder().encode
_index = attrgetter("index")


class Replies:
    """Collects each message's results and sends them, and counts the work still pending."""

    def __init__(self, bus: Bus, membership: Membership, metrics: Metrics) -> None:
        self.pending = self.pending_bytes = 0
        self._bus = bus
        self._membership = membership
        self._metrics = metrics
        self._unfinished: set[Batch] = set()
        self._timer: asyncio.TimerHandle | None = None

    def count(self, tenant: TenantState, operations: int, size: int) -> None:
        """Add to the pending work, or with negative numbers take from it."""
        self.pending += operations
        self.pending_bytes += size
        tenant.pending += operations
        tenant.pending_bytes += size

    def answer(self, cached: CachedSession, job: Job, result: Result | Failure) -> None:
        if cached.home_epoch != self._membership.epoch:
            cached.home_epoch = self._membership.epoch
            cached.home = self._membership.home(cached.tenant.name, cached.state.id)
        if type(result) is Decision:
            self._metrics.outcomes[result.verdict] += 1
            if job.event is not None and (opened := cached.state.opened) is not None:
                self._metrics.decisions[cached.tenant.name].add(job.event, result, opened)
            position = cached.position
        elif type(result) is Failure:
            self._metrics.outcomes[result.code] += 1
            position = 0  # or a stranger would learn that the session exists
        else:
            self._metrics.outcomes["done"] += 1
            position = cached.position
        batch = job.batch
        if tracing.spans is not None:
            details = {
                "tidegate.tenant": cached.tenant.name,
                "tidegate.principal": batch.principal,
                "tidegate.worker": self._membership.id,
                "tidegate.route": batch.route,
            }
            tracing.spans.served(job.request, result, monotonic() - batch.received, details)
        batch.replies.append(Reply(result, position, cached.home, job.index))
        batch.left -= 1
        if not batch.left:
            self.finish(cached.tenant, batch)
        elif batch.in_parts:
            self._unfinished.add(batch)
            if self._timer is None:
                self._timer = asyncio.get_running_loop().call_later(LINGER_SECONDS, self._send_some)

    def reject(self, batch: Batch, index: int, failure: Failure) -> None:
        """Answer a request that reaches no session. The caller finishes the batch."""
        self._metrics.outcomes[failure.code] += 1
        batch.replies.append(Reply(failure, index=index))
        batch.left -= 1

    def finish(self, tenant: TenantState, batch: Batch) -> None:
        self._send(batch)
        self._unfinished.discard(batch)
        self.count(tenant, -batch.count, -batch.size)
        tenant.operations += batch.count
        self._metrics.observe(monotonic() - batch.received)

    def give_up(self, cached: CachedSession, job: Job, failure: Failure) -> None:
        """Fail a request, and with it what follows it for this session in its message."""
        job.bar_what_follows(failure)
        self.answer(cached, job, failure)

    def _send_some(self) -> None:
        self._timer = None
        while self._unfinished:
            self._send(self._unfinished.pop())

    def _send(self, batch: Batch) -> None:
        bus, replies, batch.replies = self._bus, batch.replies, []
        if not batch.in_parts:
            replies.sort(key=_index)
        body = _encode(replies if batch.array else replies[0])
        if len(body) <= bus.max_body:
            bus.post(batch.reply, body)
        elif batch.in_parts and len(replies) > 1:
            for reply in replies:
                batch.replies = [reply]
                self._send(batch)
        else:
            failure = Failure("invalid_request", f"the reply of {bus.too_large(len(body))}")
            failed = [Reply(failure, reply.position, reply.home, reply.index) for reply in replies]
            bus.post(batch.reply, _encode(failed if batch.in_parts else failed[0]))
