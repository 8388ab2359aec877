import pytest

from tests.audit.logbook import ALLOW, Logbook, check_id
from tidegate.audit.terminal import decision_lines
from tidegate.audit.words import ask_ending
from tidegate.wire.operations import End

ASKS = ALLOW + (
    'DenialReason(i, "ask", "Ask", "") :- Actions(i, _).\n'
    'DenialReason(i, "ask", "Mail was read", "") :- Actions(i, _), CurrentDepends(m), '
    'ToolResult(m, "read_mail", _).'
)
A_WEEK = 7 * 86_400


@pytest.mark.parametrize(
    ("story", "word"),
    [
        ("", "waiting"),
        ("wait", "expired"),
        ("end", "unanswered"),
        ("reject", "rejected"),
        ("grant", "granted"),
        ("grant wait", "unused"),
        ("grant end", "unused"),
        ("grant check wait", "used"),
        ("check grant check", "used"),
        ("read check", "replaced"),
        ("grant read check", "replaced"),
    ],
)
def test_an_ask_says_how_it_ended_and_names_the_check_that_ended_it(story, word):
    book = Logbook().open(ASKS)
    ask = book.check("pay")
    steps = {
        "wait": lambda: setattr(book, "now", book.now + A_WEEK),
        "end": lambda: book.apply(End("end")),
        "grant": lambda: book.review(ask),
        "reject": lambda: book.review(ask, grant=False),
        "read": lambda: book.record("Lunch?", result_of=("read_mail", {})),
        "check": lambda: book.check("pay"),
    }
    for step in story.split():
        steps[step]()
    trail = book.trail()
    sequel = trail.checks()[-1].decision if word in ("used", "replaced") else None
    for step in (each for each in trail.checks() if each.decision.id == ask.id):
        ending = ask_ending(trail, step, book.now)
        assert (ending.word, ending.check) == (word, "" if sequel is None else check_id(sequel))
        if sequel is not None:
            assert f"{ending.line} {sequel.id}" in "\n".join(decision_lines(trail, step))
