"""Keep a value that is missing or unreadable from getting past a limit.

Such a value reads as -1, which is below every limit. So each read whose value reaches a limit is
swapped for one that gives a very large value instead, and the rule then does with it what it does
with any large value: another message can still satisfy the rule, and a check costs what it did.
A helper relation is copied for the rule that needs this, since another may rely on the -1.
"""

from collections.abc import Iterator
from functools import cache
from math import isqrt

from msgspec.structs import replace

from tidegate.datalog import syntax as s
from tidegate.datalog.check.program import CheckedProgram
from tidegate.datalog.check.stratify import dependencies, strata
from tidegate.datalog.ir import (
    ABSENT,
    APPLY,
    CALL,
    FOLD,
    Clause,
    Const,
    Effort,
    Function,
    Goal,
    Relation,
    Term,
)
from tidegate.datalog.ir import uses as uses_of
from tidegate.datalog.optimize.simplify import simplify
from tidegate.datalog.runtime.operations import AT_MOST, LESS
from tidegate.engine.policy.functors.builtins import BUILTINS
from tidegate.engine.policy.functors.metered import Functor, reads_json
from tidegate.engine.policy.functors.worst_case import (
    LARGE_NUMBER,
    LARGE_TEXT,
    WorstCase,
    with_worst_case,
)
from tidegate.engine.policy.strict_reads.uses import (
    HIGH_IS_WORSE,
    INHERITED,
    LOW_IS_WORSE,
    Inside,
    Use,
    Uses,
    can_bound,
    comparisons,
)

_ALLOWS = {"IsAuthorized": True, "Unauthorized": False, "DenialReason": False}

_ColumnUses = frozenset[tuple[int, Inside, Use]]  # the uses of a relation's columns

_AMOUNT: _ColumnUses = frozenset({(3, (), Use.LOW_ALLOWS)})  # of a `Charge`, which meets its limit


def make_limits_strict(checked: CheckedProgram, effort: Effort) -> None:
    """Rewrite the rules that decide a verdict, and add the copies of helpers that they need."""
    rewriter = _Rewriter(checked, effort)
    concerned = rewriter.reading & rewriter.comparing
    changed = {
        clause: rewriter.verdict(clause, _ALLOWS[rule.relation.name])
        for rule in checked.rules
        if rule.relation.name in _ALLOWS and rule.relation in concerned
        for clause in rule.clauses
    }
    if (charge := checked.builtin("Charge")) in rewriter.reading:
        changed |= {clause: rewriter.verdict(clause, False, _AMOUNT) for clause in charge.clauses}
    if changed:
        checked.replace_clauses(changed)
        checked.strata[:] = strata(checked.relations)


def _worst_case(name: str, use: Use) -> WorstCase | None:
    """What a read with these uses should give, or None to leave it as it is."""
    hours = name == "hours_between"
    if Use.TESTED in use or (Use.BELOW_ZERO in use and not hours):
        return None
    if Use.LOW_ALLOWS in use and Use.FLOORED not in use:
        required = True
    elif Use.HIGH_DENIES in use and (Use.GREATEST in use or not use & LOW_IS_WORSE):
        # `amount > 100` denies what is shown to be large. A call with no amount is honest work.
        required = Use.REQUIRED in use
    else:
        return None
    required = required and Use.SPENT not in use  # an allowed call with no amount spent nothing
    if BUILTINS[name].result == "symbol":
        return WorstCase(LARGE_TEXT, required)
    value = 1 / LARGE_NUMBER if Use.DIVISOR in use else LARGE_NUMBER
    negative = hours and not use & (LOW_IS_WORSE | Use.UP_TO_ZERO)
    return WorstCase(value, required, 0 if Use.ADDED in use and not required else None, negative)


def _failing_sign(use: Use) -> int:
    """1 if a very large value would fail the limit that it meets, -1 if a very low one would."""
    if Use.LOW_ALLOWS in use or (Use.HIGH_DENIES in use and Use.LOW_DENIES not in use):
        return 1
    return -1 if use & LOW_IS_WORSE and not use & HIGH_IS_WORSE else 0


def _keeping_large(remainder: Function, sign: int) -> Function:
    """A `%` that hands on a worst-case value, which would otherwise become a small one."""
    large = f"{sign} * {{0}} > {isqrt(LARGE_NUMBER)}"  # even after it has been divided
    return replace(remainder, code=f"({{0}} if {large} else {remainder.code})")


def _can_miss(goal: Goal) -> bool:
    return isinstance(goal.op, Functor) and BUILTINS[goal.op.name].miss is not None


def _compares(clause: Clause) -> bool:
    """Whether it has a `<` or a `<=`, or something that may hold or stand for one."""
    return any(g.op in (LESS, AT_MOST) or g.kind is FOLD or can_bound(g) for g in clause.goals)


class _Rewriter:
    """`reading` and `comparing` are the relations that do so, themselves or through others."""

    def __init__(self, checked: CheckedProgram, effort: Effort) -> None:
        self.reading: set[Relation] = set()
        self.comparing: set[Relation] = set()
        self._over_calls = {checked.builtin("PriorCall")}
        self._results = checked.builtin("ToolResult")
        self._over_results: set[Relation] = set()  # those of a tool that is named
        self._expects_json = False  # in the rule at hand
        for group in checked.strata:
            clauses = [clause for relation in group for clause in relation.clauses]
            used = {other for relation in group for other in dependencies(relation)}
            if used & self.reading or any(_can_miss(g) for c in clauses for g in c.goals):
                self.reading.update(group)
            if used & self.comparing or any(map(_compares, clauses)):
                self.comparing.update(group)
            if used & self._over_calls:
                self._over_calls.update(group)
            if any(map(self._reads_results, clauses)):
                self._over_results.update(group)
        # Checking has turned `!(x <= 30)` into `x > 30`, so only its place tells the two apart.
        bodies = (rule.rule.body for rule in checked.rules if any(map(_compares, rule.clauses)))
        nodes = s.walk(*(literal for body in bodies for literal in body))
        negations = (node for node in nodes if isinstance(node, s.Negation))
        self._negated = {node.span for node in s.walk(*negations)}
        self._effort = effort
        self._copies: dict[tuple[object, ...], tuple[Relation, _ColumnUses]] = {}
        self._functor = cache(with_worst_case)  # equal reads must stay equal, to share a view
        self._remainder = cache(_keeping_large)

    def verdict(self, old: Clause, allows: bool, columns: _ColumnUses = frozenset()) -> Clause:
        """The new form of a clause that decides a verdict."""
        self._expects_json = self._reads_results(old)
        return self.clause(old, allows, columns)[0]

    def _reads_results(self, clause: Clause) -> bool:
        """Whether it reads the results of some tools, and not those of any."""
        tools = [goal.args[1] for goal in clause.goals if goal.op is self._results]
        counts = uses_of(clause.goals, clause.head) if tools else {}
        named = any(isinstance(tool, Const) or counts[tool] > 1 for tool in tools)
        return named or any(goal.op in self._over_results for goal in clause.goals)

    def clause(self, old: Clause, allows: bool, columns: _ColumnUses) -> tuple[Clause, _ColumnUses]:
        """The new clause and the uses of its head. `allows` says whether a row helps to allow."""
        self._effort.spend(1 + 2 * len(old.goals), old.span)
        limited = columns or _compares(old) or any(g.op in self.comparing for g in old.goals)
        if (
            not (old.goals and limited)
            or (clause := simplify(old.head, old.goals, old.span)) is None
        ):
            return old, frozenset()
        uses = Uses(clause, self._effort)
        for column, inside, use in columns:
            uses.add(clause.head[column], use, inside)
        for goal in comparisons(clause):
            uses.add_comparison(goal, allows, goal.span in self._negated)
        # These two add to the uses of their arguments, so they come before what gives the values.
        new = {g: self._call(g, allows, uses) for g in clause.goals if g.kind in (ABSENT, FOLD)}
        new |= {g: self._call(g, allows, uses) for g in clause.goals if g.kind is CALL}
        for goal in filter(_can_miss, clause.goals):
            if case := _worst_case(goal.op.name, uses.whole(goal.args[-1])):
                if reads_json(goal.op):
                    case = replace(case, expects_json=case.required or self._expects_json)
                else:
                    times = (f for time in goal.args[:-1] for f in _fields(clause, time, set()))
                    case = replace(case, times=tuple(dict.fromkeys(times)))
                new[goal] = replace(goal, op=self._functor(goal.op, case))
        for goal in (goal for goal in clause.goals if goal.kind is APPLY and goal.op.name == "%"):
            if sign := _failing_sign(uses.whole(goal.args[-1])):
                new[goal] = replace(goal, op=self._remainder(goal.op, sign))
        goals = tuple(new.get(goal, goal) for goal in clause.goals)
        same = goals == clause.goals
        return old if same else replace(clause, goals=goals), _columns(clause.head, uses)

    def _call(self, goal: Goal, allows: bool, uses: Uses) -> Goal:
        old, columns = goal.op, _columns(goal.args, uses)
        if not (old in self.reading or old.inputs) or not (columns or old in self.comparing):
            return goal
        if old.fold in ("sum", "mean"):
            added = Use.ADDED | Use.SPENT if old in self._over_calls else Use.ADDED
            columns = frozenset(
                (column, inside, use & INHERITED | added if column == old.inputs else use)
                for column, inside, use in columns
            )
        new, found = self._relation(old, _rows_allow(goal, allows, uses), columns)
        # In `Amount(x), !Small(x)` both must read `x` alike, or they would no longer join.
        for column, inside, use in found:
            if goal.kind is ABSENT or column < old.inputs:
                if not allows and Use.LOW_ALLOWS in use:
                    use = use & ~Use.LOW_ALLOWS | Use.HIGH_DENIES | Use.REQUIRED
                uses.add(goal.args[column], use & INHERITED, inside)
        return goal if new is old else replace(goal, op=new)

    def _relation(
        self, old: Relation, allows: bool, given: _ColumnUses
    ) -> tuple[Relation, _ColumnUses]:
        key = old, allows, given, self._expects_json
        if key not in self._copies:
            new = Relation(old.name, old.span, fold=old.fold, inputs=old.inputs)
            self._copies[key] = new, frozenset()  # for a recursive relation to find
            rewritten = [self.clause(clause, allows, given) for clause in old.clauses]
            new.clauses = [clause for clause, _ in rewritten]
            found = frozenset(use for _, columns in rewritten for use in columns)
            self._copies[key] = old if new.clauses == old.clauses else new, found
        return self._copies[key]


def _columns(terms: tuple[Term, ...], uses: Uses) -> _ColumnUses:
    return frozenset((c, *found) for c, term in enumerate(terms) for found in uses.of[term].items())


def _rows_allow(goal: Goal, allows: bool, uses: Uses) -> bool:
    """Whether more rows of the goal's relation help to allow."""
    if goal.kind is ABSENT or (goal.op.fold == "count" and goal.args[-1] == Const(0)):
        return not allows
    if goal.kind is FOLD and (use := uses.whole(goal.args[-1])) & (HIGH_IS_WORSE | LOW_IS_WORSE):
        rows_raise_it: bool = goal.op.fold != "min"
        return bool(use & HIGH_IS_WORSE) != rows_raise_it
    return allows


def _fields(clause: Clause, term: Term, seen: set[Relation]) -> Iterator[str]:
    """The names of the JSON fields that a variable takes its value from."""
    for goal in clause.goals if isinstance(term, int) else ():
        named = _can_miss(goal) or (goal.kind is CALL and goal.op.name == "Arg")
        if named and goal.args[-1] == term:
            yield from [str(arg.value) for arg in goal.args[1:-1] if isinstance(arg, Const)][-1:]
        elif goal.kind is CALL and term in goal.args and goal.op not in seen:
            seen.add(goal.op)
            for inner in goal.op.clauses:
                yield from _fields(inner, inner.head[goal.args.index(term)], seen)
