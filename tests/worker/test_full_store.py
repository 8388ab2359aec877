"""A store with no room left is reported, and an operator can still revoke and erase."""

import asyncio
import json
import secrets

import pytest

import tidegate
from tests.stacks import nats_server_version
from tests.worker.support import (
    ALLOW,
    eventually,
    http,
    plain,
    storage_of,
    stored,
    verdict,
)
from tidegate.bus.profile import find_profile
from tidegate.client.admin import Admin
from tidegate.wire import subjects
from tidegate.worker.settings import WorkerSettings
from tidegate.worker.storage import retention
from tidegate.worker.storage.jetstream import StoreFull
from tidegate.worker.storage.streams import OLDEST_BYTE_LIMIT, OLDEST_QUOTA

SERVER = {"jetstream {": "jetstream {\n  max_file_store: 16MB"}
ACCOUNT = {"jetstream: enabled": "jetstream { max_file: 16MB }"}
SIZED = {"jetstream: enabled": "jetstream { max_file: 1GB, max_bytes_required: true }"}
COUNTS_WHAT_IS_PURGED = nats_server_version() < (2, 9, 15)  # until it restarts
WATCHED = WorkerSettings(http=":0")


async def fill(stack, session="big", size=1_000_000):
    """Record in a session until the service refuses, and then use up the last bytes."""
    async with plain(stack.agent) as agent:
        result = await agent.ask(session, {"op": "open", "id": "o", "policy": {"text": ALLOW}})
        while size > 1:
            record = {"op": "record", "id": secrets.token_hex(8), "contents": "x" * size}
            if "code" in (result := await agent.ask(session, record)):
                size //= 30
    return result["message"]


def skip_if_unsafe(limit):
    if limit is ACCOUNT and nats_server_version() < OLDEST_QUOTA:
        pytest.skip("the nats-server on PATH is too old for a quota")


def test_a_quota_is_refused_on_a_server_that_would_lose_data_at_it(make_stack):
    if nats_server_version() >= OLDEST_QUOTA:
        pytest.skip("the nats-server on PATH is new enough for a quota")
    with pytest.raises(tidegate.InvalidRequest, match=r"quota: one needs 2\.10\.11 or later"):
        make_stack(edits=ACCOUNT)


async def all_say(stack, status):
    async def agree():
        return {(await http(worker, "/readyz"))[0] for worker in stack.workers} == {status}

    await eventually(agree)


@pytest.mark.parametrize(
    ("limit", "nodes"), [(SERVER, 1), (ACCOUNT, 1), (ACCOUNT, 3)], ids=["store", "quota", "cluster"]
)
async def test_a_full_store_is_reported_and_can_be_emptied(make_stack, cli, limit, nodes):
    skip_if_unsafe(limit)
    stack = make_stack(edits=limit, nodes=nodes, workers=2, settings=WATCHED)
    async with (
        tidegate.connect(stack.agent) as client,
        tidegate.connect(stack.agent, timeout=0.5) as hasty,
        tidegate.connect(stack.operator) as operator,
    ):
        small = await client.session(ALLOW).open()
        if nodes == 1:
            assert "the store is full" in await fill(stack)
        else:  # three copies of this are 91% of the quota, with the reserve
            big = await client.session(ALLOW, session_id="big").open()
            await big.record("x" * 4_000_000)
            await big.record("y" * 780_000)
        await all_say(stack, 503)
        for worker in stack.workers:
            assert "the store is full" in (await http(worker, "/readyz"))[1]
            assert json.loads(worker.wait_for("the store is full.*delete"))["level"] == "error"
        with pytest.raises(tidegate.Unavailable, match="the store is full"):
            await verdict(hasty.attach(small.id))
        await asyncio.to_thread(stack.add_worker)

        billing = find_profile(stack.profile("billing"))
        await cli("init", "revoke", "billing", "--dir", stack.folder)
        async with tidegate.connect(billing) as revoked:
            with pytest.raises(tidegate.InvalidRequest, match="has not listed"):
                await revoked.session(ALLOW).open()
        await Admin(operator).delete_session("big")
        if COUNTS_WHAT_IS_PURGED:
            await asyncio.to_thread(stack.restart_server)
        await all_say(stack, 200)
        assert await verdict(small) == "allow"
        with pytest.raises(tidegate.InvalidRequest, match="was deleted"):
            await client.session(ALLOW, session_id="big").open()


@pytest.mark.parametrize("limit", [SERVER, ACCOUNT], ids=["store", "quota"])
@pytest.mark.parametrize("reserve", [True, False], ids=["reserve", "none"])
async def test_retention_empties_a_full_store_even_one_that_never_had_a_reserve(
    make_stack, limit, reserve
):
    if COUNTS_WHAT_IS_PURGED and not reserve:
        pytest.skip("on the nats-server on PATH, a purge makes no room")
    skip_if_unsafe(limit)
    stack = make_stack(edits=limit)
    async with storage_of(stack) as storage:
        await fill(stack)
        stack.workers[0].kill()
        if not reserve:
            await storage.purge(subjects.STATE_STREAM, subjects.reserve("*"))
        for size in (200_000, 2_000, 0):
            with pytest.raises(StoreFull):
                while True:
                    await storage.put(subjects.revision("other", secrets.token_hex(2)), bytes(size))
        await storage.read_clock()
        await retention.sweep(storage, storage.bus, "default", -1)
        assert [json.loads(m.data)["tombstone"] for m in await stored(storage, "big")] == [True]
        if not COUNTS_WHAT_IS_PURGED:
            await storage.put(subjects.revision("other", "fits"), bytes(1_000_000))


async def test_an_account_that_needs_sized_streams_hosts_the_service(make_stack, cli, tmp_path):
    with pytest.raises(tidegate.InvalidRequest, match="set `stream_bytes`"):
        make_stack(edits=SIZED)
    sized = {"stream_bytes": 8 * 2**20}
    if nats_server_version() < OLDEST_BYTE_LIMIT:
        with pytest.raises(tidegate.InvalidRequest, match=r"2\.10\.26 or later"):
            make_stack(edits=SIZED, deployment=sized)
        return
    stack = make_stack(edits=SIZED, deployment=sized, settings=WATCHED)
    async with (
        tidegate.connect(stack.agent) as client,
        tidegate.connect(stack.profile("agent", "other")) as neighbour,
        tidegate.connect(stack.operator) as operator,
        storage_of(stack) as storage,
    ):
        assert "log is at its limit" in await fill(stack)
        assert json.loads((await stored(storage, "big"))[0].data)["number"] == 1
        assert await verdict(await neighbour.session(ALLOW).open()) == "allow"
        assert (await http(stack.workers[0], "/readyz"))[0] == 200
        await Admin(operator).delete_session("big")
        await Admin(operator).status()  # which has the worker look again
        assert await verdict(await client.session(ALLOW).open()) == "allow"

        for size in (9, 1):  # a limit is raised, and never lowered
            await cli("init", "--dir", stack.folder, "--stream-bytes", size * 2**20)
            await cli("init", "apply", "--dir", stack.folder)
            assert {s.config.max_bytes for s in await storage.js.streams_info()} == {9 * 2**20}
