"""Reads what storage holds for each tenant, in the background, so that a scrape waits for nothing.

The tenants are shared out among the workers. An idle one is read like any other.
"""

import logging
from collections.abc import Iterator
from time import monotonic

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tidegate.errors import TidegateError
from tidegate.wire import subjects
from tidegate.worker.membership import Membership
from tidegate.worker.metrics import Metrics
from tidegate.worker.sessions.tenants import TenantState
from tidegate.worker.settings import WorkerSettings
from tidegate.worker.storage import asks, backfill, registry
from tidegate.worker.storage.jetstream import Storage

CENSUS_SECONDS = 15.0
ASK_PAGES = 5  # each ask costs a request, so a tenant that has more gets an estimate
ASK_PAGE_BYTES = 2**20

_GAUGES = {
    "pending_asks": "Asks that wait for a review",
    "oldest_ask_seconds": "How long the oldest of those has waited",
    "stored_bytes": "What the tenant has stored, as it counts toward the limit",
    "stored_bytes_limit": "tenant_bytes, or less under a limit on a stream",
    "stored_sessions": "Sessions in the log, ended ones included",
    "stored_sessions_limit": "tenant_sessions",
    "feed_lag_seconds": "The age of the oldest log entry that the feed may lack",
}

_log = logging.getLogger("tidegate.worker")


class Census(Collector):
    """Call `take` every second."""

    def __init__(
        self, storage: Storage, settings: WorkerSettings, membership: Membership, metrics: Metrics
    ) -> None:
        self._storage = storage
        self._settings = settings
        self._membership = membership
        self._metrics = metrics
        self._readings: dict[str, tuple[float, dict[str, float]]] = {}  # and when each was made
        self._due, self._epoch = 0.0, 0
        metrics.registry.register(self)

    async def take(self) -> None:
        """Read again if it is time, or if the pool has changed."""
        now, epoch = monotonic(), self._membership.epoch
        if not self._settings.http or (now < self._due and epoch == self._epoch):
            return
        self._due, self._epoch = now + CENSUS_SECONDS, epoch
        names = await registry.tenant_names(self._storage)
        self._metrics.know_tenants(names)
        self._readings = {n: self._readings.get(n, (now, {})) for n in names if self._is_mine(n)}
        for name in self._readings:
            try:
                self._readings[name] = monotonic(), await self._read(name)
            except TidegateError as error:
                _log.warning("census: %s", error, extra={"tenant": name})

    def collect(self) -> Iterator[Metric]:
        mine = {name: reading for name, reading in self._readings.items() if self._is_mine(name)}
        for gauge, about in _GAUGES.items():
            family = GaugeMetricFamily(f"tidegate_{gauge}", about, labels=["tenant"])
            for name, (_, values) in mine.items():
                if gauge in values:
                    family.add_metric([name], values[gauge])
            yield family
        about = "Since the tenant's gauges were read from storage"
        ages = GaugeMetricFamily("tidegate_census_age_seconds", about, labels=["tenant"])
        for name, (read, _) in mine.items():
            ages.add_metric([name], monotonic() - read)
        yield ages

    def _is_mine(self, tenant: str) -> bool:
        return self._membership.home(tenant, "") == self._membership.id

    async def _read(self, name: str) -> dict[str, float]:
        # Not the state that serves requests, which an idle tenant lacks.
        tenant = TenantState(name, self._storage, self._settings, {})
        parts = await registry.parts(self._storage, name)
        await tenant.measure(parts)
        pending, oldest = await waiting_asks(self._storage, name)
        return {
            "pending_asks": pending,
            "oldest_ask_seconds": oldest,
            "stored_bytes": tenant.stored_bytes,
            "stored_bytes_limit": tenant.byte_limit,
            "stored_sessions": tenant.stored_sessions,
            "stored_sessions_limit": self._settings.tenant_sessions,
            "feed_lag_seconds": await backfill.lag(self._storage, name, parts),
        }


async def waiting_asks(storage: Storage, tenant: str) -> tuple[int, float]:
    """How many wait, and the longest wait. Past `ASK_PAGES`, unused grants count too."""
    times: list[float] = []
    cursor = 0
    for _ in range(ASK_PAGES):
        page = await asks.page(storage, tenant, cursor, ASK_PAGE_BYTES)
        times += (ask.time for ask in page.items)
        if not (cursor := page.next):
            count = len(times)
            break
    else:
        listed, _ = await storage.listing(subjects.ASKS_STREAM, subjects.asks(tenant))
        count = len(listed)
    now = storage.clock.now()
    return count, now - min(times, default=now)
