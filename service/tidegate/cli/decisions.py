"""`tidegate decisions`."""

import re
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, aclosing
from datetime import UTC, datetime
from typing import Annotated, cast, get_args

import typer

from tidegate.audit.words import moment
from tidegate.cli.connecting import with_admin
from tidegate.cli.options import JsonOption, ProfileOption
from tidegate.cli.output import print_json, print_lines, progress, table
from tidegate.client.admin import Admin
from tidegate.client.feed import GROUPS, RowCounts
from tidegate.errors import InvalidRequest
from tidegate.text.json import scrub
from tidegate.wire.feed import FeedFilter, FeedRow, FeedVerdict

app = typer.Typer()

LATE_SECONDS = 120  # workers look at even an idle tenant's feed every minute

_VERDICTS = get_args(FeedVerdict)
_UNITS = {"seconds": 1, "minutes": 60, "hours": 3_600, "days": 86_400, "weeks": 604_800}

Several = list[str] | None


@app.command()
def decisions(
    since: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="30m, 12h, 7d, a date or an ISO time (UTC by default)."),
    ] = None,
    verdict: Annotated[Several, typer.Option(help=f"Any of {', '.join(_VERDICTS)}.")] = None,
    rule: Annotated[Several, typer.Option(metavar="ID", help="Only where it decided.")] = None,
    tool: Annotated[Several, typer.Option(metavar="NAME", help="Only calls to it.")] = None,
    entity: Annotated[Several, typer.Option(metavar="NAME", help="Only this entity.")] = None,
    shadow_differs: Annotated[
        bool, typer.Option("--shadow-differs", help="Only where a shadow answers otherwise.")
    ] = False,
    not_enforced: Annotated[
        bool, typer.Option("--not-enforced", help="Only checks made under enforce=False.")
    ] = False,
    count_by: Annotated[
        Several, typer.Option(metavar="FIELDS", help=f"Count by any of {', '.join(GROUPS)}.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for new ones.")] = False,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """List or count the tenant's decisions and reviews. A filter can be repeated."""
    verdicts, by = _listed(verdict), _listed(count_by)
    if unknown := [each for each in verdicts if each not in _VERDICTS]:
        raise InvalidRequest(f"{unknown[0]!r} is no verdict: choose from {', '.join(_VERDICTS)}")
    if by and follow:
        raise InvalidRequest("a count has an end, and --follow has none: give only one of them")
    where = FeedFilter(
        since=0.0 if since is None else max(parse_since(since, time.time()), 0.0),
        verdicts=cast(tuple[FeedVerdict, ...], verdicts),
        rules=tuple(map(scrub, rule or ())),
        tools=tuple(map(scrub, tool or ())),
        entities=tuple(map(scrub, entity or ())),
        shadow_differs=shadow_differs,
        not_enforced=not_enforced,
    )
    if not by:
        show = _print_rows if as_json else lambda rows: print_lines(map(_line, rows))
        with_admin(profile, lambda admin: _read(admin, where, follow, show))
        return
    tally = RowCounts(by)
    with_admin(profile, lambda admin: _read(admin, where, False, tally.add))
    in_time = by[0] in ("day", "hour")
    counts = sorted(tally.counts.items(), key=lambda item: (0 if in_time else -item[1], item[0]))
    if as_json:
        _print_rows(dict(zip(by, key, strict=True), count=count) for key, count in counts)
    else:
        cells = ((count, *(value or "-" for value in key)) for key, count in counts)
        print_lines(table(("COUNT", *map(str.upper, by)), cells))


def parse_since(text: str, now: float) -> float:
    """Unix seconds."""
    # A capital M is refused, since it could mean months.
    if found := re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([a-zSHDW]+)", text.strip()):
        for unit, seconds in _UNITS.items():
            if unit.startswith(found[2].lower()):
                return now - float(found[1]) * seconds
    try:
        when = datetime.fromisoformat(text.strip().removesuffix(" UTC"))
    except ValueError:
        raise InvalidRequest(
            f"--since takes 30m, 12h, 7d, 2w, 2026-03-01 or 2026-03-01T09:30+01:00, not {text!r}"
        ) from None
    return when.replace(tzinfo=when.tzinfo or UTC).timestamp()


async def _read(
    admin: Admin, where: FeedFilter, follow: bool, take: Callable[[list[FeedRow]], None]
) -> None:
    async with aclosing(admin.decision_pages(where, follow=follow)) as pages:
        page = await anext(pages)
        if page.lag > LATE_SECONDS:
            behind = moment(time.time() - page.lag)
            print(f"warning: the feed may lack rows from {behind} on", file=sys.stderr)
        take(page.rows)
        with ExitStack() as bar:
            left = page.left
            advance = bar.enter_context(progress("Reading batches", left)) if left else None
            async for page in pages:
                take(page.rows)
                if advance:
                    advance(left - page.left)
                if not (left := page.left):
                    bar.close()


def _listed(values: Several) -> tuple[str, ...]:
    """The words of an option that is repeated, or has commas."""
    words = (word.strip().lower() for value in values or () for word in value.split(","))
    return tuple(dict.fromkeys(words))


def _print_rows(rows: Iterable[object]) -> None:
    for row in rows:
        print_json(row)


def _line(row: FeedRow) -> str:
    facts = {
        "rule": ",".join(row.rule_ids),
        "principal": row.principal,
        "by": row.by,
        "entity": row.entity,
        "of": row.decision,
    }
    notes = [f"{name}={value}" for name, value in facts.items() if value]
    notes += ["(not enforced)"] * (row.enforced is False)
    for shadow in row.differing:
        said = shadow.verdict, ",".join(shadow.rule_ids), ",".join(shadow.transform_ids)
        notes.append(f"(shadow{' floor' * shadow.floor}: {' '.join(filter(None, said))})")
    notes += (f"(shadow undecided: {each.undecided})" for each in row.shadows if each.undecided)
    what = row.tool or f"({row.kind})"
    return "  ".join([moment(row.time), f"{row.verdict:6}", row.id, what, *notes])
