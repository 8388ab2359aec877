"""The feed has a row for each logged decision, whatever breaks, and nothing that was said."""

import asyncio
import json
import random
from contextlib import aclosing
from time import monotonic

import msgspec
import pytest

import tidegate
from tests.stacks import drain, pause, resume
from tests.worker.support import ALLOW, ASK, NO_SEND, eventually, storage_of
from tests.worker.test_chaos import Told, errors_logged, insist
from tidegate.client.admin import Admin
from tidegate.wire import subjects
from tidegate.wire.actions import ToolCall
from tidegate.wire.decision import Decision
from tidegate.wire.feed import FeedFilter, FeedRow, ReadFeed
from tidegate.wire.log import FORMAT_VERSION, Entry, Event
from tidegate.wire.operations import Check, Open
from tidegate.worker.sessions import gapfilling
from tidegate.worker.settings import WorkerSettings
from tidegate.worker.storage import backfill, feed, registry, retention, scanning
from tidegate.worker.storage.jetstream import log_settings

ONE = {"default": {"agent": [], "operator": ["admin", "approver"]}}
FEED, LOG = subjects.feed_stream("default"), subjects.log_stream("default")
CARD = "4242424242424242"


async def raw_rows(storage):
    """As a SIEM's consumer sees them."""
    pages = storage.read(FEED, subjects.feed("default"), 1)
    batches = [stored.data async for page in pages for stored in page]
    return [json.loads(line) for batch in batches for line in batch.splitlines()]


async def fed_ids(storage):
    return [row["id"] for row in await raw_rows(storage)]


async def caught_up(storage):
    async def whole():
        return not await backfill.lag(storage, "default", await registry.parts(storage, "default"))

    await storage.read_clock()
    await eventually(whole, 90)


async def test_rows_say_who_did_what_and_hold_nothing_that_was_said(stack):
    async with (
        tidegate.connect(stack.agent) as client,
        tidegate.connect(stack.operator) as operator,
    ):
        session = await client.session(ASK + NO_SEND, entity="rows-ann").open()
        await session.record("private", role="user")
        denied = await session.check_tool_call("send", {"to": "private"})
        asked = await session.check_tool_call("pay", {"to": "private"})
        await session.check_tool_call("pay", {"to": "private"}, id="again")
        await operator.approve(asked.id, by="Sam")
        granted = await session.check_tool_call("pay", {"to": "private"})
        await session.check_http_request("https://private.example/", "private")
        await session.record_call("rm", {"path": "private"})
        await session.check_tool_call(f"card {CARD} " + "x" * 9_999, entity=f"rows {CARD}")

        where, rows = FeedFilter(entities=("rows-ann", f"rows {CARD}")), []
        async with aclosing(Admin(operator).decisions(where, follow=True)) as following:
            rows = sorted([await anext(following) for _ in range(8)], key=lambda row: row.time)

    assert [(row.kind, row.tool[:4], row.verdict, row.decision) for row in rows] == [
        ("tool", "send", "deny", ""),
        ("tool", "pay", "ask", ""),
        ("tool", "pay", "ask", asked.id),
        ("review", "", "grant", asked.id),
        ("tool", "pay", "allow", ""),
        ("http", "", "allow", ""),
        ("tool", "rm", "ran", ""),
        ("tool", "card", "allow", ""),
    ]
    head = denied.id, rows[0].time, session.id, "agent", "rows-ann", "tool", "send", "deny"
    assert rows[0] == FeedRow(*head, denied.rule_ids, denied.policy, enforced=True)
    assert rows[2].id == f"{session.id}/again"
    assert (rows[3].principal, rows[3].by) == ("operator", "Sam")
    assert rows[3].id == f"{session.id}/{granted.approval}" == f"{session.id}/{rows[4].approval}"
    text = msgspec.json.encode(rows).decode()
    assert "private" not in text and CARD not in text and len(rows[7].tool) == 200


async def test_with_workers_killed_under_load_every_logged_decision_is_fed(make_stack):
    stack, sessions, done = make_stack(workers=2, tenants=ONE), [], asyncio.Event()

    async def converse(client, rng):
        while not done.is_set():
            session = client.session(NO_SEND, entity=f"e{len(sessions)}")
            sessions.append(session)
            await insist(Told(), session.open)
            for _ in range(20):
                tool = rng.choice(("send", "read"))
                await insist(Told(), lambda: session.check_tool_call(tool))  # noqa: B023
                await asyncio.sleep(rng.random() * 0.02)

    async def wreak(client):
        for victim in stack.workers[:2]:  # so one of them is the tenant's home
            await asyncio.to_thread(stack.add_worker)
            victim.kill()
        pause(frozen := stack.workers[2])
        await insist(Told(), client.session(ALLOW).open)
        resume(frozen)
        done.set()

    async with (
        tidegate.connect(stack.agent) as client,
        tidegate.connect(stack.operator) as operator,
        storage_of(stack) as storage,
    ):
        await asyncio.gather(wreak(client), *(converse(client, random.Random(n)) for n in range(8)))
        await caught_up(storage)
        logged = {
            f"{session.id}/{event.operation.id}": (event.time, event.decision.verdict, f"e{n}")
            for n, session in enumerate(sessions)
            async for event in Admin(operator).events(session.id)
            if event.decision is not None
        }
        rows = await raw_rows(storage)
        listed = [row.id async for row in Admin(operator).decisions()]

    assert len(logged) >= 160
    assert {row["id"]: (row["time"], row["verdict"], row["entity"]) for row in rows} == logged
    assert len({json.dumps(row) for row in rows}) == len(logged)  # a repeat is the same row
    assert sorted(listed) == sorted(logged)
    assert not errors_logged(stack)


async def test_a_tenant_without_the_stream_is_served_and_later_backfilled(make_stack):
    stack = make_stack(tenants=ONE, settings=WorkerSettings(feed_seconds=3_600))
    async with (
        tidegate.connect(stack.agent) as client,
        tidegate.connect(stack.operator) as operator,
        storage_of(stack) as storage,
    ):
        await storage.delete(FEED)
        kept, deleted = [await client.session(ALLOW).open() for _ in range(2)]
        ids = [(await session.check_tool_call("read")).id for session in (kept, deleted, kept)]
        await Admin(operator).delete_session(deleted.id)
        with pytest.raises(tidegate.InvalidRequest, match="init apply"):
            await anext(Admin(operator).decisions())
        await asyncio.to_thread(stack.workers[0].wait_for, "the feed is behind.*init apply")
        await asyncio.to_thread(drain, stack.workers[0])

        await registry.prepare(storage, 1, "default")
        await asyncio.to_thread(stack.add_worker)
        await caught_up(storage)
        assert set(await fed_ids(storage)) == {ids[0], ids[2]}
        assert (await storage.describe(FEED)).config["max_age"] == 3_600 * 10**9

        last = await kept.check_tool_call("read")
        assert await asyncio.to_thread(drain, stack.workers[1]) == 0
        assert last.id in await fed_ids(storage)


class Logs:
    """Writes a log as a worker would that dies before it feeds anything."""

    def __init__(self, storage):
        self.storage, self.numbers = storage, {}

    async def append(self, session, operation, decision=None):
        number = self.numbers[session] = self.numbers.get(session, 0) + 1
        event = Event(operation, "agent", (), self.storage.clock.now(), decision)
        entry = msgspec.json.encode(Entry(FORMAT_VERSION, number, (event,)))
        await self.storage.put(subjects.log("default", session), entry)

    async def check(self, *ids):
        for id in ids:
            session, check = id.split("/")
            if session not in self.numbers:
                await self.append(session, Open("o", entity=f"of-{session}"))
            await self.append(session, Check(check, ToolCall("read")), Decision(id, "allow"))

    async def look(self, fed=()):
        """What one look of the tenant's home adds to the feed."""
        before = len(await fed_ids(self.storage))
        filler = gapfilling.Gapfiller(None, self.storage, None, None, WorkerSettings())
        watched = gapfilling._Watched()
        watched.fed["default"].update(fed)
        await filler._look("default", watched)
        return (await fed_ids(self.storage))[before:]


@pytest.fixture
async def logs(make_stack, monkeypatch):
    monkeypatch.setattr(gapfilling, "WORD_SECONDS", 0)
    stack = make_stack(workers=0, tenants=ONE, deployment={"log_streams": 1})
    async with storage_of(stack) as storage:
        await storage.read_clock()
        yield Logs(storage)


async def test_a_look_feeds_only_what_no_worker_has_and_passes_over_damage(logs, monkeypatch):
    monkeypatch.setattr(backfill, "STEP_ROWS", 2)
    await logs.check("a/2", "a/3", "a/4")  # named by their sequences
    await logs.storage.put(subjects.log("default", "damaged"), b"{")
    await logs.check("a/6", "a/7", "a/8")
    assert await backfill.lag(logs.storage, "default", ["default"]) > 0
    assert await logs.look(fed={1, 3, 7}) == ["a/2", "a/4", "a/6", "a/8"]
    assert {row["entity"] for row in await raw_rows(logs.storage)} == {"of-a"}
    assert await backfill.lag(logs.storage, "default", ["default"]) == 0
    saved = await backfill.progress(logs.storage, "default")
    assert await logs.look() == []
    assert await backfill.progress(logs.storage, "default") == saved


async def test_streams_that_went_back_are_noticed_even_once_they_are_as_long_again(logs):
    storage = logs.storage
    await logs.check("a/1", "a/2")
    await logs.look()
    await storage.delete(LOG)
    await storage.ensure(log_settings("default"), 1, create=True)
    await logs.check("b/1", "b/2", "b/3")
    assert await logs.look(fed={2}) == ["b/1", "b/2", "b/3"]

    await storage.delete(FEED)
    await registry.prepare(storage, 1, "default")
    for _ in range(3):
        await storage.put(subjects.feed("default"), b'{"id": "newer"}\n')
    assert await logs.look() == ["b/1", "b/2", "b/3"]

    await storage.purge(FEED, subjects.feed("default"))  # as old age does
    await logs.check("b/4")
    assert await logs.look() == ["b/4"]


async def test_a_reader_misses_nothing_of_a_feed_that_went_back_and_is_as_long_again(logs):
    async def read(cursor):
        page = await feed.page(logs.storage, "default", ReadFeed(cursor=cursor), 2**16)
        return [row.id for row in page.rows], page.cursor

    await logs.check("a/1")
    await logs.look()
    _, cursor = await read(0)
    assert await read(cursor) == ([], cursor)
    await logs.storage.delete(FEED)
    await registry.prepare(logs.storage, 1, "default")
    row = FeedRow("b/1", 1.0, "b", "agent", "", "tool", "read", "allow", ())
    await feed.publish(logs.storage, "default", [row], monotonic())
    assert (await read(cursor))[0] == ["b/1"]


async def test_a_session_deleted_just_after_its_worker_died_keeps_its_rows(logs):
    await logs.check("a/1", "b/1", "a/2", "b/2")
    await retention.delete(logs.storage, logs.storage.bus, "default", "a")
    assert await fed_ids(logs.storage) == ["a/1", "a/2"]
    assert await logs.look() == ["b/1", "b/2"]


async def test_a_forgotten_entity_leaves_its_rows_and_does_not_come_back(logs, monkeypatch):
    storage, began = logs.storage, monotonic()
    await logs.check("a/1", "b/1")
    await logs.look()
    await logs.check("a/2")
    await retention.delete(storage, storage.bus, "default", "a")
    held = (await feed.page(storage, "default", ReadFeed(), 2**16)).rows
    await feed.publish(storage, "default", held[-1:], monotonic())  # a repeat
    with monkeypatch.context() as patch:
        patch.setattr(feed, "HOLD_SECONDS", 0)
        assert await feed.forget(storage, "default", lambda row: row.entity == "of-a") == 2
        with pytest.raises(tidegate.Unavailable, match="too long"):  # a worker that was paused
            await feed.publish(storage, "default", held, began)
    assert await logs.look() == []
    entities = [(row["id"], row["entity"]) for row in await raw_rows(storage)]
    assert entities == [("a/1", ""), ("b/1", "of-b"), ("a/2", ""), ("a/2", "")]


@pytest.mark.parametrize("missed", [{3, 4}, {5, 6, 7}], ids=["jumps", "lags"])
async def test_what_a_consumer_leaves_out_is_read_from_the_leader(logs, monkeypatch, missed):
    await logs.check(*(f"a/{n}" for n in range(2, 8)))
    read = logs.storage.read

    async def faulty(stream, *where, **options):
        async for page in read(stream, *where, **options):
            if page := [each for each in page if stream != LOG or each.sequence not in missed]:
                yield page

    monkeypatch.setattr(logs.storage, "read", faulty)
    assert await logs.look() == [f"a/{n}" for n in range(2, 8)]


async def test_a_time_is_found_among_sequences_with_holes(logs):
    storage = logs.storage
    await logs.check(*(f"a/{n}" for n in range(2, 12)))
    times = {n: (await storage.first(LOG, ">", n)).time for n in range(1, 12)}
    for gone in (holes := (1, 4, 5, 6, 10)):
        await storage.remove(LOG, gone)
    for time in (0, *times.values()):
        later = [n for n in times if times[n] > time and n not in holes]
        assert await scanning.held_at(storage, LOG, time, 11) == min(later, default=12) - 1
