"""`tidegate policy check|test|eval`: write policies with no server."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import replace

from tidegate.audit.words import counted
from tidegate.authoring import cases
from tidegate.authoring.checking import NamedRule, check_policy
from tidegate.authoring.running import CaseReport, data_of, decide, find_case_files, run_file
from tidegate.authoring.spelling import read_tools
from tidegate.cli.data import given_data
from tidegate.cli.options import DataOption, JsonOption
from tidegate.cli.output import print_error, print_json, print_lines, print_result, table
from tidegate.client.loading import load_policy
from tidegate.errors import InvalidRequest
from tidegate.text.json import scrub
from tidegate.text.terminal import printable
from tidegate.worker.settings import load_functors

app = typer.Typer()

FunctorsOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="MODULE:ATTRIBUTE",
        envvar="TIDEGATE_FUNCTORS",
        help="The operator's functors, as the workers have them.",
    ),
]
RulesOption = Annotated[
    bool, typer.Option("--rules", envvar="TIDEGATE_RULES", help="List each rule's id and place.")
]


@app.command()
def check(
    policies: Annotated[list[Path], typer.Argument(help="Policy files.")],
    tools: Annotated[
        Path | None,
        typer.Option(
            envvar="TIDEGATE_TOOLS",
            help="The tools' schemas (JSON), to find misspelt tool and argument names.",
        ),
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", envvar="TIDEGATE_STRICT", help="Fail on a warning too.")
    ] = False,
    rules: RulesOption = False,
    data: DataOption = None,
    functors: FunctorsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Report every error and warning in a policy."""
    schemas, registered = read_tools(tools) if tools else None, load_functors(functors or ())
    sets, failed = given_data(data), False
    for path in policies:
        found = check_policy(path, registered, schemas, sets)
        errors = sum(item.severity == "error" for item in found.diagnostics)
        warnings = len(found.diagnostics) - errors
        failed |= bool(errors or (strict and warnings))
        if as_json:
            listed = {"rules": found.rules} if rules else {}
            print_json({"file": str(path), "diagnostics": found.diagnostics, **listed})
            continue
        for item in found.diagnostics:
            print(item.render(found.sources), end="\n\n", file=sys.stderr)
        counts = f"{counted(errors, 'error')}, {counted(warnings, 'warning')}"
        print(printable(f"{path}: {counts if found.diagnostics else 'ok'}"))
        if rules and found.rules:
            print_lines(rule_table(found.rules))
    raise typer.Exit(int(failed))


@app.command()
def test(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(help=f"NAME{cases.SUFFIX} files, policies or folders. [default: .]"),
    ] = None,
    strict: Annotated[
        bool,
        typer.Option("--strict", envvar="TIDEGATE_STRICT", help="Fail if a rule is not covered."),
    ] = False,
    functors: FunctorsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a policy's cases, and say which rules they never reach."""
    registered = load_functors(functors or ())
    reports = [run_file(path, registered) for path in find_case_files(paths or [Path()])]
    for report in reports:
        print_result(as_json, report, _report_lines(report))
    if not reports or not all(report.results for report in reports):
        empty = next((report.file for report in reports if not report.results), "")
        where = f"{empty} holds no [[case]]" if empty else f"found no *{cases.SUFFIX} file"
        print_error(f"no cases: {where}")
        raise typer.Exit(1)
    failures = any(result.failure for report in reports for result in report.results)
    raise typer.Exit(int(failures or (strict and any(report.uncovered for report in reports))))


@app.command("eval")
def evaluate(
    policy: Annotated[Path, typer.Argument(help="The policy file.")],
    tool: Annotated[str | None, typer.Argument(help="The tool that is called.")] = None,
    args: Annotated[str, typer.Argument(help="Its arguments, as JSON.")] = "{}",
    given: Annotated[
        Path | None,
        typer.Option(
            envvar="TIDEGATE_GIVEN",
            help="A TOML file with the keys of one case: history, earlier calls, an action.",
        ),
    ] = None,
    role: Annotated[
        list[str] | None, typer.Option(envvar="TIDEGATE_ROLE", help="A role of the caller.")
    ] = None,
    data: DataOption = None,
    functors: FunctorsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Decide one action, and explain the verdict."""
    if tool is None and given is None:
        raise InvalidRequest("name a tool to call, or pass --given with an action in it")
    scenario = cases.read(given, cases.Scenario) if given else cases.Scenario()
    scenario = replace(scenario, roles=(*scenario.roles, *map(scrub, role or ())))
    if tool is not None:
        call = cases.CaseCall(scrub(tool), scrub(args))
        scenario = replace(scenario, call=call, request=None, message=None)
    sets = {**data_of(scenario.data, given.parent if given else Path()), **given_data(data)}
    decision = decide(load_policy(policy), scenario, load_functors(functors or ()), sets)
    print_result(as_json, decision, decision.explain().split("\n"))
    raise typer.Exit(0 if decision.authorized else 1)


def rule_table(rules: Iterable[NamedRule]) -> Iterator[str]:
    return table(("ID", "PLACE", "RULE"), ((rule.id, rule.place, rule.says) for rule in rules))


def _report_lines(report: CaseReport) -> Iterator[str]:
    failed = [result for result in report.results if result.failure]
    yield (
        f"{report.file}: {len(report.results) - len(failed)} passed, {len(failed)} failed, "
        f"{report.rules - len(report.uncovered)} of {counted(report.rules, 'rule')} covered"
    )
    for result in failed:
        yield f"  FAILED {result.name}: {result.failure}"
        yield from (f"  {line}" for line in result.decision.explain().split("\n")[1:])
    yield from (f"  not covered: {place}" for place in report.uncovered)
