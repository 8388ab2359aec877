"""What a worker counts. Labels are fixed or the operator's, so no client can make more."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from tidegate.worker.counts import DecisionCounts

BUCKET_SECONDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0)

_FAILURES = ("invalid_request", "policy_error", "unavailable")
_COUNTERS = {
    "appends": "Entries appended to session logs",
    "refused_appends": "Appends that were refused or never acknowledged",
    "budget_appends": "Entries appended to the ledgers of shared budgets",
    "reloads": "Sessions rebuilt from their logs",
    "evictions": "Sessions dropped from memory",
    "forwards": "Messages handed to another worker",
    "dropped": "Messages left unanswered because their reply subject was not the sender's own",
}
_GAUGES = {
    "sessions": "Sessions in memory",
    "session_bytes": "Estimated memory of all that counts toward memory_bytes",
    "pending_operations": "Operations received and not yet answered",
    "workers": "Live workers, as this one sees the pool",
    "tenants": "Tenants in storage",
    "ready": "1 while /readyz passes",
    "store_full": "1 while no session can be appended to, for want of room",
}


class Metrics(Collector):
    """Plain numbers, turned into Prometheus's types only when they are scraped."""

    def __init__(self) -> None:
        self.outcomes = dict.fromkeys(("allow", "ask", "deny", "done", *_FAILURES), 0)
        self.messages = dict.fromkeys(("any", "direct", "forwarded", "admin"), 0)
        self.refused_messages = dict.fromkeys(_FAILURES, 0)
        self.appends = self.refused_appends = self.reloads = self.evictions = 0
        self.budget_appends = self.forwards = self.dropped = 0
        self.sessions = self.session_bytes = self.pending_operations = self.workers = 0
        self.tenants = self.ready = self.store_full = 0
        self.decisions = defaultdict[str, DecisionCounts](DecisionCounts)  # by tenant
        self._buckets = [0] * (len(BUCKET_SECONDS) + 1)
        self._seconds = 0.0
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def observe(self, seconds: float) -> None:
        self._buckets[bisect_left(BUCKET_SECONDS, seconds)] += 1
        self._seconds += seconds

    def know_tenants(self, names: list[str]) -> None:
        """Start their counts at 0, or Prometheus would miss each one's first increase."""
        self.tenants = len(names)
        for name in names:
            self.decisions.setdefault(name, DecisionCounts())

    def render(self) -> bytes:
        return generate_latest(self.registry)

    def collect(self) -> Iterator[Metric]:
        for name, about, label, counts in (
            ("operations", "Operations answered", "outcome", self.outcomes),
            ("messages", "Messages received", "route", self.messages),
            ("refused_messages", "Messages refused as a whole", "code", self.refused_messages),
        ):
            family = CounterMetricFamily(f"tidegate_{name}", about, labels=[label])
            for value, count in counts.items():
                family.add_metric([value], count)
            yield family
        yield from self._by_tenant()
        for name, about in _COUNTERS.items():
            yield CounterMetricFamily(f"tidegate_{name}", about, getattr(self, name))
        for name, about in _GAUGES.items():
            yield GaugeMetricFamily(f"tidegate_{name}", about, getattr(self, name))
        bounds = [*map(str, BUCKET_SECONDS), "+Inf"]
        yield HistogramMetricFamily(
            "tidegate_reply_seconds",
            "From a message's arrival to its last reply",
            list(zip(bounds, accumulate(self._buckets), strict=True)),
            self._seconds,
        )

    def _by_tenant(self) -> Iterator[Metric]:
        for name, about, labels in (
            ("decisions", "Decisions logged", ["verdict"]),
            ("rule_decisions", "Decisions in which a rule had a part", ["rule", "verdict"]),
            ("shadow_decisions", "Decisions with a candidate", ["policy", "verdict", "shadow"]),
        ):
            family = CounterMetricFamily(f"tidegate_{name}", about, labels=["tenant", *labels])
            for tenant, counts in self.decisions.items():
                for values, count in getattr(counts, name).items():
                    family.add_metric([tenant, *values], count)
            yield family
