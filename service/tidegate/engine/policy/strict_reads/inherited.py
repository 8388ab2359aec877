"""Rewrite a policy for a history with inherited results, so that those count only against a call.

Where a row helps to refuse, a relation is read as what *may* hold. An inherited result is there,
and since its arguments and contents are unknown, each test of them is taken to pass. Where a row
helps to allow, it is read as what *must* hold, and an inherited result is not there. A negation
swaps the two. So an inherited approval cannot excuse an inherited fetch.

What may hold is a *family* of relations, one for each set of columns whose values are unknown.
"""

from collections.abc import Iterator
from itertools import count, product
from math import prod

from msgspec.structs import replace

from tidegate.datalog import ir
from tidegate.datalog import syntax as s
from tidegate.datalog.check.program import CheckedProgram, CheckedRule
from tidegate.datalog.check.stratify import dependencies, strata
from tidegate.datalog.ir import ABSENT, ANY, APPLY, CALL, FOLD, Clause, Const, Goal, Relation, Term
from tidegate.datalog.optimize.simplify import simplify
from tidegate.engine.policy.natives import FUNCTIONS
from tidegate.engine.policy.strict_reads.tidying import tidied

UNCLEAR = "The transforms or charges depend on what came from another session"

_ColumnSet = frozenset[int]
_Family = dict[_ColumnSet, Relation]
_FamilyKey = tuple[Relation, bool, _ColumnSet, _ColumnSet]  # the arguments of `_family`
_KNOWN: _ColumnSet = frozenset()

# What stands in for a column of an output that is unknown. An empty reason names its rule, and a
# transform that the session's own history does not give is a denial.
_STAND_INS: dict[str, tuple[object, ...]] = {
    "Unauthorized": (0,),
    "DenialReason": (0, "block", "", ""),
    "ApplyTransform": (0, "(unclear)"),
    "Budget": ("", 0, 0),
}


def count_inherited_against(checked: CheckedProgram, effort: ir.Effort) -> None:
    rewriter, size = _Hedger(checked, effort), -1
    while size != (size := rewriter.size):  # a recursion's families grow from pass to pass
        rewriter.visited.clear()
        rules = [new for rule in checked.rules for new in rewriter.rules(rule)]
    rules = tidied(rules, {r for group in checked.strata for r in group}, effort)
    for relation in rewriter.replaced_walks:  # each would keep an index that no rule reads
        relation.clauses = []
    outputs = rewriter.outputs.keys() & {rule.relation for rule in rules}
    for relation in outputs:
        relation.clauses = [c for rule in rules if rule.relation is relation for c in rule.clauses]
    checked.rules[:] = rules
    checked.strata[:] = strata([*checked.relations, *(rule.relation for rule in rules)])


class _Hedger:
    def __init__(self, checked: CheckedProgram, effort: ir.Effort) -> None:
        self._effort = effort
        names = ("IsAuthorized", "Charge", *_STAND_INS)
        self.outputs = {checked.builtin(name): name for name in names}
        self._denials = checked.builtin("Unauthorized")
        self._results = {checked.builtin("ToolResult"), checked.builtin("ToolError")}
        self._sent = checked.builtin("SentMessage")
        self._reading = {*self._results, self._sent}
        self._recursive = {r for g in checked.strata for r in g if g[1:] or r in dependencies(r)}
        # By relation, the columns that hold the id of a result.
        self._result_ids: dict[Relation, set[int]] = {each: {0} for each in self._results}
        self._own_columns: dict[tuple[Relation, _ColumnSet], _ColumnSet] = {}
        for group in checked.strata:
            if any(not self._reading.isdisjoint(dependencies(each)) for each in group):
                self._reading.update(group)
                self._find_result_ids(group)
        self.replaced_walks = self._recursive & self._reading
        self._families: dict[_FamilyKey, _Family] = {}
        self._wrappers: dict[tuple[Relation, tuple[int, ...]], Relation] = {}
        self.visited: set[_FamilyKey] = set()

    @property
    def size(self) -> int:
        return sum(map(len, self._families.values()))

    def rules(self, rule: CheckedRule) -> Iterator[CheckedRule]:
        """The rule as it is to run, and for some a further one that denies where it is unclear."""
        name = self.outputs.get(rule.relation)
        if name is None:
            yield rule
            return
        found = [new for old in rule.clauses for new in self._clauses(old, name != "IsAuthorized")]
        known = [clause for unknown, clause in found if not unknown]
        unclear = [(unknown, clause) for unknown, clause in found if unknown]
        if name == "Charge":
            yield replace(rule, clauses=known)
            if unclear:
                head = replace(rule.rule.head, relation="Unauthorized")
                denial = replace(rule.rule, head=head, annotations=s.Annotations(UNCLEAR))
                clauses = [replace(clause, head=(Const(0),)) for _, clause in unclear]
                yield CheckedRule(denial, self._denials, clauses)
            return
        if name == "ApplyTransform" and any(map(self._reads, rule.clauses)):
            certain = self._family(rule.relation, False, _KNOWN)[_KNOWN]
            for clause in known:
                doubt = Goal(ABSENT, certain, clause.head, clause.span)
                unclear.append((frozenset({1}), replace(clause, goals=(*clause.goals, doubt))))
        filled = (_filled(clause, unknown, _STAND_INS[name]) for unknown, clause in unclear)
        yield replace(rule, clauses=[*known, *filled])

    def _reads(self, clause: Clause) -> bool:
        return any(
            goal.op in self._reading for goal in clause.goals if goal.kind in ir.ON_RELATIONS
        )

    def _find_result_ids(self, group: tuple[Relation, ...]) -> None:
        for relation in group * len(group):
            for old in relation.clauses:
                self._effort.spend(len(old.goals), old.span)
                if clause := simplify(old.head, old.goals, old.span):
                    ids = self._ids_of_results(clause)
                    self._result_ids.setdefault(relation, set()).update(_places(clause.head, ids))

    def _ids_of_results(self, clause: Clause) -> set[Term]:
        calls = (goal for goal in clause.goals if goal.kind is CALL)
        return {goal.args[n] for goal in calls for n in self._result_ids.get(goal.op, ())}

    def _own_ids(self, clause: Clause, chosen: set[Term]) -> set[Term]:
        """The terms that, where the clause must hold, are ids of results that are not inherited."""
        calls = (goal for goal in clause.goals if goal.kind is CALL and goal.op in self._reading)
        return {g.args[n] for g in calls for n in self._own(g.op, _places(g.args, chosen))}

    def _own(self, old: Relation, chosen: _ColumnSet) -> _ColumnSet:
        """The columns that hold such an id in every row."""
        if old in self._results:
            return frozenset({0}) - chosen
        if old in self._recursive:
            return _KNOWN
        if (old, chosen) not in self._own_columns:
            self._effort.spend(sum(len(clause.goals) for clause in old.clauses), old.span)
            plain = filter(None, (simplify(c.head, c.goals, c.span) for c in old.clauses))
            each = [_places(c.head, self._own_ids(c, {c.head[n] for n in chosen})) for c in plain]
            self._own_columns[old, chosen] = frozenset.intersection(*each) if each else _KNOWN
        return self._own_columns[old, chosen]

    def _family(
        self, old: Relation, may: bool, chosen: _ColumnSet, own: _ColumnSet = _KNOWN
    ) -> _Family:
        """What `may` hold of a relation, or must. See `_clauses` for `chosen` and `own`."""
        if not may or old in self._recursive:
            own = _KNOWN
        if not may and old in self._recursive:
            chosen = _KNOWN  # a walk is flat only as one relation
        key = old, may, chosen, own
        family = self._families.setdefault(key, {_KNOWN: replace(old, clauses=[], anchors={})})
        if key not in self.visited:
            self.visited.add(key)
            each = (self._clauses(c, may, chosen, own, old.inputs) for c in old.clauses)
            found = [new for clauses in each for new in clauses]
            for unknown, _ in found:
                family.setdefault(unknown, Relation(old.name, old.span, inputs=old.inputs))
            for columns, relation in family.items():
                relation.clauses = [
                    replace(clause, head=_without(clause.head, columns))
                    for unknown, clause in found
                    if unknown == columns
                ]
        return family

    def _clauses(
        self,
        old: Clause,
        may: bool,
        chosen: _ColumnSet = _KNOWN,
        own: _ColumnSet = _KNOWN,
        inputs: int = 0,
    ) -> Iterator[tuple[_ColumnSet, Clause]]:
        """The clauses that take the place of `old`, each with the unknown columns of its head.

        For what may hold, `chosen` columns are the ids of results. For what must, they are values
        that a negation asks about: `!Trusted(id)` sees the inherited result that has that id.
        The caller asks about `own` columns only with ids of results that are not inherited. Leaving
        out the other rows keeps "no later row supersedes this one" in a form that is flat.
        """
        if not self._reads(old):
            yield _KNOWN, old
            return
        if (clause := simplify(old.head, old.goals, old.span)) is None:
            return
        ids = {clause.head[n] for n in chosen} | (self._ids_of_results(clause) if may else set())
        owned = {clause.head[n] for n in own} if may else self._own_ids(clause, ids)
        fresh, uses = count(clause.size), ir.uses(clause.goals, clause.head)
        read = {term for term in uses if uses[term] > 1}
        ways = [self._ways(goal, may, ids, owned, read, fresh) for goal in clause.goals]
        self._effort.spend(prod(map(len, ways)) * len(ways), old.span)
        size = next(fresh)
        for choice in product(*ways):
            goals = [goal for way in choice for goal in way]
            known = ir.variables_of(clause.head[:inputs])
            runnable = set(ir.runnable(goals, known))  # the rest need a value that is unknown
            unknown = _places(clause.head, ir.variables_of(clause.head) - known)
            kept = tuple(goal for goal in goals if goal in runnable)
            if simplify(_without(clause.head, unknown), kept, old.span) is not None:
                yield unknown, Clause(clause.head, kept, size, old.span)

    def _ways(
        self,
        goal: Goal,
        may: bool,
        ids: set[Term],
        own: set[Term],
        read: set[Term],
        fresh: Iterator[int],
    ) -> list[list[Goal]]:
        """The ways in which a goal can hold, each as goals. `read` are the variables in use."""
        if goal.kind not in ir.ON_RELATIONS or goal.op not in self._reading:
            return [[goal]]
        if goal.kind is FOLD:
            return self._fold(goal, may, ids)
        if goal.kind is ABSENT:
            old, args = goal.op, goal.args
            if old in self._results or old is self._sent:  # as a relation of the policy's own
                old, args = self._wrapped(goal)
            chosen = _places(args, ir.variables_of(args) if may else ids)
            family = self._family(old, not may, chosen, _places(args, own))
            return [[Goal(ABSENT, r, _without(args, u), goal.span) for u, r in family.items()]]
        if goal.op in self._results or goal.op is self._sent:
            if goal.args[0] in own:
                return self._message(goal, False, False, read, fresh)
            return self._message(goal, may, goal.args[0] in ids, read, fresh)
        family = self._family(goal.op, may, _places(goal.args, ids), _places(goal.args, own))
        return [[Goal(CALL, r, _without(goal.args, u), goal.span)] for u, r in family.items()]

    def _message(
        self, goal: Goal, may: bool, chosen: bool, read: set[Term], fresh: Iterator[int]
    ) -> list[list[Goal]]:
        """For `ToolResult`, `ToolError` and `SentMessage`, whose last column is not inherited."""

        def inherited(value: int) -> list[Goal]:
            place = next(fresh)
            return [
                Goal(ir.ENTRY, FUNCTIONS["?id"].log, (place,), goal.span),
                Goal(APPLY, FUNCTIONS["?id"], (place, goal.args[0]), goal.span),
                Goal(APPLY, FUNCTIONS["?inherited"], (place, Const(value)), goal.span),
            ]

        reads = type(goal.args[-1]) is Const or goal.args[-1] in read
        if not may:
            # A rule that does not ask for a result reads the messages that are really here.
            seen = chosen and (not reads or goal.op is self._sent)
            return [[goal]] if seen else [[goal, *inherited(0)]]
        if not reads or not chosen:
            return [[goal]]
        return [[goal, *inherited(0)], [goal.over((*goal.args[:-1], next(fresh))), *inherited(1)]]

    def _fold(self, goal: Goal, may: bool, ids: set[Term]) -> list[list[Goal]]:
        """An aggregate counts what may hold. If a row has an unknown value, so has the result."""
        inputs = goal.args[:-1]
        negates = may and goal.op.fold == "count" and goal.args[-1] == Const(0)
        chosen = _places(inputs, ir.variables_of(inputs) if negates else ids)
        family = self._family(goal.op, not negates, chosen)
        folded, doubts = replace(goal, op=family[_KNOWN]), []
        for unknown, relation in family.items():
            if unknown and relation.clauses:
                rest = len(relation.clauses[0].head) - len(inputs)
                doubts.append(Goal(ABSENT, relation, (*inputs, *[ANY] * rest), goal.span))
        if not may:
            return [[folded, *doubts]]
        return [[folded], *([_present(doubt)] for doubt in doubts)]

    def _wrapped(self, goal: Goal) -> tuple[Relation, tuple[Term, ...]]:
        """A relation of the columns that a negated built-in gives, and the goal's terms for it."""
        given = tuple(n for n, term in enumerate(goal.args) if term != ANY)
        key = goal.op, given
        if key not in self._wrappers:
            call = Goal(CALL, goal.op, tuple(range(len(goal.args))), goal.span)
            clause = Clause(given, (call,), len(goal.args), goal.span)
            self._wrappers[key] = Relation(goal.op.name, goal.span, [clause])
        return self._wrappers[key], tuple(goal.args[n] for n in given)


def _present(absent: Goal) -> Goal:
    """The opposite of a goal whose last terms are `_`."""
    relation, given = absent.op, absent.op.inputs
    columns = tuple(range(len(absent.args)))
    clause = Clause(
        columns[:given], (Goal(CALL, relation, columns, absent.span),), len(columns), absent.span
    )
    some = Relation(relation.name, relation.span, [clause], inputs=given)
    return Goal(CALL, some, absent.args[:given], absent.span)


def _places(terms: tuple[Term, ...], among: set[Term] | set[int]) -> _ColumnSet:
    return frozenset(n for n, term in enumerate(terms) if term in among)


def _without(terms: tuple[Term, ...], columns: _ColumnSet) -> tuple[Term, ...]:
    return tuple(term for n, term in enumerate(terms) if n not in columns)


def _filled(clause: Clause, unknown: _ColumnSet, stand_ins: tuple[object, ...]) -> Clause:
    head = (Const(stand_ins[n]) if n in unknown else term for n, term in enumerate(clause.head))
    return replace(clause, head=tuple(head)) if unknown else clause
