"""What the operator has stored for each tenant: roles, policies and every past revision."""

import asyncio
import time
from collections.abc import Iterable, Mapping
from functools import partial

import msgspec
from msgspec import field
from msgspec.structs import replace

from tidegate.bus.profile import Profile
from tidegate.errors import InvalidRequest, Unavailable
from tidegate.wire import subjects
from tidegate.wire.admin import Published, StoredRevision
from tidegate.wire.base import Tolerant
from tidegate.wire.data import DataInfo
from tidegate.wire.log import FORMAT_VERSION
from tidegate.worker.storage import room
from tidegate.worker.storage.jetstream import (
    ASKS,
    STATE,
    Storage,
    StoreFull,
    Versioned,
    budgets_settings,
    decode,
    log_settings,
    open_storage,
)
from tidegate.worker.storage.streams import check_server

# No worker decides on a configuration that it began to read longer ago than this.
# So a change binds them all, even the paused ones, this long after it was stored.
CONFIRM_SECONDS = 2.0
STARTING_SECONDS = 15.0  # for a new cluster to elect its leaders, or a leaf to reach its hub


class Readmission(Tolerant, frozen=True):
    """A revoked name was added again. It may not use sessions that began up to `sequence`."""

    revocation: str
    sequence: int


class Configuration(Versioned, frozen=True):
    """A tenant's principals with their roles, and the policies and data sets in force."""

    roles: dict[str, tuple[str, ...]] = field(default_factory=dict)
    floor: Published | None = None
    named: dict[str, Published] = field(default_factory=dict)
    readmitted: dict[str, Readmission] = field(default_factory=dict)
    data: dict[str, DataInfo] = field(default_factory=dict)


class _RevisionRecord(Versioned, frozen=True):
    revision: StoredRevision


async def write_roles(
    profile: Profile,
    tenant: str,
    roles: Mapping[str, Iterable[str]],
    *,
    replicas: int = 1,
    max_bytes: int = 0,
    revocations: Mapping[str, str] | None = None,
) -> None:
    """Create the tenant if it is new, and replace its principals. `profile` is a worker's.

    A principal that is not listed is refused. It returns once that binds every worker.
    `revocations` has the id of the latest one for each listed name that was ever revoked.
    """
    subjects.checked_name(tenant, "tenant")
    listed = {subjects.checked_name(p, "principal"): tuple(sorted(r)) for p, r in roles.items()}
    async with open_storage(profile, "tidegate roles") as storage:
        await prepare(storage, replicas, tenant, max_bytes=max_bytes)
        known = (await read(storage, tenant))[0].readmitted
        log = await storage.ensure(log_settings(tenant), replicas, create=False)
        back = {
            principal: Readmission(revocation, log.state.last_seq)
            for principal, revocation in (revocations or {}).items()
            if principal not in known or known[principal].revocation != revocation
        }
        storing = partial(
            storage.update,
            subjects.configuration(tenant),
            Configuration,
            lambda old, _: replace(old, roles=listed, readmitted=old.readmitted | back),
        )
        before = await room.with_reserve(storage, storing)
    # A new principal need not wait: a worker reads again before it refuses a stranger.
    if any(listed.get(name) != held or name in back for name, held in before.roles.items()):
        await asyncio.sleep(CONFIRM_SECONDS)


async def prepare(
    storage: Storage, replicas: int, tenant: str | None = None, *, max_bytes: int = 0
) -> None:
    """Create the streams that are missing, check the rest, and set the clock."""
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
                await ensure(log_settings(tenant), copies)
                await ensure(budgets_settings(tenant), copies)
            await storage.read_clock()
            return
        except Unavailable as error:
            if time.monotonic() >= deadline or isinstance(error, StoreFull):
                raise
            await asyncio.sleep(0.2)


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
