"""Sessions, decisions and asks as lines for a terminal.

Recorded text is quoted and stays on one line, so it cannot pass for a line or a mark of ours.
Callers print each line through `printable`.
"""

import shlex
from collections.abc import Callable, Iterable, Iterator
from time import time

from tidegate.audit import calls
from tidegate.audit.alike import Kinds
from tidegate.audit.calls import quoted
from tidegate.audit.edges import path_to, reduced_edges
from tidegate.audit.excerpts import Piece, excerpt, in_setting
from tidegate.audit.trail import CallStep, CheckStep, MessageStep, Trail, TrailStep
from tidegate.audit.words import (
    ask_ending,
    ask_facts,
    check_facts,
    counted,
    moment,
    others_line,
    review_line,
    rollout_lines,
    session_facts,
    settled_line,
    source,
    waiting_facts,
)
from tidegate.provenance.graph import Message
from tidegate.wire.actions import Action
from tidegate.wire.admin import Ask
from tidegate.wire.decision import Decision, Evidence, Reason
from tidegate.wire.operations import Check

PREVIEW = 72  # code points of a message or a call in a session's listing
EVIDENCE_CONTEXT = 60  # code points on each side of a span
LISTED_INPUTS = 6  # the rest are counted
PATH_ENDS = 3  # a long path shows this many messages at each end


def session_lines(trail: Trail, full: bool) -> Iterator[str]:
    """A whole session. Unless `full`, long messages and calls are cut short."""
    yield f"session {shlex.quote(trail.id)}"
    yield from _facts(session_facts(trail))
    yield ""
    edges = reduced_edges(trail)
    width = len(str(len(trail.graph.messages))) + 1
    indent = " " * (width + 2)
    for step, parents in zip(trail.steps, edges, strict=True):
        inputs = _inputs(trail, step, parents)
        if isinstance(step, MessageStep):
            message = step.message
            number = f"#{message.index + 1}".rjust(width)
            yield f"{number}  {_about(message)}{inputs}: {_preview(message.text, full)}"
            for call in step.record.tool_calls:
                yield f"{indent}  calls {call_line(call, full)}"
            continue
        if isinstance(step, CallStep):
            yield f"{indent}RAN WITHOUT AN ALLOW{inputs}: {call_line(step.record.call, full)}"
            continue
        decision = step.decision
        yield f"{indent}{decision.verdict.upper()}{inputs}: {call_line(step.check.action, full)}"
        yield from (f"{indent}  {text}" for text in decision.denial_reasons)
        questions = dict.fromkeys(reason.question for reason in decision.reasons)
        yield from (f"{indent}  decide: {question}" for question in questions if question)
        outcomes = *map(review_line, trail.reviews_of(step)), settled_line(trail, step)
        yield from (f"{indent}  {line}" for line in (*outcomes, *rollout_lines(step)) if line)
        if decision.rule_ids:
            yield f"{indent}  by {', '.join(decision.rule_ids)}"
        yield f"{indent}  id {shlex.quote(decision.id)}"


def decision_lines(trail: Trail, step: CheckStep) -> Iterator[str]:
    """One decision, with the path from each piece of evidence to the call."""
    decision = step.decision
    reviews = enumerate(trail.reviews_of(step), 1)
    edges = reduced_edges(trail)

    kinds = Kinds(trail)

    def evidence_lines(reason: Reason) -> Iterator[str]:
        for item in reason.evidence:
            message = trail.message(item.message)
            yield from (
                message_lines("evidence in", message, item) if message else _quote_lines(item)
            )
        for message in kinds.uncited(step, reason):
            yield from message_lines("also read:", message, Evidence(message.id))

    def message_lines(lead: str, message: Message, item: Evidence) -> Iterator[str]:
        head = 0 if item.spans else 4 * EVIDENCE_CONTEXT
        yield f"{lead} #{message.index + 1} {_about(message)} ({message.id}){_share(item)}"
        if item.quote and not item.spans:  # as when the sanitizer took it out of the message
            yield f"  quote: {quoted(item.quote)}"
        elif not message.inherited:  # it has none
            yield f"  text: {_marked(excerpt(message.text, item.spans, EVIDENCE_CONTEXT, head))}"
        if path := path_to(trail, edges, trail.places[message.id], trail.places[step.check.id]):
            yield f"  path: {_path(path)} -> this call"

    ending = ask_ending(trail, step, time())
    sequel = f" {shlex.quote(f'{trail.id}/{ending.check}')}" if ending and ending.check else ""
    facts = {
        "Asked by": step.principal,
        "Roles": ", ".join(step.roles),
        "Time": moment(step.time),
        "Allowed by": decision.allowed_by,
        "Rules": ", ".join(decision.rule_ids),
        "Rollout": ". ".join(rollout_lines(step)),
        "Transforms": ", ".join(decision.transform_ids),
        **ask_facts(step),
        **{"Review" if n == 1 else f"Review {n}": review_line(each) for n, each in reviews},
        "Outcome": ending.line + sequel if ending else settled_line(trail, step),
        "Remembered": ", ".join(decision.remembered),
        "Policy": decision.policy,
        "Floor": decision.floor,
        "Budgets": "; ".join(map(str, decision.charges)),
        "Data": ", ".join(map(" ".join, decision.data)),
        **check_facts(step.check, trail.opened.entity),
    }
    return _check_lines(step.check, decision, facts, evidence_lines)


def ask_lines(ask: Ask) -> Iterator[str]:
    """Everything that an approver needs to answer an ask. Nothing is shortened."""

    def evidence_lines(reason: Reason) -> Iterator[str]:
        for item in reason.evidence:
            yield from _quote_lines(item)
            if parts := in_setting(ask, item):
                yield f"  text: {_marked(parts)}"

    facts = waiting_facts(ask) | check_facts(ask.check)
    return _check_lines(ask.check, ask.decision, facts, evidence_lines)


def call_line(action: Action, full: bool = False) -> str:
    line = f"{calls.title(action)} {calls.one_line(action)}".rstrip()
    return line if full or len(line) <= PREVIEW else f"{line[:PREVIEW]}..."


def _check_lines(
    check: Check,
    decision: Decision,
    facts: dict[str, str],
    evidence_lines: Callable[[Reason], Iterator[str]],
) -> Iterator[str]:
    yield f"{decision.verdict.upper()} {shlex.quote(decision.id)}"
    yield from _facts(facts)
    name, fields = calls.title(check.action), calls.fields(check.action)
    yield ""
    yield f"  {name}"
    yield from (f"    {key}: {value}" for key, value, _ in fields)
    if mixed := calls.look_alikes(check.action):
        yield f"  warning: look-alike letters in {', '.join(mixed)}"
    for reason in decision.reasons:
        yield ""
        yield f"  {reason.kind}: {reason.text}"
        if reason.question:
            yield f"    decide: {reason.question}"
        yield f"    from {source(reason)}"
        if reason.terms:
            yield f"    needs {reason.terms}"
        for each in calls.spanned(check.action, reason):
            yield f"    in the call: {_marked(excerpt(each.text, each.spans, EVIDENCE_CONTEXT))}"
        if reason.target:
            yield f"    target: {quoted(reason.target)}"
        yield from (f"    {line}" for line in evidence_lines(reason))
        if others := others_line(reason):
            yield f"    note: {others}"
        if reason.suggestion:
            yield f"    help: {reason.suggestion}"


def _quote_lines(item: Evidence) -> Iterator[str]:
    yield f"evidence in {item.about or 'a message'} ({item.message}){_share(item)}"
    if item.quote:
        yield f"  quote: {quoted(item.quote)}"


def _share(item: Evidence) -> str:
    return item.share and f", {item.share}"


def _facts(facts: dict[str, str]) -> Iterator[str]:
    given = {name.lower(): value for name, value in facts.items() if value}
    width = max(map(len, given))
    return (f"  {name:{width}}  {value}" for name, value in given.items())


def _about(message: Message) -> str:
    about = "refusal" if message.refusal else message.about.removesuffix(" message")
    return f"{about} [{message.agent}]" if message.agent else about


def _inputs(trail: Trail, step: TrailStep, parents: list[int]) -> str:
    nearest = [trail.steps[place] for place in parents]
    numbers = [f"#{each.message.index + 1}" for each in nearest if isinstance(each, MessageStep)]
    if len(numbers) < len(nearest) or len(numbers) > LISTED_INPUTS:
        return f" <- {counted(len(step.inputs), 'message')}"
    return f" <- {' '.join(numbers)}" if numbers else ""


def _path(path: list[MessageStep]) -> str:
    stops = [f"#{step.message.index + 1} {_about(step.message)}" for step in path]
    if (hidden := len(stops) - 2 * PATH_ENDS) > 1:
        stops[PATH_ENDS:-PATH_ENDS] = [f"({counted(hidden, 'more message')})"]
    return " -> ".join(stops)


def _marked(pieces: Iterable[Piece]) -> str:
    words = []
    for piece in pieces:
        if not isinstance(piece, int):
            words.append(f">>{quoted(piece[0])}<<" if piece[1] else quoted(piece[0]))
        else:
            words.append(f"({counted(piece, 'character')})")
    return " ".join(words)


def _preview(text: str, full: bool) -> str:
    return quoted(text) if full or len(text) <= PREVIEW else f"{quoted(text[:PREVIEW])}..."
