"""From a policy's syntax tree to the functions that a monitor runs."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from msgspec import Struct

from tidegate.datalog import Program
from tidegate.datalog import syntax as s
from tidegate.datalog.check.program import CheckedProgram, CheckedRule
from tidegate.datalog.codegen.generate import SourceMap
from tidegate.datalog.compiler import Compiler, Stratum
from tidegate.datalog.ir import LOG, MAX_COMPILE_EFFORT, Clause, Const, Log, Relation, View
from tidegate.datalog.optimize.inline import expand
from tidegate.datalog.plan.steps import Mode, Pattern, Procedure
from tidegate.engine.history import PolicyAnswer
from tidegate.engine.policy import prelude
from tidegate.engine.policy.data import (
    DataUse,
    keep_data_unscanned,
    looked_up_by_domain,
    looked_up_by_pattern,
)
from tidegate.engine.policy.dispatch import Dispatch, Keys, ToolAnalysis, allows_messages
from tidegate.engine.policy.ids import identify
from tidegate.engine.policy.natives import CALLS, MESSAGES, TOOL_OF
from tidegate.engine.policy.strict_reads.inherited import count_inherited_against
from tidegate.engine.policy.strict_reads.limits import make_limits_strict
from tidegate.engine.policy.strict_reads.paths import make_paths_strict
from tidegate.engine.policy.strict_reads.probes import Probes, certain_reads
from tidegate.engine.policy.strict_reads.shapes import Read, argument_reads
from tidegate.engine.policy.strict_reads.taint import make_reads_strict

PROBE, HOLDS, ALLOW, DENY, EXPLAIN, TRANSFORM, CHARGE, BUDGET = range(8)

_THIS_ACTION = Const(0)
_OUTPUTS: dict[str, tuple[int, Pattern]] = {
    "IsAuthorized": (ALLOW, (_THIS_ACTION,)),
    "Unauthorized": (DENY, (_THIS_ACTION,)),
    "DenialReason": (EXPLAIN, (_THIS_ACTION, Mode.OUT, Mode.OUT, Mode.OUT)),
    "ApplyTransform": (TRANSFORM, (_THIS_ACTION, Mode.OUT)),
    "Charge": (CHARGE, (_THIS_ACTION, Mode.OUT, Mode.OUT, Mode.OUT)),
    "Budget": (BUDGET, (Mode.IN, Mode.OUT, Mode.OUT)),
}
NAMED = tuple(head for head in _OUTPUTS if head != "Budget")  # whose rules a decision can name


class Root(Struct, frozen=True, eq=False):
    """A compiled rule that a check runs, for the actions in `tools`. `place` is its `file:line`.

    With the `role` PROBE it is only the rule's reads of the action, run to see whether they fail.
    """

    role: int
    rule: s.Rule
    place: str
    id: str
    digest: str
    procedure: Procedure
    tools: Keys


class Built(Struct, frozen=True):
    """A policy's code: rules to run for an action, and views to index a message or call by."""

    roots: list[Root]
    plain_allows: dict[Root, PolicyAnswer]  # so that an allow builds nothing
    by_action: Dispatch[Root]
    budgets: list[Root]  # run only for an action that is charged
    by_message: Dispatch[View]
    by_call: Dispatch[View]
    reads_history: bool
    allows_messages: bool
    reads: dict[Root, list[Read]]
    settings: list[Stratum]
    data: DataUse
    origins: SourceMap
    rules: list[CheckedRule]
    weight: int  # the work that it took, which is a fair guide to its memory


def build(
    program: Program,
    functors: Mapping[str, Callable[..., Any]],
    coverage: bool = False,
    inheriting: bool = False,
) -> Built:
    """For `coverage`, every rule is a root that says only whether its body holds, and `Budget`
    gives all its names.

    An `inheriting` build is for a history with results from other sessions.
    """
    compiler = Compiler(program, prelude.host(functors))
    builder = _Builder(compiler, program)
    with compiler.diagnosing():
        _leave_out_asks(compiler.checked)
        keep_data_unscanned(compiler.checked)
        patterned = looked_up_by_pattern(compiler.checked)
        by_domain = looked_up_by_domain(compiler.checked)
        messages = allows_messages(compiler.checked)
        if inheriting:
            count_inherited_against(compiler.checked, compiler.effort)
        make_reads_strict(compiler.checked, compiler.effort)
        make_paths_strict(compiler.checked, compiler.effort)
        make_limits_strict(compiler.checked, compiler.effort)
        compiler.optimize()
        for checked in compiler.checked.rules:
            head = checked.rule.head
            if coverage and checked.relation is compiler.checked.builtin("Budget"):
                builder.add(checked, BUDGET, (Mode.OUT, Mode.SKIP, Mode.SKIP))
            if coverage and checked.rule.body:
                builder.add(checked, HOLDS, (Mode.SKIP,) * len(head.args))
            elif head.relation in _OUTPUTS and not coverage:
                if checked.relation is not compiler.checked.builtin(head.relation):
                    continue  # the policy's own relation of that name
                builder.add(checked, *_OUTPUTS[head.relation])
                if head.relation == "IsAuthorized" and checked.rule.annotations.ask:
                    builder.add(checked, *_OUTPUTS["Unauthorized"])  # its author wanted approval
        compiler.generator.flush()
        reads = {
            root: [*argument_reads(root.procedure.relation, builder.tools, compiler.effort)]
            for root in builder.roots
        }
    probes = [] if coverage else builder.probes
    clauses = (clause for root in builder.roots for clause in root.procedure.relation.clauses)
    return Built(
        builder.roots,
        {r: PolicyAnswer(r.place, ids=(r.id,)) for r in builder.roots if r.role == ALLOW},
        Dispatch((r.tools, r) for r in probes + builder.roots if r.role != BUDGET),
        [root for root in builder.roots if root.role == BUDGET],
        builder.views(MESSAGES),
        builder.views(CALLS),
        any(goal.reads & LOG for clause in clauses for goal in clause.goals),
        messages,
        reads,
        compiler.settings,
        DataUse.of(compiler, patterned, by_domain),
        compiler.origins,
        compiler.checked.rules,
        MAX_COMPILE_EFFORT - compiler.effort.left + compiler.table_steps // 4,
    )


def _leave_out_asks(checked: CheckedProgram) -> None:
    """`Authorized` holds despite an `@ask` rule, or an approved call would lose its transforms."""
    blocked = checked.builtin("?Blocked")
    denials = (rule for rule in checked.rules if rule.rule.head.relation == "Unauthorized")
    if blocked.clauses:
        blocked.clauses = [
            c for rule in denials if not rule.rule.annotations.ask for c in rule.clauses
        ]


class _Builder:
    def __init__(self, compiler: Compiler, program: Program) -> None:
        self.roots: list[Root] = []
        self.probes: list[Root] = []
        self._compiler = compiler
        self.tools = ToolAnalysis()
        self._probes = Probes(compiler.effort)
        self._probed: set[Any] = set()
        written = {rule.span: rule for rule in program.rules}  # some are rewritten before `add`
        self._identify = cache(lambda span: identify(written[span]))

    def add(self, checked: CheckedRule, role: int, pattern: Pattern) -> None:
        effort = self._compiler.effort
        clauses = [new for old in checked.clauses for new in expand(old, effort)]
        root = self._root(role, checked.rule, clauses, pattern)
        self.roots.append(root)
        plans = root.procedure.plans
        certain = certain_reads(plans[0]) if len(plans) == len(clauses) == 1 else ()
        for clause in clauses if role != HOLDS else ():
            whole = Clause((), clause.goals, clause.size, clause.span)
            for probe in self._probes.of(whole, certain):
                if probe and probe.key not in self._probed:
                    self._probed.add(probe.key)
                    self.probes.append(self._root(PROBE, checked.rule, [probe], ()))

    def _root(self, role: int, rule: s.Rule, clauses: list[Clause], pattern: Pattern) -> Root:
        relation = Relation(rule.head.relation, rule.span, clauses)
        procedure = self._compiler.planner.procedure(relation, pattern)
        self._compiler.generator.entry_point(procedure)
        id, digest = self._identify(rule.span)
        return Root(role, rule, rule.span.place, id, digest, procedure, self.tools.of(clauses))

    def views(self, log: Log) -> Dispatch[View]:
        views = [view for view in self._compiler.generator.views if view.log is log]
        return Dispatch((self.tools.of([view.clause], TOOL_OF[log]), view) for view in views)
