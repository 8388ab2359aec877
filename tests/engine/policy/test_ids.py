"""What names a rule, and where decisions give that name."""

import re
from pathlib import Path

import pytest

from tests.audit.logbook import AGENT, ALLOW, Logbook
from tidegate import PolicyError
from tidegate.authoring.checking import check_policy, named_rules
from tidegate.authoring.running import run_file
from tidegate.client.loading import library_policies
from tidegate.datalog import parse
from tidegate.engine.policy import compile_policy
from tidegate.wire.log import Event
from tidegate.wire.operations import Open
from tidegate.wire.policies import PolicySource

NO_SEND = 'Unauthorized(i) :- Actions(i, a), IsTool(a, "send").\n'


def ids(policy, tool="send", args=None):
    return Logbook().open(policy).check(tool, args).rule_ids


def test_a_generated_id_is_the_one_that_stored_decisions_have():
    assert ids(ALLOW + NO_SEND) == ("rule-3c867e7ad306",)


@pytest.mark.parametrize(
    "moved",
    [
        f"\n\n// A comment.\n{NO_SEND}{ALLOW}",
        ALLOW + NO_SEND.replace(", ", " ,\n\t/* why */ "),
        ALLOW + 'Unauthorized(idx) :- Actions(idx, i), IsTool(i, "send").',
        f"{ALLOW}// @ask\n// @deny_message: Other words\n{NO_SEND}",
        PolicySource(f'{ALLOW}#include "more.dl"', "other.dl", {"more.dl": NO_SEND}),
    ],
)
def test_a_generated_id_survives_what_leaves_the_rules_meaning_alone(moved):
    assert ids(moved) == ids(ALLOW + NO_SEND)


def test_rules_that_say_other_things_have_other_ids():
    bodies = ["A(x, y), A(y, x)", "A(x, y), A(x, y)", "A(x, y), !A(y, x)", "A(x, _), A(_, x)"]
    bodies += ['A(x, "1")', "A(x, 1)", "A(x, y); A(y, x)", "A(x, y), x < y", "A(x, y), x > y"]
    rules = named_rules(parse("\n".join(f"Unauthorized(x) :- {body}." for body in bodies)))
    assert len({rule.id for rule in rules}) == len(bodies)


@pytest.mark.parametrize(
    "rule",
    [
        NO_SEND,
        f"// @ask\n{NO_SEND}",
        'DenialReason(i, "block", "No", "") :- Actions(i, _).',
        'Unauthorized(i) :- Actions(i, $CallTool(_, args)), @json_get_int(args, "n") > 1.',
        'Unauthorized(i) :- TargetOrigin(i, _, _, "user").',
        'Charge(i, "calls", "all", 2) :- Actions(i, _).\nBudget("calls", 1, 0).',
        'Charge(i, "unstated", "all", 2) :- Actions(i, _).',
    ],
)
def test_every_reason_with_a_rule_has_its_id(rule):
    decision = Logbook().open(f"{ALLOW}// @id: this-one\n{rule}").check("send", {"n": "lots"})
    assert (decision.rule_ids, decision.allowed_by_ids) == (("this-one",), ())
    assert re.search(r"from policy policy\.dl:\d \[this-one\]", decision.explain())


def test_a_hint_has_the_id_of_the_rule_that_did_not_allow():
    assert ids(
        '// @id: staff\nIsAuthorized(i) :- Actions(i, $CallTool("send", _)), HasRole("a").'
    ) == ("staff",)


def test_an_allow_names_the_rule_of_the_policy_and_of_the_floor_even_on_a_shared_line():
    read, send = (f'IsAuthorized(i) :- Actions(i, $CallTool("{t}", _)). ' for t in ("read", "send"))
    book = Logbook().open(f"// @id: read\n{read}{send}")
    book.tenant.floor = book.publish(f"// @id: floor.any\n{ALLOW}")
    assert "policy.dl:2 [read, floor.any]" in book.check("read").explain()
    assert book.check("send").allowed_by_ids == (*ids(send), "floor.any")


def test_an_id_that_allows_in_both_the_policy_and_the_floor_is_given_once():
    book = Logbook().open(both := f"// @id: any\n{ALLOW}")
    book.tenant.floor = book.publish(both)
    assert book.check("read").rule_ids == ("any",)


def test_rules_that_share_an_id_are_reported_as_one():
    other = 'Unauthorized(i) :- Arg(i, "to", _).'
    policy = f"{ALLOW}// @id: mail\n{NO_SEND}// @id: 'mail'\n{other}"
    decision = Logbook().open(policy).check("send", {"to": "a"})
    assert (len(decision.reasons), decision.rule_ids) == (2, ("mail",))


def test_a_grant_does_not_pass_to_a_changed_rule_that_keeps_its_id():
    book = Logbook()
    book.tenant.named = {"p": book.publish(f"{ALLOW}// @id: same\n// @ask\n{NO_SEND}")}
    book.review(book.open(None, policy_name="p").check("send"))
    changed = 'Unauthorized(i) :- Actions(i, _), !HasRole("screened").'
    book.tenant.named = {"p": book.publish(f"{ALLOW}// @id: same\n// @ask\n{changed}")}
    assert book.check("send").verdict == "ask"


@pytest.mark.parametrize(("body", "verdict"), [("HasPrincipal()", "allow"), ("Now(_)", "ask")])
def test_a_grant_of_format_1_stays_with_its_revision_and_not_with_its_line(body, verdict):
    asking = ALLOW + "// @ask\nUnauthorized(i) :- Actions(i, _), {}."
    book = Logbook()
    book.tenant.named = {"p": book.publish(asking.format("HasPrincipal()"))}
    ask = book.open(None, policy_name="p").check("send")
    book.reword(digest="", rule_id="")
    book.review(ask)
    book.reload()
    book.tenant.named = {"p": book.publish(asking.format(body))}
    assert book.check("send").verdict == verdict


@pytest.mark.parametrize(
    ("comment", "said"),
    [
        ("@id: web to mail", "`@id: web-to-mail`"),
        ("@id:", "cannot be read"),
        ("@id: guard:link", "`@id: guard-link`"),
        (f"@id: {'a' * 65}", "up to 64"),
        ("@id: floor", "reasons that have no rule"),
        ("@id: ?\n// @id: ?", "given twice"),
    ],
)
def test_a_bad_id_is_refused_in_a_new_policy_and_overlooked_in_a_log(comment, said):
    source = PolicySource(f"{ALLOW}// {comment}\n{NO_SEND}")
    with pytest.raises(PolicyError, match=r"policy\.dl:2:4") as raised:
        Logbook().open(source)
    assert said in str(raised.value)
    book = Logbook()
    book.events = [Event(Open("o", source), AGENT.principal, (), book.now)]
    book.reload()
    assert book.check("send").rule_ids == ids(ALLOW + NO_SEND)


def test_an_id_on_a_helper_rule_gets_a_warning():
    policy = f".decl Staff()\n// @id: staff\nStaff() :- HasPrincipal().\n{ALLOW}"
    [warning] = compile_policy(PolicySource(policy), new=True).warnings
    assert warning.message == "`@id` has no effect here"


def test_each_rule_of_the_library_has_an_id_under_its_files_name(tmp_path):
    policy = tmp_path / "all.dl"
    policy.write_text("".join(f'#include "{name}"\n' for name in library_policies()))
    rules = check_policy(policy, {}).rules
    assert rules
    assert [r for r in rules if not r.id.startswith(f"{Path(r.place).stem}.")] == []


def test_a_case_can_expect_a_rule(tmp_path):
    (tmp_path / "p.dl").write_text(f"{ALLOW}// @id: no-send\n{NO_SEND}")
    case = '[[case]]\nname = "n"\ncall = {{tool = "send"}}\nexpect = "deny"\nrule = "{}"\n'
    (tmp_path / "p.cases.toml").write_text(case.format("no-send") + case.format("other"))
    failures = [result.failure for result in run_file(tmp_path / "p.cases.toml", {}).results]
    assert failures == ["", "expected the rule other, got no-send"]
