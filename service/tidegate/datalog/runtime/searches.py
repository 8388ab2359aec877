"""Goes through the entries or the rows that a view has for one key, skipping all that it can."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pyroaring import AbstractBitMap, BitMap, FrozenBitMap

from tidegate.datalog.ir import Link, View
from tidegate.datalog.runtime.execution import Row, Run
from tidegate.datalog.runtime.indexes import (
    MAX_UNSIFTED,
    SEARCH_STEPS,
    Bucket,
    Scope,
    last_in,
    lookup,
)

MAX_PROBES = 4  # entries tried one by one before whole bitmaps are intersected
MAX_ROW_PROBES = 16  # the same, for rows

Bounds = Sequence[tuple[Callable[[Any], bool], bool]]  # tests, and whether each is rising

_NOTHING = FrozenBitMap()


def earliest(run: Run, view: View, key: Any, scope: Scope) -> int | None:
    """The first entry in scope, None if there is none, or -1 if a failed entry hides it."""
    index = run.indexes.get(view)
    if index is not None and index.failed and index.failure(key, scope):
        return -1
    found = next(Walk(run, view, key, scope, 0).go("up"), None)
    return None if found is None else found[0]


def within(values: Sequence[Any], bounds: Bounds) -> tuple[int, int]:
    """The slice of the sorted values that passes every test."""
    low, high = 0, len(values)
    for test, rising in bounds:
        if low < high and rising and not test(values[low]):
            low = bisect_left(values, True, low, high, key=test)
        elif low < high and not rising and not test(values[high - 1]):
            high = bisect_left(values, True, low, high, key=lambda value: not test(value))
    return low, high


def position_of(source: int, listed: Sequence[int]) -> int:
    """Where it is among sources that ascend: a range or a bitmap."""
    return listed.rank(source) - 1 if isinstance(listed, AbstractBitMap) else listed.index(source)


def source_at(listed: Sequence[int], position: Any) -> int:
    return listed[position] if type(position) is int and 0 <= position < len(listed) else -1


class Walk:
    """Goes through one key's entries in scope, or with no view through all `size` of a log.

    Given a `needle`, it may skip the entries whose text does not hold that.
    """

    __slots__ = (
        *("bucket", "entries", "misses", "narrowed", "needle", "pruned", "rows", "run", "scope"),
        "view",
    )

    def __init__(self, run: Run, view: View | None, key: Any, scope: Scope, size: int) -> None:
        run.spend(SEARCH_STEPS)
        self.run, self.view, self.scope = run, view, scope
        self.needle: str | None = None
        self.bucket: Bucket | None = None
        self.narrowed = self.pruned = False
        self.misses = 0
        found = None if view is None else lookup(run, view, key, scope)
        if found is None:
            self.entries: Sequence[int] = range(size)
            self.rows: Sequence[Row] = ()
            self.misses = MAX_PROBES
        elif type(found) is Bucket:
            self.bucket, self.entries, self.rows = found, found.entries, found.rows
        else:
            self.entries, self.rows = found[::2], found[1::2]

    def go(
        self,
        order: str,
        bounds: Bounds = (),
        after: int = -1,
        done: set[Row] | None = None,
        frontier: Link | None = None,
    ) -> Iterator[tuple[int, Row]]:
        """Each entry with its row, in `order`: `up`, `down`, or from both `ends` in turn.

        With `done`, skip the entries whose row has been given already.
        """
        entries, rows = self.entries, self.rows
        low, high = within(entries, bounds) if bounds else (0, len(entries))
        if after >= 0:
            low = bisect_right(entries, after, low, high)
        step = 1 if order == "up" else -1
        tries = 0 if self.needle is None else MAX_PROBES + 1
        while low < high:
            if tries and not (tries := tries - 1):
                self._sift()
            place = self._seek(low, high, step)
            if not low <= place < high:
                return
            low, high = (place + 1, high) if step > 0 else (low, place)
            if order == "ends":
                # A path through the newest entries, or else straight from its first, is the
                # likeliest. Taking both ends in turn finds either at once.
                step = -step
            entry, row = entries[place], rows[place] if rows else ()
            if done is not None and row in done:
                self._skip(row)
                continue
            self.pruned = False
            yield entry, row
            if frontier is not None:
                self.prune(frontier, entry)
            elif done is not None and not self.pruned:
                if not row:
                    return
                done.add(row)

    def along(self, listed: Sequence[int], order: str, bounds: Bounds) -> Iterator[tuple[int, Row]]:
        """The same in the order of `listed`. Bounds test the position, which ends each row."""
        low, high = within(range(len(listed)), bounds)
        if isinstance(listed, range | AbstractBitMap) and low < high:
            last = listed[high - 1]
            for entry, row in self.go(order, [(lambda e: e <= last, False)], listed[low] - 1):
                yield entry, (*row, position_of(entry, listed))
            return
        entries, rows = self.entries, self.rows
        for position in range(low, high)[:: 1 if order == "up" else -1]:
            self.run.spend(2)
            if (entry := listed[position]) in (listed if self.scope is None else self.scope):
                for place in range(bisect_left(entries, entry), bisect_right(entries, entry)):
                    yield entry, (*(rows[place] if rows else ()), position)

    def _sift(self) -> None:
        """The first few were not it, so keep to the entries that may hold the needle."""
        sieve = self.bucket and self.bucket.sieve
        if self.bucket and sieve and (found := sieve.find(self.needle)) is not None:
            self.run.spend(4 * SEARCH_STEPS)
            found &= self.bucket.members  # it still files those that were withdrawn
            self.scope = found if self.scope is None else self.scope & found
            self.misses, self.narrowed = MAX_PROBES, True

    def _seek(self, low: int, high: int, step: int) -> int:
        """The first place from one end whose entry is in scope, or one past the other end."""
        entries, scope, bucket = self.entries, self.scope, self.bucket
        place = low if step > 0 else high - 1
        if scope is None:
            return place
        while low <= place < high and entries[place] not in scope:
            if self.misses < MAX_PROBES or (self.view and not bucket):
                self.misses += 1
                place += step
                continue
            self.run.spend(SEARCH_STEPS)
            if bucket is not None and not self.narrowed:
                scope = self.scope = scope & bucket.members
                self.narrowed = True
            rank = scope.rank(entries[place])
            if step > 0:
                return bisect_left(entries, scope[rank]) if rank < len(scope) else high
            return bisect_right(entries, scope[rank - 1]) - 1 if rank else -1
        return place

    def prune(self, link: Link, entry: int) -> None:
        """Skip the entry's sources by this link."""
        self.pruned = True
        self._remove(link.sources(self.run, entry))

    def close(self) -> None:
        """Skip all that is left."""
        self.scope, self.misses = _NOTHING, MAX_PROBES

    def _skip(self, row: Row) -> None:
        self.run.spend(2)
        bucket = self.bucket
        # Where an entry can have several rows, the others may be new.
        if bucket is not None and len(bucket.members) == len(bucket.entries):
            group = bucket.groups[row]
            self._remove(BitMap((group,)) if isinstance(group, int) else group)

    def _remove(self, gone: AbstractBitMap) -> None:
        self.run.spend(SEARCH_STEPS)
        if self.scope is None:
            self.scope = self.bucket.members if self.bucket else BitMap(self.entries)
        self.scope, self.misses = self.scope - gone, MAX_PROBES


def distinct_rows(
    run: Run, view: View, key: Any, scope: Scope, order: str, bounds: Bounds, needle: str | None
) -> Iterator[tuple[int, Row]]:
    """Each row that some entry in scope has, with such an entry. Bounds test its first column."""
    found = lookup(run, view, key, scope)
    run.spend(4)
    done: set[Row] = set()
    if needle and type(found) is Bucket and len(found.groups) > MAX_UNSIFTED and not view.ordered:
        walk = Walk(run, view, key, scope, 0)
        walk.needle = needle
        pairs = walk.go("down", done=done)
    elif type(found) is Bucket:
        misses, patience = 0, MAX_ROW_PROBES
        for row in _candidates(found, order, bounds):
            group = found.groups[row]
            entry = group if isinstance(group, int) else group.max()
            if scope is not None and entry not in scope:
                entry = -1 if isinstance(group, int) else last_in(group, scope)
            if entry >= 0:
                yield entry, row
                done.add(row)
                continue
            run.spend(2)
            misses += 1
            # Most rows may be out of scope. Go by entry as soon as that is sure to be no worse.
            if misses == MAX_ROW_PROBES and view.ordered and scope is not None:
                patience = found.members.intersection_cardinality(scope)
            if misses > patience:
                break
        else:
            return
        pairs = Walk(run, view, key, scope, 0).go("down", done=done)
    else:
        seen = zip(found[1::2], found[::2], strict=True)
        newest = {row: entry for row, entry in seen if scope is None or entry in scope}
        pairs = zip(reversed(newest.values()), reversed(newest), strict=True)
    if view.ordered:
        listed = sorted(pairs, key=lambda pair: pair[1][0], reverse=order == "down")
        run.spend(4 * len(listed))
        pairs = (pair for pair in listed if all(test(pair[1][0]) for test, _ in bounds))
    yield from pairs


def _candidates(bucket: Bucket, order: str, bounds: Bounds) -> Iterator[Row]:
    if bucket.ordered is None:
        return reversed(bucket.groups)
    tests = [(_on_first(test), rising) for test, rising in bounds]
    places = range(*within(bucket.ordered, tests))
    return map(bucket.ordered.__getitem__, places if order == "up" else reversed(places))


def _on_first(test: Callable[[Any], bool]) -> Callable[[Row], bool]:
    return lambda row: test(row[0])
