"""What the page shows, as JSON. Offsets are settled here, since JavaScript's are not code points.

Long text is a list of pieces: a string, `{"mark": string}` for evidence, or the length of a gap.
In any string, what lies between two NULs names characters that a reader could not see.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

from tidegate.audit import calls
from tidegate.audit.edges import reduced_edges
from tidegate.audit.excerpts import excerpt
from tidegate.audit.trail import CallStep, CheckStep, MessageStep, Trail
from tidegate.audit.words import (
    ask_facts,
    counted,
    inheritance,
    moment,
    review_line,
    rollout_lines,
    session_facts,
    settled_line,
    source,
)
from tidegate.provenance.graph import Message
from tidegate.text.hidden import untagged
from tidegate.text.json import to_json
from tidegate.text.terminal import is_visible
from tidegate.wire.actions import Action
from tidegate.wire.decision import Evidence, Reason, Span

# All in code points. They keep the file small enough to mail and quick to open.
PAGE_TEXT = 8_000_000  # shared among the steps
MOST_TEXT, LEAST_TEXT = 50_000, 500  # of one message or argument
EVIDENCE_CONTEXT = 110  # about two lines on each side
MOST_EVIDENCE = 1_000  # of one span; the rest of it becomes a gap
MOST_LABEL = 1_000  # of a name or a reason

_UNUSUAL = re.compile(r"[^\t\n -~]+")

JsonObject = dict[str, Any]


def page_data(trail: Trail) -> JsonObject:
    room = max(LEAST_TEXT, min(MOST_TEXT, PAGE_TEXT // (len(trail.steps) or 1)))
    spans: dict[str, set[Span]] = defaultdict(set)
    for step in trail.checks():
        for reason in step.decision.reasons:
            for item in reason.evidence:
                spans[item.message].update(item.spans)
    steps = [
        _message(step, spans.get(step.message.id, ()), room)
        if isinstance(step, MessageStep)
        else _ran(step, room)
        if isinstance(step, CallStep)
        else _check(trail, step, room)
        for step in trail.steps
    ]
    return {
        "id": _label(trail.id),
        "facts": _facts(session_facts(trail)),
        "steps": steps,
        "parents": reduced_edges(trail),
    }


def _message(step: MessageStep, spans: Iterable[Span], room: int) -> JsonObject:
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
        "title": _label(
            f"{message.tool or 'text'} (inherited)"
            if message.inherited
            else message.tool or message.agent
        ),
        "text": _pieces(message.text, spans, EVIDENCE_CONTEXT, room),
        "answers": answered and _call(answered, room),
        "calls": [_call(call, room) for call in record.tool_calls],
        "facts": _facts(facts),
    }


def _kind(message: Message) -> str:
    if message.tool is not None:
        return "error" if message.failed else "result"
    return "refusal" if message.refusal else message.role


def _check(trail: Trail, step: CheckStep, room: int) -> JsonObject:
    decision = step.decision
    facts = {
        "Id": decision.id,
        "Time": moment(step.time),
        "Asked by": step.principal,
        "Inputs": _inputs(step.check.inputs, step.inputs),
        "Rules": ", ".join(decision.rule_ids),
        **ask_facts(step),
        "Remembered by": ", ".join(decision.remembered),
        "Policy": decision.policy,
        "Floor": decision.floor,
        "Budgets": "; ".join(map(str, decision.charges)),
        "Data": ", ".join(map(" ".join, decision.data)),
    }
    outcomes = settled_line(trail, step), *rollout_lines(step)
    quoted = {
        message.text[span.start : span.end]
        for reason in decision.reasons
        for item in reason.evidence
        if (message := trail.message(item.message))
        for span in item.spans
    }
    return {
        "kind": decision.verdict,
        "id": step.check.id,
        "call": _call(step.check.action, room, quoted),
        "reasons": [_reason(trail, step.check.action, reason) for reason in decision.reasons],
        "allowedBy": _label(decision.allowed_by),
        "transforms": _label(", ".join(decision.transform_ids)),
        "reviews": [
            {"grant": each.review.grant, "text": _label(review_line(each))}
            for each in trail.reviews_of(step)
        ],
        "outcome": _label(". ".join(filter(None, outcomes))),
        "facts": _facts(facts),
    }


def _ran(step: CallStep, room: int) -> JsonObject:
    facts = {"Time": moment(step.time), "Recorded by": step.principal, "Check": step.record.check}
    return {
        "kind": "ran",
        "id": step.record.id,
        "call": _call(step.record.call, room),
        "reasons": [],
        "reviews": [],
        "outcome": "It ran without an allow, and counts toward the session's limits",
        "facts": _facts({name: value or "" for name, value in facts.items()}),
    }


def _call(action: Action, room: int, quoted: Iterable[str] = ()) -> JsonObject:
    shown = []
    for name, value in calls.fields(action):
        found = [Span(at, at + len(text)) for text in quoted if (at := value.find(text)) >= 0]
        shown.append([_label(name), _pieces(value, found, EVIDENCE_CONTEXT, room)])
    return {
        "title": _label(calls.title(action)),
        "fields": shown,
        "lookAlikes": _label(", ".join(calls.look_alikes(action))),
    }


def _reason(trail: Trail, action: Action, reason: Reason) -> JsonObject:
    value = calls.spanned(action, reason)
    return {
        "text": _label(reason.text),
        "question": _label(reason.question),
        "inCall": value and _pieces(value, reason.spans, EVIDENCE_CONTEXT, 0),
        "source": _label(source(reason)),
        "suggestion": _label(reason.suggestion),
        "evidence": [
            _evidence(trail, item, message)
            for item in reason.evidence
            if (message := trail.message(item.message))
        ],
    }


def _evidence(trail: Trail, item: Evidence, message: Message) -> JsonObject:
    head = 0 if item.spans else 2 * EVIDENCE_CONTEXT
    return {
        "step": trail.places[message.id],
        "text": _pieces(message.text, item.spans, EVIDENCE_CONTEXT, head),
    }


def _inputs(given: tuple[str, ...] | None, resolved: Sequence[int]) -> str:
    if given is None and resolved:
        return "everything recorded before it"
    return counted(len(resolved), "message") if resolved else "none"


def _facts(facts: dict[str, str]) -> list[tuple[str, str]]:
    return [(name, _label(value)) for name, value in facts.items() if value]


def _pieces(text: str, spans: Iterable[Span], context: int, head: int) -> list[Any]:
    """The start of a text and its evidence, as the module's docstring describes."""
    if not spans and len(text) <= head:
        return [_shown(text)]
    pieces: list[Any] = []
    most = max(head, MOST_EVIDENCE)
    for piece in excerpt(text, spans, context, head):
        if isinstance(piece, int):
            pieces.append(piece)
            continue
        part, marked = piece
        if marked:
            pieces.append({"mark": _shown(part[:most])})
            pieces += [len(part) - most] if len(part) > most else []
        else:
            pieces.append(_shown(part))
    return pieces


def _label(text: str) -> str:
    if len(text) <= MOST_LABEL:
        return _shown(text)
    return f"{_shown(text[:MOST_LABEL])}\0{len(text) - MOST_LABEL:,} more characters\0"


def _shown(text: str) -> str:
    """The text with its invisible characters named, each run between two NULs."""
    if is_visible(text):
        return text
    return _UNUSUAL.sub(_name_hidden, text.replace("\r\n", "\n"))


def _name_hidden(found: re.Match[str]) -> str:
    if is_visible(found[0]):
        return found[0]
    parts = []
    for (visible, tags), run in groupby(found[0], lambda c: (is_visible(c), bool(untagged(c)))):
        if visible:
            parts.append("".join(run))
        elif tags:
            parts.append(f"\0hidden: {untagged(''.join(run))}\0")
        else:
            parts.append(f"\0{' '.join(f'U+{ord(c):04X}' for c in run)}\0")
    return "".join(parts)
