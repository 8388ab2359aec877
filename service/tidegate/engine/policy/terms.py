"""The mistakes in annotations that are errors: they could weaken an ask, or misname a rule."""

import re
from collections.abc import Iterator, Sequence

from tidegate.datalog import Diagnostic, Program
from tidegate.datalog.diagnostics import in_order, near_miss
from tidegate.datalog.parse.annotations import FIELDS
from tidegate.datalog.parse.terms import TERMS
from tidegate.datalog.syntax import Annotation, Rule
from tidegate.engine.policy.ids import bad_ids

_OTHER_WORDS = {
    word: term
    for term, words in {
        "expires": "ttl timeout deadline wait within expiration valid_for",
        "approvers": "quorum reviewers reviews signers signoffs",
        "role": "group team approver_role required_role",
    }.items()
    for word in words.split()
}
_inside_text = re.compile(rf"(?i)(?<!\S)@({'|'.join(TERMS)})\b").search


def bad_annotations(program: Program) -> list[Diagnostic]:
    statements: dict[tuple[Annotation, ...], list[Rule]] = {}
    for rule in program.rules:
        if rule.annotations.written:
            statements.setdefault(rule.annotations.written, []).append(rule)
    # A line of prose may well start with a functor's name.
    functors = {functor.name for functor in program.functors}
    found = list(_stray(program.stray_annotations))
    for written, rules in statements.items():
        items = [i for i in written if i.name not in functors or not i.text.startswith("(")]
        found += _misplaced(items) if not any(map(_can_ask, rules)) else _malformed(items)
        found += bad_ids(items)
    return list(in_order(found))


def _can_ask(rule: Rule) -> bool:
    head = rule.head.relation
    return head == "DenialReason" or (
        rule.annotations.ask and head in ("Unauthorized", "IsAuthorized")
    )


def _misplaced(items: Sequence[Annotation]) -> Iterator[Diagnostic]:
    help = "put it above an `Unauthorized` rule that has `@ask` on a line of its own"
    for item in items:
        if item.name in TERMS:
            yield Diagnostic(f"`@{item.name}` is above a rule that does not ask", item.span, help)


def _malformed(items: Sequence[Annotation]) -> Iterator[Diagnostic]:
    seen = set()
    for item in items:
        name = f"`@{item.name}`"
        if inner := _inside_text(item.text):
            help = "give each annotation a line of its own"
            yield Diagnostic(f"`@{inner[1]}` is inside the text of {name}", item.span, help)
        elif item.name in seen:
            yield Diagnostic(f"{name} is given twice", item.span, "a rule has one of each term")
        elif item.name in TERMS:
            seen.add(item.name)
            try:
                TERMS[item.name](item.text)
            except ValueError as error:
                yield Diagnostic(f"{name} cannot be read", item.span, f"write {error}")
        elif help := _meant(item.name):
            yield Diagnostic(f"unknown annotation {name} on an ask", item.span, help)


def _meant(name: str) -> str:
    """Help that names the term which this unknown annotation seems to be, if any."""
    if name in FIELDS:
        return ""
    lower = name.lower()
    whole = next((term for term in TERMS if term.rstrip("s") in lower), lower)
    return near_miss(_OTHER_WORDS.get(lower, whole), TERMS).replace(" `", " `@")


def _stray(items: Sequence[Annotation]) -> Iterator[Diagnostic]:
    """Terms that reach no rule. Those of a rule that is commented out have their `@ask` by them."""
    runs: list[list[Annotation]] = []
    for item in items:
        last = runs[-1][-1].span if runs else None
        if last is None or last.file != item.span.file or item.span.line - last.line > 3:
            runs.append([])
        runs[-1].append(item)
    help = "put it in a comment of its own, just above its rule"
    for run in runs:
        for item in () if any(each.name == "ask" for each in run) else run:
            if item.name.lower() in TERMS:
                yield Diagnostic(f"`@{item.name}` affects no rule below it", item.span, help)
