"""The receipts of erasures, by which they are carried out again on a store that was restored.

A receipt holds keyed digests, and so names nobody. It is written before anything is erased, both in
the deployment's folder and in the user's state folder, which a restore of the first does not touch.
The receipts' key is kept there too, since a folder from before digest keys gets a new one.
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
from tidegate.deploy.files import read_toml, write_private, write_toml
from tidegate.errors import InvalidRequest
from tidegate.text.hidden import plain_spelling
from tidegate.wire import subjects
from tidegate.wire.feed import FeedRow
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
    key_id: str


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
        self._covered_until = lru_cache(maxsize=2**16)(self._look_up)
        state = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"))
        shelves = state / "tidegate" / RECEIPTS_FOLDER
        login = worker.password or Path(worker.nkey_file or worker.creds_file).read_text()
        self._keyring = shelves / _keyed(login.rpartition("BEGIN")[2], "keys")  # less any JWT
        self._key = _keyed(worker.digest_key, "receipts")
        keys = self._key, *(path.read_text() for path in self._keyring.glob("*.key"))
        self._keys = {_keyed(key, "id"): key for key in keys}
        self._key_id = _keyed(self._key, "id")
        self.folders = folder / RECEIPTS_FOLDER, shelves / self._key_id
        self._foreign: set[str] = set()
        self._names: set[str] = set()
        self._until: dict[str, float] = {}
        for each in (self.folders[0], *(shelves / id for id in self._keys)):
            for path in each.glob(f"{tenant}.*.toml"):
                self._take(path.name, read_toml(path, Erasure))

    def entity(self, name: str, time: float) -> bool:
        return bool(name) and self._covers("entity", name, time)

    def key(self, key: str, time: float, *, spelled: bool) -> bool:
        return self._covers("spelled" if spelled else "entity", key, time)

    def session(self, id: str, time: float) -> bool:
        return time <= self._covered_until("session", id)

    async def erase(self, entity: str, tick: Callable[[], None], *, dry_run: bool) -> Named:
        if not (entity := entity.strip()):
            raise InvalidRequest("the entity is empty")
        forms = {"entity": entity, "spelled": plain_spelling(entity), "shown": shown(entity)}
        digests = tuple(self._digest(self._key, kind, text.strip()) for kind, text in forms.items())
        async with open_storage(self._worker, "tidegate erase") as storage:
            await storage.read_clock()
            receipt = Erasure(storage.clock.now() + SKEW_SECONDS, digests, self._key_id)
            self._take(name := f"{self._tenant}.{secrets.token_hex(8)}.toml", receipt)
            if dry_run:
                return await erasing.find(storage, self._tenant, self, tick)
            self._keep(name, receipt)
            await asyncio.sleep(2 * SKEW_SECONDS)
            found = await erasing.find(storage, self._tenant, self, tick)
            # A backup may hold one of them from before it named the entity.
            sessions = (self._digest(self._key, "session", id) for id in found.sessions)
            self._keep(name, receipt := replace(receipt, digests=(*digests, *sessions)))
            self._take(name, receipt)
            await self._carry_out(storage, found)
        return found

    async def repeat(self) -> list[str]:
        """Erase again, unless the store shows that it has seen every receipt. Says what it did."""
        notices = [
            f"The erasure {self.folders[0] / name} cannot be repeated, since it was made with "
            "another digest key: erase its entity again, and then remove the file."
            for name in sorted(self._foreign)
        ]
        if not self._names:
            return notices
        async with open_storage(self._worker, "tidegate erase") as storage:
            seen, _ = await storage.load(subjects.erasures(self._tenant), _CarriedOut)
            now = await self._state(storage)
            if seen.receipts == now.receipts and all(map(le, seen.sequences, now.sequences)):
                return notices
            await storage.read_clock()
            found = await erasing.find(storage, self._tenant, self, lambda: None)
            await self._carry_out(storage, found)
        return [
            *notices,
            f"The store predates an erasure in the tenant {self._tenant!r}, which was done again. "
            f"Sessions: {len(found.sessions)}, budgets: {len(found.budgets)}.",
            *map(unreadable, found.damaged),
        ]

    async def _carry_out(self, storage: Storage, found: Named) -> None:
        await erasing.erase_sessions(storage, self._worker, self._tenant, found)
        found.rows = await feed.forget(storage, self._tenant, self._row)  # it waits for workers
        await erasing.erase_budgets(storage, self._tenant, found)
        state, mark = await self._state(storage), subjects.erasures(self._tenant)
        await room.with_reserve(
            storage, lambda: storage.update(mark, _CarriedOut, lambda *_: state)
        )

    def _row(self, row: FeedRow) -> bool:
        """A session can go on for a while after the receipt's time, and yet goes whole."""
        return self._covers("shown", row.entity, row.time) or (
            self._covers("shown", row.entity, 0.0) and self.session(row.session, 0.0)
        )

    async def _state(self, storage: Storage) -> _CarriedOut:
        logs = map(subjects.log_stream, await registry.parts(storage, self._tenant))
        others = subjects.budgets_stream(self._tenant), subjects.feed_stream(self._tenant)
        streams = await asyncio.gather(
            *map(storage.describe, (*logs, *others, subjects.ASKS_STREAM))
        )
        return _CarriedOut(
            FORMAT_VERSION,
            sha256(" ".join(sorted(self._names)).encode()).hexdigest(),
            tuple(stream.state.last_seq if stream else 0 for stream in streams),
        )

    def _keep(self, name: str, receipt: Erasure) -> None:
        try:
            for folder in (*self.folders, self._keyring):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_private(self._keyring / f"{self._key_id}.key", self._key)
            for folder in self.folders:
                write_toml(folder / name, receipt)
        except OSError as error:
            raise InvalidRequest(
                f"cannot keep a receipt: {error}. One copy goes in the deployment's folder, and "
                "one under XDG_STATE_HOME"
            ) from None

    def _take(self, name: str, receipt: Erasure) -> None:
        if receipt.key_id not in self._keys:
            self._foreign.add(name)
            return
        self._names.add(name)
        self._covered_until.cache_clear()
        for digest in receipt.digests:
            self._until[digest] = max(receipt.time, self._until.get(digest, 0.0))

    def _covers(self, kind: str, text: str, time: float) -> bool:
        return time <= self._covered_until(kind, text.strip())

    def _look_up(self, kind: str, text: str) -> float:
        digests = (self._digest(key, kind, text) for key in self._keys.values())
        return max(self._until.get(digest, -inf) for digest in digests)

    def _digest(self, key: str, kind: str, text: str) -> str:
        return _keyed(key, f"erased {self._tenant} {kind} {text}")


def _keyed(key: str, text: str) -> str:
    return hmac.digest(key.encode(), text.encode(errors="surrogatepass"), sha256).hex()[:32]


def unreadable(session: str) -> str:
    return (
        f"The log of session {session!r} is damaged, so nobody can tell whom it names: "
        "remove it with `tidegate sessions delete`."
    )
