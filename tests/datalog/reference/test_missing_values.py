"""Limits on numbers that may be missing, against the reference. TEST_SEEDS searches for longer."""

import os
import re
from collections import Counter
from random import Random

import pytest

from tests.datalog.reference import policies
from tests.datalog.reference.agent import World
from tests.datalog.reference.policies import CALL, READ1, READ2, chosen, scattered
from tests.datalog.reference.scenarios import METADATA, compare, opened, operations
from tidegate.datalog import parse
from tidegate.wire.operations import Record

SEEDS = range(int(os.environ.get("TEST_SEEDS", 40)))
ALLOW = "IsAuthorized(i) :- Actions(i, _)."

ASKED = CALL.replace("<tool>", "_") + ' & nc = @json_get_int(jc, "n")'
ROW = f'{READ1} & «k1 = kc|k1 = k1» & n1 = @json_get_int(j1, "n")'
ROWS = READ2.replace(" &", ",") + ', k2 = kc, n2 = @json_get_int(j2, "n")'
CALLS = 'PriorCall(_, _, j2), n2 = @json_get_int(j2, "n")'
UNDER = "«X <= 3|3 >= X|X < 4|!(X > 3)|X * 2 + 1 < 8|3 - X >= 0|-X > -4|X / 2 <= 1»"
OVER = "«X > 3|4 <= X|X * 2 > 7|3 - X < 0»"


def number(text):
    return f'@is_number({text}, "n") = 1'


def unreadable(text):
    return f'@may_be_there({text}, "n") = 1, @is_number({text}, "n") = 0'


def on(test, value):
    return test.replace("X", value)


# What `⟦…⟧` holds is left out of the policy. It spells out, for the reference, what is implied.
HOLDS_TO_ALLOW = (
    f"{ASKED} & {on(UNDER, 'nc')}⟦, {number('jc')}⟧",
    f"{ASKED} & {ROW} & {on(UNDER, 'n1')}⟦, {number('j1')}⟧",
    f"{ASKED} & {ROW} & nc <= n1⟦, {number('jc')}⟧",
    f"{ASKED} & {ROW} & n1 + nc < 7⟦, {number('jc')}, {number('j1')}⟧",
    f"{ASKED} & {ROW} & «n1 = -1|n1 < 0|n1 >= 0|n1 > 0|n1 != -1|n1 >= -1» & n1 <= 3",
    f"{ASKED} & n1 = min n2 : {{ {ROWS}⟦, {number('j2')}⟧ }} & {on(UNDER, 'n1')}",
    f"{ASKED} & n1 = «sum|max» n2 : {{ {ROWS} }} & n1 < 6"
    f'⟦, 0 = count : {{ {ROWS}, @is_number(j2, "n") = 0 }}⟧',
    f"{ASKED} & n1 = sum n2 : {{ {CALLS}⟦, {number('j2')}⟧ }} & n1 + nc < 12⟦, {number('jc')}⟧",
    f"{ASKED} & n1 = count : {{ {ROWS}, n2 <= 3⟦, {number('j2')}⟧ }} & n1 >= 1",
)
HOLDS_TO_DENY = (
    f"{ASKED} & {on(OVER, 'nc')}",
    f"{ASKED} & {ROW} & ⟦({unreadable('j1')}; ⟧{on(OVER, 'n1')}⟦)⟧",
    f"{ASKED} & {ROW} & «n1 < 2|n1 > 0|n1 = -1»",
    f'{ASKED} & ⟦(@is_number(jc, "n") = 0; ⟧!(nc <= 3)⟦)⟧',
    f"{ASKED} & n1 = sum n2 : {{ {CALLS}⟦, {number('j2')}⟧ }} & n1 > 8",
)


def policy_and_meaning(seed):
    random, helpers = Random(seed), []
    form = random.choice(("allow", "allow", "deny unless", "deny"))
    text = chosen(random, random.choice(HOLDS_TO_DENY if form == "deny" else HOLDS_TO_ALLOW))
    body = ", ".join(scattered(random, helpers, re.sub("⟦.*?⟧", "", text)))
    ask = random.choice(("", "// @ask\n"))
    denial = f"{ALLOW}\n{ask}// @deny_message: rule 1\nUnauthorized(i) :- "
    rule = {
        "allow": "IsAuthorized(i) :- BODY.",
        "deny unless": f".decl Ok(i: unsigned) Ok(i) :- BODY.\n{denial}Actions(i, _), !Ok(i).",
        "deny": f"{denial}BODY.",
    }[form]
    meaning = re.sub("[⟦⟧]", "", text).replace(" &", ",")
    return "\n".join([*helpers, rule.replace("BODY", body)]), rule.replace("BODY", meaning)


def test_a_limit_decides_as_the_reference_does_with_its_tests_written_out():
    seen = Counter()
    for seed in SEEDS:
        policy, meaning = policy_and_meaning(seed)
        seen.update(answer.verdict for answer in compare(policy, seed, 40, meaning))
    assert all(seen[verdict] >= 20 for verdict in ("allow", "ask", "deny")), seen


@pytest.mark.parametrize(("write", "length"), [(policies.shaped, 30), (policies.shapeless, 18)])
def test_no_policy_allows_more_than_if_a_missing_number_were_minus_one(write, length):
    strictness = ("allow", "ask", "deny").index
    for seed in SEEDS[: len(SEEDS) // 2]:
        policy = write(seed)
        session, world = opened(policy), World(parse(policy), METADATA)
        for op, caller, now in operations(seed, length):
            decision, _ = session.apply(op, caller, float(now))
            if isinstance(op, Record):
                world.record(op, caller)
                continue
            lenient = world.decide(op, caller, now).verdict
            assert strictness(decision.verdict) >= strictness(lenient), f"{seed}, {op}\n{policy}"
            if decision.verdict == "allow":
                world.allowed(op.id, op.action, now)
