"""What an agent waits for: recording a tool's result and the model's turn, and checking its call.

Each session is fifty such steps of workload W, from empty. Opening it is not timed.
"""

import asyncio
import contextlib
import itertools
import shutil
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import uvloop
from msgspec.structs import replace

import tidegate
from benchmarks import workload
from benchmarks.peers import opa
from benchmarks.timing import Row, Timing
from benchmarks.versus import faster
from tidegate.deploy.local import Stack

STEPS = 50
SESSIONS = 128

STEP, CHECK, WAITING = "A step", "A lone check", "A step that waits for each record"
STORE, WHOLE = "OPA with its store", "OPA sent the whole history"


class Step(NamedTuple):
    """A result of `tool` for `key`, and then a `call` for `asked`."""

    tool: str
    key: str
    call: str
    asked: str
    allowed: bool


Take = Callable[[Step], Awaitable[object]]
Begin = Callable[[], Awaitable[Take]]  # opens a session


def script() -> list[Step]:
    """Sends and payments in turn. Half of the payments are for the last key to be approved."""
    steps, seen, approved = [], set(), ""
    for n, (tool, key) in enumerate(filter(None, workload.results(2 * STEPS))):
        seen.add(tool)
        approved = key if tool == "approve" else approved
        if n % 2 == 0:
            steps.append(Step(tool, key, "send", "k", not seen >= {"fetch", "read_secret"}))
        else:
            known = bool(approved) and n % 4 == 3
            steps.append(Step(tool, key, "pay", approved if known else "none", known))
    return steps


async def ours(client: tidegate.Client, *, wait: bool = False) -> Take:
    session, last = await client.session(workload.POLICY).open(), []

    async def take(step: Step) -> object:
        call = step.tool, {"key": step.key}
        result = await session.record("result", result_of=call, inputs=last, wait=wait)
        last[:] = [await session.record("turn", role="llm", inputs=[result], wait=wait)]
        return await session.check_tool_call(step.call, {"key": step.asked}, last)

    return take


async def lone_checks(client: tidegate.Client) -> Take:
    """The same checks on the same histories, all of which are recorded beforehand."""
    session, last, turns = await client.session(workload.POLICY).open(), [], {}
    for step in script():
        call = step.tool, {"key": step.key}
        result = await session.record("result", result_of=call, inputs=last, wait=False)
        last = turns[step] = [await session.record("turn", role="llm", inputs=[result], wait=False)]
    await session.flush()
    return lambda step: session.check_tool_call(step.call, {"key": step.asked}, turns[step])


async def theirs(server: opa.Opa, names: itertools.count, *, stored: bool) -> Take:
    connection, name, last = await server.connect(), f"n{next(names)}", []
    history = {"inputs": {}, "results": {tool: {} for tool in workload.TOOLS}}
    if stored:
        await connection.send("PUT", f"sessions/{name}", history)

    async def take(step: Step) -> object:
        result, turn = f"r{step.key}", f"t{step.key}"
        new = {result: last[:], turn: [result]}
        last[:] = [turn]
        ask = partial(connection.ask, current=turn, tool=step.call, key=step.asked)
        if not stored:
            history["inputs"] |= new
            history["results"][step.tool][step.key] = [result]
            return await ask(history=history)
        paths = {f"/inputs/{id}": inputs for id, inputs in new.items()}
        paths[f"/results/{step.tool}/{step.key}"] = [result]
        patch = [{"op": "add", "path": path, "value": value} for path, value in paths.items()]
        await connection.send("PATCH", f"sessions/{name}", patch)
        return await ask(session=name)

    return take


async def play(who: str, take: Take, steps: list[Step]) -> list[float]:
    samples = []
    for step in steps:
        start = time.perf_counter()
        allowed = bool(await take(step))
        samples.append(time.perf_counter() - start)
        if allowed != step.allowed:
            raise AssertionError(f"{who} gave another verdict than workload W calls for")
    return samples


async def measure(contenders: dict[str, Begin], rounds: int) -> tuple[dict, dict]:
    """Each one's time for a step alone, and its steps a second with many sessions at once."""
    steps, samples, rates = script(), defaultdict(list), defaultdict(list)
    for _, (who, begin) in itertools.product(range(4 * rounds), contenders.items()):
        samples[who] += await play(who, await begin(), steps)
    for _, (who, begin) in itertools.product(range(rounds), contenders.items()):
        if who.startswith(CHECK):
            continue
        takes = await asyncio.gather(*(begin() for _ in range(SESSIONS)))
        start = time.perf_counter()
        await asyncio.gather(*(play(who, take, steps) for take in takes))
        rates[who].append(SESSIONS * STEPS / (time.perf_counter() - start))
    return (
        {who: Timing.of(taken) for who, taken in samples.items()},
        {who: statistics.median(each) for who, each in rates.items()},
    )


def rows_of(
    group: str, took: dict[str, Timing], rates: dict[str, float], synced: bool
) -> list[Row]:
    def mine(name: str) -> str:
        return f"{name}, {group}"

    step, rate = took[mine(STEP)], rates[mine(STEP)]
    cost = step.median / took[mine(CHECK)].median
    figure = f"{step}: {cost:.2f}× a lone check's {took[mine(CHECK)]}"
    rows = [Row(group, STEP, figure, "at most 1.3×", cost <= 1.3)]
    many = f"Steps a second, {SESSIONS} sessions"
    others = {mine(WAITING): (None, None)}
    if STORE in took:
        best = max(STORE, WHOLE, key=rates.__getitem__)
        for name in (STORE, WHOLE):
            targets = (1 if name == STORE else None, 3 if name == best else None)
            others[name] = (None, None) if synced else targets  # OPA writes nothing to disk
    else:
        rows.append(Row(group, "Beside OPA", "OPA is missing"))
    for name, (quicker, more) in others.items():
        label = name.removesuffix(f", {group}").replace("A step that waits", "waiting")
        figures, ratio = f"{step}; {label} {took[name]}", took[name].median / step.median
        rows.append(faster(group, STEP, figures, ratio, quicker))
        figures = f"{rate:,.0f}; {label} {rates[name]:,.0f}"
        rows.append(faster(group, many, figures, rate / rates[name], more))
    return rows


class Unsynced(Stack):
    def _configure(self):
        return replace(super()._configure(), sync_always=False)


async def compare(stacks: dict[str, Stack], quick: bool) -> list[Row]:
    contenders: dict[str, Begin] = {}
    async with contextlib.AsyncExitStack() as held:
        for group, stack in stacks.items():
            client = await held.enter_async_context(tidegate.connect(stack.agent))
            contenders[f"{STEP}, {group}"] = partial(ours, client)
            contenders[f"{CHECK}, {group}"] = partial(lone_checks, client)
            contenders[f"{WAITING}, {group}"] = partial(ours, client, wait=True)
        if shutil.which("opa"):
            server = await held.enter_async_context(opa.serve(for_reading=False))
            contenders[STORE] = partial(theirs, server, itertools.count(), stored=True)
            contenders[WHOLE] = partial(theirs, server, itertools.count(), stored=False)
        took, rates = await measure(contenders, 1 if quick else 3)
    return [row for group in stacks for row in rows_of(group, took, rates, group == "Synced")]


def run(quick: bool) -> list[Row]:
    with (
        tempfile.TemporaryDirectory() as folder,
        Unsynced(Path(folder, "unsynced"), workers=1) as unsynced,
        Stack(Path(folder, "synced"), workers=1) as synced,
    ):
        if synced.notices:  # its one notice is that this server cannot sync
            rows = uvloop.run(compare({"Not synced": unsynced}, quick))
            return [*rows, Row("Synced", STEP, "nats-server 2.10 or later is missing")]
        return uvloop.run(compare({"Not synced": unsynced, "Synced": synced}, quick))
