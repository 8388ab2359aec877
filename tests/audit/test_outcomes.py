"""Terms, reviews, settled calls and recorded ones, wherever a session is shown or tested."""

import pytest

from tests.audit.logbook import Logbook, check_id
from tests.engine.test_settling import LIMITED, record_call, refund
from tests.engine.test_terms import TWO, review
from tidegate.audit.cases import case_files
from tidegate.audit.export import decision_row
from tidegate.audit.terminal import decision_lines, session_lines


def eventful():
    book = Logbook().open(LIMITED + TWO)
    asked = book.check("pay")
    review(book, asked, "ann", "finance")
    book.check("pay")
    review(book, asked, "bob", "finance")
    book.settle(book.check("pay"))
    record_call(book, "refund", {"amount": 100})
    return book


def test_the_terminal_and_the_export_show_every_review_and_outcome():
    trail = eventful().trail()
    asked, repeat, allowed = trail.checks()
    listing = "\n".join(session_lines(trail, full=False))
    assert "RAN WITHOUT AN ALLOW: refund" in listing and "It did not run" in listing
    explained = " ".join(" ".join(decision_lines(trail, repeat)).split())
    assert "needs 2 approvers with the role finance, within 3 days" in explained
    assert "it still needed 1 approver with the role finance review 2 Granted by bob" in explained
    rows = [decision_row(trail, step, contents=False) for step in (asked, allowed)]
    assert [(row["needs"], row["ran"]) for row in rows] == [({"finance": 2}, None), ({}, False)]
    assert [each["reviewer"] for each in rows[1]["reviews"]] == ["ann", "bob"]


def test_a_saved_case_has_the_calls_that_counted_at_the_time():
    book = Logbook().open(LIMITED)
    first = refund(book, 400)
    before = refund(book, 400)
    book.settle(first)
    record_call(book, "refund", {"amount": 200})
    decisions = [before, refund(book, 301), refund(book, 300)]
    assert [each.verdict for each in decisions] == ["deny", "deny", "allow"]
    trail = book.trail()
    for decision in decisions:
        files = case_files(trail, trail.checked(check_id(decision)), "acme", {}, {})
        assert ("ran = false" in files["policy.cases.toml"]) == (decision is not before)


@pytest.mark.parametrize(
    ("terms", "failure"),
    [
        ('approvers = {finance = 2}\nexpires = "72h"', ""),
        ("approvers = 2", "expected 2 approvers, got 2 approvers with the role finance"),
        ('expires = "1d"', "expected it to expire in 1d, got 3 days"),
        ('expires = "soon"', "a time with its unit"),
    ],
)
async def test_a_case_can_expect_an_asks_terms(cli, tmp_path, terms, failure):
    (policy := tmp_path / "pay.dl").write_text(TWO)
    case = f'[[case]]\nname = "large"\nexpect = "ask"\ncall = {{tool = "pay"}}\n{terms}'
    (tmp_path / "pay.cases.toml").write_text(case)
    assert failure in (await cli("policy", "test", policy, code=int(bool(failure)))).out
    assert "needs 2 approvers" in (await cli("policy", "eval", policy, "pay", code=1)).out
