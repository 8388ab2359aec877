"""Shared budgets, in process and over NATS."""

import asyncio
import secrets

import pytest

import tidegate

ALLOW = '#include "tidegate/allow_all.dl"\n'
LIBRARY = ALLOW + '#include "tidegate/budgets.dl"\n'
REFUNDS = LIBRARY + 'SharedTotalLimit("refund", "entity", 500, 86400).\n'


@pytest.fixture
def customer():
    return secrets.token_hex(8)


async def check(client, policy, entity, tool="refund", **args):
    """A check in a session of its own."""
    async with client.session(policy, entity=entity) as session:
        return await session.check_tool_call(tool, args)


async def test_a_total_holds_to_the_cent_over_sessions_that_have_ended(client, customer):
    amounts = [0.1, 0.2, 499.71, 499.7, 0.01, 0]
    verdicts = [(await check(client, REFUNDS, customer, amount=n)).verdict for n in amounts]
    assert verdicts == ["allow", "allow", "deny", "allow", "deny", "allow"]
    assert await check(client, REFUNDS, f"other {customer}", amount=500)


async def test_sessions_at_once_get_exactly_the_limit(client, customer):
    checks = (check(client, REFUNDS, customer, amount=10) for _ in range(120))
    assert sum(map(bool, await asyncio.gather(*checks))) == 50


async def test_a_refusal_names_the_limit_and_the_decision_says_what_it_read(client, customer):
    await check(client, REFUNDS, customer, amount=450)
    denied = await check(client, REFUNDS, customer, amount=60)
    assert denied.denial_reasons == [
        "This would take the budget `refund total per entity` above 500 in any day"
    ]
    assert customer not in denied.feedback
    assert f"for {customer!r}: 60, with 450 of 500 spent in any day" in denied.explain()


async def test_a_call_that_one_budget_refuses_costs_the_other_nothing(client, customer):
    policy = REFUNDS + 'SharedCallLimit("refund", "entity", 2, 0).'
    amounts = [501, 501, 501, 250, 250, 0]
    verdicts = [bool(await check(client, policy, customer, amount=n)) for n in amounts]
    assert verdicts == [False, False, False, True, True, False]


async def test_every_window_of_a_budget_applies(client, customer):
    policy = REFUNDS + 'SharedTotalLimit("refund", "entity", 100, 0).'
    assert "above 100 in all" in (await check(client, policy, customer, amount=101)).feedback


async def test_a_repeated_check_is_charged_once(client, customer):
    async with client.session(REFUNDS, entity=customer) as session:
        for _ in range(3):
            assert await session.check_tool_call("refund", {"amount": 400}, id="same")
    assert await check(client, REFUNDS, customer, amount=100)


async def test_a_call_that_never_ran_gives_its_charge_back(client, customer):
    async with client.session(REFUNDS, entity=customer) as session:
        ran, failed = [await session.check_tool_call("refund", {"amount": n}) for n in (100, 400)]
        await session.settle(ran, ran=True)
        await session.settle(failed, ran=False)
    verdicts = [bool(await check(client, REFUNDS, customer, amount=n)) for n in (401, 400)]
    assert verdicts == [False, True]


async def test_an_ask_is_charged_when_it_is_used_and_waits_if_the_budget_is_spent(
    client, approver, customer
):
    asking = REFUNDS + '// @ask\nUnauthorized(i) :- Actions(i, $CallTool("refund", _)).'
    async with (
        client.session(asking, entity=customer) as session,
        client.session(REFUNDS, entity=customer) as other,
    ):
        asked = await session.check_tool_call("refund", {"amount": 300})
        await approver.approve(asked.id)
        rival = await other.check_tool_call("refund", {"amount": 500})
        assert rival
        assert (await session.check_tool_call("refund", {"amount": 300})).verdict == "deny"
        await other.settle(rival, ran=False)
        assert await session.check_tool_call("refund", {"amount": 300})
        assert not await other.check_tool_call("refund", {"amount": 201})


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ('Charge(i, "b", "k", 1) :- Actions(i, _).', "no `Budget` row states the limit of `b`"),
        ('Budget("b", 9, 1). Charge(0, "b", " ", 1).', "key of the budget `b` is missing"),
        (f'Budget("b", 9, 1). Charge(0, "b", "{"k" * 257}", 1).', "over 256 bytes"),
        ('Budget("b", 9, 1). Charge(0, "b", "k", -1).', "negative"),
        ('Budget("b", -9, 1). Charge(0, "b", "k", 1).', "limit of the budget `b` is negative"),
        ('Budget("b", 9, 40000000). Charge(0, "b", "k", 1).', "window of the budget `b`"),
        ('Budget("b", 9, 1). Charge(0, "b", to_string(n), 1) :- n = range(0, 17).', "at most 16"),
        (
            'Budget("b", 9, 1). Charge(i, "b", "k", @json_get_int(args, "amount") + 5) :- '
            "Actions(i, $CallTool(_, args)).",
            "amount for the budget `b` is missing",
        ),
    ],
)
async def test_a_charge_that_cannot_be_counted_denies(client, rules, cause):
    decision = await check(client, ALLOW + rules, "")
    assert decision.verdict == "deny"
    assert cause in decision.feedback


@pytest.mark.parametrize("key", ["a.b", "*", ">", "two words", "é\n" + "🌊" * 60])
async def test_any_text_is_a_key_of_its_own(client, customer, key):
    policy = LIBRARY + f'SharedCallLimit("t{customer}", "entity", 1, 0).'
    verdicts = [bool(await check(client, policy, each, f"t{customer}")) for each in (key, "a", key)]
    assert verdicts == [True, True, False]


def test_restating_the_declarations_keeps_their_meaning():
    policy = """
        .decl Budget(name: symbol, limit: number, seconds: number)
        .decl Charge(idx: unsigned, name: symbol, key: symbol, amount: number)
        Budget("restated", 0, 0). Charge(i, "restated", "k", 1) :- Actions(i, _).
    """
    with tidegate.session(ALLOW + policy):
        assert not tidegate.check_tool_call("t", {})


def test_a_policy_may_have_other_relations_of_those_names():
    own = '.decl Budget, Charge(what: symbol)\nBudget("x"). Charge(x) :- Budget(x).\n'
    with tidegate.session(LIBRARY + own + 'SharedCallLimit("own names", "tenant", 1, 0).'):
        assert [bool(tidegate.check_tool_call("own names", {})) for _ in range(2)] == [True, False]


async def test_nobody_is_asked_to_approve_more_than_the_whole_limit(client, customer):
    asking = REFUNDS + '// @ask\nUnauthorized(i) :- Actions(i, $CallTool("refund", _)).'
    assert (await check(client, asking, customer, amount=500)).verdict == "ask"
    over = await check(client, asking, customer, amount=500.01)
    assert over.verdict == "deny"
    assert "above 500 in any day" in over.feedback


@pytest.mark.parametrize("numbers", ["5, 86400000", "5, -1", "5, 0.5", "-5, 60"])
def test_a_shared_limit_that_could_never_be_counted_does_not_compile(numbers):
    policy = LIBRARY + f'SharedCallLimit("pay", "tenant", {numbers}).'
    with pytest.raises(tidegate.PolicyError, match="The shared limit of pay"):
        tidegate.session(policy).__enter__()
