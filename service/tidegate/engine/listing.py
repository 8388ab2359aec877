"""An ask as approvers are shown it."""

from tidegate.engine.approvals import AskState
from tidegate.engine.session import SessionState
from tidegate.provenance.graph import Graph
from tidegate.wire.admin import Ask, Excerpt
from tidegate.wire.decision import Decision

EXCERPT_CHARACTERS = 2_000  # code points: a page, which is what a reviewer will read
MAX_EXCERPTS = 16  # of one ask, so that they cannot outgrow a NATS message


def listing(session: SessionState, ask: AskState, now: float) -> Ask | None:
    """None unless it can still be reviewed."""
    approval, event = ask.status(now), ask.event
    if session.ended or approval.standing != "pending":
        return None
    cited = _excerpts(session.history.graph, ask.decision)
    when, progress = (event.time, approval.expires), (approval.granted_by, approval.needs)
    return Ask(session.id, event.principal, *when, ask.check, ask.decision, cited, *progress)


def _excerpts(graph: Graph, decision: Decision) -> tuple[Excerpt, ...]:
    """An approver cannot read the log, so the ask carries the text around its evidence."""
    starts = dict.fromkeys(
        (item.message, max(item.spans[0].start - EXCERPT_CHARACTERS // 2, 0) if item.spans else 0)
        for reason in decision.reasons
        for item in reason.evidence
    )
    excerpts = []
    for message, start in list(starts)[:MAX_EXCERPTS]:
        text = graph.messages[graph.index_of[message]].text
        excerpts.append(
            Excerpt(message, text[start : start + EXCERPT_CHARACTERS], start, len(text))
        )
    return tuple(excerpts)
