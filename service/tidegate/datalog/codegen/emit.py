"""One plan as the lines of one Python function.

A line holds only this module's own text, the host's `code`, and numbered names. Everything that
comes from the program reaches it through `Names.constant`.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from tidegate.datalog import ir
from tidegate.datalog.ir import Const, Goal, Relation, Term, View
from tidegate.datalog.plan.steps import (
    Bound,
    Do,
    Mode,
    Peek,
    Plan,
    Procedure,
    Some,
    Step,
    Total,
    Visit,
)
from tidegate.datalog.runtime.execution import MAX_WITNESSES, ROW_STEPS, compare_steps
from tidegate.datalog.syntax import SourceSpan

MAX_LOOP_DEPTH = 16  # Python refuses more than 20 nested blocks

_COMPARING = ("!=", "<", "<=", "min", "max")

Line = tuple[int, str, SourceSpan]  # its indentation, its text, and what it was made from


class Names(Protocol):
    """Gives the name by which generated code refers to a value, a function or a table."""

    scans: list[Goal]

    def constant(self, value: Any) -> str: ...
    def fresh(self) -> str: ...
    def procedure(self, procedure: Procedure) -> str: ...
    def view(self, view: View | None) -> str: ...
    def table(self, relation: Relation) -> str: ...
    def index(self, relation: Relation, columns: tuple[int, ...], span: SourceSpan) -> str: ...


def tuple_of(parts: Iterable[str]) -> str:
    return f"({''.join(f'{part}, ' for part in parts)})"


def indented(lines: list[Line]) -> list[Line]:
    return [(indent + 1, text, span) for indent, text, span in lines]


def _is_light(term: Term) -> bool:
    return isinstance(term, Const) and compare_steps(term.value) < ROW_STEPS


class FunctionWriter:
    """Writes one function's lines. A step that fails goes on to the innermost loop's next turn."""

    def __init__(self, names: Names, plan: Plan, known: Iterable[int] = ()) -> None:
        self.names, self.plan, self.span = names, plan, plan.span
        self.known = set(known)
        self.lines: list[Line] = []
        self.loops = 0
        self.assigned: list[str] = []
        self.cited: list[str] = []  # entries
        self.carried: list[str] = []  # the witnesses of what was called
        self.compared: list[Term] = []  # by the tests that `targets` last gave
        self.stops = False

    def line(self, text: str) -> None:
        self.lines.append((self.loops, text, self.span))

    def require(self, condition: str, otherwise: str = "") -> None:
        self.line(f"if not ({condition}): {otherwise}{'continue' if self.loops else 'return'}")

    def term(self, term: Term) -> str:
        return self.names.constant(term.value) if isinstance(term, Const) else f"v{term}"

    def key(self, terms: Sequence[Term]) -> str:
        self.charge(terms)
        return self.term(terms[0]) if len(terms) == 1 else tuple_of(map(self.term, terms))

    def charge(self, terms: Iterable[Term]) -> None:
        """Charge for comparing long values, where that can happen many times."""
        for term in terms if self.loops or self.plan.params else ():
            if not _is_light(term):
                name = self.term(term)
                self.line(f"if type({name}) is not int: run.steps -= compare_steps({name})")

    def temporary(self) -> str:
        self.assigned.append(name := self.names.fresh())
        return name

    def targets(self, terms: Iterable[Term]) -> tuple[list[str], list[str]]:
        """Names to unpack values into, and the tests for those whose term has a value already."""
        targets, tests = [], []
        for term in terms:
            if isinstance(term, Const) or term in self.known:
                targets.append(self.temporary())
                self.compared.append(term)
                tests.append(f"{targets[-1]} == {self.term(term)}")
            else:
                self.known.add(term)
                targets.append(f"v{term}")
                self.assigned.append(targets[-1])
        return targets, tests

    def assign(self, term: Term, value: str) -> None:
        """Bind a term to a value, or test that they are equal if it is bound already."""
        if isinstance(term, Const) or term in self.known:
            self.charge([term])
            self.require(f"{self.term(term)} == ({value})")
        else:
            [target], _ = self.targets([term])
            self.line(f"{target} = {value}")

    def require_all(self, tests: list[str]) -> None:
        self.charge(self.compared)
        self.compared.clear()
        if tests:
            self.require(" and ".join(tests))

    def loop(self, target: str, values: str) -> None:
        self.line(f"for {target} in {values}:")
        self.loops += 1
        self.line(f"run.steps -= {len(self.plan.steps) + 1}")
        self.line("if run.steps < 0: raise exhausted()")

    def _make_room(self) -> None:
        """Turn the loops so far into one loop over a generator, to stay within Python's nesting."""
        name, state = self.names.fresh(), tuple_of(self.assigned)
        self.line(f"yield {state}")
        self.lines, self.loops = [(0, f"def {name}():", self.span), *indented(self.lines)], 0
        self.loop(state, f"{name}()")

    def witness(self) -> str:
        """The expression for the entries that prove the current row."""
        if not self.carried:
            return tuple_of(self.cited)
        parts = [tuple_of(self.cited), *self.carried] if self.cited else self.carried
        return parts[0] if len(parts) == 1 else f"({' + '.join(parts)})[:{MAX_WITNESSES}]"

    def answer(self) -> None:
        self.line(f"return {self.witness()}")

    def add_row(self) -> None:
        row = tuple_of(map(self.term, self.plan.outputs))
        self.charge(self.plan.outputs if self.loops else ())
        self.line(f"run.steps -= {ROW_STEPS + len(self.plan.outputs)}")
        self.line(f"out.setdefault({row}, {self.witness()})")
        if self.stops:
            self.line("break")

    def steps(self, steps: list[Step]) -> "FunctionWriter":
        for step in steps:
            if self.loops >= MAX_LOOP_DEPTH and not self.stops:
                self._make_room()
            match step:
                case Do():
                    self.span = step.goal.span
                    self._do(step)
                case Visit():
                    self._visit(step)
                case Peek():
                    where = f"{self.names.view(step.view)}, {self.key(step.key)}, {step.scope}"
                    self.assign(step.result, f"earliest(run, {where})")
                    self.require(f"v{step.result} is not None")
                case Total():
                    self._total(step)
                case Some():
                    inner = FunctionWriter(self.names, self.plan, self.known).steps(step.steps)
                    inner.answer()
                    self._prove(f"{self._nested(inner, '')}()", bool(inner.cited or inner.carried))
        return self

    def _nested(self, inner: "FunctionWriter", params: str) -> str:
        name = self.temporary()
        self.line(f"def {name}({params}):")
        self.lines += ((self.loops + 1 + indent, *rest) for indent, *rest in inner.lines)  # type: ignore[misc]
        return name

    def _prove(self, call: str, cites: bool) -> None:
        name = self.temporary()
        self.require(f"({name} := {call}) is not None")
        if cites:
            self.carried.append(name)

    def _do(self, step: Do) -> None:
        goal = step.goal
        kind, op, args = goal.kind, goal.op, goal.args
        first = self.term(args[0]) if args else ""
        if kind in ir.ON_RELATIONS:
            (self._call if step.procedure else self._scan)(step)
        elif kind is ir.TEST:
            self.require(self._apply(goal, args))
        elif kind is ir.APPLY and goal.is_name and args[0] in step.binds:
            self.assign(args[0], op.inverse.format(self.term(args[1])))
        elif kind is ir.APPLY:
            self.assign(args[-1], self._apply(goal, args[:-1]))
        elif kind is ir.EACH and not step.loops:
            listed = f"{self.names.constant(op.listing)}(run, {self.term(args[1])})"
            self.assign(args[0], f"source_at({listed}, {self.term(args[2])})")
        elif kind is ir.EACH:
            values = self._apply(goal, args[:-1])
            [target], tests = self.targets(args[-1:])
            self.loop(target, values)
            self.require_all(tests)
        elif kind is ir.PACK:
            self._pack(goal, args[-1] not in step.binds)
        elif kind is ir.ENTRY:
            self.require(f"type({first}) is int and 0 <= {first} < len({op.code})")
            if op.present:
                self.require(f"{op.code}[{first}].{op.present}")
            self.cited += [first] * op.cited
        elif kind is ir.WITHIN:
            self.require(f"{first} in {op.code}")
        elif kind is ir.LINK:
            self.require(f"{self.names.constant(op.holds)}(run, {first}, {self.term(args[1])})")

    def _apply(self, goal: Goal, inputs: Sequence[Term]) -> str:
        if goal.op.name in _COMPARING and not (len(inputs) == 2 and any(map(_is_light, inputs))):
            self.charge(inputs)
        terms = [self.term(term) for term in inputs]
        call = goal.op.call and self.names.constant(goal.op.call)
        return str(goal.op.code.format(*terms, f=call, args=", ".join(terms)))

    def _pack(self, goal: Goal, opens: bool) -> None:
        *fields, whole = goal.args
        tag = [] if goal.op.tag is None else [self.names.constant(goal.op.tag)]
        if not opens:
            value = tuple_of([*tag, *map(self.term, fields)])
            self.assign(whole, f"pack(run, {value})" if goal.op.nested else value)
            return
        value = self.term(whole)
        self.require(f"{value}[0] == {tag[0]}" if tag else f"{value} is not None")
        targets, tests = self.targets(fields)
        self.line(f"{tuple_of(['_'] * len(tag) + targets)} = {value}")
        self.require_all(tests)

    def _call(self, step: Do) -> None:
        """Ask a relation that is computed on demand."""
        goal, procedure = step.goal, step.procedure
        assert procedure
        columns = list(zip(procedure.pattern, goal.args, strict=False))
        inputs = [arg for mode, arg in columns if mode is Mode.IN]
        self.charge(inputs)
        call = f"{self.names.procedure(procedure)}({', '.join(['run', *map(self.term, inputs)])})"
        cites = bool(goal.reads & ir.LOG)
        if goal.kind is ir.ABSENT:
            skip = ""
            if step.prune and step.prune.link:
                link, entry = self.names.constant(step.prune.link), step.prune.entry
                skip = f"w{entry}.prune({link}, v{entry}); "
            elif step.prune:
                skip = f"w{step.prune.entry}.close(); "
            self.require(f"{call} is None", skip)
        elif goal.kind is ir.FOLD:
            rows, value, why = self.temporary(), self.temporary(), self.temporary()
            self.require(f"{rows} := {call}")
            self.line(f"[(({value},), {why})] = {rows}.items()")
            self.assign(goal.args[-1], value)
            self.carried += [why] * cites
        elif step.binds:
            targets, tests = self.targets(arg for mode, arg in columns if mode is Mode.OUT)
            self.loop(f"{tuple_of(targets)}, {(why := self.temporary())}", f"{call}.items()")
            self.require_all(tests)
            self.carried += [why] * cites
        else:
            self._prove(call, cites)

    def _scan(self, step: Do) -> None:
        """Look rows up in a relation that is stored as a table."""
        goal = step.goal
        table = "delta" if goal is self.plan.delta else self.names.table(goal.op)
        given = [
            (column, arg)
            for column, arg in enumerate(goal.args)
            if arg in self.known or (isinstance(arg, Const) and arg is not ir.ANY)
        ]
        terms = [arg for _, arg in given]
        if goal.op.is_data and step.loops and not ir.variables_of(terms):
            self.names.scans.append(goal)
        if len(given) == len(goal.args) and not goal.op.is_data:  # its host must know each index
            self.charge(terms)
            row = tuple_of(map(self.term, terms))
            rows, test = f"[{row}]", f"{row} in {table}.rows"
        elif given:
            columns = tuple(column for column, _ in given)
            index = f"{table}.by({self.names.index(goal.op, columns, goal.span)})"
            key = self.key(terms)
            rows, test = f"{index}.get({key}, ())", f"{key} in {index}"
        else:
            rows = test = f"{table}.rows"
        if not step.loops:
            self.require(f"not ({test})" if goal.kind is ir.ABSENT else test)
            row = f"next(iter({rows}))"
        else:
            self.loop(row := self.temporary(), rows)
            for column, arg in enumerate(goal.args):
                if arg in step.binds:
                    self.assign(arg, f"{row}[{column}]")
        if goal.reads & ir.LOG and goal.kind is not ir.ABSENT:
            self.line(f"{(why := self.temporary())} = {table}.rows[{row}]")
            self.carried.append(why)

    def _scope(self, visit: Visit) -> str:
        sets = []
        for goal in visit.sets:
            if goal.kind is ir.WITHIN:
                sets.append(goal.op.code)
            else:
                backwards = goal.args[0] == visit.entry
                ends = self.names.constant(goal.op.sources if backwards else goal.op.targets)
                sets.append(f"{ends}(run, {self.term(goal.args[1 if backwards else 0])})")
        return " & ".join(sets) or "None"

    def _bounds(self, bounds: Sequence[Bound]) -> str:
        tests = []
        for bound in bounds:
            inner = FunctionWriter(self.names, self.plan, [*self.known, bound.variable])
            inner.steps([Do(goal, frozenset()) for goal in bound.goals[:-1]])
            inner.line(f"return {inner._apply(bound.goals[-1], bound.goals[-1].args)}")
            tests.append(f"({self._nested(inner, f'v{bound.variable}')}, {bound.rising})")
        return tuple_of(tests)

    def _visit(self, visit: Visit) -> None:
        self.span, entry, walk = visit.span, f"v{visit.entry}", f"w{visit.entry}"
        view, key, scope = self.names.view(visit.view), self.key(visit.key), self._scope(visit)
        if visit.log.cited and visit.view and not visit.by_entry:
            self.line(f"{(kept := self.temporary())} = {scope}")
            scope = kept
            self.cited.append(
                tuple_of([entry, view, key, scope, tuple_of(map(self.term, visit.row))])
            )
        elif visit.log.cited:
            self.cited.append(entry)
        where, bounds = f"run, {view}, {key}, {scope}", self._bounds(visit.bounds)
        if visit.view and not visit.by_entry and not visit.row:
            self.assign(visit.entry, f"newest({where})")
            self.require(f"{entry} >= 0")
            return
        self.assigned.append(walk)
        needle = "None" if visit.needle is None else self.term(visit.needle)
        position = visit.along.args[-1:] if visit.along else ()
        if visit.row and not visit.by_entry:
            self.line(f"{walk} = distinct_rows({where}, {visit.order!r}, {bounds}, {needle})")
            values = walk
        else:
            self.line(f"{walk} = Walk({where}, len({visit.log.code}))")
            if visit.needle is not None:
                self.line(f"{walk}.needle = {needle}")
            after = f"max(-1, {', '.join(map(self.term, visit.after))})" if visit.after else "-1"
            done = "set()" if visit.once else "None"
            frontier = self.names.constant(visit.frontier)
            values = f"{walk}.go({visit.order!r}, {bounds}, {after}, {done}, {frontier})"
            if along := visit.along:
                listed = f"{self.names.constant(along.op.listing)}(run, {self.term(along.args[1])})"
                values = f"{walk}.along({listed}, {visit.order!r}, {bounds})"
        (_, *row), _ = self.targets((visit.entry, *visit.row, *position))
        if visit.loops:
            self.loop(f"{entry}, {tuple_of(row)}", values)
            self.stops = visit.best
        else:
            self.require(f"{(found := self.temporary())} := next({values}, None)")
            self.line(f"{entry}, {tuple_of(row)} = {found}")

    def _total(self, step: Total) -> None:
        visit = step.visit
        self.span = visit.span
        where = f"run, {self.names.view(visit.view)}, {self.key(visit.key)}"
        if visit.sets:
            found = self.temporary()
            self.line(f"v{step.result}, {found} = count_entries({where}, {self._scope(visit)})")
            self.carried += [found] * visit.log.cited
        else:
            fold, bounds = self.names.constant(step.fold), self._bounds(visit.bounds)
            self.assign(step.result, f"running({where}, {fold}, {bounds})")
            self.require(f"v{step.result} is not None")
