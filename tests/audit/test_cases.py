import pytest
from msgspec.structs import replace

from tests.audit.logbook import ALLOW, Logbook, check_id
from tests.audit.test_replay import EVERYTHING, ask, deny
from tidegate.audit.cases import case_files, write_files
from tidegate.authoring import cases
from tidegate.authoring.running import find_case_files, run_file
from tidegate.engine.history import Caller
from tidegate.errors import InvalidRequest
from tidegate.wire.actions import HttpRequest, SendMessage
from tidegate.wire.policies import PolicySource


@pytest.fixture
def export(tmp_path_factory):
    def exported(book, decision):
        folder, trail = tmp_path_factory.mktemp("case"), book.trail()
        step = trail.checked(check_id(decision))
        write_files(folder, case_files(trail, step, "acme", book.published, {}))
        (path,) = find_case_files([folder])
        (result,) = run_file(path, {}).results
        assert result.failure == ""
        return cases.read(path, cases.CaseFile).cases[0], path

    return exported


def test_a_case_carries_the_history_budgets_times_and_roles_behind_a_decision(export):
    book = Logbook().open(EVERYTHING)
    book.record('Odd text: \0 \x1b[2J """ \r\n \\ 😀', role="user", metadata={"k": None})
    refused = book.check("wipe")
    book.record(refused.feedback, result_of=("wipe", {}), error=True)
    decisions = [refused, book.check("send"), book.check("ping"), book.check("ping")]
    decisions.append(book.check("wipe", caller=Caller("acme", "agent", ("admin",))))
    book.record("done", result_of=("wipe", "{broken"))
    decisions += [book.check("send"), book.check("send", inputs=[]), book.check("pay", "[")]
    decisions += map(book.check_action, (HttpRequest("https://a.test"), SendMessage("hi")))
    expected = [
        "deny",
        "allow",
        "allow",
        "deny",
        "allow",
        "deny",
        "allow",
        "deny",
        "allow",
        "allow",
    ]
    assert [decision.verdict for decision in decisions] == expected
    assert [export(book, decision)[0].expect for decision in decisions] == expected


def test_a_reviewed_call_expects_what_the_policy_itself_said(export):
    book = Logbook().open(ALLOW + ask("Large"))
    for grant in (True, False):
        book.review(book.check("pay"), grant)
        decision = book.check("pay")
        assert decision.verdict == ("allow" if grant else "deny")
        assert export(book, decision)[0].expect == "ask"


def test_a_refusal_by_the_floor_is_exported_with_the_floor(export):
    book = Logbook().open(ALLOW)
    book.tenant.floor = book.publish(ALLOW + deny("pay"))
    case, path = export(book, book.check("pay"))
    assert case.expect == "deny"
    assert path.with_name("policy.dl").read_text() == ALLOW + deny("pay")


def test_included_files_come_along(export):
    text = '#include "tidegate/allow_all.dl"\n#include "rules/pay.dl"'
    book = Logbook().open(PolicySource(text, "../shop.dl", {"rules/pay.dl": deny("pay")}))
    _, path = export(book, book.check("pay"))
    written = {str(file.relative_to(path.parent)) for file in path.parent.rglob("*.*")}
    assert written == {"policy.dl", "policy.cases.toml", "rules/pay.dl"}


@pytest.mark.parametrize(
    "name", ["../up.dl", "/top.dl", "a/../../up.dl", "conftest.py", ".git/x.dl"]
)
def test_a_session_cannot_choose_where_its_files_are_written(export, name):
    book = Logbook().open()
    decision = book.check("pay")
    opened = book.events[0].operation
    opened = replace(opened, policy=PolicySource(ALLOW, includes={name: ""}))
    book.events[0] = replace(book.events[0], operation=opened)
    with pytest.raises(InvalidRequest, match="not a plain"):
        export(book, decision)


def test_a_refusal_that_no_policy_made_is_not_exported(export):
    book = Logbook().open()
    message = book.record("text")
    book.check("pay")
    with pytest.raises(InvalidRequest, match="neither labels nor the guard"):
        export(book, book.blame(message))
