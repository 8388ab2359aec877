"""Programs written for SASY's SDK run with nothing changed but the import."""

import json
from pathlib import Path

import pytest

import tidegate as sasy
from tests.deploy.plain import plain
from tests.stacks import log_of

READ_ONLY = """
IsAuthorized(n) :- Actions(n, call), IsTool(call, "Read").

// @deny_message: This session cannot write
// @suggestion: Say what you would change
Unauthorized(n) :- Actions(n, call), IsTool(call, "Write").
"""
NO_LEAKS = """
IsAuthorized(n) :- Actions(n, _).
Unauthorized(n) :-
    Actions(n, call), IsTool(call, "send_email"),
    CurrentDepends(m), ToolResult(m, "read_document", args),
    @json_get_str(args, "name") = "payroll".
"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


async def logged_verdicts(stack, session):
    """Read straight from JetStream."""
    stream, subject = log_of(session.id)
    events, sequence = [], 0
    async with plain(stack.worker, storage=True) as storage:
        while not events or events[-1]["operation"]["op"] != "end":
            query = json.dumps({"seq": sequence + 1, "next_by_subj": subject}).encode()
            found = await storage.nats.request(f"$JS.API.STREAM.MSG.GET.{stream}", query, 20)
            sequence = json.loads(found.data)["message"]["seq"]
            events += json.loads((await storage.nats.jsm().get_msg(stream, sequence)).data)[
                "events"
            ]
    return [event["decision"]["verdict"] for event in events if "decision" in event]


async def test_a_read_only_policy_allows_a_read_and_explains_a_write(profile, request):
    Path("rules.dl").write_text(READ_ONLY)
    with sasy.session(policy=Path("rules.dl")) as session:
        read, write, other = (
            sasy.check_tool_call(tool, json.dumps({"file_path": "plan.md"}))
            for tool in ("Read", "Write", "Delete")
        )
    assert (read.authorized, write.authorized, other.authorized) == (True, False, False)
    assert "This session cannot write" in write.denial_reasons
    if profile:
        logged = await logged_verdicts(request.getfixturevalue("stack"), session)
        assert logged == ["allow", "deny", "deny"]


@pytest.mark.parametrize(("document", "verdict"), [("minutes", "allow"), ("payroll", "deny")])
async def test_a_tool_runs_only_if_what_led_to_it_is_allowed(profile, request, document, verdict):
    Path("rules.dl").write_text(NO_LEAKS)
    email, sent = {"to": "team@company.example"}, []
    with sasy.session(policy=Path("rules.dl")) as session:
        asked = sasy.record("Pass this on", role="user")
        read = sasy.record("...", result_of=("read_document", {"name": document}))
        turn = sasy.record("", role="llm", inputs=[asked, read], tool_calls=[("send_email", email)])
        decision = sasy.check_tool_call("send_email", json.dumps(email), input_node_ids=[turn])
        if decision.authorized and not decision.transform_ids:
            sent.append(sasy.record("ok", inputs=[turn], result_of=("send_email", email)))
    assert (decision.verdict, len(sent)) == (verdict, verdict == "allow")
    if profile:
        assert await logged_verdicts(request.getfixturevalue("stack"), session) == [verdict]
