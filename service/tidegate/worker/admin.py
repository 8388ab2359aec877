"""Answers operators and approvers. Any worker can: it all comes from storage, not from memory."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from tidegate.bus.connection import Bus
from tidegate.engine.session import MAX_SESSION_ID_BYTES
from tidegate.errors import InvalidRequest, TidegateError
from tidegate.wire import admin as wire
from tidegate.wire import subjects
from tidegate.wire.admin import AdminReply
from tidegate.wire.data import DataRequest
from tidegate.wire.feed import ReadFeed
from tidegate.wire.masking import masked_ask
from tidegate.wire.results import DONE, Failure
from tidegate.wire.rollouts import PolicyRequest
from tidegate.worker.budgets.ordering import Budgets
from tidegate.worker.data import DataRequests
from tidegate.worker.intake.parsing import read_json
from tidegate.worker.policies import PolicyRequests
from tidegate.worker.sessions.tenants import TenantState
from tidegate.worker.storage import asks, backfill, browsing, feed, ledgers, registry, retention
from tidegate.worker.storage.jetstream import Storage
from tidegate.worker.storage.registry import Configuration

PAGE_BYTES = 512 * 1024  # a page is built on the loop that also decides checks
MAX_UNPRIVILEGED_BYTES = 4_096  # of a request that any principal may make

_log = logging.getLogger("tidegate.worker")


@dataclass
class AdminService:
    """Handles the `admin` subject. `workers` gives each worker's status for a tenant."""

    bus: Bus
    storage: Storage
    budgets: Budgets
    workers: Callable[[str], Awaitable[list[wire.WorkerStatus]]]

    async def answer(self, tenant: TenantState, principal: str, reply: str, body: bytes) -> None:
        try:
            data = msgspec.json.encode(AdminReply(await self._handle(tenant, principal, body)))
            if len(data) > self.bus.max_body:
                raise self.bus.too_large(len(data))
        except TidegateError as error:
            self.refuse(reply, Failure.of(error))
        else:
            self.bus.post(reply.encode(), data)

    def refuse(self, reply: str, failure: Failure) -> None:
        self.bus.post(reply.encode(), msgspec.json.encode(AdminReply(None, failure)))

    async def _handle(self, tenant: TenantState, principal: str, body: bytes) -> object:
        storage, name = self.storage, tenant.name
        # Straight from storage, so that an operator can replace a floor that no worker can load.
        configuration, _ = await registry.read(storage, name)
        if principal not in configuration.roles:
            raise InvalidRequest(tenant.not_listed(principal))
        request = _authorized(body, principal, configuration.roles[principal])
        parts = subjects.parts(name, configuration.log_streams)
        requester = _requester(configuration, parts, principal)
        room = min(PAGE_BYTES, self.bus.max_body // 2)
        if isinstance(request, PolicyRequest):
            return await PolicyRequests(storage, tenant, principal).answer(request)
        if isinstance(request, DataRequest):
            return await DataRequests(self.bus, storage, tenant, principal).answer(request)
        match request:
            case wire.ListSessions():
                return await browsing.sessions(storage, parts, request.cursor, room)
            case wire.ReadLog(session, cursor):
                subject = subjects.log(subjects.part_for(parts, _checked_id(session)), session)
                return await browsing.events(storage, subject, cursor, room)
            case wire.DeleteSession():
                await retention.delete(storage, self.bus, name, _checked_id(request.session))
                who = {"tenant": name, "principal": principal}
                _log.info("deleted a session", extra=who | {"session": request.session})
                return DONE
            case wire.ListAsks():
                waiting = await asks.page(storage, name, request.cursor, room, requester)
                return replace(waiting, items=await _shown(waiting.items, principal, configuration))
            case wire.GetAsk():
                ask = await asks.find(storage, name, request.decision, requester)
                return ask and (await _shown([ask], principal, configuration))[0]
            case wire.ListBudgets():
                return await ledgers.page(storage, name, request)
            case wire.ResetBudget():
                ledger = request.owner, request.name, request.key
                await self.budgets.reset(name, ledger, request.ticket)
                _log.info("reset a budget", extra={"tenant": name, "principal": principal})
                return DONE
            case ReadFeed():
                page = await feed.page(storage, name, request, room)
                lag = 0.0 if request.cursor else await backfill.lag(storage, name, parts)
                return replace(page, lag=lag)
            case wire.GetRoles():
                return wire.HeldRoles(configuration.roles[principal])
            case wire.GetStatus():
                await tenant.measure(parts)
                return wire.Status(
                    name,
                    storage.bus.server["version"],
                    tenant.replicas,
                    tenant.stored_sessions,
                    tenant.stored_bytes,
                    tuple(await self.workers(name)),
                    len(parts),
                )


def _authorized(body: bytes, principal: str, roles: tuple[str, ...]) -> wire.AdminRequest:
    refusal = InvalidRequest(f"{principal!r} does not hold the 'admin' role")
    if "admin" not in roles and len(body) > MAX_UNPRIVILEGED_BYTES:  # before the cost of reading it
        raise refusal
    try:
        request: wire.AdminRequest = msgspec.convert(read_json(body), wire.AdminRequest)
    except msgspec.ValidationError as error:
        raise InvalidRequest(f"the request is not valid: {str(error)[:500]}") from None
    if "admin" not in roles and not isinstance(
        request, wire.ListAsks | wire.GetAsk | wire.GetRoles
    ):
        raise refusal
    return request


def _requester(
    configuration: Configuration, parts: list[subjects.LogPart], principal: str
) -> asks.Requester | None:
    """None for a principal that may see every ask."""
    if not {"admin", "approver"}.isdisjoint(configuration.roles[principal]):
        return None
    return asks.Requester(principal, parts, configuration.readmitted.get(principal))


async def _shown(found: list[wire.Ask], reader: str, config: Configuration) -> list[wire.Ask]:
    """Only an admin, and whoever made the call, may see an ask's card numbers and keys."""
    if "admin" in config.roles[reader]:
        return found
    shown = (ask if ask.requester == reader else masked_ask(ask) for ask in found)
    return await asyncio.to_thread(list, shown)


def _checked_id(session: str) -> str:
    if not 0 < len(session.encode()) <= MAX_SESSION_ID_BYTES:
        raise InvalidRequest(f"there is no session {session[:80]!r}")
    return session
