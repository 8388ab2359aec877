"""The command line where Unix's modules, functions and signals are absent, as on Windows."""

import os
import subprocess
import sys

import pytest

import tidegate
from tests.worker.support import TAINT
from tidegate.cli import COMMANDS

# The standard library picks its own parts by the platform, so it is loaded first.
PROGRAM = """
import asyncio, os, shutil, signal, socket, subprocess, sys, tempfile, concurrent.futures.thread

for name in "fcntl grp pwd resource termios tty pty syslog readline uvloop".split():
    sys.modules[name] = None
for name in set(dir(signal)) - {"SIGINT", "SIGTERM", "SIGABRT", "SIGFPE", "SIGILL", "SIGSEGV"}:
    if name.startswith("SIG") and "_" not in name or name in ("alarm", "pause", "setitimer"):
        delattr(signal, name)
for name in "fork register_at_fork getuid geteuid killpg setsid fchmod chown O_NONBLOCK".split():
    delattr(os, name)
del asyncio.SelectorEventLoop.add_signal_handler
shutil._rmtree_impl = shutil._rmtree_unsafe  # as it picks on Windows; the other needs O_NONBLOCK

from tidegate.cli import main

main()
"""


def run(*words, profile=None, cwd=None):
    env = os.environ | ({"TIDEGATE_PROFILE": str(profile)} if profile else {})
    command = [sys.executable, "-c", PROGRAM, *map(str, words)]
    return subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, input="")


def test_help_lists_every_command():
    ran = run("--help")
    assert ran.returncode == 0, ran.stderr
    assert all(name in ran.stdout for name in COMMANDS)


@pytest.mark.parametrize("words", ["up --port 0", "init", "init add bot", "init apply", "demo"])
def test_what_needs_a_unix_says_so_and_writes_nothing(tmp_path, words):
    ran = run(*words.split(), cwd=tmp_path)
    assert ran.returncode == 2
    assert "needs a Unix" in ran.stderr and "Traceback" not in ran.stderr
    assert not list(tmp_path.iterdir())


def test_the_client_commands_work(stack, tmp_path, monkeypatch):
    monkeypatch.setenv("TIDEGATE_PROFILE", str(stack.agent))
    with tidegate.session(TAINT) as session:
        decision = tidegate.check_tool_call("send", {"key": "k"})
    (policy := tmp_path / "taint.dl").write_text(TAINT)
    server = [sys.executable, "-c", "import sys; sys.stdin.read()"]
    for words in (
        ["status"],
        ["policy", "check", policy],
        ["sessions", "show", session.id, "--html", tmp_path / "page.html"],
        ["explain", decision.id],
        ["replay", session.id],
        ["approvals", "list"],
        ["demo", "--embedded"],
        ["mcp-proxy", "--policy", policy, "--", *server],
    ):
        ran = run(*words, profile=stack.profile("operator"))
        assert ran.returncode == 0, (words, ran.stderr)
