"""Random policies, in sessions whose results are inherited. Set TEST_SEEDS for a longer search."""

import os
import re

import pytest
from msgspec.structs import replace

from tests.datalog.reference import policies
from tests.datalog.reference.scenarios import opened, operations
from tidegate.provenance.lineage import Lineage, write_origin
from tidegate.wire.operations import Record

SEEDS = range(int(os.environ.get("TEST_SEEDS", 15)))
# With these, more results can make a rule false, or it asks what an origin does not say.
_is_beyond = re.compile(r"![A-Z]|\{|Edge|Reachable|Order|Current\(|PriorCall").search


def stored(op):
    """A result as a text from a store, whose origin names the tool and no more."""
    if type(op) is not Record or op.result_of is None:
        return op
    tools = {"errors" if op.error else "results": frozenset({op.result_of.name})}
    inputs = op.inputs or ()
    return Record(op.id, op.contents, "user", inputs, origins=(write_origin(Lineage(**tools)),))


def holding(decision):
    return {reason.rule for reason in decision.reasons if "forbids" in reason.text}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_rule_that_a_result_would_make_refuse_refuses_when_that_is_inherited(seed):
    lines = policies.shaped(seed).splitlines()
    lines = [re.sub(r"^ApplyTransform\(.*?\) :-", "Unauthorized(0) :-", line) for line in lines]
    helpers = [line for line in lines if not line.startswith("Unauthorized")]

    def is_plain(text):
        used = set(re.findall(r"\bH\d+\b", text.partition(":-")[2])) - {text.partition("(")[0]}
        below = (line for line in helpers if line.partition("(")[0] in used)
        return not _is_beyond(text) and all(map(is_plain, below))

    plain = {f"policy.dl:{n}" for n, line in enumerate(lines, 1) if is_plain(line)}
    real, inheriting = opened("\n".join(lines)), opened("\n".join(lines))
    for op, caller, now in operations(seed, 40):
        if type(op) is not Record and op.inputs is not None:
            op = replace(op, inputs=op.inputs[-1:])
        expected, _ = real.apply(op, caller, float(now))
        found, _ = inheriting.apply(stored(op), caller, float(now))
        if type(op) is not Record:
            assert holding(expected) & plain <= holding(found), found.explain()
            assert not re.search("too complex|evaluated: (?!.*budget)", found.explain())
