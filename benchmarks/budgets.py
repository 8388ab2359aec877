"""Checks that charge a shared budget: one at a time, and many on one key."""

import asyncio
import statistics
import time
from functools import partial
from operator import truediv

import uvloop

import tidegate
from benchmarks.pool import running
from benchmarks.timing import Row, duration, sample_async
from tidegate.client.admin import Admin
from tidegate.deploy.local import Stack

POLICY = """
#include "tidegate/allow_all.dl"
#include "tidegate/budgets.dl"
SharedTotalLimit("refund", "entity", 1000000000, 86400).
"""
SESSIONS = 256
KEYS = 64


async def check(session: tidegate.Session, tool: str, count: int = 1) -> None:
    for _ in range(count):
        decision = await session.check_tool_call(tool, {"amount": 1.25})
        if not decision or bool(decision.charges) != (tool == "refund"):
            raise AssertionError("a wrong verdict")


async def one_at_a_time(client: tidegate.Client, where: str, rounds: int, most=None) -> Row:
    """A ledger on its session's worker saves a hop, so each key has a median of its own."""
    free, charged = [], []
    for n in range(KEYS):
        session = await client.session(POLICY, entity=f"key {n}").open()
        samples: dict[str, list[float]] = {"search": [], "refund": []}
        for tool in list(samples) * rounds:
            samples[tool] += await sample_async(partial(check, session, tool), 10)
        free.append(statistics.median(samples["search"]))
        charged.append(statistics.median(samples["refund"]))
    ratio = sum(charged) / sum(free)
    times = (duration(statistics.mean(each)) for each in (charged, free))
    slowest = statistics.median(sorted(map(truediv, charged, free))[-KEYS // 4 :])
    figure = (
        f"{' against '.join(times)}: {ratio:.2f}×; {slowest:.2f}× for the slowest quarter of keys"
    )
    measure = f"A check that charges, against one that does not, {where}"
    return Row(
        "Budgets", measure, figure, f"at most {most}×" if most else "", most and ratio <= most
    )


async def in_process(rounds: int) -> Row:
    async with tidegate.connect(embedded=True) as client:
        return await one_at_a_time(client, "in process", rounds)


async def in_a_pool(stack: Stack, rounds: int) -> list[Row]:
    async with tidegate.connect(stack.agent) as client, tidegate.connect(stack.operator) as admin:
        lone = await one_at_a_time(client, "on two workers", rounds, 2.2)
        opening = (client.session(POLICY, entity="hot").open() for _ in range(SESSIONS))
        sessions, rates = await asyncio.gather(*opening), []
        for _ in range(rounds):
            start = time.perf_counter()
            await asyncio.gather(*(check(session, "refund", 32) for session in sessions))
            rates.append(32 * SESSIONS / (time.perf_counter() - start))
        start = time.perf_counter()
        (use,) = [use async for use in Admin(admin).budgets(key="hot")]
        reload = time.perf_counter() - start
    if float(use.limits[0].spent) != 1.25 * (charges := 32 * SESSIONS * rounds):
        raise AssertionError("the ledger does not hold what was allowed")
    rate = statistics.median(rates)
    measure = f"Charges a second on one key, from {SESSIONS} sessions on two workers"
    return [
        lone,
        Row("Budgets", measure, f"{rate:,.0f}", "5,000", rate >= 5_000),
        Row("Budgets", f"Reloading that ledger, after {charges:,} charges", duration(reload)),
    ]


def run(quick: bool) -> list[Row]:
    rounds = 2 if quick else 11
    with running(2) as stack:
        return [uvloop.run(in_process(rounds)), *uvloop.run(in_a_pool(stack, rounds))]
