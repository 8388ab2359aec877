"""compose.yaml, with no Docker engine: its commands run as plain processes."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.deploy.plain import verdict
from tests.stacks import free_ports
from tidegate.deploy.processes import Child, find_nats_server

ROOT = Path(__file__).parents[2]


def with_defaults(text):
    while (plainer := re.sub(r"\$\{\w+:-([^${}]*)\}", r"\1", text)) != text:
        text = plainer
    return text


def test_docker_compose_accepts_it_and_publishes_only_on_loopback():
    command = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    if not shutil.which(command[0]) or subprocess.run([*command, "version"]).returncode:
        pytest.skip("needs Docker Compose")
    config = subprocess.check_output([*command, "config", "--format", "json"], cwd=ROOT)
    services = json.loads(config)["services"].values()
    assert [port["host_ip"] for s in services for port in s.get("ports", ())] == ["127.0.0.1"] * 2


async def test_its_commands_make_a_working_service(cli, keep, spawn, tmp_path, monkeypatch):
    text = with_defaults((ROOT / "compose.yaml").read_text())
    assert yaml.safe_load(text)["services"]["nats"]["ports"] == ["127.0.0.1:4222:4222"]
    assert yaml.safe_load(text)["services"]["gateway"]["ports"] == ["127.0.0.1:8422:8422"]
    ports = dict(zip(("4222", "9464", "8422"), free_ports(3), strict=True))
    text = re.sub("|".join(ports), lambda found: str(ports[found[0]]), text)
    text = re.sub(r"/(config|data|state)\b", lambda found: f"{tmp_path}{found[0]}", text)
    text = text.replace("0.0.0.0", "127.0.0.1").replace("//nats:", "//127.0.0.1:")
    init, nats, roles, worker, gateway = yaml.safe_load(text)["services"].values()

    async def run(service, *words):
        with monkeypatch.context() as patch:
            for name, value in service["environment"].items():
                patch.setenv(name, value)
            await cli(*service.get("entrypoint", [])[1:], *service.get("command", []), *words)

    await run(init)
    (tmp_path / "data").mkdir()
    monkeypatch.setenv("PATH", f"{Path(find_nats_server()).parent}:{os.environ['PATH']}")
    serve = [word.replace("$$", "$") for word in nats["entrypoint"]]
    server = keep(Child("nats", serve, "Server is ready"))
    await run(roles)
    await run(init, "list")
    replica = spawn(*worker["command"], env=os.environ | worker["environment"])
    assert await verdict(tmp_path / "config/agent.toml") == "allow"
    assert (tmp_path / "data/jetstream").is_dir()
    spawn(*gateway["command"], env=os.environ | gateway["environment"])
    url = f"http://127.0.0.1:{ports['8422']}"
    assert url in (await cli("link", url, "--profile", tmp_path / "config/operator.toml")).out

    health = [sys.executable, *worker["healthcheck"]["test"][2:]]
    assert subprocess.run(health).returncode == 0
    server.kill()
    assert any(subprocess.run(health).returncode for _ in range(200))
    assert replica.alive

    (tmp_path / "config").rename(tmp_path / "lost")
    (tmp_path / "data").rename(tmp_path / "unmounted")  # as it is for `init`
    await run(init)
    (tmp_path / "unmounted").rename(tmp_path / "data")
    refused = subprocess.run(serve, capture_output=True, text=True, timeout=60)
    assert refused.returncode == 1 and "another key" in refused.stdout
    shutil.rmtree(tmp_path / "config")
    (tmp_path / "lost").rename(tmp_path / "config")
    keep(Child("nats", serve, "Server is ready"))
    assert await verdict(tmp_path / "config/agent.toml") == "allow"
