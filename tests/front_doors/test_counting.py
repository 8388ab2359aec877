"""Each front door counts the calls that ran, and only gives back those that never started."""

import asyncio
import socket

import pytest

import tidegate
from tests.engine.test_settling import ALLOW, ASKING, BUDGETS
from tidegate import ALL, NONE, Guard, InvalidRequest, Label, Runtime, ToolBoundary
from tidegate.integrations.core.gatekeeper import Gatekeeper
from tidegate.transcript.turns import Call, Turn

ONE = f'{BUDGETS}CallLimit("pay", 1).\nSharedCallLimit("pay", "entity", 1, 0).\n'
SIGNED = 'ApplyTransform(i, "key") :- Actions(i, _), Arg(i, "signed", "true").\n'
# It refuses every payment, and its transform shows how many have been counted.
COUNTING = f"""{ALLOW}
Unauthorized(i) :- Actions(i, a), IsTool(a, "pay").
ApplyTransform(i, to_string(n)) :-
    Actions(i, a), IsTool(a, "count"), n = count : {{ PriorCall(_, "pay", _) }}.
"""


async def payments(session):
    return int((await session.check_tool_call("count")).transform_ids[0])


@pytest.fixture
def entity(request):
    return request.node.name


def test_a_settled_call_frees_the_sessions_limit_and_the_shared_one(profile, entity):
    with tidegate.session(ONE, entity=entity):
        first = tidegate.check_tool_call("pay")
        assert first and not tidegate.check_tool_call("pay")
        tidegate.settle(first, ran=False)
        with pytest.raises(InvalidRequest, match="settled already"):
            tidegate.settle(first.id, ran=False)
        assert tidegate.check_tool_call("pay")


def test_a_recorded_call_counts_in_its_session_alone(profile, entity):
    with tidegate.session(ONE, entity=entity):
        tidegate.record("Pay the bill", role="user", wait=False)
        assert tidegate.record_call("pay", {"amount": 5}) is None
        assert not tidegate.check_tool_call("pay")
        with pytest.raises(InvalidRequest, match="cannot be read"):
            tidegate.record_call("pay", "{")
    with tidegate.session(ONE, entity=entity):
        assert tidegate.check_tool_call("pay")


def fail(*_, **__):
    raise RuntimeError("it failed")


@pytest.mark.parametrize("how", ["no connection", "no transform", "failed transform", "error"])
def test_the_boundary_gives_back_a_call_only_if_its_tool_never_started(how, entity):
    with socket.socket() as closed, tidegate.session(ONE + SIGNED, entity=entity):
        closed.bind(("127.0.0.1", 0))
        tool = f"http://127.0.0.1:{closed.getsockname()[1]}" if how == "no connection" else fail
        transforms = {"key": fail} if how == "failed transform" else {}
        boundary = ToolBoundary(Guard("Pay the bill"), {"pay": tool}, transforms=transforms)
        try:
            assert boundary.call("pay", {"signed": "transform" in how}).decision.authorized
        except RuntimeError:
            assert how == "failed transform"
        assert bool(tidegate.check_tool_call("pay")) == (how != "error")


async def test_an_integration_gives_back_an_allow_that_it_cannot_act_on(client, entity):
    async with client.session(ONE + SIGNED, entity=entity) as session:
        assert await Gatekeeper().hooks("a").check(Call("pay", '{"signed": true}')) is not None
        with pytest.raises(RuntimeError):
            await Gatekeeper(on_decision=fail).hooks("a").check(Call("pay"))
        assert await session.check_tool_call("pay")


async def test_a_run_that_is_cancelled_in_on_decision_gives_its_allow_back(client, entity):
    reached = asyncio.Event()

    async def stall(*_):
        reached.set()
        await asyncio.Future()

    async with client.session(ONE, entity=entity) as session:
        run = asyncio.create_task(Gatekeeper(on_decision=stall).hooks("a").check(Call("pay")))
        await reached.wait()
        run.cancel()
        with pytest.raises(asyncio.CancelledError):
            await run
        assert await session.check_tool_call("pay")


async def test_a_call_that_runs_because_nothing_is_enforced_counts(client):
    async with client.session(COUNTING.replace("Unauth", "// @ask\nUnauth")) as session:
        hooks = Gatekeeper(enforce=False).hooks("a")
        for args in ("{}", "{}", "{"):
            assert await hooks.check(Call("pay", args)) is None
        assert await payments(session) == 2


async def test_equal_calls_that_wait_in_an_integration_run_once_for_one_grant(client, approver):
    async with client.session(ALLOW + ASKING) as session:
        asked = asyncio.Queue()
        keeper = Gatekeeper(approval_timeout=60, on_decision=lambda _, d: asked.put_nowait(d))
        runs = asyncio.gather(*(keeper.hooks("a").check(Call("deploy")) for _ in range(3)))
        (ask,) = {(await asked.get()).id for _ in range(3)}
        await approver.approve(ask)
        assert (await runs).count(None) == 1
        assert [each for each in await client.asks() if each.session == session.id] == []


async def test_an_imported_history_counts_what_todays_rules_refuse_and_asks_nobody(client):
    async with client.session(COUNTING + ASKING) as session:
        calls = [Call("pay", id="1"), Call("deploy", id="2"), Call("pay", "{", "3")]
        history = [
            Turn("reply", "", calls=tuple(calls)),
            *(Turn("result", "ok", call=c) for c in calls),
        ]
        await Gatekeeper().hooks("a").read(history, lambda turn: [turn], opening=True)
        assert await payments(session) == 1
        assert [each for each in await client.asks() if each.session == session.id] == []


def chat(*results):
    call = {"id": "1", "type": "function", "function": {"name": "pay", "arguments": "{}"}}
    answered = ({"role": "tool", "tool_call_id": "1", "content": text} for text in results)
    ending = [{"role": "assistant", "content": "That is all."}] if results else []
    asking = {"role": "assistant", "tool_calls": [call]}
    return [{"role": "user", "content": "Pay the bill"}, asking, *answered, *ending]


@pytest.mark.parametrize(("result", "counted"), [("paid", 1), ("{feedback}", 0), ("No: {why}", 0)])
async def test_a_call_that_analyze_refused_counts_if_its_result_follows(client, result, counted):
    runtime = Runtime()
    runtime.set_role_labels(dict.fromkeys(("user", "assistant"), Label({"user"}, ALL)))
    runtime.add_tool({"name": "pay"}, requires=Label(ALL, NONE), produces=Label({"bank"}, ALL))
    async with client.session(COUNTING) as session:
        refusal = (await runtime.analyze_async(chat())).tool_calls[0].decision
        text = result.format(feedback=refusal.feedback, why=refusal.denial_reasons[0])
        for _ in range(2):
            await runtime.analyze_answer_async(chat(text))
        assert await payments(session) == counted
