"""No error or reason gives back the whole of a huge value that it was sent."""

import json

import pytest

import tidegate
from tests.worker.support import ALLOW, checking, opening, plain, recording
from tidegate.client.admin import Admin
from tidegate.wire.operations import Lookup, Open

HUGE = "x" * 1_000_000
SHORT = 5_000
TWICE = f'{{"{HUGE}": 1, "{HUGE}": 2}}'

MISTAKES = {
    "a record's input": lambda client, session: session.record("text", inputs=[HUGE]),
    "a check's input": lambda client, session: session.check_tool_call("send", {}, [HUGE]),
    "a role": lambda client, session: session.record("text", role=HUGE),
    "metadata": lambda client, session: session.record("text", metadata=TWICE),
    "a session": lambda client, session: client.attach(HUGE).record("text"),
    "a policy's name": lambda client, session: client.session(policy_name=HUGE).open(),
    "a policy's word": lambda client, session: client.session(
        f"A(1) :- {HUGE[:90_000]}(1)."
    ).open(),
    "an include": lambda client, session: client.session(f'#include "{HUGE[:90_000]}"').open(),
    "a decision": lambda client, session: client.approve(HUGE),
    "a decision's session": lambda client, session: client.approve(f"{HUGE}/1"),
    "a setting": lambda client, session: session.send(Lookup("l", (), Open("o", entity=HUGE))),
}


@pytest.mark.parametrize("mistake", MISTAKES)
async def test_an_error_is_short(client, mistake):
    async with client.session(ALLOW) as session:
        with pytest.raises(tidegate.TidegateError) as raised:
            await MISTAKES[mistake](client, session)
    assert len(str(raised.value)) < SHORT


async def test_a_shortened_error_keeps_what_follows_the_value(client):
    async with client.session(ALLOW) as session:
        with pytest.raises(tidegate.InvalidRequest, match=r"the role 'x.*x' is not one of system"):
            await session.record("text", role=HUGE)


@pytest.mark.parametrize("ask", ["revision", "delete_session"])
async def test_an_operators_error_is_short(stack, ask):
    async with tidegate.connect(stack.profile("operator")) as client:
        with pytest.raises(tidegate.TidegateError) as raised:
            await getattr(Admin(client), ask)(HUGE)
    assert len(str(raised.value)) < SHORT


async def test_the_reply_to_a_malformed_request_is_short(stack):
    async with plain(stack.agent) as agent:
        await agent.ask("long errors", opening())
        for operation in (
            checking(HUGE),
            checking("c", **{HUGE: 1}),
            checking("c", inputs=[HUGE]),
            recording("r", role=HUGE),
            {"op": HUGE},
        ):
            result = await agent.ask("long errors", operation)
            assert result["type"] == "error" and len(json.dumps(result)) < SHORT
        assert len(json.dumps(await agent.raw(TWICE.encode()))) < SHORT


async def test_a_reason_is_short(client):
    user = tidegate.Label(source={"user"}, visibility={"user"})
    async with client.session(ALLOW) as session:
        guard = tidegate.Guard("Look", [tidegate.ToolSpec("look", effect="read")])
        await guard.observe_text_async("Some page")
        for decision in (
            await session.check_tool_call("look", TWICE),
            await session.check_tool_call("look", {HUGE: "Some page"}, requires=user),
            await guard.check_call_async(HUGE, {}),
            await guard.check_call_async("look", {HUGE: "https://evil.test/?q=1"}),
        ):
            assert not decision
            assert len(decision.feedback) < SHORT and len("".join(decision.denial_reasons)) < SHORT
