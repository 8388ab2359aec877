"""The feed: counting a week's denials by rule, and this tree's steps beside another's.

The second is `python -m benchmarks.feed TREE`, where TREE is a checkout from before the feed.
"""

import argparse
import asyncio
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import msgspec
import uvloop

from benchmarks.step import Unsynced
from benchmarks.timing import Row, report
from tidegate.bus.profile import find_profile
from tidegate.wire import subjects
from tidegate.wire.feed import FeedRow
from tidegate.worker.sessions.feeding import GATHER_SECONDS
from tidegate.worker.storage.feed import BATCH_BYTES
from tidegate.worker.storage.jetstream import open_storage

ROOT = Path(__file__).parents[1]
DECISIONS = 1_000_000
WEEK = 7 * 86_400 - 3_600  # so that the first row is still within `--since 7d`
DENIED = 0.2
# Rows a second. At an even pace a batch has few, and the reader has the most messages to get.
PACES = {"in bursts": 300, "evenly": DECISIONS / WEEK}

# A small parent, since a child's peak starts at its parent's size. Linux counts in KiB.
WITH_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""
# The client, the worker and its settings all come from the tree on PYTHONPATH.
STEPS_A_SECOND = """
import functools, pathlib, sys, tempfile, tidegate, uvloop
from benchmarks import step

async def rate(stack):
    async with tidegate.connect(stack.agent) as client:
        begin = functools.partial(step.ours, client)
        return (await step.measure({"": begin}, int(sys.argv[1])))[1][""]

with tempfile.TemporaryDirectory() as at, step.Unsynced(pathlib.Path(at), workers=1) as stack:
    print(uvloop.run(rate(stack)))
"""


async def fill(stack: Unsynced, decisions: int, pace: float) -> tuple[Counter, int]:
    """Write batches as a worker gathers them. Gives the denials by rule, and the batches' count."""
    rng, now, denials, batches = random.Random(1), time.time() - WEEK, Counter(), 0
    encode, subject = msgspec.json.Encoder().encode, subjects.feed("default").encode()
    async with open_storage(find_profile(stack.worker), "benchmark") as storage:
        batch, closes = b"", 0.0
        for n in range(decisions):
            now += rng.expovariate(pace)
            if batch and (now > closes or len(batch) > BATCH_BYTES):
                storage.bus.post(subject, batch)
                batch, batches = b"", batches + 1
                while batches % 50 == 0 and await stored(storage) < batches:
                    pass
            closes = closes if batch else now + GATHER_SECONDS
            session, rule = f"{n // 50:024x}", f"shop-rule-{rng.randrange(20)}"
            verdict = "deny" if rng.random() < DENIED else "allow"
            denials[rule] += verdict == "deny"
            who = f"{session}/{n:020x}", now, session, "agent", f"customer-{n // 50}"
            row = FeedRow(*who, "tool", "refund", verdict, (rule,), "5f" * 12, "c4" * 12, True)
            batch += encode(row) + b"\n"
        await storage.put(subject.decode(), batch)
    return +denials, batches + 1


async def stored(storage) -> int:
    await asyncio.sleep(0)
    return (await storage.describe(subjects.feed_stream("default"))).state.last_seq


def counting(decisions: int, name: str) -> Row:
    with tempfile.TemporaryDirectory() as folder, Unsynced(Path(folder), workers=1) as stack:
        denials, batches = uvloop.run(fill(stack, decisions, PACES[name]))
        words = ["decisions", "--since", "7d", "--verdict", "deny", "--count-by", "rule", "--json"]
        command = [sys.executable, "-m", "tidegate", *words, "--profile", str(stack.operator)]
        start = time.perf_counter()
        said = subprocess.check_output([sys.executable, "-c", WITH_PEAK, *command])
        seconds = time.perf_counter() - start
    *counts, peak = map(json.loads, said.splitlines())
    if {each["rule"]: each["count"] for each in counts} != denials:
        raise AssertionError("the command gave other counts than were fed")
    measure = f"Denials by rule, of {decisions:,} decisions made {name} ({batches:,} batches)"
    met = seconds < 10 and peak < 200e6 if decisions == DECISIONS else None
    return Row("Feed", measure, f"{seconds:.1f} s, {peak / 1e6:.0f} MB", "10 s, 200 MB", met)


def overhead(other: Path, quick: bool) -> Row:
    if not (other / "service" / "tidegate").is_dir():
        raise SystemExit(f"{other} is no checkout of Tidegate")

    def rate(tree: Path) -> float:
        env = os.environ | {"PYTHONPATH": str(tree.absolute() / "service")}
        command = [sys.executable, "-c", STEPS_A_SECOND, "1" if quick else "15"]
        return float(subprocess.check_output(command, env=env, cwd=ROOT))

    pairs = [(rate(ROOT), rate(other)) for _ in range(1 if quick else 7)]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    costs = sorted(1 - mine / base for mine, base in pairs)
    cost = statistics.median(costs)
    figure = f"{ours:,.0f}; without {theirs:,.0f}: {cost:.1%} ({costs[0]:.1%} to {costs[-1]:.1%})"
    return Row("Feed", "Steps a second, 128 sessions", figure, "at most 5% fewer", cost <= 0.05)


def run(quick: bool) -> list[Row]:
    return [counting(DECISIONS // 20 if quick else DECISIONS, name) for name in PACES]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.feed", description=__doc__)
    parser.add_argument("tree", type=Path)
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    report([overhead(options.tree, options.quick)])
