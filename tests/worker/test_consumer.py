"""Reading a log in pages, from a real server."""

import asyncio
import secrets

import pytest

from tests.worker.support import storage_of
from tidegate.errors import Unavailable
from tidegate.wire import subjects
from tidegate.worker.storage import consumer
from tidegate.worker.storage.consumer import PAGE_BYTES, PAGE_MESSAGES, PageReader
from tidegate.worker.storage.scanning import read_all

STREAM = subjects.log_stream("other")


@pytest.fixture
async def storage(stack):
    async with storage_of(stack) as opened:
        yield opened


@pytest.fixture
async def subject(storage):
    own = subjects.log("other", secrets.token_hex(8))
    yield own
    await storage.purge(STREAM, own)


@pytest.fixture(autouse=True)
def no_pull_times_out(monkeypatch):
    """A pull whose end goes unnoticed then hangs its test, and does not merely slow it."""
    monkeypatch.setattr(consumer, "PULL_SECONDS", 3600)


async def plant(storage, subject, sizes):
    bodies = [(b"%d" % number).ljust(size) for number, size in enumerate(sizes)]
    for body in bodies:
        await storage.put(subject, body)
    return bodies


async def read(storage, subject):
    return [[m.data for m in page] async for page in storage.read(STREAM, subject, 1)]


def intercept(monkeypatch, deliver):
    """Route each message through `deliver(hand_over, subject, reply, header, data)`."""
    real = PageReader.on_message

    def on_message(reader, *message):
        deliver(lambda *given: real(reader, *given), *message)

    monkeypatch.setattr(PageReader, "on_message", on_message)


async def test_a_log_of_any_mix_of_sizes_is_read_whole_in_bounded_pages(storage, subject):
    sizes = [PAGE_BYTES + 1, *[10] * (2 * PAGE_MESSAGES + 1), *[PAGE_BYTES // 3] * 7]
    bodies = await plant(storage, subject, [*sizes, 2 * PAGE_BYTES, PAGE_BYTES, 10, PAGE_BYTES])
    pages = await read(storage, subject)
    assert [body for page in pages for body in page] == bodies
    assert max(map(len, pages)) == PAGE_MESSAGES
    assert max(sum(map(len, page)) for page in pages if len(page) > 1) <= PAGE_BYTES


async def test_a_status_that_comes_after_the_next_pull_does_not_break_the_read(
    storage, subject, monkeypatch
):
    """Newer servers follow a full page with `409 Batch Completed`, which a reader can outrun."""
    monkeypatch.setattr(consumer, "PAGE_MESSAGES", 2)
    bodies = await plant(storage, subject, [10] * 6)
    pulls, post = [], storage.bus.post

    def noting(to, body, reply=b""):
        pulls.append(reply)
        return post(to, body, reply)

    def after_a_late_status(hand_over, *message):
        for earlier in pulls[:-1]:
            hand_over(earlier, b"", b"NATS/1.0 409 Batch Completed\r\n\r\n", b"")
        asyncio.get_running_loop().call_later(0.01 * len(arrived), hand_over, *message)
        arrived.append(message)

    arrived = []
    monkeypatch.setattr(storage.bus, "post", noting)
    intercept(monkeypatch, after_a_late_status)
    assert await read(storage, subject) == [bodies[:2], bodies[2:4], bodies[4:]]


async def test_a_page_that_uses_its_bytes_exactly_ends_without_a_status(
    storage, subject, monkeypatch
):
    bodies, sizes = await plant(storage, subject, [10] * 3), []

    def measuring(hand_over, *message):
        sizes.append(sum(map(len, message)))
        hand_over(*message)

    intercept(monkeypatch, measuring)
    await read(storage, subject)
    monkeypatch.setattr(consumer, "PAGE_BYTES", sizes[0] + sizes[1])
    assert await read(storage, subject) == [bodies[:2], bodies[2:]]


async def test_a_message_that_is_lost_on_the_way_is_an_error(storage, subject, monkeypatch):
    bodies = await plant(storage, subject, [10] * 3)
    intercept(
        monkeypatch, lambda hand_over, *message: message[3] == bodies[1] or hand_over(*message)
    )
    with pytest.raises(Unavailable, match="middle of a read"):
        await read(storage, subject)


async def test_a_pull_that_finds_no_consumer_yet_is_sent_again(storage, subject, monkeypatch):
    bodies, post = await plant(storage, subject, [10] * 3), storage.bus.post

    def astray_once(to, body, reply):
        monkeypatch.setattr(storage.bus, "post", post)
        return post(subjects.log("nobody", "listens").encode(), body, reply)

    monkeypatch.setattr(storage.bus, "post", astray_once)
    assert await read(storage, subject) == [bodies]


async def test_a_read_from_any_place_among_many_logs_is_whole(storage, monkeypatch):
    """2.9.10 often miscounts what is pending here, and leaves a pull for too many unanswered."""
    monkeypatch.setattr(consumer, "PULL_SECONDS", 2.0)
    order = "aabbabaababccccccddeececdcedddeeffffffggggghhhghhghhhigjgjjgjgjjjj"
    own = {letter: subjects.log("other", secrets.token_hex(8)) for letter in order}
    before = (await storage.describe(STREAM)).state.last_seq
    for number, letter in enumerate(order):
        await storage.put(own[letter], b"%d" % number)
    for skipped in [*range(len(order) + 1)] * 3:
        runs = read_all(storage, STREAM, subjects.logs("other"), before + skipped + 1)
        found = [int(each.data) async for run in runs for each in run]
        assert found == list(range(skipped, len(order)))
    for each in own.values():
        await storage.purge(STREAM, each)


@pytest.mark.parametrize("statuses", [True, False])
async def test_a_count_of_pending_messages_that_is_too_high_does_not_break_the_read(
    storage, subject, monkeypatch, statuses
):
    monkeypatch.setattr(consumer, "PULL_SECONDS", 2.0)
    bodies = await plant(storage, subject, [10] * 3)

    def overcounting(hand_over, to, reply, header, data):
        if reply:
            hand_over(to, reply + b"9", header, data)
        elif statuses and to.endswith(b".1"):
            hand_over(to, reply, header, data)

    intercept(monkeypatch, overcounting)
    assert await read(storage, subject) == [bodies]
