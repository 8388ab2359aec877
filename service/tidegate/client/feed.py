"""Reading a tenant's feed: its pages with the repeats dropped, and counts of their rows."""

import asyncio
import sqlite3
import time
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from contextlib import closing
from itertools import product

from msgspec.structs import replace

from tidegate.client import blocking
from tidegate.errors import InvalidRequest, Unavailable
from tidegate.wire.feed import FeedFilter, FeedPage, FeedRow, ReadFeed
from tidegate.wire.log import Shadowed

POLL_SECONDS = 0.5
FOLLOWED_ROWS = 5_000_000  # the latest, which a follower remembers, in about 100 MB of disk

_SEE = "INSERT OR IGNORE INTO seen VALUES (?, ?)"
_FORGET = "DELETE FROM seen WHERE (time, id) IN (SELECT time, id FROM seen ORDER BY time LIMIT ?)"

# A row counts once under each of its values.
GROUPS: dict[str, Callable[[FeedRow], Iterable[str]]] = {
    "rule": lambda row: row.rule_ids,
    "tool": lambda row: (row.tool,),
    "verdict": lambda row: (row.verdict,),
    "entity": lambda row: (row.entity,),
    "principal": lambda row: (row.principal,),
    "session": lambda row: (row.session,),
    "kind": lambda row: (row.kind,),
    "policy": lambda row: (row.policy,),
    "day": lambda row: (time.strftime("%Y-%m-%d", time.gmtime(row.time)),),
    "hour": lambda row: (time.strftime("%Y-%m-%dT%H:00Z", time.gmtime(row.time)),),
    "shadow": lambda row: {"floor: " * s.floor + shadow_outcome(row, s) for s in row.shadows},
    "shadow-rule": lambda row: {id for each in row.differing for id in each.rule_ids},
}


class SeenRows:
    """Tells a row from its repeats, in bounded memory."""

    def __init__(self) -> None:
        # A nameless database spills to a temporary file. In order of time, it seldom reads that.
        self._seen = sqlite3.connect("", check_same_thread=False)
        self._seen.execute("CREATE TABLE seen (time, id, PRIMARY KEY (time, id)) WITHOUT ROWID")
        self._held = 0

    def new(self, rows: Iterable[FeedRow]) -> list[FeedRow]:
        insert = self._seen.cursor().execute
        new = [row for row in rows if insert(_SEE, (row.time, hash(row.id))).rowcount]
        self._held += len(new)
        return new

    def forget_oldest(self) -> None:
        self._held -= self._seen.execute(_FORGET, (max(self._held - FOLLOWED_ROWS, 0),)).rowcount

    def close(self) -> None:
        self._seen.close()


async def read_pages(
    read: Callable[[ReadFeed], Awaitable[FeedPage]], where: FeedFilter, follow: bool
) -> AsyncGenerator[FeedPage, None]:
    """With `follow` it never ends, and once it has had a page it waits out any outage."""
    with closing(SeenRows()) as seen:
        page = await read(ReadFeed(where))
        while True:
            yield replace(page, rows=seen.new(page.rows))
            if not page.left:
                if not follow:
                    return
                seen.forget_oldest()
                await blocking.on_loop(asyncio.sleep(POLL_SECONDS))
            try:
                page = await read(ReadFeed(where, page.cursor))
            except Unavailable:
                if not follow:
                    raise
                page = FeedPage([], page.cursor, page.left)


class RowCounts:
    """How many rows have each combination of values. `by` names some of `GROUPS`."""

    def __init__(self, by: Sequence[str]) -> None:
        if unknown := [name for name in by if name not in GROUPS]:
            raise InvalidRequest(f"cannot count by {unknown[0]!r}: choose from {', '.join(GROUPS)}")
        self.counts: Counter[tuple[str, ...]] = Counter()
        self._groups = [GROUPS[name] for name in by]
        self._by_shadow = "shadow" in by

    def add(self, rows: Sequence[FeedRow]) -> None:
        if self._by_shadow:  # each alone, so that one's outcome is not put beside the other's rules
            rows = [
                replace(row, shadows=row.shadows[n : n + 1])
                for row in rows
                for n in range(len(row.shadows) or 1)
            ]
        columns = [[group(row) or ("",) for row in rows] for group in self._groups]
        self.counts.update(key for keys in map(product, *columns) for key in keys)


def shadow_outcome(row: FeedRow, shadow: Shadowed) -> str:
    if shadow.undecided:
        return f"undecided: {shadow.undecided}"
    if shadow.verdict != row.verdict:
        return f"{row.verdict} -> {shadow.verdict}"
    return "other transforms" if shadow in row.differing else "same"
