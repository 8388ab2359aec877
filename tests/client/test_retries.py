"""The client against a scripted worker that loses and refuses messages."""

import asyncio
import collections
import json
import random

import nats
import pytest

from tests.stacks import free_ports
from tidegate.bus.profile import Profile
from tidegate.client import dispatch
from tidegate.client.remote import RemoteTransport
from tidegate.client.transport import Route
from tidegate.deploy.processes import start_server
from tidegate.errors import Unavailable
from tidegate.wire.actions import ToolCall
from tidegate.wire.operations import Check, Record

DONE = {"type": "done"}
BUSY = {"type": "error", "code": "unavailable", "message": "busy"}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    (port,) = free_ports(1)
    config = tmp_path_factory.mktemp("bare") / "nats.conf"
    config.write_text(f"listen: 127.0.0.1:{port}")
    server = start_server(config)
    server.wait_ready()
    yield f"nats://127.0.0.1:{port}"
    server.kill()


@pytest.fixture
async def scripted(url):
    """Connects a transport to a worker that gives `answer(subject, requests)`'s results."""
    worker, transports = await nats.connect(url), []

    async def connect(answer, timeout=30):
        async def handle(message):
            if message.subject.endswith(".to.all"):
                await message.respond(b"w")
                return
            for index, result in enumerate(answer(message.subject, json.loads(message.data))):
                reply = {"result": result, "index": index, "home": "w"}
                await message.respond(json.dumps([reply]).encode())

        await worker.subscribe("tidegate.v1.t.p.>", cb=handle)
        await asyncio.sleep(0)
        await worker.flush()
        transports.append(RemoteTransport(Profile(url, "t", "p"), timeout))
        await transports[0].start()
        return transports[0]

    yield connect
    await transports[0].close()
    await worker.close()


async def test_each_sessions_order_survives_lost_requests_lost_replies_and_refusals(
    scripted, monkeypatch
):
    monkeypatch.setattr(dispatch, "PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr(dispatch, "PACKET_OPERATIONS", 8)
    rng, applied = random.Random(1), collections.defaultdict(dict)

    def answer(_, requests):
        taken = requests[: rng.randint(0, 3 * len(requests))]
        for request in taken:
            applied[request["session"]].setdefault(request["operation"]["id"])
        results = [DONE] * len(taken) + [BUSY] * (len(requests) - len(taken))
        return results[: rng.randint(0, 3 * len(requests))]

    transport = await scripted(answer)
    routes, ids = [Route(f"s{n}") for n in range(10)], [f"r{n}" for n in range(30)]
    await asyncio.gather(*(transport.send(route, Record(id, "")) for id in ids for route in routes))
    assert [list(applied[route.session]) for route in routes] == [ids] * 10


async def test_what_is_ready_for_one_home_goes_to_it_in_one_message(scripted):
    seen = []

    def answer(subject, requests):
        seen.append((subject.removeprefix("tidegate.v1.t.p."), len(requests)))
        return [DONE] * len(requests)

    transport, routes = await scripted(answer), [Route(f"s{n}") for n in range(20)]
    for id in "ab":
        await asyncio.gather(*(transport.send(route, Record(id, "")) for route in routes))
    assert seen[0] == ("any", 1)
    assert [message for message in seen if message[0] != "any"] == [("to.w", 20)]


async def test_a_new_client_finds_a_live_worker_when_a_frozen_one_takes_its_messages(scripted):
    seen = []

    def answer(subject, requests):
        seen.append(subject.removeprefix("tidegate.v1.t.p."))
        return [] if seen[-1] == "any" else [DONE]

    transport = await scripted(answer, timeout=10)
    await transport.send(Route("s"), Record("r", ""))
    assert seen[-1] == "to.w"


async def test_a_check_never_overtakes_a_record_that_runs_out_of_time(scripted):
    def answer(_, requests):
        return [BUSY if requests[0]["operation"]["op"] == "record" else DONE] * len(requests)

    transport, route = await scripted(answer, timeout=1), Route("s")
    record = asyncio.create_task(transport.send(route, Record("r", "")))
    await asyncio.wait([record], timeout=0.5)
    with pytest.raises(Unavailable, match="an earlier record failed"):
        await transport.send(route, Check("c", ToolCall("send")))
    with pytest.raises(Unavailable, match="no answer within 1 s"):
        await record
