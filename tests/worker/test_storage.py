"""What a worker needs of its server and its streams, and what it makes of what it finds there."""

import asyncio
import json
import secrets
from pathlib import Path

import pytest

import tidegate
from tests.stacks import free_ports, log_of, nats_server_version
from tests.worker.support import ALLOW, eventually, storage_of, stored, verdict
from tidegate.bus.profile import Profile, find_profile
from tidegate.client.admin import Admin
from tidegate.deploy.processes import start_server, start_worker
from tidegate.wire import subjects
from tidegate.worker.settings import WorkerSettings
from tidegate.worker.storage import retention
from tidegate.worker.storage.jetstream import budgets_settings, log_settings
from tidegate.worker.storage.registry import write_roles
from tidegate.worker.storage.streams import OLDEST_CLUSTER

# One stored entry a line, as version 1 wrote them. Every later version must still open it.
SAMPLE = Path(__file__).with_name("log-version-1.jsonl").read_bytes().splitlines()


@pytest.fixture
async def storage(stack):
    async with storage_of(stack) as opened:
        yield opened


@pytest.fixture
async def planted(stack, storage):
    """Stores entries as a new session's log, and returns a handle on it."""

    async def plant(entries):
        name = secrets.token_hex(8)
        for entry in entries:
            await storage.put(subjects.log("other", name), entry)
        return client.attach(name)

    async with tidegate.connect(stack.profile("agent", "other"), timeout=2) as client:
        await (await client.session().open()).end()
        yield plant


@pytest.fixture
def bare_server(tmp_path):
    """Starts a server with JetStream and the given lines of configuration, and returns its URL."""
    started = []

    def start(lines=""):
        (port,) = free_ports(1)
        config = tmp_path / "nats.conf"
        store = json.dumps(str(tmp_path))
        config.write_text(f"listen: 127.0.0.1:{port}\njetstream {{ store_dir: {store} }}\n{lines}")
        started.append(start_server(config))
        started[0].wait_ready()
        return f"nats://127.0.0.1:{port}"

    yield start
    for server in started:
        server.kill()


async def test_a_log_stored_in_version_1_still_opens(planted):
    session = await planted(SAMPLE)
    assert [await verdict(session, key=key) for key in "kj"] == ["deny", "allow"]
    assert [await verdict(session, "spend") for _ in range(2)] == ["allow", "deny"]
    assert (await session.approval(f"{session.id}/asked")).standing == "used"


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        (SAMPLE[1:], "entry 1 is missing"),
        (SAMPLE[:2] + SAMPLE[3:], "entry 3 is missing"),
        ([SAMPLE[0], b"{", SAMPLE[2]], "cannot be read"),
    ],
    ids=["head", "gap", "garbage"],
)
async def test_a_damaged_log_is_an_error(planted, entries, cause):
    with pytest.raises(tidegate.InvalidRequest, match=cause):
        await verdict(await planted(entries))


async def test_a_log_in_a_later_format_is_not_guessed_at(planted, storage):
    session = await planted([SAMPLE[0], b'{"version":3,"number":"two"}'])
    with pytest.raises(tidegate.Unavailable, match="format 3"):
        await verdict(session)
    # Or every later listing of this shared tenant would be refused too.
    await storage.purge(subjects.log_stream("other"), subjects.log("other", session.id))


async def test_a_read_leaves_no_consumer_behind(planted, storage):
    await verdict(await planted(SAMPLE))

    async def none_left():
        return not await storage.js.consumers_info("TIDEGATE_LOG_other")

    await eventually(none_left, timeout=10)


@pytest.mark.parametrize("limit", ["max_age", "max_bytes", "max_msgs", "max_msgs_per_subject"])
async def test_a_stream_that_could_drop_a_sessions_head_is_refused(stack, storage, limit):
    tenant = secrets.token_hex(4)
    await storage.js.add_stream(**log_settings(tenant) | {limit: 10**9})
    with pytest.raises(tidegate.InvalidRequest, match=f"has {limit} = "):
        await write_roles(find_profile(stack.worker), tenant, {})
    await storage.js.delete_stream(subjects.log_stream(tenant))


async def test_a_limit_that_could_drop_a_budgets_entries_stops_its_tenant(make_stack):
    stack = make_stack()
    async with storage_of(stack) as storage, tidegate.connect(stack.agent) as client:
        await storage.js.update_stream(**budgets_settings("default") | {"max_age": 3_600})
        with pytest.raises(tidegate.InvalidRequest, match="BUDGETS_default has max_age"):
            await client.session(ALLOW).open()


async def test_jetstreams_errors_reach_the_worker_as_tidegates_own(storage):
    nowhere, subject = subjects.log_stream("nobody"), subjects.log("nobody", "s")
    for call in (storage.last, storage.first, storage.purge, storage.listing):
        with pytest.raises(tidegate.Unavailable, match="JetStream says: stream not found"):
            await call(nowhere, subject)
    with pytest.raises(tidegate.Unavailable, match="JetStream says: stream not found"):
        await stored(storage, "s", "nobody")
    with pytest.raises(tidegate.Unavailable, match="JetStream did not answer: nothing is listen"):
        await storage.put(subject, b"{}")
    await storage.bus.shut()
    with pytest.raises(tidegate.Unavailable, match="did not answer: NATS is out of reach"):
        await storage.first(subjects.STATE_STREAM, subjects.ALL_STATE)


async def test_a_fenced_write_with_no_room_for_its_header_leaves_the_connection_open(storage):
    subject = subjects.revision("other", secrets.token_hex(4))
    with pytest.raises(tidegate.InvalidRequest, match="max_payload"):
        await storage.swap(subject, b"x" * storage.bus.max_payload, 0)
    assert [await storage.swap(subject, b"{}", 0) for _ in range(2)] == [True, False]


async def test_retention_erases_whole_idle_sessions_and_spares_all_of_a_busy_one(make_stack):
    stack = make_stack(settings=WorkerSettings(retention_seconds=2))
    async with (
        tidegate.connect(stack.agent) as client,
        tidegate.connect(stack.operator) as operator,
        storage_of(stack) as storage,
    ):
        busy, idle = [await client.session(ALLOW).open() for _ in range(2)]

        async def swept():
            assert await verdict(busy) == "allow"
            return (
                await retention.progress(storage, subjects.part_of(log_of(idle.id)[1]))
            ).tombstones

        await eventually(swept)
        assert [json.loads(m.data)["tombstone"] for m in await stored(storage, idle.id)] == [True]
        assert json.loads((await stored(storage, busy.id))[0].data)["number"] == 1
        assert (await Admin(operator).status()).sessions == 1
        for call in (lambda: verdict(idle), client.session(ALLOW, session_id=idle.id).open):
            with pytest.raises(tidegate.InvalidRequest, match="has expired"):
                await call()


@pytest.mark.parametrize(
    "lines",
    ["", "authorization { users: [{user: a, password: b}] }\nno_auth_user: a"],
    ids=range(2),
)
def test_a_worker_refuses_a_bus_that_anyone_can_join(bare_server, tmp_path, lines):
    profile = tmp_path / "worker.toml"
    profile.write_text(f'url = "{bare_server(lines)}"')
    worker = start_worker(profile)
    assert worker.wait() == 2
    assert "asks for no credentials" in worker.output[-1]


async def test_a_server_with_its_default_max_payload_serves_and_names_that_limit(
    bare_server, tmp_path
):
    url, path = bare_server(), tmp_path / "worker.toml"
    path.write_text(f'url = "{url}"')
    await write_roles(Profile(url), "t", {"p": []})
    worker = start_worker(path, "--allow-unauthenticated")
    try:
        worker.wait_ready()
        async with tidegate.connect(Profile(url, "t", "p")) as client:
            session = await client.session(ALLOW).open()
            await session.record("x" * (2**20 - 2_000))
            # The first fits in a request, but not in an append with its header.
            for size in (2**20 - 500, 2**20):
                with pytest.raises(tidegate.InvalidRequest, match="max_payload of 1,048,576"):
                    await session.record("x" * size)
            session.discard_failed()
            assert await verdict(session) == "allow"
    finally:
        worker.kill()


async def test_a_request_imported_from_another_account_is_answered(bare_server, tmp_path):
    url = bare_server("""
        accounts {
          SERVICE { jetstream: enabled, users: [{user: w, password: w}]
                    exports: [{service: "tidegate.v1.t.p.>"}] }
          TEAM { users: [{user: p, password: p}]
                 imports: [{service: {account: SERVICE, subject: "tidegate.v1.t.p.>"}}] }
        }
    """)
    path, settings = tmp_path / "worker.toml", tmp_path / "settings.toml"
    path.write_text(f'url = "{url}"\nuser = "w"\npassword = "w"')
    settings.write_text("cross_account = true")
    await write_roles(find_profile(path), "t", {"p": []})
    worker = start_worker(path, "--settings", str(settings))
    try:
        worker.wait_ready()
        async with tidegate.connect(Profile(url, "t", "p", "p", "p")) as client:
            session = await client.session(ALLOW).open()
            assert await asyncio.gather(verdict(session), verdict(session)) == ["allow"] * 2
    finally:
        worker.kill()


async def test_replicated_streams_are_refused_on_an_old_server(bare_server):
    if nats_server_version() >= OLDEST_CLUSTER:
        pytest.skip("the nats-server on PATH is new enough to replicate")
    with pytest.raises(tidegate.InvalidRequest, match=r"2\.10\.23 or later"):
        await write_roles(Profile(bare_server()), "t", {}, replicas=3)
