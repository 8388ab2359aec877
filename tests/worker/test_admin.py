"""The operator's and the approver's requests."""

import asyncio
import contextlib
import json
import secrets

import pytest

import tidegate
from tests.worker.support import (
    ALLOW,
    ASK,
    NO_SEND,
    TAINT,
    checking,
    id_of,
    opening,
    plain,
    secret,
    storage_of,
    stored,
    verdict,
)
from tidegate.bus.profile import find_profile
from tidegate.client.admin import Admin
from tidegate.worker.storage.registry import write_roles


@pytest.fixture
async def agent(stack):
    async with tidegate.connect(stack.profile("agent", "other")) as connected:
        yield connected


@pytest.fixture
async def operator(stack):
    async with tidegate.connect(stack.profile("operator", "other")) as connected:
        yield connected


@pytest.fixture
def admin(operator):
    return Admin(operator)


async def test_a_floor_binds_live_sessions_on_every_worker_and_a_bad_one_changes_nothing(stack):
    workers, name = [id_of(worker) for worker in stack.workers], secrets.token_hex(8)
    async with (
        plain(stack.profile("agent", "floored")) as agent,
        tidegate.connect(stack.profile("operator", "floored")) as operator,
    ):

        async def decisions():
            return [await agent.ask(name, checking(secrets.token_hex(4)), to) for to in workers]

        admin = Admin(operator)
        await agent.ask(name, opening(ALLOW))
        assert [d["verdict"] for d in await decisions()] == ["allow", "allow"]
        floor = await admin.set_floor(NO_SEND, [("a", "b", "c")])
        try:
            with pytest.raises(tidegate.PolicyError):
                await admin.set_floor("IsAuthorized(i) :- Nonsense(i).")
            assert [(d["verdict"], d["floor"]) for d in await decisions()] == [
                ("deny", floor.revision)
            ] * 2
            assert (await admin.policies()).floor == floor
        finally:
            await admin.clear_floor()
        assert [d["verdict"] for d in await decisions()] == ["allow", "allow"]
        past = await admin.revision(floor.revision)
        assert (past.source.text, past.metadata) == (NO_SEND, (("a", "b", "c"),))


async def test_a_pushed_policy_is_applied_to_a_live_sessions_whole_history(agent, admin):
    name = f"a name. {secrets.token_hex(4)}"
    await admin.push(name, ALLOW)
    async with agent.session(policy_name=name) as session:
        await asyncio.gather(*(secret(session, f"k{n}") for n in range(500)))
        assert await verdict(session, key="k0") == "allow"
        pushed = await admin.push(name, TAINT)
        decision = await session.check_tool_call("send", {"key": "k0"})
    assert (decision.verdict, decision.policy) == ("deny", pushed.revision)


async def test_a_delayed_copy_of_a_change_cannot_undo_a_later_one(stack, admin):
    late = {"op": "clear_floor", "version": (await admin.policies()).version - 1}
    async with plain(stack.profile("operator", "other")) as operator:
        reply = await operator.connection.request(
            f"{operator.prefix}.admin", json.dumps(late).encode(), timeout=20
        )
    assert "changed meanwhile" in json.loads(reply.data)["error"]["message"]


async def test_an_agent_is_refused_every_operators_request(agent):
    admin = Admin(agent)
    for call in (admin.policies, admin.status, admin.clear_floor, lambda: anext(admin.sessions())):
        with pytest.raises(tidegate.InvalidRequest, match="does not hold"):
            await call()


async def test_a_long_log_is_read_in_pages_and_its_session_is_listed(agent, admin):
    async with agent.session(
        ALLOW, session_id=f"a b.{secrets.token_hex(4)}", entity="e"
    ) as session:
        ids = [await session.record("x" * 100_000, role="user") for _ in range(12)]
    events = [event async for event in admin.events(session.id)]
    assert [event.operation.id for event in events[1:-1]] == ids
    (summary,) = [found async for found in admin.sessions() if found.id == session.id]
    assert (summary.owner, summary.entries, summary.ended, summary.entity) == (
        "agent",
        14,
        True,
        "e",
    )


async def test_more_sessions_than_a_page_holds_are_each_listed_once(agent, admin):
    names = [f"{n}-{secrets.token_hex(4)}" for n in range(40)]
    await asyncio.gather(*(agent.session(session_id=n, entity="e" * 40_000).open() for n in names))
    listed = [found.id async for found in admin.sessions() if found.id in names]
    assert sorted(listed) == sorted(names)


async def test_a_deleted_session_leaves_only_a_tombstone_and_never_comes_back(stack, agent, admin):
    session = await agent.session(ASK).open()
    await secret(session)
    asked = await session.check_tool_call("pay")
    await admin.delete_session(session.id)
    await admin.delete_session(session.id)
    reopened = agent.session(ASK, session_id=session.id)
    for call in (lambda: verdict(session), reopened.open, lambda: anext(admin.events(session.id))):
        with pytest.raises(tidegate.InvalidRequest, match="was deleted"):
            await call()
    assert await admin.ask(asked.id) is None
    assert session.id not in [found.id async for found in admin.sessions()]
    async with storage_of(stack) as storage:
        (left,) = await stored(storage, session.id, "other")
    assert json.loads(left.data) == {"version": 2, "number": 4, "tombstone": True}


async def test_an_ask_is_pending_until_it_is_reviewed_or_its_session_ends(agent, operator, admin):
    async def pending():
        return [ask.decision async for ask in admin.asks() if ask.session == session.id]

    async with agent.session(ASK) as session:
        first = await session.check_tool_call("pay", {"amount": 1}, id="first")
        second = await session.check_tool_call("pay", {"amount": 2})
        assert await pending() == [first, second]
        assert (await admin.ask(second.id)).check.action.args == '{"amount":2}'
        await operator.approve(first.id)
        assert await session.check_tool_call("pay", {"amount": 1}, id="first") == first
        assert await pending() == [second]
    assert await pending() == []


async def test_a_watcher_sees_the_asks_that_wait_and_then_each_new_one(agent, admin):
    async with agent.session(ASK) as session, contextlib.aclosing(admin.watch_asks()) as watch:
        for amount in range(3):
            asked = await session.check_tool_call("pay", {"amount": amount})
            while (seen := await anext(watch)).session != session.id:
                pass
            assert seen.decision == asked


async def test_status_counts_the_workers_and_this_tenants_sessions(stack, agent, admin):
    before = await admin.status()
    await agent.session(ALLOW).open()
    after = await admin.status()
    assert {worker.pid for worker in after.workers} == {worker.pid for worker in stack.workers}
    assert after.sessions == before.sessions + 1
    counts = [sum(worker.operations for worker in one.workers) for one in (before, after)]
    assert counts[1] > counts[0]


async def test_roles_bind_when_written_and_an_unlisted_principal_is_refused(make_stack):
    stack = make_stack()
    worker = find_profile(stack.worker)
    async with tidegate.connect(stack.agent) as client:
        policy = 'IsAuthorized(i) :- Actions(i, _), HasRole("sender").'
        session = await client.session(policy).open()
        assert await verdict(session) == "deny"
        await write_roles(worker, "default", {})
        with pytest.raises(tidegate.InvalidRequest, match="has not listed 'agent'"):
            await verdict(session)
        await write_roles(worker, "default", {"agent": ["sender", "approver"]})
        assert await verdict(session) == "allow"
        assert [ask async for ask in Admin(client).asks()] == []
        with pytest.raises(tidegate.InvalidRequest, match="'admin' role"):
            await anext(Admin(client).events(session.id))
