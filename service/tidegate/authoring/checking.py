"""Everything that can be said about a policy without running it."""

from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from tidegate.authoring.spelling import ToolSchemas, misspellings
from tidegate.client.loading import load_policy
from tidegate.datalog import Diagnostic, ProgramError
from tidegate.datalog.diagnostics import in_order
from tidegate.engine.datasets import NO_DATA, DataSets, misfit
from tidegate.engine.policy import Functors, compile_policy


class PolicyReport(Struct, frozen=True):
    """A policy's errors or, if it has none, its warnings. `sources` is for rendering them."""

    diagnostics: tuple[Diagnostic, ...]
    sources: Mapping[str, str]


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
    return PolicyReport(in_order(warnings), program.sources)
