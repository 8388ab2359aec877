"""A recorded decision as a case for `policy test`, with the policy that made it."""

import re
import tempfile
from collections.abc import Iterator, Mapping
from decimal import Decimal
from pathlib import Path

import msgspec
from msgspec.structs import replace

from tidegate.audit import calls
from tidegate.audit.replay import PolicyWithMetadata
from tidegate.audit.trail import CallStep, CheckStep, MessageStep, Trail, TrailStep
from tidegate.authoring import cases
from tidegate.authoring.running import run_file
from tidegate.client.loading import LIBRARY_PREFIX
from tidegate.engine.approvals import SPENT
from tidegate.engine.datasets import NO_DATA, DataSet
from tidegate.engine.policy import Functors
from tidegate.errors import InvalidRequest
from tidegate.provenance.lineage import Lineage
from tidegate.wire.actions import ToolCall
from tidegate.wire.budgets import FLOOR, Charge
from tidegate.wire.decision import Origin
from tidegate.wire.policies import PolicySource

# A session chooses its files' names, and must not choose where or as what they are written.
_is_plain_path = re.compile(r"(\w[\w .-]*/)*\w[\w .-]*\.dl").fullmatch

Files = dict[str, str]  # text by relative path


def case_files(
    trail: Trail,
    step: CheckStep,
    tenant: str,
    published: Mapping[str, PolicyWithMetadata],
    functors: Functors,
    versions: Mapping[str, DataSet] = NO_DATA,
) -> Files:
    """Files on which `policy test` passes: it is run on them before they are handed over.

    A case tests one policy, so it is the session's own if that alone gives the answer, and
    otherwise the floor.
    """
    rows = {name: _json_lines(versions[version]) for name, version in step.decision.data}
    data: cases.CaseData = {name: f"{name}.jsonl" if text else [] for name, text in rows.items()}
    scenario = replace(_case(trail, step, tenant), data=data)
    for origin, (source, metadata) in _candidate_policies(trail, step, published):
        case = _expecting(replace(scenario, metadata=metadata), step, origin)
        if case is None:
            continue
        tries = [case]
        if step.decision.charges and not step.decision.authorized:  # it may have been granted
            tries.append(replace(case, expect="ask", reason=""))
        for each in tries:
            files = _files(source, each) | {f"{n}.jsonl": text for n, text in rows.items() if text}
            if _passes(files, functors):
                return files
    if _has_digests(trail, step):
        raise InvalidRequest(
            "no policy gives this answer on the log, which holds only digests of the secrets "
            "that were decided on: write the case by hand, with made-up secrets"
        )
    raise InvalidRequest(
        "no policy gives this answer by itself, and a case holds neither labels nor the guard: "
        "use `tidegate replay` to try policies on this session"
    )


def write_files(folder: Path, files: Files) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


def _has_digests(trail: Trail, step: CheckStep) -> bool:
    steps = trail.steps[: trail.places[step.check.id] + 1]
    return any((s.check if isinstance(s, CheckStep) else s.record).sealed for s in steps)


def _candidate_policies(
    trail: Trail, step: CheckStep, published: Mapping[str, PolicyWithMetadata]
) -> Iterator[tuple[Origin, PolicyWithMetadata]]:
    opened, decision = trail.opened, step.decision
    if opened.policy is not None:
        yield "policy", (opened.policy, opened.policy_metadata)
    elif decision.policy:
        source, metadata = published[decision.policy]
        yield "policy", (source, metadata + opened.policy_metadata)
    if decision.floor:
        yield "floor", published[decision.floor]


def _expecting(case: cases.Case, step: CheckStep, origin: Origin) -> cases.Case | None:
    """The case with what this policy must say, or None if the refusal was not its doing."""
    decision = step.decision
    if origin == "floor":
        case = replace(case, action_metadata=())  # the floor is not shown it
    if charges := [each for each in decision.charges if (each.owner == FLOOR) == (origin == FLOOR)]:
        case = replace(case, spent=tuple(s for each in charges for s in _spent(each, step.time)))
    # A case holds no reviews, so it expects what the policy itself said.
    if decision.approval or decision.reasons == (SPENT,):
        return replace(case, expect="ask")
    if decision.verdict == "allow":
        grants_transforms = origin == "floor" or not decision.floor
        if decision.transform_ids and not grants_transforms:
            return None
        return replace(case, transforms=decision.transform_ids if grants_transforms else None)
    reasons = [reason for reason in decision.reasons if reason.origin != "approval"]
    kind = "block" if any(reason.kind == "block" for reason in reasons) else "ask"
    for reason in reasons:
        if reason.kind == kind and reason.origin in (origin, "arguments", "engine"):
            return replace(case, expect="deny" if kind == "block" else "ask", reason=reason.text)
    return None


def _case(trail: Trail, step: CheckStep, tenant: str) -> cases.Case:
    """A case with the action, history and earlier calls that this check saw."""
    check = step.check
    earlier = trail.steps[: trail.places[check.id]]
    digests = ", with digests in place of its secrets" if _has_digests(trail, step) else ""
    return cases.Case(
        name=f"{calls.title(check.action)} as decided in {step.decision.id}{digests}",
        expect=step.decision.verdict,
        **cases.action_fields(check.action),
        inputs=_ids(trail, step)
        if (check.after or check.extends) and check.inputs is not None
        else check.inputs,
        tenant=tenant,
        principal=step.principal,
        roles=step.roles,
        entity=check.entity or trail.opened.entity,
        now=step.time,
        action_metadata=check.metadata,
        history=tuple(
            _message(trail, each, step)
            for each in earlier
            if isinstance(each, MessageStep) and not each.message.inherited
        ),
        prior_calls=tuple(_prior_calls(trail, earlier)),
    )


def _spent(charge: Charge, now: float) -> Iterator[cases.Spent]:
    """What a decision read: for each window, the part that had just left the next shorter one."""
    inside, age = Decimal(0), 0.0
    for limit in sorted(charge.limits, key=lambda each: each.seconds or float("inf")):
        if more := Decimal(limit.spent) - inside:
            yield cases.Spent(charge.name, charge.key, more, now - age)
        inside, age = Decimal(limit.spent), limit.seconds + 0.001


def _prior_calls(trail: Trail, earlier: list[TrailStep]) -> Iterator[cases.Prior]:
    for step in earlier:
        if isinstance(step, CallStep):
            call = step.record.call
            yield cases.Prior(call.name, call.args, step.time, recorded=True)
        elif isinstance(step, CheckStep) and step.decision.authorized:
            settled = trail.settled.get(step.check.id)
            ran = settled is None or settled.ran or settled.steps > len(earlier)
            if isinstance(action := step.check.action, ToolCall):
                yield cases.Prior(action.name, action.args, step.time, ran=ran)


def _ids(trail: Trail, step: MessageStep | CheckStep) -> tuple[str, ...]:
    """Its inputs, with those that it has from a header, which a case does not hold."""
    inputs = (trail.graph.messages[index] for index in step.inputs)
    return tuple(each.id for each in inputs if not each.inherited)


def _message(trail: Trail, step: MessageStep, asked: CheckStep) -> cases.CaseMessage:
    message, inputs = step.message, step.record.inputs
    if message.refusal and inputs is None and not message.inputs:
        inputs = ()  # with its call gone, it would read as computed from everything
    elif step.record.extends or (
        step.record.after and (inputs is not None or message.role != step.record.role)
    ):
        inputs = _ids(trail, step)
    lineage = message.lineage
    return cases.CaseMessage(
        text=message.text,
        id=message.id,
        role=step.record.role if message.role == step.record.role else "agent",
        result_of=message.tool,
        args=message.args or {},
        error=message.failed and message.tool is not None,
        inputs=inputs,
        tool_calls=tuple(cases.CaseCall(call.name, call.args) for call in step.record.tool_calls),
        agent=message.agent,
        entity=message.entity,
        principal=None if message.principal == asked.principal else message.principal,
        metadata=message.metadata,
        origins=() if lineage is None else (_origin(lineage),),
    )


def _origin(lineage: Lineage) -> cases.CaseOrigin:
    results, errors = (tuple(sorted(tools)) for tools in (lineage.results, lineage.errors))
    return cases.CaseOrigin(results, errors, lineage.unattributed)


def _files(source: PolicySource, case: cases.Case) -> Files:
    files = {
        key: text for key, text in source.includes.items() if not key.startswith(LIBRARY_PREFIX)
    }
    for path in files:
        if not _is_plain_path(path):
            raise InvalidRequest(
                f"the policy includes {path!r}, which is not a plain .dl file's path"
            )
    name = source.name if _is_plain_path(source.name) and "/" not in source.name else "policy.dl"
    text = cases.dump(cases.CaseFile(cases=(case,)))
    return files | {name: source.text, name.removesuffix(".dl") + cases.SUFFIX: text}


def _json_lines(data: DataSet) -> str:
    lines = b"".join(data.chunks or ())
    if data.columns:
        rows = msgspec.json.Decoder().decode_lines(lines)
        records = [dict(zip(data.columns, row, strict=True)) for row in rows]
        lines = msgspec.json.Encoder().encode_lines(records)
    return lines.decode()


def _passes(files: Files, functors: Functors) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder), files)
        (name,) = (name for name in files if name.endswith(cases.SUFFIX))
        (result,) = run_file(Path(folder, name), functors).results
    return not result.failure
