"""Running counts of the feed, and its newest rows. The feed itself never goes to a browser.

A tally is only a cache, of one tenant and one filter. Each answer starts with a read on the
caller's own connection, so the service decides every time who may see it.
"""

import asyncio
import heapq
import time
import weakref
from collections import Counter, defaultdict
from operator import attrgetter
from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace

from tidegate.audit.page.pieces import JsonObject, label
from tidegate.client.admin import Admin
from tidegate.client.feed import SeenRows, shadow_outcome
from tidegate.gateway.signing import SignedRequest
from tidegate.wire.base import Strict
from tidegate.wire.decision import split_decision_id
from tidegate.wire.feed import FeedFilter, FeedPage, FeedRow, FeedVerdict, ReadFeed

MOST_ROWS = 1_000  # the newest, which a tally keeps
MOST_COUNTS = 1_000  # in one bar; an agent that brings its own policy can invent rules
MOST_RULES = 8  # in the chart
MOST_TALLIES = 16  # each has a few megabytes, and a temporary file
IDLE_SECONDS = 900.0
LAG_SECONDS = 30.0  # between looks at how far the feed is behind the logs
READ_SECONDS = 0.5  # after which the browser is told the progress, and asks again

# The seconds of one bar, and the number of bars.
SPANS = {"1h": (60, 60), "24h": (1_800, 48), "7d": (10_800, 56), "30d": (43_200, 60)}

FilterValue = Annotated[str, Meta(max_length=1_000)]


class DecisionsWanted(Strict, frozen=True):
    """`shadow` is a revision that must differ, or "any"."""

    since: Literal["1h", "24h", "7d", "30d"] = "24h"
    verdict: FeedVerdict | None = None
    rule: FilterValue = ""
    tool: FilterValue = ""
    entity: FilterValue = ""
    shadow: FilterValue = ""
    unenforced: bool = False
    rows: Annotated[int, Meta(ge=0, le=MOST_ROWS)] = 0


class FeedTally:
    def __init__(self, wanted: DecisionsWanted) -> None:
        self.used = time.monotonic()
        self._wanted, self._cursor = wanted, 0
        self._lag, self._lag_due = 0.0, self.used
        self._lock, self._seen = asyncio.Lock(), SeenRows()
        weakref.finalize(self, self._seen.close)
        self._width, self._bars = SPANS[wanted.since]
        # By bar: a verdict, a verdict with a rule, or "shadow" with a revision and its outcome.
        self._counts: defaultdict[int, Counter[tuple[str, ...]]] = defaultdict(Counter)
        self._newest: dict[str, FeedRow] = {}  # oldest first

    async def advance(self, admin: Admin, rows: int) -> JsonObject:
        async with self._lock:
            self.used = time.monotonic()
            first = int(time.time() // self._width) - self._bars + 1
            where = self._filter(first * self._width)
            while True:
                page = await admin.read(ReadFeed(where, self._cursor), FeedPage)
                self._add(page.rows)
                self._cursor = page.cursor
                if not page.left or time.monotonic() > self.used + READ_SECONDS:
                    break
            self._seen.forget_oldest()
            for bar in [bar for bar in self._counts if bar < first]:
                del self._counts[bar]
            newest = [r for r in reversed(self._newest.values()) if r.time >= where.since][:rows]
            return self._charts(first) | {"left": page.left, "rows": list(map(_row, newest))}

    async def lag(self, admin: Admin) -> float:
        """Only a first page tells it, so this asks for one that starts now."""
        if time.monotonic() >= self._lag_due:
            page = await admin.read(ReadFeed(FeedFilter(since=time.time())), FeedPage)
            self._lag, self._lag_due = page.lag, time.monotonic() + LAG_SECONDS
        return self._lag

    def _filter(self, since: float) -> FeedFilter:
        wanted = self._wanted
        return FeedFilter(
            since=since,
            verdicts=(wanted.verdict,) if wanted.verdict else (),
            rules=(wanted.rule,) if wanted.rule else (),
            tools=(wanted.tool,) if wanted.tool else (),
            # Erasing an entity feeds its rows again with none, which must replace those here.
            entities=(wanted.entity, "") if wanted.entity else (),
            shadow_differs=bool(wanted.shadow),
            not_enforced=wanted.unenforced,
        )

    def _fits(self, row: FeedRow) -> bool:
        entity, shadow = self._wanted.entity, self._wanted.shadow
        return bool(row.entity or not entity) and (
            shadow in ("", "any") or any(each.revision == shadow for each in row.differing)
        )

    def _add(self, rows: list[FeedRow]) -> None:
        for row in self._seen.new(filter(self._fits, rows)):
            counts = self._counts[int(row.time // self._width)]
            counts[row.verdict,] += 1
            for rule in row.rule_ids:
                known = len(counts) < MOST_COUNTS or (row.verdict, rule) in counts
                counts[row.verdict, rule if known else ""] += 1
            for shadow in row.shadows:
                counts["shadow", shadow.revision, shadow_outcome(row, shadow)] += 1
        latest = (self._newest | {row.id: row for row in rows}).values()
        # Reversed, so that of two rows with one time, the later one comes first.
        kept = heapq.nlargest(MOST_ROWS, filter(self._fits, reversed(latest)), attrgetter("time"))
        self._newest = {row.id: row for row in reversed(kept)}

    def _charts(self, first: int) -> JsonObject:
        verdicts: defaultdict[str, list[int]] = defaultdict(lambda: [0] * self._bars)
        totals: Counter[tuple[str, ...]] = Counter()
        for bar, counts in self._counts.items():
            totals.update(counts)
            for key, count in counts.items():
                if len(key) == 1:  # a worker's clock may be ahead of this one
                    verdicts[key[0]][min(bar - first, self._bars - 1)] += count
        rules = [(*key, count) for key, count in totals.most_common() if len(key) == 2]
        rules.sort(key=lambda each: each[0] == "allow")
        return {
            "start": first * self._width,
            "width": self._width,
            "bars": self._bars,
            "verdicts": verdicts,
            "rules": [
                {"verdict": verdict, "rule": rule, "name": label(str(rule)), "count": count}
                for verdict, rule, count in rules[:MOST_RULES]
            ],
            "otherRules": len(rules[MOST_RULES:]),
            "shadows": [(*key[1:], count) for key, count in totals.most_common() if len(key) == 3],
        }


class Tallies:
    def __init__(self) -> None:
        self._kept: dict[tuple[str, DecisionsWanted], FeedTally] = {}

    async def answer(self, caller: SignedRequest, wanted: DecisionsWanted) -> JsonObject:
        key = caller.relay.sender[0], replace(wanted, rows=0)
        recent = heapq.nlargest(MOST_TALLIES, self._kept.items(), lambda item: item[1].used)
        self._kept = {k: each for k, each in recent if time.monotonic() - each.used < IDLE_SECONDS}
        tally = self._kept.get(key) or FeedTally(wanted)
        admin = Admin(caller.client)
        answer = await tally.advance(admin, wanted.rows)
        self._kept[key] = tally  # only now, so that a caller who is refused displaces nothing
        return answer | {"lag": await tally.lag(admin)}


def _row(row: FeedRow) -> JsonObject:
    """The feed is masked already. A review leads to the ask that it answered."""
    notes = ["not enforced"] * (row.enforced is False)
    notes += (f"shadow: {shadow_outcome(row, each)}" for each in row.differing)
    return {
        "time": row.time,
        "verdict": row.verdict,
        "session": row.session,
        "step": split_decision_id(row.decision if row.kind == "review" else row.id)[1],
        "call": label(row.tool or f"({row.kind})"),
        "rules": label(", ".join(row.rule_ids)),
        "who": label(f"{row.principal} for {row.by}" if row.by else row.principal),
        "entity": label(row.entity),
        "where": label(row.session),
        "notes": notes,
    }
