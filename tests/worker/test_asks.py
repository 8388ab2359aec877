"""Asks that outlive agents, workers, retention and the stream's released settings."""

import asyncio
import json
import os
import sys

import pytest

import tidegate
from tests.cli.commands import run
from tests.stacks import log_of
from tests.worker.support import (
    ALLOW,
    ASK,
    checking,
    eventually,
    opening,
    plain,
    storage_of,
)
from tests.worker.test_gaps import FAULTS
from tidegate.client import waiting
from tidegate.client.admin import Admin
from tidegate.deploy.processes import Child
from tidegate.wire import subjects
from tidegate.worker.settings import WorkerSettings
from tidegate.worker.storage import asks, registry, retention

TWO = ASK.replace("// @ask\n", "// @ask\n// @expires: 3d\n// @approvers: 2\n// @role: finance\n")
DESK = {
    "default": {
        "agent": [],
        "operator": ["admin", "approver"],
        "ann": ["approver", "finance"],
        "bob": ["approver", "finance"],
    }
}

# One delivery of a request to pay.
AGENT = """
import sys, tidegate
with tidegate.session(sys.argv[1], session_id="invoice-7", end_on_exit=False):
    decision = tidegate.check_tool_call("pay", {"amount": 900})
    print("waiting for", decision.id, flush=True)
    tidegate.wait_for_approval(decision)
    print("verdict", tidegate.check_tool_call("pay", {"amount": 900}, asked=decision).verdict)
"""


async def test_an_ask_outlives_its_agent_and_every_worker_takes_two_and_is_used_once(
    make_stack, keep
):
    stack = await asyncio.to_thread(make_stack, workers=2, tenants=DESK)
    env = os.environ | {"TIDEGATE_PROFILE": str(stack.agent)}

    def deliver():
        return keep(Child("agent", [sys.executable, "-c", AGENT, TWO], "^waiting", env))

    async def replace_workers():
        for worker in stack.workers:
            worker.kill()
        await asyncio.to_thread(stack.add_worker)

    first = deliver()
    said = first.wait_for("^waiting")
    ask = said.split()[-1]
    first.kill()
    await replace_workers()
    assert (await run(stack.operator, "approvals", "grant", ask)).code == 2
    half = await run(stack.profile("ann"), "approvals", "grant", ask)
    assert "granted in part: this call still needs 1 approver with the role finance" in half.out
    agents = [deliver() for _ in range(3)]
    assert [agent.wait_for("^waiting") for agent in agents] == [said] * 3
    await replace_workers()
    listed = " ".join((await run(stack.profile("bob"), "approvals", "list")).out.split())
    assert listed.count("ASK ") == 1
    assert "needs 2 approvers with the role finance granted by ann still needs 1" in listed
    assert "within 3 days" in listed
    assert (await run(stack.profile("bob"), "approvals", "grant", ask)).code == 0
    verdicts = [agent.wait_for("^verdict").split()[-1] for agent in agents]
    assert sorted(verdicts) == ["allow", "deny", "deny"]
    assert (await run(stack.operator, "approvals", "list", "--json")).json == []
    explained = (await run(stack.operator, "explain", ask)).out
    assert "Granted by ann" in explained and "Granted by bob" in explained
    assert "0 of 7 decisions" in (await run(stack.operator, "replay", "invoice-7")).out


async def test_a_review_whose_worker_died_is_listed_and_found_by_the_waiter(
    make_stack, tmp_path, monkeypatch
):
    monkeypatch.setattr(waiting, "FIRST_LOOK_SECONDS", 0.1)
    (tmp_path / "faults.py").write_text(FAULTS)
    settings = WorkerSettings(functors=("faults:none",))
    stack = make_stack(settings=settings, env={"PYTHONPATH": str(tmp_path)}, tenants=DESK)
    async with tidegate.connect(stack.agent, timeout=2) as agent:
        session = await agent.session(TWO).open()
        asked = await session.check_tool_call("pay", id="c")
        waiter = asyncio.create_task(session.wait_for_approval(asked))
        for who, listed in (("ann", [("ann",)]), ("bob", [])):
            async with plain(stack.profile(who)) as approver:
                review = {"op": "review", "id": f"die-{who}", "check": "c", "grant": True}
                unanswered = asyncio.create_task(approver.ask(session.id, review))
                assert await asyncio.to_thread(stack.workers[-1].wait) == 9
                unanswered.cancel()
            await asyncio.to_thread(stack.add_worker)
            assert [ask.granted_by for ask in await agent.asks()] == listed
        assert (await waiter).granted_by == ("ann", "bob")


async def test_each_review_is_announced_under_the_requesters_inbox(make_stack):
    stack = make_stack(tenants=DESK)
    async with plain(stack.agent) as agent:
        notices = await agent.connection.subscribe("_INBOX.default.agent.reviews")
        await agent.many("s", opening(TWO), checking("c", "pay"))
        for who, standing in (("ann", "pending"), ("bob", "granted")):
            async with tidegate.connect(stack.profile(who)) as approver:
                await approver.approve("s/c")
            assert json.loads((await notices.next_msg(20)).data) == {"decision": "s/c"}
            polled = await agent.ask("s", {"op": "poll", "id": "p", "check": "c"})
            assert polled["standing"] == standing


async def test_a_requester_sees_only_its_own_asks(stack):
    async with (
        tidegate.connect(stack.agent) as agent,
        tidegate.connect(stack.profile("billing")) as billing,
        tidegate.connect(stack.operator) as operator,
        agent.session(ASK, share_with=["billing"]) as session,
    ):
        mine = await session.check_tool_call("pay")
        theirs = await billing.attach(session.id).check_tool_call("pay")
        for client, seen in ((agent, [mine]), (billing, [theirs]), (operator, [mine, theirs])):
            assert [a.decision for a in await client.asks() if a.session == session.id] == seen
        assert await Admin(billing).ask(mine.id) is None


async def test_many_asks_are_read_together_and_a_wrong_look_ahead_loses_none(
    make_stack, monkeypatch
):
    stack = make_stack()
    async with (
        tidegate.connect(stack.agent) as agent,
        tidegate.connect(stack.operator) as operator,
        storage_of(stack) as storage,
    ):
        session = await agent.session(ASK).open()
        made = [await session.check_tool_call("pay", {"n": n}) for n in range(90)]
        for ask in made[::3]:
            await operator.reject(ask.id)
        del made[::3]
        await storage.read_clock()
        first, reading, most = storage.first, set(), 0

        async def counted(*where):
            nonlocal most
            reading.add(where)
            most = max(most, len(reading))
            try:
                return await first(*where)
            finally:
                reading.discard(where)

        async def listed():
            return [ask.decision for ask in (await asks.page(storage, "default", 0, 2**20)).items]

        monkeypatch.setattr(storage, "first", counted)
        assert await listed() == made
        assert most == asks.READS_AT_ONCE
        for wrong in (range(0), range(500), range(0, 500, 7), range(80, 500)):
            monkeypatch.setattr(asks, "_look_ahead", lambda *_, at=wrong: asyncio.sleep(0, [*at]))
            assert await listed() == made


async def test_retention_spares_a_session_while_an_ask_or_a_grant_of_it_is_live(make_stack):
    stack = make_stack(settings=WorkerSettings(retention_seconds=2, ask_seconds=600))
    async with (
        tidegate.connect(stack.agent) as agent,
        tidegate.connect(stack.operator) as operator,
        storage_of(stack) as storage,
    ):

        async def asking(policy):
            session = await agent.session(policy).open()
            return session, await session.check_tool_call("pay")

        async def erased(session):
            # Not by a reader, which on 2.9 the purge would derail.
            last = await storage.last(*log_of(session.id))
            return json.loads(last.data).get("tombstone")

        pending, ask = await asking(ASK)
        granted, grant = await asking(ASK)
        await operator.approve(grant.id)
        brief, _ = await asking(ASK.replace("// @ask\n", "// @ask\n// @expires: 5s\n"))
        idle, _ = await asking(ALLOW)
        await eventually(lambda: erased(idle))
        await eventually(lambda: erased(brief))
        (listed,) = await operator.asks()
        assert (listed.decision, round(listed.expires - listed.time)) == (ask, 600)
        assert await granted.check_tool_call("pay")
        await operator.reject(ask.id)
        await eventually(lambda: erased(granted))
        await eventually(lambda: erased(pending))

        async def counted():
            parts = await registry.parts(storage, "default")
            return sum([(await retention.progress(storage, p)).tombstones for p in parts]) == 4

        await eventually(counted)
        assert await storage.first(subjects.ASKS_STREAM, subjects.ALL_ASKS) is None


@pytest.mark.parametrize("age", [3_600, 60])
async def test_a_worker_lifts_the_released_age_limit_of_asks_and_refuses_any_other(make_stack, age):
    stack = make_stack()
    async with tidegate.connect(stack.agent) as agent, storage_of(stack) as storage:
        asked = await (await agent.session(ASK).open()).check_tool_call("pay")
        stack.workers[0].kill()
        config = (await storage.js.stream_info(subjects.ASKS_STREAM)).config
        await storage.js.update_stream(config, max_age=age, duplicate_window=30)
        if age != 3_600:
            with pytest.raises(tidegate.TidegateError, match="max_age"):
                await asyncio.to_thread(stack.add_worker)
            return
        await asyncio.to_thread(stack.add_worker)
        assert (await storage.js.stream_info(subjects.ASKS_STREAM)).config.max_age == 0
        assert [ask.decision for ask in await agent.asks()] == [asked]


async def test_bad_terms_are_refused_in_a_new_policy_and_overlooked_in_a_log(stack):
    policy = ASK.replace("// @ask\n", "// @ask\n// @role is checked elsewhere\n")
    event = {"operation": opening(policy), "principal": "agent", "roles": [], "time": 0}
    async with (
        tidegate.connect(stack.agent) as agent,
        tidegate.connect(stack.operator) as operator,
        storage_of(stack) as storage,
    ):
        for attempt in (agent.session(policy).open(), Admin(operator).push("bad-terms", policy)):
            with pytest.raises(tidegate.PolicyError, match="`@role` cannot be read"):
                await attempt
        entry = json.dumps({"version": 1, "number": 1, "events": [event]}).encode()
        await storage.put(await registry.log_subject(storage, "default", "old-comment"), entry)
        async with agent.session(policy, session_id="old-comment") as resumed:
            assert (await resumed.check_tool_call("pay")).needs == {"": 1}
