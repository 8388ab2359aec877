"""The protocol over HTTP."""

import asyncio
import json
import os
import re
import secrets
import subprocess
from pathlib import Path

import jsonschema_rs
import pytest
from msgspec import inspect

from tests.gateway.serving import basic, serving
from tests.stacks import pause, resume
from tidegate.gateway.relay import MessageRelay
from tidegate.wire.schemas import ADMIN_RESULTS

PAGE = Path(__file__).parents[2] / "docs/gateway.md"
POLICY = """
IsAuthorized(i) :- Actions(i, a), !IsTool(a, "send").
// @ask
Unauthorized(i) :- Actions(i, a), IsTool(a, "pay").
ApplyTransform(i, "redact") :- Actions(i, a), IsTool(a, "post").
"""


def operation(session, op, **fields):
    return {"session": session, "operation": {"op": op, "id": secrets.token_hex(4), **fields}}


def opening(session, policy=POLICY):
    return operation(session, "open", policy={"text": policy})


def check(session, tool):
    return operation(session, "check", action={"kind": "tool", "name": tool, "args": "{}"})


@pytest.fixture
def session():
    return secrets.token_hex(8)


@pytest.fixture
async def post(http, stack):
    """Posts as a principal, and checks the reply against the OpenAPI document."""
    document = (await http.get("/openapi.json")).json()

    def valid(described, value):
        schema = described["content"]["application/json"]["schema"]
        return jsonschema_rs.is_valid(schema | {"components": document["components"]}, value)

    async def send(body, who=stack.agent, path="/v1/requests", **options):
        reply = await http.post(path, json=body, auth=who and basic(who), **options)
        described = document["paths"][path]["post"]
        assert valid(described["responses"][str(reply.status_code)], reply.json())
        assert not valid(described["responses"][str(reply.status_code)], 5)
        assert body is None or reply.status_code == 400 or valid(described["requestBody"], body)
        return reply.status_code, reply.json()

    return send


async def test_no_field_that_may_be_left_out_looks_required_to_a_client_generator(http):
    schemas = (await http.get("/openapi.json")).json()["components"]["schemas"]
    assert schemas["Record"]["properties"]["error"] == {"type": "boolean", "x-default": False}


async def test_only_a_plain_allow_or_a_success_is_200(post, stack, session):
    assert (await post(opening(session, "Nonsense(")))[0] == 422
    assert (await post(opening(session)))[0] == 200
    expected = {"read": (200, "allow"), "send": (403, "deny"), "pay": (403, "ask")}
    for tool, outcome in (expected | {"post": (403, "allow")}).items():
        status, reply = await post(check(session, tool))
        assert (status, reply["result"]["verdict"]) == outcome
    allowed = check(session, "read")
    assert (await post([allowed, check(session, "send")]))[0] == 403
    assert (await post([allowed, check("unknown", "read"), check(session, "send")]))[0] == 400
    status, replies = await post([{"session": session}, allowed])
    assert (status, [reply["result"]["type"] for reply in replies]) == (400, ["error"] * 2)
    assert (await post(allowed, None))[0] == 401
    for path in ("/v1/sign-in", "/v1/links"):
        assert [(await post(None, who, path))[0] for who in (stack.agent, None)] == [200, 401]
    for op in ("status", "list_asks", "list_policies", "read_feed", "list_sessions"):
        assert (await post({"op": op}, stack.operator, "/v1/admin"))[0] == 200
    await post(operation(session, "end"))


async def test_an_arrays_replies_come_whole_and_in_order_on_either_route(post, session):
    sessions = [f"{session}-{number}" for number in range(8)]
    assert (await post(list(map(opening, sessions))))[0] == 200
    tools = ["read", "send", "read"] * 100
    checks = [check(sessions[number % 8], tool) for number, tool in enumerate(tools)]
    _, replies = await post(checks)
    assert [reply.get("index", 0) for reply in replies] == list(range(300))
    assert [reply["result"]["verdict"] for reply in replies] == ["allow", "deny", "allow"] * 100


async def test_bodies_are_read_as_people_send_them_and_are_bounded(http, stack, session):
    async def send(body, auth=None, **headers):
        auth = auth or basic(stack.agent)
        return await http.post("/v1/requests", content=body, auth=auth, headers=headers)

    text = json.dumps(opening(session), indent=2)
    for kind in ("application/x-www-form-urlencoded", "text/plain", "application/json"):
        assert (await send("\ufeff" + text, **{"content-type": kind})).status_code == 200
    twice = text.replace('"op"', '"op": "end", "op"')
    for body in (b"", b"[]", b"\xff", b"null", b"[" * 100_000, twice):
        reply = await send(body, traceparent="x")
        assert (reply.status_code, reply.json()["result"]["code"]) == (400, "invalid_request")

    async def chunks():
        for _ in range(26):
            yield b" " * 2**20

    assert (await send(chunks())).status_code == 413
    assert [line.body_bytes for line in http.gateway.pool._clients.values()] == [0]
    reader, writer = await asyncio.open_connection(*http.gateway.listener.getsockname())
    writer.write(b"POST /v1/requests HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n")
    assert b" 401 " in await reader.readline()  # with no body sent
    writer.close()


async def test_a_traceparent_header_goes_into_requests_that_lack_one(post, session, monkeypatch):
    sent, request = [], MessageRelay.request

    def noting(relay, body, *rest):
        sent.extend(json.loads(body))
        return request(relay, body, *rest)

    monkeypatch.setattr(MessageRelay, "request", noting)
    own, header = (f"00-{digit * 32}-{digit * 16}-01" for digit in "12")
    body = [opening(session), check(session, "read") | {"traceparent": own}]
    assert (await post(body, headers={"traceparent": header}))[0] == 200
    assert [each["traceparent"] for each in sent] == [header, own]


async def test_a_stranger_sees_and_changes_nothing(post, stack, session):
    async def admin(who, op, **fields):
        return await post({"op": op, **fields}, who, "/v1/admin")

    secret = operation(session, "record", role="user", contents="private words")
    ask = check(session, "pay")
    await post([opening(session), secret, ask])
    asked = ask["operation"]["id"]
    before = await admin(stack.operator, "read_log", session=session)
    assert "private words" in json.dumps(before)

    no_role, elsewhere = stack.profile("billing"), stack.profile("operator", "other")
    attempts = [
        check(session, "read"),
        operation(session, "record", role="user", contents="x"),
        operation(session, "review", check=asked, grant=True),
        operation(session, "poll", check=asked),
        operation(session, "end"),
    ]
    for who in (no_role, elsewhere):
        assert [(await post(attempt, who))[0] for attempt in attempts] == [400] * 5
        assert await admin(who, "get_ask", decision=f"{session}/{asked}") == (200, {})
        assert (await admin(who, "read_log", session=session))[0] == 400
        await admin(who, "delete_session", session=session)
        for op in ("list_asks", "list_sessions", "read_feed", "list_budgets"):
            assert session not in json.dumps(await admin(who, op))
    assert (await post(attempts[2]))[0] == 400  # nor may the agent approve its own call
    for kind in map(inspect.type_info, ADMIN_RESULTS):
        if not any(field.required for field in kind.fields):
            status, _ = await admin(no_role, kind.tag)
            assert status == (200 if kind.tag in ("list_asks", "get_roles") else 400), kind.tag
    assert (await admin(no_role, "set_floor", source={"text": POLICY}))[0] == 400

    assert await admin(stack.operator, "read_log", session=session) == before
    assert (await post(attempts[2], stack.operator))[0] == 200
    assert (await post(check(session, "pay")))[0] == 200


async def test_a_frozen_worker_is_passed_over_and_no_worker_is_503(make_stack):
    stack = make_stack(workers=2, tenants=None)
    async with serving(stack.url) as http:

        async def post(body, path="/v1/requests"):
            return await http.post(path, json=body, auth=basic(stack.operator))

        def patient(request):
            return request | {"budget_ms": 60_000}

        home = (await post(patient(opening("s")))).json()["home"]
        workers = (await post({"op": "status"}, "/v1/admin")).json()["result"]["workers"]
        pid = next(worker["pid"] for worker in workers if worker["id"] == home)
        pause(frozen := next(worker for worker in stack.workers if worker.pid == pid))
        assert (await post([patient(check("s", "read")), check("s", "read")])).status_code == 200
        assert (await post({"op": "list_asks"}, "/v1/admin")).status_code == 200
        resume(frozen)
        for worker in stack.workers:
            pause(worker)
        silent = await post(check("s", "read") | {"budget_ms": 100})
        for worker in stack.workers:
            worker.kill()
        for reply in (silent, await post(check("s", "read"))):
            assert (reply.status_code, reply.json()["result"]["code"]) == (503, "unavailable")


async def test_the_manuals_curl_opens_records_and_checks(http, stack, tmp_path):
    script = re.search(r'```sh title="first.sh"\n(.*?)```', PAGE.read_text(), re.DOTALL)[1]
    script = script.replace("http://127.0.0.1:8422", http.gateway.url)
    env = {"PATH": os.environ["PATH"], "TIDEGATE_PROFILE": str(stack.agent)}
    done = await asyncio.to_thread(
        subprocess.run, ["sh", "-c", script], env=env, cwd=tmp_path, capture_output=True, text=True
    )
    *replies, last = done.stdout.splitlines()
    results = [json.loads(reply)["result"] for reply in replies]
    assert [result.get("verdict", result["type"]) for result in results] == [
        *("done", "done", "allow", "deny")
    ]
    assert last == "not allowed"
