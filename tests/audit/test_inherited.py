"""What came from another session or service, in `explain`, the page, cases and `policy eval`."""

from tests.audit.logbook import ALLOW, Logbook
from tidegate.audit.cases import case_files
from tidegate.audit.page.data import page_data
from tidegate.audit.terminal import decision_lines, session_lines
from tidegate.authoring.cases import Scenario, read
from tidegate.authoring.running import decide
from tidegate.client import requests
from tidegate.client.loading import load_policy
from tidegate.engine.history import Caller
from tidegate.provenance.lineage import Lineage, write_origin
from tidegate.wire.actions import ToolCall
from tidegate.wire.operations import Check, Invite, Join

POLICY = f'{ALLOW}Unauthorized(i) :- Actions(i, _), CurrentDepends(m), ToolResult(m, "fetch", _).'
ORIGIN = write_origin(Lineage(frozenset({"fetch"}), outside=True))
BILLING = Caller("acme", "billing")


def denied_in_another_service():
    book = Logbook().open(POLICY)
    ticket = book.record("a ticket", result_of=("read_ticket", {}), origins=[ORIGIN])
    book.apply(Invite("a" * 22, book.record("a job", inputs=[ticket])))
    after = book.apply(Join("join", "a" * 22), BILLING).after
    book.apply(requests.record("mine", result_of=("lookup", {}), id="own"), BILLING)
    assert not book.apply(Check("mail", ToolCall("send"), ("own",), after=after), BILLING)
    return book


def test_explain_shows_the_path_from_an_inherited_result():
    trail = denied_in_another_service().trail()
    path = "path: #1 inherited result of fetch -> #2 result of read_ticket -> #3 agent -> this call"
    assert path in "\n".join(decision_lines(trail, trail.checked("mail")))
    assert ["joined", "by", "billing"] in map(str.split, session_lines(trail, full=False))


def test_the_page_shows_what_a_message_inherits():
    page = page_data(denied_in_another_service().trail())
    inherited, ticket, *_, check = page["steps"]
    assert inherited["title"] == "fetch (inherited)" and page["parents"][1] == [0]
    assert dict(ticket["facts"])["Inherits"] == "results of fetch; outside text"
    assert check["reasons"][0]["evidence"][0]["step"] == 0


def test_a_joined_session_replays_and_becomes_a_case():
    book = denied_in_another_service()
    assert [(each.changed, each.after.verdict) for each in book.replay()] == [(False, "deny")]
    trail = book.trail()
    files = case_files(trail, trail.checked("mail"), "acme", {}, {})
    assert "results" in files["policy.cases.toml"]


def test_a_scenario_takes_origins_as_strings_or_tables(tmp_path):
    verdicts = []
    for origin in (f'"{ORIGIN}"', '{ results = ["fetch"] }', '{ errors = ["fetch"] }'):
        path = tmp_path / "given.toml"
        path.write_text(f'call = {{ tool = "send" }}\nhistory = [{{ origins = [{origin}] }}]')
        verdicts.append(decide(load_policy(POLICY), read(path, Scenario), {}).verdict)
    assert verdicts == ["deny", "deny", "allow"]
