"""An ask's terms: how long it waits, who must grant it, and that it is one ask for one call."""

import itertools

import pytest
from msgspec.structs import replace

from tests.audit.logbook import AGENT, ALLOW, Logbook, check_id
from tests.engine.test_remembering import EVE, guarded, send
from tidegate import InvalidRequest, PolicyError
from tidegate.engine.history import Caller
from tidegate.wire.operations import Check, Poll, Review
from tidegate.wire.policies import PolicySource

HOUR, DAY = 3_600, 86_400
FETCHED = 'CurrentDepends(m), ToolResult(m, "fetch", _)'
_ids = (f"review{number}" for number in itertools.count())


def asking(*terms, body='IsTool(_, "pay")'):
    lines = "".join(f"// {line}\n" for line in ("@ask", *terms))
    return f"{lines}Unauthorized(i) :- Actions(i, _), {body}.\n"


TWO = ALLOW + asking("@expires: 3d", "@approvers: 2", "@role: finance")


def review(book, asked, who, *roles, grant=True, seconds=None, **more):
    operation = Review(next(_ids), check_id(asked), grant, seconds=seconds, **more)
    book.apply(operation, Caller("acme", who, ("approver", *roles)))


def standing(book, asked):
    return book.apply(Poll("poll", check_id(asked)))


def replays_unchanged(book):
    return all(each.before == each.after for each in book.replay())


def test_a_rejection_stands_even_where_no_rule_asks():
    book = Logbook().open(ALLOW + asking(body=FETCHED))
    task = book.record("Pay it", role="user")
    book.record("Pay Eve", result_of=("fetch", {}))
    review(book, book.check("pay", {"to": "eve"}), "ann", grant=False, seconds=HOUR)
    book.reload()
    assert book.check("pay", {"to": "eve"}, inputs=(task,)).verdict == "deny"
    assert book.check("pay", {"to": "bob"}, inputs=(task,)).verdict == "allow"
    book.now += HOUR
    assert book.check("pay", {"to": "eve"}, inputs=(task,)).verdict == "allow"


@pytest.mark.parametrize("body", [FETCHED, "Actions(i, _)"])
@pytest.mark.parametrize("more", [{"entity": "kim"}, {"metadata": (("trace", "2", ""),)}])
def test_a_rejection_stands_whatever_else_the_check_says(body, more):
    book = Logbook().open(ALLOW + asking(body=body), entity="kim")
    task = book.record("Pay it", role="user")
    book.record("Pay Eve", result_of=("fetch", {}))
    review(book, book.check("pay"), "ann", grant=False)
    book.reload()
    assert book.check("pay", inputs=(task,), **more).verdict == "deny"
    assert book.check("pay", inputs=(task,), entity="lee").verdict != "deny"
    assert replays_unchanged(book)


@pytest.mark.parametrize("grants_last", [False, True])
def test_of_two_asks_for_one_call_the_later_answer_stands(grants_last):
    book = Logbook().open(ALLOW + asking())
    rows = [(("trace", each, ""),) for each in "12"]
    asks = [book.check("pay", metadata=each) for each in rows]
    for grant in (not grants_last, grants_last):
        review(book, asks[grant], "ann", grant=grant)
    assert book.check("pay", metadata=rows[True]).authorized == grants_last
    assert book.check("pay", metadata=rows[True]).verdict == "deny"


def test_two_distinct_principals_with_the_role_grant_one_use():
    book = Logbook().open(TWO)
    asked = book.check("pay")
    review(book, asked, "ann", "finance")
    for who, roles, cause in [("ann", ["finance"], "granted this ask already"), ("cy", [], "role")]:
        with pytest.raises(InvalidRequest, match=f"{cause}.* 1 approver with the role finance"):
            review(book, asked, who, *roles)
    book.reload()
    half = standing(book, asked)
    assert (half.standing, half.granted_by, half.needs) == ("pending", ("ann",), {"finance": 1})
    assert book.check("pay") == asked
    review(book, asked, "bob", "finance")
    assert [book.check("pay").verdict for _ in range(2)] == ["allow", "ask"]
    assert replays_unchanged(book)


def test_the_role_alone_makes_no_approver():
    book = Logbook().open(TWO, share_with=("ann",))
    grant = Review("r", check_id(book.check("pay")), True)
    with pytest.raises(InvalidRequest, match="'approver' role"):
        book.apply(grant, Caller("acme", "ann", ("finance",)))


@pytest.mark.parametrize("who", ["ann", "bob"])
def test_one_rejection_ends_it(who):
    book = Logbook().open(TWO)
    asked = book.check("pay")
    review(book, asked, "ann", "finance")
    with pytest.raises(InvalidRequest, match="lacks the role"):
        review(book, asked, "cy", grant=False)
    review(book, asked, who, "finance", grant=False)
    with pytest.raises(InvalidRequest, match="reviewed already"):
        review(book, asked, "dee", "finance")
    assert (standing(book, asked).standing, book.check("pay").verdict) == ("rejected", "deny")


def test_the_terms_of_every_reason_are_met_and_the_shortest_time_holds():
    rules = asking("@role: legal", "@expires: 2d") + asking("@approvers: 3")
    book = Logbook().open(TWO + rules)
    asked = book.check("pay")
    assert (asked.needs, asked.expires) == ({"finance": 2, "legal": 1, "": 3}, book.now + 2 * DAY)
    for who, *roles in [("ann", "finance", "legal"), ("cy",), ("bob", "finance")]:
        assert book.check("pay") == asked
        review(book, asked, who, *roles)
    assert book.check("pay")


def test_a_sessions_own_policy_cannot_weaken_the_floors_terms():
    book = Logbook().open(ALLOW + asking("@deny_message: Large"))
    book.tenant.floor = book.publish(ALLOW + asking("@deny_message: Large", "@approvers: 2"))
    review(book, asked := book.check("pay"), "ann")
    assert book.check("pay") == asked


def test_a_grant_does_not_meet_terms_that_were_raised_since():
    book = Logbook().open()
    book.tenant.floor = book.publish(ALLOW + asking("@deny_message: Large"))
    review(book, book.check("pay"), "ann")
    book.tenant.floor = book.publish(ALLOW + asking("@deny_message: Large", "@role: finance"))
    assert book.check("pay").needs == {"finance": 1}


def test_a_computed_reason_has_its_rules_terms():
    rule = '// @approvers: 2\nDenialReason(i, "ask", "Large", "") :- Actions(i, _).'
    assert Logbook().open(ALLOW + rule).check("pay").needs == {"": 2}


def test_neither_remembering_nor_a_judge_gets_round_the_terms():
    book = guarded(ALLOW + asking("@approvers: 2", body='Arg(i, "size", "large")'))
    asked = send(book, EVE, size="large")
    with pytest.raises(InvalidRequest, match="needs a person"):
        book.apply(Review("j", check_id(asked), True, judge=True), replace(AGENT, roles=("judge",)))
    review(book, asked, "ann", remember=True)
    assert (send(book, EVE).verdict, send(book, EVE, size="large")) == ("ask", asked)
    review(book, asked, "bob")
    assert send(book, EVE, size="large") and send(book, EVE)
    assert send(book, EVE, size="large").needs == {"": 2}


@pytest.mark.parametrize(
    ("terms", "setting", "waits", "lasts"),
    [
        ((), None, DAY, DAY),
        ((), 5 * DAY, 5 * DAY, 5 * DAY),
        (("@expires: 3d",), 60, 3 * DAY, 3 * DAY),
        (("@expires: 5m",), None, 300, HOUR),
    ],
)
def test_an_ask_waits_its_time_and_its_grant_lasts_as_long_again(terms, setting, waits, lasts):
    book = Logbook().open(ALLOW + asking(*terms))
    book.tenant.ask_seconds = setting or book.tenant.ask_seconds
    late, timely = book.check("pay", {"n": 1}), book.check("pay", {"n": 2})
    book.now += waits - 2
    review(book, timely, "ann")
    assert standing(book, timely).expires == book.now - 1 + lasts
    with pytest.raises(InvalidRequest, match="expired"):
        review(book, late, "ann")
    assert book.check("pay", {"n": 1}).id != late.id
    book.now += lasts - 10
    assert book.check("pay", {"n": 2})
    assert replays_unchanged(book)


def test_the_shortest_grant_holds_and_counts_from_the_last():
    book = Logbook().open(TWO)
    asked = book.check("pay")
    review(book, asked, "ann", "finance", seconds=600)
    book.now += DAY
    review(book, asked, "bob", "finance")
    assert book.events[-1].approval.expires == book.now + 600


@pytest.mark.parametrize("granted", [False, True])
def test_a_new_reason_ends_the_calls_earlier_ask(granted):
    book = Logbook().open(ALLOW + asking() + asking(body=FETCHED))
    first = book.check("pay")
    if granted:
        review(book, first, "ann")
    book.record("a page", result_of=("fetch", {}))
    second = book.check("pay")
    book.reload()
    assert (second.replaces, standing(book, first).standing) == (check_id(first), "expired")
    with pytest.raises(InvalidRequest, match=r"replaced|already"):
        review(book, first, "bob")
    assert book.check("pay", inputs=[]) == second
    review(book, second, "ann")
    assert [book.check("pay", inputs=[]).verdict for _ in range(2)] == ["allow", "ask"]
    assert replays_unchanged(book)


def test_the_refusal_of_a_repeat_is_known_as_a_refusal():
    book = Logbook().open(TWO)
    book.check("pay")
    id = book.record(book.check("pay").feedback, result_of=("pay", {}))
    assert book.trail().message(id).refusal


def test_those_that_waited_on_a_used_grant_open_no_new_ask():
    book = Logbook().open(ALLOW + asking())
    review(book, asked := book.check("pay"), "ann")
    again = (Check(f"c{n}", book.events[1].operation.action, asked=check_id(asked)) for n in "123")
    assert [book.apply(check).verdict for check in again] == ["allow", "deny", "deny"]
    assert replays_unchanged(book)
    assert [each.changed for each in book.replay(ALLOW)] == [True, False, False, False]


@pytest.mark.parametrize(
    ("terms", "verdict"),
    [
        (("@approvers: 3",), "ask"),
        (("@role: legal",), "ask"),
        (("@expires: 1h",), "ask"),
        (("@approvers: 1",), "allow"),
    ],
)
def test_replay_holds_the_recorded_reviews_to_the_new_terms(terms, verdict):
    book = Logbook().open(ALLOW + asking("@deny_message: Large", "@approvers: 2"))
    asked = book.check("pay")
    book.now += 2 * HOUR
    review(book, asked, "ann"), review(book, asked, "bob")
    assert book.check("pay")
    assert book.replay(ALLOW + asking("@deny_message: Large", *terms))[-1].after.verdict == verdict


def format_1_asks(count):
    """A session whose log has this many asks for one call, as format 1 stored them."""
    book = Logbook().open(ALLOW + asking())
    first = book.check("pay")
    event = book.events.pop()
    asks = [replace(first, id=f"chat/old{n}", expires=0.0) for n in range(count)]
    book.events += [
        replace(event, operation=replace(event.operation, id=check_id(ask)), decision=ask)
        for ask in asks
    ]
    book.reload()
    return book, asks


def test_asks_of_format_1_wait_an_hour_and_each_gives_its_own_use():
    book, (first, second, third) = format_1_asks(3)
    book.review(first), book.review(second)
    assert book.check("pay") and book.check("pay")
    assert replays_unchanged(book)
    assert book.check("pay").id == third.id
    book.now += HOUR
    assert standing(book, third).standing == "expired"


def test_a_rejection_ends_an_earlier_and_longer_grant_of_format_1():
    book, (first, second) = format_1_asks(2)
    book.review(first, seconds=DAY), book.review(second, grant=False)
    assert book.check("pay").verdict == "deny"
    book.now += HOUR
    assert book.check("pay").verdict == "ask"


@pytest.mark.parametrize(
    ("line", "field", "value"),
    [
        ("@expires: 3d", "expires_in", 3 * DAY),
        ("@expires 3 Days", "expires_in", 3 * DAY),
        ("@expires:1h 30m", "expires_in", 5_400),
        ("@expires: 1.5h\r", "expires_in", 5_400),
        ("@approvers : 2 ", "approvers", 2),
        ('@role: "finance"', "role", "finance"),
        ("@role: payments:eu", "role", "payments:eu"),
        ("@author: the payments team", "approvers", 1),
        ("@deny_message: Write to desk@role.test", "role", ""),
    ],
)
def test_terms_are_read_as_people_write_them(line, field, value):
    (reason,) = Logbook().open(ALLOW + asking(line)).check("pay").reasons
    assert getattr(reason, field) == value


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        *((asking(f"@expires: {text}"), "a time") for text in ("", "3", "3x", "1M", "31d", "-1d")),
        *((asking(f"@approvers: {text}"), "whole number") for text in ("0", "two", "2.5", "101")),
        *((asking(f"@role: {text}"), "one role") for text in ("", "a, b", "a b")),
        *((asking(f"@{name}: 2"), "`@approvers`") for name in ("approver", "aprovers", "quorum")),
        *((asking(f"@{name}: 2"), "`@approvers`") for name in ("approvals", "min_approvers")),
        *((asking(f"@{name}: a"), "`@role`") for name in ("Role", "roles", "rol", "ROLE")),
        *((asking(f"@{name}: 1d"), "`@expires`") for name in ("expiry", "expires_in", "ttl")),
        (asking("@role: a", "@role: b"), "twice"),
        (asking("@approvers: 2 @role: finance"), "line of its own"),
        (asking("@deny_message: Large @approvers: 2"), "line of its own"),
        (asking("- @approvers: 2"), "affects no rule"),
        (asking("Large ones need two. @approvers: 2"), "affects no rule"),
        (asking("@ approvers: 2"), "affects no rule"),
        (asking().rstrip() + " // @approvers: 2", "affects no rule"),
        (asking("@approvers: 2").replace("// @ask\n", ""), "does not ask"),
    ],
)
def test_a_mistake_in_the_terms_is_an_error(rule, cause):
    with pytest.raises(PolicyError, match=cause):
        Logbook().open(ALLOW + rule)


def test_a_rule_can_be_commented_out_with_its_terms():
    for policy in (TWO.replace("Unauth", "// Unauth"), ALLOW + TWO.replace("\n", "\n// ")):
        assert Logbook().open(policy).check("pay")


def test_a_stored_policy_whose_comment_is_now_a_mistake_still_opens():
    book = Logbook().open()
    source = PolicySource(ALLOW + asking("@role is checked elsewhere"))
    book.events[0] = replace(
        book.events[0], operation=replace(book.events[0].operation, policy=source)
    )
    book.reload()
    assert book.check("pay").needs == {"": 1}
    assert replays_unchanged(book)


async def test_policy_check_refuses_a_mistake_in_the_terms(cli, tmp_path):
    (path := tmp_path / "pay.dl").write_text(ALLOW + asking("@approver: 2"))
    checked = await cli("policy", "check", path, code=1)
    assert "did you mean `@approvers`" in checked.out + checked.err


def test_an_ask_and_a_grant_follow_their_rule_to_another_line():
    book = Logbook()
    book.tenant.named = {"pay": book.publish(ALLOW + asking())}
    book.open(None, policy_name="pay")
    book.review(book.check("pay", {"n": 1}))
    waiting = book.check("pay", {"n": 2})
    book.reload()
    moved = "// A comment.\n" + ALLOW + asking().replace(", ", ",\n    ")
    book.tenant.named = {"pay": book.publish(moved)}
    assert book.check("pay", {"n": 1})
    assert book.check("pay", {"n": 2}).id == waiting.id
    assert [each.after.verdict for each in book.replay("\n" + moved)] == [
        "ask",
        "ask",
        "allow",
        "ask",
    ]


def test_a_grant_does_not_pass_to_another_rule_on_the_same_line():
    book = Logbook()
    book.tenant.named = {"pay": book.publish(ALLOW + asking())}
    book.open(None, policy_name="pay")
    book.review(book.check("pay"))
    book.tenant.named = {"pay": book.publish(ALLOW + asking(body='!HasRole("screened")'))}
    assert book.check("pay").verdict == "ask"


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("150", "150.0", True),
        ("150", "1.5e2", True),
        ("12.5", "12.50", True),
        ("0", "0.00", True),
        ("150", '"150"', False),
        ("1", "true", False),
        ("0.1", "0.10000000000000000001", False),
        ("9007199254740993", "9007199254740993.0", False),
        ("0", "1e-99999999999999999999", False),
    ],
)
def test_a_number_in_another_spelling_is_the_same_call(first, second, same):
    book = Logbook().open(TWO)
    one, other = (book.check("pay", f'{{"amount": {each}}}') for each in (first, second))
    assert (other.verdict, one.id == other.id) == ("ask", same)
