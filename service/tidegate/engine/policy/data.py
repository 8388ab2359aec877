"""The data sets that a compiled policy reads."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct

from tidegate.datalog import Diagnostic, Program
from tidegate.datalog.compiler import Compiler
from tidegate.datalog.ir import Goal, Relation
from tidegate.datalog.runtime.execution import SessionTables
from tidegate.engine.datasets import DataSets, Reading


class DataUse(Struct, frozen=True):
    """`scans` are the goals that go through a set's rows, with no value to look up."""

    readings: Mapping[Relation, Reading]
    scans: list[Goal]

    @staticmethod
    def of(compiler: Compiler) -> "DataUse":
        """Once all the code is written, since that settles which indexes it needs."""
        keys = compiler.generator.indexes
        readings = {
            item.relation: Reading(
                item.data, item.columns, tuple(sorted(keys.get(item.relation, ())))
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
