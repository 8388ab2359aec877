"""`tidegate sessions list|show|export|search|delete`."""

import os
import shlex
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from tidegate.audit.export import decision_row
from tidegate.audit.logs import fetch_events
from tidegate.audit.page.render import render_page
from tidegate.audit.search import LogSearch, Sighting
from tidegate.audit.terminal import session_lines
from tidegate.audit.trail import read_trail
from tidegate.audit.words import moment
from tidegate.cli.connecting import with_admin
from tidegate.cli.decisions import parse_since
from tidegate.cli.logs import for_each_log, session_ids
from tidegate.cli.options import JsonOption, ProfileOption, RevealOption, SessionsArgument
from tidegate.cli.output import (
    long_table,
    print_array,
    print_json,
    print_lines,
    print_result,
    progress,
)
from tidegate.cli.spool import Spool
from tidegate.client.admin import Admin
from tidegate.wire.admin import SessionSummary
from tidegate.wire.log import Event
from tidegate.wire.masking import masked

app = typer.Typer()

LISTED_SIGHTINGS = 8  # of one session; the rest are counted, and `--json` has them all


@app.command("list")
def list_sessions(
    reveal: RevealOption = False, profile: ProfileOption = None, as_json: JsonOption = False
) -> None:
    """List the tenant's sessions, with the most recently used last."""
    found = Spool(SessionSummary)

    async def collect(admin: Admin) -> None:
        with progress("listing sessions") as advance:
            async for summary in admin.sessions():
                found.add(summary if reveal else masked(summary), summary.id, summary.last_used)
                advance(1)

    def rows() -> Iterator[tuple[str, ...]]:
        for s in found:
            yield (
                s.id,
                s.owner,
                s.policy or "-",
                "ended" if s.ended else "open",
                moment(s.last_used),
            )

    with_admin(profile, collect)
    if as_json:
        print_array(found)
    else:
        print_lines(long_table(("SESSION", "OWNER", "POLICY", "STATE", "LAST USED"), rows))


@app.command()
def show(
    session: Annotated[str, typer.Argument(help="The session's id.")],
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write one self-contained page to FILE (- for stdout)."),
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Shorten no message or call.")] = False,
    reveal: RevealOption = False,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a session's messages and decisions."""
    events = with_admin(profile, lambda admin: fetch_events(admin, session, reveal))
    if html is not None:
        page = render_page(read_trail(session, events)).encode()
        if str(html) == "-":
            sys.stdout.buffer.write(page)
            return
        # The page holds what agents read and wrote, so only its owner may read a new file.
        with open(html, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(page)
        print_result(as_json, {"id": session, "html": str(html)}, [f"wrote {html}"])
    elif as_json:
        print_json({"id": session, "events": events})
    else:
        print_lines(session_lines(read_trail(session, events), full))


@app.command()
def export(
    sessions: SessionsArgument = None,
    contents: Annotated[
        bool, typer.Option("--contents", help="Include arguments, reasons' text and quotes.")
    ] = False,
    reveal: RevealOption = False,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print decisions as JSON Lines, without contents unless asked."""

    async def print_rows(session: str, events: list[Event]) -> None:
        trail = read_trail(session, events)
        for step in trail.checks():
            row = decision_row(trail, step, contents)
            print_json(row if contents or reveal else masked(row))

    async def run(admin: Admin) -> list[str]:
        ids = sessions or await session_ids(admin)
        # Without contents, masking the rows is far quicker than masking the logs.
        return await for_each_log(admin, ids, "exporting", print_rows, reveal or not contents)

    if with_admin(profile, run):
        raise typer.Exit(2)


@app.command()
def search(
    wanted: Annotated[str, typer.Argument(metavar="URL_OR_TEXT", help="What was read.")],
    as_text: Annotated[
        bool, typer.Option("--text", help="Take it as a text, even if it looks like a URL.")
    ] = False,
    since: Annotated[
        str | None, typer.Option(help="Only what was read since then, such as 7d or 2026-03-01.")
    ] = None,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find the sessions that read a URL or a text. Exits 1 if none did."""
    looking, start = LogSearch(wanted, as_text), parse_since(since, time.time()) if since else 0.0
    found = False

    async def look(session: str, events: list[Event]) -> None:
        nonlocal found
        trail = read_trail(session, events)
        if matches := [each for each in looking.sightings(trail) if each.time >= start]:
            found = True
            row = {"session": session, "owner": trail.owner, "matches": matches}
            print_result(as_json, row, _sighting_lines(session, matches))

    async def run(admin: Admin) -> list[str]:
        ids = await session_ids(admin, lambda s: s.last_used >= start or not s.entries)
        return await for_each_log(admin, ids, "searching", look, reveal=True)  # it prints no text

    if with_admin(profile, run):
        raise typer.Exit(2)
    if not found:
        print("no session read it", file=sys.stderr)
        raise typer.Exit(1)


def _sighting_lines(session: str, matches: list[Sighting]) -> Iterator[str]:
    yield shlex.quote(session)
    for each in matches[:LISTED_SIGHTINGS]:
        where = f"#{each.number} {each.about}" if each.number else f"{each.about} ({each.id})"
        yield f"  {moment(each.time)}  {each.how:7}  {where}"
    if more := matches[LISTED_SIGHTINGS:]:
        yield f"  and {len(more):,} more"


@app.command()
def delete(
    sessions: Annotated[list[str], typer.Argument(help="Their ids.")],
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Erase sessions' logs for good. Their ids can never be used again."""

    async def erase(admin: Admin) -> None:
        for session in sessions:
            await admin.delete_session(session)
            print_result(as_json, {"deleted": session}, [f"deleted {session}"])

    with_admin(profile, erase)
