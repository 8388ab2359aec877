"""Answers an operator's requests for policies. Nothing comes into force unless it passes a push's
checks, and every change of what is in force is in the history."""

import asyncio
import logging
from dataclasses import dataclass
from functools import partial

import msgspec
from msgspec.structs import replace

from tidegate.errors import InvalidRequest, Unavailable
from tidegate.wire import rollouts as wire
from tidegate.wire import subjects
from tidegate.wire.policies import revision_of
from tidegate.wire.results import DONE
from tidegate.wire.rollouts import Published, called
from tidegate.worker.data import refuse_unfit
from tidegate.worker.sessions.tenants import TenantState
from tidegate.worker.storage import history, registry
from tidegate.worker.storage.jetstream import Storage
from tidegate.worker.storage.registry import CONFIRM_SECONDS, Configuration
from tidegate.worker.storage.room import with_reserve

MAX_NAMED_POLICIES = 256  # every worker keeps them all compiled

_log = logging.getLogger("tidegate.worker")


@dataclass
class PolicyRequests:
    """For one admin of one tenant."""

    storage: Storage
    tenant: TenantState
    principal: str

    async def answer(self, request: wire.PolicyRequest) -> object:
        storage, tenant = self.storage, self.tenant.name
        match request:
            case wire.ListPolicies():
                configuration, version = await registry.read(storage, tenant)
                return _listed(configuration, version)
            case wire.GetRevision():
                return await registry.read_revision(storage, tenant, request.id)
            case wire.GetHistory(name):
                configuration, _ = await registry.read(storage, tenant)
                _refuse_unknown(configuration, name)
                return await history.read(storage, tenant, configuration, name)
        return await self._change(request)

    async def _change(self, request: wire.PolicyChange) -> object:
        storage, tenant = self.storage, self.tenant.name
        name = None if isinstance(request, wire.SetFloor | wire.ClearFloor) else request.name
        while True:
            old, version = await registry.read(storage, tenant)
            if request.version not in (None, version):
                raise Unavailable("the tenant's policies changed meanwhile")
            new, published = await self._changed(old, name, request)
            if new == old:
                break
            # What is in force must be replaceable even when the store is full.
            if _listed(new).live(name) != _listed(old).live(name):
                await with_reserve(
                    storage, partial(history.keep_latest, storage, tenant, old, name)
                )
            subject, data = subjects.configuration(tenant), msgspec.json.encode(new)
            if await with_reserve(storage, partial(storage.swap, subject, data, version)):
                break
        details = {"tenant": tenant, "principal": self.principal, "policy": name}
        details["revision"] = published.revision if published else None
        trial = " as a shadow" if getattr(request, "shadow", False) else ""
        _log.info("%s%s", type(request).__struct_config__.tag, trial, extra=details)
        await asyncio.sleep(CONFIRM_SECONDS)
        return published or DONE

    async def _changed(
        self, old: Configuration, name: str | None, request: wire.PolicyChange
    ) -> tuple[Configuration, Published | None]:
        """The configuration that a request makes of `old`, and what it publishes."""
        live, shadow = _listed(old).live(name), _listed(old).shadow(name)
        in_force = live.revision if live else ""
        match request:
            case wire.DropShadow():
                return _with_shadow(old, name, None), None
            case wire.ClearFloor():
                cleared = Published("", "", self.principal, self.storage.clock.now(), how="clear")
                return replace(old, floor=None, floor_cleared=cleared) if live else old, None
            case wire.PushPolicy() | wire.SetFloor() if request.shadow:
                if name is not None and not live:
                    raise InvalidRequest(
                        f"no policy named {name!r} is in force for a shadow to decide beside: "
                        "give the live one's `--name`"
                    )
                published = await self._pushed(name, request)
                if shadow and shadow.revision == published.revision:
                    return old, shadow
                return _with_shadow(old, name, published), published
            case wire.PushPolicy() | wire.SetFloor():
                if name is not None and not live and len(old.named) >= MAX_NAMED_POLICIES:
                    raise InvalidRequest(
                        f"a tenant has at most {MAX_NAMED_POLICIES} named policies"
                    )
                published = await self._pushed(name, request)
            case wire.Promote(revision=revision):
                if revision not in (each.revision for each in (live, shadow) if each):
                    raise InvalidRequest(f"{called(name)} has no shadow {revision!r}")
                published = await self._stored(name, revision, "promote")
            case wire.RollBack(revision=revision):
                _refuse_unknown(old, name)
                if in_force not in (revision, request.replacing):
                    raise InvalidRequest(f"{called(name)} changed meanwhile: see its history")
                past = await history.read(self.storage, self.tenant.name, old, name)
                if not revision or all(revision != each.revision for each in past.changes):
                    raise InvalidRequest(f"the history of {called(name)} lacks {revision!r}")
                published = await self._stored(name, revision, "rollback")
        if live and published.revision == in_force:  # a repeat adds nothing to the history
            published = live
        if shadow and shadow.revision == published.revision:
            old = _with_shadow(old, name, None)
        if name is None:
            return replace(old, floor=published, floor_cleared=None), published
        return replace(old, named=old.named | {name: published}), published

    async def _pushed(self, name: str | None, push: wire.PushPolicy | wire.SetFloor) -> Published:
        source = await self.tenant.compiled(push.source)
        await refuse_unfit(self.tenant, source, new=True)
        stored = wire.StoredRevision(revision_of(source, push.metadata), source, push.metadata)
        await registry.write_revision(self.storage, self.tenant.name, stored)
        return self._published(name, stored, "push")

    async def _stored(self, name: str | None, revision: str, how: wire.How) -> Published:
        stored = await registry.read_revision(self.storage, self.tenant.name, revision)
        await refuse_unfit(self.tenant, stored.source, new=False)
        return self._published(name, stored, how)

    def _published(self, name: str | None, stored: wire.StoredRevision, how: wire.How) -> Published:
        name, now = name or stored.source.name, self.storage.clock.now()
        return Published(name, stored.id, self.principal, now, stored.metadata, how)


def _listed(held: Configuration, version: int = 0) -> wire.Policies:
    return wire.Policies(held.floor, held.named, version, held.floor_shadow, held.shadows)


def _with_shadow(old: Configuration, name: str | None, shadow: Published | None) -> Configuration:
    if name is None:
        return replace(old, floor_shadow=shadow)
    shadows = old.shadows | {name: shadow}
    return replace(old, shadows={key: each for key, each in shadows.items() if each})


def _refuse_unknown(configuration: Configuration, name: str | None) -> None:
    if name is not None and name not in configuration.named:
        raise InvalidRequest(wire.unknown_name(name))
