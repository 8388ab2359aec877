"""Run cases through the same engine that serves sessions, and see which rules they reach."""

from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from tidegate.authoring import cases
from tidegate.authoring.cases import (
    Case,
    CaseCall,
    CaseFile,
    CaseMessage,
    Prior,
    Scenario,
    Spent,
    json_text,
)
from tidegate.client.datarows import load_data
from tidegate.client.loading import LIBRARY_PREFIX, load_policy
from tidegate.datalog.parse.terms import seconds_in
from tidegate.engine.budgets import Ledgers, key_as_charged, owner_of
from tidegate.engine.datasets import NO_DATA, DataSets, misfit
from tidegate.engine.history import FLOW_VIOLATION, TARGET_ORIGIN, Caller, Findings, History, Query
from tidegate.engine.ledger import MAX_AMOUNT
from tidegate.engine.policy import Functors, compile_policy
from tidegate.engine.protection import Protection
from tidegate.engine.session import SessionState
from tidegate.engine.tenant import Tenant
from tidegate.errors import InvalidRequest
from tidegate.text.json import parse_arguments
from tidegate.wire.actions import ToolCall
from tidegate.wire.decision import Decision
from tidegate.wire.log import Event
from tidegate.wire.operations import Check, Open, Record, Settle
from tidegate.wire.policies import PolicySource
from tidegate.wire.terms import describe, duration

SETUP = "(setup)"  # the file that a case file's `setup` seems to come from


class CaseResult(Struct, frozen=True):
    """One case's outcome. `failure` is empty if it passed."""

    name: str
    failure: str
    decision: Decision


class CaseReport(Struct, frozen=True):
    """One case file's results. `uncovered` holds the `file:line` of each rule that never held."""

    file: str
    results: tuple[CaseResult, ...]
    rules: int
    uncovered: tuple[str, ...]


class _Given(Protection):
    """Stands in for the labels or the guard, with the rows that a case gives."""

    def __init__(self, relation: str, findings: Findings) -> None:
        self.relation, self._findings = relation, findings

    def inspect(self, check: Check, query: Query) -> Findings:
        return self._findings


def find_case_files(paths: Iterable[Path]) -> list[Path]:
    """The case files that these folders hold, these policies have, and these files are."""
    found: list[Path] = []
    for path in paths:
        if path.is_dir():
            found += sorted(_case_files_below(path))
        else:
            found.append(path.with_suffix(cases.SUFFIX) if path.suffix == ".dl" else path)
    return list(dict.fromkeys(found))


def run_file(path: Path, functors: Functors) -> CaseReport:
    """Run each case of a file in a session of its own."""
    file = cases.read(path, CaseFile)
    source = _source_of(file, path)
    policy = compile_policy(source, functors, new=True)
    shared, results = data_of(file.data, path.parent), []
    covered: set[str] = set()
    for own in file.cases:
        case = replace(
            own, history=file.history + own.history, metadata=file.metadata + own.metadata
        )
        try:
            data = {**shared, **data_of(case.data, path.parent)}
            session = _replay(source, case, functors, data)
            # Coverage comes first, because an allowed call joins the history.
            if query := _query(session.history, case):
                covered |= policy.coverage(session.history, case.metadata, query, data)
            decision = _check(session, case)
        except InvalidRequest as error:
            raise InvalidRequest(f"{path}: case {case.name!r}: {error}") from None
        results.append(CaseResult(case.name, _failure(case, decision), decision))
    rules = [place for place in policy.rules if not place.startswith((LIBRARY_PREFIX, SETUP))]
    uncovered = tuple(place for place in rules if place not in covered)
    return CaseReport(str(path), tuple(results), len(rules), uncovered)


def decide(
    source: PolicySource, scenario: Scenario, functors: Functors, data: DataSets = NO_DATA
) -> Decision:
    """What the policy says of one scenario."""
    return _check(_replay(source, scenario, functors, data), scenario)


def data_of(given: cases.CaseData, folder: Path) -> DataSets:
    return {
        name: load_data(name, folder / rows if isinstance(rows, str) else rows)
        for name, rows in given.items()
    }


def _case_files_below(folder: Path) -> Iterable[Path]:
    # A virtual environment holds the library's cases, which would pass in place of the user's.
    for entry in folder.iterdir():
        if entry.name.endswith(cases.SUFFIX):
            yield entry
        elif entry.is_dir() and not (
            entry.is_symlink() or entry.name.startswith(".") or (entry / "pyvenv.cfg").exists()
        ):
            yield from _case_files_below(entry)


def _source_of(file: CaseFile, path: Path) -> PolicySource:
    stem = path.name.removesuffix(".toml").removesuffix(".cases")
    source = load_policy(path.parent / (file.policy or f"{stem}.dl"))
    if not file.setup:
        return source
    text = f'{source.text}\n#include "{SETUP}"'
    return load_policy(PolicySource(text, source.name, source.includes | {SETUP: file.setup}))


def _caller(scenario: Scenario) -> Caller:
    return Caller(scenario.tenant, scenario.principal, scenario.roles)


def _findings(scenario: Scenario) -> dict[str, Findings]:
    given = {FLOW_VIOLATION: scenario.flow_violations, TARGET_ORIGIN: scenario.target_origins}
    return {name: Findings(rows=rows) for name, rows in given.items() if rows is not None}


def _replay(
    source: PolicySource, scenario: Scenario, functors: Functors, data: DataSets
) -> SessionState:
    """A session that has seen the scenario's history and allowed its earlier calls."""
    # The policy would deny every action, and so pass each case that expects that.
    if mistake := misfit(compile_policy(source, functors).readings, data):
        raise InvalidRequest(f"{mistake}. A case gives sets as `data`, and `policy eval` by --data")
    session = SessionState(Tenant(scenario.tenant, functors=functors, data=data), "case")
    caller = _caller(scenario)
    others = tuple(m.principal for m in scenario.history if m.principal is not None)
    session.apply(Open("(open)", source, None, scenario.metadata, "", others), caller, 0.0)
    for n, message in enumerate(scenario.history, 1):
        if message.id in session.history.graph.index_of:
            raise InvalidRequest(f"two messages have the id {message.id!r}")
        who = caller if message.principal is None else Caller(caller.tenant, message.principal)
        session.apply(_record(message, f"#{n}"), who, 0.0)
    calls = [(scenario.now if c.time is None else c.time, c) for c in scenario.prior_calls]
    spent = list(scenario.spent or ())
    for n, (time, call) in enumerate(sorted(calls, key=lambda pair: pair[0])):
        if time > scenario.now:
            raise InvalidRequest("a prior call's `time` is later than `now`")
        check = Check(f"(call {n})", ToolCall(call.tool, json_text(call.args)))
        if call.ran and not call.recorded and scenario.spent is None:
            spent += _charged(session, source, scenario, call, time)
        session.restore(Event(check, caller.principal, caller.roles, time, Decision("", "allow")))
        if not call.ran:
            session.apply(Settle(f"(settle {n})", check.id, ran=False), caller, time)
    _refuse_unknown_budgets(session, source, scenario)
    session.tenant.ledgers = _ledgers(spent, scenario)
    session.decider.protections += (_Given(*each) for each in _findings(scenario).items())
    return session


def _charged(
    session: SessionState, source: PolicySource, scenario: Scenario, call: Prior, time: float
) -> list[Spent]:
    """What the policy charges to shared budgets for a prior call."""
    policy = compile_policy(source, session.tenant.functors)
    then = Scenario(call=CaseCall(call.tool, call.args), entity=scenario.entity, now=time)
    if not (policy.charges and (query := _query(session.history, then))):
        return []
    query.caller, query.findings = _caller(scenario), _findings(scenario)
    monitor = policy.bind(session.history, scenario.metadata, "policy", session.tenant.data)
    answer = monitor.evaluate(query)
    return [Spent(each.name, each.key, Decimal(each.amount), time) for each in answer.charges]


def _refuse_unknown_budgets(
    session: SessionState, source: PolicySource, scenario: Scenario
) -> None:
    """A misspelt name in `spent` would leave the budget empty, and a case could pass on that."""
    if not (scenario.spent and (query := _query(session.history, scenario))):
        return
    policy = compile_policy(source, session.tenant.functors)
    names = policy.budget_names(session.history, scenario.metadata, query, session.tenant.data)
    for each in scenario.spent:
        if names is not None and each.budget not in names:
            stated = ", ".join(map(repr, sorted(names))) or "none"
            raise InvalidRequest(f"`spent` names {each.budget!r}, but the budgets are: {stated}")


def _ledgers(spent: list[Spent], scenario: Scenario) -> Ledgers:
    ledgers, owner = Ledgers(), owner_of(None, scenario.principal)
    timed = ((scenario.now if each.time is None else each.time, each) for each in spent)
    for time, each in sorted(timed, key=lambda pair: pair[0]):
        if not (each.amount.is_finite() and 0 <= each.amount < MAX_AMOUNT and time <= scenario.now):
            raise InvalidRequest("`spent` takes an amount of zero or more, at `now` or earlier")
        key = key_as_charged(each.budget, each.key)
        ledgers.of[owner, each.budget, key].add("", f"{each.amount:f}", time)
    return ledgers


def _record(message: CaseMessage, unnamed: str) -> Record:
    if message.args and message.result_of is None:
        raise InvalidRequest("a message has `args` but no `result_of`")
    call = message.result_of
    return Record(
        message.id or unnamed,
        json_text(message.text),
        message.role,
        message.inputs,
        None if call is None else ToolCall(call, json_text(message.args)),
        message.error,
        tuple(call.action() for call in message.tool_calls),
        message.agent,
        message.entity,
        json_text(message.metadata),
        origins=tuple(
            each if isinstance(each, str) else each.written() for each in message.origins
        ),
    )


def _check(session: SessionState, scenario: Scenario) -> Decision:
    action, inputs = scenario.action(), scenario.inputs
    check = Check("check", action, inputs, scenario.entity, scenario.action_metadata)
    decision, _ = session.apply(check, _caller(scenario), scenario.now)
    assert isinstance(decision, Decision)
    return decision


def _query(history: History, case: Scenario) -> Query | None:
    """What the policy will be asked, or None if the check is refused before it gets that far."""
    action = case.action()
    try:
        arguments = parse_arguments(action.args) if isinstance(action, ToolCall) else {}
        inputs = history.graph.resolve(case.inputs)
    except (ValueError, KeyError):
        return None
    ancestry, caller = history.graph.ancestry(inputs), _caller(case)
    query = Query(action, arguments, inputs, ancestry, caller, case.now, case.entity)
    return replace(query, metadata=case.action_metadata, findings=_findings(case))


def _failure(case: Case, decision: Decision) -> str:
    """How the decision differs from what the case expects, or ""."""
    if decision.verdict != case.expect:
        return f"expected {case.expect}, got {decision.verdict}"
    if case.reason and not any(case.reason in text for text in decision.denial_reasons):
        return f"no reason holds {case.reason!r}"
    if case.rule and case.rule not in decision.rule_ids:
        return f"expected the rule {case.rule}, got {', '.join(decision.rule_ids)}"
    if case.transforms is not None and set(case.transforms) != set(decision.transform_ids):
        return (
            f"expected the transforms {list(case.transforms)}, got {list(decision.transform_ids)}"
        )
    return _other_terms(case, decision)


def _other_terms(case: Case, decision: Decision) -> str:
    needs = {"": case.approvers} if isinstance(case.approvers, int) else case.approvers
    if decision.verdict != "ask":
        return "only an ask has `approvers` and `expires`" if needs or case.expires else ""
    if needs is not None and needs != decision.needs:
        return f"expected {describe(needs)}, got {describe(decision.needs)}"
    waits = round(decision.expires - case.now, 3)
    try:
        same = not case.expires or seconds_in(case.expires) == waits
    except ValueError as error:
        return f"`expires` must be {error}"
    return "" if same else f"expected it to expire in {case.expires}, got {duration(waits)}"
