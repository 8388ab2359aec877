"""Records made with `wait=False`: none is lost, and nothing overtakes one."""

import asyncio
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

import tidegate
from tests.stacks import pause, resume
from tests.worker.support import TAINT, eventually, plain, storage_of, stored, verdict
from tidegate import InvalidRequest, Unavailable
from tidegate.bus.connection import Bus
from tidegate.client import lingering, pending
from tidegate.client.pending import PendingRecords

SECRET = {"result_of": ("secret", {"key": "k"})}


@pytest.fixture(autouse=True)
def no_sweep(monkeypatch):
    monkeypatch.setattr(lingering, "LINGER_SECONDS", 3600)


@pytest.fixture
async def session(client):
    async with client.session(TAINT) as opened:
        yield opened


@pytest.fixture
async def remote(stack):
    async with tidegate.connect(stack.agent) as connected:
        yield connected


@pytest.fixture
def messages(monkeypatch):
    """The operations of each message that a client sends."""
    sent, post = [], Bus.post

    def spy(bus, subject, body, reply=b""):
        if subject.startswith(b"tidegate.v1."):
            sent.append([request["operation"]["op"] for request in msgspec.json.decode(body)])
        return post(bus, subject, body, reply)

    monkeypatch.setattr(Bus, "post", spy)
    return sent


async def appends(stack, session_id):
    async with storage_of(stack) as storage:
        entries = [msgspec.json.decode(each.data) for each in await stored(storage, session_id)]
    return [[event["operation"]["op"] for event in entry["events"]] for entry in entries]


async def is_in(stack, session_id, message_id):
    """As another process would find it."""
    async with plain(stack.agent) as other:
        lookup = {"op": "lookup", "id": "l", "messages": [message_id]}
        return not (await other.ask(session_id, lookup))["messages"]


async def step(session):
    await session.record("text", **SECRET, wait=False)
    turn = await session.record("turn", role="llm", wait=False)
    return await session.check_tool_call("send", {"key": "k"}, [turn])


async def test_a_check_sees_the_records_that_were_not_waited_for(session):
    assert (await step(session)).verdict == "deny"


def test_the_sync_forms_hold_and_flush(profile):
    with tidegate.session(TAINT):
        tidegate.record("text", **SECRET, wait=False)
        tidegate.flush()
        turn = tidegate.record("turn", role="llm", wait=False)
        assert tidegate.check_tool_call("send", {"key": "k"}, [turn]).verdict == "deny"


async def test_a_step_is_one_message_and_one_append(stack, remote, messages):
    session = await remote.session(TAINT).open()
    await step(session)
    assert messages[-1] == (await appends(stack, session.id))[-1] == ["record", "record", "check"]


async def test_parallel_checks_send_a_held_record_once(remote, messages):
    session = await remote.session(TAINT).open()
    await session.record("text", **SECRET, wait=False)
    assert await asyncio.gather(*(verdict(session) for _ in range(3))) == ["deny"] * 3
    assert messages[-1] == ["record", "check", "check", "check"]


async def test_a_record_that_waits_comes_after_those_that_did_not(session):
    await session.record("text", **SECRET, wait=False)
    turn = await session.record("turn", role="llm")
    assert not await session.check_tool_call("send", {"key": "k"}, [turn])


async def test_a_held_record_comes_after_one_whose_task_has_yet_to_start(session):
    recording = session.record("text", **SECRET)
    turn = await session.record("turn", role="llm", wait=False)
    decision, _ = await asyncio.gather(
        session.check_tool_call("send", {"key": "k"}, [turn]), recording
    )
    assert decision.verdict == "deny"


async def test_another_handle_or_thread_sees_a_held_record(client, session):
    await session.record("text", **SECRET, wait=False)
    assert await verdict(client.attach(session.id)) == "deny"
    await session.record("text", result_of=("secret", {"key": "j"}), wait=False)
    assert not await asyncio.to_thread(tidegate.check_tool_call, "send", {"key": "j"})


def test_threads_that_share_a_session_each_see_their_own_records(profile):
    def work(key):
        with tidegate.attach(session.id):
            tidegate.record("text", result_of=("secret", {"key": key}), wait=False)
            turn = tidegate.record("turn", role="llm", wait=False)
            return tidegate.check_tool_call("send", {"key": key}, [turn]).verdict

    with tidegate.session(TAINT) as session, ThreadPoolExecutor(8) as threads:
        assert set(threads.map(work, map(str, range(200)))) == {"deny"}


async def test_a_held_record_keeps_its_own_principal(stack, remote):
    policy = 'IsAuthorized(i) :- Actions(i, _), SentMessage(_, m), m.principal = "agent".'
    session = await remote.session(policy, share_with=["billing"]).open()
    await session.record("text", wait=False)
    async with tidegate.connect(stack.profile("billing")) as billing:
        assert await verdict(billing.attach(session.id)) == "allow"


async def test_a_sync_check_sends_what_a_client_on_the_same_thread_holds(stack, remote):
    session = await remote.session(TAINT).open()
    await session.record("text", **SECRET, wait=False)
    with tidegate.connect(stack.agent) as other, other.attach(session.id):
        assert not tidegate.check_tool_call("send", {"key": "k"})


@pytest.mark.parametrize("mend", ["again", "again unwaited", "discard"])
async def test_a_refused_record_fails_the_check_and_nothing_behind_it_is_lost(session, mend):
    await session.record("text", **SECRET, inputs=["unknown"], wait=False)
    turn = await session.record("turn", role="llm", wait=False)
    for _ in range(2):
        with pytest.raises(InvalidRequest, match=r"earlier record failed.*'unknown'"):
            await session.check_tool_call("send", {"key": "k"}, [turn])
    if mend == "discard":
        session.discard_failed()
    else:
        await session.record("text", **SECRET, wait=mend == "again")
    decision = await session.check_tool_call("send", {"key": "k"}, [turn])
    assert decision.verdict == ("allow" if mend == "discard" else "deny")


@pytest.mark.parametrize("then", ["flush", "record", "end", "leave", "close"])
async def test_a_refusal_that_no_check_follows_is_raised_all_the_same(profile, then):
    client = tidegate.connect(profile, embedded=profile is None)
    session = await client.session(TAINT, end_on_exit=False).__aenter__()
    await session.record("text", inputs=["unknown"], wait=False)
    calls = {
        "flush": session.flush,
        "record": lambda: session.record("turn", role="llm"),
        "end": session.end,
        "leave": lambda: session.__aexit__(None),
        "close": client.close,
    }
    with pytest.raises(InvalidRequest, match="earlier record failed"):
        await calls[then]()
    await client.close()


@pytest.mark.parametrize("then", ["flush", "end", "leave", "close"])
async def test_what_is_held_is_stored_before_the_program_lets_go(stack, remote, then):
    session = await remote.session(TAINT, end_on_exit=False).__aenter__()
    await session.record("text", wait=False)
    assert await appends(stack, session.id) == [["open"]]
    calls = {"flush": session.flush, "end": session.end, "close": remote.close}
    await calls.get(then, lambda: session.__aexit__(None))()
    assert (await appends(stack, session.id))[1] == ["record"]


async def test_a_record_that_no_check_follows_is_sent_by_itself(stack, remote, monkeypatch):
    session = await remote.session(TAINT).open()
    id = await session.record("text", wait=False)
    monkeypatch.setattr(lingering, "LINGER_SECONDS", 0.2)
    await eventually(lambda: is_in(stack, session.id, id))


async def test_a_record_outlasts_a_timeout_and_a_cancelled_check(make_stack):
    stack = make_stack()
    async with tidegate.connect(stack.agent, timeout=1) as client:
        session = await client.session(TAINT).open()
        pause(stack.workers[0])
        await session.record("text", **SECRET, wait=False)
        with pytest.raises(Unavailable):
            await verdict(session)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(verdict(session), 0.1)
        assert len(session._records.held) == 1
        resume(stack.workers[0])
        assert await verdict(session) == "deny"
    assert [op for ops in await appends(stack, session.id) for op in ops].count("record") == 1


async def test_a_record_that_a_closing_client_cannot_send_still_holds_checks_back(make_stack):
    stack = make_stack()
    client = tidegate.connect(stack.agent, timeout=1)
    session = await client.session(TAINT).open()
    pause(stack.server)
    await session.record("text", **SECRET, wait=False)
    with pytest.raises(Unavailable):
        await client.close()
    resume(stack.server)
    async with tidegate.connect(stack.agent) as other:
        with pytest.raises(InvalidRequest, match="earlier record failed"):
            await verdict(other.attach(session.id))


@pytest.mark.parametrize(
    "limit", [("MAX_HELD_RECORDS", 2), ("MAX_HELD_BYTES", 3_000), ("MAX_PROCESS_BYTES", 3_000)]
)
async def test_past_a_bound_a_record_waits(stack, remote, monkeypatch, limit):
    before = PendingRecords.process_bytes
    monkeypatch.setattr(pending, limit[0], limit[1] + before * ("PROCESS" in limit[0]))
    session = await remote.session(TAINT).open()
    for _ in range(3):
        assert await appends(stack, session.id) == [["open"]]
        await session.record("x" * 1_000, wait=False)
    assert await appends(stack, session.id) == [["open"], ["record"] * 3]
    assert PendingRecords.process_bytes == before


PRELUDE = """
import asyncio, atexit, multiprocessing, os, sys, threading, tidegate
from tidegate.client import blocking, lingering

lingering.LINGER_SECONDS = 3600

def hold():
    blocking.run(tidegate.attach(sys.argv[1]).record("text", id="m", wait=False))

async def hold_on_own_loop():
    session = await tidegate.connect().attach(sys.argv[1]).open()
    await session.record("text", id="m", wait=False)
"""
ENDINGS = {
    "exit": "hold()",
    "a closed loop": "asyncio.run(hold_on_own_loop())",
    "a stopped loop": "asyncio.new_event_loop().run_until_complete(hold_on_own_loop())",
    "a late thread": "threading.Thread(target=lambda: (threading.main_thread().join(), hold()))"
    ".start(); blocking.run(tidegate.attach(sys.argv[1]).open())",
    "an exit handler": "blocking.run(tidegate.attach(sys.argv[1]).open()); atexit.register(hold)",
    "a child process": "p = multiprocessing.get_context('fork').Process(target=hold); p.start()",
    "a daemon's parent": "hold(); os.fork() and os._exit(0)",
}


@pytest.mark.parametrize("ending", ENDINGS)
async def test_a_held_record_is_stored_however_the_program_ends(stack, remote, ending):
    session = await remote.session(TAINT).open()
    env = os.environ | {"TIDEGATE_PROFILE": str(stack.agent)}
    command = [sys.executable, "-c", PRELUDE + ENDINGS[ending], session.id]
    ran = await asyncio.to_thread(subprocess.run, command, env=env, capture_output=True)
    assert ran.returncode == 0 and b"was lost" not in ran.stderr
    assert await is_in(stack, session.id, "m")


FORKING = """
with tidegate.session(sys.argv[1]) as session:
    tidegate.record("text", result_of=("secret", {"key": "k"}), wait=False)
    if not os.fork():
        os._exit(tidegate.check_tool_call("send", {"key": "k"}).verdict != "deny")
    print(session.id, os.wait()[1], tidegate.check_tool_call("send", {"key": "k"}).verdict)
"""


async def test_a_forked_child_sees_its_parents_held_record_which_is_stored_once(stack):
    env = os.environ | {"TIDEGATE_PROFILE": str(stack.agent)}
    command = [sys.executable, "-c", PRELUDE + FORKING, TAINT]
    session_id, *told = subprocess.check_output(command, env=env, text=True).split()
    assert told == ["0", "deny"]
    assert await appends(stack, session_id) == [["open"], ["record", "check"], ["check"], ["end"]]
