"""Phrases that the terminal and the page share."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from tidegate.audit.calls import quoted
from tidegate.audit.trail import CheckStep, Reviewed, Trail
from tidegate.provenance.lineage import Lineage
from tidegate.wire.admin import Ask
from tidegate.wire.decision import Reason, split_decision_id
from tidegate.wire.operations import APPROVAL_SECONDS, Check
from tidegate.wire.terms import describe


class Ending(NamedTuple):
    """How an ask ended, in a word and in a line that leads up to a later `check`, if any."""

    word: str
    line: str
    check: str = ""


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def source(reason: Reason) -> str:
    """Where a reason came from: its origin, its rule and the argument that it is about."""
    names = ", at ".join(dict.fromkeys(filter(None, (reason.rule_id, reason.rule))))
    rule = f" ({names})" if names else ""
    argument = f", about `{reason.param}`" if reason.param else ""
    return reason.origin + rule + argument


def others_line(reason: Reason) -> str:
    """A rule stops at its first proof, so what it cites may be the most harmless of many."""
    partial = reason.evidence and reason.origin in ("policy", "floor")
    return "Other messages than those cited may fit this rule too" if partial else ""


def review_line(reviewed: Reviewed) -> str:
    review = reviewed.review
    who = f"the judge of {reviewed.reviewer}" if review.judge else reviewed.reviewer
    person = f" for {review.by}" if review.by else ""
    verb = "Granted" if review.grant else "Rejected"
    kept = ", with its targets remembered" if review.remember else ""
    more = f"; it still needed {describe(reviewed.needs)}" if reviewed.needs else ""
    return f"{verb} by {who}{person} at {moment(reviewed.time)}{kept}{more}"


def ask_facts(step: CheckStep) -> dict[str, str]:
    """The terms of an ask, by heading. Nothing for another decision."""
    decision = step.decision
    if decision.verdict != "ask":
        return {}
    repeats = split_decision_id(decision.id)[1] != step.check.id
    return {
        "Needs": describe(decision.needs),
        "Expires": moment(decision.expires or step.time + APPROVAL_SECONDS),
        "Repeat": "the same call's ask was still waiting" if repeats else "",
        "Replaces": decision.replaces,
    }


def ask_ending(trail: Trail, step: CheckStep, now: float) -> Ending | None:
    """As the log has it at the time `now`. None for another decision."""
    if step.decision.verdict != "ask":
        return None
    ask = trail.asks[split_decision_id(step.decision.id)[1]]
    sequel, until = trail.sequels.get(ask.check.id, ""), moment(ask.lapses)
    if ask.used:
        return Ending("used", "Granted, and used by the call", sequel)
    if ask.settled and not ask.last.grant:
        return Ending("rejected", "Rejected, so the call was not allowed")
    if sequel:
        return Ending("replaced", "Its reasons changed, so it was replaced by the ask", sequel)
    if ask.settled and now < ask.lapses and not trail.ended:
        return Ending("granted", f"Granted, and not yet used. The grant stands until {until}")
    if ask.settled:
        return Ending("unused", "Granted, but never used")
    if trail.ended:
        return Ending("unanswered", "The session ended without an answer to it")
    if now < ask.lapses:
        return Ending("waiting", f"Not yet answered. It waits until {until}")
    return Ending("expired", f"It expired without an answer at {until}")


def waiting_facts(ask: Ask) -> dict[str, str]:
    return {
        "Asked by": ask.requester,
        "Time": moment(ask.time),
        "Expires": moment(ask.expires),
        "Needs": describe(ask.decision.needs),
        "Granted by": ", ".join(ask.granted_by),
        "Still needs": describe(ask.needs) if ask.granted_by else "",
    }


def check_facts(check: Check, sessions_entity: str = "") -> dict[str, str]:
    metadata = quoted(check.metadata) if check.metadata else ""
    return {"Entity": check.entity or sessions_entity, "Metadata": metadata}


def settled_line(trail: Trail, step: CheckStep) -> str:
    if (settled := trail.settled.get(step.check.id)) is None:
        return ""
    what = "It ran" if settled.ran else "It did not run, and counts toward no limit"
    return f"{what}: settled at {moment(settled.time)}"


def rollout_lines(step: CheckStep) -> Iterator[str]:
    """That the answer did not bind, and each shadow that would have given another."""
    live = step.decision.verdict, set(step.decision.transform_ids)
    if not step.check.enforce:
        yield "Not enforced: the call was to run whatever the answer"
    for shadow in step.shadows:
        what = f"The shadow {'floor' if shadow.floor else 'policy'} {shadow.revision}"
        if shadow.undecided:
            yield f"{what} gave no answer: {shadow.undecided}"
        elif (shadow.verdict, set(shadow.transform_ids)) != live:
            changed = f" with {' and '.join(shadow.transform_ids)}" if shadow.transform_ids else ""
            rules = f", by {', '.join(shadow.rule_ids)}" if shadow.rule_ids else ""
            yield f"{what} would {shadow.verdict}{changed}{rules}"


def inheritance(lineage: Lineage) -> str:
    """What a message's origins say."""
    parts = {
        "results of": lineage.results,
        "errors of": lineage.errors,
        "sources": lineage.source,
        "visible only to": () if "*" in lineage.visibility else lineage.visibility or ["nobody"],
    }
    said = [f"{name} {', '.join(sorted(values))}" for name, values in parts.items() if values]
    return "; ".join([*said, *["outside text"] * lineage.outside]) or "nothing"


def session_facts(trail: Trail) -> dict[str, str]:
    """What a session is, by heading. A fact that does not apply is empty."""
    opened = trail.opened
    return {
        "Owner": trail.owner,
        "Shared with": ", ".join(opened.share_with),
        "Joined by": ", ".join(trail.guests),
        "Entity": opened.entity,
        "Policy": opened.policy.name if opened.policy else opened.policy_name or "",
        "Opened": moment(trail.started),
        "State": "ended" if trail.ended else "open",
    }
