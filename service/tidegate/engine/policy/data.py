"""The data sets that a compiled policy reads."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec import Struct

from tidegate.datalog import Diagnostic, Program
from tidegate.datalog import syntax as s
from tidegate.datalog.check.program import CheckedProgram, CheckedRule
from tidegate.datalog.check.stratify import dependencies
from tidegate.datalog.compiler import Compiler
from tidegate.datalog.ir import APPLY, ON_RELATIONS, Clause, Goal, Relation
from tidegate.datalog.optimize.simplify import simplify
from tidegate.datalog.runtime.execution import SessionTables
from tidegate.engine.datasets import DataSets, Reading
from tidegate.engine.policy.prelude import LIBRARY_PREFIX

# The built-in columns that hold a domain, and the functors that cannot cut one out of a text.
_DOMAINS = {"ReachesHost": 2, "ArgAsHost": 2} | dict.fromkeys(
    ("ReachesRecipient", "ArgAsRecipient", "NamesRecipient", "ArgNamesRecipient"), 3
)
_WHOLE_VALUES = ("json_", "str_to_lower", "plain_mail_address")


def keep_data_unscanned(checked: CheckedProgram) -> None:
    """The library's `WrittenX(e) :- X(e).` takes only those rules for `X` that read no data set.

    The library tidies and tests each entry that was written in a policy or its metadata. To do so
    for a set would take every check through all its rows, so it looks values up in `X` as well.
    """
    fed = {item.relation for item in checked.inputs}
    for group in checked.strata if fed else ():
        if any(used in fed for relation in group for used in dependencies(relation)):
            fed.update(group)
    for each in checked.rules:
        relation = each.relation
        if relation in fed and relation.name.startswith("Written") and _in_library(each):
            [setting] = _read_by(each.clauses)
            relation.clauses = [c for c in setting.clauses if fed.isdisjoint(_read_by([c]))]


def looked_up_by_pattern(checked: CheckedProgram) -> set[Relation]:
    """The relations behind a rule that builds text, and so could find a row like `*.a.org`."""
    found: set[Relation] = set()
    for each in checked.rules if checked.inputs else ():
        nodes = s.walk(*each.rule.body)
        if any(type(node) is s.Operation and node.name == "cat" for node in nodes):
            found |= _read_by(each.clauses)
    for group in reversed(checked.strata):
        if not found.isdisjoint(group):
            found.update(*map(dependencies, group))
    return found


def looked_up_by_domain(checked: CheckedProgram) -> set[Relation]:
    """The relations with a column that rules join, even indirectly, with what may be a domain."""
    joined: dict[object, list[object]] = defaultdict(list)  # columns, and variables of clauses
    waiting: list[object] = [(checked.builtin(name), n) for name, n in _DOMAINS.items()]
    for relation in (r for group in checked.strata for r in group) if checked.inputs else ():
        for clause in filter(None, (simplify(c.head, c.goals, c.span) for c in relation.clauses)):
            made = (g for g in clause.goals if g.kind is APPLY and not g.op.log)
            waiting += (
                (clause, g.args[-1]) for g in made if not g.op.name.startswith(_WHOLE_VALUES)
            )
            atoms = [(g.op, g.args) for g in clause.goals if g.kind in ON_RELATIONS]
            for owner, terms in (relation, clause.head), *atoms:
                for column, term in enumerate(terms):
                    if type(term) is int:
                        joined[owner, column].append((clause, term))
                        joined[clause, term].append((owner, column))
    found: set[Any] = set()
    while waiting:
        found.add(place := waiting.pop())
        waiting += joined.pop(place, ())
    return {owner for owner, _ in found if type(owner) is Relation}


def _in_library(checked: CheckedRule) -> bool:
    return checked.rule.span.file.startswith(LIBRARY_PREFIX)


def _read_by(clauses: Iterable[Clause]) -> set[Relation]:
    return {goal.op for clause in clauses for goal in clause.goals if goal.kind in ON_RELATIONS}


class DataUse(Struct, frozen=True):
    """`scans` are the goals that go through a set's rows, with no value to look up."""

    readings: Mapping[Relation, Reading]
    scans: list[Goal]

    @staticmethod
    def of(compiler: Compiler, patterned: set[Relation], by_domain: set[Relation]) -> "DataUse":
        """Once all the code is written, since that settles which indexes it needs."""
        keys = compiler.generator.indexes
        readings = {
            item.relation: Reading(
                item.data,
                item.columns,
                tuple(sorted(keys.get(item.relation, ()))),
                item.relation in patterned,
                item.relation in by_domain,
            )
            for item in compiler.checked.inputs
        }
        return DataUse(readings, compiler.generator.scans)

    def tables(self, settings: SessionTables, data: DataSets) -> SessionTables | None:
        """The settings with the sets' tables, none of them a `misfit`. None if one is not ready."""
        found: dict[Relation, Any] = {
            relation: data[reading.data].table(reading)
            for relation, reading in self.readings.items()
        }
        if any(table is None or isinstance(table, str) for table in found.values()):
            return None
        tables = SessionTables()
        tables.update(settings | found)
        tables.faults = settings.faults
        return tables

    def warnings(self, program: Program) -> Iterator[Diagnostic]:
        for span, name in {goal.span: goal.op.name for goal in self.scans}.items():
            message = f"this goes through the rows of `{name}`, so a large set ends in a denial"
            help = "compute a value from the call, and look that up"
            yield Diagnostic(message, span, help, "warning")
        declared = {declaration.name for declaration in program.declarations}
        filled = {rule.head.relation for rule in program.rules} | {r.name for r in self.readings}
        for item in program.inputs:
            if item.relation in declared - filled:
                message = f"this reads no file, so it gives `{item.relation}` no rows"
                help = f'read a data set: `.input {item.relation}(data="name")`'
                yield Diagnostic(message, item.span, help, "warning")
