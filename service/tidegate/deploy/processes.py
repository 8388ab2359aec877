"""Child processes that announce when they serve, and never outlive their parent."""

import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from tidegate.errors import Unavailable

START_SECONDS = 60.0  # a cold import on a busy machine, or a large store being recovered
STOP_SECONDS = 20.0  # longer than a worker's drain
KEPT_LINES = 200  # enough output to explain a failure

# Debian puts the server here, which is not on an ordinary user's PATH.
SYSTEM_FOLDERS = ("/usr/local/sbin", "/usr/sbin")
INSTALL_HELP = (
    "nats-server is not installed, or not on PATH. Install it with "
    "`sudo apt-get install nats-server` (Debian, Ubuntu), `sudo dnf install nats-server` (Fedora) "
    "or `brew install nats-server` (macOS). `tidegate demo --embedded` needs no server."
)

Echo = Callable[[str], None]


class Child:
    """A running program, ready once it prints a line that matches `ready`.

    `output` holds the last lines of its stdout and stderr.
    """

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        ready: str,
        env: Mapping[str, str] | None = None,
        echo: Echo | None = None,
    ) -> None:
        self.name = name
        self.output: deque[str] = deque(maxlen=KEPT_LINES)
        self._changed = threading.Condition()
        self._ready = re.compile(ready)
        self._served = self._closed = False
        # In a session of its own, so that Ctrl-C reaches only the parent, which stops in order.
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=env,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
        self.pid = self._process.pid
        # However the parent dies, this pipe closes. Linux's parent-death signal would not do: it
        # fires when the *thread* that started the child ends.
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", f"read -r line || kill -9 {self.pid}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read, args=(echo,), daemon=True)
        self._reader.start()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def wait_ready(self) -> None:
        self._wait(lambda: self._served, "start")

    def wait_for(self, pattern: str) -> str:
        """The latest line of `output` that matches, waiting for one if need be."""

        def matches() -> list[str]:
            return [line for line in self.output if re.search(pattern, line)]

        with self._changed:
            self._wait(matches, f"print {pattern!r}")
            return matches()[-1]

    def forget_output(self) -> None:
        with self._changed:
            self.output.clear()

    def send(self, number: signal.Signals) -> None:
        self._process.send_signal(number)

    def kill(self) -> None:
        self.send(signal.SIGKILL)
        self.wait()

    def wait(self) -> int:
        """Its exit code. It is killed if it has not ended within `STOP_SECONDS`."""
        self._reader.join(STOP_SECONDS)
        self._process.kill()
        return self._process.wait()

    def _wait(self, happened: Callable[[], object], what: str) -> None:
        with self._changed:
            self._changed.wait_for(lambda: happened() or self._closed, START_SECONDS)
            if not happened():
                why = "" if self._closed else f" within {START_SECONDS:g} s"
                last = "".join(f"\n  {line}" for line in list(self.output)[-12:])
                raise Unavailable(f"{self.name} did not {what}{why}:{last}")

    def _read(self, echo: Echo | None) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in map(str.rstrip, lines):
                with self._changed:
                    self.output.append(line)
                    self._served = self._served or bool(self._ready.search(line))
                    self._changed.notify_all()
                if echo is not None:
                    with suppress(OSError):  # or a closed stderr would leave the child blocked
                        echo(line)
        self._process.wait()
        self._watchdog.communicate(b"\n")  # stand it down: the id may soon be another process's
        with self._changed:
            self._closed = True
            self._changed.notify_all()


def find_nats_server() -> str:
    folders = os.pathsep.join([*os.get_exec_path(), *SYSTEM_FOLDERS])
    found = shutil.which("nats-server", path=folders)
    if found is None:
        raise Unavailable(INSTALL_HELP)
    return found


def start_server(config: Path, *options: str) -> Child:
    command = [find_nats_server(), "--config", str(config), *options]
    return Child("nats-server", command, ready="Server is ready")


def start_worker(
    profile: Path, *options: str, env: Mapping[str, str] | None = None, echo: Echo | None = None
) -> Child:
    return start_command("worker", "--profile", str(profile), *options, env=env, echo=echo)


def start_command(*words: str, env: Mapping[str, str] | None, echo: Echo | None) -> Child:
    # -P, or a `tidegate` folder in the current directory would be imported instead.
    command = [sys.executable, "-P", "-m", "tidegate", *words]
    return Child(f"the {words[0]}", command, "^ready", env, echo)
