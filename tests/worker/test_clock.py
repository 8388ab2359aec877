"""A worker goes by the server's time, whatever its own host says."""

import re
import time
from pathlib import Path

import pytest

import tidegate
from tests.worker.support import ALLOW, ASK, eventually, storage_of, verdict
from tidegate.client.admin import Admin
from tidegate.worker.settings import WorkerSettings
from tidegate.worker.storage import clock, retention

ONE_A_MINUTE = """
Unauthorized(i) :-
    Actions(i, a), IsTool(a, "send"), PriorCall(n, "send", _), CallTime(n, t), Now(now),
    now - t < 60.
"""

WRONG_CLOCK = """
import pathlib, time

none, true_time, error = {}, time.time, pathlib.Path(__file__).with_name("error")
time.time = lambda: true_time() + float(error.read_text() or 0)
"""
DAY = 86_400


async def test_a_wrong_clock_that_steps_changes_no_limit_expiry_or_stamp(make_stack, tmp_path):
    (tmp_path / "wrong.py").write_text(WRONG_CLOCK)
    (tmp_path / "error").write_text(str(-DAY))
    settings = WorkerSettings(functors=("wrong:none",))
    stack = make_stack(settings=settings, env={"PYTHONPATH": str(tmp_path)})
    began = time.time() - 1
    async with tidegate.connect(stack.agent) as client, tidegate.connect(stack.operator) as person:
        admin, session = Admin(person), await client.session(ASK + ONE_A_MINUTE).open()
        assert await verdict(session) == "allow"
        asked = await session.check_tool_call("pay", {})
        for error in (90, 3_600, 31 * DAY, 0):
            (tmp_path / "error").write_text(str(error))
            assert await verdict(session) == "deny"
            assert [ask.decision async for ask in admin.asks()] == [asked]
        (tmp_path / "error").write_text(str(DAY))
        published = await admin.push("named", ALLOW)
        stamps = [published.time, *[event.time async for event in admin.events(session.id)]]
        assert all(began < stamp < time.time() + 1 for stamp in stamps)


async def test_retention_goes_by_the_servers_time(make_stack, monkeypatch):
    stack = make_stack()
    async with tidegate.connect(stack.agent) as client, storage_of(stack) as storage:
        session = await client.session(ALLOW).open()
        true_time = time.time
        monkeypatch.setattr(time, "time", lambda: true_time() + 31 * DAY)
        await storage.read_clock()
        await retention.sweep(storage, storage.bus, "default", 30 * DAY)
        assert await verdict(session) == "allow"

        async def no_consumer_is_left():
            return not await storage.js.consumers_info("TIDEGATE_STATE")

        await eventually(no_consumer_is_left, timeout=10)


def test_the_clock_follows_the_server_and_ignores_a_slow_answer(monkeypatch):
    monkeypatch.setattr(clock, "monotonic", lambda: 50)
    server = clock.ServerClock()
    with pytest.raises(tidegate.Unavailable):
        server.now()
    server.correct(1_010, 10, 10)
    assert server.now() == 1_050
    server.correct(1_020, 20, 29)
    server.correct(1_039, 30, 39)
    assert server.now() == 1_050
    server.correct(1_042, 40, 40)
    assert server.now() == 1_052
    server.correct(1_040, 41, 41)
    assert server.now() == 1_049


def test_nothing_on_a_worker_reads_its_hosts_date():
    reads_date = re.compile(r"(?<![\w.])time\.time|from time import .*\btime\b|datetime\.(utc)?now")
    sources = Path(clock.__file__).parents[1].rglob("*.py")
    assert [path.name for path in sources if reads_date.search(path.read_text())] == []
