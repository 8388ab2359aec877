from msgspec.structs import replace

from tests.audit.logbook import ALLOW, Logbook
from tidegate.audit.export import decision_row
from tidegate.audit.page.render import render_page
from tidegate.audit.terminal import decision_lines, session_lines
from tidegate.wire.log import Shadowed

POLICY = ALLOW + '// @id: no-pay\nUnauthorized(i) :- Actions(i, $CallTool("pay", _)).'


def test_each_view_names_the_rule_an_unenforced_call_and_a_shadow_that_differs():
    book = Logbook().open(POLICY)
    book.check("pay")
    event = book.events[-1]
    shadows = Shadowed("rev-a", "ask", ("ask-first",)), Shadowed("rev-b", "deny", floor=True)
    unenforced = replace(event.operation, enforce=False)
    book.events[-1] = replace(event, operation=unenforced, shadows=shadows)
    trail = book.trail()
    (step,) = trail.checks()
    lines = session_lines(trail, False), decision_lines(trail, step)
    for text in (*map("\n".join, lines), render_page(trail)):
        assert "no-pay" in text and "Not enforced" in text
        assert "The shadow policy rev-a would ask, by ask-first" in text and "rev-b" not in text
    row = decision_row(trail, step, False)
    assert not row["enforced"] and row["rule_ids"] == (row["reasons"][0]["id"],) == ("no-pay",)
    assert [shadow["verdict"] for shadow in row["shadows"]] == ["ask", "deny"]
