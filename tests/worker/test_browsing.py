"""An operator reading a long log."""

import json
import secrets

import pytest

from tests.worker.support import storage_of
from tidegate.errors import InvalidRequest
from tidegate.wire import subjects
from tidegate.worker.admin import PAGE_BYTES
from tidegate.worker.storage import browsing


@pytest.fixture
async def storage(stack):
    async with storage_of(stack) as opened:
        yield opened


@pytest.fixture
async def subject(storage):
    own = subjects.log("other", secrets.token_hex(8))
    yield own
    await storage.purge(subjects.stream_of(own), own)


async def plant(storage, subject, numbers, size):
    for number in numbers:
        record = {"op": "record", "id": str(number), "contents": "x" * size}
        event = {"operation": record, "principal": "agent", "roles": [], "time": 0}
        entry = {"version": 1, "number": number, "events": [event]}
        await storage.put(subject, json.dumps(entry).encode())


async def read(storage, subject):
    ids, cursor = [], 0
    while True:
        page = await browsing.events(storage, subject, cursor, PAGE_BYTES)
        ids += [int(event.operation.id) for event in page.items]
        if not (cursor := page.next):
            return ids


@pytest.mark.parametrize("size", [10_000, 300_000, 2_000_000])
async def test_the_server_sends_each_entry_once(storage, subject, size):
    numbers = list(range(1, 6_000_000 // size + 1))
    await plant(storage, subject, numbers, size)
    received, splitter = [], storage.bus._ps._splitter

    def counting(data, feed=splitter.feed):
        received.append(len(data))
        return feed(data)

    splitter.feed = counting
    assert await read(storage, subject) == numbers
    assert 6_000_000 < sum(received) < 6_600_000


@pytest.mark.parametrize("size", [10, PAGE_BYTES], ids=["within a page", "between pages"])
async def test_a_gap_is_an_error(storage, subject, size):
    await plant(storage, subject, [1, 2, 4], size)
    with pytest.raises(InvalidRequest, match="is damaged"):
        await read(storage, subject)
