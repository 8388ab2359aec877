"""Counts and sums that are kept running as entries join a log."""

from bisect import bisect_right
from fractions import Fraction
from itertools import accumulate
from typing import Any

from tidegate.datalog.ir import View
from tidegate.datalog.runtime.execution import Row, Run
from tidegate.datalog.runtime.indexes import SEARCH_STEPS, Index, lookup
from tidegate.datalog.runtime.operations import Number, exact, total
from tidegate.datalog.runtime.searches import Bounds, within


class Series:
    """Amounts sorted by a mark, such as a time, with prefix sums for the total of any window.

    Those that were `removed` are a series of their own, so that the later sums need no change.
    """

    __slots__ = ("amounts", "marks", "removed", "sums")

    def __init__(self) -> None:
        self.marks: list[Any] = []
        self.amounts: list[int | Fraction] = []
        self.sums: list[int | Fraction] = [0]  # of each prefix, as far as they are up to date
        self.removed: Series | None = None

    def add(self, mark: Any, amount: int | Fraction) -> None:
        place = bisect_right(self.marks, mark)
        self.marks.insert(place, mark)
        self.amounts.insert(place, amount)
        del self.sums[place + 1 :]
        if len(self.sums) == len(self.amounts):
            self.sums.append(self.sums[-1] + self.amounts[-1])

    def between(self, low: int, high: int) -> int | Fraction:
        if high >= len(self.sums):
            stale = self.amounts[len(self.sums) - 1 :]
            self.sums[-1:] = accumulate(stale, initial=self.sums[-1])
        return self.sums[high] - self.sums[low]


class Tally(Index):
    """An aggregate's index: by key, a `Series` or (count, sum). A row starts (mark, amount)."""

    __slots__ = ("seen",)

    def __init__(self) -> None:
        super().__init__()
        self.seen: dict[tuple[Any, Row], int] = {}  # how many entries have each row

    def add(self, view: View, key: Any, entry: int, row: Row) -> None:
        if view.tally == "once":
            self.seen[key, row] = times = self.seen.get((key, row), 0) + 1
            if times > 1:
                return
        if not view.ordered:
            count, amount = self.get(key, (0, 0))
            self[key] = count + 1, amount + exact(row[1])
            return
        if key not in self:
            self[key] = Series()
        self[key].add(row[0], exact(row[1]))

    def remove(self, view: View, key: Any, entry: int, row: Row) -> None:
        if view.tally == "once" and (others := self.seen.pop((key, row)) - 1):
            self.seen[key, row] = others
        elif view.ordered:
            series = self[key]
            series.removed = series.removed or Series()
            series.removed.add(row[0], exact(row[1]))
        else:
            count, amount = self[key]
            self[key] = count - 1, amount - exact(row[1])


def running(run: Run, view: View, key: Any, fold: str, bounds: Bounds) -> Number | None:
    """The `count`, `sum` or `mean` for a key, over the rows whose mark is within the bounds."""
    found = lookup(run, view, key, None)
    if type(found) is not Series:
        return total(fold, *(found or (0, 0)))
    run.spend(SEARCH_STEPS)
    low, high = within(found.marks, bounds)
    count, amount = high - low, 0 if fold == "count" else found.between(low, high)
    if removed := found.removed:
        low, high = within(removed.marks, bounds)
        count -= high - low
        amount -= 0 if fold == "count" else removed.between(low, high)
    return total(fold, count, amount)
