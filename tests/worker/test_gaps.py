"""Faults that fall between two steps of a worker, or between two copies of a session."""

import asyncio
import contextlib
import shutil

import nats
import pytest

import tidegate
from tests.stacks import resume
from tests.worker.support import (
    ASK,
    TAINT,
    budget,
    checking,
    eventually,
    id_of,
    metric,
    opening,
    plain,
    recording,
    storage_of,
    stored,
)
from tidegate.client.admin import Admin
from tidegate.wire import subjects
from tidegate.worker.settings import WorkerSettings
from tidegate.worker.storage import retention

FAULTS = """
import os, signal, sys, weakref
from tidegate.worker.storage.log import Appender
from tidegate.worker.storage.jetstream import Storage

none, append, on_ack, seen = {}, Appender.append, Appender._on_ack, set()
IN_FLIGHT = b'{"error": {"code": 400, "err_code": 10164, "description": "in flight"}}'

def faulty_append(self, cached, entry):
    if b"watch-" in entry:
        weakref.finalize(cached.state.history.graph, print, "freed", file=sys.stderr)
    seen.update(word for word in (b"die-", b"busy-") if word in entry and word + b"!" not in seen)
    append(self, cached, entry)

def faulty_ack(self, subject, reply, header, body):
    if b"die-" in seen:
        os._exit(9)
    if b"busy-" in seen:  # as when the append in flight is an earlier copy of this one
        seen.symmetric_difference_update({b"busy-", b"busy-!"})
        body = IN_FLIGHT
    on_ack(self, subject, reply, header, body)

async def faulty_put(self, subject, data, put=Storage.put):
    if subject.endswith(".stall") and b'"ask"' in data:
        print("stalling", file=sys.stderr, flush=True)
        os.kill(os.getpid(), signal.SIGSTOP)
    await put(self, subject, data)

Appender.append, Appender._on_ack, Storage.put = faulty_append, faulty_ack, faulty_put
"""


@pytest.fixture
def faulty(make_stack, tmp_path):
    (tmp_path / "faults.py").write_text(FAULTS)
    settings = WorkerSettings(functors=("faults:none",), http=":0")
    return make_stack(settings=settings, env={"PYTHONPATH": str(tmp_path)})


async def test_a_lost_tail_is_noticed_even_when_others_have_refilled_it(make_stack, tmp_path):
    stack = make_stack(workers=2)
    stale, other = map(id_of, stack.workers)
    data, backup = stack.folder / "data", tmp_path / "backup"

    async def restart(source, copy):
        stack.server.kill()
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(source, copy)
        await asyncio.to_thread(stack.restart_server)

    async def tell(worker, operation, **more):
        async def answered():
            async with plain(stack.agent) as agent:
                request = {"session": "s", "operation": operation, **more}
                with contextlib.suppress(nats.errors.NoRespondersError):
                    reply = await agent.raw(request, worker)
                    return reply["result"].get("code") != "unavailable" and reply

        return await eventually(answered)

    await tell(stale, opening())
    await restart(data, backup)
    told = (await tell(stale, recording("lost", "k")))["position"]
    await restart(backup, data)
    await tell(other, recording("refill", "j"))
    # This worker's copy ends at the very sequence that the log now does.
    assert (await tell(stale, checking("c1", key="j")))["result"]["verdict"] == "deny"
    for worker in (stale, other):
        reply = await tell(worker, checking("c2", key="k"), position=told)
        assert "lost data" in reply["result"]["message"]


@pytest.mark.parametrize(
    "operation",
    [{"op": "review", "id": "die-1", "check": "c", "grant": True}, {"op": "end", "id": "die-1"}],
    ids=["review", "end"],
)
async def test_an_ask_is_not_listed_if_its_worker_died_just_after_settling_it(faulty, operation):
    sender = faulty.operator if operation["op"] == "review" else faulty.agent
    async with (
        plain(faulty.agent) as agent,
        plain(sender) as settler,
        tidegate.connect(faulty.operator) as operator,
    ):
        for session in ("settled", "waiting"):
            await agent.many(session, opening(ASK), checking("c", "pay"))
        unanswered = asyncio.create_task(settler.ask("settled", operation))
        assert await asyncio.to_thread(faulty.workers[0].wait) == 9
        unanswered.cancel()
        await asyncio.to_thread(faulty.add_worker)
        assert [ask.session async for ask in Admin(operator).asks()] == ["waiting"]
    async with storage_of(faulty) as storage:
        assert await storage.first(subjects.ASKS_STREAM, subjects.settling("default")) is None


@pytest.mark.parametrize("how", ["approve", "delete"])
async def test_a_stalled_worker_does_not_list_an_ask_that_was_settled_meanwhile(faulty, how):
    stalled = faulty.workers[0]
    async with plain(faulty.agent) as agent, tidegate.connect(faulty.operator) as operator:
        await agent.ask("s", opening(ASK))
        asking = asyncio.create_task(agent.ask("s", checking("stall", "pay")))
        await asyncio.to_thread(stalled.wait_for, "stalling")
        other = await asyncio.to_thread(faulty.add_worker)
        if how == "approve":
            async with plain(faulty.operator) as approver:
                review = {"op": "review", "id": "r", "check": "stall", "grant": True}
                assert await approver.ask("s", review, id_of(other)) == {"type": "done"}
        else:
            async with storage_of(faulty) as storage:
                await retention.delete(storage, storage.bus, "default", "s")
        resume(stalled)
        await asking
        assert [ask async for ask in Admin(operator).asks()] == []


async def test_an_append_refused_as_in_flight_is_retried_and_counts_once(faulty):
    async with plain(faulty.agent) as agent, storage_of(faulty) as storage:
        await agent.ask("s", opening(budget(2)))
        verdicts = [
            (await agent.ask("s", checking(id, "spend")))["verdict"] for id in ("busy-1", "b", "c")
        ]
        assert verdicts == ["allow", "allow", "deny"]
        assert await metric(faulty.workers[0], "tidegate_refused_appends_total") == 1
        assert len(await stored(storage, "s")) == 4


async def test_a_deleted_session_leaves_every_workers_memory(faulty):
    await asyncio.to_thread(faulty.add_worker)
    async with plain(faulty.agent) as agent, tidegate.connect(faulty.operator) as operator:
        await agent.ask("s", opening(TAINT))
        for id in map(id_of, faulty.workers):
            await agent.ask("s", checking(f"load-{id}"), id)
            await agent.ask("s", checking(f"watch-{id}"), id)
        await Admin(operator).delete_session("s")
        for worker in faulty.workers:
            await asyncio.to_thread(worker.wait_for, "freed")
