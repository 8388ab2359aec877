"""Keeps what a worker holds within its budget. All of it can be loaded again from storage."""

import gc
from collections import Counter
from heapq import heapify, heappop, heappush
from operator import attrgetter
from time import monotonic

from tidegate.engine.policy.compiled import Policy, trim_policies
from tidegate.worker.sessions.tenants import CachedSession, TenantState
from tidegate.worker.settings import WorkerSettings

MOVED_SECONDS = 10.0  # for a session whose callers have been told that its home is elsewhere
SPARE_SHARE = 8  # of the budget: for unused policies, and again for garbage that awaits collection


class Evictor:
    """`held` is the estimate of what was left by the last `evict`, in bytes."""

    def __init__(self, tenants: dict[str, TenantState], settings: WorkerSettings) -> None:
        self.held = 0
        self._tenants = tenants
        self._settings = settings
        self._users: Counter[Policy] = Counter()  # a policy counts once, however many share it
        self._garbage = self._evicted = 0

    def evict(self, me: str, elsewhere: int) -> int:
        """Drop what is idle, and more if over budget. Returns how many sessions went.

        `elsewhere` is the bytes of the budget that other caches hold.
        """
        now, budget = monotonic(), self._settings.memory_bytes
        self._evicted = 0
        self._drop_idle(now, me)
        weights = {name: self._count(tenant) for name, tenant in self._tenants.items()}
        self.held = elsewhere + sum(own for own, _ in weights.values()) + _bytes(self._users)
        if self.held > budget:
            self._shrink(now, {name: sum(parts) for name, parts in weights.items()})
        spare, dropped = trim_policies(+self._users, min(budget // SPARE_SHARE, budget - self.held))
        self._users.clear()
        self.held += spare
        self._garbage += dropped
        if self._garbage > budget // SPARE_SHARE:  # policies and tenants have cycles; sessions none
            self._garbage = 0
            gc.collect()
        return self._evicted

    def _drop_idle(self, now: float, me: str) -> None:
        stale = now - self._settings.idle_seconds
        moved = max(stale, now - MOVED_SECONDS)
        for tenant in list(self._tenants.values()):
            for cached in list(tenant.sessions.values()):
                if cached.used < (stale if cached.home == me else moved) and not cached.busy:
                    del tenant.sessions[cached.state.id]
                    self._evicted += 1
            if tenant.active < stale or not tenant.callers:  # with none, there is no such tenant
                self._drop_tenant(tenant)

    def _count(self, tenant: TenantState) -> tuple[int, int]:
        """The bytes of a tenant with its sessions, and those of the policies that they use."""
        weights = [cached.weigh() for cached in tenant.sessions.values()]
        users = Counter(policy for weight in weights for policy in weight.policies)
        users.update(tenant.policies)
        self._users.update(users)
        return tenant.held_bytes + sum(weight.held for weight in weights), _bytes(users)

    def _shrink(self, now: float, weights: dict[str, int]) -> None:
        """Take from whichever tenant holds the most for how lately it was heard from."""
        tenants, budget = self._tenants, self._settings.memory_bytes
        oldest_last = {
            name: sorted(tenant.sessions.values(), key=attrgetter("used"), reverse=True)
            for name, tenant in tenants.items()
        }
        # The latest session stays, as does one kept for its caller's next try, even if it alone is
        # over the budget: to load it for every operation would take as much memory, and all of the
        # processor. It is not to push out everyone else, so they keep half of the budget.
        every = [cached for sessions in oldest_last.values() for cached in sessions]
        groups = [c for c in every if c.used <= now], [c for c in every if c.used > now]
        kept = {max(group, key=attrgetter("used")) for group in groups if group}
        staying = {cached.tenant for cached in kept}
        staying.update(sorted(tenants.values(), key=attrgetter("active"))[-1:])
        floor = sum(c.weight.held for c in kept) + sum(t.held_bytes for t in staying)
        floor += _bytes({policy for tenant in staying for policy in tenant.policies})
        target = max(budget * 0.9, floor + budget / 2)

        def rank(name: str) -> tuple[float, str]:
            return -weights[name] * (1 + now - tenants[name].active), name

        heapify(heap := list(map(rank, tenants)))
        while heap and self.held > target:
            tenant, before = tenants[name := heappop(heap)[1]], self.held
            if oldest_last[name]:
                if not (cached := oldest_last[name].pop()).busy and cached not in kept:
                    self._drop_session(cached)
                weights[name] -= before - self.held
                heappush(heap, rank(name))
            elif tenant not in staying and self._drop_tenant(tenant):
                self._release(tenant.held_bytes, tenant.policies)

    def _drop_session(self, cached: CachedSession) -> None:
        del cached.tenant.sessions[cached.state.id]
        self._evicted += 1
        self._release(cached.weight.held, cached.weight.policies)

    def _drop_tenant(self, tenant: TenantState) -> bool:
        if tenant.sessions or tenant.pending:
            return False
        del self._tenants[tenant.name]
        self._garbage += tenant.held_bytes
        return True

    def _release(self, held: int, policies: tuple[Policy, ...]) -> None:
        self._users.subtract(policies)
        self.held -= held + _bytes({policy for policy in policies if not self._users[policy]})


def _bytes(policies: "Counter[Policy] | set[Policy]") -> int:
    return sum(policy.held_bytes for policy in policies)
