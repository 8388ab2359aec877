"""Steps a second with every append synced, by the number of streams that a tenant's log has."""

import asyncio
import contextlib
import itertools
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import uvloop
from msgspec.structs import replace

import tidegate
from benchmarks import step
from benchmarks.timing import Row
from tidegate.deploy.local import Stack

COUNTS = (1, 2, 4, 8)


class Spread(Stack):
    def __init__(self, folder: Path, streams: int) -> None:
        super().__init__(folder, workers=1)
        self.streams = streams

    def _configure(self):
        return replace(super()._configure(), log_streams=self.streams)


async def rate(stack: Stack, *, wait: bool) -> float:
    steps = step.script()
    async with tidegate.connect(stack.agent, timeout=60) as client:
        takes = [await step.ours(client, wait=wait) for _ in range(step.SESSIONS)]
        start = time.perf_counter()
        await asyncio.gather(*(step.play("Tidegate", take, steps) for take in takes))
        return step.SESSIONS * step.STEPS / (time.perf_counter() - start)


async def compare(stacks: dict[int, Stack], rounds: int) -> list[Row]:
    contenders = [(1, True), *((count, False) for count in COUNTS)]
    samples = defaultdict(list)
    for _, (count, wait) in itertools.product(range(rounds), contenders):
        samples[count, wait].append(await rate(stacks[count], wait=wait))
    base, *rates = (statistics.median(samples[each]) for each in contenders)
    rows = [Row("Streams", "Synced steps a second: 1 stream, three appends each", f"{base:,.0f}")]
    for count, found in zip(COUNTS, rates, strict=True):
        figure = f"{found:,.0f}: {found / base:.1f}×"
        label = f"The same: {count}, one append each"
        rows.append(Row("Streams", label, figure, "at least 4×", found >= 4 * base))
    return rows


def run(quick: bool) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as held:
        stacks = {n: held.enter_context(Spread(Path(folder, str(n)), n)) for n in COUNTS}
        if stacks[1].notices:  # its one notice is that this server cannot sync
            return [Row("Streams", "Synced steps a second", "nats-server 2.10 or later is missing")]
        return uvloop.run(compare(stacks, 1 if quick else 3))
