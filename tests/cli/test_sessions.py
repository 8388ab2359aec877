import asyncio
import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

import tidegate
from tests.audit.logbook import ALLOW
from tests.audit.test_replay import ask, budget, deny
from tests.cli.commands import run
from tests.stacks import Rig
from tidegate.client.admin import Admin
from tidegate.text.terminal import is_visible
from tidegate.worker.settings import WorkerSettings

SESSION = "chat 1/a.*"
POLICY = (
    ALLOW
    + budget(1)
    + ask("Needs a person")
    + """
.functor shout(text: symbol): symbol
DenialReason(i, "block", cat("Mail named ", @shout(to)), "Ask the user") :-
    Actions(i, $CallTool("send", args)), to = @json_get_str(args, "to"),
    CurrentDepends(m), ToolResult(m, "mail", _).
"""
)
FUNCTORS = "tests.audit.functors:shout"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory, pytestconfig):
    """A stack of its own, whose tenant holds just two sessions. The floor changes in the first."""
    env = {"PYTHONPATH": os.pathsep.join([str(pytestconfig.rootpath), *sys.path])}
    folder, settings = tmp_path_factory.mktemp("audit"), WorkerSettings(functors=(FUNCTORS,))
    with Rig(folder, workers=1, settings=settings, env=env) as stack:
        decisions = asyncio.run(play(stack))
        (folder / "policy.dl").write_text(POLICY)
        (folder / "settings.toml").write_text(f'functors = ["{FUNCTORS}"]')

        async def command(*words):
            return await run(stack.operator, *words, cwd=folder, env=env)

        yield SimpleNamespace(stack=stack, decisions=decisions, run=command, folder=folder)


async def play(stack):
    async with tidegate.connect(stack.agent) as agent, tidegate.connect(stack.operator) as operator:
        async with agent.session(POLICY, session_id=SESSION) as session:
            await session.record("Read my mail", role="user")
            await session.record("SECRET\x1b]0;title\x07\u202e\nDENY", result_of=("mail", {}))
            await session.record("Sending", role="llm")
            decisions = [await session.check_tool_call("send", {"to": "SECRET"})]
            decisions.append(await session.check_tool_call("pay", {"memo": "SECRET"}))
            await operator.approve(decisions[-1].id, by="on-call")
            decisions += await session.check_tool_calls([("pay", {"memo": "SECRET"})] * 2)
            decisions.append(await session.check_http_request("https://a.test/SECRET"))
            decisions.append(await session.check_tool_call("ping", '{"SECRET": 1, "SECRET": 2}'))
            decisions.append(await session.check_tool_call("ping"))
            await Admin(operator).set_floor(ALLOW + deny("ping"))
            decisions.append(await session.check_tool_call("ping"))
        async with agent.session(POLICY, session_id="second", end_on_exit=False) as session:
            decisions.append(await session.check_tool_call("send", {"to": "SECRET"}))
    verdicts = " ".join(decision.verdict for decision in decisions)
    assert verdicts == "deny ask allow deny allow deny allow deny allow"
    return decisions


async def test_list_names_each_session_and_takes_the_admin_role(recorded):
    listed = await recorded.run("sessions", "list")
    assert [line.split("  ")[0] for line in listed.out.splitlines()][1:3] == [SESSION, "second"]
    refused = await run(recorded.stack.agent, "sessions", "list", "--json")
    assert (refused.code, refused.out) == (2, "") and "role" in refused.err


async def test_show_prints_every_step_and_recorded_text_stays_text(recorded):
    lines = (await recorded.run("sessions", "show", SESSION)).out.splitlines()
    assert '#2  result of mail: "SECRET\\u001b]0;title\\u0007\\u202e\\nDENY"' in lines
    assert '    DENY <- #3: send to: "SECRET"' in lines
    assert sum(line.strip().startswith("id ") for line in lines) == 8
    assert all(map(is_visible, lines))
    shown = await recorded.run("sessions", "show", SESSION, "--json")
    assert shown.json["events"][2]["operation"]["contents"].endswith("\u202e\nDENY")
    assert is_visible(shown.out.strip())


async def test_the_page_is_written_for_its_owner_alone(recorded):
    assert (await recorded.run("sessions", "show", SESSION, "--html", "page.html")).code == 0
    page = recorded.folder / "page.html"
    assert "Mail named SECRET!" in page.read_text() and page.stat().st_mode & 0o077 == 0


async def test_explain_gives_the_rule_the_evidence_and_the_path(recorded):
    decision = recorded.decisions[0]
    explained = await recorded.run("explain", decision.id)
    assert explained.code == 0 and decision.reasons[0].rule in explained.out
    assert "path: #2 result of mail -> #3 llm -> this call" in explained.out
    approved = await recorded.run("explain", recorded.decisions[2].id, "--json")
    assert (approved.json["verdict"], approved.json["review"]["by"]) == ("allow", "on-call")
    unknown = await recorded.run("explain", f"{SESSION}/nothing")
    assert unknown.code == 2 and "no check 'nothing'" in unknown.err


async def test_an_exported_case_passes_policy_test(recorded):
    words = "explain", recorded.decisions[7].id, "--case", "case", "--functors", FUNCTORS
    assert (await recorded.run(*words)).code == 0
    test = [sys.executable, "-m", "tidegate", "policy", "test", str(recorded.folder / "case")]
    assert subprocess.run(test, capture_output=True).returncode == 0


async def test_export_holds_no_contents_unless_asked(recorded):
    plain = await recorded.run("sessions", "export")
    rows = {row["id"]: row["verdict"] for row in map(json.loads, plain.out.splitlines())}
    assert rows == {decision.id: decision.verdict for decision in recorded.decisions}
    assert "SECRET" not in plain.out
    full = await recorded.run("sessions", "export", SESSION, "--contents")
    assert ["SECRET" in line for line in full.out.splitlines()] == [True] * 6 + [False] * 2


async def test_replay_of_the_tenant_with_the_unchanged_policy_changes_nothing(recorded):
    ran = await recorded.run("replay", "--policy", "policy.dl", "--settings", "settings.toml")
    assert (ran.code, ran.out) == (0, "0 of 9 decisions in 2 sessions would change\n")
    assert ran.err == ""  # progress is only for a terminal


async def test_replay_says_what_would_change_and_exits_1(recorded):
    (recorded.folder / "open.dl").write_text(ALLOW)
    ran = await recorded.run("replay", SESSION, "--policy", "open.dl", "--json")
    changed = [change["before"]["id"] for change in ran.json["changes"]]
    assert ran.code == 1 and changed == [recorded.decisions[n].id for n in (0, 1, 3)]


async def test_replay_that_cannot_cover_every_session_exits_2(recorded):
    ran = await recorded.run("replay", "second", "missing", "--functors", FUNCTORS)
    assert ran.code == 2 and "'missing'" in ran.err and "in 1 session would" in ran.out
    assert (await recorded.run("replay", "--using", "no such policy")).code == 2


async def test_a_deleted_session_is_gone_for_good(stack):
    async with tidegate.connect(stack.agent) as agent:
        session = await agent.session(ALLOW).open()
        assert (await run(stack.operator, "sessions", "delete", session.id)).code == 0
        assert (await run(stack.operator, "sessions", "show", session.id)).code == 2
        with pytest.raises(tidegate.InvalidRequest):
            await session.check_tool_call("ping")
