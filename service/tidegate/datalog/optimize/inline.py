"""Inlines helper relations, so that the planner sees each rule whole however it was laid out."""

from collections.abc import Sequence
from itertools import combinations, product
from typing import Any

from tidegate.datalog import ir
from tidegate.datalog.check.stratify import dependencies
from tidegate.datalog.ir import Clause, Const, Effort, Function, Goal, Log, Relation, View
from tidegate.datalog.optimize.closures import as_link, as_walk
from tidegate.datalog.optimize.locality import entry_columns, fill_properties, names_of, sole_entry
from tidegate.datalog.optimize.simplify import renumber, simplify
from tidegate.datalog.runtime.execution import Table

MAX_INLINED_GOALS = 200  # in one clause; past this a helper stays a call
MAX_INLINED_CLAUSES = 16  # that one clause may become, by inlining helpers with several rules
MAX_INLINED_SEARCHES = 16  # of a log, in one clause; planning compares each with the others
MAX_REPEATED_SEARCHES = 8  # of a log, over all of one clause's calls of the same helper
MAX_COMPARED_CLAUSES = 64  # for mutual exclusion, which takes each pair


def optimize(group: tuple[Relation, ...], effort: Effort) -> View | None:
    """Rewrite a stratum, after those that it reads. Gives a view that it needs kept, if any."""
    if len(group) > 1 or group[0] in dependencies(group[0]):
        for relation in group:
            relation.cycle = group
    for relation in group:
        if all(not clause.goals for clause in relation.clauses) and _is_plain(relation):
            relation.table = _table(relation.clauses)
    if group[0].table is not None:
        return None
    first, written, walks = group[0], group[0].clauses, bool(group[0].cycle)
    view = _rewrite(group, effort, MAX_INLINED_CLAUSES)
    overgrown = len(written) <= MAX_INLINED_CLAUSES // 2 < MAX_INLINED_CLAUSES < len(first.clauses)
    if overgrown and first.reads & ir.LOG and not (walks or first.fold):
        # Its callers could not inline it, and would have to go through all of its rows.
        first.clauses = written
        _rewrite(group, effort, MAX_INLINED_CLAUSES // len(written))
    return view


def _rewrite(group: tuple[Relation, ...], effort: Effort, most: int) -> View | None:
    rewritten = [[new for old in r.clauses for new in expand(old, effort, most)] for r in group]
    for relation, clauses in zip(group, rewritten, strict=True):
        relation.clauses = clauses if relation.fold else _with_facts_apart(relation, clauses)
    view = None
    if group[0].cycle == group[:1] and (direct := as_link(group[0])):
        group[0].clauses, group[0].cycle = [direct], ()
    elif group[0].cycle == group[:1] and (walk := as_walk(group[0])):
        (group[0].clauses, view), group[0].cycle = walk, ()
    fill_properties(*group)
    if group[0].reads & ir.LOG and not group[0].cycle:
        group[0].clauses = _merged(group[0])
        fill_properties(*group)
    return view


def expand(clause: Clause, effort: Effort, most: int = MAX_INLINED_CLAUSES) -> list[Clause]:
    """The clause with its helpers inlined: one clause for each choice of their rules."""
    if not clause.goals and not ir.variables_of(clause.head):
        return [clause]
    choices: list[list[tuple[Sequence[Goal], Any]]] = []
    size, ways, length = clause.size, 1, len(clause.goals)
    searches = _searches(clause)
    for goal in clause.goals:
        bodies = goal.op.clauses if goal.kind is ir.CALL and _worth_inlining(goal.op) else ()
        if bodies and _multiplies(goal.op, clause):
            bodies = ()
        more = max((_searches(body) for body in bodies), default=0)
        if more and searches and searches + more > MAX_INLINED_SEARCHES:
            bodies = ()
        longest = max((len(body.goals) for body in bodies), default=0)
        if not bodies or ways * len(bodies) > most or length > MAX_INLINED_GOALS:
            choices.append([((goal,), ((), ()))])
            continue
        shifted = [body.shifted(size) for body in bodies]
        choices.append([(body.goals, (goal.args, body.head)) for body in shifted])
        size = max(body.size for body in shifted)
        ways, length, searches = ways * len(bodies), length + longest, searches + more
    effort.spend(ways * length * (4 + length // 16), clause.span)
    found = []
    for choice in product(*choices):
        goals = [goal for part, _ in choice for goal in part]
        if new := simplify(clause.head, goals, clause.span, [equal for _, equal in choice]):
            found.append(_with_settings_in_folds(_with_plain_negations(new, effort), effort))
    return found


def _searches(clause: Clause) -> int:
    """How many entries it reads, if they are all different."""
    return sum(goal.kind is ir.ENTRY for goal in clause.goals)


def _is_plain(relation: Relation) -> bool:
    return not (relation.source or relation.fold or relation.inputs)


def _table(facts: list[Clause]) -> Table:
    return Table({tuple(term.value for term in fact.head): () for fact in facts})  # type: ignore[union-attr]


def _with_facts_apart(relation: Relation, clauses: list[Clause]) -> list[Clause]:
    """Move the relation's facts to one table, or each would be compiled to a function."""
    facts = [clause for clause in clauses if not clause.goals]
    if len(facts) < 2 or relation.inputs:
        return clauses
    stored = Relation(relation.name, relation.span, table=_table(facts))
    head, span = tuple(range(len(facts[0].head))), facts[0].span
    lookup = Clause(head, (Goal(ir.CALL, stored, head, span),), len(head), span)
    return [lookup, *(clause for clause in clauses if clause.goals)]


def _worth_inlining(relation: Relation) -> bool:
    if relation.stored or relation.single:
        return False
    return len(relation.clauses) == 1 or (
        bool(relation.reads & ir.LOG) and any(clause.head for clause in relation.clauses)
    )


def _multiplies(helper: Relation, clause: Clause) -> bool:
    """Whether copies of it would pile up, as when each layer of helpers calls the last twice."""
    if not helper.reads & ir.LOG or (calls := sum(g.op is helper for g in clause.goals)) < 2:
        return False
    searching = (ir.ENTRY, *ir.ON_RELATIONS)
    bodies = ([g for g in body.goals if g.reads & ir.LOG] for body in helper.clauses)
    searches = max(sum(goal.kind in searching for goal in goals) for goals in bodies)
    return calls * searches > MAX_REPEATED_SEARCHES


def _with_plain_negations(clause: Clause, effort: Effort) -> Clause:
    """Put each negation over a log in the form that the planner can make flat."""
    goals = list(clause.goals)
    for place, goal in enumerate(goals):
        if goal.kind in (ir.ABSENT, ir.FOLD) and goal.reads & ir.LOG and not goal.op.cycle:
            effort.spend(sum(len(body.goals) for body in goal.op.clauses), clause.span)
            if goal.op.fold == "count" and goal.args[-1] == Const(0):
                goals[place] = _none_counted(goal)
            if goals[place].kind is ir.ABSENT:
                goals[place] = _without_known_subsets(goals[place], clause)
    return Clause(clause.head, tuple(goals), clause.size, clause.span)


def _none_counted(goal: Goal) -> Goal:
    """A count of zero is a negation, which can stop at the first row."""
    old = goal.op
    bodies = (simplify(body.head[: old.inputs], body.goals, body.span) for body in old.clauses)
    new = Relation(old.name, old.span, [*filter(None, bodies)], inputs=old.inputs)
    if not new.clauses:
        return goal
    fill_properties(new)
    return Goal(ir.ABSENT, new, goal.args[:-1], goal.span)


def _without_known_subsets(goal: Goal, clause: Clause) -> Goal:
    """`In(m), !Bad(m)` is about `m` alone, even if the rules for `Bad` say `In(m)` again."""
    old, bodies = goal.op, []
    known = {
        (within.op, way, term)
        for within in clause.goals
        if within.kind is ir.WITHIN
        for term, way in names_of(clause.goals, within.args[0]).items()
    }
    for body in old.clauses:
        if (entry := sole_entry(body)) is None:
            return goal
        names = [(way, goal.args[column]) for column, way in entry_columns(body, entry).items()]
        subsets = [g for g in body.goals if g.kind is ir.WITHIN]
        for subset in subsets:
            if subset.args != entry.args or all((subset.op, *n) not in known for n in names):
                return goal
        goals = tuple(g for g in body.goals if g not in subsets)
        bodies.append(Clause(body.head, goals, body.size, body.span))
    if old.anchors or not bodies:
        return goal
    new = Relation(old.name, old.span, bodies, inputs=old.inputs)
    fill_properties(new)
    return Goal(ir.ABSENT, new, goal.args, goal.span) if new.anchors else goal


def _with_settings_in_folds(clause: Clause, effort: Effort) -> Clause:
    """Tell an aggregate over a log which table its inputs come from.

    `Limit(tool, field), n = sum x : { …, x = @get(args, field) }` can then be kept running for
    every field in the table, though the aggregate alone does not say which fields there are.
    """
    goals = list(clause.goals)
    for place, goal in enumerate(goals):
        if goal.kind is not ir.FOLD or not goal.reads & ir.LOG:
            continue
        inputs, old = goal.args[:-1], goal.op
        lasting = ir.runnable([g for g in clause.goals if not g.reads & ir.CHANGING], set())
        lasting = [g for g in lasting if g.kind is ir.CALL and g.op.stored and not g.op.cycle]
        if not (tables := [g for g in lasting if ir.variables_of(inputs).intersection(g.args)]):
            continue
        tables = ir.connected(tables, ir.variables_of(inputs))
        effort.spend(sum(len(body.goals) + len(tables) for body in old.clauses) * 8, clause.span)
        bodies = (body.shifted(clause.size) for body in old.clauses)
        told = (simplify(b.head, [*tables, *b.goals], b.span, [(inputs, b.head)]) for b in bodies)
        new = Relation(old.name, old.span, [*filter(None, told)], fold=old.fold, inputs=old.inputs)
        fill_properties(new)
        goals[place] = Goal(ir.FOLD, new, goal.args, goal.span)
    return Clause(clause.head, tuple(goals), clause.size, clause.span)


def _merged(relation: Relation) -> list[Clause]:
    """Rules that each read one entry become one rule: "some entry, which fits any of these"."""
    alike: dict[Any, list[tuple[Clause, Goal]]] = {}
    clauses = []
    for clause in relation.clauses:
        entry = sole_entry(clause)
        if entry is None or not _follows_from(clause, entry):
            clauses.append(clause)
            continue
        subsets = tuple(goal.op for goal in clause.goals if goal.kind is ir.WITHIN)
        key = entry.op, subsets, tuple(entry_columns(clause, entry).items())
        alike.setdefault(key, []).append((clause, entry))
    for (log, subsets, columns), members in alike.items():
        if len(members) > 1:
            clauses.append(_merge(relation, members, log, subsets, dict(columns)))
        else:
            clauses += (clause for clause, _ in members)
    return clauses


def _follows_from(clause: Clause, entry: Goal) -> bool:
    """Whether all of the clause's variables can be computed from the entry."""
    known = set(entry.variables)
    runs = len(ir.runnable(clause.goals, known)) == len(clause.goals)
    return runs and ir.variables_of(clause.head) <= known


def _merge(
    relation: Relation,
    members: list[tuple[Clause, Goal]],
    log: Log,
    subsets: tuple[Any, ...],
    columns: dict[int, Log | Function],
) -> Clause:
    """One clause that finds the entry, and calls a new relation made of the `members`."""
    span, width = members[0][0].span, len(members[0][0].head)
    first, *others = (_texts_given(clause, entry) for clause, entry in members)
    columns = columns | dict(first.intersection(*others))
    rest = [column for column in range(width) if column not in columns]
    inner = Relation(relation.name, relation.span, inputs=1)
    for clause, entry in members:
        goals = [goal for goal in clause.goals if goal.kind is not ir.WITHIN]
        terms = [entry.args[0], *(clause.head[column] for column in rest)]
        inner.clauses += filter(None, [simplify(terms, goals, clause.span)])
    fill_properties(inner)
    inner.single = _at_most_one_row(inner.clauses)
    anchor = width
    goals = [
        Goal(ir.ENTRY, log, (anchor,), span),
        *(Goal(ir.WITHIN, s, (anchor,), span) for s in subsets),
    ]
    goals += (Goal(ir.APPLY, f, (anchor, c), span) for c, f in columns.items() if f is not log)
    goals.append(Goal(ir.CALL, inner, (anchor, *rest), span))
    return renumber([anchor if columns.get(c) is log else c for c in range(width)], goals, span)


def _texts_given(clause: Clause, entry: Goal) -> set[tuple[int, Function]]:
    """The columns that hold one of the entry's texts as it is.

    Read outside the merged rules, such a text is in no row, which a withheld one cannot be.
    """
    reads = (g for g in clause.goals if g.kind is ir.APPLY and g.args[:-1] == entry.args)
    texts = {g.args[-1]: g.op for g in reads if g.op.log is entry.op and not g.op.few}
    return {(column, texts[term]) for column, term in enumerate(clause.head) if term in texts}


def _at_most_one_row(clauses: list[Clause]) -> bool:
    """Whether each clause gives at most one row for an entry, and no two fit the same entry."""
    if len(clauses) > MAX_COMPARED_CLAUSES:
        return False
    demands = []
    for clause in clauses:
        if any(g.kind is ir.EACH or (g.kind is ir.CALL and not g.op.single) for g in clause.goals):
            return False
        reads = (g for g in clause.goals if g.kind is ir.APPLY and g.args[:-1] == clause.head[:1])
        demands.append({g.op: g.args[-1] for g in reads if isinstance(g.args[-1], Const)})
    return all(any(b.get(op, v) != v for op, v in a.items()) for a, b in combinations(demands, 2))
