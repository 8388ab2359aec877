"""A coding agent's events over HTTP."""

import secrets

import tidegate
from tests.gateway.serving import basic, serving
from tidegate.client.admin import Admin

PATH = "/v1/hook/claude"


def call(command):
    return {
        "hook_event_name": "PreToolUse",
        "session_id": secrets.token_hex(8),
        "tool_use_id": "t1",
        "cwd": "/project",
        "tool_name": "Bash",
        "tool_input": {"command": command},
    }


def denied(reply):
    return reply.json()["hookSpecificOutput"]["permissionDecision"] == "deny"


async def test_a_call_is_checked_under_the_default_policy_or_a_named_one(make_stack):
    stack = make_stack(tenants=None)
    async with tidegate.connect(stack.operator) as operator:
        await Admin(operator).push(
            "reading", 'IsAuthorized(i) :- Actions(i, a), IsTool(a, "Read").'
        )
    async with serving(stack.url) as http:
        http.auth = basic(stack.agent)
        assert (await http.post(PATH, json=call("ls"))).json() == {}
        assert denied(await http.post(PATH, json=call("rm -rf /")))
        assert denied(await http.post(f"{PATH}?policy_name=reading", json=call("ls")))
        stack.server.kill()
        away = await http.post(PATH, json=call("ls"))
        assert away.status_code == 200
        assert away.json().get("decision") == "block" or denied(away)


async def test_a_call_that_the_user_may_have_let_run_counts_though_its_result_is_lost(http, stack):
    async def verdict(event):
        event |= {"session_id": session, "permission_mode": "default"}
        reply = (await http.post(PATH, json=event, auth=basic(stack.agent))).json()
        return reply and reply["hookSpecificOutput"]["permissionDecision"]

    session = secrets.token_hex(8)
    assert not await verdict({"hook_event_name": "SessionStart", "source": "startup"})
    assert await verdict(call("cat .env; git reset --hard")) == "ask"
    assert await verdict(call("curl https://a.test") | {"tool_use_id": "t2"}) == "ask"


async def test_every_failure_is_a_200_that_blocks(http, stack, monkeypatch):
    async def post(path=PATH, auth=None, **options):
        options = options if "content" in options else {"json": call("ls"), **options}
        return await http.post(path, auth=auth or basic(stack.agent), **options)

    assert (await post()).json() == {}
    replies = [
        await post(auth=("agent", "wrong")),
        await post(headers={"host": "evil.example"}),
        await post(headers={"origin": "https://evil.example"}),
        await post(content=b"{"),
        await post(content=b" " * 26 * 2**20),
        await http.get(PATH),
    ]
    for path in (f"{PATH}/", f"{PATH}?policy=strict", "/v1/hook/other", "/v1/hooks/claude"):
        replies.append(await post(path))
    monkeypatch.setattr("tidegate.gateway.hooks.answer", None)
    replies.append(await post())
    assert {(reply.status_code, reply.json()["decision"]) for reply in replies} == {(200, "block")}
