"""Shadows, history and rollbacks in the service."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest

import tidegate
from tests.stacks import Rig
from tests.worker.support import ALLOW, NO_SEND, TAINT, eventually, secret, storage_of
from tidegate import InvalidRequest, PolicyError, Unavailable
from tidegate.client.admin import Admin
from tidegate.engine.history import Caller
from tidegate.engine.session import SessionState
from tidegate.wire import rollouts as wire
from tidegate.wire import subjects
from tidegate.wire.actions import ToolCall
from tidegate.wire.operations import Check, Open, Record
from tidegate.wire.policies import PolicySource
from tidegate.worker import policies
from tidegate.worker.sessions.tenants import CachedSession, TenantState
from tidegate.worker.settings import WorkerSettings
from tidegate.worker.storage import history, registry

pytestmark = pytest.mark.service

LISTED = '.decl B(x: symbol) .input B(data="b") Unauthorized(i) :- Arg(i, "to", x), B(x).'


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    principals = {"agent": [], "operator": ["admin"]}
    tenants = dict.fromkeys(("default", "floors", "memory"), principals)
    rig = Rig(tmp_path_factory.mktemp("rollouts"), workers=2, tenants=tenants).start()
    yield rig
    rig.kill()


@pytest.fixture
def direct(own, monkeypatch):
    """An admin whose requests a worker's handler answers here, with no wait for other workers."""
    monkeypatch.setattr(policies, "CONFIRM_SECONDS", 0)

    class Direct(Admin):
        def __init__(self, requests):
            self.requests = requests

        async def read(self, request, kind):
            return await self.requests.answer(request)

        async def _change(self, request, kind):
            await self.read(request(None), kind)
            return await self.read(request(None), kind)  # as if the first answer were lost

    @asynccontextmanager
    async def connected(tenant="default", functors=None, **settings):
        async with storage_of(own) as storage:
            await storage.read_clock()
            state = TenantState(tenant, storage, WorkerSettings(**settings), functors or {})
            yield Direct(policies.PolicyRequests(storage, state, "ann"))

    return connected


def version(number):
    return f"// {number}\n{ALLOW}"


async def push_all(admin, name, count):
    return [
        (await admin.push(name, version(n), [("n", str(n), "")])).revision for n in range(count)
    ]


async def test_each_rollback_goes_one_further_back_however_often_it_is_sent(direct):
    async with direct() as admin:
        first, second, third, fourth = await push_all(admin, "back", 4)
        assert (await admin.roll_back("back")).metadata == (("n", "2", ""),)
        assert (await admin.roll_back("back")).revision == second
        assert (await admin.roll_back("back", fourth)).revision == fourth
        assert (await admin.roll_back("back")).revision == second
        assert (await admin.roll_back("back")).revision == first
        with pytest.raises(InvalidRequest, match="no revision just before"):
            await admin.roll_back("back")
        changes = (await admin.history("back")).changes
    assert [(each.how, each.revision) for each in changes] == [
        *(("push", each) for each in (first, second, third, fourth)),
        *(("rollback", each) for each in (third, second, fourth, second, first)),
    ]
    assert {each.by for each in changes} == {"ann"}


async def test_a_rollback_or_a_promotion_is_refused_once_it_is_out_of_date(direct):
    async with direct() as admin:
        first, second, _ = await push_all(admin, "late", 3)
        other = await admin.push("elsewhere", NO_SEND)
        await admin.push("late", version(9), shadow=True)
        for request, said in [
            (wire.RollBack("late", first, second), "changed meanwhile"),
            (wire.Promote("late", first), "has no shadow"),
            (wire.RollBack("never", first, ""), "no policy named"),
            (wire.PushPolicy("never", PolicySource(ALLOW), shadow=True), "live one's `--name`"),
        ]:
            with pytest.raises(InvalidRequest, match=said):
                await admin.requests.answer(request)
        with pytest.raises(InvalidRequest, match="lacks"):
            await admin.roll_back("late", other.revision)


async def test_a_rollback_and_a_promotion_are_checked_like_a_push(direct):
    calling = 'IsAuthorized(i) :- Actions(i, _), @own("a") = "a".'
    async with direct(functors={"own": str}) as admin:
        await admin.push("checked", calling)
        live = await admin.push("checked", ALLOW)
        await admin.push("checked", calling + ALLOW, shadow=True)
    async with direct() as admin:
        for change in (admin.roll_back, admin.promote):
            with pytest.raises(PolicyError, match="own"):
                await change("checked")
        assert (await admin.policies()).named["checked"] == live
        tenant = admin.requests.tenant
        await tenant.confirm(0)
        await tenant.candidates.load(patience=None)
        assert tenant.engine.candidates["checked"].trouble == "does not compile"
        assert (tenant.broken, tenant.engine.named["checked"].id) == ("", live.revision)


async def test_the_floor_of_a_released_tenant_has_a_history_apart_from_a_policy_named_floor(direct):
    async with direct("floors") as admin:
        storage = admin.requests.storage
        source = PolicySource(f"// @id of the ticket: 12\n{NO_SEND}", "old.dl")  # no push takes it
        await registry.write_revision(storage, "floors", wire.StoredRevision("old", source))
        floor = {"name": "old.dl", "revision": "old", "by": "bob", "time": 1.5}
        released = {"version": 1, "roles": {"ann": ["admin"]}, "floor": floor}
        await storage.put(subjects.configuration("floors"), json.dumps(released).encode())
        assert (await admin.history(None)).changes == (wire.Published(**floor),)

        named = await push_all(admin, "floor", 2)
        await admin.clear_floor()
        assert (await admin.roll_back(None)).name == "old.dl"
        await admin.clear_floor()
        await admin.set_floor(ALLOW, shadow=True)
        assert (await admin.policies()).floor is None
        await admin.promote(None)
        with pytest.raises(InvalidRequest, match="no revision just before"):
            await admin.roll_back(None)  # it would leave the tenant with no floor
        hows = [each.how for each in (await admin.history(None)).changes]
        assert hows == ["push", "clear", "rollback", "clear", "promote"]
        assert [each.revision for each in (await admin.history("floor")).changes] == named
        assert (await admin.policies()).floor_shadow is None


async def test_the_history_is_bounded_and_holds_only_what_came_into_force(direct, monkeypatch):
    monkeypatch.setattr(history, "MAX_CHANGES", 3)
    async with direct() as admin:
        pushed = await push_all(admin, "long", 6)
        swap = admin.requests.storage.swap

        async def cut_short(subject, *rest):
            if subject == subjects.configuration("default"):
                raise Unavailable("cut short")
            return await swap(subject, *rest)

        with monkeypatch.context() as patch, pytest.raises(Unavailable):
            patch.setattr(admin.requests.storage, "swap", cut_short)
            await admin.push("long", NO_SEND)
        past = await admin.history("long")
    assert ([each.revision for each in past.changes], past.previous) == (pushed[3:], pushed[4])


async def test_racing_pushes_are_all_in_the_history(direct):
    async with direct() as admin:
        pushes = (wire.PushPolicy("race", PolicySource(version(n))) for n in range(8))
        published = await asyncio.gather(*map(admin.requests.answer, pushes))
        changes = (await admin.history("race")).changes
        assert (len(changes), set(changes)) == (8, set(published))
        assert changes[-1] == (await admin.policies()).named["race"]


async def test_a_shadow_is_weighed_and_gives_way_before_a_session_outgrows_memory(direct):
    keeping = """Unauthorized(i) :-
        Arg(i, "n", n), SentMessage(_, m), n = cat(m.contents, to_string(range(0, 200)))."""
    async with direct("memory", memory_bytes=2**20) as admin:
        await admin.push("p", ALLOW)
        await admin.push("p", ALLOW + keeping, shadow=True)
        tenant, caller = admin.requests.tenant, Caller("memory", "agent")
        await tenant.confirm(0)
        await tenant.candidates.load(patience=None)
    state = SessionState(tenant.engine, "s")
    cached = CachedSession(b"s", tenant=tenant, state=state, reconnects=0)
    state.apply(Open("o", policy_name="p"), caller, 0)
    weights = []
    for n in range(40):
        state.apply(Record(f"r{n}", f"text {n}"), caller, 0)
        weights.append(cached.weigh().held)
    assert weights[-1] < 2**19 < max(weights) <= 2**20
    assert len(tenant.policies) == len(cached.weight.policies) == 2
    decision, event = state.apply(Check("c", ToolCall("send", "{}")), caller, 0)
    assert (decision.verdict, event.shadows[0].undecided) == ("allow", "out of memory")


async def test_a_shadow_decides_on_every_worker_with_its_data_until_it_is_promoted(own, direct):
    async with (
        tidegate.connect(own.profile("operator")) as operator,
        tidegate.connect(own.profile("agent")) as agent,
        direct() as quick,
    ):
        admin = Admin(operator)
        await quick.push("mail", ALLOW)
        await admin.put_data("b", ["eve"])
        sessions = [await agent.session(policy_name="mail").open() for _ in range(6)]
        for session in sessions:
            await secret(session)
        shadow = await admin.push("mail", TAINT + LISTED, shadow=True)
        with pytest.raises(InvalidRequest, match="the shadow of the policy 'mail'"):
            await admin.delete_data("b")

        async def said(session, **args):
            assert await session.check_tool_call("send", args)
            [answer] = [event async for event in admin.events(session.id)][-1].shadows
            assert answer.revision == shadow.revision
            return not answer.undecided and answer.verdict

        for session in sessions:
            assert await eventually(lambda session=session: said(session, to="ann")) == "allow"
            assert await said(session, to="eve") == await said(session, key="k") == "deny"

        await admin.promote("mail")
        for session in sessions:
            assert (await session.check_tool_call("send", {"to": "eve"})).verdict == "deny"
            assert [event async for event in admin.events(session.id)][-1].shadows == ()
