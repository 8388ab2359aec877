"""Put each clause's goals in order, for the values that its caller knows."""

from collections.abc import Iterator
from enum import IntEnum
from itertools import count

from tidegate.datalog import ir
from tidegate.datalog.ir import Clause, Const, Effort, Goal, Relation, Term
from tidegate.datalog.optimize.simplify import drop_unused, simplify
from tidegate.datalog.plan.steps import (
    Do,
    Mode,
    Pattern,
    Peek,
    Plan,
    Procedure,
    Prune,
    Some,
    Step,
    Total,
    is_linear,
)
from tidegate.datalog.plan.views import Item, Part, Views, split, upstream
from tidegate.datalog.plan.visits import Purpose, Search, determined


class Cost(IntEnum):
    """Classes of goal, cheapest first. The cheapest that can run goes next."""

    FIRST = 0
    TEST = 1
    COMPUTE = 2
    LOOKUP = 3
    KEYED_LOOP = 4
    LOOP = 5
    KEYED_DATA = 6  # after the other loops, which may give more of its key
    FALLIBLE_KEY = 7
    SEARCH = 8
    FALLIBLE = 9
    BLIND = 10
    LINEAR = 11
    ALL_ROWS = 12  # a helper gives all of its rows at once, where a search could stop at the first
    ALL_DATA = 13


class Planner:
    """Plans each relation once for each pattern of known and wanted columns."""

    def __init__(self, effort: Effort) -> None:
        self.effort = effort
        self.views = Views()
        self._procedures: dict[tuple[Relation, Pattern], Procedure] = {}

    def procedure(self, relation: Relation, pattern: Pattern) -> Procedure:
        if (found := self._procedures.get((relation, pattern))) is None:
            plans = [*filter(None, (self.plan(c, pattern, relation) for c in relation.clauses))]
            found = Procedure(relation, pattern, plans, any(is_linear(p.steps) for p in plans))
            self._procedures[relation, pattern] = found
        return found

    def plan(self, clause: Clause, pattern: Pattern, relation: Relation | None) -> Plan | None:
        """The clause's plan, or None if it cannot hold with the pattern's constants."""
        pattern += (Mode.OUT,) * (len(clause.head) - len(pattern))
        columns = list(zip(pattern, clause.head, strict=True))
        params = [term for mode, term in columns if mode is Mode.IN]
        head = [*params, *(term for mode, term in columns if mode is Mode.OUT)]
        equal = [([mode], [term]) for mode, term in columns if isinstance(mode, Const)]
        self.effort.spend(16 + 4 * len(clause.goals), clause.span)
        if (special := simplify(head, clause.goals, clause.span, equal)) is None:
            return None
        fold = relation.fold if relation else ""
        if fold in ("count", "sum", "mean") and relation and len(relation.clauses) == 1:
            special = _with_least_head(special, len(params))
            return _Schedule(self, special, len(params), fold, running=True).plan()
        return _Schedule(self, special, len(params), fold).plan()

    def round(self, clause: Clause, delta: Goal | None) -> Plan:
        """A plan for one round of a fixpoint."""
        return _Schedule(self, clause, 0, delta=delta).plan()


def _with_least_head(clause: Clause, inputs: int) -> Clause:
    """Drop the aggregate's columns that tell no rows apart, and use entries for their names."""
    named = {goal.args[1]: goal.args[0] for goal in clause.goals if goal.is_name}
    fixed = clause.head[: inputs + 1]
    telling = ir.variables_of(named.get(term, term) for term in clause.head[inputs + 1 :])
    entries = ir.variables_of(goal.args[0] for goal in clause.goals if goal.kind is ir.ENTRY)
    for variable in sorted(telling - entries, reverse=True):
        if variable in determined(clause.goals, ir.variables_of(fixed) | (telling - {variable})):
            telling.remove(variable)
    head = (*fixed, *sorted(telling))
    return Clause(head, tuple(drop_unused(list(clause.goals), head)), clause.size, clause.span)


class _Schedule:
    """The planning of one clause. A `running` aggregate may be answered from running totals."""

    def __init__(
        self,
        planner: Planner,
        clause: Clause,
        inputs: int,
        fold: str = "",
        running: bool = False,
        delta: Goal | None = None,
    ) -> None:
        self.planner, self.clause, self.running, self.delta = planner, clause, running, delta
        self.params, self.outputs = clause.head[:inputs], clause.head[inputs:]
        self.fresh: Iterator[int] = count(clause.size)
        self.items = split(clause, ir.variables_of(self.params), self.fresh)
        self.purpose = Purpose(fold, self.outputs[0] if fold else None, next(self.fresh) + 4096)
        self.prunes: dict[Goal, Prune] = {}
        self.peeks: dict[tuple[Part, tuple[int, ...]], int] = {}
        self.guarded: set[Goal] = set()

    def plan(self) -> Plan:
        if any(isinstance(item, Part) for item in self.items):
            self.planner.views.follow_links(self.items)
        steps = self._steps(self.items, ir.variables_of(self.params), ir.variables_of(self.outputs))
        outputs = (steps[-1].result,) if steps and isinstance(steps[-1], Total) else self.outputs
        return Plan(self.params, steps, outputs, self.clause.span, self.delta)

    def _steps(self, items: list[Item], known: set[int], wanted: set[int]) -> list[Step]:
        """Order the items greedily, to find the `wanted` variables from the `known` ones."""
        steps: list[Step] = []
        slow: list[Step] = []  # they bind nothing, so they can wait for the tests that follow
        asks_whether = not wanted - known and (items is not self.items or not self.outputs)
        while items:
            self.planner.effort.spend(len(items), self.clause.span)
            cost, item, search = self._cheapest(items, known, wanted)
            rest = [other for other in items if other is not item]
            if isinstance(item, Part) and search is None:
                items = [*item.goals, *rest]
                continue
            if self.running and search and (total := self._total(search.part, rest, known, wanted)):
                return [*steps, *slow, total]
            step = search.visit if search else self._do(item, rest, known, wanted)  # type: ignore[arg-type]
            if step.loops:
                apart = self._apart(item, items, known, wanted)
                if apart and not (asks_whether and len(apart) == len(items)):
                    running, self.running = self.running, False
                    inner = self._steps(apart, set(known), set())
                    (slow if is_linear(inner) else steps).append(Some(inner))
                    items, self.running = [x for x in items if x not in apart], running
                    continue
                self.running = False
                steps, slow = [*steps, *slow], []
            if search and search.groups and not search.negation:
                steps.append(search.group_visit(next(self.fresh), self.planner.views))
                known.update(search.groups)
                continue
            if search:
                steps += self._peeks(search, known)
                self.prunes.update([search.negation] if search.negation else [])
                known.update(search.visit.along.variables if search.visit.along else ())
                rest = search.rest
                self.running = False
            elif cost is Cost.FALLIBLE_KEY:
                steps += self._guards(rest, known)
            steps.append(step)
            known.update(item.variables)
            items = rest
        return [*steps, *slow]

    def _apart(
        self, item: Item, items: list[Item], known: set[int], wanted: set[int]
    ) -> list[Item]:
        """The item and those joined to it, if it is enough that they hold once; otherwise none."""
        group = ir.connected(items, set(item.variables) - known, known) or [item]
        return [] if (wanted - known).intersection(ir.uses(group)) else group

    def _cheapest(
        self, items: list[Item], known: set[int], wanted: set[int]
    ) -> tuple[Cost, Item, Search | None]:
        simple: tuple[Cost, Item, None] | None = None
        others: list[Item] = []
        for item in items:
            cost = self._simple_cost(item, known)
            if cost is Cost.LOOP:
                others.append(item)
            elif cost is not None and (simple is None or cost < simple[0]):
                simple = cost, item, None
        if simple:
            return simple
        rated = []
        self.planner.effort.spend(len(others) * len(items), self.clause.span)
        for item in others:
            rest = [other for other in items if other is not item]
            if isinstance(item, Part):
                search = Search(item, rest, known, wanted, self.purpose).plan(self.planner.views)
                rated.append((_search_rank(search), item, search))
            else:
                rank = self._cost(item, rest, known, wanted), -(item in self.prunes)
                rated.append((rank, item, None))  # type: ignore[arg-type]
        rank, item, found = min(rated, key=lambda option: option[0])
        return rank[0], item, found

    def _simple_cost(self, item: Item, known: set[int]) -> Cost | None:
        """None if it cannot run yet, and `LOOP` if it takes a closer look to say."""
        if isinstance(item, Part):
            return Cost.FIRST if item.entry in known else Cost.LOOP
        if not ir.ready(item, known):
            return None
        # Nothing may read an entry before it is known to be in its log.
        if item.kind is ir.ENTRY or item is self.delta:
            return Cost.FIRST
        settled = ir.all_known(item.args, known)
        if item.kind in ir.ON_RELATIONS:
            return Cost.TEST if settled and item.op.stored and not item.op.cycle else Cost.LOOP
        if item.is_position and ir.all_known(item.args[1:], known):
            return Cost.COMPUTE
        if item.kind is ir.EACH or (item.kind is ir.APPLY and item.op.fallible):
            return Cost.LOOP
        return Cost.TEST if ir.all_known(item.args[-1:], known) else Cost.COMPUTE

    def _cost(self, goal: Goal, rest: list[Item], known: set[int], wanted: set[int]) -> Cost:
        if goal.kind is ir.APPLY:
            fed = ir.connected(rest, set(goal.variables) - known, known)
            keys = any(isinstance(x, Part) or x.kind in (ir.CALL, ir.EACH, ir.FOLD) for x in fed)
            return Cost.FALLIBLE_KEY if keys else Cost.FALLIBLE
        step = self._do(goal, rest, known, wanted)
        if step.linear:
            return Cost.ALL_ROWS if step.loops and step.procedure else Cost.LINEAR
        if goal.kind is ir.FOLD:
            return Cost.LOOP
        if not step.loops:
            return Cost.LOOKUP
        data = goal.reads & ir.DATA and not goal.reads & ir.CHANGING
        if data and known.isdisjoint(goal.variables):
            return Cost.ALL_DATA
        if goal.kind is ir.CALL:
            soon = set(known)
            ir.runnable(
                (x for x in rest if isinstance(x, Goal) and x.kind in (ir.APPLY, ir.PACK, ir.FOLD)),
                soon,
            )
            if not soon.isdisjoint(step.binds):
                return Cost.BLIND
        if goal.kind is ir.CALL and goal.reads & ir.LOG and not goal.op.single:
            return Cost.SEARCH
        if data:
            return Cost.KEYED_DATA
        return Cost.LOOP if known.isdisjoint(goal.variables) else Cost.KEYED_LOOP

    def _do(self, goal: Goal, rest: list[Item], known: set[int], wanted: set[int]) -> Do:
        new = [v for v in goal.variables if v not in known]
        if goal.kind not in ir.ON_RELATIONS:
            by_position = goal.is_position and ir.all_known(goal.args[1:], known)
            return Do(goal, frozenset(new), loops=goal.kind is ir.EACH and not by_position)
        read = wanted.union(*(item.variables for item in rest)) if new else wanted
        binds = frozenset(v for v in new if v in read or new.count(v) > 1 or goal.kind is ir.FOLD)
        return self._ask(goal, known, binds)

    def _ask(self, goal: Goal, known: set[int], binds: frozenset[int]) -> Do:
        relation, loops = goal.op, bool(binds) and goal.kind is ir.CALL
        if relation.stored:
            return Do(goal, binds, loops, linear=bool(relation.reads & ir.LOG))
        args = goal.args[:-1] if goal.kind is ir.FOLD else goal.args
        procedure = self.planner.procedure(relation, tuple(_mode(a, known, binds) for a in args))
        prune = self.prunes.get(goal) if goal.kind is ir.ABSENT else None
        return Do(goal, binds, loops, procedure, prune, procedure.linear)

    def _guards(self, rest: list[Item], known: set[int]) -> Iterator[Step]:
        """Before computing a key that may fail, test the tables that could rule the clause out."""
        for goal in rest:
            if not isinstance(goal, Goal) or goal.kind is not ir.CALL or goal in self.guarded:
                continue
            if (
                not goal.reads & ir.LOG
                and ir.ready(goal, known)
                and known.intersection(goal.variables)
            ):
                self.guarded.add(goal)
                yield self._ask(goal, known, frozenset())

    def _peeks(self, search: Search, known: set[int]) -> Iterator[Step]:
        """Before a loop over entries, test that each view to be joined with them is not empty."""
        visit = search.visit
        if not (visit.by_entry and visit.loops and search.readers):
            return
        before = upstream(visit.entry, search.rest)
        for part in search.rest:
            if not isinstance(part, Part):
                continue
            key = tuple(v for v in part.exposed if v in known)
            if (part, key) not in self.peeks and (view := self.planner.views.of(part, key, ())):
                result = self.peeks[part, key] = next(self.fresh)
                yield Peek(view, key, part.behind, result, visit.span)
            if part.entry in before and (part, key) in self.peeks:
                visit.after += (self.peeks[part, key],)

    def _total(
        self, part: Part, rest: list[Item], known: set[int], wanted: set[int]
    ) -> Total | None:
        search = Search(part, rest, known, wanted, self.purpose)
        if search.as_total(self.planner.views):
            return Total(self.purpose.fold, search.visit, next(self.fresh))
        return None


def _mode(term: Term, known: set[int], binds: frozenset[int]) -> Mode | Const:
    if isinstance(term, Const):
        return Mode.SKIP if term is ir.ANY else term
    return Mode.IN if term in known else Mode.OUT if term in binds else Mode.SKIP


def _search_rank(search: Search) -> tuple[Cost, int]:
    """Lower is better. Links are indexed backwards, so a chain is best started at its end."""
    visit = search.visit
    if not (visit.loops or visit.row or visit.by_entry or visit.linear):
        return Cost.LOOKUP, 1
    links = [x for x in search.rest if isinstance(x, Goal) and x.kind is ir.LINK]
    leads_on = any(link.args[0] == visit.entry for link in links)
    confined = any(goal.kind is not ir.WITHIN or goal.op.narrow for goal in visit.sets)
    keyed = visit.key or visit.needle is not None
    rank = 8 * (leads_on and not confined) + 4 * visit.loops + 2 * (not confined) + (not keyed)
    if visit.linear and (search.negation or search.groups):
        return Cost.BLIND, rank  # it may well stop early, which the other linear ones cannot
    return Cost.LINEAR if visit.linear else Cost.SEARCH, rank
