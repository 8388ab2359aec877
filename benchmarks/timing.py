"""Timing and reporting that every benchmark shares."""

import statistics
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One line of the report. `met` is None where there is no target, or nothing to compare."""

    group: str
    measure: str
    figure: str
    target: str = ""
    met: bool | None = None


@dataclass(frozen=True)
class Timing:
    """Seconds per call."""

    median: float
    p99: float

    @staticmethod
    def of(samples: list[float]) -> "Timing":
        return Timing(statistics.median(samples), sorted(samples)[int(len(samples) * 0.99)])

    def __str__(self) -> str:
        return f"{duration(self.median)} (p99 {duration(self.p99)})"


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs" if seconds < 999e-6 else "1 ms"


def sample(call: Callable[[], object], count: int) -> list[float]:
    samples = []
    for _ in range(count):
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return samples


async def sample_async(call: Callable[[], Awaitable[object]], count: int) -> list[float]:
    samples = []
    for _ in range(count):
        start = time.perf_counter()
        await call()
        samples.append(time.perf_counter() - start)
    return samples


def side_by_side(samplers: list[Callable[[], list[float]]], rounds: int = 10) -> list[Timing]:
    """Take turns, so that a noisy moment falls on every contender alike."""
    samples: list[list[float]] = [[] for _ in samplers]
    for _ in range(rounds):
        for sampler, taken in zip(samplers, samples, strict=True):
            taken += sampler()
    return [Timing.of(taken) for taken in samples]


def report(rows: list[Row]) -> None:
    """Print rows as the lines of a Markdown table."""
    for row in rows:
        verdict = {True: "met", False: "MISSED", None: ""}[row.met]
        print(
            f"| {row.group} | {row.measure} | {row.figure} | {row.target} | {verdict} |", flush=True
        )
