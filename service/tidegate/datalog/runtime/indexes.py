"""The rows of a view, kept as entries join a log, and the questions that need no search.

A scope is a bitmap of the entries that a question may see, or None for all.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from operator import itemgetter
from typing import Any

from pyroaring import AbstractBitMap, BitMap

from tidegate.datalog.ir import ANY, Link, View
from tidegate.datalog.runtime.execution import MAX_WITNESSES, Fault, Picked, Row, Run, Witness

MAX_FLAT_ROWS = 6  # of one key, in a plain tuple; most keys have no more, and a Bucket is large
MAX_UNSIFTED = 40  # texts of one key that are quicker to read than to look up by their bytes
MAX_NOTES = 4  # different ones for one key; every search of the key tries each
SEARCH_STEPS = 16  # to start a search, or for one operation on bitmaps

Scope = AbstractBitMap | None

_first = itemgetter(0)


class Bucket:
    """The rows of one key: in the order of their entries, and grouped by row."""

    __slots__ = ("entries", "groups", "members", "ordered", "rows", "sieve")

    def __init__(self, ordered: bool) -> None:
        self.entries: list[int] = []
        self.rows: list[Row] = []
        self.members = BitMap()
        self.groups: dict[Row, int | BitMap] = {}
        self.ordered: list[Row] | None = [] if ordered else None
        self.sieve: Any = None

    def add(self, entry: int, row: Row) -> None:
        self.entries.append(entry)
        self.rows.append(row)
        self.members.add(entry)
        if not row:
            return
        group = self.groups.get(row)
        if group is None:
            self.groups[row] = entry
            if self.ordered is not None:
                insort(self.ordered, row, key=_first)
        elif isinstance(group, int):
            self.groups[row] = BitMap((group, entry))
        else:
            group.add(entry)

    def remove(self, entry: int, row: Row) -> None:
        place = self.rows.index(row, bisect_left(self.entries, entry))
        del self.entries[place], self.rows[place]
        self.members.discard(entry)  # its other rows are going too
        if not row:
            return
        group = self.groups[row]
        if not isinstance(group, int) and len(group) > 1:
            group.remove(entry)
            return
        del self.groups[row]
        if self.ordered is not None:
            place = bisect_right(self.ordered, row[0], key=_first) - 1
            while self.ordered[place] != row:
                place -= 1
            del self.ordered[place]

    def sift(self) -> None:
        """File the newest row's text by its bytes, and the first time all the earlier ones."""
        start = -1
        if self.sieve is None:
            from tidegate.datalog.runtime.substrings import Substrings  # slow to load

            self.sieve, start = Substrings(), 0
        for entry, row in zip(self.entries[start:], self.rows[start:], strict=True):
            self.sieve.add(entry, row[0])


class Index(dict[Any, Any]):
    """One view's rows in one session: by key, a `Bucket` or a short tuple (entry, row, entry…).

    `failed` holds, by key, the entries whose rows could not be computed, and under `ANY` those
    whose keys could not either. A search that could see one fails too. `noted` holds, in the same
    way, the entries that left a note, which a search that could see one passes on.
    """

    __slots__ = ("failed", "noted")

    def __init__(self) -> None:
        self.failed: dict[Any, tuple[BitMap, Fault]] | None = None
        self.noted: dict[Any, dict[str, BitMap]] = {}

    def add(self, view: View, key: Any, entry: int, row: Row) -> None:
        found = self.get(key, ())
        if type(found) is not tuple:
            found.add(entry, row)
            if view.sieved and (found.sieve or len(found.entries) > MAX_UNSIFTED):
                found.sift()
        elif len(found) < 2 * MAX_FLAT_ROWS:
            self[key] = (*found, entry, row)
        else:
            bucket = self[key] = Bucket(view.ordered)
            for pair in zip((*found[::2], entry), (*found[1::2], row), strict=True):
                bucket.add(*pair)

    def remove(self, view: View, key: Any, entry: int, row: Row) -> None:
        """Undo an `add`."""
        found = self[key]
        if type(found) is tuple:
            pairs = list(zip(found[::2], found[1::2], strict=True))
            pairs.remove((entry, row))
            self[key] = tuple(chain(*pairs))
        else:
            found.remove(entry, row)
        if not (self[key] if type(found) is tuple else found.entries):
            del self[key]

    def forget(self, key: Any, entry: int) -> None:
        """Undo a `fail` and a `note`."""
        if self.failed and key in self.failed:
            self.failed[key][0].discard(entry)
            if not self.failed[key][0]:
                del self.failed[key]
        for note, entries in list(self.noted.get(key, {}).items()):
            entries.discard(entry)
            if not entries:
                del self.noted[key][note]

    def fail(self, key: Any, entry: int, fault: Fault) -> None:
        if self.failed is None:
            self.failed = {}
        self.failed.setdefault(key, (BitMap(), fault))[0].add(entry)

    def note(self, key: Any, entry: int, notes: Iterable[str]) -> None:
        known = self.noted.setdefault(key, {})
        for note in sorted(notes):
            if note in known or len(known) < MAX_NOTES:
                known.setdefault(note, BitMap()).add(entry)

    def failure(self, key: Any, scope: Scope) -> Fault | None:
        for entries, fault in filter(None, map((self.failed or {}).get, (key, ANY))):
            if scope is None or entries.intersect(scope):
                return fault
        return None


def lookup(run: Run, view: View, key: Any, scope: Scope) -> Any:
    """What the view holds for a key. Raises if an entry in scope failed to be indexed under it."""
    index = run.indexes.get(view)
    if index is None:
        return ()
    if index.failed and (fault := index.failure(key, scope)):
        raise Fault(f"{fault.what}, in recorded history", fault.span)
    if index.noted:
        for note, entries in (*index.noted.get(key, {}).items(), *index.noted.get(ANY, {}).items()):
            if scope is None or entries.intersect(scope):
                run.notes.add(f"{note}, in recorded history")
    return index.get(key, ())


def newest(run: Run, view: View, key: Any, scope: Scope) -> int:
    """The last entry in scope, or -1. This is the whole of most checks."""
    found = lookup(run, view, key, scope)
    if type(found) is Bucket:
        last = found.entries[-1]
        return last if scope is None or last in scope else last_in(found.members, scope)
    for entry in found[-2::-2]:
        if scope is None or entry in scope:
            return entry  # type: ignore[no-any-return]
    return -1


def alike(run: Run, pick: Picked) -> Sequence[int] | BitMap:
    """The entries that would have done as well as one that was picked, with it, oldest first."""
    entry, view, key, scope, row = pick
    found = run.indexes[view][key]
    if type(found) is tuple:
        if len(found) == 2:
            return (entry,)
        entries = [found[at - 1] for at in range(1, len(found), 2) if found[at] == row]
        return entries if scope is None else [each for each in entries if each in scope]
    group: int | BitMap = found.groups[row] if row else found.members
    if isinstance(group, int):
        return (entry,)
    # In most sessions the scope has no hole, and this is far quicker than an intersection.
    whole = scope is None or scope.contains_range(found.entries[0], found.entries[-1] + 1)
    return group if whole else group & scope


def last_in(members: BitMap, scope: AbstractBitMap) -> int:
    return (members & scope).max() if members.intersect(scope) else -1


def has_source(link: Link, source: View | None, run: Run, entry: int) -> bool:
    """Whether the entry may have a link from an entry of the view, which has no key."""
    if source is None:
        return bool(link.sources(run, entry))
    index = run.indexes.get(source)
    if index is None:
        return False
    sources, found = link.sources(run, entry), index.get((), ())
    if index.failed and index.failure((), sources):
        return True
    if type(found) is Bucket:
        return found.entries[-1] in sources or found.members.intersect(sources)
    return any(member in sources for member in found[::2])


def count_entries(
    run: Run, view: View | None, key: Any, scope: AbstractBitMap
) -> tuple[int, Witness]:
    """How many entries are in scope, and the first few."""
    run.spend(SEARCH_STEPS)
    if view is not None:
        found = lookup(run, view, key, scope)
        scope = scope & (found.members if type(found) is Bucket else BitMap(found[::2]))
    return len(scope), tuple(islice(scope, MAX_WITNESSES))
