"""A frozen worker or server keeps its connections open, and must be passed over all the same."""

import asyncio

import pytest

import tidegate
from tests.stacks import pause
from tests.worker.support import ALLOW, TAINT, secret, storage_of, verdict
from tidegate.bus.connection import open_bus
from tidegate.bus.profile import Profile
from tidegate.client.admin import Admin
from tidegate.deploy.local import free_port
from tidegate.deploy.processes import start_server
from tidegate.wire import subjects


async def test_no_request_of_an_operator_goes_to_a_frozen_worker(make_stack, monkeypatch):
    async def one_try(self, attempt, patience):
        return await attempt(30)

    monkeypatch.setattr(Admin, "_retry", one_try)
    stack = make_stack(workers=2)
    pause(stack.workers[0])
    async with tidegate.connect(stack.operator) as operator:
        admin = Admin(operator)
        await admin.push("p", ALLOW)
        for _ in range(30):
            assert list((await admin.policies()).named) == ["p"]


@pytest.mark.parametrize("unsent", [0, 30_000_000], ids=["idle", "with a full socket"])
async def test_a_connection_leaves_a_paused_server_and_tries_it_last(tmp_path, unsent):
    servers = {}
    try:
        for _ in range(2):
            port = free_port()
            (config := tmp_path / f"{port}.conf").write_text(f'listen: "127.0.0.1:{port}"')
            servers[port] = start_server(config)
            servers[port].wait_ready()
        urls = ",".join(f"nats://127.0.0.1:{port}" for port in servers)
        bus = await open_bus(Profile(url=urls), "_INBOX.test", "test")
        paused, moved, tried = bus.connected_url.port, asyncio.Event(), []
        connect, bus.on_reconnect = bus._connect_to_server, moved.set
        bus._connect_to_server = lambda server: tried.append(server.uri.port) or connect(server)
        pause(servers[paused])
        for _ in range(unsent // 500_000):
            bus.post(b"nowhere", bytes(500_000))
        await asyncio.wait_for(moved.wait(), 60)
        assert tried == [port for port in servers if port != paused]
        await bus.round_trip()
        await bus.shut()
    finally:
        for server in servers.values():
            server.kill()


async def test_checks_are_answered_within_their_deadline_while_a_follower_is_paused(make_stack):
    stack = make_stack(nodes=3, workers=2, deployment={"log_streams": 1})
    async with storage_of(stack) as storage:
        streams = subjects.log_stream("default"), subjects.STATE_STREAM
        leaders = [(await storage.js.stream_info(name)).cluster.leader for name in streams]
    follower = next(node for node in range(3) if f"node-{node}" not in leaders)
    port = int(stack.url.split(",")[follower].rpartition(":")[2])
    while True:  # a client picks its server at random
        async with tidegate.connect(stack.agent) as client:
            session = await client.session(TAINT).open()
            if client.transport.bus.connected_url.port == port:
                await secret(session)
                pause(stack.servers[follower])
                assert await verdict(session) == "deny"
                return
