"""Answers an operator's requests for data sets. None of them can leave a pushed policy broken."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from time import monotonic

import msgspec
from msgspec.structs import replace

from tidegate.bus.connection import Bus
from tidegate.engine.datasets import Reading, misfit
from tidegate.engine.policy import compile_policy
from tidegate.errors import InvalidRequest, TidegateError, Unavailable
from tidegate.wire import data as wire
from tidegate.wire import subjects
from tidegate.wire.data import DataInfo
from tidegate.wire.log import FORMAT_VERSION
from tidegate.wire.policies import PolicySource
from tidegate.wire.results import DONE
from tidegate.wire.rollouts import called
from tidegate.worker.sessions.tenants import TenantState
from tidegate.worker.storage import data, registry
from tidegate.worker.storage.jetstream import Storage
from tidegate.worker.storage.registry import CONFIRM_SECONDS, Configuration
from tidegate.worker.storage.room import with_reserve

_log = logging.getLogger("tidegate.worker")


@dataclass
class DataRequests:
    """For one admin of one tenant."""

    bus: Bus
    storage: Storage
    tenant: TenantState
    principal: str

    async def answer(self, request: wire.DataRequest) -> object:
        storage, tenant = self.storage, self.tenant.name
        match request:
            case wire.PutChunk(version, number, text):
                if len(chunk := text.encode()) > wire.MAX_CHUNK_BYTES:
                    raise InvalidRequest(f"a chunk is at most {wire.MAX_CHUNK_BYTES:,} bytes")
                await self._refuse_a_rewrite(version, number, chunk)
                await data.write_chunk(storage, tenant, version, number, chunk)
                return DONE
            case wire.PutData():
                return await self._put(request)
            case wire.DeleteData():
                return await self._delete(request)
            case wire.ListData():
                return wire.DataListing((await registry.read(storage, tenant))[0].data)
            case wire.GetChunk(version, number):
                if (info := await data.read_info(storage, tenant, version)) is None:
                    raise InvalidRequest(f"the data version {version} is no longer stored")
                if not info.chunks:
                    return wire.DataChunk(info, "")
                chunk = await data.read_chunk(storage, tenant, version, number)
                return wire.DataChunk(info, chunk.decode())

    async def _refuse_a_rewrite(self, version: str, number: int, chunk: bytes) -> None:
        storage, tenant = self.storage, self.tenant.name
        if await data.read_info(storage, tenant, version) and chunk != await data.read_chunk(
            storage, tenant, version, number
        ):
            raise InvalidRequest(f"the data version {version} is stored with other content")

    async def _put(self, request: wire.PutData) -> DataInfo:
        tenant, name = self.tenant, request.name
        readers = await self._readers(name)
        self.bus.post(subjects.COMING_DATA.encode(), msgspec.json.encode((tenant.name, request)))
        readings = [reading for _, reading in readers] + tenant.data.in_use(name)
        held = await tenant.data.expect(request, readings)
        for reader, reading in readers:
            if mistake := misfit([reading], {name: held}):
                raise InvalidRequest(f"{reader} could not read this version. {mistake}")
        chunks = held.chunks or ()
        rows, size, now = held.rows, sum(map(len, chunks)), self.storage.clock.now()
        info = DataInfo(
            name, held.version, held.columns, rows, size, len(chunks), self.principal, now
        )

        def with_it(sets: dict[str, DataInfo]) -> dict[str, DataInfo]:
            sets = sets | {name: info}
            if len(sets) > wire.MAX_DATA_SETS:
                raise InvalidRequest(f"a tenant has at most {wire.MAX_DATA_SETS} data sets")
            if sum(one.bytes for one in sets.values()) > wire.MAX_TENANT_DATA_BYTES:
                most = wire.MAX_TENANT_DATA_BYTES >> 20
                raise InvalidRequest(f"a tenant's data sets hold at most {most} MiB together")
            return sets

        with_it((await registry.read(self.storage, tenant.name))[0].data)
        # What is in this worker's memory may have been swept since it was loaded.
        for number in range(len(chunks)):
            await data.read_chunk(self.storage, tenant.name, info.version, number)
        await data.write_info(self.storage, tenant.name, info)
        await self._change(request, with_it)
        return info

    async def _delete(self, request: wire.DeleteData) -> object:
        if readers := dict(await self._readers(request.name)):
            raise InvalidRequest(
                f"the data set {request.name!r} is read by {', '.join(readers)}: "
                "first replace that with a policy that does not read it, or drop a shadow"
            )
        await self._change(request, lambda sets: {n: sets[n] for n in sets if n != request.name})
        return DONE

    async def _readers(self, name: str) -> list[tuple[str, Reading]]:
        await self.tenant.confirm(monotonic())
        await self.tenant.candidates.load(patience=None)
        engine = self.tenant.engine
        held = [(called(key), one) for key, one in ((None, engine.floor), *engine.named.items())]
        held += ((f"the shadow of {called(k)}", c.revision) for k, c in engine.candidates.items())
        readings = ((reader, one.policy.readings) for reader, one in held if one)
        return [(reader, each) for reader, some in readings for each in some if each.data == name]

    async def _change(
        self,
        request: wire.PutData | wire.DeleteData,
        changed: Callable[[dict[str, DataInfo]], dict[str, DataInfo]],
    ) -> None:
        storage, tenant = self.storage, self.tenant.name
        old, sequence = await registry.read(storage, tenant)
        if leaving := old.data.get(request.name):
            await with_reserve(storage, partial(data.write_info, storage, tenant, leaving))

        def change(old: Configuration, version: int) -> Configuration:
            if version != sequence or request.version not in (None, version):
                raise Unavailable("the tenant's policies changed meanwhile")
            # A worker that knows only format 1 would read every set as empty, so it must refuse.
            return replace(old, version=FORMAT_VERSION, data=changed(old.data))

        subject = subjects.configuration(tenant)
        await with_reserve(storage, lambda: storage.update(subject, Configuration, change))
        details = {"tenant": tenant, "principal": self.principal, "data": request.name}
        _log.info("%s", type(request).__struct_config__.tag, extra=details)
        await asyncio.sleep(CONFIRM_SECONDS)


async def refuse_unfit(tenant: TenantState, source: PolicySource, *, new: bool) -> None:
    """Raise unless a policy can be published: the data sets that it reads are there, and fit it."""
    policy = await asyncio.to_thread(compile_policy, source, tenant.engine.functors, new=new)
    if policy.readings:
        await tenant.confirm(monotonic())
        await tenant.data.load(policy.readings, background=True)
        if mistake := misfit(policy.readings, tenant.engine.data):
            raise InvalidRequest(f"{mistake}. See `tidegate data put`")


async def load_ahead(tenants: Mapping[str, TenantState], notice: bytes) -> None:
    """Another worker is about to put a version in force. Load it if the present one is in use."""
    name, coming = msgspec.json.decode(notice, type=tuple[str, wire.PutData])
    if (tenant := tenants.get(name)) and (readings := tenant.data.in_use(coming.name)):
        with contextlib.suppress(TidegateError):  # that worker tells the operator
            await tenant.data.expect(coming, readings)
