"""What the operator has stored for each tenant: roles, policies and every past revision."""

import asyncio
import re
import time
from collections.abc import Iterable, Mapping
from functools import partial

import msgspec
from msgspec import field
from msgspec.structs import replace

from tidegate.bus.profile import Profile
from tidegate.errors import InvalidRequest, Unavailable
from tidegate.wire import subjects
from tidegate.wire.base import Tolerant
from tidegate.wire.data import DataInfo
from tidegate.wire.log import FORMAT_VERSION
from tidegate.wire.rollouts import Published, StoredRevision
from tidegate.wire.subjects import LogPart
from tidegate.worker.storage import room
from tidegate.worker.storage.jetstream import (
    ASKS,
    STATE,
    Storage,
    StoreFull,
    Versioned,
    budgets_settings,
    decode,
    feed_settings,
    log_settings,
    open_storage,
)
from tidegate.worker.storage.streams import check_server

# No worker decides on a configuration that it began to read longer ago than this.
# So a change binds them all, even the paused ones, this long after it was stored.
CONFIRM_SECONDS = 2.0
STARTING_SECONDS = 15.0  # for a new cluster to elect its leaders, or a leaf to reach its hub


class Readmission(Tolerant, frozen=True):
    """A revoked name was added again, when the log's parts had reached these sequences."""

    revocation: str
    highest: int = field(name="sequence")  # all that format 1 has, since it knows only one part
    sequences: dict[str, int] = field(default_factory=dict)

    def bars(self, part: LogPart, began: int) -> bool:
        """Whether a session whose first entry has the sequence `began` is the old name's."""
        return began <= self.sequences.get(part, self.highest)


class Configuration(Versioned, frozen=True):
    """A tenant's principals with their roles, and the policies and data sets in force."""

    roles: dict[str, tuple[str, ...]] = field(default_factory=dict)
    floor: Published | None = None
    named: dict[str, Published] = field(default_factory=dict)
    readmitted: dict[str, Readmission] = field(default_factory=dict)
    data: dict[str, DataInfo] = field(default_factory=dict)
    log_streams: int = 1  # never changes, since it says where each session is
    floor_shadow: Published | None = None
    shadows: dict[str, Published] = field(default_factory=dict)
    floor_cleared: Published | None = None  # the floor's latest change, while there is none


class _RevisionRecord(Versioned, frozen=True):
    revision: StoredRevision


async def write_roles(
    profile: Profile,
    tenant: str,
    roles: Mapping[str, Iterable[str]],
    *,
    replicas: int = 1,
    log_streams: int = 1,
    max_bytes: int = 0,
    revocations: Mapping[str, str] | None = None,
) -> int:
    """Create the tenant if it is new, and replace its principals. `profile` is a worker's.

    A principal that is not listed is refused. It returns once that binds every worker.
    `revocations` has the id of the latest one for each listed name that was ever revoked.
    `log_streams` is for a new tenant, and the result is how many this one has.
    """
    subjects.checked_name(tenant, "tenant")
    listed = {subjects.checked_name(p, "principal"): tuple(sorted(r)) for p, r in roles.items()}
    async with open_storage(profile, "tidegate roles") as storage:
        streams = await prepare(storage, replicas, tenant, log_streams, max_bytes=max_bytes)
        known = (await read(storage, tenant))[0].readmitted
        reached: dict[str, int] = {
            part: (await storage.ensure(log_settings(part), replicas, create=False)).state.last_seq
            for part in subjects.parts(tenant, streams)
        }
        back = {
            principal: Readmission(revocation, max(reached.values()), reached)
            for principal, revocation in (revocations or {}).items()
            if principal not in known or known[principal].revocation != revocation
        }

        def change(old: Configuration, _: int) -> Configuration:
            return replace(old, roles=listed, readmitted=old.readmitted | back, log_streams=streams)

        storing = partial(storage.update, subjects.configuration(tenant), Configuration, change)
        before = await room.with_reserve(storage, storing)
    # A new principal need not wait: a worker reads again before it refuses a stranger.
    if any(listed.get(name) != held or name in back for name, held in before.roles.items()):
        await asyncio.sleep(CONFIRM_SECONDS)
    return streams


async def prepare(
    storage: Storage,
    replicas: int,
    tenant: str | None = None,
    log_streams: int = 1,
    *,
    max_bytes: int = 0,
) -> int:
    """Create the streams that are missing, check the rest, and set the clock.

    Returns how many streams the tenant's log has, which is `log_streams` if it is new.
    """
    server, ensure = storage.bus.server, partial(storage.ensure, create=True, max_bytes=max_bytes)
    if not (server.get("jetstream") or server.get("cluster") or storage.domain):
        raise InvalidRequest(
            "this NATS server runs without JetStream, which holds the log. If it is a leaf node, "
            "name its hub's domain with `tidegate init --jetstream-domain`"
        )
    alone = storage.version and not server.get("cluster")
    deadline = time.monotonic() + (0 if alone else STARTING_SECONDS)
    while True:
        try:
            await ensure(ASKS, replicas)
            state = await ensure(STATE, replicas)
            check_server(state.version or storage.version, quota=bool(await storage.account_use()))
            if tenant is not None:
                copies = max(replicas, state.replicas)
                log_streams = await _log_streams(storage, tenant) or log_streams
                for part in subjects.parts(tenant, log_streams):  # the first settles any race
                    await ensure(log_settings(part), copies)
                await ensure(budgets_settings(tenant), copies)
                await ensure(feed_settings(tenant), copies)
            await storage.read_clock()
            return log_streams
        except StoreFull:
            if tenant is not None:
                await _remove_unfinished(storage, tenant, log_streams)
            raise
        except Unavailable:
            if time.monotonic() >= deadline:
                raise
            await asyncio.sleep(0.2)


async def _remove_unfinished(storage: Storage, tenant: str, log_streams: int) -> None:
    """Undo a new tenant that did not fit, or its first stream would fix its count for good."""
    names = [subjects.log_stream(part) for part in subjects.parts(tenant, log_streams)]
    found = await asyncio.gather(*map(storage.describe, names))
    used = any(stream and stream.state.last_seq for stream in found)
    if not used and not (await read(storage, tenant))[1]:
        for name in (subjects.budgets_stream(tenant), *reversed(names)):
            await storage.delete(name)


async def _log_streams(storage: Storage, tenant: str) -> int:
    """By the configuration, or if that is lost or unwritten, by the first stream. 0 if neither."""
    configuration, sequence = await read(storage, tenant)
    if sequence:
        return configuration.log_streams
    if (first := await storage.describe(subjects.log_stream(LogPart(tenant)))) is None:
        return 0
    count = re.search(r"~1of(\d+)", str(first.config.get("subjects")))
    return int(count[1]) if count else 1


async def parts(storage: Storage, tenant: str) -> list[LogPart]:
    return subjects.parts(tenant, (await read(storage, tenant))[0].log_streams)


async def log_subject(storage: Storage, tenant: str, session: str) -> str:
    return subjects.log(subjects.part_for(await parts(storage, tenant), session), session)


async def read(storage: Storage, tenant: str) -> tuple[Configuration, int]:
    """A tenant's configuration and its sequence, which is 0 if there is no such tenant."""
    return await storage.load(subjects.configuration(tenant), Configuration)


async def write_revision(storage: Storage, tenant: str, revision: StoredRevision) -> None:
    data = msgspec.json.encode(_RevisionRecord(FORMAT_VERSION, revision))
    await storage.put(subjects.revision(tenant, revision.id), data)


async def read_revision(storage: Storage, tenant: str, revision_id: str) -> StoredRevision:
    stored = await storage.last(subjects.STATE_STREAM, subjects.revision(tenant, revision_id))
    if stored is None:
        raise InvalidRequest(f"the operator has never published a revision {revision_id!r}")
    return decode(stored, _RevisionRecord).revision


async def tenant_names(storage: Storage) -> list[str]:
    found, _ = await storage.listing(subjects.STATE_STREAM, subjects.configuration("*"))
    return list(map(subjects.tenant_of, found))
