"""A session as the JSON that `session.js` shows."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from time import time

from tidegate.audit.alike import Kinds
from tidegate.audit.edges import reduced_edges
from tidegate.audit.page.checks import call_data, check_data, evidence_data
from tidegate.audit.page.pieces import JsonObject, label, labelled, pieces
from tidegate.audit.trail import CallStep, CheckStep, MessageStep, Trail
from tidegate.audit.words import (
    ask_ending,
    ask_facts,
    check_facts,
    counted,
    inheritance,
    moment,
    review_line,
    rollout_lines,
    session_facts,
    settled_line,
)
from tidegate.provenance.graph import Message
from tidegate.text.json import to_json
from tidegate.wire.decision import Evidence, Span

# In code points. They keep the file small enough to mail and quick to open.
PAGE_TEXT = 8_000_000  # shared among the steps
MOST_TEXT, LEAST_TEXT = 50_000, 500  # of one argument, or of a message that nothing cites


def page_data(trail: Trail) -> JsonObject:
    room = max(LEAST_TEXT, min(MOST_TEXT, PAGE_TEXT // (len(trail.steps) or 1)))
    cited: dict[str, set[Span]] = defaultdict(set)
    kinds, alike = Kinds(trail), {}
    for step in trail.checks():
        reasons = step.decision.reasons
        alike[step.check.id] = [kinds.uncited(step, reason) for reason in reasons]
        for message in chain(*alike[step.check.id]):
            cited.setdefault(message.id, set())
        for item in chain(*(reason.evidence for reason in reasons)):
            cited[item.message].update(item.spans)
    steps = [
        _message(step, cited.get(step.message.id), room)
        if isinstance(step, MessageStep)
        else _ran(trail, step, room)
        if isinstance(step, CallStep)
        else _check(trail, step, alike[step.check.id], room)
        for step in trail.steps
    ]
    return {
        "id": trail.id,
        "title": label(trail.id),
        "facts": labelled(session_facts(trail)),
        "steps": steps,
        "parents": reduced_edges(trail),
    }


def _message(step: MessageStep, spans: Collection[Span] | None, room: int) -> JsonObject:
    """`spans` is None unless a decision cites it, and then it is whole."""
    message, record = step.message, step.record
    answered = record.result_of
    facts = {
        "Id": message.id,
        "Time": moment(step.time),
        "Recorded by": message.principal,
        "Agent": message.agent,
        "Entity": message.entity,
        "Inputs": _inputs(record.inputs, message.inputs),
        "Label": to_json(record.label) if record.label else "",
        "Metadata": message.metadata,
        "Inherits": inheritance(message.lineage) if message.lineage else "",
    }
    return {
        "kind": _kind(message),
        "id": message.id,
        "number": message.index + 1,
        "title": label(
            f"{message.tool or 'text'} (inherited)"
            if message.inherited
            else message.tool or message.agent
        ),
        "text": pieces(message.text, spans or (), room if spans is None else len(message.text)),
        "answers": answered and call_data(answered, room),
        "calls": [call_data(call, room) for call in record.tool_calls],
        "facts": labelled(facts),
    }


def _kind(message: Message) -> str:
    if message.tool is not None:
        return "error" if message.failed else "result"
    return "refusal" if message.refusal else message.role


def _check(trail: Trail, step: CheckStep, alike: list[list[Message]], room: int) -> JsonObject:
    """`alike` has, for each reason, the messages to show beside those that it cites."""

    def cited(item: Evidence) -> JsonObject:
        """With no `text`, the script takes the start of the message."""
        if (message := trail.message(item.message)) is None:
            return evidence_data(item)
        found = {"step": trail.places[message.id], "share": item.share}
        if item.spans:
            return found | {"text": pieces(message.text, item.spans, 0)}
        return found | evidence_data(item) | {"share": "quoted"} if item.quote else found

    decision = step.decision
    facts = {
        "Id": decision.id,
        "Time": moment(step.time),
        "Asked by": step.principal,
        **check_facts(step.check, trail.opened.entity),
        "Inputs": _inputs(step.check.inputs, step.inputs),
        "Rules": ", ".join(decision.rule_ids),
        **ask_facts(step),
        "Remembered by": ", ".join(decision.remembered),
        "Policy": decision.policy,
        "Floor": decision.floor,
        "Budgets": "; ".join(map(str, decision.charges)),
        "Data": ", ".join(map(" ".join, decision.data)),
    }
    notes = list(_notes(trail, step))
    shown: JsonObject = {
        "kind": decision.verdict,
        "id": step.check.id,
        **check_data(step.check.action, decision.reasons, cited, room),
        "notes": notes,
        "facts": labelled(facts),
    }
    for reason, messages in zip(shown["reasons"], alike, strict=True):
        reason["evidence"] += ({"step": trail.places[m.id], "alike": True} for m in messages)
    if ending := ask_ending(trail, step, time()):
        notes.insert(0, {"text": ending.line, "step": trail.places.get(ending.check)})
        shown["ending"] = ending.word
    return shown


def _notes(trail: Trail, step: CheckStep) -> Iterator[JsonObject]:
    """Each has `text`, and may have a `hue` and a `step` to link to."""
    decision, reviews = step.decision, trail.reviews_of(step)
    for each in reviews:
        yield {"text": label(review_line(each)), "hue": "allow" if each.review.grant else "deny"}
    if reviews and decision.approval:
        yield {"text": "It was approved in the ask", "step": trail.places[reviews[0].review.check]}
    transforms = ", ".join(decision.transform_ids)
    lines = (
        settled_line(trail, step),
        *rollout_lines(step),
        decision.allowed_by and f"Allowed by {decision.allowed_by}",
        transforms and f"Only with the transforms {transforms}",
    )
    yield from ({"text": label(line)} for line in lines if line)


def _ran(trail: Trail, step: CallStep, room: int) -> JsonObject:
    record = step.record
    facts = {
        "Id": record.id,
        "Time": moment(step.time),
        "Recorded by": step.principal,
        "Check": record.check or "",
    }
    note = "It ran without an allow, and counts toward the session's limits"
    return {
        "kind": "ran",
        "id": record.id,
        "call": call_data(record.call, room),
        "reasons": [],
        "notes": [{"text": note, "step": trail.places.get(record.check or "")}],
        "facts": labelled(facts),
    }


def _inputs(given: tuple[str, ...] | None, resolved: Sequence[int]) -> str:
    if given is None and resolved:
        return "everything recorded before it"
    return counted(len(resolved), "message") if resolved else "none"
