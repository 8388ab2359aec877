"""A `feed-reader` reads its own tenant's feed, with a plain NATS client, and does nothing else."""

import contextlib
import sys
import tomllib

import nats
import pytest

import tidegate
from tests.deploy.own_server import printed, reload, start_own
from tests.deploy.plain import seen_by_server, verdict
from tests.stacks import drain, free_ports, nats_server_version
from tests.worker.support import eventually
from tidegate.bus.profile import find_profile
from tidegate.deploy.processes import Child, start_server
from tidegate.wire import subjects
from tidegate.worker.storage import registry
from tidegate.worker.storage.jetstream import open_storage

STREAM, FEED = subjects.feed_stream("default"), subjects.feed("default")
READER = "--role", "feed-reader"


@pytest.fixture
def init(cli, tmp_path):
    return lambda *words, **options: cli("init", *words, "--dir", tmp_path, **options)


@pytest.fixture
def port():
    return free_ports(1)[0]


def storage_in(folder):
    return open_storage(find_profile(folder / "worker.toml"), "test")


@contextlib.asynccontextmanager
async def reading(path):
    """The connection of the reader "siem", its subscription, and what the server has refused."""
    login, refused = tomllib.loads(path.read_text()), []
    if "user" in login:
        secret = {"user": login["user"], "password": login["password"]}
    else:
        secret = {"nkeys_seed_str": path.with_name(login["nkey_file"]).read_text().strip()}

    async def on_error(error):
        refused.append(str(error))

    connection = await nats.connect(login["url"].split(","), error_cb=on_error, **secret)
    try:
        jetstream = connection.jetstream(prefix="FEED", timeout=30)
        yield connection, await jetstream.pull_subscribe_bind("reader-siem", STREAM), refused
    finally:
        await connection.close()


async def assert_reads(folder):
    async with storage_in(folder) as storage, reading(folder / "siem.toml") as (_, feed, _):
        for row in (b"1", b"2"):
            await storage.put(FEED, row)
        messages = []
        while len(messages) < 2:
            messages += await feed.fetch(2, 30)
        assert [message.data for message in messages] == [b"1", b"2"]
        for message in messages:
            await message.ack_sync(30)
        info = await feed.consumer_info()
        assert (info.num_pending, info.num_ack_pending) == (0, 0)


async def test_the_manuals_reader_resumes_after_restarts_and_a_rotation(
    init, keep, spawn, port, tmp_path
):
    up = spawn("up", "--dir", tmp_path, "--port", port, "--workers", 0, "--no-gateway")
    path = (await init("add", "siem", *READER)).out.strip()
    for row in ('{"id":"a"}', '{"id":"b"}'):
        async with storage_in(tmp_path) as storage:
            await storage.put(FEED, f"{row}\n".encode())
            siem = keep(Child("siem", [sys.executable, "-c", printed("siem.py"), path], "id"))

            async def acknowledged():
                info = await storage.js.consumer_info(STREAM, "reader-siem")
                return not info.num_ack_pending

            await eventually(acknowledged)
        siem.kill()
        assert list(siem.output) == [row]
        await init("rotate", "siem")
        drain(up)
        up = spawn("up", "--dir", tmp_path, "--port", port, "--workers", 0, "--no-gateway")


async def test_a_reader_can_change_nothing_and_read_nothing_else(init, keep, port, tmp_path):
    await init("--listen", f"127.0.0.1:{port}", "--log-streams", 1)
    await init("add", "siem", *READER, "--offline")
    await init("add", "second", *READER, "--offline")
    await init("add", "siem", *READER, "--offline", "--tenant", "other")
    keep(start_server(tmp_path / "nats.conf"))
    await init("apply")
    others = [
        *subjects.reader_subjects("other", "siem")[:2],
        *subjects.reader_subjects("default", "second")[:2],
        f"$JS.ACK.{STREAM}.reader-second.1.1.1.1.0",
        f"FEED.CONSUMER.CREATE.{STREAM}",
        f"$JS.API.STREAM.PURGE.{STREAM}",
        subjects.any_worker("default", "siem"),
        subjects.configuration("default"),
        subjects.log("default", "s"),
        FEED,
    ]
    async with (
        storage_in(tmp_path) as storage,
        reading(tmp_path / "siem.toml") as (connection, feed, refused),
    ):
        assert "siem" not in (await registry.read(storage, "default"))[0].roles
        for _ in range(50):
            await storage.put(FEED, b"{}")
        (message,) = await feed.fetch(1, 30)
        before = [(each.config.name, each.state) for each in await storage.js.streams_info()]
        for subject in others:
            await connection.publish(subject, b"{}")
            for own in (*subjects.reader_subjects("default", "siem")[:2], message.reply):
                await connection.publish(own, b"", reply=subject)
        for subject in (">", FEED):
            await connection.subscribe(subject)
        await seen_by_server(connection)
        await message.ack_sync(30)  # behind those, in each of the server's queues
        await feed.consumer_info()
        await feed.fetch(1, 30)
        assert len([error for error in refused if "with reply" not in error]) == len(others) + 2
        assert [
            (each.config.name, each.state) for each in await storage.js.streams_info()
        ] == before
        second = await storage.js.consumer_info(STREAM, "reader-second")
        assert (second.num_pending, second.num_waiting) == (50, 0)
    with pytest.raises(tidegate.InvalidRequest, match="permissions violation"):
        await verdict(tmp_path / "siem.toml")


@pytest.mark.parametrize("auth", ["password", "nkey"])
async def test_a_reader_on_your_own_server_until_it_is_revoked(init, keep, port, tmp_path, auth):
    await init("--url", f"nats://127.0.0.1:{port}", "--auth", auth)
    config = printed("server.conf")
    if auth == "nkey" and nats_server_version() >= (2, 14):
        config += "feature_flags { js_ack_fc_v2: true }"
    server = keep(start_own(tmp_path, port, config))
    assert "send another" in (await init("add", "siem", *READER)).err
    assert "Reloaded" in reload(server)
    for _ in range(2):
        assert "Reloaded" in reload(server)
        await assert_reads(tmp_path)
    async with storage_in(tmp_path) as storage, reading(tmp_path / "siem.toml") as (siem, *_):
        await storage.js.add_consumer(STREAM, durable_name="the-operators")
        await init("revoke", "siem")
        assert [each.name for each in await storage.js.consumers_info(STREAM)] == ["the-operators"]
        assert "Reloaded" in reload(server)

        async def cut_off():
            return not siem.is_connected

        await eventually(cut_off)


async def test_a_reader_on_a_cluster(make_stack):
    stack = make_stack(nodes=3, workers=0, tenants={"default": {"siem": ["feed-reader"]}})
    await assert_reads(stack.folder)
