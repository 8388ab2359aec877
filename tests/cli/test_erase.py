"""`tidegate erase`, and what a restore can bring back."""

import asyncio
import json
import shutil
from contextlib import aclosing, suppress

import pytest

import tidegate
from tests.stacks import log_of
from tests.worker.support import eventually
from tidegate.bus.profile import find_profile
from tidegate.client.admin import Admin
from tidegate.deploy.deployment import DIGEST_KEY, SECRETS_FILE
from tidegate.deploy.files import read_toml, write_toml
from tidegate.wire import subjects
from tidegate.worker.storage.jetstream import open_storage

POLICY = """
    #include "tidegate/allow_all.dl"
    #include "tidegate/budgets.dl"
    SharedCallLimit("refund", "entity", 1, 0).
    SharedCallLimit("gift", "arg:customer", 5, 0).
    SharedCallLimit("search", "principal", 5, 0).
    // @ask
    Unauthorized(i) :- Actions(i, a), IsTool(a, "pay").
"""
ANN = "Ann@shop.test"


async def visit(stack, id, *tools, opened_for="", tenant="default", **checked):
    async with tidegate.connect(stack.profile("agent", tenant)) as client:
        session = client.session(POLICY, session_id=id, entity=opened_for, end_on_exit=False)
        await session.open()
        args = {"customer": checked.pop("customer", "nobody")}
        return [(await session.check_tool_call(t, args, **checked)).verdict for t in tools]


async def held(stack, tenant="default"):
    async with tidegate.connect(stack.profile("operator", tenant)) as client:
        admin = Admin(client)
        return (
            sorted([each.id async for each in admin.sessions()]),
            [each.session async for each in admin.asks()],
            sorted([each.key async for each in admin.budgets()]),
        )


async def is_busy(stack, sessions):
    opened, _, budgets = await held(stack)
    return len(opened) == sessions and budgets


async def stored(stack):
    """Every subject and body that the default tenant has."""
    found = []
    async with open_storage(find_profile(stack.worker), "test") as storage:
        for stream in await storage.js.streams_info():
            if not stream.config.name.endswith(("_other", "STATE")):
                async with aclosing(storage.read(stream.config.name, "", 1)) as pages:
                    async for page in pages:
                        found += (f"{each.subject} {each.data}" for each in page)
    return " ".join(found)


def lose_digest_key(folder):
    """As in a folder of 0.1.0."""
    kept = read_toml(folder / SECRETS_FILE, dict)
    del kept[DIGEST_KEY]
    write_toml(folder / SECRETS_FILE, kept)


async def test_all_that_names_the_entity_goes_and_nothing_else(make_stack, cli):
    stack = make_stack()
    await visit(stack, "hers", "refund", "pay", opened_for=ANN)
    await visit(stack, "desk", "refund", entity=f"{ANN} ")
    await visit(stack, "bob", "refund", "pay", opened_for="bob")
    await visit(stack, "gifts", "gift", customer=" ANN@shop.test")
    await visit(stack, "hers", "refund", opened_for=ANN, tenant="other")
    before = await held(stack)
    erase = "erase", "--entity", ANN, "--profile", stack.operator

    planned = await cli(*erase, "--dry-run")
    assert "Would erase 2 sessions, 1 ask, 2 budgets" in planned.out
    assert await held(stack) == before and ANN in await stored(stack)
    assert not (stack.folder / "erased").exists()

    assert sorted((await cli(*erase, "--json")).json["sessions"]) == ["desk", "hers"]
    assert await held(stack) == (["bob", "gifts"], ["bob"], ["bob"])
    assert await held(stack, "other") == (["hers"], [], [ANN])
    everything = await stored(stack)
    assert ANN not in everything and subjects.token(ANN) not in everything
    assert [ANN in path.read_text() for path in (stack.folder / "erased").iterdir()] == [False]
    rows = (await cli("decisions", "--json", "--profile", stack.operator)).out.splitlines()
    assert sorted(json.loads(row)["entity"] for row in rows) == [*[""] * 4, "bob", "bob"]
    with pytest.raises(tidegate.InvalidRequest, match="deleted"):
        await visit(stack, "hers", "refund", opened_for=ANN)
    assert "Erased 0 sessions" in (await cli(*erase, code=1)).out


@pytest.mark.parametrize("restored", ["the store", "the whole folder", "a folder with no key"])
async def test_a_restored_backup_does_not_bring_them_back(make_stack, cli, tmp_path, restored):
    stack = make_stack()
    await visit(stack, "hers", "refund", "pay", opened_for=ANN)
    await visit(stack, "desk", "look")  # it names her only after the backup
    await visit(stack, "bob", "refund", opened_for="bob")
    stack.stop()
    shutil.copytree(stack.folder, backup := tmp_path / "backup")
    stack = make_stack(folder=stack.folder)
    await visit(stack, "desk", "look", entity=ANN)
    await cli("erase", "--entity", ANN, "--profile", stack.operator)
    stack.stop()

    if restored == "the store":
        shutil.rmtree(stack.folder / "data")
        shutil.copytree(backup / "data", stack.folder / "data")
    if restored == "a folder with no key":
        lose_digest_key(backup)
    stack = make_stack(folder=stack.folder if restored == "the store" else backup)
    assert any("Sessions: 2, budgets: 1" in notice for notice in stack.notices)
    assert await held(stack) == (["bob"], [], ["bob"])
    assert ANN not in await stored(stack)
    assert "erasure" not in (await cli("init", "apply", "--dir", stack.folder)).err


async def test_asks_that_outlive_their_session_go_and_a_useless_receipt_is_named(
    make_stack, cli, monkeypatch, tmp_path
):
    stack = make_stack()
    await visit(stack, "hers", "pay", opened_for=ANN)
    async with open_storage(find_profile(stack.worker), "test") as storage:
        ask = await storage.first(subjects.ASKS_STREAM, subjects.asks("default", "hers"))
        await cli("erase", "--entity", ANN, "--profile", stack.operator)
        await storage.put(ask.subject, ask.data)
    assert "1 ask" in (await cli("erase", "--entity", ANN, "--profile", stack.operator)).out
    assert await held(stack) == ([], [], [])

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another machine"))
    lose_digest_key(stack.folder)
    assert "cannot be repeated" in (await cli("init", "apply", "--dir", stack.folder)).err


async def test_a_customer_who_returns_is_not_erased_with_the_next_one(make_stack, cli):
    stack = make_stack()
    await visit(stack, "first", "refund", opened_for=ANN)
    await cli("erase", "--entity", f" {ANN} ", "--profile", stack.operator)
    assert await visit(stack, "second", "refund", "refund", opened_for=ANN) == ["allow", "deny"]
    await cli("erase", "--entity", "bob", "--profile", stack.operator, code=1)
    assert await held(stack) == (["second"], [], [ANN])


async def test_an_entity_with_a_principals_name_resets_no_limit_of_it(make_stack, cli):
    stack = make_stack()
    await visit(stack, "chat", "search", opened_for="agent")
    await cli("erase", "--entity", "agent", "--profile", stack.operator)
    assert await held(stack) == ([], [], ["agent"])


async def test_a_session_in_use_goes_and_a_damaged_one_is_named(make_stack, cli):
    stack = make_stack()
    await visit(stack, "broken", "look")
    async with open_storage(find_profile(stack.worker), "test") as storage:
        await storage.put(log_of("broken")[1], b"{")

    async def work():
        with suppress(tidegate.InvalidRequest):
            while True:
                await visit(stack, "busy", *["look"] * 20, opened_for=ANN)

    await visit(stack, "busy", opened_for=ANN)
    working = asyncio.create_task(work())
    ran = await cli("erase", "--entity", ANN, "--profile", stack.operator, code=2)
    await working
    assert "Erased 1 session" in ran.out and "'broken' is damaged" in ran.err
    assert ANN not in await stored(stack)


async def test_a_check_that_an_erasure_cuts_off_leaves_no_budget(make_stack, cli):
    stack = make_stack(workers=2)
    policy = POLICY + 'SharedCallLimit("look", "entity", 100000, 0).'

    async def work(client, pause):
        session = await client.session(policy, entity=ANN, end_on_exit=False).open()
        with suppress(tidegate.InvalidRequest):
            while await session.check_tool_call("look"):
                await asyncio.sleep(pause)

    async with tidegate.connect(stack.agent) as client:
        working = asyncio.gather(*(work(client, number / 10) for number in range(1, 8)))
        await eventually(lambda: is_busy(stack, 7))
        await cli("erase", "--entity", ANN, "--profile", stack.operator)
        await working
    assert await held(stack) == ([], [], [])


async def test_it_takes_an_admin_an_entity_and_the_folder(stack, cli, tmp_path):
    async def refusal(*options, entity=ANN):
        return (await cli("erase", "--entity", entity, *options, code=2)).err

    assert "'admin' role" in await refusal("--profile", stack.agent)
    assert "empty" in await refusal("--profile", stack.operator, entity=" ")
    assert "name the tenant" in await refusal("--dir", stack.folder)
    assert "--dir" in await refusal("--profile", shutil.copy(stack.operator, tmp_path))
