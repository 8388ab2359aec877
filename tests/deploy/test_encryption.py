"""The store of a server that Tidegate configures is encrypted, and never meets another key."""

import asyncio
import shutil

import pytest

import tidegate
from tests.deploy.plain import NO_SENDING
from tests.stacks import drain, free_ports, log_of, nats_server_version
from tests.worker.support import storage_of
from tidegate.deploy.deployment import SECRETS_FILE
from tidegate.deploy.encryption import KEY_FILE, MARK_FILE
from tidegate.deploy.processes import start_server
from tidegate.worker.storage import retention

IN_THE_CLEAR = {f'include "{KEY_FILE}"': ""}
BODY, SUBJECT, HEADER = b"words of a message", b"id-of-a-session", b"Nats-Expected"


def readable(folder):
    files = [path.read_bytes() for path in (folder / "data").rglob("*") if path.is_file()]
    return {text for text in (BODY, SUBJECT, HEADER) if any(text in file for file in files)}


async def used(stack):
    async with tidegate.connect(stack.agent, timeout=60) as client:
        session = await client.session(NO_SENDING, session_id=SUBJECT.decode()).open()
        await session.record(BODY.decode())
        assert await session.check_tool_call("read")
    await asyncio.to_thread(stack.stop)
    return stack.folder


async def assert_whole(stack):
    async with tidegate.connect(stack.agent, timeout=60) as client:
        session = client.attach(SUBJECT.decode())
        decisions = await session.check_tool_calls([("send", {}), ("read", {})])
    assert [decision.verdict for decision in decisions] == ["deny", "allow"]


async def test_a_store_in_the_clear_opens_whole_and_is_encrypted_before_it_is_read(make_stack):
    old = make_stack(edits=IN_THE_CLEAR, tenants=None)
    async with storage_of(
        old
    ) as storage:  # several blocks, too old to be read as the server starts
        await storage.js.add_stream(name="OLD", subjects=["tidegate.feed.x"], duplicate_window=0.1)
        for _ in range(20):
            await storage.put("tidegate.feed.x", BODY * 50_000)
    folder = await used(old)
    (folder / KEY_FILE).unlink()
    (folder / "data" / MARK_FILE).unlink()
    assert readable(folder) == {BODY, SUBJECT, HEADER}

    stack = make_stack(folder=folder)
    # 2.9 keeps an index of subjects, which it never encrypts.
    left = {SUBJECT} if nats_server_version() < (2, 10) else set()
    assert readable(folder) <= left
    assert not any("not encrypted" in notice for notice in stack.notices)
    await assert_whole(stack)
    await asyncio.to_thread(stack.stop)
    assert readable(folder) <= left


async def test_a_server_that_still_runs_without_the_key_is_reported(cli, keep, tmp_path):
    await cli("init", "--dir", tmp_path, "--listen", f"127.0.0.1:{free_ports(1)[0]}")
    config = tmp_path / "nats.conf"
    config.write_text(config.read_text().replace(*next(iter(IN_THE_CLEAR.items()))))
    server = keep(start_server(config))
    assert "not encrypted yet" in (await cli("init", "apply", "--dir", tmp_path)).err
    drain(server)
    await cli("init", "--dir", tmp_path)
    keep(start_server(config))
    assert "not encrypted" not in (await cli("init", "apply", "--dir", tmp_path)).err


async def test_a_lost_or_wrong_key_is_refused_before_it_costs_the_store(cli, make_stack, tmp_path):
    folder = await used(make_stack(tenants=None))
    (folder / KEY_FILE).rename(tmp_path / "kept")
    with pytest.raises(tidegate.Unavailable, match=KEY_FILE):
        start_server(folder / "nats.conf").wait_ready()
    await cli("init", "--dir", tmp_path / "another")
    for words in (["init"], ["init", "apply"], ["up", "--port", 0]) * 2:
        assert "restore that file" in (await cli(*words, "--dir", folder, code=2)).err
        if "up" in words:
            shutil.copy(tmp_path / "another" / KEY_FILE, folder)
    fresh = "init", "--dir", tmp_path / "fresh", "--store", folder / "data"
    assert "restore that file" in (await cli(*fresh, code=2)).err

    (tmp_path / "kept").replace(folder / KEY_FILE)
    for path in [folder / SECRETS_FILE, *folder.glob("[aow]*.toml")]:  # none of these is the key
        path.unlink()
    await assert_whole(make_stack(folder=folder))


async def test_what_a_later_server_brings_back_from_2_9_is_erased_again(
    cli, make_stack, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "/usr/sbin")
        if not shutil.which("nats-server") or nats_server_version() >= (2, 10):
            pytest.skip("needs Debian's nats-server 2.9")
        old = make_stack(edits=IN_THE_CLEAR, tenants=None)
    if nats_server_version() < (2, 10):
        pytest.skip("needs a later nats-server on PATH")
    async with tidegate.connect(old.agent, timeout=60) as client:
        sessions = [client.session(NO_SENDING, session_id=f"s{n}") for n in range(40)]
        for session in sessions:
            await session.open()
        for session in sessions:
            await session.record(BODY.decode())
    await cli("sessions", "delete", "s20", "--profile", old.operator)
    await asyncio.to_thread(old.stop)

    stack = make_stack(folder=old.folder, workers=0)
    async with storage_of(stack) as storage:
        await storage.read_clock()
        assert await storage.count(*log_of("s20")) > 1
        await retention.sweep(storage, storage.bus, "default", 10**6)
        assert [await storage.count(*log_of(id)) for id in ("s20", "s21")] == [1, 2]
