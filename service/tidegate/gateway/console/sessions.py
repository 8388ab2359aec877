"""Sessions: a page of them, a search of a few, and one whole."""

import asyncio
from typing import Annotated

from msgspec import Meta

from tidegate.audit.logs import READ_AHEAD, fetch_events, fetch_logs
from tidegate.audit.page.data import page_data
from tidegate.audit.page.pieces import JsonObject, label
from tidegate.audit.search import LogSearch
from tidegate.audit.trail import read_trail
from tidegate.client.admin import Admin
from tidegate.errors import InvalidRequest
from tidegate.gateway.signing import SignedRequest
from tidegate.text.masking import mask
from tidegate.wire.admin import ListSessions, Page, SessionSummary
from tidegate.wire.base import Strict
from tidegate.wire.log import Event
from tidegate.wire.masking import masked, masked_log

MOST_SIGHTINGS = 4  # of one session; the rest are counted


class SearchWanted(Strict, frozen=True):
    """A browser asks about a few sessions at a time, so a search ends when it stops asking."""

    wanted: Annotated[str, Meta(max_length=4_096)]
    sessions: Annotated[tuple[str, ...], Meta(max_length=READ_AHEAD)]
    as_text: bool = False


class SessionWanted(Strict, frozen=True):
    id: str


async def page(caller: SignedRequest, request: ListSessions) -> Page[JsonObject]:
    found = await Admin(caller.client).read(request, Page[SessionSummary])
    return Page(await asyncio.to_thread(list, map(_summary, found.items)), found.next)


async def search(caller: SignedRequest, asked: SearchWanted) -> list[JsonObject]:
    looking = LogSearch(asked.wanted, asked.as_text)

    def look(session: str, events: list[Event] | InvalidRequest) -> JsonObject:
        try:
            if isinstance(events, InvalidRequest):
                raise events
            found = list(looking.sightings(read_trail(session, events)))
        except InvalidRequest as error:
            return {"error": label(str(error))}
        shown = [(each.id, each.how, label(mask(each.about))) for each in found[:MOST_SIGHTINGS]]
        return {"sightings": shown, "more": len(found) - len(shown)}

    logs = fetch_logs(Admin(caller.client), asked.sessions, reveal=True)  # no text is sent on
    return [await asyncio.to_thread(look, *log) async for log in logs]


async def session(caller: SignedRequest, wanted: SessionWanted) -> JsonObject:
    # Masked in the thread, since checks pass through this loop.
    events = await fetch_events(Admin(caller.client), wanted.id, reveal=True)
    return await asyncio.to_thread(lambda: page_data(read_trail(wanted.id, masked_log(events))))


def _summary(summary: SessionSummary) -> JsonObject:
    summary = masked(summary)
    return {
        "id": summary.id,
        "names": list(map(label, (summary.id, summary.owner, summary.entity, summary.policy))),
        "state": "ended" if summary.ended else "open" if summary.entries else "damaged",
        "used": summary.last_used,
    }
