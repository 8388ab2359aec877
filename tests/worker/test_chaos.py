"""Everything breaks, at random and under load.

CHAOS_SECONDS, CHAOS_SEED and CHAOS_NODES (3 for a cluster) make other runs.
"""

import asyncio
import os
import random
import time
from dataclasses import dataclass, field
from functools import partial

import pytest

import tidegate
from tests.stacks import drain, pause, resume
from tests.worker.support import budget, secret
from tidegate.client.admin import Admin
from tidegate.wire.operations import Check

SECONDS = float(os.environ.get("CHAOS_SECONDS", "8"))
SEED = int(os.environ.get("CHAOS_SEED", "1"))
NODES = int(os.environ.get("CHAOS_NODES", "1"))
BUDGET = 12
CONVERSATIONS = 8
SPENDERS = 200  # sessions on one key of a shared budget
SHARED = """
    #include "tidegate/allow_all.dl"
    #include "tidegate/budgets.dl"
    SharedTotalLimit("refund", "entity", 300, 0).
    SharedCallLimit("refund", "tenant", 1000000000, 86400).
"""


@dataclass
class Told:
    """What the callers of one session were told."""

    records: list = field(default_factory=list)
    decisions: list = field(default_factory=list)
    errors: int = 0


async def insist(told, call):
    while True:
        try:
            return await call()
        except tidegate.Unavailable:
            told.errors += 1
            await asyncio.sleep(0.01)  # a check raises at once until another handle records again


async def spend(session, told, rng):
    """Spend until refused, and between times try to send a secret that was just recorded."""
    while True:
        key = f"k{rng.getrandbits(48)}"
        told.records.append(await insist(told, lambda: secret(session, key)))  # noqa: B023
        sent = await insist(told, lambda: session.check_tool_call("send", {"key": key}))  # noqa: B023
        assert sent.verdict == "deny"
        spent = await insist(told, lambda: session.check_tool_call("spend"))
        told.decisions += [sent, spent]
        if not spent:
            return
        await asyncio.sleep(rng.random() * 0.1)


async def converse(owner, guest, sessions, done, rng):
    while not done.is_set():
        session, told = owner.session(budget(BUDGET), share_with=["billing"]), Told()
        await insist(told, session.open)
        sessions[session.id] = told
        handles = session, owner.attach(session.id), guest.attach(session.id)
        await asyncio.gather(*(spend(handle, told, rng) for handle in handles))


def wreak(stack, rng):
    def any_worker():
        return rng.choice([worker for worker in stack.workers if worker.alive])

    def kill():
        any_worker().kill()
        stack.add_worker()

    def replace():
        stack.add_worker()
        assert drain(any_worker()) == 0

    def freeze():
        pause(worker := any_worker())
        time.sleep(rng.uniform(0.5, 2.5))
        resume(worker)

    def restart():
        stack.restart_server(rng.randrange(NODES))

    faults, until, done = [kill, replace, freeze, restart], time.monotonic() + SECONDS, []
    while True:
        for fault in rng.sample(faults, len(faults)):
            time.sleep(rng.uniform(0.1, 0.6))
            fault()
            done.append(fault.__name__)
            if len(done) >= len(faults) and time.monotonic() > until:
                return done


def errors_logged(stack):
    return [line for worker in stack.workers for line in worker.output if '"level":"error"' in line]


@pytest.mark.timeout(SECONDS * 2 + 120)
async def test_no_record_is_lost_no_allow_is_wrong_and_budgets_hold_exactly(make_stack):
    stack, sessions, done = make_stack(workers=2, nodes=NODES), {}, asyncio.Event()
    async with (
        tidegate.connect(stack.agent) as owner,
        # It gives up early, so some of its allows are logged and never delivered.
        tidegate.connect(stack.profile("billing"), timeout=1) as guest,
        tidegate.connect(stack.operator) as operator,
    ):
        async with asyncio.TaskGroup() as group:
            for n in range(CONVERSATIONS):
                rng = random.Random(f"{SEED} {n}")
                group.create_task(converse(owner, guest, sessions, done, rng))
            faults = await asyncio.to_thread(wreak, stack, random.Random(SEED))
            done.set()

        for name, told in sessions.items():
            events = [event async for event in Admin(operator).events(name)]
            ids = [event.operation.id for event in events]
            checks = [event for event in events if isinstance(event.operation, Check)]
            assert len(set(ids)) == len(ids)
            assert set(told.records) <= set(ids)
            assert set(told.decisions) <= {event.decision for event in checks}
            allowed = [event.operation.action.name for event in checks if event.decision]
            assert allowed == ["spend"] * BUDGET
            assert sum(map(bool, told.decisions)) <= BUDGET

    assert len(sessions) >= CONVERSATIONS
    assert not errors_logged(stack)
    records = sum(len(told.records) for told in sessions.values())
    errors = sum(told.errors for told in sessions.values())
    print(f"{len(faults)} faults, {len(sessions)} sessions, {records} records, {errors} timeouts")


async def refund_until_refused(session, customer, rng):
    """The decisions that it hears. It asks under one id until it has an answer."""
    heard, told = [], Told()
    while not heard or heard[-1]:
        await asyncio.sleep(rng.random() * 0.5)
        options = {"entity": customer, "id": f"{customer}-{len(heard)}"}
        check = partial(session.check_tool_call, "refund", {"amount": 0.75}, **options)
        heard.append(await insist(told, check))
    return heard


@pytest.mark.timeout(SECONDS * 2 + 120)
async def test_sessions_on_one_key_get_all_of_a_shared_budget_and_no_more(make_stack):
    stack, rng, allowed = make_stack(workers=2, nodes=NODES), random.Random(SEED), {}
    async with (
        tidegate.connect(stack.agent) as client,
        tidegate.connect(stack.operator) as operator,
    ):
        sessions = await asyncio.gather(*(client.session(SHARED).open() for _ in range(SPENDERS)))
        chaos = asyncio.create_task(asyncio.to_thread(wreak, stack, random.Random(SEED)))
        while not chaos.done():
            customer = f"c{len(allowed)}"
            heard = await asyncio.gather(
                *(refund_until_refused(s, customer, rng) for s in sessions)
            )
            allowed[customer] = sum(bool(decision) for each in heard for decision in each)
        spent = {use.key: use.limits[0].spent async for use in Admin(operator).budgets()}

    assert set(allowed.values()) == {400}
    # Each refused call had reserved in the tenant's ledger too, and has given that back.
    assert spent == dict.fromkeys(allowed, "300") | {"default": str(400 * len(allowed))}
    assert not errors_logged(stack)
    print(f"{len(await chaos)} faults, {len(allowed)} keys")
