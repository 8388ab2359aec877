"""Decisions as rows for a log pipeline."""

from typing import Any

from msgspec.structs import asdict

from tidegate.audit.edges import path_to, reduced_edges
from tidegate.audit.trail import CheckStep, Reviewed, Trail
from tidegate.wire.actions import ToolCall
from tidegate.wire.decision import Reason


def decision_row(trail: Trail, step: CheckStep, contents: bool) -> dict[str, Any]:
    """Without `contents`, a row holds ids, names, rules and times, and nothing that was said.

    The fields are listed one by one, so that a new one on the wire stays out until it is added.
    """
    action, decision = step.check.action, step.decision
    reviews = list(map(_review_row, trail.reviews_of(step)))
    row: dict[str, Any] = {
        "id": decision.id,
        "session": trail.id,
        "time": step.time,
        "principal": step.principal,
        "entity": step.check.entity or trail.opened.entity,
        "kind": action.__struct_config__.tag,
        "tool": action.name if type(action) is ToolCall else None,
        "verdict": decision.verdict,
        "enforced": step.check.enforce,
        "rule_ids": decision.rule_ids,
        "shadows": [asdict(shadow) for shadow in step.shadows],
        "reasons": [_reason_row(reason, contents) for reason in decision.reasons],
        "allowed_by": decision.allowed_by,
        "transform_ids": decision.transform_ids,
        "policy": decision.policy,
        "floor": decision.floor,
        "review": reviews[-1] if reviews else None,
        "reviews": reviews,
        "needs": decision.needs if decision.verdict == "ask" else {},
        "ran": trail.settled[step.check.id].ran if step.check.id in trail.settled else None,
        "data": dict(decision.data),
        "remembered": decision.remembered,
    }
    if contents:
        row |= {"action": action, "metadata": step.check.metadata, "charges": decision.charges}
    return row


def explanation(trail: Trail, step: CheckStep) -> dict[str, Any]:
    """A row with its contents, and the ids on a path to the call from each piece of evidence."""
    edges, dest = reduced_edges(trail), trail.places[step.check.id]
    cited = (item.message for reason in step.decision.reasons for item in reason.evidence)
    paths = {
        source: [stop.message.id for stop in path_to(trail, edges, trail.places[source], dest)]
        for source in cited
        if trail.message(source)
    }
    return decision_row(trail, step, contents=True) | {"paths": paths}


def _review_row(reviewed: Reviewed) -> dict[str, Any]:
    review = reviewed.review
    return {
        "id": review.id,
        "grant": review.grant,
        "reviewer": reviewed.reviewer,
        "by": review.by,
        "judge": review.judge,
        "remember": review.remember,
        "time": reviewed.time,
    }


def _reason_row(reason: Reason, contents: bool) -> dict[str, Any]:
    row: dict[str, Any] = {
        "id": reason.id,
        "kind": reason.kind,
        "origin": reason.origin,
        "rule": reason.rule,
        "evidence": [
            {"message": item.message, "about": item.about, "spans": item.spans}
            | ({"quote": item.quote} if contents else {})
            for item in reason.evidence
        ],
    }
    if contents:
        # A rule can build its text from the arguments, a label its tags, and the model can
        # invent a parameter's name.
        row |= {
            "text": reason.text,
            "suggestion": reason.suggestion,
            "param": reason.param,
            "flow": reason.flow,
            "question": reason.question,
            "spans": reason.spans,
            "target": reason.target,
        }
    return row
