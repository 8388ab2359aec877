"""A coding agent's hook: as a command, and over HTTP early and late in a conversation."""

import argparse
import json
import subprocess
import sys
import tempfile
from itertools import count
from pathlib import Path

import httpx

from benchmarks.timing import Row, Timing, report, sample, side_by_side
from tidegate.bus.profile import find_profile
from tidegate.deploy.local import Stack
from tidegate.deploy.settings import login_name
from tidegate.hook.hosts import HOSTS
from tidegate.hook.installing import install

COMMANDS = ("git diff src/m{}.py", "pytest -q tests/test_{}.py", "curl -s https://docs.test/{}")

_numbers = count()


def call(session: str) -> dict:
    n = next(_numbers)
    return {
        "hook_event_name": "PreToolUse",
        "session_id": session,
        "cwd": "/home/me/shop",
        "tool_name": "Bash",
        "tool_input": {"command": COMMANDS[n % len(COMMANDS)].format(n)},
        "tool_use_id": str(n),
    }


def start(session: str) -> dict:
    return {"hook_event_name": "SessionStart", "session_id": session, "source": "startup"}


def as_command(stack: Stack, project: Path, rounds: int) -> Row:
    install("claude", project, ["--profile", str(stack.agent)])
    hooks = json.loads((project / HOSTS["claude"].settings).read_text())["hooks"]
    line = hooks["PreToolUse"][0]["hooks"][0]["command"]

    def send(event: dict) -> None:
        assert not subprocess.check_output(line, shell=True, input=json.dumps(event).encode())

    def bare() -> None:
        subprocess.check_output([sys.executable, "-c", "import nats"])

    send(start("command"))
    ours, base = side_by_side(
        [lambda: sample(lambda: send(call("command")), 3), lambda: sample(bare, 3)], rounds
    )
    ratio = ours.median / base.median
    figure = f"{ours}; `import nats` {base}: {ratio:.2f}×"
    return Row("Hook", "A call, as a command", figure, "at most 2×", ratio <= 2)


def over_http(http: httpx.Client, steps: int) -> Row:
    def send(event: dict) -> None:
        assert http.post("/v1/hook/claude", json=event).json() == {}

    def step() -> float:
        event = call(f"http{steps}")
        (seconds,) = sample(lambda: send(event), 1)
        send(event | {"hook_event_name": "PostToolUse", "tool_response": "A line. " * 100})
        return seconds

    send(start(f"http{steps}"))
    taken = Timing.of([step() for _ in range(steps + 50)][steps:])
    measure = f"A call over HTTP, after {steps:,} others"
    return Row("Hook", measure, str(taken), "under 5 ms", taken.median < 0.005)


def run(quick: bool) -> list[Row]:
    with tempfile.TemporaryDirectory() as at, Stack(Path(at) / "service", workers=1) as stack:
        rows = [as_command(stack, Path(at), 3 if quick else 20)]
        me = find_profile(stack.agent)
        login = login_name(me.tenant, me.principal), me.password
        with httpx.Client(base_url=stack.add_gateway(), auth=login, trust_env=False) as http:
            return rows + [over_http(http, steps) for steps in (20, 1_000 if quick else 10_000)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hook", description=__doc__)
    parser.add_argument("--quick", action="store_true")
    report(run(parser.parse_args().quick))
