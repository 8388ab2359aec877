"""From a syntax tree to relations that are declared, well typed, safe and stratified."""

from collections.abc import Mapping

from msgspec import Struct

from tidegate.datalog import syntax as s
from tidegate.datalog.check.infer import Typing
from tidegate.datalog.check.inputs import DataInput, data_inputs
from tidegate.datalog.check.lower import Lowering
from tidegate.datalog.check.normalize import Normalizer
from tidegate.datalog.check.safety import unsafe
from tidegate.datalog.check.schema import Host, Schema
from tidegate.datalog.check.stratify import cycle_errors, dependencies, strata
from tidegate.datalog.diagnostics import MAX_DIAGNOSTICS, Diagnostic, Problem, ProgramError
from tidegate.datalog.ir import Clause, Const, Effort, Relation

_CONSTANT_TYPES = {("symbol", str), ("number", int), ("float", int), ("float", float)}


class CheckedRule(Struct, frozen=True):
    """A rule as it was written, with the clauses that it adds to its relation."""

    rule: s.Rule
    relation: Relation
    clauses: list[Clause]


class CheckedProgram(Struct, frozen=True):
    """A valid program. `strata` holds every relation in use, each group after those it reads."""

    schema: Schema
    rules: list[CheckedRule]
    strata: list[tuple[Relation, ...]]
    inputs: list[DataInput]

    @property
    def relations(self) -> list[Relation]:
        return [relation for group in self.strata for relation in group]

    def builtin(self, name: str) -> Relation:
        """The prelude's relation, even if the program has declared its own of that name."""
        return (self.schema.builtin or self.schema).relations[name].relation

    def replace_clauses(self, changed: Mapping[Clause, Clause]) -> None:
        """Swap clauses for new ones, in the relations and in the rules that they came from."""
        for clauses in (*(r.clauses for r in self.relations), *(r.clauses for r in self.rules)):
            clauses[:] = (changed.get(clause, clause) for clause in clauses)


def check(program: s.Program, host: Host, effort: Effort) -> CheckedProgram:
    """Check a program and lower it to clauses, or raise `ProgramError` with every error found."""
    builtin = Schema(host.prelude, host)
    schema = Schema(program, host, builtin)
    inputs = list(data_inputs(program, schema))
    rules: list[CheckedRule] = []
    for rule in program.rules:
        if len(schema.errors) >= MAX_DIAGNOSTICS or effort.left < 0:
            break
        try:
            rules += _add_rule(rule, schema, effort)
        except Problem as problem:
            schema.errors.append(problem.diagnostic)
    heads = [rule.relation for rule in rules]
    if effort.left >= 0:
        _add_prelude(heads, builtin)
    groups = strata(heads)
    if errors := [*schema.errors, *cycle_errors(groups)]:
        raise ProgramError(errors, host.prelude.sources | program.sources)
    return CheckedProgram(schema, rules, groups, inputs)


def _add_rule(rule: s.Rule, schema: Schema, effort: Effort) -> list[CheckedRule]:
    clauses = _fact(rule, schema) or _clauses(rule, schema, effort)
    declared = schema.relation(rule.head)
    name = rule.head.relation
    if schema.builtin and name in schema.host.sealed and schema.is_builtin(declared):
        message = f"`{name}` is built in, and a policy cannot add to it"
        raise Problem(message, rule.span, "give the rule a relation of its own")
    declared.relation.clauses += clauses
    return [CheckedRule(rule, declared.relation, clauses)]


def _fact(rule: s.Rule, schema: Schema) -> list[Clause]:
    """A short cut for plain facts, which come in thousands."""
    if rule.body:
        return []
    columns = schema.relation(rule.head).columns
    values = [arg.value for arg in rule.head.args if isinstance(arg, s.Constant)]
    if not len(values) == len(columns) == len(rule.head.args):
        return []
    if not _CONSTANT_TYPES.issuperset(zip(columns, map(type, values), strict=True)):
        return []
    return [Clause(tuple(map(Const, values)), (), 0, rule.span)]


def _clauses(rule: s.Rule, schema: Schema, effort: Effort) -> list[Clause]:
    def counted(atom: s.Atom) -> bool:
        return atom.relation in schema.host.counted and schema.is_builtin(schema.relation(atom))

    clauses = []
    for head, body in Normalizer(counted, effort).rule(rule):
        parts = sum(1 for _ in s.walk(head, *body))
        effort.spend(parts * parts // 256, rule.span)
        typing = Typing(schema, head, body)
        errors: list[Diagnostic] = [*typing.errors, *unsafe(head.args, body, set())]
        schema.errors += (error for error in errors[:MAX_DIAGNOSTICS] if error not in schema.errors)
        if len(schema.errors) >= MAX_DIAGNOSTICS:
            break
        if not errors:
            clauses.append(Lowering(schema, typing, effort).clause(head.args, body, rule.span))
    return clauses


def _add_prelude(heads: list[Relation], builtin: Schema) -> None:
    """Compile only as much of the prelude as the program reaches."""
    rules: dict[Relation, list[s.Rule]] = {}
    for rule in builtin.host.prelude.rules:
        rules.setdefault(builtin.relation(rule.head).relation, []).append(rule)
    waiting = list(dict.fromkeys(heads))
    seen = set(waiting)
    while waiting:
        relation = waiting.pop()
        for rule in rules.get(relation, ()):
            _add_rule(rule, builtin, Effort())
        new = [used for used in dependencies(relation) if used not in seen]
        seen.update(new)
        waiting += new
    assert not builtin.errors, builtin.errors
