"""Workload W beside Soufflé, OPA and a bare NATS echo."""

import asyncio
import contextlib
import functools
import itertools
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import uvloop

import tidegate
from benchmarks import workload
from benchmarks.peers import echo, opa
from benchmarks.peers.souffle import Souffle
from benchmarks.timing import Row, Timing, duration, sample, side_by_side
from tidegate.deploy.local import Stack

LENGTHS = (10, 100, 1_000, 10_000)
SESSIONS = 256
OPA_CALLERS = 64  # it serves no more with 256, and each waits longer

Ask = Callable[[str, str], Awaitable[object]]


def faster(group: str, measure: str, figures: str, ratio: float, target: float | None) -> Row:
    gap = f"{ratio:,.1f}× faster" if ratio >= 1 else f"{1 / ratio:.1f}× slower"
    wanted = f"{target}× faster" if target else ""
    return Row(group, measure, f"{figures}: {gap}", wanted, target and ratio >= target)


def in_process(length: int) -> list[float]:
    """The time of each check in a new session, so that every round sees the same history."""
    asked = workload.checks(length) * 10
    samples, verdicts = [], []
    with tidegate.session(workload.POLICY):
        last = workload.record(length)
        for tool, key, _ in asked:
            start = time.perf_counter()
            decision = tidegate.check_tool_call(tool, {"key": key}, last)
            samples.append(time.perf_counter() - start)
            verdicts.append(decision.authorized)
    workload.compare("Tidegate", asked, verdicts)
    return samples


def against_souffle(souffle: Souffle | None, rounds: int) -> list[Row]:
    samplers = [functools.partial(in_process, length) for length in LENGTHS]
    if souffle is not None:
        samplers += (functools.partial(souffle.sample, length) for length in LENGTHS)
    took = side_by_side(samplers, rounds)
    ours, theirs = (dict(zip(LENGTHS, took[at:], strict=False)) for at in (0, len(LENGTHS)))
    rows = []
    for length, target in zip(LENGTHS, (None, None, 10, 100), strict=True):
        measure = f"In-process check at {length:,} messages"
        if souffle is None:
            rows.append(Row("Peers", measure, f"{ours[length]}; Soufflé is missing"))
        else:
            figures = f"{ours[length]}; Soufflé {theirs[length]}"
            ratio = theirs[length].median / ours[length].median
            rows.append(faster("Peers", measure, figures, ratio, target))
    growth = ours[10_000].median / ours[100].median
    measure = "Workload W: check at 10,000 messages against 100"
    return [*rows, Row("Long sessions", measure, f"{growth:.2f}×", "at most 1.5×", growth <= 1.5)]


def binding(souffle: Souffle | None) -> list[Row]:
    """The first bind is timed in new processes, so that it includes whatever is set up lazily."""
    program = (
        "import time; from tidegate import session; from benchmarks.workload import POLICY\n"
        "start = time.perf_counter()\n"
        "with session(POLICY): print(time.perf_counter() - start)"
    )
    runs = (subprocess.check_output([sys.executable, "-c", program]) for _ in range(5))
    first = statistics.median(map(float, runs))

    def bind() -> None:
        with tidegate.session(workload.POLICY):
            pass

    again = Row(
        "New sessions", "Repeated bind: open and end a session", str(Timing.of(sample(bind, 2_000)))
    )
    if souffle is None:
        return [Row("New sessions", "First bind", f"{duration(first)}; Soufflé is missing"), again]
    figures = f"{duration(first)}; Soufflé {duration(souffle.compile_seconds)}"
    return [
        faster("New sessions", "First bind", figures, souffle.compile_seconds / first, 200),
        again,
    ]


async def session_of(client: tidegate.Client, length: int) -> Ask:
    session = await client.session(workload.POLICY).open()
    last = await workload.record_async(session, length)
    return lambda tool, key: session.check_tool_call(tool, {"key": key}, last)


async def latencies(callers: dict[str, Ask], length: int, rounds: int) -> dict[str, Timing]:
    asked = workload.checks(length)
    samples: dict[str, list[float]] = {name: [] for name in callers}
    for _, (name, ask) in itertools.product(range(rounds), callers.items()):
        verdicts = []
        for tool, key, _ in asked:
            start = time.perf_counter()
            verdicts.append(bool(await ask(tool, key)))
            samples[name].append(time.perf_counter() - start)
        if name != "echo":
            workload.compare(name, asked, verdicts)
    return {name: Timing.of(taken) for name, taken in samples.items()}


async def throughput(who: str, callers: list[Ask], length: int, seconds: float) -> float:
    asked = workload.checks(length)
    start = time.perf_counter()

    async def call(ask: Ask) -> int:
        for done, (tool, key, allowed) in enumerate(itertools.cycle(asked)):
            if time.perf_counter() - start > seconds:
                return done
            if bool(await ask(tool, key)) != allowed:
                break
        raise AssertionError(f"{who} gave a wrong verdict under load")

    return sum(await asyncio.gather(*map(call, callers))) / (time.perf_counter() - start)


async def latency_rows(client, bus, server: opa.Opa | None, rounds: int) -> list[Row]:
    rows = []
    for length, target in zip(LENGTHS, (None, None, 2.5, 25), strict=True):
        callers = {
            "Tidegate": await session_of(client, length),
            "echo": lambda tool, key: bus.request("echo", key.encode()),
        }
        if server is not None:
            callers["OPA"] = await server.caller(length)
        took = await latencies(callers, length, rounds)
        ours, measure = took["Tidegate"], f"Check over NATS at {length:,} messages"
        if server is None:
            rows.append(Row("Peers", measure, f"{ours}; OPA is missing"))
        else:
            ratio = took["OPA"].median / ours.median
            rows.append(faster("Peers", measure, f"{ours}; OPA {took['OPA']}", ratio, target))
        if length == 1_000:
            cost = ours.median / took["echo"].median
            figure = f"{cost:.2f}× the echo's {took['echo']}"
            rows.append(
                Row("Peers", "The same, beside a bare echo", figure, "at most 2.5×", cost <= 2.5)
            )
    return rows


async def throughput_rows(client, server: opa.Opa | None, rounds: int) -> list[Row]:
    rows = []
    for length, target in ((10, 3), (1_000, 15)):
        callers = {"Tidegate": [await session_of(client, length) for _ in range(SESSIONS)]}
        if server is not None:
            callers["OPA"] = [await server.caller(length) for _ in range(OPA_CALLERS)]
        rates: dict[str, list[float]] = {name: [] for name in callers}
        for _, name in itertools.product(range(rounds), callers):
            rates[name].append(await throughput(name, callers[name], length, 1.0))
        ours, *theirs = map(statistics.median, rates.values())
        measure = f"Checks a second, one worker, {SESSIONS} sessions of {length:,} messages"
        if server is None:
            rows.append(Row("Peers", measure, f"{ours:,.0f}; OPA is missing"))
        else:
            figures = f"{ours:,.0f}; OPA {theirs[0]:,.0f}"
            rows.append(faster("Peers", measure, figures, ours / theirs[0], target))
    return rows


async def over_the_network(stack: Stack, quick: bool) -> list[Row]:
    async with (
        tidegate.connect(stack.agent) as client,
        echo.serve(stack.folder) as bus,
        opa.serve() if shutil.which("opa") else contextlib.nullcontext() as server,
    ):
        rows = await latency_rows(client, bus, server, 5 if quick else 40)
        return rows + await throughput_rows(client, server, 1 if quick else 5)


def run(quick: bool) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        souffle = Souffle(Path(folder)) if shutil.which("souffle") else None
        rows = against_souffle(souffle, 3 if quick else 41) + binding(souffle)
        with Stack(Path(folder, "stack"), workers=1) as stack:
            return rows + uvloop.run(over_the_network(stack, quick))
