"""What one more step costs through each front door, in messages that the agent waits for."""

import uuid
from importlib import import_module

import pytest
from fastmcp import Client
from fastmcp.server import create_proxy

import tidegate
from tests.integrations.mcp_server import server
from tests.integrations.world import ALLOW, FRAMEWORKS, TAINT, World, pay, read, send, use
from tests.labels import talk
from tidegate.bus.connection import Bus
from tidegate.client import lingering
from tidegate.client.pending import PendingRecords
from tidegate.integrations.mcp import TidegateMiddleware

STEPS = 5


@pytest.fixture
async def remote(stack, monkeypatch):
    monkeypatch.setattr(lingering, "LINGER_SECONDS", 3600)
    async with tidegate.connect(stack.agent) as connected:
        yield connected


@pytest.fixture
def per_step(monkeypatch):
    """Given `run(steps)`, the messages that each further step adds. A resend is not counted."""
    sent, post = set(), Bus.post

    def spy(bus, subject, body, reply=b""):
        sent.add(body.partition(b'"budget_ms"')[0])
        return post(bus, subject, body, reply)

    async def measure(run):
        counts = []
        for steps in (2, 2 + STEPS):
            sent.clear()
            await run(steps)
            counts.append(len(sent))
        return (counts[1] - counts[0]) / STEPS

    monkeypatch.setattr(Bus, "post", spy)
    return measure


def driver(name):
    return import_module(f"tests.integrations.drivers.{name}")


@pytest.mark.parametrize("guard", [False, True])
@pytest.mark.parametrize("framework", FRAMEWORKS)
async def test_a_frameworks_step_is_one_round_trip(remote, per_step, framework, guard):
    gate = driver(framework).Gate(client=remote, policy=ALLOW, guard=guard)

    async def run(steps):
        script = [[use("find_contact", name=f"Al {n}")] for n in range(steps)]
        await driver(framework).Chat(world := World(), uuid.uuid4().hex).say(gate, "Hi", *script)
        assert len(world.ran) == steps
        assert not PendingRecords.unfinished()  # the application now has the history

    assert await per_step(run) == 1


@pytest.mark.parametrize(("named", "trips"), [(False, 1), (True, 2)])
async def test_an_mcp_call_waits_for_its_result_only_where_others_may_check(
    remote, per_step, named, trips
):
    async def run(steps):
        proxy, name = create_proxy(server(World())), uuid.uuid4().hex if named else None
        proxy.add_middleware(TidegateMiddleware(client=remote, policy=ALLOW, conversation=name))
        async with Client(proxy) as host:
            for n in range(steps):
                await host.call_tool("pay", {"amount": n})

    assert await per_step(run) == trips


@pytest.mark.parametrize(("share_with", "trips"), [([], 1), (["billing"], 2)])
async def test_a_guards_step_waits_only_where_others_may_check(remote, per_step, share_with, trips):
    async def run(steps):
        async with remote.session(ALLOW, share_with=share_with), tidegate.Guard("Look") as guard:
            for n in range(steps):
                assert await guard.check_call_async("find_contact", {"name": f"Al {n}"})
                await guard.observe_tool_return_async("find_contact", {"name": f"Al {n}"}, "none")

    assert await per_step(run) == trips


@pytest.mark.parametrize(("joined", "trips"), [(False, 1), (True, 2)])
async def test_analyze_looks_up_only_in_a_session_that_is_not_its_own(
    stack, remote, per_step, joined, trips
):
    runtime = tidegate.Runtime(stack.agent)
    runtime.set_role_labels({"user": talk.USER, "assistant": talk.USER})
    runtime.add_tool(
        {"name": "find", "input_schema": {"type": "object"}}, requires=talk.USER, produces=talk.USER
    )

    async def run(steps):
        session = await remote.session(ALLOW).open() if joined else None
        messages = [talk.user(f"Find {steps} things")]
        for n in range(steps):
            messages.append(talk.calls(("find", {}, f"call_{n}")))
            assert await runtime.analyze_async(messages, session=session)
            messages.append(talk.result(f"thing {n}", f"call_{n}"))

    async with runtime:
        assert await per_step(run) == trips


async def test_a_held_reply_whose_id_another_process_took_is_judged_on_its_own_history(
    stack, remote
):
    """The first run's reply has the same words and call id, but no web page behind it."""
    sdk, name, again = driver("openai_agents"), uuid.uuid4().hex, send()
    first, second = World(), World()
    await sdk.Chat(first, name).say(sdk.Gate(client=remote, policy=TAINT), "Go", again)
    async with tidegate.connect(stack.agent) as other:
        gate = sdk.Gate(client=other, policy=TAINT)
        await sdk.Chat(second, name).say(gate, "Read", read(), again, pay())
    assert (first.names, second.names) == (["send_email"], ["read_page", "pay"])
