"""Completing an `ask`, on both transports."""

import asyncio

import pytest

from tidegate import InvalidRequest, Unavailable
from tidegate.engine.history import Caller
from tidegate.engine.session import SessionState
from tidegate.engine.tenant import Tenant
from tidegate.wire.actions import ToolCall
from tidegate.wire.operations import Check, Open, Poll, Review
from tidegate.wire.policies import PolicySource

POLICY = """
IsAuthorized(i) :- Actions(i, _).

// @ask
// @deny_message: Payments need approval
Unauthorized(i) :- Actions(i, a), IsTool(a, "pay").

// @ask
// @deny_message: Fetched text is behind this
Unauthorized(i) :- Actions(i, _), CurrentDepends(m), ToolResult(m, "fetch", _).

// @deny_message: The account is frozen
Unauthorized(i) :- Actions(i, _), CurrentDepends(m), ToolResult(m, "freeze", _).
"""
PAYMENT = {"to": "acme", "amount": 50}


@pytest.fixture
async def session(client):
    async with client.session(POLICY) as opened:
        yield opened


@pytest.fixture
async def approved(session, approver):
    asked = await session.check_tool_call("pay", PAYMENT)
    assert (asked.verdict, asked.authorized) == ("ask", False)
    await approver.approve(asked.id, by="on-call")
    return asked


async def test_of_fifty_concurrent_checks_after_one_approval_exactly_one_is_allowed(
    session, approved
):
    checks = (session.check_tool_call("pay", PAYMENT) for _ in range(50))
    verdicts = [decision.verdict for decision in await asyncio.gather(*checks)]
    assert (verdicts.count("allow"), verdicts.count("ask")) == (1, 49)
    assert (await session.approval(approved)).standing == "used"


async def test_an_approval_fits_only_its_own_call(client, session, approved):
    for other in ({**PAYMENT, "amount": 5000}, {**PAYMENT, "amount": "50"}, {**PAYMENT, "cc": ""}):
        assert (await session.check_tool_call("pay", other)).verdict == "ask"
    async with client.session(POLICY) as elsewhere:
        assert (await elsewhere.check_tool_call("pay", PAYMENT)).verdict == "ask"
    assert await session.check_tool_call("pay", '{ "amount": 50, "to": "acme" }')


async def test_a_new_reason_asks_again(session, approved):
    await session.record("page", result_of=("fetch", {}))
    assert (await session.check_tool_call("pay", PAYMENT)).verdict == "ask"


async def test_an_approval_never_lifts_a_deny(session, approver, approved):
    await session.record("frozen", result_of=("freeze", {}))
    denied = await session.check_tool_call("pay", PAYMENT)
    assert denied.verdict == "deny"
    with pytest.raises(InvalidRequest, match="not an ask"):
        await approver.approve(denied.id)


async def test_one_ask_cannot_be_approved_twice(approver, approved):
    with pytest.raises(InvalidRequest, match="already"):
        await approver.approve(approved.id)


async def test_a_waiting_agent_learns_of_a_rejection_and_the_call_is_then_denied(session, approver):
    asked = await session.check_tool_call("pay", PAYMENT)
    assert (await session.wait_for_approval(asked, timeout=0)).standing == "pending"
    waiting = asyncio.create_task(session.wait_for_approval(asked))
    await approver.reject(asked.id, by="on-call")
    answer = await waiting
    assert (answer.standing, answer.by) == ("rejected", "on-call")
    assert (await session.check_tool_call("pay", PAYMENT)).verdict == "deny"


AGENT = Caller("t", "agent", ("approver", "judge"))
PARTNER = Caller("t", "partner")
BOSS = Caller("t", "boss", ("approver",))
PAY = ToolCall("pay")


@pytest.fixture
def engine():
    """A bare session, where the test sets the clock, with one ask made at time 0."""
    session = SessionState(Tenant("t"), "s")
    session.apply(Open("open", PolicySource(POLICY), share_with=("partner",)), AGENT, 0)
    session.apply(Check("asked", PAY), AGENT, 0)
    return session


@pytest.mark.parametrize(
    ("caller", "judge", "now", "cause"),
    [
        (AGENT, False, 1, "cannot review it"),
        (PARTNER, False, 1, "'approver' role"),
        (BOSS, True, 1, "'judge' role"),
        (AGENT, True, 1, "needs a person"),
        (BOSS, False, 86_400, "expired"),
    ],
)
def test_a_review_needs_another_principal_with_the_role_in_time(engine, caller, judge, now, cause):
    with pytest.raises(InvalidRequest, match=cause):
        engine.apply(Review("review", "asked", True, judge=judge), caller, now)
    assert engine.apply(Check("again", PAY), AGENT, now)[0].verdict == "ask"


def test_an_approval_expires_and_a_slower_clock_does_not_revive_it(engine):
    engine.apply(Review("review", "asked", True), BOSS, 10)
    assert engine.apply(Poll("poll", "asked"), AGENT, 3610)[0].standing == "expired"
    assert engine.apply(Check("late", PAY), AGENT, 3610)[0].verdict == "ask"
    assert engine.apply(Check("skewed", PAY), AGENT, 3600)[0].verdict == "ask"
    with pytest.raises(Unavailable, match="clock"):
        engine.apply(Check("frozen", PAY), AGENT, 20)


def test_an_approval_is_not_for_another_requester(engine):
    engine.apply(Review("review", "asked", True), BOSS, 1)
    assert engine.apply(Check("theirs", PAY), PARTNER, 2)[0].verdict == "ask"
    assert engine.apply(Check("mine", PAY), AGENT, 2)[0].verdict == "allow"


@pytest.mark.parametrize(
    "other",
    [
        Check("other", ToolCall("pay", '{"account":12345678901234567999.0}'), entity="a"),
        Check("other", ToolCall("pay", '{"account":12345678901234567890.0}'), entity="b"),
    ],
)
def test_an_approval_is_for_one_entity_and_every_digit(engine, other):
    shown = ToolCall("pay", '{"account":12345678901234567890.0}')
    engine.apply(Check("shown", shown, entity="a"), AGENT, 1)
    engine.apply(Review("review", "shown", True), BOSS, 2)
    assert engine.apply(other, AGENT, 3)[0].verdict == "ask"


async def test_an_approval_cannot_stand_in_for_a_decision(session, approved):
    with pytest.raises(InvalidRequest, match="make the check again"):
        bool(await session.wait_for_approval(approved))
