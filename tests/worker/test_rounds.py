"""A step that comes in one message is stored in one append, however busy its worker is."""

import asyncio

import msgspec
import pytest

import tidegate
from tests.worker.support import TAINT, storage_of, stored
from tidegate.client import lingering
from tidegate.worker.settings import WorkerSettings

# Each round ends as its turn does, and the clock cannot end a step, so no test here is timed.
HURRIED = """
from tidegate.worker.sessions import deciding

decide = deciding.decide
deciding.STEP_SECONDS = 60
deciding.decide = lambda cached, until, *rest: decide(cached, deciding.monotonic(), *rest)
FUNCTORS = {}
"""
USER = tidegate.Label(source={"user"}, visibility={"user"})


@pytest.fixture
def hurried(make_stack, tmp_path, monkeypatch):
    monkeypatch.setattr(lingering, "LINGER_SECONDS", 3600)
    (tmp_path / "hurried.py").write_text(HURRIED)
    settings = WorkerSettings(functors=("hurried:FUNCTORS",))
    return make_stack(env={"PYTHONPATH": str(tmp_path)}, settings=settings)


async def entries_of(stack, sessions):
    async with storage_of(stack) as storage:
        logs = [await stored(storage, session.id) for session in sessions]
    entries = (msgspec.json.decode(each.data) for log in logs for each in log[1:])
    return [[event["operation"]["op"] for event in entry["events"]] for entry in entries]


async def test_steps_stay_whole_across_the_clients_messages_and_the_workers_turns(hurried):
    async def work(session):
        for _ in range(3):
            await session.record("text", result_of=("secret", {"key": "k"}), wait=False)
            await session.record("turn", role="llm", wait=False)
            assert not await session.check_tool_call("send", {"key": "k"})

    async with tidegate.connect(hurried.agent) as client:
        sessions = await asyncio.gather(*(client.session(TAINT).open() for _ in range(100)))
        await asyncio.gather(*map(work, sessions))
    assert await entries_of(hurried, sessions) == [["record", "record", "check"]] * 300


async def test_text_that_must_be_indexed_first_does_not_split_a_step(hurried):
    text = " ".join(f"word{n}" for n in range(8_000))
    async with tidegate.connect(hurried.agent) as client:
        session = await client.session(TAINT).open()
        await session.record(text, role="user", label=USER, wait=False)
        assert await session.check_tool_call("find", {"q": "word77"}, requires=USER)
    assert await entries_of(hurried, [session]) == [["record", "check"]]


async def test_a_turns_end_still_parts_requests_that_are_no_step(hurried):
    async with tidegate.connect(hurried.agent) as client:
        session = await client.session(TAINT).open()
        await session.check_tool_calls([("send", {"key": "k"})] * 2)
    assert await entries_of(hurried, [session]) == [["check"], ["check"]]
