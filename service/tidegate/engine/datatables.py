"""A data set's rows as a table that a policy's code can look values up in.

The rows stay as the text that they were stored as, and an index is three arrays of numbers. Python
objects for them would take several times the memory, and to grow, scan or free a million of those
would stop every thread. Each step of a build here is one chunk, or is in numpy.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any
from weakref import WeakSet, WeakValueDictionary

import msgspec
import numpy as np

from tidegate.datalog.runtime.execution import Fault, Row
from tidegate.engine.datasets import Reading
from tidegate.text.cells import (
    READERS,
    Flaw,
    addresses_inside,
    column_name,
    first_domain,
    first_flawed,
    first_pattern,
    key_flaws,
    likeness,
    plain_case,
)
from tidegate.wire.data import MAX_DATA_COLUMNS, MAX_DATA_ROWS, MAX_ROW_BYTES

# A row is filed under 40 bits for its key's `likeness`, and then 23 for the key itself.
_EXACT = 2**23 - 1
_ALIKE = 2**63 - 1 - _EXACT
_OFFSET_BITS = 19  # of a row's place, below the number of its chunk
_OFFSET = 2**_OFFSET_BITS - 1

_decoder = msgspec.json.Decoder(list[str])
_Pick = tuple[int, str]  # a column of the set, and the type that it is read as


class PackedRows:
    """The rows of a version. `places` says where each starts."""

    def __init__(self, columns: tuple[str, ...], chunks: Sequence[bytes]) -> None:
        self.columns, self.chunks, self.width, self.count = columns, chunks, len(columns), 0
        self.indexes: WeakValueDictionary[tuple[_Pick, ...], _Filing] = WeakValueDictionary()
        self.tables: WeakSet[DataTable] = WeakSet()
        places = [np.empty(0, np.uint32)]
        for number, chunk in enumerate(chunks):
            ends = np.flatnonzero(np.frombuffer(chunk, np.uint8) == ord("\n")) + 1
            sizes = np.diff(ends, prepend=0)
            rows = [*map(_decoder.decode, chunk.split(b"\n")[:-1])]
            if not rows or ends[-1] != len(chunk) or sizes.max() > MAX_ROW_BYTES:
                raise ValueError(f"a chunk is whole lines, each of up to {MAX_ROW_BYTES:,} bytes")
            self.width, self.count = self.width or len(rows[0]), self.count + len(rows)
            if {*map(len, rows)} != {self.width} or not 0 < self.width <= MAX_DATA_COLUMNS:
                raise ValueError(f"every row has the same columns, from 1 to {MAX_DATA_COLUMNS}")
            if self.count > MAX_DATA_ROWS:
                raise ValueError(f"a data set has at most {MAX_DATA_ROWS:,} rows")
            places.append((ends - sizes + (number << _OFFSET_BITS)).astype(np.uint32))
        self.places = np.concatenate(places)

    def at(self, place: int) -> list[str]:
        chunk, start = self.chunks[place >> _OFFSET_BITS], place & _OFFSET
        return _decoder.decode(chunk[start : chunk.index(b"\n", start)])

    def cells(self, columns: Sequence[int]) -> Iterator[tuple[int, list[list[str]]]]:
        """For each chunk, the number of its first row, and its cells in these columns."""
        number = 1
        for chunk in self.chunks:
            rows = _decoder.decode_lines(chunk)
            yield number, [[row[column] for row in rows] for column in columns]
            number += len(rows)

    def release(self) -> None:
        """After this a lookup raises. It never finds the table empty."""
        for held in (*self.indexes.values(), *self.tables, self):
            vars(held).clear()


class _Filing:
    """The places of all rows, in the order of their keys' hashes. `starts` cuts that into runs."""

    def __init__(self, rows: PackedRows, picks: tuple[_Pick, ...]) -> None:
        parts = [np.empty(0, np.int64)]
        flaws: dict[int, list[Flaw]] = {}
        self.first_pattern = ""  # why it does not fit a policy that takes each row as one value
        self.first_domain = ""  # likewise, for one that looks up no domains
        for number, columns in rows.cells([column for column, _ in picks]):
            exact, alike = [], []
            for (column, kind), cells in zip(picks, columns, strict=True):
                if kind == "symbol":
                    flaws[column] = flaws.get(column) or key_flaws(cells)
                    if flawed := first_flawed(cells, flaws[column]):
                        raise _bad_cell(number + flawed[0], column, cells[flawed[0]], flawed[1])
                    if not self.first_pattern and (at := first_pattern(cells, flaws[column])):
                        bad = _bad_cell(number + at[0], column, cells[at[0]], at[1])
                        self.first_pattern = str(bad)
                    if not self.first_domain and (at := first_domain(cells, flaws[column])):
                        bad = _bad_cell(number + at[0], column, cells[at[0]], at[1])
                        self.first_domain = str(bad)
                exact.append(cells if kind == "symbol" else [*map(READERS[kind], cells)])
                alike.append([*map(likeness, cells)] if kind == "symbol" else exact[-1])
            parts.append(_hashes(alike) & _ALIKE | _hashes(exact) & _EXACT)
        hashes = np.concatenate(parts)
        order = np.argsort(hashes, kind="stable")  # so a key's rows come as they were put
        hashes = hashes[order]
        bits = (rows.count // 2).bit_length()
        self.shift = 63 - bits
        starts = np.searchsorted(hashes >> self.shift, np.arange(2**bits + 1))
        # Python reads one number from a memoryview far faster than from an array.
        self.hashes, self.places = hashes.data, rows.places[order].data
        self.starts = starts.astype(np.uint32).data


class DataTable:
    """Stands for a `Table`. Raises `ValueError` unless every row fits the declaration."""

    def __init__(self, packed: PackedRows, reading: Reading) -> None:
        self._packed, picks = packed, _picks(packed, reading)
        self._readers = [(column, READERS[kind]) for column, kind in picks]
        numeric = [(column, READERS[kind]) for column, kind in picks if kind != "symbol"]
        for first, columns in packed.cells([column for column, _ in numeric]) if numeric else ():
            for (column, read), cells in zip(numeric, columns, strict=True):
                for number, cell in enumerate(cells, first):
                    try:
                        read(cell)
                    except ValueError as error:
                        raise _bad_cell(number, column, cell, str(error)) from None
        self._keyed = {}
        for key in reading.keys:
            picked = tuple(picks[column] for column in key)
            filing = packed.indexes[picked] = packed.indexes.get(picked) or _Filing(packed, picked)
            if filing.first_pattern and not reading.patterns:
                raise ValueError(filing.first_pattern)
            if filing.first_domain and not reading.domains:
                raise ValueError(filing.first_domain)
            self._keyed[key] = _Keyed(self, filing, key, reading.data)
        packed.tables.add(self)

    @property
    def rows(self) -> "DataTable":
        return self

    def by(self, columns: tuple[int, ...]) -> "_Keyed":
        return self._keyed[columns]

    def row(self, place: int) -> Row:
        cells = self._packed.at(place)
        return tuple([read(cells[column]) for column, read in self._readers])

    def __len__(self) -> int:
        return self._packed.count

    def __iter__(self) -> Iterator[Row]:
        return map(self.row, self._packed.places.data)


class _Keyed:
    """A table's rows by some of its columns. The key of one column is a value, and not a tuple."""

    def __init__(self, table: DataTable, filing: _Filing, key: tuple[int, ...], name: str) -> None:
        self._table, self._filing, self._key, self._name = table, filing, key, name

    def __contains__(self, key: Any) -> bool:
        return bool(self.get(key, ()))

    def get(self, key: Any, default: tuple[()]) -> Iterator[Row] | tuple[()]:
        """Raises for a key that is only like a row's: to say no could lift a deny-list."""
        values, filing = (key,) if len(self._key) == 1 else key, self._filing
        alike = _likenesses(values)
        least = hash(alike) & _ALIKE
        run = least >> filing.shift
        end = filing.starts[run + 1]
        start = bisect_left(filing.hashes, least, filing.starts[run], end)
        if start == end or filing.hashes[start] > least | _EXACT:
            return self._none_inside(values)
        values = tuple([plain_case(value) if type(value) is str else value for value in values])
        exact = least | hash(values) & _EXACT
        rows = self._between(bisect_left(filing.hashes, exact, start, end), end, exact)
        found = (row for row, has in rows if has == values)
        if first := next(found, None):
            return chain((first,), found)
        if any(_likenesses(has) == alike for _, has in self._between(start, end, least | _EXACT)):
            raise self._alike()
        return self._none_inside(values)

    def _none_inside(self, values: Row) -> tuple[()]:
        """Raises if a value such as `Eve <eve@evil.test>` stands for an address that is listed."""
        for n, value in enumerate(values):
            for address in addresses_inside(value) if type(value) is str else ():
                key = (*values[:n], address, *values[n + 1 :])
                if (key if key[1:] else address) in self:
                    raise self._alike()
        return ()

    def _alike(self) -> Fault:
        return Fault(
            f"a value differs from one in the data set {self._name!r} only in letter case, "
            "spacing, the form of its letters or what is written around it"
        )

    def _between(self, start: int, end: int, most: int) -> Iterator[tuple[Row, Row]]:
        """Each row from `start` on, with its key, while its hash is at most `most`."""
        filing = self._filing
        while start < end and filing.hashes[start] <= most:
            row = self._table.row(filing.places[start])
            yield row, tuple([row[column] for column in self._key])
            start += 1


def _likenesses(values: Row) -> Row:
    return tuple([likeness(v) if type(v) is str and len(v) <= MAX_ROW_BYTES else v for v in values])


def _hashes(columns: Sequence[Sequence[object]]) -> "np.typing.NDArray[np.int64]":
    return np.fromiter(map(hash, zip(*columns, strict=True)), np.int64, len(columns[0]))


def _picks(packed: PackedRows, reading: Reading) -> list[_Pick]:
    """Columns go by name if they have names. That also catches a row taken for the header."""
    names = [_bare(name) for name, _ in reading.columns]
    kinds = [kind for _, kind in reading.columns]
    if packed.columns:
        known = [*map(_bare, packed.columns)]
        for name, (written, _) in zip(names, reading.columns, strict=True):
            if (count := known.count(name)) != 1:
                raise ValueError(
                    f"it has {'several columns' if count else 'no column'} `{written}`, and its "
                    f"header is `{', '.join(packed.columns)}`. Use those names, or if that line is "
                    "a row or a title, give the file a header"
                )
        return [*zip(map(known.index, names), kinds, strict=True)]
    if packed.count and packed.width != len(names):
        raise ValueError(
            f"it has {packed.width} columns with no names, and {len(names)} are declared. Give it "
            "a header, to pick columns by name"
        )
    if packed.count and names[1:] and {*map(_bare, packed.at(0))} == {*names}:
        raise ValueError("its first row is the columns' names, and was not put as a header")
    return [*enumerate(kinds)]


def _bare(heading: str) -> str:
    return column_name(heading).replace("_", "")


def _bad_cell(row: int, column: int, cell: str, why: str) -> ValueError:
    return ValueError(f"in row {row:,}, column {column + 1}, {cell[:60]!r} {why}")
