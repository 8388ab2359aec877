"""Everything that can be said about a policy without running it."""

from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from tidegate.authoring.spelling import ToolSchemas, misspellings
from tidegate.client.loading import load_policy
from tidegate.datalog import Diagnostic, Program, ProgramError
from tidegate.datalog.diagnostics import in_order
from tidegate.engine.datasets import NO_DATA, DataSets, misfit
from tidegate.engine.policy import Functors, compile_policy
from tidegate.engine.policy.build import NAMED
from tidegate.engine.policy.ids import identify


class NamedRule(Struct, frozen=True):
    """A rule that a decision can name. It `says` its message, or else its first line."""

    id: str
    place: str
    says: str


class PolicyReport(Struct, frozen=True):
    """A policy's errors or, if it has none, its warnings. `sources` is for rendering them."""

    diagnostics: tuple[Diagnostic, ...]
    sources: Mapping[str, str]
    rules: tuple[NamedRule, ...] = ()


def named_rules(program: Program) -> tuple[NamedRule, ...]:
    lines = {file: text.split("\n") for file, text in program.sources.items()}
    return tuple(
        NamedRule(
            identify(rule)[0],
            rule.span.place,
            rule.annotations.message or lines[rule.span.file][rule.span.line - 1].strip(),
        )
        for rule in program.rules
        if rule.head.relation in NAMED
    )


def check_policy(
    path: Path, functors: Functors, tools: ToolSchemas | None = None, data: DataSets = NO_DATA
) -> PolicyReport:
    """Raises `PolicyError` only if the file itself cannot be read.

    Given any `data`, it must hold every set that the policy reads, and each must fit.
    """
    try:
        policy = compile_policy(load_policy(path), functors, new=True)
    except ProgramError as error:
        return PolicyReport(error.diagnostics, error.sources)
    program, warnings = policy.program, list(policy.warnings)
    places = {item.data: item.span for item in program.inputs}
    for reading in policy.readings if data else ():
        if mistake := misfit([reading], data):
            warnings.append(Diagnostic(mistake, places[reading.data]))
    if tools is not None:
        warnings += misspellings(program, tools)
    return PolicyReport(in_order(warnings), program.sources, named_rules(program))
