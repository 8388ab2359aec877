"""What generated code runs on: the work budget, tables of rows, and fixpoints."""

from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import Any

from tidegate.datalog.syntax import SourceSpan

ROW_STEPS = 16  # to keep a row, besides its columns; so the budget bounds memory as well as time
CHARS_COMPARED_PER_STEP = 4_096
MAX_WITNESSES = 8  # entries cited for one conclusion; enough to see why, and flat

Row = tuple[Any, ...]
# An entry, and the view, key, scope and row by which it was found. Any other there would have done.
Picked = tuple[int, Any, Any, Any, Row]
Witness = tuple[int | Picked, ...]  # the entries that prove a row
Rows = dict[Row, Witness]


class Fault(Exception):
    """Evaluation cannot go on, through the program's fault or its input's.

    `what` quotes none of the input. `span` is where it happened, once that is known.
    """

    def __init__(self, what: str, span: SourceSpan | None = None) -> None:
        super().__init__(what)
        self.what = what
        self.span = span


def exhausted() -> Fault:
    return Fault("it needs more work than the budget allows")


def compare_steps(value: Any) -> int:
    """The extra steps to charge for comparing a value: none unless it is long or a record."""
    if type(value) is str:
        return len(value) // CHARS_COMPARED_PER_STEP
    return len(value) + sum(map(compare_steps, value)) if type(value) is tuple else 0


class Table:
    """All the rows of a relation, with an index for each set of columns that is asked by."""

    __slots__ = ("indexes", "rows")

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.indexes: dict[tuple[int, ...], dict[Any, list[Row]]] = {}

    def by(self, columns: tuple[int, ...]) -> dict[Any, list[Row]]:
        index = self.indexes.get(columns)
        if index is None:
            # Assigned only when whole, as threads share the tables of a compiled program.
            index = self.indexes[columns] = _file(self.rows, columns, {})
        return index

    def extend(self, rows: Rows) -> None:
        self.rows.update(rows)
        for columns, index in self.indexes.items():
            _file(rows, columns, index)


class SessionTables(dict[Any, Table]):
    """The tables that last as long as a session. Reading one that failed raises its fault."""

    def __init__(self) -> None:
        self.faults: dict[Any, Fault] = {}

    def __missing__(self, key: Any) -> Table:
        raise Fault(self.faults[key].what, self.faults[key].span)


class Run:
    """The state that every generated function is given. A host adds what its own code needs.

    Budgets count steps and not time, so that a replay reaches the same result. `notes` are what
    the host's functions remark about the values that they read; they change no result.
    """

    __slots__ = ("indexes", "memo", "notes", "settings", "steps")

    def __init__(self, settings: SessionTables, steps: int = 0) -> None:
        self.settings = settings
        self.steps = steps
        self.memo: dict[Any, Any] = {}
        self.indexes: dict[Any, Any] = {}
        self.notes: set[str] = set()

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise exhausted()


_Derivation = tuple[int, Callable[..., None]]  # the member that it adds to, and its code


class Fixpoint:
    """Computes a group of recursive relations together, by semi-naive evaluation.

    A new row must use a row that was new in the round before. So after the rules of `first`, each
    round runs only the rules of `again[n]` for each relation n that has new rows. Those read one of
    their atoms from the new rows alone, and the others from the whole tables.
    """

    def __init__(self, size: int) -> None:
        self.first: list[_Derivation] = []
        self.again: list[list[_Derivation]] = [[] for _ in range(size)]

    def tables(self, run: Run) -> list[Table]:
        tables: list[Table] | None = run.memo.get(self)
        if tables is None:
            tables = run.memo[self] = self.solve(run)
        return tables

    def solve(self, run: Run) -> list[Table]:
        run.spend(len(self.again))
        tables = [Table({}) for _ in self.again]
        due: list[tuple[_Derivation, Table | None]] = [(rule, None) for rule in self.first]
        while due:
            run.spend(ROW_STEPS * len(due))
            found: dict[int, Rows] = {}
            for (member, code), delta in due:
                code(run, found.setdefault(member, {}), tables, delta)
            due = []
            for member, rows in found.items():
                known = tables[member]
                if new_rows := {row: why for row, why in rows.items() if row not in known.rows}:
                    known.extend(new_rows)
                    delta = Table(new_rows)
                    due += ((rule, delta) for rule in self.again[member])
        return tables


def supplied(run: Run, rows: Callable[[Any], Iterable[Row]]) -> Table:
    """The table of a relation that the host supplies for each question."""
    table: Table | None = run.memo.get(rows)
    if table is None:
        table = run.memo[rows] = Table(dict.fromkeys(rows(run), ()))
    return table


def _file(
    rows: Rows, columns: tuple[int, ...], index: dict[Any, list[Row]]
) -> dict[Any, list[Row]]:
    key = itemgetter(*columns)
    for row in rows:
        index.setdefault(key(row), []).append(row)
    return index
