"""Shared budgets in a pool: whose they are, what survives, and what the operator can do."""

import asyncio
import json
import secrets
from collections import Counter

import pytest

import tidegate
from tests.cli.commands import run
from tests.worker.support import eventually, id_of, opening, plain, storage_of
from tidegate.client.admin import Admin
from tidegate.wire import subjects
from tidegate.wire.budgets import Allowance
from tidegate.worker.settings import WorkerSettings
from tidegate.worker.storage import ledgers

LIBRARY = '#include "tidegate/allow_all.dl"\n#include "tidegate/budgets.dl"\n'
TWO = LIBRARY + 'SharedCallLimit("pay", "tenant", 3, 0). SharedTotalLimit("pay", "tenant", 100, 0).'

# A worker that dies at the first order of the kind that a session's id names.
FAULTS = """
import os
from tidegate.worker.budgets.ordering import Budgets

none, reserve, release = {}, Budgets.reserve, Budgets.release

async def faulty_reserve(self, tenant, allow):
    receipts = await reserve(self, tenant, allow)
    if "reserved" in allow.id and os.getpid() == int(open(os.environ["VICTIM"]).read()):
        os._exit(9)
    return receipts

async def faulty_release(self, tenant, releases):
    if os.getpid() == int(open(os.environ["VICTIM"]).read()):
        os._exit(9)
    await release(self, tenant, releases)

Budgets.reserve, Budgets.release = faulty_reserve, faulty_release
"""
SMALL = """
from tidegate.worker.storage import ledgers
none, ledgers.MOST_MOVEMENTS = {}, 8
"""


def calls(limit, seconds=0, tool="pay", per="tenant"):
    return f'{LIBRARY}SharedCallLimit("{tool}", "{per}", {limit}, {seconds}).'


async def pay(client, policy=None, tool="pay", **options):
    async with client.session(policy, **options) as session:
        return bool(await session.check_tool_call(tool))


async def spending(stack):
    async with tidegate.connect(stack.operator) as operator:
        return {use.name: use.limits[0].spent async for use in Admin(operator).budgets()}


def with_module(make_stack, folder, text, **options):
    (folder / "faults.py").write_text(text)
    env = {"PYTHONPATH": str(folder), "VICTIM": str(folder / "victim")}
    return make_stack(settings=WorkerSettings(functors=("faults:none",)), env=env, **options)


async def test_each_owner_has_budgets_of_its_own(make_stack):
    stack = make_stack()
    async with (
        tidegate.connect(stack.agent) as agent,
        tidegate.connect(stack.profile("billing")) as billing,
        tidegate.connect(stack.profile("agent", "other")) as stranger,
        tidegate.connect(stack.operator) as operator,
    ):
        admin = Admin(operator)
        await asyncio.gather(admin.push("shop", calls(1)), admin.set_floor(calls(5)))
        assert [await pay(each, calls(1)) for each in (agent, agent, billing)] == [
            True,
            False,
            True,
        ]
        assert await pay(stranger, calls(1))
        assert [await pay(each, policy_name="shop") for each in (agent, billing)] == [True, False]

        await admin.push("shop", f"// revised\n{calls(2)}")
        assert [await pay(agent, policy_name="shop") for _ in range(2)] == [True, False]
        assert [await pay(agent, calls(1000)) for _ in range(2)] == [True, False]  # the floor's
        assert {use.owner: use.limits[0].spent async for use in admin.budgets()} == {
            "floor": "5",
            "policy:shop": "2",
            "principal:agent": "2",
            "principal:billing": "1",
        }


@pytest.mark.parametrize(
    ("session", "amount", "verdict", "spent"),
    [
        ("reserved", 10, "allow", ["1", "10"]),
        ("reserved", 101, "deny", ["0"]),
        ("refused", 101, "deny", ["0"]),
        ("settled", 10, None, ["0", "0"]),
    ],
)
async def test_a_retry_mends_what_a_dying_worker_left_half_done(
    make_stack, tmp_path, session, amount, verdict, spent
):
    stack = with_module(make_stack, tmp_path, FAULTS)
    (tmp_path / "victim").write_text(str(stack.workers[0].pid))
    call = {"kind": "tool", "name": "pay", "args": json.dumps({"amount": amount})}
    operations = [opening(TWO), {"op": "check", "id": "c", "action": call}]
    if session == "settled":
        operations.append({"op": "settle", "id": "s", "check": "c", "ran": False})
    kind = "decision" if verdict else "done"
    async with plain(stack.agent) as agent:
        await agent.many(session, *operations[:-1])
        first = asyncio.create_task(agent.ask(session, operations[-1]))
        assert await asyncio.to_thread(stack.workers[0].wait) == 9
        first.cancel()
        await asyncio.to_thread(stack.add_worker)
        for _ in range(2):
            result = await agent.ask(session, operations[-1])
            assert (result["type"], result.get("verdict")) == (kind, verdict)
    assert list((await spending(stack)).values()) == spent


async def test_settling_again_gives_back_what_a_settling_with_no_answer_did_not(
    make_stack, tmp_path
):
    stack = with_module(make_stack, tmp_path, FAULTS)
    (tmp_path / "victim").write_text(str(stack.workers[0].pid))
    async with tidegate.connect(stack.agent, timeout=1) as client:
        session = await client.session(calls(1)).open()
        allowed = await session.check_tool_call("pay")
        with pytest.raises(tidegate.Unavailable):
            await session.settle(allowed, ran=False)
    await asyncio.to_thread(stack.add_worker)
    async with tidegate.connect(stack.agent) as client:
        assert not await pay(client, calls(1))
        with pytest.raises(tidegate.InvalidRequest, match="settled already"):
            await client.attach(session.id).settle(allowed, ran=False)
        assert [await pay(client, calls(1)) for _ in range(2)] == [True, False]


async def test_workers_that_disagree_about_a_session_charge_its_check_once(make_stack):
    stack = make_stack(workers=2)
    check = {"op": "check", "id": "c", "action": {"kind": "tool", "name": "pay"}}
    async with plain(stack.agent) as agent:
        for n in range(20):
            await agent.ask(str(n), opening(calls(20)))
            both = (agent.ask(str(n), check, to=id_of(worker)) for worker in stack.workers)
            first, second = await asyncio.gather(*both)
            assert (first, first["verdict"]) == (second, "allow")
    assert await spending(stack) == {"pay calls per tenant": "20"}


async def test_a_long_ledger_is_folded_and_still_exact_after_a_reload(make_stack, tmp_path):
    stack = with_module(make_stack, tmp_path, SMALL)
    stream = subjects.budgets_stream("default")
    async with tidegate.connect(stack.agent) as client, storage_of(stack) as storage:
        told = Counter()
        for _ in range(3):
            told.update([await pay(client, calls(100)) for _ in range(40)])
            stack.workers[-1].kill()
            await asyncio.to_thread(stack.add_worker)
        assert told == {True: 100, False: 20}
        assert (await storage.js.stream_info(stream)).state.messages <= 24


async def test_an_idle_ledger_is_erased_only_when_no_window_needs_it(make_stack):
    stack = make_stack()
    policies = {"second": calls(1, 1, "second"), "day": calls(1, 86_400, "day")}
    policies |= {tool: calls(1, 0, tool) for tool in ("widened", "ever")}
    async with tidegate.connect(stack.agent) as client, storage_of(stack) as storage:
        assert await pay(client, calls(1, 1, "widened"), "widened")  # only a denial reads it longer
        first = [await pay(client, text, tool) for tool, text in policies.items()]
        assert first == [True, True, False, True]
        assert await pay(client, calls(2, 1, "ever"), "ever")  # a shorter window comes last

        async def swept():
            await storage.read_clock()
            await ledgers.sweep(storage, "default", 0.001)
            return len((await storage.listing(subjects.budgets_stream("default"), ">"))[0]) < 4

        await eventually(swept)
        again = [await pay(client, text, tool) for tool, text in policies.items()]
        assert again == [True, False, False, False]
    assert len(await spending(stack)) == 4


def test_a_longer_window_is_noted_from_the_first_charge_on_even_before_that_is_logged():
    log, day = ledgers.LoggedLedger(b"subject"), (Allowance("1", 86_400),)
    log.note_reading(day)
    assert log.kept == 0
    log.note_limits((Allowance("1", 1),))
    log.note_reading(day)
    assert log.kept == 86_400


async def test_with_no_stream_for_budgets_only_charged_calls_fail_and_say_why(make_stack):
    stack = make_stack()
    async with tidegate.connect(stack.agent, timeout=2) as client, storage_of(stack) as storage:
        await storage.js.delete_stream(subjects.budgets_stream("default"))
        assert await pay(client, calls(1), "search")
        with pytest.raises(tidegate.Unavailable, match="run `tidegate init apply`"):
            await pay(client, calls(1))


async def test_the_operator_lists_shows_and_resets_and_an_agent_cannot(stack):
    customer, name = f"ann.{secrets.token_hex(4)} *", "pay calls per entity"
    policy = calls(1, 3_600, per="entity")
    async with tidegate.connect(stack.agent) as client:
        assert [await pay(client, policy, entity=customer) for _ in range(2)] == [True, False]
        listed = await run(stack.operator, "budgets", "list", "--key", customer)
        assert listed.out.splitlines()[1].endswith("principal:agent  1      1 in any hour")
        shown = await run(stack.operator, "budgets", "show", name, customer)
        assert "1 of 1 in any hour: 0 left" in shown.out
        assert (await run(stack.agent, "budgets", "reset", name, customer)).code == 2
        assert "nothing has been" in (await run(stack.operator, "budgets", "reset", name, "x")).err
        assert not await pay(client, policy, entity=customer)
        assert (await run(stack.operator, "budgets", "reset", name, customer)).code == 0
        assert [await pay(client, policy, entity=customer) for _ in range(2)] == [True, False]


async def test_the_operator_finds_an_argument_as_the_model_wrote_it(stack):
    who = f"Ann{secrets.token_hex(4)}"
    policy = calls(1, 3_600, per="arg:to") + 'SharedCallLimit("pay", "entity", 1, 60).'
    async with (
        tidegate.connect(stack.agent) as client,
        client.session(policy, entity=who.lower()) as session,
    ):
        assert await session.check_tool_call("pay", {"to": who})
    async with tidegate.connect(stack.agent) as client, client.session(policy) as session:
        for same in (f"\u200b {who}\ufe0f", f"A\xad{who[1:]}", f"\uff21{who[1:]}"):
            decision = await session.check_tool_call("pay", {"to": same}, entity=who * 2)
            assert not decision and who.lower() in {each.key for each in decision.charges}
    listed = await run(stack.operator, "budgets", "list", "--key", f"\uff41\u200d{who[1:]}")
    assert [line.split("  ")[0] for line in listed.out.splitlines()[1:]] == ["pay calls per arg:to"]
    for name, code in [("pay calls per arg:to", 0), ("pay calls per entity", 2)]:
        assert (await run(stack.operator, "budgets", "reset", name, who)).code == code


async def test_a_check_finds_what_was_given_back_earlier_in_its_array(stack):
    def checking(id):
        return {"op": "check", "id": id, "action": {"kind": "tool", "name": tool, "args": "{}"}}

    tool = f"pay{secrets.token_hex(4)}"
    settling = {"op": "settle", "id": "s", "check": "a", "ran": False}
    async with plain(stack.agent) as agent:
        first = opening(calls(1, tool=tool))
        answers = await agent.many(tool, first, checking("a"), settling, *map(checking, "bc"))
    assert [each["verdict"] for each in answers if "verdict" in each] == ["allow", "allow", "deny"]
