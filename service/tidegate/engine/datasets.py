"""The operator's data sets, and how a policy's declaration reads one."""

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:  # it loads numpy
    from tidegate.engine.datatables import DataTable, PackedRows

MAX_TABLES = 64  # kept ready for one set; a tenant's policies mostly declare it in one or two ways


class Reading(Struct, frozen=True):
    """How a policy reads the set `data`: its columns' names and types, and those it looks up by.

    Without `patterns`, no rule could find a row such as `*.example.com`. Without `domains`,
    none could find `example.com` among mail addresses.
    """

    data: str
    columns: tuple[tuple[str, str], ...]
    keys: tuple[tuple[int, ...], ...]
    patterns: bool = False
    domains: bool = False


class DataNotReady(Exception):
    """A check needs tables that the host must `prepare`. Nothing has changed, so ask again then."""

    def __init__(self, readings: Sequence[Reading]) -> None:
        self.readings = readings


class DataSet:
    """One version of a set, which all sessions share. `columns` is empty if they have no names.

    With its `chunks`, it builds each table when that is first asked for. A host that cannot wait
    so long leaves them out, and calls `fill` and `prepare` from a thread.
    """

    def __init__(
        self, version: str, columns: tuple[str, ...], chunks: Sequence[bytes] | None = None
    ) -> None:
        self.version, self.columns, self.chunks = version, columns, chunks
        self._on_demand = chunks is not None
        self._rows: PackedRows | None = None
        self._tables: dict[Reading, DataTable | str] = {}

    def fill(self, chunks: Sequence[bytes]) -> "PackedRows":
        """Raises `ValueError` unless they hold well-formed rows."""
        from tidegate.engine.datatables import PackedRows

        self._rows, self.chunks = PackedRows(self.columns, chunks), chunks
        return self._rows

    def prepare(self, reading: Reading) -> "DataTable | str":
        """The table for a declaration, or else why the rows do not fit it."""
        from tidegate.engine.datatables import DataTable

        if (table := self._tables.get(reading)) is None:
            assert self.chunks is not None
            try:
                table = DataTable(self._rows or self.fill(self.chunks), reading)
            except ValueError as error:
                table = f"The data set {reading.data!r} does not fit its declaration: {error}"
            self._tables = dict([*self._tables.items(), (reading, table)][-MAX_TABLES:])
        return table

    def table(self, reading: Reading) -> "DataTable | str | None":
        """As `prepare`, or None if that is for the host to do."""
        return self.prepare(reading) if self._on_demand else self._tables.get(reading)

    @property
    def rows(self) -> int:
        return (self._rows or self.fill(self.chunks or ())).count

    @property
    def held_bytes(self) -> int:
        """An estimate of its memory: the rows' text, and a few numbers a row for each index."""
        if (rows := self._rows) is None:
            return 0
        return sum(map(len, rows.chunks)) + rows.count * (4 + 16 * len(rows.indexes))

    @property
    def readings(self) -> list[Reading]:
        return list(self._tables)

    def release(self) -> None:
        """Free a version that is out of force, though idle sessions still point at its tables."""
        if self._rows is not None:
            self._rows.release()
        self._rows, self.chunks, self._tables = None, None, {}


DataSets = Mapping[str, DataSet]
NO_DATA: DataSets = MappingProxyType({})


def misfit(readings: Iterable[Reading], data: DataSets) -> str:
    """Why these cannot all be read, as far as their tables are ready, or "" if they can."""
    for reading in readings:
        if reading.data not in data:
            return f"The policy reads the data set {reading.data!r}, and there is none of that name"
        if isinstance(table := data[reading.data].table(reading), str):
            return table
    return ""
