"""`.input X(data="name")`: relations whose rows come from one of the host's data sets."""

from collections.abc import Iterator

from msgspec import Struct

from tidegate.datalog import syntax as s
from tidegate.datalog.check.schema import Composite, Schema
from tidegate.datalog.diagnostics import Diagnostic
from tidegate.datalog.ir import CALL, DATA, Clause, Goal, Relation, Source


class DataInput(Struct, frozen=True):
    """A relation that the host must put in `run.settings`, with each column's name and type."""

    relation: Relation
    data: str
    columns: tuple[tuple[str, str], ...]


def data_inputs(program: s.Program, schema: Schema) -> Iterator[DataInput]:
    """Mark each such relation. Mistakes go to the schema's errors."""
    declarations = {declaration.name: declaration for declaration in program.declarations}
    heads = {rule.head.relation for rule in program.rules}
    filled = set()
    for item in program.inputs:
        name, declared = item.relation, schema.relations.get(item.relation)
        if item.data is None:
            continue
        if declared is not None and schema.is_builtin(declared):
            problem, help = f"`{name}` is built in", "give the data a relation of its own"
        elif declared is None:
            problem = f"the relation `{name}` is not declared"
            help = schema.guess(name, schema.relations, f"add `.decl {name}(x: symbol)`")
        elif name in filled:
            problem, help = f"`{name}` already reads a data set", "give each set a relation"
        elif not declared.columns or any(isinstance(t, Composite) for t in declared.columns):
            problem, help = f"a data set cannot fill `{name}`", "give it columns of text or numbers"
        else:
            filled.add(name)
            relation = declared.relation
            if name in heads:  # then the rows are one more of its rules
                relation, row = Relation(name, item.span), tuple(range(len(declared.columns)))
                lookup = Goal(CALL, relation, row, item.span)
                declared.relation.clauses.append(Clause(row, (lookup,), len(row), item.span))
            relation.source, relation.reads = Source(lambda _: (), DATA), DATA
            names = (attribute.name for attribute in declarations[name].attributes)
            columns = tuple(zip(names, map(str, declared.columns), strict=True))
            yield DataInput(relation, item.data, columns)
            continue
        schema.errors.append(Diagnostic(problem, item.span, help))
