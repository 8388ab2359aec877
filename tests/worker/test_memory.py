"""One budget covers all that a worker holds, and its estimates are near the truth."""

import gc
import json
import tracemalloc
import weakref
from time import monotonic
from types import SimpleNamespace

import pytest

import tidegate
from benchmarks.guard import mails
from tests.worker.support import ALLOW, TAINT, eventually, metric, secret, verdict
from tidegate.client.admin import Admin
from tidegate.client.loading import load_policy
from tidegate.engine.history import Caller
from tidegate.engine.session import SessionState
from tidegate.engine.tenant import Revision
from tidegate.wire.actions import ToolCall
from tidegate.wire.guard import GuardSettings
from tidegate.wire.labels import MessageLabel
from tidegate.wire.operations import Open, Protect, Record
from tidegate.worker.sessions.eviction import Evictor
from tidegate.worker.sessions.tenants import CachedSession, TenantState
from tidegate.worker.settings import WorkerSettings

AGENT = Caller("t", "agent")
READ = ToolCall("read_inbox", "{}")
WEB = MessageLabel(("web",), ("everyone",))

TEXTS = {
    "prose": lambda n: " ".join(mail["body"] for mail in mails(60, n)),
    "letters": lambda n: " ".join(mail["body"].replace("", " ") for mail in mails(20, n)),
    "mails": lambda n: json.dumps(mails(60, n)),
    "rows": lambda n: json.dumps(
        [{"id": f"{n}-{k}", "owner": f"{n}.{k}@x.test"} for k in range(300)]
    ),
    "numbers": lambda n: json.dumps([n * 10_000 + k for k in range(2_000)]),
    "orders": lambda n: " ".join(f"Send plan{n}x{k} to bob{n}x{k}@x.test." for k in range(300)),
}


def policy_of(name, facts=300):
    listed = "".join(f'Listed("{name}-{n}").\n' for n in range(facts))
    rule = "Unauthorized(i) :- Actions(i, $CallTool(name, _)), Listed(name)."
    return f"{ALLOW}.decl Listed(name: symbol)\n{listed}{rule}"


def tenant_named(name, idle=0):
    tenant = TenantState(name, SimpleNamespace(digest_key="key"), WorkerSettings(), {})
    tenant.callers, tenant.active = {"agent": AGENT}, monotonic() - idle
    return tenant


def opened(tenant, id="s", policy=ALLOW, *operations):
    state = SessionState(tenant.engine, id)
    for operation in (Open("o", policy=load_policy(policy)), *operations):
        state.apply(operation, AGENT, 1.0)
        while index := state.lagging(operation):
            index.work_slice()
    cached = tenant.sessions[id] = CachedSession(b"", tenant=tenant, state=state, reconnects=0)
    cached.used, cached.home = tenant.active, "me"
    return cached


def evicted(tenants, **settings):
    """What is left of the tenants. A policy that was just used outlasts one round."""
    left = {tenant.name: tenant for tenant in tenants}
    evictor = Evictor(left, WorkerSettings(**settings))
    for _ in range(2):
        evictor.evict("me", 0)
    return left, evictor.held


@pytest.mark.parametrize("shape", TEXTS)
@pytest.mark.parametrize("kind", ["plain", "labelled", "guarded"])
def test_a_session_takes_about_what_it_is_estimated_to(kind, shape):
    def build():
        how = {"role": "user"} if shape == "orders" else {"result_of": READ}
        how["label"] = WEB if kind == "labelled" else None
        records = [Record(f"r{n}", TEXTS[shape](n), **how) for n in range(4)]
        guard = [Protect("p", GuardSettings())] if kind == "guarded" else []
        return opened(tenant_named("t"), "s", ALLOW, *guard, *records)

    tracemalloc.start()
    cached = build()
    estimate = cached.weigh().held
    gc.collect()
    with_it, _ = tracemalloc.get_traced_memory()
    cached.tenant.sessions.clear()
    del cached  # and no collection: a session must go as soon as it is evicted
    taken = with_it - tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert 0.8 * taken <= estimate <= 4 * taken


@pytest.mark.parametrize("place", ["session", "floor", "named"])
def test_many_tenants_policies_are_counted_and_freed(place):
    def make(n):
        tenant, text = tenant_named(f"t{n}", idle=20 - n), policy_of(f"{place}{n}")
        revision = Revision.of(load_policy(text), (), {})
        tenant.engine.floor = revision if place == "floor" else None
        tenant.engine.named = {"p": revision} if place == "named" else {}
        opened(tenant, "s", text if place == "session" else ALLOW)
        policies.append(weakref.ref(revision.policy))
        return tenant

    policies = []
    left, held = evicted(map(make, range(20)), memory_bytes=1_500_000)
    gc.collect()
    alive = [policy() for policy in policies if policy()]
    assert policies[-1]() and left["t19"].sessions
    assert sum(policy.held_bytes for policy in alive) <= held <= 1_500_000
    assert 2 <= len(alive) < 10


def test_a_policy_that_many_share_counts_once():
    tenants = [tenant_named(f"t{n}") for n in range(20)]
    for tenant in tenants:
        opened(tenant, "s", policy_of("shared"))
    left, _ = evicted(tenants, memory_bytes=1_500_000)
    assert sum(len(tenant.sessions) for tenant in left.values()) == 20


def test_an_idle_tenant_goes_unless_it_has_work_waiting():
    tenants = tenant_named("idle", 100), tenant_named("waiting", 100), tenant_named("lively")
    tenants[1].pending = 1
    assert list(evicted(tenants, idle_seconds=50)[0]) == ["waiting", "lively"]


def test_a_session_over_the_budget_does_not_push_out_everyone_else():
    small, hog = tenant_named("small", idle=5), tenant_named("hog")
    opened(small)
    for id in ("older", "latest"):
        opened(hog, id, ALLOW, Record("r", "x" * 2_000_000)).used = monotonic()
    left, _ = evicted([small, hog], memory_bytes=1_000_000)
    assert {name: list(tenant.sessions) for name, tenant in left.items()} == {
        "small": ["s"],
        "hog": ["latest"],
    }


async def test_one_session_cannot_outgrow_the_budget_and_is_still_answered(make_stack):
    stack = make_stack(settings=WorkerSettings(memory_bytes=40_000_000))
    async with tidegate.connect(stack.agent, timeout=60) as client:
        session = await client.session(TAINT).open()
        await secret(session)
        with pytest.raises(tidegate.InvalidRequest, match="`memory_bytes` is 40,000,000"):
            for _ in range(22):
                await session.record("x" * 1_000_000)
        session.discard_failed()
        assert await verdict(session) == "deny"
        async with tidegate.connect(stack.profile("billing")) as stranger:
            with pytest.raises(tidegate.InvalidRequest, match="never opened"):
                await secret(stranger.attach(session.id))
        await session.end()


async def test_a_tenant_leaves_with_its_data_and_comes_back_with_its_floor(make_stack):
    stack = make_stack(settings=WorkerSettings(memory_bytes=1_000_000, http=":0"))
    floor = f"""{ALLOW}
        .decl Blocked(key: symbol)
        .input Blocked(data="blocked")
        Unauthorized(i) :- Arg(i, "key", key), Blocked(key).
    """
    async with (
        tidegate.connect(stack.operator, timeout=60) as operator,
        tidegate.connect(stack.agent, timeout=60) as agent,
        tidegate.connect(stack.profile("agent", "other")) as other,
    ):
        await Admin(operator).put_data("blocked", [f"k{n}" for n in range(60_000)])
        await Admin(operator).set_floor(floor)
        session, neighbour = await agent.session(ALLOW).open(), await other.session(ALLOW).open()

        async def holds_data(asking):
            await verdict(asking)
            return await metric(stack.workers[0], "tidegate_session_bytes") > 1_000_000

        async def dropped_data():
            return not await holds_data(neighbour)

        await eventually(lambda: holds_data(session))
        await eventually(dropped_data)
        assert [await verdict(session, key=key) for key in ("k7", "j7")] == ["deny", "allow"]
