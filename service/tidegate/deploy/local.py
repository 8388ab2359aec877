"""A whole service on loopback, as child processes: what `tidegate up` and the demo run."""

import asyncio
import os
import re
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from tidegate.deploy.deployment import (
    editing,
    profile_path,
    publish_roles,
    users_digest,
    worker_profile,
    write_files,
)
from tidegate.deploy.files import locked, require_unix, write_toml
from tidegate.deploy.natsconf import SERVER_FILE
from tidegate.deploy.processes import (
    Child,
    Echo,
    find_nats_server,
    start_command,
    start_server,
    start_worker,
)
from tidegate.deploy.settings import WORKER, Deployment, first_principals, read_settings
from tidegate.errors import InvalidRequest, Unavailable
from tidegate.worker.settings import WorkerSettings

LOOPBACK = "127.0.0.1"
RUN_LOCK = ".run.lock"  # held while a stack runs; it holds the digest of the users that it loaded
RELOAD_SECONDS = 10.0  # for `tidegate up` to notice new users, on a busy machine
WORKER_SETTINGS = ".workers.toml"

_LOCAL_URL = re.compile(r"((nats|tls)://)?(?P<host>127\.0\.0\.1|localhost)(:\d+)?")


class Stack:
    """One nats-server and its workers, for use in `with`. Its methods block.

    `port` 0 picks a free one, and None prefers the folder's last. `workers` lists every worker
    started, the dead ones too. `echo` is given each line that they print.
    """

    server: Child
    url: str
    notices: list[str]  # for the operator

    def __init__(
        self,
        folder: Path,
        *,
        workers: int = 2,
        port: int | None = 0,
        settings: WorkerSettings | None = None,
        echo: Echo | None = None,
    ) -> None:
        self.folder = folder.absolute()
        self.agent = profile_path(self.folder, "agent")
        self.operator = profile_path(self.folder, "operator")
        self.worker = profile_path(self.folder, WORKER)
        self.workers: list[Child] = []
        self.gateways: list[Child] = []
        # What configures this process, or a client in this shell, must not configure its workers.
        self._env = {k: v for k, v in os.environ.items() if not k.startswith("TIDEGATE_")}
        self._first_workers = workers
        self._port = port
        self._settings = settings or WorkerSettings()
        self._echo = echo
        self._held = ExitStack()

    def __enter__(self) -> Self:
        require_unix()
        find_nats_server()
        try:
            with editing(self.folder):
                busy = f"a stack is already running in {self.folder}"
                self._held.enter_context(locked(self.folder / RUN_LOCK, busy))
                deployment = self._configure()
                self.url = deployment.url
                write_files(self.folder, deployment)
                (self.folder / RUN_LOCK).write_text(users_digest(self.folder))
                self._start_server()
                with ThreadPoolExecutor(1) as thread:  # the caller's may be running a loop
                    publishing = thread.submit(asyncio.run, publish_roles(self.folder, deployment))
                    self.notices = publishing.result()
            write_toml(self.folder / WORKER_SETTINGS, self._settings)
            for worker in [self._spawn() for _ in range(self._first_workers)]:
                worker.wait_ready()
        except BaseException:
            self._held.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        """Drain the gateways and the workers, and then stop the server."""
        with self._held:
            for children in (self.gateways, self.workers, [self.server]):
                for child in children:
                    child.send(signal.SIGTERM)
                for child in children:
                    child.wait()

    def add_worker(self) -> Child:
        """Start one more worker, and return once it serves."""
        worker = self._spawn()
        worker.wait_ready()
        return worker

    def add_gateway(self, port: int = 0) -> str:
        """Start a gateway on loopback, and return its URL once it serves."""
        server = "--nats-url", self.url, "--nats-ca", worker_profile(self.folder).tls_ca
        gateway = start_command(
            "gateway", *server, "--port", str(port), env=self._env, echo=self._echo
        )
        self._held.callback(gateway.kill)
        self.gateways.append(gateway)
        return gateway.wait_for("^ready").split()[-1]

    def reload(self) -> None:
        """Have the server read its users again. Raises if it cannot."""
        digest = users_digest(self.folder)
        for _ in range(2):  # the reload that adds an account leaves its imports dead
            self.server.forget_output()
            self.server.send(signal.SIGHUP)
            said = self.server.wait_for("(Reloaded|Failed to reload) server configuration")
            if "Failed" in said:
                raise InvalidRequest(said)
        (self.folder / RUN_LOCK).write_text(digest)

    def _configure(self) -> Deployment:
        """The folder's settings, or those of a new folder, on a port that is free."""
        old = read_settings(self.folder, Deployment(LOOPBACK, tenants=first_principals()))
        local = _LOCAL_URL.fullmatch(old.url.split(",")[0])
        host, _, last = old.listen.rpartition(":")
        if not local or host != LOOPBACK or old.worker_url or old.auth == "creds":
            raise InvalidRequest(f"{self.folder} configures another server: name another --dir")
        port = free_port(int(last)) or free_port() if self._port is None else free_port(self._port)
        if not port:
            raise InvalidRequest(f"cannot listen on port {self._port}: name another --port")
        url = f"{'tls' if old.tls_cert else 'nats'}://{local['host']}:{port}"
        return replace(old, url=url, listen=f"{LOOPBACK}:{port}", replicas=1)

    def _start_server(self) -> None:
        self.server = start_server(self.folder / SERVER_FILE)
        self._held.callback(self.server.kill)
        self.server.wait_ready()

    def _spawn(self) -> Child:
        settings = str(self.folder / WORKER_SETTINGS)
        worker = start_worker(self.worker, "--settings", settings, env=self._env, echo=self._echo)
        self._held.callback(worker.kill)
        self.workers.append(worker)
        return worker


def wait_for_reload(folder: Path) -> bool:
    """Wait until the `tidegate up` in this folder has loaded its users. False if none does."""
    try:
        with locked(folder / RUN_LOCK, busy="running"):
            return False
    except Unavailable:
        deadline = time.monotonic() + RELOAD_SECONDS
    while (folder / RUN_LOCK).read_text() != users_digest(folder):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def free_port(wanted: int = 0) -> int:
    """The loopback port `wanted`, or by default any, if it is free now. Otherwise 0."""
    try:
        with socket.create_server((LOOPBACK, wanted)) as listener:
            return int(listener.getsockname()[1])
    except OSError:
        return 0
