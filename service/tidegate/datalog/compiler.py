"""Runs the compiler's stages in order, and `evaluate` for programs with no host."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from tidegate.datalog import syntax as s
from tidegate.datalog.check.program import check
from tidegate.datalog.check.schema import Composite, Host, Schema, Type
from tidegate.datalog.codegen.generate import Generator, SourceMap
from tidegate.datalog.diagnostics import Diagnostic, Problem, ProgramError, near_miss
from tidegate.datalog.ir import SETTINGS, Clause, Const, Effort, Relation
from tidegate.datalog.optimize.context import shorten_helpers
from tidegate.datalog.optimize.inline import optimize
from tidegate.datalog.parse.parser import parse
from tidegate.datalog.plan.planner import Planner
from tidegate.datalog.runtime.execution import Fault, Fixpoint, Row, Run, SessionTables, Table
from tidegate.errors import PolicyError

MAX_TABLE_STEPS = 2_000_000  # for the tables that depend on nothing; they stay in memory
MAX_EVALUATE_STEPS = 50_000_000  # for `evaluate`, which holds up nobody but its caller

# Relations, with how to compute them: None if the host supplies them, or why it cannot be done.
Stratum = tuple[tuple[Relation, ...], Fixpoint | Fault | None]


class Compiler:
    """One compilation. It checks the program; the host may rewrite clauses before `optimize`."""

    def __init__(self, program: s.Program, host: Host) -> None:
        self.sources = host.prelude.sources | program.sources
        self.effort = Effort()
        self.checked = check(program, host, self.effort)
        self.planner = Planner(self.effort)
        self.origins = SourceMap(frozenset(host.prelude.sources))
        self.generator = Generator(self.planner, self.origins)
        self.settings: list[Stratum] = []  # what is left for `fill_settings`
        self.table_steps = 0

    @contextmanager
    def diagnosing(self) -> Iterator[None]:
        """Turn a `Problem` from a later stage into the error that users see."""
        try:
            yield
        except Problem as problem:
            raise ProgramError([problem.diagnostic], self.sources) from None

    def optimize(self, steps: int = MAX_TABLE_STEPS) -> None:
        """Optimize each stratum, and compute the constant tables, whose rows can shape plans."""
        run = Run(SessionTables(), steps)
        shorten_helpers(self.checked, self.effort)
        for group in self.checked.strata:
            self.generator.view(optimize(group, self.effort))  # ahead of the views that read it
            first = group[0]
            if first.table is not None or not first.stored or first.reads & ~SETTINGS:
                continue
            fixpoint: Fixpoint | Fault | None = (
                None if first.source else self.generator.fixpoint(group)
            )
            if isinstance(fixpoint, Fixpoint) and not first.reads:
                self.generator.flush()
                try:
                    for relation, table in zip(group, fixpoint.solve(run), strict=True):
                        relation.table = table
                    continue
                except Exception as error:
                    fixpoint = self.origins.fault(error)  # only the rules that read it will fail
                finally:
                    self.table_steps = steps - run.steps
                    run.memo.clear()
            for relation in group:
                relation.reads |= SETTINGS
            self.settings.append((group, fixpoint))


def fill_settings(run: Run, strata: Sequence[Stratum], origins: SourceMap) -> None:
    """Compute the tables that follow from a session's settings, into `run.settings`."""
    for group, fixpoint in strata:
        try:
            if isinstance(fixpoint, Fault):
                run.settings.faults.update(dict.fromkeys(group, fixpoint))
            elif fixpoint is not None:
                run.settings.update(zip(group, fixpoint.solve(run), strict=True))
            elif source := group[0].source:
                run.settings[group[0]] = Table(dict.fromkeys(source.rows(run), ()))
        except Exception as error:
            run.settings.faults.update(dict.fromkeys(group, origins.fault(error)))


def evaluate(
    source: str, facts: Mapping[str, Iterable[Sequence[Any]]] | None = None
) -> dict[str, set[Row]]:
    """Run a program with no prelude, and give the rows of each relation that it declares.

    A record is a tuple, `nil` is None, and a branch is a tuple that starts with its name. Raises
    `PolicyError` for a program that is wrong, fails or does not finish within the work budget.
    """
    program = parse(source, "program.dl")
    compiler = Compiler(program, Host())
    schema = compiler.checked.schema
    if reads := [item for item in program.inputs if item.data is not None]:
        error = Diagnostic("only a policy can read a data set", reads[0].span, "pass `facts`")
        raise ProgramError([error], program.sources)
    for name, rows in (facts or {}).items():
        _add_facts(schema, name, rows)
    in_use = {relation for group in compiler.checked.strata for relation in group}
    relations = {name: declared.relation for name, declared in schema.relations.items()}
    compiler.checked.strata.extend((r,) for r in relations.values() if r not in in_use)
    with compiler.diagnosing():
        compiler.optimize(MAX_EVALUATE_STEPS)
    for [relation, *_], fault in compiler.settings:
        if isinstance(fault, Fault):
            error = Diagnostic(f"evaluation failed: {fault.what}", fault.span or relation.span)
            raise ProgramError([error], program.sources)
    return {name: set(relation.table.rows) for name, relation in relations.items()}


def _add_facts(schema: Schema, name: str, rows: Iterable[Sequence[Any]]) -> None:
    if name not in schema.relations:
        help = near_miss(str(name), schema.relations, "declare it with `.decl`")
        raise PolicyError(
            f"error: facts were given for {name!r}, which is not declared\nhelp: {help}"
        )
    relation, columns = schema.relations[name].relation, schema.relations[name].columns
    for row in rows:
        if not isinstance(row, tuple | list) or not _all_fit(row, columns):
            layout = ", ".join(map(str, columns))
            raise PolicyError(f"error: the fact {row!r:.200} does not fit `{name}({layout})`")
        relation.clauses.append(Clause(tuple(map(Const, row)), (), 0, relation.span))


def _all_fit(values: Sequence[Any], kinds: Sequence[Type]) -> bool:
    return len(values) == len(kinds) and all(map(_fits, values, kinds))


def _fits(value: Any, kind: Type) -> bool:
    """Whether a Python value is one of a Datalog type."""
    if not isinstance(kind, Composite):
        return type(value) in {"symbol": (str,), "number": (int,), "float": (int, float)}[kind]
    if type(value) is not tuple:
        return value is None and None in kind.branches
    tag, fields = (
        (None, value) if None in kind.branches or not value else (str(value[0]), value[1:])
    )
    return tag in kind.branches and _all_fit(fields, [field for _, field in kind.branches[tag]])
