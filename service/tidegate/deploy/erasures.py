"""The receipts of erasures, by which they are carried out again on a store that was restored.

A receipt holds keyed digests, and so names nobody. It is written before anything is erased, both in
the deployment's folder and in the user's state folder, which a restore of the first does not touch.
"""

import asyncio
import hmac
import os
import secrets
from collections.abc import Callable
from functools import lru_cache
from hashlib import sha256
from math import inf
from operator import le
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from tidegate.bus.profile import Profile
from tidegate.deploy.files import read_toml, write_toml
from tidegate.errors import InvalidRequest
from tidegate.text.hidden import plain_spelling
from tidegate.wire import subjects
from tidegate.wire.log import FORMAT_VERSION
from tidegate.worker.storage import erasing, feed, registry, room
from tidegate.worker.storage.erasing import Named
from tidegate.worker.storage.feed_rows import shown
from tidegate.worker.storage.jetstream import Storage, Versioned, open_storage

RECEIPTS_FOLDER = "erased"
SKEW_SECONDS = 0.5  # by which a worker's reading of the server's clock may differ from this one's


class Erasure(Struct, frozen=True, forbid_unknown_fields=True):
    """Of all that had one of these digests by `time`."""

    time: float
    digests: tuple[str, ...]


class _CarriedOut(Versioned, frozen=True):
    """The receipts that a store has seen, and how far its streams were. A restore undoes it."""

    receipts: str = ""
    sequences: tuple[int, ...] = ()


class Erasures:
    """One tenant's receipts. `worker` is the profile that the deployment's folder has."""

    def __init__(self, folder: Path, worker: Profile, tenant: str) -> None:
        if not worker.digest_key:
            raise InvalidRequest("this deployment has no digest key yet: run `tidegate init apply`")
        self._worker, self._tenant = worker, tenant
        self._digest = lru_cache(maxsize=2**16)(self._keyed)
        state = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"))
        shelf = state / "tidegate" / RECEIPTS_FOLDER / self._digest("folder", "")
        self.folders = folder / RECEIPTS_FOLDER, shelf
        self._names: set[str] = set()
        self._until: dict[str, float] = {}
        for path in (path for each in self.folders for path in each.glob(f"{tenant}.*.toml")):
            self._take(path.name, read_toml(path, Erasure))

    def entity(self, name: str, time: float) -> bool:
        return bool(name) and self._covers("entity", name.strip(), time)

    def key(self, key: str, time: float, *, spelled: bool) -> bool:
        return self._covers("spelled" if spelled else "entity", key, time)

    def session(self, id: str, time: float) -> bool:
        return self._covers("session", id, time)

    async def erase(self, entity: str, tick: Callable[[], None], *, dry_run: bool) -> Named:
        if not (entity := entity.strip()):
            raise InvalidRequest("the entity is empty")
        forms = {"entity": entity, "spelled": plain_spelling(entity), "shown": shown(entity)}
        digests = tuple(self._digest(*each) for each in forms.items())
        async with open_storage(self._worker, "tidegate erase") as storage:
            await storage.read_clock()
            receipt = Erasure(storage.clock.now() + SKEW_SECONDS, digests)
            self._take(name := f"{self._tenant}.{secrets.token_hex(8)}.toml", receipt)
            if dry_run:
                return await erasing.find(storage, self._tenant, self, tick)
            self._keep(name, receipt)
            await asyncio.sleep(2 * SKEW_SECONDS)
            found = await erasing.find(storage, self._tenant, self, tick)
            # A backup may hold one of them from before it named the entity.
            sessions = (self._digest("session", id) for id in found.sessions)
            self._keep(name, replace(receipt, digests=(*digests, *sessions)))
            await self._carry_out(storage, found)
        return found

    async def repeat(self) -> list[str]:
        """Erase again, unless the store shows that it has seen every receipt. Says what it did."""
        if not self._names:
            return []
        async with open_storage(self._worker, "tidegate erase") as storage:
            seen, _ = await storage.load(subjects.erasures(self._tenant), _CarriedOut)
            now = await self._state(storage)
            if seen.receipts == now.receipts and all(map(le, seen.sequences, now.sequences)):
                return []
            await storage.read_clock()
            found = await erasing.find(storage, self._tenant, self, lambda: None)
            await self._carry_out(storage, found)
        return [
            f"The store predates an erasure in the tenant {self._tenant!r}, which was done again. "
            f"Sessions: {len(found.sessions)}, budgets: {len(found.budgets)}.",
            *map(unreadable, found.damaged),
        ]

    async def _carry_out(self, storage: Storage, found: Named) -> None:
        await erasing.erase(storage, self._worker, self._tenant, found)
        found.rows = await feed.forget(
            storage, self._tenant, lambda name, time: self._covers("shown", name.strip(), time)
        )
        state, mark = await self._state(storage), subjects.erasures(self._tenant)
        await room.with_reserve(
            storage, lambda: storage.update(mark, _CarriedOut, lambda *_: state)
        )

    async def _state(self, storage: Storage) -> _CarriedOut:
        logs = map(subjects.log_stream, await registry.parts(storage, self._tenant))
        others = subjects.budgets_stream(self._tenant), subjects.feed_stream(self._tenant)
        streams = await asyncio.gather(*map(storage.describe, (*logs, *others)))
        return _CarriedOut(
            FORMAT_VERSION,
            sha256(" ".join(sorted(self._names)).encode()).hexdigest(),
            tuple(stream.state.last_seq if stream else 0 for stream in streams),
        )

    def _keep(self, name: str, receipt: Erasure) -> None:
        for folder in self.folders:
            try:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                write_toml(folder / name, receipt)
            except OSError as error:
                raise InvalidRequest(
                    f"cannot keep a receipt in {folder}: {error.strerror}. One copy goes in the "
                    "deployment's folder, and one under XDG_STATE_HOME"
                ) from None

    def _take(self, name: str, receipt: Erasure) -> None:
        self._names.add(name)
        for digest in receipt.digests:
            self._until[digest] = max(receipt.time, self._until.get(digest, 0.0))

    def _covers(self, kind: str, text: str, time: float) -> bool:
        return time <= self._until.get(self._digest(kind, text), -inf)

    def _keyed(self, kind: str, text: str) -> str:
        message = f"erased {self._tenant} {kind} {text}".encode(errors="surrogatepass")
        return hmac.digest(self._worker.digest_key.encode(), message, sha256).hex()[:32]


def unreadable(session: str) -> str:
    return (
        f"The log of session {session!r} is damaged, so nobody can tell whom it names: "
        "remove it with `tidegate sessions delete`."
    )
