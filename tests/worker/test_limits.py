"""A worker under more than it can take, and beside a tenant who takes too much."""

import asyncio
import collections
import json
import textwrap

import pytest

import tidegate
from tests.worker.support import (
    ALLOW,
    TAINT,
    checking,
    eventually,
    http,
    id_of,
    metric,
    opening,
    plain,
    secret,
    verdict,
)
from tidegate.engine.tenant import Limits
from tidegate.worker.settings import WorkerSettings

SLOW = """
.functor slow(args: symbol): number
IsAuthorized(i) :- Actions(i, $CallTool(_, args)), @slow(args) = 1.
"""


async def test_sessions_leave_memory_past_the_budget_and_come_back_whole(make_stack):
    stack = make_stack(settings=WorkerSettings(memory_bytes=200_000, http=":0"))
    worker = stack.workers[0]
    async with tidegate.connect(stack.agent) as client:
        sessions = [await client.session(TAINT).open() for _ in range(100)]
        await asyncio.gather(*map(secret, sessions))

        async def within_budget():
            return await metric(worker, "tidegate_sessions") < 30

        await eventually(within_budget)
        assert await metric(worker, "tidegate_session_bytes") <= 200_000
        assert await asyncio.gather(*map(verdict, sessions)) == ["deny"] * 100
    assert await metric(worker, "tidegate_reloads_total") >= 70
    assert await metric(worker, 'tidegate_operations_total{outcome="deny"}') >= 100
    assert sessions[0].id not in (await http(worker, "/metrics"))[1]
    assert [(await http(worker, path))[0] for path in ("/healthz", "/readyz", "/")] == [
        200,
        200,
        404,
    ]


async def test_a_long_reload_does_not_hold_up_a_session_in_the_same_message(make_stack):
    stack = make_stack(settings=WorkerSettings(memory_bytes=2_000_000, http=":0"))
    async with tidegate.connect(stack.agent, timeout=60) as client:
        long, short = [await client.session(TAINT).open() for _ in range(2)]
        await asyncio.gather(*(secret(long, f"k{n}") for n in range(5_000)))

        async def evicted():
            await verdict(short)
            return (
                await metric(stack.workers[0], "tidegate_sessions") == 1
                and await metric(stack.workers[0], "tidegate_session_bytes") < 100_000
            )

        await eventually(evicted)
        reloading = asyncio.create_task(verdict(long, key="k0"))
        assert await asyncio.create_task(verdict(short)) == "allow"
        assert not reloading.done()
        assert await reloading == "deny"


async def test_each_quota_refuses_with_its_cause_and_spares_other_tenants(make_stack):
    settings = WorkerSettings(
        limits=Limits(session_messages=2), tenant_sessions=2, tenant_bytes=50_000, tenant_rate=100
    )
    stack = make_stack(settings=settings)
    async with (
        tidegate.connect(stack.agent) as client,
        plain(stack.profile("agent", "other")) as other,
    ):
        first, second = [await client.session(ALLOW).open() for _ in range(2)]
        with pytest.raises(tidegate.InvalidRequest, match="limit of 2 sessions"):
            await client.session(ALLOW).open()
        await secret(first), await secret(first)
        with pytest.raises(tidegate.InvalidRequest, match="at most 2 messages"):
            await secret(first)
        await second.record("x" * 50_000)
        with pytest.raises(tidegate.InvalidRequest, match="limit of 50,000 bytes"):
            await verdict(second)
        await second.end()

        results = await other.many("s", opening(), *(checking("c") for _ in range(1000)))
        assert results[-1]["verdict"] == "allow"
        assert "100 operations a second" in (await other.ask("s", checking("d")))["message"]
        await first.end()


async def test_a_flood_with_a_slow_policy_is_refused_and_starves_no_other_tenant(
    make_stack, tmp_path
):
    (tmp_path / "operators.py").write_text(
        textwrap.dedent("""
            import time
            def slow(args):
                until = time.thread_time() + 0.02
                while time.thread_time() < until:
                    pass
                return 1
        """)
    )
    settings = WorkerSettings(functors=("operators:slow",), pending_operations=50, http=":0")
    stack = make_stack(settings=settings, env={"PYTHONPATH": str(tmp_path)})
    worker = stack.workers[0]
    async with (
        plain(stack.agent) as hog,
        tidegate.connect(stack.profile("agent", "other")) as client,
    ):
        neighbour = await client.session(TAINT).open()
        for name in ["s", *(f"s{n}" for n in range(50))]:
            await hog.ask(name, opening(SLOW))
        to = id_of(worker)
        flood = [
            asyncio.create_task(hog.ask(f"s{n % 50}", checking(f"c{n}", key=n), to))
            for n in range(500)
        ]
        await asyncio.wait(flood, return_when=asyncio.FIRST_COMPLETED)
        for _ in range(5):
            assert await verdict(neighbour) == "allow"
        served = [task for task in flood if task.done() and "verdict" in task.result()]
        assert len(served) < 50
        assert await metric(worker, "tidegate_pending_operations") <= 50
        results = await asyncio.gather(*flood)
        outcomes = collections.Counter(r.get("verdict") or r["message"] for r in results)
        assert outcomes.keys() == {"allow", "the worker is at its limit of pending work"}
        assert outcomes["allow"] >= 50

        spent = [
            {"session": "s", "operation": checking(f"b{n}", key=-n), "budget_ms": 50}
            for n in range(1, 20)
        ]
        assert "time ran out" in (await hog.raw(spent))[-1]["result"]["message"]
        assert (await hog.ask("s", checking("after")))["verdict"] == "allow"
    assert await metric(worker, "tidegate_pending_operations") == 0
    assert all(json.loads(line)["level"] for line in worker.output if not line.startswith("ready"))
