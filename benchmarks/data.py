"""A deny-list of a million rows against one of ten: checks, puts, loads and memory. Linux only."""

import asyncio
import random
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import tidegate
from benchmarks.pool import megabytes, resident_bytes, running
from benchmarks.timing import Row, duration, side_by_side
from tidegate.client import blocking
from tidegate.client.admin import Admin
from tidegate.client.datafiles import read_data_file
from tidegate.deploy.local import Stack

POLICY = """
    .decl Blocked(address: symbol)
    .input Blocked(data="{}")
    IsAuthorized(i) :- Actions(i, _).
    Unauthorized(i) :- Actions(i, $CallTool("send", args)), Blocked(@json_get_str(args, "to")).
"""
TARGET = 1.2


def address(number: int) -> str:
    return f"user{number:07}@example.test"


def run(quick: bool) -> list[Row]:
    sizes = {"small": 10, "large": 100_000 if quick else 1_000_000}
    rounds, large = 10 if quick else 40, f"{sizes['large']:,} rows"
    with running(1) as stack:
        files = {name: _write(stack.folder / f"{name}.csv", size) for name, size in sizes.items()}
        with tidegate.connect(embedded=True, data=files) as client:
            rows = [_checks(client, sizes, rounds, "In process")]
        rows += asyncio.run(_put(stack, files, large))
        stack.workers[0].kill()
        worker = stack.add_worker()
        with tidegate.connect(stack.agent, timeout=60) as client:
            rows.append(_load(client, worker.pid, large))
            rows.append(_checks(client, sizes, rounds, "Over NATS"))
        rows.append(asyncio.run(_replace(stack, sizes["large"], large)))
    return rows


def _write(path: Path, size: int, start: int = 0) -> Path:
    path.write_text("address\n" + "".join(f"{address(n)}\n" for n in range(start, size)))
    return path


def _checks(client: tidegate.Client, sizes: dict[str, int], rounds: int, where: str) -> Row:
    """Every other address is listed. They are drawn from the whole set, to miss the CPU's cache."""
    draw = random.Random(0).randrange

    def sample(session: tidegate.Session, size: int) -> list[float]:
        samples = []
        for turn in range(200):
            args = {"to": address(draw(size) + size * (turn % 2))}
            start = time.perf_counter()
            decision = blocking.run(session.check_tool_call("send", args))
            samples.append(time.perf_counter() - start)
            assert bool(decision) == turn % 2, "a wrong verdict"
        return samples

    with ExitStack() as held:
        samplers: list[Callable[[], list[float]]] = [
            partial(sample, held.enter_context(client.session(POLICY.format(name))), size)
            for name, size in sizes.items()
        ]
        small, large = side_by_side(samplers, rounds)
    ratio = large.median / small.median
    figure = f"{duration(large.median)} against {duration(small.median)}: {ratio:.2f}×"
    measure = f"{where}, a check against {sizes['large']:,} rows and against 10"
    return Row("Data", measure, figure, f"at most {TARGET}×", ratio <= TARGET)


async def _put(stack: Stack, files: dict[str, Path], large: str) -> list[Row]:
    async with tidegate.connect(stack.operator) as client:
        await Admin(client).put_data("small", files["small"])
        start = time.perf_counter()
        data = read_data_file(files["large"])
        read = time.perf_counter()
        await Admin(client).put_data("large", data)
    times = f"{duration(read - start)} to read, {duration(time.perf_counter() - read)} to put"
    return [
        Row("Data", f"A CSV file of {large}, {megabytes(files['large'].stat().st_size)}", times)
    ]


def _load(client: tidegate.Client, pid: int, large: str) -> Row:
    with client.session(POLICY.format("small")):
        assert tidegate.check_tool_call("send", {})
    before = resident_bytes(pid)
    with client.session(POLICY.format("large")):
        start = time.perf_counter()
        assert not tidegate.check_tool_call("send", {"to": address(0)})
        waited = time.perf_counter() - start
    figure = f"{duration(waited)}, and {megabytes(resident_bytes(pid) - before)} more memory"
    return Row("Data", f"A new worker's first check against {large}", figure)


async def _replace(stack: Stack, size: int, large: str) -> Row:
    data = read_data_file(_write(stack.folder / "next.csv", size, start=1))
    async with tidegate.connect(stack.operator) as operator, tidegate.connect(stack.agent) as agent:
        session = await agent.session(POLICY.format("large")).open()
        putting, waits = asyncio.create_task(Admin(operator).put_data("large", data)), []
        while not putting.done():
            start = time.perf_counter()
            assert not await session.check_tool_call("send", {"to": address(1)})
            waits.append(time.perf_counter() - start)
            await asyncio.sleep(0.002)
        await putting
        assert await session.check_tool_call("send", {"to": address(0)})
    figure = f"p99 {duration(sorted(waits)[len(waits) * 99 // 100])}, worst {duration(max(waits))}"
    return Row("Data", f"Checks against {large} while a new version is put", figure)
