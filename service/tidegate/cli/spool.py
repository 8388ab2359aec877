"""Listings that can outgrow memory: they wait in a temporary file, and are read back in order."""

import sqlite3
from collections.abc import Iterator
from typing import Generic, TypeVar

import msgspec

T = TypeVar("T")


class Spool(Generic[T]):
    """Items by `rank`, and then as they came. Of those that share an `id`, the first is kept."""

    def __init__(self, kind: type[T]) -> None:
        self._decode = msgspec.json.Decoder(kind).decode
        # With no name it is private, and goes to disk once it outgrows a small cache.
        self._file = sqlite3.connect("", check_same_thread=False)
        self._file.execute("CREATE TABLE items (id UNIQUE, rank, item)")

    def add(self, item: T, id: str | None = None, rank: float = 0.0) -> None:
        row = id, rank, msgspec.json.encode(item)
        self._file.execute("INSERT OR IGNORE INTO items VALUES (?, ?, ?)", row)

    def __len__(self) -> int:
        return int(self._file.execute("SELECT count(*) FROM items").fetchone()[0])

    def __iter__(self) -> Iterator[T]:
        rows = self._file.execute("SELECT item FROM items ORDER BY rank, rowid")
        return (self._decode(item) for (item,) in rows)

    def __del__(self) -> None:
        self._file.close()
