"""The index of asks that wait for a person, so that approvers need not search the logs.

It is brought up to date after the log and before the reply. A worker that dies in between has
told the caller nothing, and the caller's retry finishes the job.
"""

import time

import msgspec

from tidegate.client.bus import Bus, frame
from tidegate.engine.session import Session
from tidegate.provenance.graph import Graph
from tidegate.wire import subjects
from tidegate.wire.admin import Ask, AskNotice, Excerpt, Page
from tidegate.wire.decision import Decision, split_decision_id
from tidegate.wire.log import FORMAT_VERSION
from tidegate.wire.operations import APPROVAL_SECONDS, Check, End, Review
from tidegate.wire.results import Failure, Result
from tidegate.worker.batches import Job
from tidegate.worker.storage import ASKS, Storage, Stored, Versioned, decode

PAGE_ASKS = 200  # each is a round trip, and a client waits only so long for a page
EXCERPT_CHARACTERS = 2_000  # code points: a page, which is what a reviewer will read
MAX_EXCERPTS = 16  # of one ask, so that they cannot outgrow a NATS message


class _Indexed(Versioned, frozen=True):
    ask: Ask


async def update(
    storage: Storage, bus: Bus, session: Session, answers: list[tuple[Job, Result | Failure]]
) -> None:
    """Reflect committed operations in the index."""
    tenant = session.tenant.name
    for job, result in answers:
        match job.request.operation, result:
            case _, Failure():
                pass
            case End(), _:
                await storage.purge(ASKS.name, subjects.asks(tenant, session.id))
            case Review(check=check), _:
                await storage.purge(ASKS.name, subjects.asks(tenant, session.id, check))
            case Check() as check, Decision(verdict="ask") as decision:
                asked = session.waiting(check.id, time.time())
                if asked is None:  # this is a repeat, and things have moved on
                    continue
                expires = asked.time + APPROVAL_SECONDS
                cited = _excerpts(session.history.graph, decision)
                ask = Ask(session.id, asked.principal, asked.time, expires, check, decision, cited)
                data = msgspec.json.encode(_Indexed(FORMAT_VERSION, ask))
                await storage.put(subjects.asks(tenant, session.id, check.id), data)
                notice = msgspec.json.encode(AskNotice(decision.id))
                bus.send(frame(subjects.approvals(tenant).encode(), b"", notice))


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


async def find(storage: Storage, tenant: str, decision_id: str) -> Ask | None:
    stored = await storage.last(ASKS.name, subjects.asks(tenant, *split_decision_id(decision_id)))
    return _pending(stored) if stored else None


async def page(storage: Storage, tenant: str, cursor: int, room: int) -> Page[Ask]:
    # One read each from the leader: a consumer may lag, and on 2.9 a review's purge derails it.
    items: list[Ask] = []
    while stored := await storage.first(ASKS.name, subjects.asks(tenant), max(cursor, 1)):
        room -= len(stored.data)
        if items and (room < 0 or len(items) == PAGE_ASKS):
            return Page(items, stored.sequence)
        if ask := _pending(stored):
            items.append(ask)
        cursor = stored.sequence + 1
    return Page(items)


def _pending(stored: Stored) -> Ask | None:
    ask = decode(stored, _Indexed).ask
    return ask if time.time() < ask.expires else None
