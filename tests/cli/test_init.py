import asyncio
import signal

import nkeys
import pytest
from msgspec.structs import replace

import tidegate
from tests.deploy.plain import ALLOW, verdict
from tests.gateway.serving import basic, serving
from tests.stacks import free_ports
from tidegate.bus.connection import open_bus
from tidegate.bus.profile import find_profile
from tidegate.deploy import keys
from tidegate.deploy.deployment import users_digest
from tidegate.deploy.local import RUN_LOCK
from tidegate.deploy.processes import start_server, start_worker

FOR_PAYERS = 'IsAuthorized(i) :- Actions(i, _), HasRole("payer").'


@pytest.fixture
def init(cli, tmp_path):
    return lambda *words, **options: cli("init", *words, "--dir", tmp_path / "d", **options)


@pytest.fixture
def address():
    return f"127.0.0.1:{free_ports(1)[0]}"


def reload(server):
    server.forget_output()
    server.send(signal.SIGHUP)
    server.wait_for("Reloaded server configuration")


async def may_publish(profile, subject):
    bus = await open_bus(find_profile(profile), "_INBOX", "test")
    await bus.publish(subject)
    await bus.round_trip()
    await bus.close()
    return "permissions violation" not in bus.latest_error.lower()


async def test_a_principal_is_added_promoted_rotated_and_revoked(init, keep, address, tmp_path):
    await init("--url", f"nats://{address}")
    server = keep(start_server(tmp_path / "d/nats.conf"))
    await init("apply")
    keep(start_worker(tmp_path / "d/worker.toml"))

    added = await init("add", "clerk", "--tenant", "shop")
    assert "SIGHUP" in added.err
    reload(server)
    path = added.out.strip()
    async with tidegate.connect(path) as client:
        session = await client.session(FOR_PAYERS, session_id="s").open()
        assert not await session.check_tool_call("pay")
        await init("roles", "clerk", "payer", "--tenant", "shop")
        assert await session.check_tool_call("pay")

    old = find_profile(path)
    await init("rotate", "clerk", "--tenant", "shop")
    reload(server)
    with pytest.raises(tidegate.InvalidRequest, match="Authorization"):
        await verdict(old)

    async with tidegate.connect(path) as client:
        new = find_profile(path)
        assert await client.attach("s").check_tool_call("pay")
        await init("revoke", "clerk", "--tenant", "shop")
        with pytest.raises(tidegate.InvalidRequest, match="not listed"):  # before any reload
            await client.attach("s").check_tool_call("pay")
    await init("add", "clerk", "--tenant", "shop")
    reload(server)
    with pytest.raises(tidegate.InvalidRequest, match="Authorization"):
        await verdict(new)


@pytest.mark.parametrize("how", [[], ["--offline"]], ids=["online", "offline"])
async def test_a_revoked_name_that_is_added_again_inherits_no_session(cli, make_stack, how):
    stack = make_stack()
    async with (
        tidegate.connect(stack.agent) as agent,
        tidegate.connect(stack.profile("billing")) as billing,
    ):
        owned = await billing.session(ALLOW).open()
        shared = await agent.session(ALLOW, share_with=["billing"]).open()
        for words in (["revoke", "billing", *how], ["add", "billing"]):
            reloading = asyncio.create_task(reload_on_change(stack))
            await cli("init", *words, "--dir", stack.folder)
            await reloading
        assert await shared.check_tool_call("pay")
    async with tidegate.connect(stack.profile("billing")) as namesake:
        for session in (owned, shared):
            with pytest.raises(tidegate.InvalidRequest, match="revoked and added again"):
                await namesake.attach(session.id).check_tool_call("pay")
        fresh = await namesake.session(ALLOW).open()
        await cli("init", "roles", "billing", "payer", "--dir", stack.folder)
        assert await fresh.check_tool_call("pay")


async def reload_on_change(stack):
    """As `tidegate up` does."""
    while (stack.folder / RUN_LOCK).read_text() == users_digest(stack.folder):
        await asyncio.sleep(0.02)
    await asyncio.to_thread(stack.reload)


async def test_nkeys_work_over_mutual_tls(init, keep, address, certificate, tmp_path):
    cert, key = certificate("ours")
    tls = "--tls-ca", cert, "--tls-cert", cert, "--tls-key", key
    await init("--listen", address, "--auth", "nkey", *tls)
    folder = tmp_path / "d"
    assert (folder / "agent.nk").read_text().strip() not in (folder / "users.conf").read_text()
    server = keep(start_server(folder / "nats.conf"))
    await init("apply")
    keep(start_worker(folder / "worker.toml"))
    agent = find_profile(folder / "agent.toml")
    assert agent.url == f"tls://{address}"
    assert await verdict(agent) == "allow"
    assert not await may_publish(agent, "tidegate.v1.default.operator.admin")
    with pytest.raises(tidegate.InvalidRequest, match="certificate"):
        await verdict(replace(agent, tls_ca=str(certificate("theirs")[0])))

    server.kill()
    flags = "--tlsverify", "--tlscacert", cert, "--tlscert", cert, "--tlskey", key
    keep(start_server(folder / "nats.conf", *map(str, flags)))
    with pytest.raises(tidegate.TidegateError, match="cannot connect"):
        await verdict(agent)
    known = replace(agent, tls_cert=str(cert), tls_key=str(key))
    assert await may_publish(known, "tidegate.v1.default.agent.any")


async def test_a_profile_that_wants_tls_never_falls_back_to_plain_text(stack, certificate):
    agent = find_profile(stack.agent)
    for wanting in (
        {"url": agent.url.replace("nats:", "tls:")},
        {"tls_ca": str(certificate("ca")[0])},
    ):
        with pytest.raises(tidegate.InvalidRequest, match="secure connection"):
            await verdict(replace(agent, **wanting))


async def test_creds_files_work_on_a_server_in_operator_mode(init, keep, address, tmp_path):
    operator = keys.new_seed(nkeys.PREFIX_BYTE_OPERATOR)
    system, account, signer = (keys.new_seed(nkeys.PREFIX_BYTE_ACCOUNT) for _ in range(3))
    limits = dict.fromkeys(("subs", "conn", "data", "payload"), -1)
    storage = dict.fromkeys(("mem_storage", "disk_storage", "streams", "consumer"), -1)
    accounts = {
        keys.public_key(system): {"limits": limits},
        keys.public_key(account): {
            "limits": limits | storage,
            "signing_keys": [keys.public_key(signer)],
        },
    }
    preload = "\n".join(
        f'{key}: "{keys.sign_token(operator, key, key, claims | {"type": "account"})}"'
        for key, claims in accounts.items()
    )
    root = keys.sign_token(operator, keys.public_key(operator), "o", {"type": "operator"})
    (tmp_path / "cluster.conf").write_text(f"""
        listen: "{address}"
        jetstream {{ store_dir: "{tmp_path / "data"}" }}
        operator: "{root}"
        system_account: {keys.public_key(system)}
        resolver: MEMORY
        resolver_preload {{ {preload} }}
    """)
    keep(start_server(tmp_path / "cluster.conf"))
    (tmp_path / "signer.nk").write_text(signer)
    signing = "--signing-key", tmp_path / "signer.nk", "--account", keys.public_key(account)
    await init("--url", f"nats://{address}", "--auth", "creds", *signing)
    await init("apply")
    keep(start_worker(tmp_path / "d/worker.toml"))

    assert "account of its own" in (await init("add", "s", "--role", "feed-reader", code=2)).err
    agent = tmp_path / "d/agent.toml"
    assert not await may_publish(agent, "$JS.API.STREAM.LIST")
    async with serving(f"nats://{address}") as http:
        _, creds = basic(agent)
        logins = [("agent", creds), ("agent", creds.replace("\n", "")), ("operator", creds)]
        replies = [await http.post("/v1/sign-in", auth=login) for login in logins]
        assert [reply.status_code for reply in replies] == [200, 200, 401]
    async with tidegate.connect(agent) as client:
        session = await client.session(ALLOW).open()
        assert await session.check_tool_call("send")
        assert "nsc revocations add-user" in (await init("revoke", "agent")).err
        with pytest.raises(tidegate.InvalidRequest, match="not listed"):
            await session.check_tool_call("send")
    assert not (tmp_path / "d/agent.creds").exists()


async def test_running_it_again_keeps_credentials_comments_and_earlier_options(
    init, address, tmp_path
):
    await init("--url", f"nats://{address}")
    agent, settings = tmp_path / "d/agent.toml", tmp_path / "d/deployment.toml"
    before = agent.read_text()
    agent.unlink()
    edited = "\ufeff# ours\r\n" + settings.read_text().replace("\n", "\r\n")
    settings.write_bytes(edited.encode())
    await init()
    assert (agent.read_text(), settings.read_bytes()) == (before, edited.encode())


async def test_the_digest_key_outlasts_every_login(init, address, tmp_path):
    await init("--url", f"nats://{address}")
    first = find_profile(tmp_path / "d/worker.toml")
    await init("rotate", "worker")
    await init("--auth", "nkey")
    assert len(first.digest_key) == 64
    assert find_profile(tmp_path / "d/worker.toml").digest_key == first.digest_key
    assert not find_profile(tmp_path / "d/agent.toml").digest_key


async def test_a_file_is_not_taken_for_a_folder(init, tmp_path):
    (tmp_path / "d").touch()
    assert "is a file" in (await init(code=2)).err


async def test_a_change_that_cannot_reach_the_service_says_that_it_is_not_in_force(
    init, make_stack, cli
):
    stack = make_stack(workers=0)
    await asyncio.to_thread(stack.stop)
    ran = await cli("init", "revoke", "billing", "--dir", stack.folder, code=2)
    assert "not in force" in ran.err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["add", "a.b"], "letters, digits"),
        (["add", "../x"], "letters, digits"),
        (["add", "x", "--tenant", "*"], "letters, digits"),
        (["add", "worker"], "the workers"),
        (["add", "deployment"], "deployment.toml"),
        (["add", "Agent"], "share a name"),
        (["add", "agent"], "already exists"),
        (["add", "mine"], "in the way"),
        (["add", "x", "--role", "admin,approver"], "no comma"),
        (["roles", "agent"], "--none"),
        (["roles", "agent", "admin", "feed-reader"], "no other role"),
        (["--no-default-tenant"], "already has the default tenant"),
        (["revoke", "agnet"], "no principal 'agnet'"),
        (["--auth", "creds"], "signing key"),
        (["--url", "nats://me:secret@host"], "login"),
        (["--url", "http://host"], "nats://"),
        (["--tls-cert", "absent.pem", "--tls-key", "absent.key"], "absent.pem"),
        (["--auth", "nkey", "list"], "options go after"),
    ],
)
async def test_a_bad_request_is_explained_and_changes_nothing(
    init, address, tmp_path, words, cause
):
    await init("--url", f"nats://{address}")
    (tmp_path / "d/mine.toml").write_text("mine")
    before = {path: path.read_bytes() for path in (tmp_path / "d").iterdir()}
    assert cause in (await init(*words, code=2)).err
    assert {path: path.read_bytes() for path in (tmp_path / "d").iterdir()} == before
