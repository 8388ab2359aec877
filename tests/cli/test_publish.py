import re

import pytest

import tidegate
from tests.deploy.plain import ALLOW, NO_SENDING
from tidegate.cli.publish import _save
from tidegate.client.loading import load_policy
from tidegate.wire.policies import PolicySource

BUDGET = f'#include "tidegate/budgets.dl"\n{ALLOW}'


@pytest.fixture
def policy(cli, stack, tmp_path, monkeypatch):
    """Runs `tidegate policy` as the operator, with `text` saved as rules.dl."""
    monkeypatch.chdir(tmp_path)

    def run(*words, text="", who="operator", **options):
        (tmp_path / "rules.dl").write_text(text)
        return cli("policy", *words, "--profile", stack.profile(who, "floored"), **options)

    return run


@pytest.fixture
async def agent(stack):
    async with tidegate.connect(stack.profile("agent", "floored")) as client:
        yield client


async def test_a_push_binds_live_sessions_and_a_bad_one_changes_nothing(policy, agent):
    await policy("push", "rules.dl", text=BUDGET)
    sessions = [await agent.session(policy_name="rules").open() for _ in range(8)]
    assert all([await session.check_tool_call("send") for session in sessions])

    limit = '[["CallLimit", "send", "1"]]'
    pushed = (await policy("push", "rules.dl", "--metadata", limit, "--json", text=BUDGET)).json
    bad = await policy("push", "rules.dl", text="IsAuthorized(i) :- Action(i, _).", code=2)
    assert "rules.dl:1:20" in bad.err

    decisions = [await session.check_tool_call("send") for session in sessions]
    assert {(d.verdict, d.policy) for d in decisions} == {("deny", pushed["revision"])}
    assert (await policy("list", "--json")).json["named"]["rules"] == pushed
    assert pushed["revision"] in (await policy("list")).out


async def test_a_floor_binds_live_sessions_and_nothing_but_an_admin_loosens_it(policy, agent):
    sessions = [await agent.session(ALLOW).open() for _ in range(8)]
    assert all([await session.check_tool_call("send") for session in sessions])
    floor = (await policy("floor", "rules.dl", "--json", text=NO_SENDING)).json
    try:
        await policy("floor", "rules.dl", text="IsAuthorized(", code=2)
        await policy("floor", code=2)
        for words in (["floor", "rules.dl"], ["floor", "--clear"], ["push", "rules.dl"]):
            assert "admin" in (await policy(*words, text=ALLOW, who="agent", code=2)).err
        sessions.append(await agent.session(ALLOW).open())
        decisions = [await session.check_tool_call("send") for session in sessions]
        assert {(d.verdict, d.floor) for d in decisions} == {("deny", floor["revision"])}
        assert await sessions[0].check_tool_call("read")
    finally:
        await policy("floor", "--clear")
    assert all([await session.check_tool_call("send") for session in sessions])


async def test_malformed_metadata_is_explained(policy):
    ran = await policy("push", "rules.dl", "--metadata", '[["a", "b", 3]]', text=ALLOW, code=2)
    assert "three strings" in ran.err


async def test_a_shadow_is_listed_promoted_and_rolled_back(policy):
    async def push(text, *words):
        pushed = await policy("push", "rules.dl", "--name", "floor", "--json", *words, text=text)
        return pushed.json["revision"]

    live, tried = await push(ALLOW), await push(NO_SENDING, "--shadow")
    assert re.search(rf"^shadow +floor +{tried} +operator", (await policy("list")).out, re.M)
    assert (await policy("show", "floor", "--shadow")).out.strip() == NO_SENDING.strip()
    assert tried in (await policy("promote", "floor")).out
    assert "has no shadow" in (await policy("drop-shadow", "floor", code=2)).err
    assert "--floor" in (await policy("rollback", code=2)).err
    assert "admin" in (await policy("rollback", "floor", who="agent", code=2)).err
    assert live in (await policy("rollback", "floor")).out
    changes = (await policy("history", "floor", "--json")).json["changes"]
    assert [(each["how"], each["revision"], each["by"]) for each in changes] == [
        ("push", live, "operator"),
        ("promote", tried, "operator"),
        ("rollback", live, "operator"),
    ]


async def test_a_source_is_shown_as_text_and_saved_exactly(policy, tmp_path):
    text = f'// \x1b[2J\u202e 4111 1111 1111 1111\n#include "in/more.dl"\n\t{ALLOW}'
    (tmp_path / "in").mkdir()
    (tmp_path / "in/more.dl").write_text(NO_SENDING)
    pushed = await policy("push", "rules.dl", "--name", "shown", "--json", text=text)
    revision = pushed.json["revision"]

    shown = (await policy("show", "shown")).out
    assert shown.startswith("// \\x1b[2J\\u202e **** ")
    assert NO_SENDING.strip() in shown
    await policy("show", revision, "--out", "saved")
    assert load_policy(tmp_path / "saved/rules.dl") == PolicySource(
        text, "rules.dl", {"in/more.dl": NO_SENDING}
    )
    assert "exists" in (await policy("show", revision, "--out", "saved", code=2)).err
    rules = (await policy("show", "shown", "--rules")).out
    assert re.search(r"^rule-[0-9a-f]{12} +rules\.dl:3 +IsAuthorized", rules, re.M)
    assert "no policy named 'shwon'" in (await policy("show", "shwon", code=2)).err


@pytest.mark.parametrize("name", ["../up.dl", "a/../../up.dl", ".", "nul\0.dl"])
def test_a_stored_name_cannot_lead_out_of_the_folder(name, tmp_path):
    with pytest.raises(tidegate.InvalidRequest, match="outside"):
        _save(PolicySource(ALLOW, name), tmp_path / "saved")
    assert list(tmp_path.iterdir()) == []
