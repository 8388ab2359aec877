"""A decision that read a shared budget is explained and replayed from its own session's log."""

import secrets

import pytest

import tidegate
from tests.cli.commands import run
from tidegate.authoring.running import run_file

POLICY = """
#include "tidegate/allow_all.dl"
#include "tidegate/budgets.dl"
SharedTotalLimit("refund", "entity", 500, 86400).
SharedTotalLimit("refund", "entity", 900, 0).
"""


@pytest.fixture
async def decisions(stack):
    """Another session has spent 300. This one tries 100 (which never runs), 150, 100 and 50."""
    customer = secrets.token_hex(8)
    async with tidegate.connect(stack.agent) as client:
        async with client.session(POLICY, entity=customer) as other:
            assert await other.check_tool_call("refund", {"amount": 300})
        async with client.session(POLICY, entity=customer) as session:
            made = [await session.check_tool_call("refund", {"amount": 100})]
            await session.settle(made[0], ran=False)
            made += [await session.check_tool_call("refund", {"amount": n}) for n in (150, 100, 50)]
    assert list(map(bool, made)) == [True, True, False, True]
    return made


@pytest.mark.parametrize(
    ("limit", "changes"),
    [
        (500, []),
        (550, ["deny -> allow", "allow -> deny"]),
        (440, ["allow -> deny", "deny -> allow", "allow -> deny"]),
    ],
)
async def test_a_replay_counts_what_other_sessions_had_spent(
    stack, decisions, tmp_path, limit, changes
):
    (path := tmp_path / "new.dl").write_text(POLICY.replace("500", str(limit)))
    ran = await run(stack.operator, "replay", decisions[0].id.split("/")[0], "--policy", path)
    assert [line[:13] for line in ran.out.splitlines() if " -> " in line[:13]] == changes
    assert ran.code == bool(changes)


async def test_a_denial_is_explained_and_becomes_a_case(stack, decisions, tmp_path):
    ran = await run(stack.operator, "explain", decisions[2].id, "--case", tmp_path / "case")
    assert ran.code == 0, ran.err
    (result,) = run_file(tmp_path / "case/policy.cases.toml", {}).results
    assert (result.failure, result.decision.verdict) == ("", "deny")
    explained = await run(stack.operator, "explain", decisions[2].id)
    assert "100, with 450 of 900 spent in all, 450 of 500 spent in any day" in explained.out


async def test_a_granted_call_that_is_denied_becomes_a_case_that_asks(stack, tmp_path):
    policy = POLICY + '// @ask\nUnauthorized(i) :- Arg(i, "amount", "400").'
    async with (
        tidegate.connect(stack.agent) as client,
        tidegate.connect(stack.operator) as operator,
        client.session(policy, entity=secrets.token_hex(8)) as session,
    ):
        asked = await session.check_tool_call("refund", {"amount": 400})
        await operator.approve(asked.id)
        rival = await session.check_tool_call("refund", {"amount": 200})
        over = await session.check_tool_call("refund", {"amount": 400})
        await session.settle(rival, ran=False)
        assert await session.check_tool_call("refund", {"amount": 400})
        used = await session.check_tool_call("refund", {"amount": 400}, asked=asked)
    for name, denied in [("over", over), ("used", used)]:
        ran = await run(stack.operator, "explain", denied.id, "--case", tmp_path / name)
        assert (denied.verdict, ran.code) == ("deny", 0), ran.err
        (result,) = run_file(tmp_path / name / "policy.cases.toml", {}).results
        assert (result.failure, result.decision.verdict) == ("", "ask")


def test_what_a_case_has_spent_is_never_passed_over(tmp_path):
    (tmp_path / "p.dl").write_text(POLICY.replace("entity", "arg:to"))
    case = """
        [[case]]
        name = "over"
        call = { tool = "refund", args = { to = "A\\u200bnn", amount = 2 } }
        spent = [{ budget = "refund total per arg:to", key = "\\uff21nn", amount = 499 }]
        expect = "deny"
    """
    (path := tmp_path / "p.cases.toml").write_text(case)
    assert [each.failure for each in run_file(path, {}).results] == [""]
    path.write_text(case.replace(" per arg:to", ""))
    with pytest.raises(tidegate.InvalidRequest, match="budgets are: 'refund total per arg:to'"):
        run_file(path, {})
