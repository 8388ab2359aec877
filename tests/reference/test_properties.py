"""The compiler against the naive evaluator. Set TEST_SEEDS for a longer search."""

import os
from collections import Counter

import pytest

from tests.reference import policies, programs
from tests.reference.naive import Model
from tests.reference.scenarios import compare
from tidegate.datalog import evaluate, parse

SEEDS = range(int(os.environ.get("TEST_SEEDS", 30)))


def test_a_program_has_the_reference_model():
    filled = 0
    for seed in SEEDS:
        text, outputs = programs.program(seed)
        tree = parse(text)
        ours, model = evaluate(text, {}), Model(tree.rules, tree.types)
        for name in outputs:
            assert ours[name] == model.rows[name], f"seed {seed}, {name}\n{text}"
            filled += bool(ours[name])
    assert filled > len(SEEDS), "the programs derive too little to show anything"


@pytest.mark.parametrize("policy", [policies.shaped, policies.shapeless])
def test_a_policy_decides_as_the_reference_does(policy):
    answers = [answer for seed in SEEDS for answer in compare(policy(seed), seed)]
    seen = Counter(answer.verdict for answer in answers)
    seen["transforms"] = sum(bool(answer.transforms) for answer in answers)
    assert all(seen[kind] >= 5 for kind in ("allow", "ask", "deny", "transforms")), seen
