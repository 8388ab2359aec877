"""The operator's and the approver's view of a tenant, over a client's connection."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import TypeVar, cast

import msgspec

from tidegate.client import blocking, requests
from tidegate.client.connection import Client, PolicyLike
from tidegate.client.datarows import DataLike, load_data
from tidegate.client.feed import read_pages
from tidegate.client.loading import load_policy
from tidegate.client.remote import RemoteTransport
from tidegate.engine.datasets import DataSet
from tidegate.errors import InvalidRequest, Unavailable
from tidegate.text.json import scrub
from tidegate.wire import admin as wire
from tidegate.wire import rollouts, subjects
from tidegate.wire.admin import Ask, SessionSummary, Status
from tidegate.wire.budgets import BudgetUse
from tidegate.wire.data import (
    DataChunk,
    DataInfo,
    DataListing,
    DeleteData,
    GetChunk,
    ListData,
    PutChunk,
    PutData,
)
from tidegate.wire.feed import FeedFilter, FeedPage, FeedRow
from tidegate.wire.log import Event
from tidegate.wire.results import Done
from tidegate.wire.rollouts import Policies, PolicyHistory, Published, StoredRevision

T = TypeVar("T")

READ_SECONDS = 2.0  # for a first try, after which another worker may be asked
CHANGE_SECONDS = 6.0  # likewise: a change is compiled, and then waits until it binds every worker
CHUNK_SECONDS = 0.1  # more for each chunk of a data set, which is read back and indexed first
RETRY_SECONDS = 0.1
RELIST_SECONDS = 5.0  # a notice is lost while the connection is down, so a watcher also looks


class Admin:
    """Everything here takes the `admin` role, except that an `approver` may read the asks."""

    def __init__(self, client: Client) -> None:
        if not isinstance(client.transport, RemoteTransport):
            raise InvalidRequest("an in-process engine has no operator: connect to a service")
        self.client = client
        self._transport = client.transport

    async def push(
        self,
        name: str,
        policy: PolicyLike,
        metadata: Iterable[Sequence[str]] = (),
        *,
        shadow: bool = False,
    ) -> Published:
        """Publish a policy that sessions choose by `policy_name`. Live ones follow it.

        A `shadow` only decides beside the policy of that name, until it is promoted.
        """
        source, facts = load_policy(policy), requests.facts(metadata, "metadata")
        push = partial(rollouts.PushPolicy, scrub(name), source, facts, shadow=shadow)
        return await self._change(push, Published)

    async def set_floor(
        self, policy: PolicyLike, metadata: Iterable[Sequence[str]] = (), *, shadow: bool = False
    ) -> Published:
        """Returns once the floor binds every worker. A bad policy leaves the old one in force."""
        source, facts = load_policy(policy), requests.facts(metadata, "metadata")
        push = partial(rollouts.SetFloor, source, facts, shadow=shadow)
        return await self._change(push, Published)

    async def clear_floor(self) -> None:
        await self._change(rollouts.ClearFloor, Done)

    async def promote(self, name: str | None) -> Published:
        """Put a policy's shadow in force. Here and below, None names the floor."""
        name = name and scrub(name)
        revision = (await self.shadow(name)).revision
        return await self._change(partial(rollouts.Promote, name, revision), Published)

    async def drop_shadow(self, name: str | None) -> None:
        await self.shadow(name := name and scrub(name))
        await self._change(partial(rollouts.DropShadow, name), Done)

    async def shadow(self, name: str | None) -> Published:
        if (found := (await self.policies()).shadow(name)) is None:
            raise InvalidRequest(f"{rollouts.called(name)} has no shadow")
        return found

    async def history(self, name: str | None) -> PolicyHistory:
        return await self.read(rollouts.GetHistory(name and scrub(name)), PolicyHistory)

    async def roll_back(self, name: str | None, to: str | None = None) -> Published:
        """Go to the history's `previous` revision, or `to` another in it."""
        past = await self.history(name := name and scrub(name))
        if to is None and not past.previous:
            raise InvalidRequest(f"{rollouts.called(name)} had no revision just before this")
        # The request names both revisions, so that sending it again cannot go back twice.
        in_force = past.changes[-1].revision if past.changes else ""
        back = partial(
            rollouts.RollBack, name, past.previous if to is None else scrub(to), in_force
        )
        return await self._change(back, Published)

    async def policies(self) -> Policies:
        return await self.read(rollouts.ListPolicies(), Policies)

    async def revision(self, revision_id: str) -> StoredRevision:
        """Any revision ever pushed or set as the floor. A session's own is in its `Open`."""
        return await self.read(rollouts.GetRevision(scrub(revision_id)), StoredRevision)

    async def put_data(self, name: str, data: DataLike) -> DataInfo:
        """Replace a data set with these rows, or a file's. Returns once that binds every worker.

        If it is cut short, or a pushed policy could not read the rows, the old ones stay in force.
        """
        rows = await blocking.on_loop(asyncio.to_thread(load_data, name, data))
        chunks = rows.chunks or ()
        for number, chunk in enumerate(chunks):
            await self.read(PutChunk(rows.version, number, chunk.decode()), Done)
        put = partial(PutData, name, rows.version, len(chunks), rows.columns)
        return await self._change(put, DataInfo, CHANGE_SECONDS + CHUNK_SECONDS * len(chunks))

    async def data_sets(self) -> dict[str, DataInfo]:
        return (await self.read(ListData(), DataListing)).sets

    async def delete_data(self, name: str) -> None:
        """Refused while the floor or a named policy reads it."""
        if name not in await self.data_sets():
            raise InvalidRequest(f"there is no data set {name!r}")
        await self._change(partial(DeleteData, name), Done)

    async def read_data(self, version: str) -> DataSet:
        """A version in force or kept for a log. `put_data` takes it, to go back to it."""
        first = await self.read(GetChunk(scrub(version)), DataChunk)
        chunks = [first.text.encode()] if first.text else []
        for number in range(1, first.info.chunks):
            chunks.append((await self.read(GetChunk(version, number), DataChunk)).text.encode())
        return DataSet(version, first.info.columns, chunks)

    def sessions(self) -> AsyncIterator[SessionSummary]:
        """The sessions that have a log, ended ones included."""
        return self._pages(wire.ListSessions, wire.Page[SessionSummary])

    def events(self, session_id: str) -> AsyncIterator[Event]:
        """A session's log, oldest first. An unknown or deleted session raises `InvalidRequest`."""
        return self._pages(lambda at: wire.ReadLog(scrub(session_id), at), wire.Page[Event])

    async def delete_session(self, session_id: str) -> None:
        await self.read(wire.DeleteSession(scrub(session_id)), Done)

    async def decisions(
        self, where: FeedFilter | None = None, *, follow: bool = False
    ) -> AsyncIterator[FeedRow]:
        """The feed's rows, each once. With `follow` it waits for more, and outlasts an outage."""
        async with contextlib.aclosing(self.decision_pages(where, follow=follow)) as pages:
            async for page in pages:
                for row in page.rows:
                    yield row

    def decision_pages(
        self, where: FeedFilter | None = None, *, follow: bool = False
    ) -> AsyncGenerator[FeedPage, None]:
        """As `decisions`, in pages that say how much is left."""
        return read_pages(partial(self.read, kind=FeedPage), where or FeedFilter(), follow)

    def budgets(
        self, *, owner: str | None = None, name: str | None = None, key: str | None = None
    ) -> AsyncIterator[BudgetUse]:
        """What each shared budget has spent for each key, or only where these parts fit."""
        owner, name, key = (part and scrub(part) for part in (owner, name, key))
        return self._pages(partial(wire.ListBudgets, owner, name, key), wire.Page[BudgetUse])

    async def reset_budget(self, use: BudgetUse) -> None:
        """Forget what a ledger had spent when `budgets` listed it."""
        await self.read(wire.ResetBudget(use.owner, use.name, use.key, use.ticket), Done)

    async def status(self) -> Status:
        return await self.read(wire.GetStatus(), Status)

    async def roles(self) -> list[str]:
        """The caller's own. This takes no role."""
        return list((await self.read(wire.GetRoles(), wire.HeldRoles)).roles)

    def asks(self) -> AsyncIterator[Ask]:
        """The tenant's asks that wait for a review, oldest first."""
        return self._pages(wire.ListAsks, wire.Page[Ask])

    async def ask(self, decision_id: str) -> Ask | None:
        """One ask, or None if it is not waiting for a review."""
        found = await self.read(wire.GetAsk(scrub(decision_id)), object)
        return None if found is None else msgspec.convert(found, Ask)

    async def watch_asks(self) -> AsyncIterator[Ask]:
        """Each ask that waits now, and then each new one, once. It outlasts an outage."""
        await self._transport.start()
        notices: asyncio.Queue[bytes] = asyncio.Queue()
        here, there = asyncio.get_running_loop(), self._transport.loop

        def on_notice(_subject: bytes, _reply: bytes, _header: bytes, body: bytes) -> None:
            if notices.qsize() < 1_000:  # the next listing finds the rest
                here.call_soon_threadsafe(notices.put_nowait, body)

        subject = subjects.approvals(self._transport.profile.tenant)
        bus = self._transport.bus
        subscription = await blocking.on_loop(bus.listen(subject, on_notice), there)
        try:
            seen: set[str] = set()
            found = [ask async for ask in self.asks()]
            while True:
                for ask in found:
                    if ask.decision.id not in seen:
                        yield ask
                seen = {ask.decision.id for ask in found}
                until = time.monotonic() + RELIST_SECONDS
                with contextlib.suppress(TimeoutError, Unavailable):
                    while True:
                        body = await asyncio.wait_for(notices.get(), until - time.monotonic())
                        noticed = msgspec.json.decode(body, type=wire.AskNotice).decision
                        if noticed not in seen and (new := await self.ask(noticed)):
                            seen.add(noticed)
                            found.append(new)
                            yield new
                with contextlib.suppress(Unavailable):
                    found = [ask async for ask in self.asks()]
        finally:
            await blocking.on_loop(bus.stop_listening(subscription), there)

    async def _pages(
        self, request: Callable[[int], wire.AdminRequest], kind: type[wire.Page[T]]
    ) -> AsyncIterator[T]:
        cursor = 0
        while True:
            page = await self.read(request(cursor), kind)
            for item in page.items:
                yield item
            if not (cursor := page.next):
                return

    async def read(self, request: wire.AdminRequest, kind: type[T]) -> T:
        """One request that can be repeated, such as for one page."""
        return await self._retry(lambda wait: self._once(request, kind, wait), READ_SECONDS)

    async def _change(
        self,
        request: Callable[[int], wire.AdminRequest],
        kind: type[T],
        patience: float = CHANGE_SECONDS,
    ) -> T:
        async def attempt(wait: float) -> T:
            return await self._once(request((await self.policies()).version), kind, wait)

        return await self._retry(attempt, patience)

    async def _retry(self, attempt: Callable[[float], Awaitable[T]], patience: float) -> T:
        await self._transport.start()
        extra = patience - READ_SECONDS
        deadline = time.monotonic() + self._transport.timeout + extra
        while True:
            began = time.monotonic()
            try:
                return await attempt(max(min(patience, deadline - began), RETRY_SECONDS))
            except Unavailable as error:
                if time.monotonic() + RETRY_SECONDS >= deadline:
                    raise Unavailable(f"no Tidegate worker answered: {error}") from None
            if time.monotonic() - began >= patience:
                patience *= 2
            await blocking.on_loop(asyncio.sleep(RETRY_SECONDS))

    async def _once(self, request: wire.AdminRequest, kind: type[T], wait: float) -> T:
        bus, profile = self._transport.bus, self._transport.profile

        async def ask_a_live_worker() -> bytes:
            sender = profile.tenant, profile.principal
            worker = await bus.ask(subjects.roll_call(*sender), b"", min(wait, READ_SECONDS))
            subject = subjects.direct_admin(*sender, worker.decode())
            return await bus.ask(subject, msgspec.json.encode(request), wait)

        body = await blocking.on_loop(ask_a_live_worker(), self._transport.loop)
        reply = msgspec.json.decode(body, type=wire.AdminReply[kind])  # type: ignore[valid-type]
        if reply.error is not None:
            raise reply.error.exception()
        return cast(T, reply.result)
