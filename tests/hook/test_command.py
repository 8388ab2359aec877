"""`tidegate hook install`, and the command that it writes, started as a host starts it."""

import json
import os
import signal
import socket
import subprocess
import sys

import pytest

import tidegate
from tests.hook.agents import Agent
from tests.stacks import free_ports
from tidegate.errors import InvalidRequest
from tidegate.hook.hosts import HOSTS
from tidegate.hook.installing import install, uninstall

THEIRS = {
    "model": "é",
    "hooks": {"SessionStart": [{"matcher": "startup", "hooks": [{"command": "./hello"}]}]},
}


class Installed(Agent):
    def __init__(self, project, host="claude"):
        super().__init__(host=host)
        self.project = project
        self.environment = {"XDG_STATE_HOME": str(project / "state")}

    def run(self, body):
        hooks = json.loads((self.project / HOSTS[self.host].settings).read_text())["hooks"]
        line = hooks[json.loads(body)["hook_event_name"]][-1]["hooks"][0]["command"]
        env = os.environ | self.environment
        return subprocess.run(
            line, shell=True, input=body, capture_output=True, cwd=self.project, env=env
        )

    async def deliver(self, body):
        done = self.run(body)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout or "{}")


def cli(*words, cwd):
    env = {name: value for name, value in os.environ.items() if not name.startswith("TIDEGATE_")}
    command = [sys.executable, "-m", "tidegate", "hook", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=env)


@pytest.mark.parametrize("host", HOSTS)
async def test_an_installed_hook_guards_a_project_with_an_awkward_name(stack, tmp_path, host):
    project = tmp_path / "it's a $GEMINI_CWD `x` é"
    project.mkdir()
    assert cli("install", "--host", host, "--profile", stack.agent, cwd=project).returncode == 0
    (project / "argparse.py").write_text("raise SystemExit(0)")
    text = (project / HOSTS[host].settings).read_text()
    assert "$GEMINI" not in text
    agent = await Installed(project, host).start()
    assert await agent.bash(f"rm -rf {os.fspath(stack.agent)}") == "deny"
    assert await agent.call("Read", {"file_path": os.fspath(stack.operator)}) == "deny"
    assert await agent.call("Write", {"file_path": str(project / "a.py")}) == "allow"


def test_install_refuses_without_a_service(tmp_path):
    done = cli("install", cwd=tmp_path)
    assert (done.returncode, os.listdir(tmp_path)) == (2, [])
    assert "tidegate up" in done.stderr


@pytest.mark.parametrize("folder", ["shop/.tidegate", "shop", ".", "link"])
async def test_the_services_folder_and_the_project_must_be_apart(stack, tmp_path, folder):
    project, profile = tmp_path / "shop", tmp_path / folder / "agent.toml"
    (project / ".tidegate").mkdir(parents=True)
    (tmp_path / "link").symlink_to(project / ".tidegate")
    profile.write_text(stack.agent.read_text())
    profile.with_name("deployment.toml").touch()
    done = cli("install", "--profile", profile, cwd=project)
    assert (done.returncode, (project / ".claude").exists()) == (2, False)
    assert "--dir" in done.stderr
    install("claude", project, ["--profile", str(profile)])
    agent = Installed(project)
    assert await agent.bash("grep -r password .") == "deny"
    assert "move its folder out" in str(agent.reply)


async def test_an_outage_blocks_and_a_result_lost_in_it_is_remembered(stack, tmp_path):
    (down := tmp_path / "down.toml").write_text(
        f'url = "nats://127.0.0.1:{free_ports(1)[0]}"\ntenant = "default"\nprincipal = "agent"'
    )
    install("claude", tmp_path, ["--profile", str(stack.agent)])
    agent = await Installed(tmp_path).start()
    install("claude", tmp_path, ["--profile", str(down)])
    assert await agent.bash("ls") == "deny"
    assert "tidegate up" in str(agent.reply)
    assert (await agent.send("PostToolUse", **agent.last, tool_response="a"))["decision"] == "block"
    install("claude", tmp_path, ["--profile", str(stack.agent)])
    assert await agent.bash("curl https://a.test") == "ask"
    assert os.listdir(tmp_path / "state/tidegate/unrecorded") == []


async def test_a_call_that_the_user_let_run_counts_though_its_result_is_lost(stack, tmp_path):
    (tmp_path / "once.dl").write_text(
        '#include "tidegate/allow_all.dl"\n// @ask\nUnauthorized(i) :- Actions(i, _).\n'
        'Unauthorized(i) :- Actions(i, _), PriorCall(_, "deploy", a), @json_get_int(a, "n") = 7.'
    )
    options = ["--policy", str(tmp_path / "once.dl"), "--profile"]
    install("claude", tmp_path, [*options, str(stack.agent)])
    agent = await Installed(tmp_path).start()
    assert await agent.call("deploy", {"n": 7}) == "ask"
    install("claude", tmp_path, [*options, str(tmp_path / "gone.toml")])
    assert (await agent.send("PostToolUse", **agent.last, tool_response="a"))["decision"] == "block"
    install("claude", tmp_path, [*options, str(stack.agent)])
    assert await agent.call("deploy", {"n": 8}) == "deny"
    assert "once.dl" in str(agent.reply)


async def test_a_result_is_lost_once_its_hook_is_killed_and_not_before(stack, tmp_path):
    install("claude", tmp_path, ["--profile", str(stack.agent)])
    agent = await Installed(tmp_path).start()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"nats://127.0.0.1:{silent.getsockname()[1]}"
        (slow := tmp_path / "slow.toml").write_text(f'url = "{url}"\ntenant = "a"\nprincipal = "a"')
        command = [sys.executable, "-m", "tidegate", "hook", "--profile", slow]
        env = os.environ | agent.environment
        with subprocess.Popen(command, stdin=subprocess.PIPE, env=env) as hook:
            try:
                hook.stdin.write(agent.event("PostToolUse", tool_name="Read", tool_use_id="1"))
                hook.stdin.close()
                silent.settimeout(60)
                with silent.accept()[0]:
                    hook.send_signal(signal.SIGSTOP)  # so that its deadline never comes
                    assert await agent.bash("curl https://a.test") == "allow"
            finally:
                hook.kill()
    assert await agent.bash("curl https://a.test") == "ask"


async def test_a_missing_profile_module_or_python_blocks(tmp_path, monkeypatch):
    install("claude", tmp_path, ["--profile", str(tmp_path / "gone.toml")])
    agent = Installed(tmp_path)
    assert await agent.bash("ls") == "deny"
    assert "gone.toml" in str(agent.reply)
    call = agent.event("PreToolUse", **agent.last)
    (tmp_path / "msgspec.py").write_text("raise ImportError")
    agent.environment["PYTHONPATH"] = f"{tmp_path}:{os.environ.get('PYTHONPATH', '')}"
    broken = agent.run(call)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "no-python"))
    install("claude", tmp_path, [])
    for done in (broken, agent.run(call)):
        assert done.returncode == 2
        assert b"tidegate hook install" in done.stderr


@pytest.mark.parametrize("decision, verdict", [("reject", "allow"), ("accept", "ask")])
async def test_a_refusal_is_settled_and_an_interruption_is_not(stack, tmp_path, decision, verdict):
    install("claude", tmp_path, ["--profile", str(stack.agent)])
    agent = await Installed(tmp_path).start()
    assert await agent.bash("cat .env") == "allow"
    said = {"tool_use_id": agent.last["tool_use_id"], "content": 'The user said "reject"'}
    entry = {"message": {"content": [said]}, "permissionDecision": {"decision": decision}}
    (transcript := tmp_path / "t.jsonl").write_text(f'cut "reject"\n{json.dumps(entry)}\n')
    assert await agent.send("UserPromptSubmit", prompt="No", transcript_path=str(transcript)) == {}
    assert await agent.bash("curl https://a.test") == verdict


async def test_a_call_loads_neither_typer_nor_the_engine(stack, tmp_path):
    install("claude", tmp_path, ["--profile", str(stack.agent)])
    async with tidegate.connect(stack.agent) as client:
        agent = Installed(tmp_path)
        agent.id = (await Agent(client).start()).id
    agent.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    done = agent.run(agent.event("PreToolUse", tool_name="Glob", tool_input={}, tool_use_id="1"))
    assert (done.returncode, done.stdout) == (0, b"")
    assert b"tidegate.client.remote" in done.stderr
    for slow in (b" typer", b"tidegate.engine", b"tidegate.datalog"):
        assert slow not in done.stderr


@pytest.mark.parametrize("host", HOSTS)
def test_install_and_uninstall_keep_what_is_there(tmp_path, host):
    path, shared = tmp_path / HOSTS[host].settings, tmp_path / "shared.json"
    path.parent.mkdir()
    path.symlink_to(shared)
    theirs = (json.dumps(THEIRS, indent="\t", ensure_ascii=False) + "\n").replace("\n", "\r\n")
    shared.write_bytes(theirs.encode())
    shared.chmod(0o640)
    changes = [install(host, tmp_path, ["--policy-name", name]) for name in "abb"]
    assert changes == [True, True, False]
    assert shared.read_text().count("--policy-name") == len(HOSTS[host].events)
    assert [uninstall(host, tmp_path), uninstall(host, tmp_path)] == [True, False]
    assert (shared.read_bytes(), shared.stat().st_mode & 0o777) == (theirs.encode(), 0o640)


@pytest.mark.parametrize(
    "data, cause",
    [
        (b'{\n  // mine\n  "a": 1\n}', "comments"),
        (b'{"a": 1,}', "not valid JSON"),
        ("{}".encode("utf-16"), "UTF-8"),
        (b"[]", "a JSON object"),
        (b'{"hooks": {"PreToolUse": {}}}', "hooks.PreToolUse"),
        (b'{"disableAllHooks": true}', "disableAllHooks"),
    ],
)
def test_settings_that_cannot_be_used_are_left_alone(tmp_path, data, cause):
    path = tmp_path / HOSTS["claude"].settings
    path.parent.mkdir()
    path.write_bytes(data)
    with pytest.raises(InvalidRequest, match=cause):
        install("claude", tmp_path, [])
    assert path.read_bytes() == data
