"""Warnings: what is legal in a policy, but is seldom what its author meant."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from tidegate.datalog import Diagnostic, Program
from tidegate.datalog import syntax as s
from tidegate.datalog.check.normalize import is_simple, positive_atoms
from tidegate.datalog.check.program import CheckedRule
from tidegate.datalog.diagnostics import in_order, near_miss
from tidegate.datalog.ir import CALL, Effort
from tidegate.datalog.optimize.inline import expand
from tidegate.datalog.parse.annotations import FIELDS, FLAG_VALUES, FLAGS
from tidegate.datalog.parse.terms import TERMS
from tidegate.datalog.plan.steps import Do, Procedure, Visit, each_step
from tidegate.datalog.runtime.execution import SessionTables
from tidegate.engine.policy.build import DENY, EXPLAIN, NAMED, Built, Root
from tidegate.engine.policy.functors.builtins import BUILTINS
from tidegate.engine.policy.functors.json import ITEMS, VALUE, Steps, path_name
from tidegate.engine.policy.prelude import COUNTED, IGNORED, LIBRARY_PREFIX
from tidegate.engine.policy.strict_reads.shapes import expected_shapes

# The rules that each annotation is for. Any other is for those that allow or deny.
_BELONGS_ON = {
    "id": NAMED,
    "ask": ("Unauthorized",),
    "broad": ("IsAuthorized",),
    "tool_pattern": ("IsAuthorized",),
    "url_pattern": ("IsAuthorized",),
}
_OTHER_SHAPE = {VALUE: ITEMS, ITEMS: VALUE}


def warnings(program: Program, built: Built, inheriting: Built | None) -> tuple[Diagnostic, ...]:
    """Every warning about a policy that compiles, except in the library's own files.

    `inheriting` is its build for a session that has inherited, if that could be made.
    """
    found: list[Diagnostic] = []
    statements: dict[int, list[s.Rule]] = {}
    for checked in built.rules:
        rule = checked.rule
        statements.setdefault(id(rule.body or rule), []).append(rule)
        found += (*_never_fires(checked), *_merged_rows(rule), *_single_line_searches(rule))
    for rules in statements.values():
        found += (*_used_once(rules), *_ignored_heads(rules))
    found += _annotation_mistakes(program, statements.values())
    found += (*_one_shape_denials(built), *built.data.warnings(program))
    for root in built.roots:
        if root.procedure.linear:
            cause = _linear_place(root.procedure, program)
            where = f" (see {cause.place})" if cause and cause.line != root.rule.span.line else ""
            help = "look messages up by a value of the call, with `=`, or test each by itself"
            message = f"the cost of this rule grows with history{where}, and can end in a denial"
            found.append(_warning(message, root.rule.span, help))
    found += _costs_of_inheriting(built, inheriting)
    return in_order(item for item in found if not item.span.file.startswith(LIBRARY_PREFIX))


def _warning(message: str, span: s.SourceSpan, help: str) -> Diagnostic:
    return Diagnostic(message, span, help, "warning")


def _costs_of_inheriting(built: Built, inheriting: Built | None) -> Iterator[Diagnostic]:
    if inheriting is None:
        message = "this policy is too complex for a session that inherits an origin"
        help = "such a session is denied everything: read fewer results' contents in one rule"
        rules = (root.rule for root in built.roots if root.procedure.relation.clauses)
        for rule in [r for r in rules if not r.span.file.startswith(LIBRARY_PREFIX)][:1]:
            yield _warning(message, rule.span, help)
        return
    growing = {root.rule.span for root in inheriting.roots if root.procedure.linear}
    for span in growing - {root.rule.span for root in built.roots if root.procedure.linear}:
        message = "once a session inherits an origin, the cost of this rule grows with history"
        help = "read fewer results' arguments or text under a negation, an aggregate or a recursion"
        yield _warning(message, span, help)


def _never_fires(checked: CheckedRule) -> Iterator[Diagnostic]:
    if not checked.rule.body or any(expand(clause, Effort()) for clause in checked.clauses):
        return
    called = (goal.op for clause in checked.clauses for goal in clause.goals if goal.kind is CALL)
    empty = [
        relation.name
        for relation in called
        if not (relation.table.rows if relation.table else relation.clauses or relation.source)
    ]
    help = f"`{empty[0]}` never has a row" if empty else "its conditions contradict each other"
    yield _warning("this rule can never fire", checked.rule.span, help)


def _used_once(rules: list[s.Rule]) -> Iterator[Diagnostic]:
    nodes = s.walk(*(rule.head for rule in rules), *rules[0].body)
    variables = [node for node in nodes if isinstance(node, s.Variable)]
    counts = Counter(variable.name for variable in variables)
    for variable in variables:
        if counts[variable.name] == 1 and not variable.name.startswith("_"):
            help = "mend its spelling, or write `_` for a value that does not matter"
            yield _warning(f"`{variable.name}` is used only once", variable.span, help)


def _ignored_heads(rules: list[s.Rule]) -> Iterator[Diagnostic]:
    for name in IGNORED.intersection(rule.head.relation for rule in rules):
        help = "allow with `IsAuthorized`, and deny with `Unauthorized`"
        yield _warning(f"`{name}` has no effect on the verdict", rules[0].span, help)


def _annotation_mistakes(
    program: Program, statements: Iterable[list[s.Rule]]
) -> Iterator[Diagnostic]:
    """These are not errors, since a policy in a stored session must still open."""
    placed = [(item, set[str]()) for item in program.stray_annotations]
    for rules in statements:
        heads = {rule.head.relation for rule in rules}
        placed += ((item, heads) for item in rules[0].annotations.written)
    # A line of prose may well start with a functor's name.
    functors = {*BUILTINS, *(functor.name for functor in program.functors)} - FIELDS.keys()
    functors.update(TERMS)  # a mistake in these is an error
    mistakes = (_mistake(item, heads) for item, heads in placed if item.name not in functors)
    return filter(None, mistakes)


def _mistake(item: s.Annotation, heads: set[str]) -> Diagnostic | None:
    name = f"`@{item.name}`"
    places = _BELONGS_ON.get(item.name, ("IsAuthorized", "Unauthorized"))
    if item.name not in FIELDS:
        known = [f"@{known}" for known in FIELDS]
        message = f"unknown annotation {name}, which has no effect"
        help = near_miss(f"@{item.name}", known, f"the annotations are {', '.join(known)}")
    elif item.name in FLAGS and item.text.lower() not in FLAG_VALUES:
        message = f"{name} has text after it, so this line is prose and has no effect"
        help = f"leave {name} alone on its line, or wrap the prose so that no line starts with it"
    elif item.name not in FLAGS and not item.text:
        message, help = f"{name} has no text", "write the text on the same line"
    elif not heads:
        message = "this annotation affects no rule below it"
        help = "put it in a comment of its own, just above its rule"
    elif heads.isdisjoint(places):
        asks = item.name == "ask" and "IsAuthorized" in heads
        effect = "asks even when another rule allows" if asks else "has no effect"
        message = f"{name} {effect} here"
        help = f"it belongs above an `{'` or `'.join(places)}` rule"
    else:
        return None
    return _warning(message, item.span, help)


def _one_shape_denials(built: Built) -> Iterator[Diagnostic]:
    """Where two shapes of an argument are accepted, a rule that reads one lets the other by."""
    shapes = {root: expected_shapes(reads, SessionTables()) for root, reads in built.reads.items()}
    accepted = expected_shapes(chain(*built.reads.values()), SessionTables())
    alone: dict[tuple[Steps, str], list[tuple[Root, set[Any]]]] = defaultdict(list)
    for root, own in shapes.items():
        for (path, shape), tools in own.items() if root.role in (DENY, EXPLAIN) else ():
            if shape in _OTHER_SHAPE and (path, _OTHER_SHAPE[shape]) not in own:
                alone[path, shape].append((root, tools))
    for (path, shape), rules in alone.items():
        other = path, _OTHER_SHAPE[shape]
        for root, tools in rules:
            words = _words(root.rule)
            twins = {
                t for rule, ts in alone.get(other, ()) if _words(rule.rule) == words for t in ts
            }
            open_to = accepted.get(other, set())
            both = open_to if None in tools else tools if None in open_to else tools & open_to
            if None not in twins and both - twins:
                missed = "a list" if shape == VALUE else "a single value"
                name = path_name(path).replace("[None]", "[]")
                message = f"this rule does not deny when {name} is {missed}"
                help = "another rule accepts that shape, so read both shapes here too"
                yield _warning(message, root.rule.span, help)


def _words(rule: s.Rule) -> set[str]:
    """The relations and texts that a rule names, which its twin for another shape names too."""
    nodes = list(s.walk(*rule.body))
    texts = (x.value for x in nodes if isinstance(x, s.Constant) and isinstance(x.value, str))
    relations = {x.relation for x in nodes if isinstance(x, s.Atom)} - {"Arg", "Actions"}
    return relations.union(text.replace("[]", "") for text in texts if text)


def _merged_rows(rule: s.Rule) -> Iterator[Diagnostic]:
    """Warn where an aggregate counts two rows as one, because they differ only at a `_`."""
    for node in s.walk(rule.head, *rule.body):
        if not isinstance(node, s.Aggregate) or node.name in ("min", "max"):
            continue
        for atom in () if is_simple(node.body) else positive_atoms(node.body):
            if atom.relation not in COUNTED and atom.args and isinstance(atom.args[0], s.Wildcard):
                message = f"rows that differ only here are one row to this `{node.name}`"
                help = "with several atoms, only named variables tell rows apart: name it, as `_id`"
                yield _warning(message, atom.args[0].span, help)


def _single_line_searches(rule: s.Rule) -> Iterator[Diagnostic]:
    for node in s.walk(*rule.body):
        match node:
            case s.Comparison("match", s.Constant(str(pattern), span)):
                if pattern.startswith(".*") and pattern[2:].endswith(".*"):
                    help = "`.` stops at a line break: start the pattern with `(?s)`"
                    yield _warning("this search misses any text of several lines", span, help)


def _linear_place(procedure: Procedure, program: Program) -> s.SourceSpan | None:
    """Where in the policy a rule's cost starts to grow with history, if that can be told."""
    for plan in procedure.plans:
        for step in each_step(plan.steps):
            if isinstance(step, Do) and step.linear:
                inner = step.procedure and _linear_place(step.procedure, program)
                span = inner or step.goal.op.span
                return span if span.file in program.sources else None
            if isinstance(step, Visit) and step.linear:
                return plan.span if plan.span.file in program.sources else None
    return None
