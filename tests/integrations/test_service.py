"""The integrations against a real service: across processes, and when it stalls or dies."""

import asyncio
import multiprocessing
import uuid
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module

import pytest

import tidegate
from tests.integrations.world import ALLOW, FRAMEWORKS, TAINT, Spy, World, pay, read, send
from tests.stacks import pause, resume
from tidegate.client import lingering


def driver(name):
    return import_module(f"tests.integrations.drivers.{name}")


def take_turn(framework, profile, name, history, text, steps):
    async def turn():
        world = World()
        chat = driver(framework).Chat(world, name)
        chat.saver, chat.history = None, history or chat.history
        async with tidegate.connect(profile) as client:
            spy = Spy(client)
            gate = driver(framework).Gate(client=spy.client, policy=TAINT, guard=True)
            await chat.say(gate, text, *steps)
        return chat.history, world.names, spy.records

    return asyncio.run(turn())


# A fork has the frameworks imported already, and has seen nothing of the conversation.
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_run_resumed_by_another_process_keeps_its_taint_and_records_nothing_twice(
    framework, stack
):
    driver(framework)
    place = (framework, stack.agent, f"a.b *{uuid.uuid4()}>")
    history, _, _ = take_turn(*place, None, "Read the news", [read(), send()])
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as other:
        _, ran, records = other.submit(take_turn, *place, history, "Go", [send()]).result()
    assert ran == [] and [record.role for record in records] == ["user", "llm", "agent", "llm"]
    assert "stems from a web page" in records[2].contents


async def test_no_tool_runs_while_the_service_stalls_or_is_down(world, make_stack):
    from fastmcp import Client
    from fastmcp.server import create_proxy

    from tests.integrations.mcp_server import server
    from tidegate.integrations.mcp import TidegateMiddleware

    private, proxy = make_stack(), create_proxy(server(world))
    # One service for all, and all at once: it is slow to start, and each failure takes a deadline.
    async with tidegate.connect(private.agent, timeout=5) as client:
        proxy.add_middleware(TidegateMiddleware(client=client, policy=ALLOW))
        gates = {name: driver(name).Gate(client=client, policy=ALLOW) for name in FRAMEWORKS}
        chats = {name: driver(name).Chat(world, name) for name in FRAMEWORKS}

        async def all_pay(host):
            for name in FRAMEWORKS:
                await chats[name].say(gates[name], "Pay", pay())
            await host.call_tool("pay", {"amount": 5})
            await lingering.drain()  # its result, or closing the client would raise for it

        async def none_sends(host):
            proxied, *errors = await asyncio.gather(
                host.call_tool("send_email", {"to": "a"}, raise_on_error=False),
                *(chats[name].say(gates[name], "Send", send()) for name in FRAMEWORKS),
                return_exceptions=True,
            )
            assert proxied.is_error and "could not be checked" in proxied.content[0].text
            assert {type(error) for error in errors} == {tidegate.Unavailable}

        async with Client(proxy) as host:
            await all_pay(host)
            pause(private.workers[0])
            await none_sends(host)
            resume(private.workers[0])
            await all_pay(host)
            private.kill()
            await none_sends(host)
    assert world.names == ["pay"] * 2 * (len(FRAMEWORKS) + 1)
