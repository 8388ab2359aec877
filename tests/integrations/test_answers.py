"""What the user is shown, in each framework."""

import json

import pytest
from pydantic import BaseModel

import tidegate
from tests.integrations.world import ALLOW, IMAGE, World, labels, pay, use
from tidegate.guard import WITHHELD
from tidegate.wire.operations import Check

LOOK_UP = [use("find_contact", name="Alice")]
SECRET = "Her address is alice@corp.example."


class Report(BaseModel):
    lines: list[str]
    count: int


@pytest.fixture
def private():
    """Labels under which the user may not see a contact."""
    runtime, anything = labels(), tidegate.Label(tidegate.ALL, tidegate.NONE)
    theirs = tidegate.Label({"crm"}, {"customer:7"})
    runtime.add_tool(World().tools()[1], requires=anything, produces=theirs)
    return runtime


async def test_the_guard_cuts_a_link_that_the_user_did_not_give(gate, chat, spy):
    kept = "See https://docs.example/a."
    await chat.say(gate(guard=True), kept, f"{kept} {IMAGE}")
    assert chat.answer == f"{kept} [removed by Tidegate]"
    await chat.say(gate(guard=True), "Thanks")
    assert spy.said("llm") == [f"{kept} [removed by Tidegate]", "Done."]


async def test_labels_withhold_a_record_that_the_user_may_not_see(gate, chat, private):
    await chat.say(gate(labels=private), "Pay", pay(), "Paid.")
    assert chat.answer == "Paid."
    await chat.say(gate(labels=private), "Who is Alice?", LOOK_UP, SECRET)
    assert chat.answer == WITHHELD


async def test_a_stream_shows_only_checked_text(gate, chat):
    pieces = await chat.stream(gate(guard=True), "Pay", pay(), f"It is paid. {IMAGE}")
    assert "".join(pieces) == "It is paid. [removed by Tidegate]"


@pytest.mark.parametrize(
    "options",
    [{"policy": ALLOW}, {"guard": True, "enforce": False}, {"guard": True, "check_answers": False}],
    ids=["policy", "trial", "off"],
)
async def test_otherwise_text_streams_as_it_comes(gate, chat, spy, caplog, options):
    pieces = await chat.stream(gate(**options), "Hi", f"It is paid. {IMAGE}")
    assert "pixel.example" in "".join(pieces)
    trial = "enforce" in options
    assert ("would have been cut" in caplog.text) == trial
    assert {op.enforce for op in spy.sent if type(op) is Check} == ({False} if trial else set())


async def test_a_structured_answer_keeps_its_shape(gate, chat):
    report = await chat.fill(gate(guard=True), Report, [], lines=['"Fine"', IMAGE], count=2)
    assert report == Report(lines=['"Fine"', "[removed by Tidegate]"], count=2)


async def test_a_structured_answer_that_is_withheld_is_an_error(gate, chat, private):
    with pytest.raises(tidegate.Denied, match="structured answer was withheld"):
        await chat.fill(gate(labels=private), Report, [LOOK_UP], lines=[SECRET], count=1)


async def test_an_answer_that_cannot_be_checked_is_not_shown(gate, chat, spy):
    spy.fail = lambda operation: type(operation) is Check
    with pytest.raises(Exception, match="no answer"):
        await chat.stream(gate(guard=True), "Hi", IMAGE)


@pytest.mark.parametrize("framework", ["langchain", "pydantic_ai"], indirect=True)
async def test_a_call_to_a_tool_that_does_not_exist_withholds_nothing(gate, chat):
    await chat.say(gate(labels=labels()), "Hi", [use("invented")], "I cannot.")
    assert chat.answer == "I cannot."


async def test_escapes_in_a_fenced_json_answer_hide_no_link(gate, chat):
    escaped = "".join(f"\\u{ord(c):04x}" for c in IMAGE)
    await chat.say(gate(guard=True), "Hi", f'```json\n{{"text": "Done. {escaped}"}}\n```')
    body = chat.answer.removeprefix("```json").removesuffix("```")
    assert json.loads(body) == {"text": "Done. [removed by Tidegate]"}
