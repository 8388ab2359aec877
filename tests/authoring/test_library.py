from pathlib import Path

import pytest

import tidegate
from tidegate.authoring.checking import check_policy
from tidegate.authoring.running import run_file

ROOT = Path(__file__).parents[2]
LIBRARY = sorted((ROOT / "policies").glob("*.dl"))
POLICIES = [*LIBRARY, ROOT / "benchmarks/shop.dl"]
RESTRICTIONS = [path.name for path in LIBRARY if path.stem not in ("allow_all", "read_only")]


@pytest.mark.parametrize("policy", POLICIES, ids=lambda path: path.stem)
def test_a_policy_passes_its_cases_with_every_rule_covered(policy):
    report = run_file(policy.with_suffix(".cases.toml"), {})
    assert [(r.name, r.failure, r.decision.explain()) for r in report.results if r.failure] == []
    assert report.rules
    assert report.uncovered == ()


def test_the_whole_library_compiles_together_with_no_warning(tmp_path):
    policy = tmp_path / "all.dl"
    policy.write_text("".join(f'#include "tidegate/{path.name}"\n' for path in LIBRARY))
    assert check_policy(policy, {}).diagnostics == ()


@pytest.mark.parametrize("name", RESTRICTIONS)
def test_including_a_restriction_allows_nothing(name):
    with tidegate.session(f'#include "tidegate/{name}"'):
        assert tidegate.check_tool_call("search", {}).verdict == "deny"


def test_a_budget_and_an_approval_share_an_amount_and_count_real_calls():
    policy = """
        #include "tidegate/allow_all.dl"
        #include "tidegate/budgets.dl"
        #include "tidegate/approval_above.dl"
        AmountArgument("pay", "sum"). ApprovalAbove("pay", 100).
    """
    with tidegate.session(policy, policy_metadata=[("TotalLimit", "pay", "250")]):
        verdicts = [
            tidegate.check_tool_call("pay", {"sum": n}).verdict for n in (100, 101, 100, 51, 50)
        ]
    assert verdicts == ["allow", "ask", "allow", "deny", "allow"]


BUDGETS = '#include "tidegate/allow_all.dl"\n#include "tidegate/budgets.dl"\n'


@pytest.mark.parametrize("name", ["CallLimits", "call_limit", "calllimit", "CalLimit "])
def test_a_misspelt_setting_denies_every_call_and_is_named(name):
    with tidegate.session(BUDGETS, policy_metadata=[(name, "pay", "0")]):
        tidegate.record("Pay them", role="user")
        [reason] = tidegate.check_tool_call("pay", {}).denial_reasons
    assert "did you mean `CallLimit`" in reason


def test_metadata_for_other_readers_is_not_taken_for_a_misspelling():
    own = 'Unauthorized(i) :- Actions(i, $CallTool(t, _)), PolicyMetadata("CallLimited", t, _).'
    rows = [("CallLimited", "pay", ""), ("Region", "eu", "")]
    with tidegate.session(BUDGETS + own, policy_metadata=rows):
        assert tidegate.check_tool_call("search", {})
        assert not tidegate.check_tool_call("pay", {})
