"""An ask as approvers are shown it."""

from msgspec.structs import replace

from tidegate.engine.approvals import AskState
from tidegate.engine.session import SessionState
from tidegate.provenance.graph import Graph, Message
from tidegate.text.masking import secret_stretches
from tidegate.wire.admin import Ask, Excerpt
from tidegate.wire.decision import Decision, Span

EXCERPT_CHARACTERS = 2_000  # code points: a page, which is what a reviewer will read
MARGIN = 4_000  # code points around an excerpt, in which a private key that it cuts may begin
MAX_EXCERPTS = 16  # of one ask, so that they cannot outgrow a NATS message


def listing(session: SessionState, ask: AskState, now: float) -> Ask | None:
    """None unless it can still be reviewed."""
    approval, event = ask.status(now), ask.event
    if session.opened is None or session.ended or approval.standing != "pending":
        return None
    cited = _excerpts(session.history.graph, ask.decision)
    when, progress = (event.time, approval.expires), (approval.granted_by, approval.needs)
    check = replace(ask.check, entity=ask.check.entity or session.opened.entity)
    return Ask(session.id, event.principal, *when, check, ask.decision, cited, *progress)


def _excerpts(graph: Graph, decision: Decision) -> tuple[Excerpt, ...]:
    """An approver cannot read the log, so the ask carries the text around its evidence."""
    starts = dict.fromkeys(
        (item.message, max(item.spans[0].start - EXCERPT_CHARACTERS // 2, 0) if item.spans else 0)
        for reason in decision.reasons
        for item in reason.evidence
    )
    cited = list(starts)[:MAX_EXCERPTS]
    return tuple(_excerpt(graph.messages[graph.index_of[id]], start) for id, start in cited)


def _excerpt(message: Message, start: int) -> Excerpt:
    text, lead = message.text[start : start + EXCERPT_CHARACTERS], min(start, MARGIN)
    found = secret_stretches(message.text[start - lead : start + len(text) + MARGIN])
    secrets = (Span(max(first - lead, 0), min(last - lead, len(text))) for first, last in found)
    within = tuple(span for span in secrets if span.start < span.end)
    return Excerpt(message.id, text, start, len(message.text), within)
