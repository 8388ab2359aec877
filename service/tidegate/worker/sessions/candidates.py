"""A tenant's shadows in one worker's memory. They load in the background, so no check waits."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from tidegate.engine.tenant import Candidate, Revision, Tenant
from tidegate.errors import Unavailable
from tidegate.wire.rollouts import Published
from tidegate.worker.sessions.data import TenantData
from tidegate.worker.storage.registry import Configuration

HEAD_START_SECONDS = 0.1  # most load within this, and so miss none of a tenant's first checks

_log = logging.getLogger("tidegate.worker")


class CandidateLoader:
    """Keeps the engine's `candidates` current. `compiled` gives None for a revision that fails."""

    def __init__(
        self,
        engine: Tenant,
        data: TenantData,
        compiled: Callable[[Published], Awaitable[Revision | None]],
    ) -> None:
        self._engine, self._data, self._compiled = engine, data, compiled
        self._wanted: dict[str | None, Published] = {}
        self._behind = False  # whether a load is due
        self._task: asyncio.Task[None] | None = None

    def follow(self, configuration: Configuration) -> None:
        listed = (None, configuration.floor_shadow), *configuration.shadows.items()
        self._wanted = {name: published for name, published in listed if published}
        held = {candidate.id: candidate for candidate in self._engine.candidates.values()}
        self._engine.candidates = {
            name: held.get(each.revision, Candidate(each.revision))
            for name, each in self._wanted.items()
        }
        self._behind = bool(self._wanted)

    async def load(self, patience: float | None = HEAD_START_SECONDS) -> None:
        """Start a load if one is due, and wait so many seconds for it. None waits for any load."""
        if self._behind and (self._task is None or self._task.done()):
            self._task = asyncio.create_task(self._load_all())
        elif patience is not None:
            return
        if self._task is not None:
            await asyncio.wait([self._task], timeout=patience)

    async def _load_all(self) -> None:
        unavailable = False
        while self._behind:
            self._behind = False
            for name, published in self._wanted.items():
                try:
                    await self._load(name, published)
                except Unavailable:
                    unavailable = True
                except Exception:
                    details = {"tenant": self._engine.name, "revision": published.revision}
                    _log.exception("cannot load a shadow", extra=details)
                    self._use(name, Candidate(published.revision, None, "failed"))
        self._behind = unavailable  # for the next reading of the configuration

    async def _load(self, name: str | None, published: Published) -> None:
        if (revision := await self._compiled(published)) is None:
            self._use(name, Candidate(published.revision, None, "does not compile"))
            return
        await asyncio.to_thread(revision.policy.prepare, revision.metadata)
        self._use(name, Candidate(revision.id, revision))
        if revision.policy.readings:
            await self._data.load(revision.policy.readings, background=True)

    def _use(self, name: str | None, new: Candidate) -> None:
        # Sessions compare candidates by identity, and another may have been pushed meanwhile.
        held = self._engine.candidates.get(name)
        if held is not None and held.id == new.id and held != new:
            self._engine.candidates = self._engine.candidates | {name: new}
