"""A tenant's log over several streams. No setting ever moves a session, or lets it open afresh."""

import asyncio
import json

import pytest

import tidegate
from tests.worker.support import ALLOW, TAINT, eventually, secret, storage_of, verdict
from tidegate.bus.profile import find_profile
from tidegate.client.admin import Admin
from tidegate.deploy.settings import LOG_STREAMS
from tidegate.wire import subjects
from tidegate.worker.storage import browsing, registry, retention
from tidegate.worker.storage.jetstream import log_settings

NAMES = [f"s{n}" for n in range(16)]
ONE = {"default": {"agent": []}}


async def open_tainted(client):
    for name in NAMES:
        await secret(await client.session(TAINT, session_id=name).open())


def test_a_session_is_where_earlier_versions_put_it():
    def home(session, count):
        subject = subjects.log(subjects.part_for(subjects.parts("t", count), session), session)
        assert (subjects.tenant_of(subject), subjects.session_of(subject)) == ("t", session)
        return subjects.stream_of(subject), subject

    assert home("a", 1) == ("TIDEGATE_LOG_t", "tidegate.log.t.a")
    assert home("a", 4) == ("TIDEGATE_LOG_t~4of4", "tidegate.log.t~4of4.a")
    assert home("d", 4) == ("TIDEGATE_LOG_t", "tidegate.log.t~1of4.d")
    assert home("é", 4) == ("TIDEGATE_LOG_t~3of4", "tidegate.log.t~3of4.~w6k")
    assert len({subjects.log_stream(part) for part in subjects.parts("t", 64)}) == 64


async def test_sessions_are_spread_and_are_listed_counted_and_erased_as_one_log(
    make_stack, monkeypatch
):
    stack = make_stack()
    async with (
        tidegate.connect(stack.agent) as client,
        tidegate.connect(stack.operator) as operator,
        storage_of(stack) as storage,
    ):
        admin, parts = Admin(operator), await registry.parts(storage, "default")
        await open_tainted(client)
        held = [(await storage.listing(subjects.log_stream(part)))[1] for part in parts]
        assert len(held) == LOG_STREAMS and sum(held) == len(NAMES) and all(held)
        assert sorted([each.id async for each in admin.sessions()]) == sorted(NAMES)

        monkeypatch.setattr(browsing, "PAGE_SESSIONS", 3)
        pages = [await browsing.sessions(storage, parts, 0, 2**20)]
        while pages[-1].next:
            pages.append(await browsing.sessions(storage, parts, pages[-1].next, 2**20))
        assert sorted(each.id for page in pages for each in page.items) == sorted(NAMES)

        for name in NAMES[:8]:
            assert len([event async for event in admin.events(name)]) == 2
            await admin.delete_session(name)
        status = await admin.status()
        assert (status.sessions, status.log_streams) == (8, LOG_STREAMS)
        await storage.read_clock()
        await retention.sweep(storage, storage.bus, "default", -1)
        assert (await admin.status()).sessions == 0
        for name in NAMES:
            with pytest.raises(tidegate.InvalidRequest, match="has expired"):
                await client.session(ALLOW, session_id=name).open()


@pytest.mark.parametrize(("first", "then"), [(1, 8), (4, 1), (4, 2)])
@pytest.mark.parametrize("lost", [False, True], ids=["kept", "configuration lost"])
async def test_a_changed_setting_is_for_new_tenants_only(make_stack, cli, first, then, lost):
    stack = make_stack(deployment={"log_streams": first})
    async with tidegate.connect(stack.agent) as client, storage_of(stack) as storage:
        await open_tainted(client)
        stack.workers[0].kill()
        if lost:
            await storage.purge(subjects.STATE_STREAM, subjects.configuration("default"))
        await cli("init", "--dir", stack.folder, "--log-streams", then)
        said = await cli("init", "apply", "--dir", stack.folder)
        assert f"'default' keeps log_streams = {first}" in said.err
        await asyncio.to_thread(stack.add_worker)
        for name in NAMES:
            with pytest.raises(tidegate.InvalidRequest):
                await client.session(ALLOW, session_id=name).open()
        async with tidegate.connect(stack.agent) as fresh:
            assert {await verdict(fresh.attach(name)) for name in NAMES} == {"deny"}


async def test_of_two_who_create_a_tenant_at_once_one_sets_the_count(make_stack):
    stack = make_stack(workers=0)
    profile = find_profile(stack.worker)
    racing = (registry.write_roles(profile, "new", {"p": []}, log_streams=n) for n in (1, 2, 3))
    results = await asyncio.gather(*racing, return_exceptions=True)
    (count,) = {each for each in results if not isinstance(each, tidegate.TidegateError)}
    async with storage_of(stack) as storage:
        names = [stream.config.name for stream in await storage.js.streams_info()]
        assert len(await registry.parts(storage, "new")) == count
    assert len([name for name in names if name.startswith("TIDEGATE_LOG_new")]) == count


async def test_a_tenant_that_does_not_fit_leaves_nothing_and_can_be_made_with_fewer(make_stack):
    limited = {"jetstream: enabled": "jetstream { max_streams: 10 }"}
    stack = make_stack(workers=0, tenants=ONE, deployment={"log_streams": 1}, edits=limited)
    profile = find_profile(stack.worker)
    for count in (8, 4):  # with 4, it is the feed's stream that does not fit
        with pytest.raises(tidegate.Unavailable, match="--log-streams"):
            await registry.write_roles(profile, "new", {"p": []}, log_streams=count)
    assert await registry.write_roles(profile, "new", {"p": []}, log_streams=3) == 3


async def test_a_tenant_in_use_keeps_its_streams_when_another_does_not_fit(make_stack):
    limited = {"jetstream: enabled": "jetstream { max_streams: 6 }"}
    stack = make_stack(tenants=ONE, deployment={"log_streams": 2}, edits=limited)
    async with tidegate.connect(stack.agent) as client, storage_of(stack) as storage:
        await secret(session := await client.session(TAINT).open())
        await storage.delete(subjects.budgets_stream("default"))
        await storage.js.add_stream(name="UNRELATED", subjects=["unrelated"])
        await storage.purge(subjects.STATE_STREAM, subjects.configuration("default"))
        with pytest.raises(tidegate.Unavailable, match="no more streams"):
            await registry.prepare(storage, 1, "default")
        await storage.delete("UNRELATED")
        await registry.write_roles(find_profile(stack.worker), "default", {"agent": []})
        assert await verdict(session) == "deny"


async def test_a_worker_that_knows_only_one_stream_can_do_nothing_with_a_spread_tenant(stack):
    async with storage_of(stack) as storage:
        stored = await storage.last(subjects.STATE_STREAM, subjects.configuration("default"))
        assert json.loads(stored.data)["version"] > 1
        with pytest.raises(tidegate.InvalidRequest, match="has subjects = "):
            await storage.ensure(log_settings("default"), 1, create=True)
        with pytest.raises(tidegate.Unavailable, match="nothing is listening"):
            await storage.swap("tidegate.log.default.s", b"{}", 0)


async def test_a_readmitted_name_loses_its_old_sessions_and_keeps_its_new_in_every_stream(
    make_stack,
):
    stack = make_stack()
    async with tidegate.connect(stack.agent) as client:
        await open_tainted(client)
        for _ in range(40):  # so that one stream is far ahead of the rest
            await verdict(client.attach(NAMES[0]))
        await registry.write_roles(
            find_profile(stack.worker), "default", {"agent": []}, revocations={"agent": "1"}
        )
        for name in NAMES:
            with pytest.raises(tidegate.InvalidRequest, match="revoked and added again"):
                await verdict(client.attach(name))
            new = await client.session(ALLOW, session_id=f"new-{name}").open()
            assert await verdict(new) == "allow"


async def test_a_stream_that_is_gone_stops_only_its_own_sessions(make_stack):
    stack = make_stack()
    async with (
        tidegate.connect(stack.agent) as client,
        tidegate.connect(stack.agent, timeout=0.3) as hasty,
        storage_of(stack) as storage,
    ):
        await open_tainted(client)
        parts = await registry.parts(storage, "default")
        await storage.js.delete_stream(subjects.log_stream(parts[1]))
        await asyncio.to_thread(stack.workers[0].wait_for, "is missing")
        for name in NAMES:
            if subjects.part_for(parts, name) == parts[1]:
                with pytest.raises(tidegate.Unavailable):
                    await verdict(hasty.attach(name))
            else:
                assert await verdict(client.attach(name)) == "deny"


async def test_a_limit_that_is_put_on_any_stream_later_stops_the_tenant(make_stack):
    stack = make_stack()
    async with tidegate.connect(stack.agent) as client, storage_of(stack) as storage:
        session = await client.session(ALLOW).open()
        last = (await registry.parts(storage, "default"))[-1]
        await storage.js.update_stream(**log_settings(last) | {"max_msgs": 1_000})

        async def refused():
            try:
                await verdict(session)
            except tidegate.InvalidRequest as error:
                return "has max_msgs = 1000" in str(error)

        await eventually(refused)


async def test_more_than_one_node_leads_a_tenants_appends(make_stack):
    stack = make_stack(nodes=3, deployment={"log_streams": 16})
    async with tidegate.connect(stack.agent) as client, storage_of(stack) as storage:
        await open_tainted(client)
        assert {await verdict(client.attach(name)) for name in NAMES} == {"deny"}
        streams = map(subjects.log_stream, await registry.parts(storage, "default"))
        leaders = [(await storage.js.stream_info(name)).cluster.leader for name in streams]
    assert len(set(leaders)) > 1
