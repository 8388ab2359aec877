"""Tidy a policy that has been rewritten for inherited results, so that the planner keeps it flat.

The planner sees that a negation repeats its caller's atom only if both name one relation, so copies
with the same rules are merged. And it cannot tell that a negation always holds, as when it asks a
relation of the session's own results about an inherited one, so those are dropped.
"""

from collections.abc import Container

from msgspec.structs import replace

from tidegate.datalog import ir
from tidegate.datalog.check.program import CheckedRule
from tidegate.datalog.check.stratify import dependencies, strata
from tidegate.datalog.ir import ABSENT, CALL, Clause, Const, Goal, Relation, Term
from tidegate.datalog.optimize.simplify import simplify
from tidegate.engine.policy.natives import FUNCTIONS

_Marks = set[tuple[Term, Term]]  # terms or columns that hold a message's id, with its `?inherited`


def tidied(
    rules: list[CheckedRule], written: Container[Relation], effort: ir.Effort
) -> list[CheckedRule]:
    """Also changes the relations that the rules read, except those that are as `written`."""
    merger = _Merger()
    goals = (goal for rule in rules for clause in rule.clauses for goal in clause.goals)
    for group in strata([goal.op for goal in goals if goal.kind in ir.ON_RELATIONS]):
        for relation in (each for each in group if each not in written):
            effort.spend(sum(len(clause.goals) for clause in relation.clauses), relation.span)
            relation.clauses = [*map(merger.clause, relation.clauses)]
            if not group[1:] and relation not in dependencies(relation):
                merger.learn(relation)
    return [replace(rule, clauses=[*map(merger.clause, rule.clauses)]) for rule in rules]


class _Merger:
    """Takes each relation after those that it reads."""

    def __init__(self) -> None:
        self._first: dict[object, Relation] = {}
        self._twins: dict[Relation, Relation] = {}
        self._marks: dict[Relation, _Marks] = {}

    def learn(self, relation: Relation) -> None:
        plain = [*filter(None, (simplify(c.head, c.goals, c.span) for c in relation.clauses))]
        key = relation.name, relation.span, relation.inputs, relation.fold, *(c.key for c in plain)
        self._twins[relation] = self._first.setdefault(key, relation)
        each: list[_Marks] = [
            {(c.head.index(term), mark) for term, mark in self._marked(c) if term in c.head}
            for c in plain
        ]
        self._marks[relation] = set.intersection(*each) if each else set()

    def clause(self, old: Clause) -> Clause:
        if not any(goal.kind in ir.ON_RELATIONS and goal.op in self._twins for goal in old.goals):
            return old
        opposed = {(term, Const(int(mark == Const(0)))) for term, mark in self._marked(old)}
        goals = (
            replace(goal, op=self._twins.get(goal.op, goal.op))
            if goal.kind in ir.ON_RELATIONS
            else goal
            for goal in old.goals
            if goal.kind is not ABSENT or opposed.isdisjoint(self._demanded(goal))
        )
        return replace(old, goals=tuple(goals))

    def _marked(self, clause: Clause) -> _Marks:
        """The ids that the clause requires to be inherited, or not to be."""
        ids = {g.args[0]: g.args[1] for g in clause.goals if g.op is FUNCTIONS["?id"]}
        tests = (g.args for g in clause.goals if g.op is FUNCTIONS["?inherited"])
        found: _Marks = {(ids[m], mark) for m, mark in tests if m in ids and type(mark) is Const}
        return found.union(*(self._demanded(g) for g in clause.goals if g.kind is CALL))

    def _demanded(self, goal: Goal) -> _Marks:
        marks = self._marks.get(goal.op, ())
        pairs = ((n, term) for n, term in enumerate(goal.args) if term != ir.ANY)
        return {(term, mark) for n, term in pairs for column, mark in marks if column == n}
