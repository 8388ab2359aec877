"""Who gets in, with what, and from where."""

import asyncio
import contextlib
import signal
import ssl
import time
from base64 import b64encode

import httpx
import pytest

from tests.gateway.serving import basic, serving
from tests.stacks import free_ports
from tidegate.bus.profile import find_profile
from tidegate.deploy.keys import new_seed
from tidegate.deploy.processes import start_server
from tidegate.errors import Unavailable
from tidegate.gateway import logins, pool, signing

ASKS = {"op": "list_asks"}


async def status(http, auth=None, **headers):
    return (await http.post("/v1/admin", json=ASKS, auth=auth, headers=headers)).status_code


async def token_of(http, profile):
    return "Bearer " + (await http.post("/v1/sign-in", auth=basic(profile))).json()["token"]


async def test_only_a_principals_own_credentials_get_in(http, stack):
    user, password = basic(stack.agent)
    assert await status(http, (user, password)) == 200
    worker = "worker", find_profile(stack.worker).password
    names = ["operator", "other.agent", "a.b.c", ".agent", "*", ">", ""]
    secrets = ["", "x", password + " ", "x" * 5_000, new_seed(), "SU" + "A" * 56, '"\r\n\0']
    for auth in [None, worker, *((n, password) for n in names), *((user, s) for s in secrets)]:
        reply = await http.post("/v1/admin", json=ASKS, auth=auth)
        assert reply.status_code == 401, auth
        assert "basic" not in reply.headers["www-authenticate"].lower()
        assert stack.url.rpartition(":")[2] not in reply.text
    for header in ["Basic", "Basic !", "Basic /w==", "Bearer", "Bearer x", "Bearer " + "A" * 99]:
        assert await status(http, authorization=header) == 401
    assert len(http.gateway.pool._clients) == 1


async def test_a_token_expires_and_cannot_be_renewed(http, stack, monkeypatch):
    reply = await http.post("/v1/sign-in", auth=basic(stack.profile("agent", "other")))
    assert (reply.json()["tenant"], reply.json()["principal"]) == ("other", "agent")
    assert "set-cookie" not in reply.headers
    token = f"Bearer {reply.json()['token']}"
    assert await status(http, authorization=token) == 200
    for path in ("/v1/sign-in", "/v1/links"):
        assert (await http.post(path, headers={"authorization": token})).status_code == 401
    monkeypatch.setattr(signing, "TOKEN_SECONDS", -1)
    assert await status(http, authorization=await token_of(http, stack.agent)) == 401


async def test_only_gateways_that_share_a_key_share_tokens(http, stack, tmp_path):
    (key := tmp_path / "key").write_text("k" * 32 + "\n")
    async with serving(stack.url, key_file=key) as one, serving(stack.url, key_file=key) as two:
        token = await token_of(one, stack.agent)
        assert [await status(each, authorization=token) for each in (two, http)] == [200, 401]


async def test_a_link_works_once_and_leaves_no_login_behind(http, stack, cli, monkeypatch):
    async def code():
        made = await cli("link", http.gateway.url + "/", "--profile", stack.operator)
        return made.out.strip().rpartition(f"{http.gateway.url}/#/sign-in/")[2]

    async def redeem(code):
        return await http.post("/v1/sign-in", headers={"authorization": f"Link {code}"})

    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{free_ports(1)[0]}")
    replaced, latest = await code(), await code()
    held = repr(vars(http.gateway.config.app.state.gateway.codes))
    assert latest not in held and basic(stack.operator)[1] not in held
    assert not http.gateway.pool._clients
    replies = await asyncio.gather(redeem(replaced), redeem(latest), redeem(latest))
    assert sorted(reply.status_code for reply in replies) == [200, 401, 401]
    assert [r.json()["principal"] for r in replies[1:] if r.is_success] == ["operator"]
    monkeypatch.setattr(signing, "CODE_SECONDS", -1)
    assert (await redeem(await code())).status_code == 401
    assert (await http.post("/v1/links", auth=("operator", "x"))).status_code == 401


async def test_a_rotated_login_is_401_and_a_server_that_is_away_is_503(make_stack, cli):
    stack = make_stack(tenants={"default": {"agent": [], "siem": ["feed-reader"]}})
    async with serving(stack.url) as http:
        assert await status(http, basic(stack.profile("siem"))) == 401
        old, token = basic(stack.agent), await token_of(http, stack.agent)
        rotating = asyncio.ensure_future(cli("init", "rotate", "agent", "--dir", stack.folder))
        while old[1] in (stack.folder / "users.conf").read_text():
            await asyncio.sleep(0.02)
        await asyncio.to_thread(stack.reload)
        assert [await status(http, old), await status(http, authorization=token)] == [401, 401]
        await rotating
        assert await status(http, basic(stack.agent)) == 200
        stack.server.kill()
        assert await status(http, basic(stack.agent)) == 503
        assert (await http.get("/healthz")).status_code == 200
        await asyncio.to_thread(stack.restart_server)
        assert (await http.post("/v1/sign-in", auth=basic(stack.agent))).status_code == 200


async def test_an_nkey_signs_in_only_under_its_own_name(make_stack):
    stack = make_stack(workers=0, deployment={"auth": "nkey"}, tenants=None)
    async with serving(stack.url) as http:
        _, seed = basic(stack.agent)
        for name, expected in [("agent", 200), ("operator", 401), ("other.agent", 401)]:
            assert (await http.post("/v1/sign-in", auth=(name, seed))).status_code == expected


async def test_failed_sign_ins_lock_nobody_out_and_the_pool_is_bounded(http, stack, monkeypatch):
    monkeypatch.setattr(pool, "MAX_CONNECTIONS", 2)
    monkeypatch.setattr(pool, "LOGIN_SECONDS", 60)
    people = [basic(path) for path in (stack.agent, stack.operator, stack.profile("billing"))]
    guesses = [("agent", f"guess-{number}") for number in range(40)]
    answers = await asyncio.gather(*(status(http, auth) for auth in guesses + people * 2))
    assert answers == [401] * 40 + [200] * 6
    buses = [line.relay.bus for line in http.gateway.pool._clients.values()]
    assert len(buses) == 2
    monkeypatch.setattr(pool, "IDLE_SECONDS", -1)
    while not all(bus.is_closed for bus in buses):
        await asyncio.sleep(0.02)
    assert await status(http, people[0]) == 200


async def test_a_connection_that_sends_no_whole_request_is_closed(stack, monkeypatch):
    monkeypatch.setattr("tidegate.gateway.app.QUIET_SECONDS", 0.05)
    async with serving(stack.url) as http:
        for start in (b"", b"POST /v1/admin HTTP/1.1\r\nHost: loc"):
            reader, writer = await asyncio.open_connection(*http.gateway.listener.getsockname())
            writer.write(start)
            with contextlib.suppress(ConnectionResetError):
                assert await reader.read() == b""
            writer.close()


async def test_other_sites_and_names_are_refused_even_with_credentials(stack):
    public = "https://Gate.example:443/"
    async with serving(stack.url, public_url=public, allow_hosts=("gateway:80",)) as http:
        me, own = basic(stack.agent), http.gateway.url
        for host in ["localhost:1", "[::1]:1", "GATE.example.", "gateway:8422"]:
            assert await status(http, me, host=host) == 200
        for host in ["evil.example", "localhost.evil.example", "127.0.0.1.evil.example", ""]:
            assert await status(http, me, host=host) == 421
        for origin in [own, "https://gate.example"]:
            assert await status(http, me, origin=origin, **{"sec-fetch-site": "same-origin"}) == 200
        for origin in ["null", "https://evil.example", "http://127.0.0.1:1", "http://gate.example"]:
            assert await status(http, me, origin=origin) == 403
        for site in ["cross-site", "same-site"]:
            opened = {"sec-fetch-site": site, "sec-fetch-dest": "document"}
            assert await status(http, me, **opened) == 403
            assert (await http.get("/healthz", headers=opened)).status_code == 200
            framed = opened | {"sec-fetch-dest": "iframe"}
            assert (await http.get("/healthz", headers=framed)).status_code == 403
        link = (await http.post("/v1/links", auth=me)).json()
        assert link["url"].startswith("https://gate.example/#/sign-in/")
        assert link["expires"] <= time.time() + logins.CODE_SECONDS


async def test_every_reply_has_the_protective_headers_and_no_cors(http):
    calls = [("GET", "/healthz"), ("GET", "/no"), ("OPTIONS", "/v1/admin"), ("POST", "/v1/admin")]
    replies = [await http.request(*call) for call in calls]
    replies.append(await http.get("/healthz", headers={"host": "evil.example"}))
    assert [reply.status_code for reply in replies] == [200, 404, 405, 401, 421]
    for headers in (reply.headers for reply in replies):
        assert "default-src 'none'" in headers["content-security-policy"]
        assert headers["cache-control"] == "no-store"
        assert not [name for name in headers if name.startswith("access-control")]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--host", "0.0.0.0"], "in the clear"),
        (["--tls-cert", "a.pem"], "go together"),
        (["--tls-cert", "a.pem", "--tls-key", "a.key"], "cannot load"),
        (["--public-url", "https://gate.example/sub"], "no path"),
        (["--key-file", "/dev/null"], "random characters"),
    ],
)
async def test_unsafe_settings_are_refused(cli, stack, options, cause, monkeypatch):
    monkeypatch.setattr("tidegate.gateway.app.log_as_json", lambda: None)
    ran = await cli("gateway", "--nats-url", stack.url, "--port", 0, *options, code=2)
    assert cause in ran.err


async def test_a_server_that_asks_for_no_credentials_is_refused(keep, spawn, tmp_path):
    (port,) = free_ports(1)
    (tmp_path / "open.conf").write_text(f"listen: 127.0.0.1:{port}\n")
    keep(start_server(tmp_path / "open.conf"))
    with pytest.raises(Unavailable, match="lets anyone in"):
        spawn("gateway", "--nats-url", f"nats://127.0.0.1:{port}", "--port", 0)


async def test_it_serves_tls_logs_no_secret_and_drains(spawn, stack, certificate):
    cert, key = certificate("gateway")
    options = "--port", 0, "--tls-cert", cert, "--tls-key", key
    gateway = spawn("gateway", "--nats-url", stack.url, *options)
    url, me = gateway.wait_for("^ready").split()[-1], basic(stack.agent)
    trusting = ssl.create_default_context(cafile=cert)
    async with httpx.AsyncClient(
        base_url=url, verify=trusting, trust_env=False, timeout=60
    ) as http:
        assert await status(http, ("agent", "hunter2")) == 401
        assert (await http.post("/v1/requests", content="hunter2", auth=me)).status_code == 400
    reader, writer = await asyncio.open_connection(*url[8:].split(":"), ssl=trusting)
    login = b64encode(":".join(me).encode())
    writer.write(
        b"POST /v1/admin HTTP/1.1\r\nHost: localhost\r\nAuthorization: Basic %b\r\n"
        b"Expect: 100-continue\r\nContent-Length: 18\r\n\r\n" % login
    )
    assert b" 100 " in await reader.readuntil(b"\r\n\r\n")
    gateway.send(signal.SIGTERM)
    writer.write(b'{"op":"list_asks"}')
    assert b" 200 " in await reader.readline()
    writer.close()
    assert await asyncio.to_thread(gateway.wait) == 0
    assert not [line for line in gateway.output if "hunter2" in line or me[1] in line]
