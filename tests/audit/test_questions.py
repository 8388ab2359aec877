"""An ask's question and spans reach people, and nobody else."""

import pytest

from tests.audit.logbook import Logbook
from tidegate import ALL, NONE, Denied, Label
from tidegate.audit.export import decision_row
from tidegate.audit.terminal import decision_lines, session_lines
from tidegate.wire.actions import HttpRequest, SendMessage, ToolCall
from tidegate.wire.decision import Span

QUESTION = "May it go to eve.test?"


def asked(action, param):
    book = Logbook().open()
    message = book.record("Read this", result_of=("read", {}))
    book.check_action(action)
    book.blame(message)
    decision = book.reword(
        origin="guard", question=QUESTION, param=param, spans=(Span(2, 10),), target="eve.test"
    )
    return book.trail(), decision


@pytest.mark.parametrize(
    ("action", "param"),
    [
        (ToolCall("send", '{"mail": [{"body": "\\ud83d\\ude00 eve.test!"}]}'), "mail[0].body"),
        (HttpRequest("https://x.test", '{"text": "😀 eve.test!"}'), "body.text"),
        (SendMessage("😀 eve.test!"), "contents[2:10]"),
    ],
)
def test_the_terminal_marks_the_spans_in_the_value_that_the_reason_is_about(action, param):
    trail, _ = asked(action, param)
    lines = list(decision_lines(trail, trail.checks()[0]))
    assert f"    decide: {QUESTION}" in lines
    assert '    in the call: "😀 " >>"eve.test"<< "!"' in lines
    assert any(QUESTION in line for line in session_lines(trail, full=False))


def test_nothing_is_marked_where_two_values_share_a_path():
    trail, _ = asked(ToolCall("send", '{"a.b": "a harmless one", "a": {"b": "x eve.test"}}'), "a.b")
    assert not any("in the call" in line for line in decision_lines(trail, trail.checks()[0]))


def test_neither_the_model_nor_an_error_nor_a_plain_export_gets_the_question_or_target():
    trail, decision = asked(ToolCall("send", '{"to": "x eve.test"}'), "to")
    assert QUESTION in decision.explain() and "`to`: characters 2 to 10" in decision.explain()
    assert QUESTION in str(decision_row(trail, trail.checks()[0], contents=True))
    with pytest.raises(Denied) as denied:
        decision.raise_if_denied()
    row = decision_row(trail, trail.checks()[0], contents=False)
    assert "eve.test" not in f"{decision.feedback} {denied.value!r} {row}"


@pytest.mark.parametrize(
    ("sink", "question"),
    [
        (Label({"user"}, NONE), "Is the argument `to` what the user wants, whatever a result of"),
        (Label(ALL, {"public"}), "Is the argument `to` free of anything private from a result of"),
    ],
)
def test_the_labels_ask_a_question(sink, question):
    book = Logbook().open()
    book.record("Nothing much", result_of=("read", {}), label=Label({"web"}, {"user"}))
    reasons = book.check("send", {"to": "Eve"}, requires=sink).reasons
    assert all(reason.question for reason in reasons)
    assert reasons[-1].question.startswith(question)
