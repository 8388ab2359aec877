"""What is acknowledged is on the disk, wherever the server can see to that."""

import json
import re
import secrets
import urllib.request

import pytest

import tidegate
from tests.deploy.own_server import printed
from tests.stacks import free_ports, nats_server_version
from tests.worker.support import storage_of
from tidegate.deploy.processes import start_server
from tidegate.worker.storage.jetstream import log_settings


def syncs(keep, config):
    """Whether a server that is started on this file says that it syncs each append."""
    (port,) = free_ports(1)
    keep(start_server(config, "--addr", "127.0.0.1", "--http_port", str(port)))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/jsz") as page:
        return json.load(page)["config"].get("sync_always", False)


@pytest.mark.parametrize("line", ["", "sync_always = true\n", "sync_always = false\n"])
async def test_the_server_syncs_unless_it_cannot_or_is_told_not_to(cli, keep, tmp_path, line):
    await cli("init", "--dir", tmp_path, "--listen", f"127.0.0.1:{free_ports(1)[0]}")
    settings = tmp_path / "deployment.toml"
    settings.write_text(line + settings.read_text())
    await cli("init", "--dir", tmp_path)
    wanted, able = "false" not in line, nats_server_version() >= (2, 10)
    assert syncs(keep, tmp_path / "nats.conf") == (wanted and able)
    said = (await cli("init", "apply", "--dir", tmp_path)).err
    assert ("for development only" in said) == (wanted and not able)
    assert "restart" not in said
    assert (tmp_path / "data/jetstream").is_dir()


async def test_an_older_folder_moves_to_syncing_and_asks_for_a_restart(cli, keep, tmp_path):
    await cli("init", "--dir", tmp_path, "--listen", f"127.0.0.1:{free_ports(1)[0]}")
    assert "sync" not in (tmp_path / "deployment.toml").read_text()  # as 0.1.0 left it
    config = tmp_path / "nats.conf"
    config.write_text(re.sub(r".*sync_interval.*\n", "", config.read_text()))
    server = keep(start_server(config))
    assert "restart nats-server" in (await cli("init", "apply", "--dir", tmp_path)).err
    server.kill()
    assert syncs(keep, config) == (nats_server_version() >= (2, 10))


def test_the_cluster_snippet_syncs(keep, tmp_path):
    if nats_server_version() < (2, 10):
        pytest.skip("the nats-server on PATH is too old for a cluster")
    snippet = "JETSTREAM_KEY: k1\n" + printed("server.conf")
    (tmp_path / "readers.conf").touch()
    (tmp_path / "users.conf").write_text("users: [{user: a, password: b}]")
    own = f"listen: 127.0.0.1:{free_ports(1)[0]}\nstore_dir: {json.dumps(str(tmp_path))}\n"
    (tmp_path / "node.conf").write_text(own + snippet)
    assert syncs(keep, tmp_path / "node.conf")


def test_up_says_as_it_starts_that_a_server_which_cannot_sync_is_for_development(spawn, tmp_path):
    up = spawn("up", "--dir", tmp_path, "--port", 0, "--workers", 0, "--no-gateway")
    said = any("for development only" in line for line in up.output)
    assert said == (nats_server_version() < (2, 10))


@pytest.mark.parametrize(("key", "value"), [("deny_purge", True), ("persist_mode", "async")])
async def test_a_stream_that_cannot_erase_or_acks_early_is_refused(stack, key, value):
    if key == "persist_mode" and nats_server_version() < (2, 12):
        pytest.skip("the nats-server on PATH has no such setting")
    wanted = log_settings(secrets.token_hex(4))
    async with storage_of(stack) as storage:
        await storage.js.add_stream(**wanted, **{key: value})
        with pytest.raises(tidegate.InvalidRequest, match=f"has {key}"):
            await storage.ensure(wanted, 1, create=True)
        await storage.js.delete_stream(wanted["name"])
