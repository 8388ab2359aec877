"""The webhook, against a receiver on loopback."""

import asyncio
import json
import signal
from base64 import b64encode
from urllib.parse import unquote

import pytest

import tidegate
from tidegate.client.admin import Admin
from tidegate.gateway import webhook
from tidegate.gateway.webhook import Webhook, read_secret, receiver_of, signature

POLICY = """
IsAuthorized(i) :- Actions(i, _).
// @ask
Unauthorized(i) :- Actions(i, _).
"""
KEY = b"k" * 32


@pytest.fixture
async def receiver():
    """Each post comes to `.posts` with its path, headers, body, and a function that answers it."""

    async def take(reader, writer):
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {name.lower(): value for name, value in (line.split(": ") for line in lines)}
        body = await reader.readexactly(int(headers["content-length"]))

        def answer(status):
            if status:
                writer.write(b"HTTP/1.1 %d x\r\nlocation: /elsewhere\r\n\r\n" % status)
            writer.close()

        server.posts.put_nowait((first.split()[1], headers, body, answer))

    server = await asyncio.start_server(take, "127.0.0.1", 0)
    server.posts = asyncio.Queue()
    server.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/path-secret"
    yield server
    server.close()


async def ask(client, session_id):
    session = client.session(POLICY, session_id=session_id)
    await session.open()
    decision = await session.check_tool_call("wire", {"to": "private-words"})
    assert decision.verdict == "ask"
    return decision.id


def test_it_signs_the_standards_example():
    key = read_secret("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw\n")
    signed = signature(key, "msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330, b'{"test": 2432232314}')
    assert signed == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


async def test_an_ask_is_announced_through_failures_and_a_restart(
    make_stack, receiver, spawn, tmp_path, monkeypatch
):
    stack = make_stack(tenants=None)
    monkeypatch.setattr(webhook, "FIRST_PAUSE_SECONDS", 0.01)
    (secret := tmp_path / "secret").write_text(f"whsec_{b64encode(KEY).decode()}\n")
    options = (
        "--url",
        receiver.url,
        "--public-url",
        "https://gate.example/",
        "--secret-file",
        secret,
    )
    with pytest.raises(tidegate.Unavailable, match="'approver' role"):
        spawn("approvals", "webhook", *options, "--profile", stack.agent)
    command = spawn("approvals", "webhook", *options, "--profile", stack.operator)
    async with tidegate.connect(stack.agent) as agent, tidegate.connect(stack.operator) as operator:
        decision = await ask(agent, "a b/é#?.")
        _, first, body, answer = await receiver.posts.get()
        answer(500)
        await asyncio.to_thread(command.wait_for, "status 500")
        command.send(signal.SIGTERM)
        assert await asyncio.to_thread(command.wait) == 0
        assert "path-secret" not in "".join(command.output)
        event = json.loads(body)
        base, _, encoded = event["data"]["url"].rpartition("/")
        assert (base, unquote(encoded)) == ("https://gate.example/#/approvals", decision)
        assert event["type"] == "ask.created"
        assert b"private-words" not in body and b"wire" not in body

        while not receiver.posts.empty():
            receiver.posts.get_nowait()[3](500)
        hook = Webhook(receiver_of(receiver.url + "2"), KEY, "https://gate.example", "default")
        announcing = asyncio.create_task(hook.announce(Admin(operator)))

        async def posted():
            while (post := await receiver.posts.get())[0] != "/path-secret2":
                assert post[0] == "/path-secret"  # the command's last try
            return post[1:]

        for status in (307, None, 503, 204):
            headers, again, answer = await posted()
            id, timestamp = first["webhook-id"], int(headers["webhook-timestamp"])
            assert (headers["webhook-id"], again) == (id, body)
            assert headers["webhook-signature"] == signature(KEY, id, timestamp, body)
            answer(status)

        settled = await ask(agent, "settled")
        headers, _, answer = await posted()
        assert headers["webhook-id"] != first["webhook-id"]
        await operator.reject(settled)
        logged = asyncio.Queue()
        monkeypatch.setattr(webhook._log, "warning", lambda text, **_: logged.put_nowait(text))
        answer(500)
        while "given up" not in await logged.get():
            pass

        await ask(agent, "gone")
        (await posted())[2](410)
        with pytest.raises(tidegate.InvalidRequest, match="410"):
            await announcing


@pytest.mark.parametrize("text", ["", "whsec_", "whsec_c2hvcnQ=", "not base64 at all!" * 3])
def test_a_weak_secret_is_refused(text):
    with pytest.raises(tidegate.InvalidRequest, match="24 to 64"):
        read_secret(text)
