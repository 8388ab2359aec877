"""Rows, from Python or from a file, in the form in which a data set is stored."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import chain
from typing import Any

import msgspec

from tidegate.engine.datasets import DataSet
from tidegate.errors import InvalidRequest
from tidegate.text.cells import PADDING, column_name, plain_case
from tidegate.wire import data as wire
from tidegate.wire.subjects import checked_name

# A path names a file. A row is one value, a sequence of them, or a mapping from columns' names.
DataLike = DataSet | os.PathLike[str] | Iterable[Any]

MAX_HEADING_CHARS = 128

_encode = msgspec.json.Encoder().encode


def load_data(name: str, data: DataLike) -> DataSet:
    """Raises `InvalidRequest`, with the place and the cause, for what is not a clean table."""
    checked_name(name, "data set's name")
    if isinstance(data, DataSet):
        return data
    if isinstance(data, os.PathLike):
        from tidegate.client.datafiles import read_data_file

        return read_data_file(data)
    try:
        if isinstance(data, str | bytes | Mapping) or not isinstance(data, Iterable):
            raise ValueError("give a list of rows, or a file's Path")
        # A set's order differs between runs, and the version would with it.
        rows = sorted(data, key=repr) if isinstance(data, set | frozenset) else data
        return from_values(enumerate(rows, 1), "row")
    except ValueError as error:
        raise InvalidRequest(f"the data set {name!r}: {error}") from None


def from_values(rows: Iterable[tuple[int, Any]], unit: str) -> DataSet:
    """Numbered rows of Python or JSON values. None of them is a header."""
    rows = iter(rows)
    if (first := next(rows, None)) is None:
        return pack((), (), unit)
    rows = chain([first], rows)
    if not isinstance(first[1], Mapping):
        listed = ((n, row if isinstance(row, list | tuple) else (row,)) for n, row in rows)
        return pack((), _as_text(listed, unit), unit)
    records = list(rows)
    spellings: dict[Any, None] = {}
    for number, record in records:
        if not isinstance(record, Mapping):
            raise ValueError(f"{unit} {number:,} has no names for its values, and the first has")
        spellings.update(dict.fromkeys(record))
        if len(spellings) > wire.MAX_DATA_COLUMNS:
            raise ValueError(f"a data set has at most {wire.MAX_DATA_COLUMNS} columns")
    listed = ((n, [record.get(key) for key in spellings]) for n, record in records)
    return pack([*map(str, spellings)], _as_text(listed, unit), unit)


def _as_text(
    rows: Iterable[tuple[int, Sequence[Any]]], unit: str
) -> Iterator[tuple[int, list[str]]]:
    for number, row in rows:
        cells = []
        for value in row:
            if isinstance(value, str):
                cells.append(value.strip(PADDING))
            elif value is None or isinstance(value, bool):
                cells.append("" if value is None else str(value).lower())
            elif isinstance(value, int | float | Decimal):
                cells.append(str(value))
            else:
                kind = type(value).__name__
                raise ValueError(f"{unit} {number:,} holds a {kind}: a value is text or a number")
        yield number, cells


def pack(header: Sequence[str], rows: Iterable[tuple[int, list[str]]], unit: str) -> DataSet:
    """Numbered rows of cells with no padding. Empty and repeated rows are left out."""
    columns = tuple(column_name(heading)[:MAX_HEADING_CHARS] for heading in header)
    if twice := [name for name in columns if name and columns.count(name) > 1]:
        raise ValueError(f"two columns are named `{twice[0]}`")
    chunks, chunk, seen, width, size = [], bytearray(), set(), len(columns), 0
    for number, cells in rows:
        if not any(cells):
            continue
        if len(cells) != (width := width or len(cells)):
            raise ValueError(f"{unit} {number:,} has {len(cells)} values, and others have {width}")
        try:
            line = _encode([*map(plain_case, cells)])
        except UnicodeError:
            raise ValueError(f"{unit} {number:,} is not valid Unicode") from None
        if line in seen:
            continue
        seen.add(line)
        size += len(line) + 1
        if b"\\u0000" in line and "\0" in "".join(cells):
            raise ValueError(f"{unit} {number:,} holds a NUL character: is it UTF-16, or not text?")
        if len(line) >= wire.MAX_ROW_BYTES or width > wire.MAX_DATA_COLUMNS:
            most = f"{wire.MAX_ROW_BYTES:,} bytes or {wire.MAX_DATA_COLUMNS} columns"
            raise ValueError(f"{unit} {number:,} is over the limit of {most}")
        if len(seen) > wire.MAX_DATA_ROWS or size > wire.MAX_DATA_BYTES:
            most = f"{wire.MAX_DATA_ROWS:,} rows and {wire.MAX_DATA_BYTES >> 20} MiB"
            raise ValueError(f"a data set holds at most {most}")
        if len(chunk) + len(line) >= wire.MAX_CHUNK_BYTES:
            chunks.append(bytes(chunk))
            chunk.clear()
        chunk += line + b"\n"
    chunks += [bytes(chunk)] if chunk else []
    return DataSet(wire.version_of(columns, chunks), columns, chunks)
