"""A tenant's data sets in one worker's memory. Each is fetched when a check first needs it."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from weakref import WeakKeyDictionary

from tidegate.engine.datasets import DataSet, DataSets, Reading
from tidegate.errors import InvalidRequest
from tidegate.wire.data import MAX_DATA_BYTES, DataInfo, PutData, version_of
from tidegate.worker.storage import data
from tidegate.worker.storage.jetstream import Storage

RELEASE_SECONDS = 30.0  # until an old version is freed; a check in a thread may still be reading it
COMING_SECONDS = 300.0  # that a version is held for, if it is not put in force after all
MAX_AHEAD = 8  # tables built for a coming version, or each that was ever asked for would slow a put


class TenantData:
    """Calls `changed` with a new mapping whenever sessions should look at their sets again."""

    def __init__(self, tenant: str, storage: Storage, changed: Callable[[DataSets], None]) -> None:
        self._tenant, self._storage, self._changed = tenant, storage, changed
        self._infos: Mapping[str, DataInfo] = {}
        self._sets: dict[str, DataSet] = {}
        self._coming: dict[str, DataSet] = {}
        # A tenant takes one thread, and one more for loads that no check is to queue behind.
        self._threads = {False: asyncio.Lock(), True: asyncio.Lock()}
        self._loading: WeakKeyDictionary[DataSet, asyncio.Lock] = WeakKeyDictionary()

    def follow(self, infos: Mapping[str, DataInfo]) -> None:
        """Put these versions in force. Sessions compare sets by identity."""
        old, self._infos = self._sets, infos
        self._sets = {n: self._version(n, info.version, info.columns) for n, info in infos.items()}
        self._coming = {n: one for n, one in self._coming.items() if one is not self._sets.get(n)}
        for name, held in old.items():
            if held is not self._sets.get(name):
                asyncio.get_running_loop().call_later(RELEASE_SECONDS, held.release)
        self._changed(self._sets)

    async def load(self, readings: Iterable[Reading], *, background: bool = False) -> None:
        """Make ready the tables that these need, of the versions in force."""
        for reading in readings:
            if (held := self._sets.get(reading.data)) and held.table(reading) is None:
                await self._prepare(held, self._infos[reading.data].chunks, [reading], background)
        # Even if `expect` did the work, since a session may have looked before it was done.
        self._changed(dict(self._sets))

    @property
    def held_bytes(self) -> int:
        return sum(held.held_bytes for held in (*self._sets.values(), *self._coming.values()))

    def in_use(self, name: str) -> list[Reading]:
        return self._sets[name].readings[-MAX_AHEAD:] if name in self._sets else []

    async def expect(self, coming: PutData, readings: Iterable[Reading]) -> DataSet:
        """Load a version ahead of its time, so that no check has to wait when it comes."""
        name = coming.name
        held = self._version(name, coming.data_version, coming.columns)
        if held is not self._sets.get(name):
            self._coming[name] = held
            asyncio.get_running_loop().call_later(COMING_SECONDS, self._forget, name, held.version)
        await self._prepare(held, coming.chunks, readings)
        return held

    def _forget(self, name: str, version: str) -> None:
        if name in self._coming and self._coming[name].version == version:
            del self._coming[name]

    def _version(self, name: str, version: str, columns: tuple[str, ...]) -> DataSet:
        for held in (self._sets.get(name), self._coming.get(name)):
            if held is not None and (held.version, held.columns) == (version, columns):
                return held
        return DataSet(version, columns)

    async def _prepare(
        self, held: DataSet, count: int, readings: Iterable[Reading], background: bool = False
    ) -> None:
        async with self._threads[background], self._loading.setdefault(held, asyncio.Lock()):
            if held.chunks is None:
                chunks, room = [], MAX_DATA_BYTES
                for number in range(count):
                    chunk = await data.read_chunk(self._storage, self._tenant, held.version, number)
                    chunks.append(chunk)
                    if (room := room - len(chunk)) < 0:
                        raise InvalidRequest(f"a data set holds at most {MAX_DATA_BYTES >> 20} MiB")
                await asyncio.to_thread(_fill, held, chunks)
            elif len(held.chunks) != count:
                raise InvalidRequest(f"the data version {held.version} is not {count} chunks long")
            for reading in readings:
                if held.table(reading) is None:
                    await asyncio.to_thread(held.prepare, reading)


def _fill(held: DataSet, chunks: list[bytes]) -> None:
    try:
        if version_of(held.columns, chunks) != held.version:
            raise ValueError("its content has another hash")
        held.fill(chunks)
    except ValueError as error:
        raise InvalidRequest(f"the data version {held.version} is not valid: {error}") from None
