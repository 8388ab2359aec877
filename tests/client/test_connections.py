"""Making a connection, keeping it, and handing it down."""

import asyncio
import json
import os
import socket
import struct
import subprocess
import sys

import pytest

import tidegate
from tests.stacks import pause, resume
from tests.worker.support import TAINT, eventually
from tidegate.bus.connection import LONGEST_SILENCE_SECONDS, open_bus
from tidegate.bus.profile import Profile, find_profile
from tidegate.client.transport import DEADLINE_SECONDS
from tidegate.deploy.processes import start_worker
from tidegate.worker import app
from tidegate.worker.intake.parsing import MAX_STRUCTURE_BYTES, read_requests

FORKING = """
import gc, os, signal, sys, tidegate

with tidegate.session(sys.argv[1]):
    assert tidegate.check_tool_call("send", {"key": "k"})
    if not os.fork():
        signal.alarm(30)
        tidegate.record("text", result_of=("secret", {"key": "k"}))
        gc.collect()
        os._exit(0)
    print(os.wait()[1], tidegate.check_tool_call("send", {"key": "k"}).verdict)
"""


def test_a_forked_child_goes_on_with_its_parents_session(stack):
    env = os.environ | {"TIDEGATE_PROFILE": str(stack.agent)}
    told = subprocess.check_output([sys.executable, "-c", FORKING, TAINT], env=env, text=True)
    assert told == "0 deny\n"


async def test_a_connection_outlasts_more_tries_than_nats_py_would_make(make_stack):
    stack = make_stack(workers=0)
    bus = await open_bus(find_profile(stack.agent), "_INBOX.default.agent", "test")
    bus.options["reconnect_time_wait"] = 0.001
    stack.server.kill()
    await eventually(lambda: asyncio.sleep(0, any(s.reconnects > 70 for s in bus._server_pool)))
    await asyncio.to_thread(stack.restart_server)
    await eventually(lambda: asyncio.sleep(0, bus.is_connected))
    await bus.shut()


async def test_an_only_server_that_falls_silent_is_left_within_a_calls_deadline(make_stack):
    stack = make_stack(workers=0)
    bus = await open_bus(find_profile(stack.agent), "_INBOX.default.agent", "test")
    pause(stack.server)
    await eventually(lambda: asyncio.sleep(0, not bus.is_connected))
    resume(stack.server)
    await bus.shut()
    assert LONGEST_SILENCE_SECONDS < DEADLINE_SECONDS


async def test_a_workers_subscriber_queues_less_than_nats_py_would(stack):
    bus = await open_bus(find_profile(stack.agent), "_INBOX.default.agent", "test")
    broker = app._Broker(bus)
    subscriber = broker.take("_INBOX.default.agent.unused", "", print)
    await broker.start()
    assert subscriber.subscription._pending_bytes_limit == app.QUEUED_BYTES < 128 * 2**20
    await broker.stop()
    await bus.shut()


async def test_a_refused_login_is_named_even_if_a_reset_overtakes_the_refusal():
    resets = 5

    async def serve(reader, writer):
        nonlocal resets
        writer.write(b'INFO {"auth_required": true, "max_payload": 1024}\r\n')
        await reader.readuntil(b"PING\r\n")
        if (resets := resets - 1) == 0:
            writer.write(b"-ERR 'Authorization Violation'\r\n")
        else:
            abrupt = struct.pack("ii", 1, 0)
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, abrupt)
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        url = f"nats://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with pytest.raises(tidegate.InvalidRequest, match="Authorization Violation"):
            await open_bus(Profile(url, "t", "p", "p", "wrong"), "_INBOX", "test")


def test_a_worker_that_is_given_an_agents_profile_says_so(stack):
    worker = start_worker(stack.agent)
    assert worker.wait() == 2
    assert "worker.toml" in worker.output[-1]


@pytest.mark.parametrize("unit", ["\\", '"', '\\"', "\x01"])
def test_escapes_in_a_large_message_do_not_count_as_structure(unit):
    operation = {"op": "record", "id": "r", "contents": unit * MAX_STRUCTURE_BYTES}
    (request,), _ = read_requests(json.dumps({"session": "s", "operation": operation}).encode())
    assert request.operation.contents == operation["contents"]
    with pytest.raises(tidegate.InvalidRequest, match="outside its strings"):
        read_requests(json.dumps([unit, *[0] * MAX_STRUCTURE_BYTES]).encode())


async def test_a_task_can_leave_its_session_after_asyncio_run_has_cancelled_the_reader(stack):
    async with tidegate.connect(stack.agent) as client:
        session = await client.session().open()
        client.transport.bus._reading_task.cancel()
        await session.end()
        with pytest.raises(tidegate.InvalidRequest, match="has ended"):
            await session.record("late")
