"""Plans to Python: the functions of one program, and the namespace that they share."""

from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

from tidegate.datalog.codegen.emit import FunctionWriter, Line, indented, tuple_of
from tidegate.datalog.diagnostics import Problem
from tidegate.datalog.ir import CALL, SETTINGS, Goal, Relation, View
from tidegate.datalog.plan.planner import Planner
from tidegate.datalog.plan.steps import Mode, Plan, Procedure, Total
from tidegate.datalog.plan.views import infallible_part
from tidegate.datalog.runtime import execution, indexes, operations, paths, searches, tallies
from tidegate.datalog.runtime.execution import ROW_STEPS, Fault, Fixpoint
from tidegate.datalog.syntax import SourceSpan

MAX_TABLE_INDEXES = 24  # each holds every row of its table

# All that generated code can name, besides its own functions and constants.
_VISIBLE: tuple[Any, ...] = (
    *(int, iter, len, max, next, set, type),
    *(indexes.count_entries, indexes.newest, tallies.running),
    *(searches.Walk, searches.distinct_rows, searches.earliest, searches.source_at),
    *(operations.fold, operations.pack),
    *(execution.exhausted, execution.compare_steps, execution.supplied),
)


class SourceMap:
    """Where in the program each generated line came from."""

    def __init__(self, hidden: frozenset[str]) -> None:
        self.lines: dict[str, list[SourceSpan]] = {}
        self._hidden = hidden

    def fault(self, error: Exception) -> Fault:
        """The error with its place, and without the traceback that would keep a run alive."""
        if not isinstance(error, Fault):
            fault = Fault(f"a value is out of range ({type(error).__name__})")
        elif error.span is None:
            fault = error
        else:
            return error.with_traceback(None)
        trace = error.__traceback__
        while trace is not None:
            if spans := self.lines.get(trace.tb_frame.f_code.co_filename):
                span = spans[trace.tb_lineno - 1]
                fault.span = fault.span if span.file in self._hidden else span
            trace = trace.tb_next
        fault.__context__ = None
        return fault.with_traceback(None)


class Generator:
    """Hands out a name at once for each thing asked for, and writes the code on `flush`."""

    def __init__(self, planner: Planner, origins: SourceMap) -> None:
        self.views: list[View] = []
        self.indexes: dict[Relation, set[tuple[int, ...]]] = {}  # the columns that each is asked by
        self.scans: list[Goal] = []  # loops over a data set that no value narrows
        self._planner = planner
        self._origins = origins
        self._namespace: dict[str, Any] = {"__builtins__": {f.__name__: f for f in _VISIBLE}}
        self._names: dict[Any, str] = {}
        self._fixpoints: dict[Relation, Fixpoint] = {}
        self._numbers = count()
        self._waiting: deque[Callable[[], None]] = deque()
        self._loaded: list[Callable[[], None]] = []
        self._lines: list[Line] = []
        self._cycle: tuple[Relation, ...] = ()

    def fresh(self) -> str:
        return f"t{next(self._numbers)}"

    def constant(self, value: Any) -> str:
        key = (type(value), value) if isinstance(value, str | int | float) else id(value)
        if key not in self._names:
            self._names[key] = name = f"k{next(self._numbers)}"
            self._namespace[name] = value
        return self._names[key]

    def procedure(self, procedure: Procedure, shared: bool = True) -> str:
        """A `shared` one may be asked the same again within a run, and so remembers its answers."""
        if (procedure, shared) not in self._names:
            self._names[procedure, shared] = name = self.fresh()
            self._waiting.append(lambda: self._write_procedure(name, procedure, shared))
        return self._names[procedure, shared]

    def entry_point(self, procedure: Procedure) -> None:
        """Have `flush` set `procedure.code`, for the host to call."""
        name = self.procedure(procedure, shared=False)
        self._loaded.append(lambda: setattr(procedure, "code", self._namespace[name]))

    def view(self, view: View | None) -> str:
        if view is not None and id(view) not in self._names:
            self.views.append(view)
            self._waiting.append(lambda: self._write_view(view))
        return self.constant(view)

    def table(self, relation: Relation) -> str:
        if relation.table is not None:
            return self.constant(relation.table)
        if relation in self._cycle:
            return f"tables[{self._cycle.index(relation)}]"
        if relation.is_data or not relation.reads & ~SETTINGS:
            return f"run.settings[{self.constant(relation)}]"
        if relation.source:
            return f"supplied(run, {self.constant(relation.source.rows)})"
        fixpoint = self.constant(self.fixpoint(relation.cycle))
        return f"{fixpoint}.tables(run)[{relation.cycle.index(relation)}]"

    def index(self, relation: Relation, columns: tuple[int, ...], span: SourceSpan) -> str:
        asked = self.indexes.setdefault(relation, set())
        asked.add(columns)
        if len(asked) > MAX_TABLE_INDEXES:
            message = (
                f"`{relation.name}` is looked up by more than {MAX_TABLE_INDEXES} sets of columns"
            )
            raise Problem(message, span, "split it into narrower relations")
        return tuple_of(map(str, columns))

    def fixpoint(self, group: tuple[Relation, ...]) -> Fixpoint:
        if group[0] not in self._fixpoints:
            self._fixpoints[group[0]] = fixpoint = Fixpoint(len(group))
            self._waiting.append(lambda: self._write_fixpoint(fixpoint, group))
        return self._fixpoints[group[0]]

    def flush(self) -> None:
        while self._waiting:
            self._waiting.popleft()()
            self._load()
        for loaded in self._loaded:
            loaded()
        self._loaded.clear()

    def _load(self) -> None:
        """Compile the lines so far. Small batches, since Python's compiler blocks other threads."""
        lines, self._lines = self._lines, []
        if not lines:
            return
        file = f"<rules {len(self._origins.lines)}>"
        self._origins.lines[file] = [span for _, _, span in lines]
        self._planner.effort.spend(4 * len(lines), lines[0][2])
        try:
            code = compile("\n".join(" " * depth + text for depth, text, _ in lines), file, "exec")
        except (SyntaxError, RecursionError, MemoryError):
            help = "split it into helper relations"
            raise Problem("this rule is too intricate to compile", lines[0][2], help) from None
        exec(code, self._namespace)

    def _write_plan(self, plan: Plan, rows: bool, extra: str = "", name: str = "") -> str:
        """A function that adds the plan's rows to `out`, or else gives a witness or None."""
        name, body = name or self.fresh(), FunctionWriter(self, plan)
        params, tests = body.targets(plan.params)
        body.require_all(tests)
        body.steps(plan.steps)
        (body.add_row if rows else body.answer)()
        signature = ", ".join(filter(None, ["run", "out" * rows, *params, extra]))
        self._lines += [(0, f"def {name}({signature}):", plan.span), *indented(body.lines)]
        self._load()
        return name

    def _write_procedure(self, name: str, procedure: Procedure, shared: bool) -> None:
        fold, plans = procedure.relation.fold, procedure.plans
        rows = bool(fold) or Mode.OUT in procedure.pattern
        if len(plans) == 1 and not shared and not rows:
            self._write_plan(plans[0], rows, name=name)
            return
        params = [f"a{n}" for n in range(procedure.pattern.count(Mode.IN))]
        args = ", ".join(["run", *["found"] * rows, *params])
        calls = [f"{self._write_plan(plan, rows)}({args})" for plan in plans]
        lines = []
        if shared:
            lines.append(f"key = {tuple_of([str(next(self._numbers)), *params])}")
            lines.append("if key in run.memo: return run.memo[key]")
            lines.append(f"run.spend({ROW_STEPS + sum(len(plan.steps) for plan in plans)})")
        if rows:
            lines += "found = {}", *calls
        else:
            lines += "found = None", *(f"if found is None: found = {call}" for call in calls)
        if fold:
            kept = any(isinstance(step, Total) for plan in plans for step in plan.steps)
            lines.append(f"found = {'found or ' * kept}fold({self.constant(fold)}, found)")
        lines += [*["run.memo[key] = found"] * shared, "return found"]
        span = procedure.relation.span
        self._lines.append((0, f"def {name}({', '.join(['run', *params])}):", span))
        self._lines += ((1, line, span) for line in lines)

    def _write_view(self, view: View) -> None:
        if view.link:
            edge = self._planner.plan(view.clause, (Mode.IN, Mode.IN), None)
            assert edge, "it only calls a relation"
            allowed = self._namespace[self._write_plan(edge, rows=False)]
            plans = (self._planner.plan(clause, (Mode.IN,), None) for clause in view.traits)
            traits = [self._namespace[self._write_plan(plan, rows=True)] for plan in plans if plan]
            view.code = partial(paths.extend, view, allowed, traits)
            return
        for source in view.sources:
            self.view(source)
        plan = self._planner.plan(view.clause, (Mode.IN,), None)
        assert plan, "a part of a clause that can hold"
        name = self._write_plan(plan, rows=True)
        view.code = self._namespace[name]
        if (safe := infallible_part(view)) and (plan := self._planner.plan(safe, (Mode.IN,), None)):
            view.keys_code = self._namespace[self._write_plan(plan, rows=True)]

    def _write_fixpoint(self, fixpoint: Fixpoint, group: tuple[Relation, ...]) -> None:
        self._cycle = group
        places = {relation: place for place, relation in enumerate(group)}
        for relation, place in places.items():
            for clause in relation.clauses:
                recursive = [g for g in clause.goals if g.kind is CALL and g.op in places]
                for delta in recursive or [None]:  # type: ignore[list-item]
                    name = self._write_plan(
                        self._planner.round(clause, delta), True, "tables, delta"
                    )
                    rules = fixpoint.again[places[delta.op]] if delta else fixpoint.first
                    rules.append((place, self._namespace[name]))
        self._cycle = ()
