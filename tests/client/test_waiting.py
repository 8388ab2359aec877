"""Listing asks and waiting for their reviews, on both transports."""

import asyncio
import threading

import pytest

import tidegate
from tests.engine.test_terms import FETCHED, TWO, asking
from tests.worker.support import ALLOW, ASK
from tidegate import InvalidRequest
from tidegate.client import waiting


@pytest.fixture
def no_looking(monkeypatch):
    """Only a notice can end a wait."""
    monkeypatch.setattr(waiting, "FIRST_LOOK_SECONDS", 3_600)


async def waiter_of(session, decision):
    """A task that has had its first look."""
    task = asyncio.create_task(session.wait_for_approval(decision))
    await asyncio.sleep(0)
    await session.approval(decision)
    assert not task.done()
    return task


async def waiting_in(client, session):
    return [ask.decision for ask in await client.asks() if ask.session == session.id]


async def test_many_deliveries_share_one_ask_and_one_use(client, approver, no_looking):
    async with client.session(ASK) as session:
        asks = await session.check_tool_calls([("pay", {"amount": 5})] * 5)
        assert await waiting_in(client, session) == list(set(asks))
        waiters = [await waiter_of(session, asked) for asked in asks]
        await approver.approve(asks[0].id)
        await asyncio.gather(*waiters)
        again = (session.check_tool_call("pay", {"amount": 5}, asked=asked) for asked in asks)
        assert sorted(d.verdict for d in await asyncio.gather(*again)) == ["allow", *["deny"] * 4]
        assert await waiting_in(client, session) == []


async def test_a_waiter_hears_that_its_ask_was_replaced_or_its_session_ended(client, no_looking):
    session = await client.session(ASK + asking(body=FETCHED)).open()
    waiter = await waiter_of(session, await session.check_tool_call("pay"))
    await session.record("a page", result_of=("fetch", {}))
    newer = await session.check_tool_call("pay")
    assert (await waiter).standing == "expired"
    assert await waiting_in(client, session) == [newer]
    waiter = await waiter_of(session, newer)
    await session.end()
    with pytest.raises(InvalidRequest, match="has ended"):
        await waiter


async def test_a_wait_ends_when_the_ask_expires(client, no_looking):
    async with client.session(ALLOW + asking("@expires: 1s")) as session:
        asked = await session.check_tool_call("pay")
        assert (await session.wait_for_approval(asked)).standing == "expired"
        assert await waiting_in(client, session) == []


def test_in_process_approvers_are_named_with_their_roles(no_looking):
    with tidegate.session(TWO) as session:
        asked = tidegate.check_tool_call("pay")
        with pytest.raises(InvalidRequest, match="lacks the role"):
            tidegate.approve(asked.id)
        tidegate.approve(asked.id, approver="ann", roles=["finance"])
        with pytest.raises(InvalidRequest, match="already"):
            tidegate.approve(asked.id, approver="ann", roles=["finance"], by="someone else")
        (listed,) = (ask for ask in tidegate.asks() if ask.session == session.id)
        assert (listed.granted_by, listed.needs) == (("ann",), {"finance": 1})
        options = {"approver": "bob", "roles": ["finance"]}
        threading.Thread(target=tidegate.approve, args=[asked.id], kwargs=options).start()
        assert tidegate.wait_for_approval(asked).granted_by == ("ann", "bob")
        assert tidegate.check_tool_call("pay")


async def test_in_process_an_ask_waits_as_long_as_connect_says():
    async with tidegate.connect(embedded=True, ask_seconds=90) as client:
        await (await client.session(ASK).open()).check_tool_call("pay")
        (ask,) = await client.asks()
        assert round(ask.expires - ask.time) == 90


async def test_a_services_client_cannot_say_who_it_reviews_as(stack):
    async with tidegate.connect(stack.operator) as operator:
        with pytest.raises(InvalidRequest, match="in-process"):
            await operator.approve("s/c", approver="ann")


def test_the_module_level_reviews_reach_the_engine_of_the_current_session():
    with tidegate.connect(embedded=True) as client, client.session(TWO):
        asked = tidegate.check_tool_call("pay")
        assert [ask.decision.id for ask in tidegate.asks()] == [asked.id]
        for name in ("ann", "bob"):
            tidegate.approve(asked.id, approver=name, roles=["finance"])
        assert tidegate.check_tool_call("pay")
