"""Split a clause into what depends on one entry alone, and what depends on the question."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Literal

from msgspec import Struct

from tidegate.datalog import ir
from tidegate.datalog.ir import Clause, Function, Goal, Log, Term, View
from tidegate.datalog.optimize.locality import is_local, names_of
from tidegate.datalog.optimize.simplify import drop_unused, renumber
from tidegate.datalog.runtime.indexes import has_source
from tidegate.datalog.runtime.operations import AT_MOST, LESS, UNEQUAL


class Part(Struct, eq=False):
    """The goals of a clause that depend on one entry alone, and so can become a view.

    `exposed` are its variables that the rest of the clause reads. `behind` is the code for a set
    known to hold the entry. `feeds` test that a link leads to the entry from a fitting one: the
    clause implies that anyway, but in the view it keeps useless entries out of the index.
    """

    entry: int
    log: Log
    goals: list[Goal]
    exposed: list[int] = []
    feeds: list[Goal] = []
    behind: str = "None"

    @property
    def variables(self) -> list[int]:
        return [self.entry, *self.exposed]


Item = Goal | Part


class Views:
    """All the views of a program. Rules that ask the same thing of an entry share one."""

    def __init__(self) -> None:
        self._views: dict[Any, View] = {}
        self._feeds: dict[Any, Function] = {}

    def of(
        self,
        part: Part,
        key: Sequence[Term],
        row: Sequence[Term],
        ordered: bool = False,
        tally: Literal["", "each", "once"] = "",
        sieved: bool = False,
    ) -> View | None:
        """The view of a part, by `key`. None if every entry of the log fits, so none is needed."""
        head = [part.entry, *key, *row]
        goals = drop_unused([g for g in part.goals if g.kind is not ir.ENTRY], head) + part.feeds
        if not (goals or tally or part.log.present):
            return None
        clause = renumber(head, goals, part.goals[0].span)
        sources = tuple(filter(None, (feed.op.call.args[1] for feed in part.feeds)))
        view = View(part.log, clause, len(key), ordered, tally, sources, sieved)
        alike = part.log, clause.key, len(key), ordered, tally, sieved
        return self._views.setdefault(alike, view)

    def follow_links(self, items: list[Item]) -> None:
        """Fill in each part's `behind` and `feeds`, from the links between their entries."""
        parts: dict[Term, Part] = {item.entry: item for item in items if isinstance(item, Part)}
        goals = [item for item in items if isinstance(item, Goal)]
        for goal in goals:
            if goal.kind is ir.WITHIN and goal.args[0] in parts:
                parts[goal.args[0]].behind = goal.op.code
                for entry in upstream(goal.args[0], goals):
                    if entry in parts and parts[entry].behind == "None":
                        parts[entry].behind = goal.op.behind
        links = [goal for goal in goals if goal.kind is ir.LINK and goal.args[1] in parts]
        # Sources first, so that each view's test takes in those of the views before it.
        for link in sorted(links, key=lambda link: len(upstream(link.args[1], links))):
            source, dest = parts.get(link.args[0]), parts[link.args[1]]
            view = self.of(source, (), ()) if source else None
            test = partial(has_source, link.op, view)
            feed = Function("fed", "{f}(run, {0})", test, reads=ir.LOG, log=dest.log)
            feed = self._feeds.setdefault((link.op, view), feed)
            dest.feeds.append(Goal(ir.TEST, feed, link.args[1:], link.span))


def infallible_part(view: View) -> Clause | None:
    """The view's goals that cannot fail, if some can and the others still give its keys."""
    clause, known = view.clause, {0}
    safe = ir.runnable(
        (g for g in clause.goals if g.kind is not ir.APPLY or not g.op.fallible), known
    )
    head = clause.head[: 1 + view.keys]
    if len(safe) == len(clause.goals) or not ir.variables_of(head) <= known:
        return None
    return Clause(head, tuple(safe), clause.size, clause.span)


def upstream(entry: Term, goals: Sequence[Item]) -> set[int]:
    """The entries from which links lead to this one."""
    links = [goal.args for goal in goals if isinstance(goal, Goal) and goal.kind is ir.LINK]
    found, waiting = set(), [entry]
    while waiting:
        dest = waiting.pop()
        new = {s for s, d in links if d == dest and isinstance(s, int) and s not in found}
        found |= new
        waiting += new
    return found


def split(clause: Clause, params: set[int], fresh: Iterator[int]) -> list[Item]:
    """A part for each entry that the clause must search for, and the goals left outside them."""
    goals = clause.goals
    if not any(goal.kind is ir.ENTRY for goal in goals):
        return list(goals)
    known = set(params)
    early = ir.runnable((g for g in goals if g.kind is ir.ENTRY or _needs_no_search(g)), known)
    seeds = params.union(*(goal.variables for goal in early if goal.reads & ir.CHANGING))
    asked = ir.connected(early, seeds)
    given = seeds.union(*(goal.variables for goal in asked))
    entries = {
        g.args[0]: g for g in reversed(goals) if g.kind is ir.ENTRY and not ir.ready(g, known)
    }
    parts = [_part(entry, goals, asked, given) for entry in reversed(entries.values())]
    inside = {goal for part in parts for goal in part.goals}
    outside = [g for g in goals if g not in inside or g in asked or g.is_name]
    # A name stays outside, since it would make every row distinct, but only if something reads it.
    for name in [goal for goal in outside if goal.is_name and goal in inside]:
        others = [g for part in parts if name not in part.goals for g in part.goals]
        if ir.uses([*outside, *others], clause.head)[name.args[1]] == 1:
            outside.remove(name)
    outside = [_as_guard(g, outside, parts, clause, params, fresh) for g in outside]
    for part in parts:
        others = [goal for other in parts if other is not part for goal in other.goals]
        read = ir.uses([*outside, *others], clause.head)
        own = {part.entry, *names_of(part.goals, part.entry)}
        part.exposed = [v for v in ir.uses(part.goals) if isinstance(v, int) and v in read]
        part.exposed = [v for v in part.exposed if v not in own]
    return [*outside, *parts]


def _needs_no_search(goal: Goal) -> bool:
    return not goal.reads & ir.LOG or goal.kind in (ir.TEST, ir.APPLY)


def _part(entry: Goal, goals: Sequence[Goal], asked: list[Goal], given: set[int]) -> Part:
    """Gather one entry's goals. `asked` goals and `given` variables depend on the question."""
    [anchor] = entry.variables
    names = names_of(goals, anchor)
    local = (g for g in goals if not g.reads & ir.QUESTION and is_local(g, anchor, entry.op, names))
    reachable = ir.runnable(local, {anchor})
    # A comparison with the question's values is better made against a sorted index.
    candidates = [
        goal
        for goal in reachable
        if goal not in asked
        and (goal.op not in (LESS, AT_MOST, UNEQUAL) or given.isdisjoint(goal.variables))
    ]
    own = set(ir.connected(candidates, [anchor]))
    # Add whatever first gave each input that these goals cannot find among themselves.
    while True:
        known = {anchor}
        ir.runnable(own, known)
        missing = {v for goal in own for v in goal.variables} - known
        if not missing:
            break
        own.update(_suppliers(reachable, anchor, missing, own))
    if any(goal.kind is ir.APPLY and goal.op.fallible for goal in own):
        guards = (goal for goal in reachable if goal.kind in (ir.TEST, ir.ABSENT))
        own.update(goal for goal in guards if known.issuperset(goal.variables))
    return Part(anchor, entry.op, [entry, *(g for g in goals if g in own and g is not entry)])


def _suppliers(reachable: list[Goal], anchor: int, missing: set[int], own: set[Goal]) -> list[Goal]:
    """The goals that first bind the `missing` variables."""
    seen, found = {anchor}, []
    for goal in reachable:
        if goal not in own and not missing.isdisjoint(set(goal.variables) - seen):
            found.append(goal)
        seen.update(goal.variables)
    return found


def _as_guard(
    goal: Goal,
    outside: list[Goal],
    parts: list[Part],
    clause: Clause,
    params: set[int],
    fresh: Iterator[int],
) -> Goal:
    """Blank the columns of a table that only a view reads, so that outside it is just a test."""
    holders = [part for part in parts if goal in part.goals]
    if goal.kind is not ir.CALL or goal.op.inputs or len(holders) != 1:
        return goal
    others = [g for g in outside if g is not goal]
    others += (g for part in parts if part is not holders[0] for g in part.goals)
    read = params | ir.variables_of(ir.uses(others, clause.head))
    return goal.over(a if type(a) is not int or a in read else next(fresh) for a in goal.args)
