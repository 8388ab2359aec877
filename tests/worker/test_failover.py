"""Workers and servers that die, freeze and leave."""

import asyncio
import contextlib
import shutil
import signal

import pytest

import tidegate
from tests.deploy.plain import seen_by_server
from tests.stacks import drain, log_of, pause, resume
from tests.worker.support import (
    ASK,
    NO_SEND,
    TAINT,
    budget,
    checking,
    eventually,
    http,
    id_of,
    metric,
    opening,
    plain,
    recording,
    secret,
    storage_of,
    verdict,
)
from tidegate.client.admin import Admin
from tidegate.worker.settings import WorkerSettings


async def session_at(client, worker):
    while True:
        session = await client.session(TAINT).open()
        if session._route.home == id_of(worker):
            return session


@contextlib.asynccontextmanager
async def load(client, sessions=16):
    """Records and checks without pause, and raises any error that a caller saw."""
    running = True

    async def converse():
        async with client.session(TAINT) as session:
            n = 0
            while running or not n:
                await secret(session, key := f"k{(n := n + 1)}")
                assert await verdict(session, key=key) == "deny"
                await asyncio.sleep(0.005)

    async with asyncio.TaskGroup() as group:
        for _ in range(sessions):
            group.create_task(converse())
        yield
        running = False


async def test_after_the_only_worker_is_killed_a_new_one_gives_the_same_answers(make_stack):
    stack = make_stack()
    async with (
        tidegate.connect(stack.agent) as client,
        tidegate.connect(stack.agent, timeout=0.5) as hasty,
        tidegate.connect(stack.operator) as operator,
    ):
        session = await client.session(TAINT + ASK).open()
        await secret(session)
        before = [await verdict(session, key=key) for key in "kj"]
        asked = await session.check_tool_call("pay", {"amount": 5})
        stack.workers[0].kill()
        with pytest.raises(tidegate.Unavailable, match=r"within 0\.5 s: no worker is running"):
            await verdict(hasty.attach(session.id))
        await asyncio.to_thread(stack.add_worker)
        assert [await verdict(session, key=key) for key in "kj"] == before == ["deny", "allow"]
        assert [ask.decision async for ask in Admin(operator).asks()] == [asked]


async def test_callers_see_no_error_as_workers_are_killed_added_and_drained(make_stack):
    stack = make_stack(workers=2)
    async with tidegate.connect(stack.agent) as client, load(client):
        session = await session_at(client, stack.workers[0])
        await secret(session)
        stack.workers[0].kill()
        assert await verdict(session) == "deny"
        await asyncio.to_thread(stack.add_worker)
        assert await asyncio.to_thread(drain, stack.workers[1]) == 0
        assert await verdict(session) == "deny"
    assert all('"level":"info"' in line for line in stack.workers[1].output if line[0] == "{")


async def test_a_drain_answers_every_request_that_the_worker_was_sent(make_stack):
    stack = make_stack()
    async with plain(stack.agent) as agent:
        worker = stack.workers[0]
        pause(worker)
        asked = [asyncio.create_task(agent.ask(f"s{n}", opening())) for n in range(200)]
        await asyncio.sleep(0.05)
        await seen_by_server(agent.connection)
        worker.send(signal.SIGTERM)
        resume(worker)
        assert await asyncio.gather(*asked) == [{"type": "done"}] * 200
        assert await asyncio.to_thread(worker.wait) == 0


async def test_a_frozen_worker_is_passed_over_and_wakes_up_to_what_it_missed(make_stack):
    stack = make_stack(workers=2)
    frozen, other = stack.workers
    async with (
        tidegate.connect(stack.agent) as client,
        tidegate.connect(stack.operator) as operator,
        plain(stack.agent) as agent,
    ):
        tainted, floored = [await session_at(client, frozen) for _ in range(2)]
        assert [await verdict(tainted), await verdict(floored)] == ["allow", "allow"]
        pause(frozen)
        await secret(tainted)
        assert await verdict(tainted) == "deny"
        resume(frozen)
        assert (await agent.ask(tainted.id, checking("c"), id_of(frozen)))["verdict"] == "deny"

        # The fence cannot help here: this session's log has not moved.
        setting = asyncio.create_task(Admin(operator).set_floor(NO_SEND))
        await eventually(
            lambda: asyncio.sleep(
                0, any("set_floor" in line for w in stack.workers for line in w.output)
            )
        )
        sleeper = other if any("set_floor" in line for line in frozen.output) else frozen
        pause(sleeper)
        await setting
        asked = asyncio.create_task(agent.ask(floored.id, checking("c"), id_of(sleeper)))
        await asyncio.sleep(0.05)
        resume(sleeper)
        assert (await asked)["verdict"] == "deny"


async def test_sessions_outlive_a_server_restart_but_not_the_loss_of_its_disk(make_stack, tmp_path):
    stack = make_stack(settings=WorkerSettings(http=":0"))
    worker, data = stack.workers[0], stack.folder / "data"
    async with (
        tidegate.connect(stack.agent) as client,
        tidegate.connect(stack.agent, timeout=0.3) as hasty,
    ):
        session = await client.session(TAINT).open()
        async with load(client, 4):
            await asyncio.to_thread(stack.restart_server)
        assert await verdict(session) == "allow"

        stack.server.kill()
        shutil.copytree(data, tmp_path / "backup")
        with pytest.raises(tidegate.Unavailable, match="NATS is out of reach"):
            await secret(hasty.attach(session.id), "late")
        session.discard_failed()
        await asyncio.to_thread(stack.restart_server)
        await secret(session)
        assert await verdict(session, key="late") == "allow"  # nothing was kept to send later

        pause(stack.server)

        async def unready():
            return (await http(worker, "/readyz"))[0] == 503

        await eventually(unready)
        assert (await http(worker, "/healthz"))[0] == 200

        stack.server.kill()
        shutil.rmtree(data)
        shutil.copytree(tmp_path / "backup", data)
        await asyncio.to_thread(stack.restart_server)
        with pytest.raises(tidegate.InvalidRequest, match="lost data"):
            await verdict(session)


FAULTS = """
import os, signal, time
from tidegate.engine.session import SessionState

none, apply, froze = {}, SessionState.apply, set()

def faulty(self, op, caller, now):
    answer = apply(self, op, caller, now)
    if op.id == "crash":
        raise RuntimeError(op.contents)
    if op.id.startswith("freeze-") and op.id not in froze:
        froze.add(op.id)
        os.kill(int(op.id.removeprefix("freeze-")), signal.SIGSTOP)
        time.sleep(0.5)  # on a busy machine, the signal takes a while to stop every thread
    return answer

SessionState.apply = faulty
"""


async def test_a_crash_in_the_engine_and_an_append_with_no_ack_are_settled_by_the_log(
    make_stack, tmp_path
):
    (tmp_path / "faults.py").write_text(FAULTS)
    settings = WorkerSettings(functors=("faults:none",), http=":0")
    stack = make_stack(settings=settings, env={"PYTHONPATH": str(tmp_path)})
    worker = stack.workers[0]
    async with plain(stack.agent) as agent:
        await agent.ask("s", opening(budget(2)))
        crash = recording("crash", contents="private words")
        results = await agent.many("s", recording("before", "j"), crash, checking("after"))
        assert [result.get("code") for result in results] == [None, "unavailable", "unavailable"]
        assert (await agent.ask("s", checking("c1")))["verdict"] == "allow"
        assert (await agent.ask("s", checking("c2", key="j")))["verdict"] == "deny"
        assert "private words" not in worker.wait_for("RuntimeError")

        asked = asyncio.create_task(agent.ask("s", checking(f"freeze-{stack.server.pid}", "spend")))
        await eventually(lambda: metric(worker, "tidegate_refused_appends_total"))
        assert not asked.done()
        resume(stack.server)
        assert (await asked)["verdict"] == "allow"
        results = await agent.many("s", checking("c3", "spend"), checking("c4", "spend"))
        assert [result["verdict"] for result in results] == ["allow", "deny"]


async def test_a_replicated_log_outlives_any_one_server(make_stack):
    stack = make_stack(nodes=3, workers=2)
    async with (
        tidegate.connect(stack.agent, timeout=40) as client,
        tidegate.connect(stack.operator) as operator,
    ):
        assert (await Admin(operator).status()).replicas == 3
        session = await client.session(TAINT).open()
        async with storage_of(stack) as storage:
            info = await storage.js.stream_info(log_of(session.id)[0])
        await secret(session)
        async with load(client, 4):
            stack.servers[int(info.cluster.leader[-1])].kill()
            assert await verdict(session) == "deny"
