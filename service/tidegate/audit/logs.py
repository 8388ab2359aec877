"""Fetching sessions' logs, and the operator's policies that they name, from the service."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Container, Iterable, Sequence

from tidegate.audit.replay import PolicyWithMetadata
from tidegate.audit.trail import opening
from tidegate.client.admin import Admin
from tidegate.engine.datasets import DataSet
from tidegate.errors import InvalidRequest
from tidegate.wire.log import Event
from tidegate.wire.masking import masked_log

READ_AHEAD = 8  # logs; enough to hide the round trips, and few enough to hold in memory
MAX_SPARE_VERSIONS = 8  # of data sets, held in case the next log has read them too


async def fetch_events(admin: Admin, session_id: str, reveal: bool = False) -> list[Event]:
    """Masked unless asked otherwise, so that no view of a log has to remember it."""
    events = [event async for event in admin.events(session_id)]
    return events if reveal else masked_log(events)


async def fetch_logs(
    admin: Admin, session_ids: Iterable[str], reveal: bool = False
) -> AsyncIterator[tuple[str, list[Event] | InvalidRequest]]:
    """Each log in turn. One that is gone or damaged comes as its error, and hides no other."""

    async def fetch(session_id: str) -> tuple[str, list[Event] | InvalidRequest]:
        try:
            return session_id, await fetch_events(admin, session_id, reveal)
        except InvalidRequest as error:
            return session_id, error

    ahead: deque[asyncio.Task[tuple[str, list[Event] | InvalidRequest]]] = deque()
    try:
        for session_id in session_ids:
            ahead.append(asyncio.create_task(fetch(session_id)))
            if len(ahead) == READ_AHEAD:
                yield await ahead.popleft()
        while ahead:
            yield await ahead.popleft()
    finally:
        for task in ahead:
            task.cancel()


async def fetch_revisions(
    admin: Admin, session_id: str, events: Sequence[Event], known: dict[str, PolicyWithMetadata]
) -> None:
    """Add to `known` the floors and named policies that decided. A log holds only their ids."""
    decisions = [event.decision for event in events if event.decision is not None]
    wanted = {decision.floor for decision in decisions}
    if opening(session_id, events).policy_name is not None:
        wanted |= {decision.policy for decision in decisions}
    for revision in wanted - known.keys() - {""}:
        stored = await admin.revision(revision)
        known[revision] = stored.source, stored.metadata


async def fetch_versions(
    admin: Admin, events: Sequence[Event], known: dict[str, DataSet], skip: Container[str] = ()
) -> None:
    """Add to `known` each version that decided, of the data sets whose names are not in `skip`."""
    read = {pair for event in events if event.decision is not None for pair in event.decision.data}
    wanted = {version for name, version in read if name not in skip}
    for version in [version for version in known if version not in wanted][:-MAX_SPARE_VERSIONS]:
        del known[version]
    for version in wanted - known.keys():
        known[version] = await admin.read_data(version)
