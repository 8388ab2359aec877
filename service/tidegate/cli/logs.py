"""Going through many sessions' logs, with progress, and with few of them in memory."""

from collections.abc import Awaitable, Callable, Sequence

from tidegate.audit.logs import fetch_logs
from tidegate.cli.output import print_error, progress
from tidegate.cli.spool import Spool
from tidegate.client.admin import Admin
from tidegate.errors import InvalidRequest, PolicyError
from tidegate.wire.admin import SessionSummary
from tidegate.wire.log import Event


async def session_ids(
    admin: Admin, wanted: Callable[[SessionSummary], bool] = lambda _: True
) -> Spool[str]:
    ids = Spool(str)
    with progress("listing sessions") as advance:
        async for summary in admin.sessions():
            advance(1)
            if wanted(summary):
                ids.add(summary.id, summary.id)
    return ids


async def for_each_log(
    admin: Admin,
    ids: Sequence[str] | Spool[str],
    doing: str,
    work: Callable[[str, list[Event]], Awaitable[None]],
    reveal: bool = False,
) -> list[str]:
    """Returns the sessions that could not be read or worked on, having said why."""
    failed = []
    with progress(doing, len(ids)) as advance:
        async for session, events in fetch_logs(admin, ids, reveal):
            try:
                if isinstance(events, InvalidRequest):
                    raise events
                await work(session, events)
            except (InvalidRequest, PolicyError) as error:
                print_error(error, f"session {session!r}: ")
                failed.append(session)
            advance(1)
    return failed
