"""What a worker counts. Labels come from fixed sets, so no client can make more of them."""

from bisect import bisect_left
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
        self._buckets = [0] * (len(BUCKET_SECONDS) + 1)
        self._seconds = 0.0
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def observe(self, seconds: float) -> None:
        self._buckets[bisect_left(BUCKET_SECONDS, seconds)] += 1
        self._seconds += seconds

    def render(self) -> bytes:
        return generate_latest(self._registry)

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
