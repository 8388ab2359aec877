"""Data sets in the service: putting, binding, failing and retention."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from msgspec.structs import replace

import tidegate
from tests.worker.support import ALLOW, eventually, plain, storage_of
from tidegate import InvalidRequest
from tidegate.client.admin import Admin
from tidegate.client.datarows import load_data
from tidegate.wire import subjects
from tidegate.worker.settings import WorkerSettings
from tidegate.worker.storage import data as stored_data
from tidegate.worker.storage.registry import Configuration

ROWS = [f"user{n}@example.test" for n in range(30_000)]  # several chunks


def denying(name):
    return f"""{ALLOW}
        .decl Blocked(address: symbol)
        .input Blocked(data="{name}")
        Unauthorized(i) :- Arg(i, "to", who), Blocked(who).
        Unauthorized(i) :-
            Actions(i, _), CurrentDepends(m), ToolResult(m, "read", args),
            Blocked(@json_get_str(args, "from")).
    """


@asynccontextmanager
async def connected(stack, tenant="default"):
    async with (
        tidegate.connect(stack.profile("operator", tenant)) as operator,
        tidegate.connect(stack.profile("agent", tenant)) as agent,
    ):
        yield Admin(operator), agent


def send(session, to):
    return session.check_tool_call("send", {"to": to})


async def test_a_new_version_binds_live_sessions_and_outlasts_every_worker(make_stack):
    stack = make_stack(workers=2)
    async with connected(stack) as (admin, agent):
        first = await admin.put_data("list", ROWS)
        assert (first.rows, first.chunks > 2, first.by) == (len(ROWS), True, "operator")
        sessions = [await agent.session(denying("list")).open() for _ in range(6)]
        for session in sessions:
            await session.record("mail", result_of=("read", {"from": "eve@x.test"}))
            assert not await send(session, ROWS[-1])
            assert (allowed := await send(session, "ann@x.test"))
            assert allowed.data == (("list", first.version),)
        second = await admin.put_data("list", ["eve@x.test"])
        for _ in range(2):
            for session in sessions:
                denied = await send(session, "ann@x.test")
                assert (denied.verdict, denied.data) == ("deny", (("list", second.version),))
                assert "data set" not in denied.denial_reasons[0]
            for worker in stack.workers:
                worker.kill()
            await asyncio.to_thread(stack.add_worker)
        assert await admin.data_sets() == {"list": second}
        await admin.put_data("list", await admin.read_data(first.version))
        assert await send(sessions[0], "ann@x.test") and not await send(sessions[0], ROWS[0])


async def test_nothing_leaves_the_floor_without_its_rows(make_stack):
    async with connected(make_stack()) as (admin, agent):
        with pytest.raises(InvalidRequest, match="there is none of that name"):
            await admin.set_floor(denying("list"))
        info = await admin.put_data("list", [{"address": "eve@x.test"}])
        await admin.set_floor(denying("list"))
        with pytest.raises(InvalidRequest, match=r"the floor could not read.*no column `address`"):
            await admin.put_data("list", [{"email": "bob@x.test"}])
        with pytest.raises(InvalidRequest, match="is read by the floor"):
            await admin.delete_data("list")
        with pytest.raises(InvalidRequest, match="not a whole number"):
            await admin.push("p", '.decl N(address: number)\n.input N(data="list")')
        session = await agent.session(ALLOW).open()
        assert await send(session, "bob@x.test")
        denied = await send(session, "eve@x.test")
        assert (denied.reasons[0].origin, denied.data) == ("floor", (("list", info.version),))


async def test_a_set_that_is_deleted_or_another_tenants_denies_and_is_not_empty(stack):
    async with connected(stack) as (admin, agent), connected(stack, "other") as (other, stranger):
        info = await admin.put_data("short-lived", ["eve@x.test"])
        session = await agent.session(denying("short-lived")).open()
        assert await send(session, "bob@x.test")
        foreign = await stranger.session(denying("short-lived")).open()
        assert not await send(foreign, "bob@x.test")
        with pytest.raises(InvalidRequest, match="no longer stored"):
            await other.read_data(info.version)
        with pytest.raises(InvalidRequest, match="does not hold"):
            await Admin(agent).put_data("short-lived", [])
        await admin.delete_data("short-lived")
        assert "none of that name" in (await send(session, "bob@x.test")).denial_reasons[0]
        with pytest.raises(InvalidRequest, match="there is no data set"):
            await admin.delete_data("short-lived")


async def test_an_upload_that_is_cut_short_or_changed_is_never_in_force(stack):
    rows = load_data("cut", ROWS[1:])
    async with plain(stack.operator) as raw, connected(stack) as (admin, _):

        async def ask(op, version=rows.version, **fields):
            body = json.dumps({"op": op, "data_version": version, **fields}).encode()
            return (await raw.connection.request(f"{raw.prefix}.admin", body, 20)).data.decode()

        await ask("put_chunk", number=0, text=rows.chunks[0].decode())
        assert "is not stored" in await ask("put_data", name="cut", chunks=len(rows.chunks))
        assert "another hash" in await ask("put_data", name="cut", chunks=1)
        assert "no longer stored" in await ask("get_chunk")
        assert "cut" not in await admin.data_sets()
        assert (await admin.put_data("cut", rows)).rows == len(ROWS) - 1
        assert "other content" in await ask("put_chunk", number=0, text='["x"]\n')
        assert '"invalid_request"' in await ask("put_data", name="cut", chunks=1)


async def test_an_old_version_stays_while_a_session_may_have_read_it(make_stack):
    stack = make_stack()
    async with connected(stack) as (admin, agent), storage_of(stack) as storage:
        await storage.read_clock()

        async def kept():
            await stored_data.sweep(storage, "default", 0.2)
            parts, _ = await storage.listing(subjects.STATE_STREAM, subjects.data_part("default"))
            return {part.split(".")[-2] for part in parts}

        await stored_data.write_chunk(storage, "default", "0" * 24, 0, b'["abandoned"]\n')
        await admin.put_data("list", ["unread"])
        read = await admin.put_data("list", ROWS)
        session = await agent.session(denying("list")).open()
        assert await send(session, "ann@x.test")
        latest = await admin.put_data("list", ["latest"])
        await agent.session(denying("list")).open()
        assert await kept() == {read.version, latest.version}
        await admin.delete_session(session.id)
        assert await kept() == {latest.version}


async def test_a_worker_sweeps_by_itself(make_stack):
    stack = make_stack(settings=WorkerSettings(retention_seconds=4))
    async with connected(stack) as (admin, _):
        old = await admin.put_data("list", ["old"])
        new = await admin.put_data("list", [])

        async def gone():
            try:
                await admin.read_data(old.version)
            except InvalidRequest:
                return True

        await eventually(gone)
        assert (await admin.read_data(new.version)).rows == 0


async def test_a_tenant_with_a_set_is_stored_in_a_format_that_older_workers_refuse(make_stack):
    stack = make_stack()
    async with connected(stack) as (admin, _), storage_of(stack) as storage:
        subject = subjects.configuration("default")
        await storage.update(subject, Configuration, lambda old, _: replace(old, version=1))
        await admin.put_data("list", ["eve@x.test"])
        assert (await storage.load(subject, Configuration))[0].version > 1
