"""A local service with what only tests need: more tenants, a cluster, and ways to break it."""

import asyncio
import itertools
import json
import re
import secrets
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from tidegate.bus.profile import find_profile
from tidegate.deploy import natsconf
from tidegate.deploy.deployment import profile_path
from tidegate.deploy.files import write_private
from tidegate.deploy.local import LOOPBACK, Stack, free_port
from tidegate.deploy.processes import find_nats_server, start_server
from tidegate.deploy.settings import DEFAULT_TENANT, FILE_NAME, LOG_STREAMS, read_settings
from tidegate.wire import subjects
from tidegate.worker.storage.jetstream import open_storage
from tidegate.worker.storage.registry import prepare


class Rig(Stack):
    """`tenants` are the principals of a new folder, and `env` is added to the workers'.

    The tenant "other" has one log stream, as one from the first release has.
    `deployment` overrides its settings, and `edits` replaces text in the servers' configuration.
    """

    def __init__(
        self, folder, *, nodes=1, tenants=None, env=None, deployment=None, edits=None, **options
    ):
        super().__init__(folder, **options)
        self.servers = [None] * nodes
        self._tenants = None if (folder / FILE_NAME).exists() else tenants
        self._deployment, self._edits = deployment or {}, edits or {}
        self._env |= env or {}

    @property
    def server(self):
        return self.servers[0]

    def profile(self, principal, tenant=DEFAULT_TENANT):
        return profile_path(self.folder, principal, tenant)

    def start(self):
        return self.__enter__()

    def stop(self):
        self.__exit__()

    def kill(self):
        self._held.close()

    def restart_server(self, node=0):
        """Kill a server if it still runs, and start it again on the same port and data."""
        self.servers[node].kill()
        self._launch(node).wait_ready()

    def _configure(self):
        deployment, nodes = super()._configure(), len(self.servers)
        if nodes > 1:
            self._ports = free_ports(2 * nodes)
            url = ",".join(f"nats://{LOOPBACK}:{port}" for port in self._ports[:nodes])
            deployment = replace(deployment, url=url, replicas=nodes)
        return replace(deployment, tenants=self._tenants or deployment.tenants, **self._deployment)

    def _start_server(self):
        self._configs = [self.folder / natsconf.SERVER_FILE]
        if (nodes := len(self.servers)) > 1:
            self._configs = [self.folder / f"node-{node}.conf" for node in range(nodes)]
            deployment, password = read_settings(self.folder), secrets.token_hex(24)
            for node, config in enumerate(self._configs):
                listen = f"{LOOPBACK}:{self._ports[node]}"
                own = replace(deployment, listen=listen, store=f"data-{node}")
                routes = _cluster_config(node, self._ports[nodes:], password)
                write_private(config, natsconf.server_config(self.folder, own) + routes)
        for config, (old, new) in itertools.product(self._configs, self._edits.items()):
            write_private(config, config.read_text().replace(old, new))
        for server in [self._launch(node) for node in range(nodes)]:
            server.wait_ready()
        if "other" in (self._tenants or ()):
            with ThreadPoolExecutor(1) as thread:
                thread.submit(asyncio.run, self._create_other()).result()

    async def _create_other(self):
        settings = read_settings(self.folder)
        async with open_storage(find_profile(self.worker), "test") as storage:
            await prepare(storage, settings.replicas, "other", max_bytes=settings.stream_bytes)

    def _launch(self, node):
        server = self.servers[node] = start_server(self._configs[node])
        self._held.callback(server.kill)
        return server


def _cluster_config(node, ports, password):
    others = [f"nats://route:{password}@{LOOPBACK}:{port}" for port in ports if port != ports[node]]
    return f"""
        server_name: "node-{node}"
        cluster {{
          name: "tidegate"
          listen: "{LOOPBACK}:{ports[node]}"
          authorization {{ user: "route", password: "{password}" }}
          routes: {json.dumps(others)}
        }}
    """


def log_of(session):
    """The stream and the subject of one of the default tenant's sessions."""
    part = subjects.part_for(subjects.parts(DEFAULT_TENANT, LOG_STREAMS), session)
    return subjects.log_stream(part), subjects.log(part, session)


def pause(child):
    child.send(signal.SIGSTOP)


def resume(child):
    child.send(signal.SIGCONT)


def drain(child):
    """Ask a child to finish its work and end, and return its exit code."""
    child.send(signal.SIGTERM)
    return child.wait()


def free_ports(count):
    ports = set()
    while len(ports) < count:
        ports.add(free_port())
    return list(ports)


def nats_server_version():
    said = subprocess.run([find_nats_server(), "--version"], capture_output=True, text=True)
    return tuple(map(int, re.findall(r"\d+", said.stdout)[:3]))
