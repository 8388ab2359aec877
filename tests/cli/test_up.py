import json
import re
import shlex
import shutil
import signal
import socket
import stat
import tomllib
from pathlib import Path

import httpx
import msgspec
import pytest
import typer

import tidegate
from tests.deploy.own_server import printed
from tests.deploy.plain import ALLOW, NO_SENDING, verdict
from tests.stacks import free_ports
from tidegate.bus.connection import AMPLE_PAYLOAD_BYTES
from tidegate.cli import COMMANDS, _build
from tidegate.client.admin import Admin
from tidegate.deploy.natsconf import MAX_PAYLOAD_BYTES, MAX_PENDING_BYTES
from tidegate.worker.settings import WorkerSettings


async def test_up_serves_keeps_its_data_and_follows_init(spawn, cli, tmp_path):
    folder, (port,) = tmp_path / "my stack", free_ports(1)
    up = spawn("up", "--dir", folder, "--port", port, "--workers", 1, "--gateway-port", 0)
    gateway, _, code = up.wait_for("^console: ").split()[1].partition("/#/sign-in/")
    async with httpx.AsyncClient(trust_env=False, timeout=60) as http:
        reply = await http.post(f"{gateway}/v1/sign-in", headers={"authorization": f"Link {code}"})
    assert reply.json()["principal"] == "operator"
    again = shlex.split(up.wait_for("For another").partition(": tidegate ")[2])
    assert (await cli(*again)).out.startswith(gateway)
    _, assignment = shlex.split(up.wait_for("^export TIDEGATE_PROFILE="))
    agent = Path(assignment.partition("=")[2])
    assert agent == folder / "agent.toml"
    assert len([line for line in up.output if line.startswith("ready")]) == 1
    async with tidegate.connect(agent) as client:
        await client.session(NO_SENDING, session_id="kept").open()
    assert "already running" in (await cli("up", "--dir", folder, "--port", 0, code=2)).err

    added = await cli("init", "add", "billing", "--dir", folder)
    await cli("init", "rotate", "worker", "--dir", folder)
    assert await verdict(added.out.strip()) == "allow"

    before = agent.read_text()
    up.send(signal.SIGINT)
    assert up.wait() == 0
    socket.create_server(("127.0.0.1", port)).close()  # the server has gone

    spawn("up", "--dir", folder, "--workers", 0, "--no-gateway")
    assert agent.read_text() == before
    with pytest.raises(tidegate.Unavailable):
        async with tidegate.connect(agent, timeout=0.2) as client:
            await client.attach("kept").check_tool_call("send")
    spawn("worker", "--profile", folder / "worker.toml")
    async with tidegate.connect(agent) as client:
        decisions = await client.attach("kept").check_tool_calls([("send", {}), ("read", {})])
    assert [decision.verdict for decision in decisions] == ["deny", "allow"]


def test_only_its_owner_can_read_a_stacks_files(stack):
    files = [path for path in stack.folder.iterdir() if path.is_file()]
    assert {stack.agent, stack.operator, stack.worker} < set(files)
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}


async def test_a_port_in_use_is_named(cli, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        ran = await cli("up", "--dir", tmp_path, "--port", port, code=2)
        assert f"port {port}" in ran.err
        ran = await cli("up", "--dir", tmp_path, "--port", 0, "--gateway-port", port, code=2)
    assert f"port {port}" in ran.err


async def test_up_leaves_another_servers_folder_alone(cli, tmp_path):
    await cli("init", "--dir", tmp_path, "--url", "tls://nats.invalid:4222")
    before = (tmp_path / "agent.toml").read_text()
    assert "another server" in (await cli("up", "--dir", tmp_path, "--port", 0, code=2)).err
    assert (tmp_path / "agent.toml").read_text() == before


async def test_the_server_carries_the_largest_message_however_it_is_escaped(stack):
    async with tidegate.connect(stack.profile("agent", "other"), timeout=60) as client:
        async with client.session(ALLOW) as session:
            message = await session.record("\0" * 4 * 2**20, role="user")
            assert await session.check_tool_call("send", {}, [message])
        async with tidegate.connect(stack.profile("operator", "other")) as operator:
            await Admin(operator).delete_session(session.id)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("memory = 5", "unknown field `memory`"), ("replicas = 9", "replicas"), ("a b", "line 1")],
)
async def test_a_workers_bad_setting_is_named(cli, stack, tmp_path, text, cause):
    (path := tmp_path / "settings.toml").write_text(text)
    ran = await cli("worker", "--profile", stack.worker, "--settings", path, code=2)
    assert cause in ran.err and "settings.toml" in ran.err


async def test_status_lists_the_workers_to_an_admin_alone(cli, stack):
    await verdict(stack.agent)
    status = (await cli("status", "--profile", stack.operator, "--json")).json
    assert {worker["pid"] for worker in status["workers"]} == {w.pid for w in stack.workers}
    assert status["sessions"] >= 1
    table = (await cli("status", "--profile", stack.operator)).out
    assert all(worker["id"] in table for worker in status["workers"])
    assert "admin" in (await cli("status", "--profile", stack.agent, code=2)).err


@pytest.mark.parametrize("options", [["--embedded"], []], ids=["embedded", "nats"])
async def test_the_demo_denies_the_laundered_send_and_allows_the_clean_one(cli, options):
    lines = (await cli("demo", *options)).out.splitlines()
    told = [(line.split()[0], lines[n - 1]) for n, line in enumerate(lines) if line[:14].isspace()]
    told = [(word, call) for word, call in told if word.isupper()]
    expected = [("DENY", "evil"), ("ALLOW", "team@"), ("ASK", "pay"), ("ALLOW", "approves")]
    expected += [("ALLOW", "refund 300"), ("DENY", "refund 300"), ("ALLOW", "refund 200")]
    expected += [] if options else [("DENY", "evil"), ("DENY", "refund 1 ")]
    assert [word for word, _ in told] == [word for word, _ in expected]
    assert all(part in call for (_, call), (_, part) in zip(told, expected, strict=True))


def test_the_manual_shows_every_setting_with_its_default():
    page = (Path(__file__).parents[2] / "docs/operations.md").read_text()
    shown = tomllib.loads(re.search(r"```toml\n(memory_bytes.*?)```", page, re.DOTALL)[1])
    assert shown == json.loads(msgspec.json.encode(WorkerSettings()))
    limits = f"max_payload: {MAX_PAYLOAD_BYTES}\nmax_pending: {MAX_PENDING_BYTES}\n"
    assert limits in printed("server.conf")
    assert AMPLE_PAYLOAD_BYTES == MAX_PAYLOAD_BYTES


def test_the_manual_lists_every_command():
    def names(command, path):
        yield path
        for name, inner in getattr(command, "commands", {}).items():
            yield from names(inner, f"{path} {name}".strip())

    page = (Path(__file__).parents[2] / "docs/cli.md").read_text()
    commands = list(names(typer.main.get_command(_build(list(COMMANDS))), ""))
    assert "init add" in commands
    assert [name for name in commands if f"`{name}" not in page] == []


async def test_a_copy_of_a_stopped_stacks_folder_is_a_backup(make_stack, tmp_path):
    first = make_stack()
    async with tidegate.connect(first.agent) as client:
        await client.session(NO_SENDING, session_id="kept").open()
    first.stop()
    assert [child.wait() for child in first.workers] == [0]
    shutil.copytree(first.folder, tmp_path / "restored")
    shutil.rmtree(first.folder)
    async with tidegate.connect(make_stack(folder=tmp_path / "restored").agent) as client:
        decisions = await client.attach("kept").check_tool_calls([("send", {}), ("read", {})])
    assert [decision.verdict for decision in decisions] == ["deny", "allow"]
