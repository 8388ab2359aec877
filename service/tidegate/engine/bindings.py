"""A session's policy and the floor, each with its state, as the operator has them now."""

from msgspec import Struct
from msgspec.structs import replace

from tidegate.engine.budgets import owned, owner_of
from tidegate.engine.datasets import DataSet, DataSets
from tidegate.engine.history import History, PolicyAnswer, Query
from tidegate.engine.policy import Monitor, Policy
from tidegate.engine.policy.inheriting import OwnHistory
from tidegate.engine.policy.monitor import Unready
from tidegate.engine.policy.reasons import PolicyOrigin
from tidegate.engine.tenant import Revision, Tenant
from tidegate.wire.budgets import FLOOR
from tidegate.wire.operations import Open


class Binding(Struct, frozen=True):
    """A policy's revision with its state for one session. The default stands for no policy."""

    revision: Revision | None = None
    monitor: Monitor | None = None
    id: str = ""
    data: tuple[tuple[str, DataSet | None], ...] = ()  # each set that it reads, by name
    owner: str = ""  # of the budgets that it charges

    def answer(self, query: Query) -> PolicyAnswer | None:
        if self.monitor is None:
            return None
        if query.metadata and self.owner == FLOOR:  # it reads the operator's metadata alone
            query = replace(query, metadata=())
        answer = self.monitor.evaluate(query)
        if answer.charges:
            return replace(answer, charges=owned(answer.charges, self.owner))
        return answer

    def unless_stale(self, data: DataSets) -> "Binding":
        same = all(data.get(name) is held for name, held in self.data)
        return self if same and type(self.monitor) is not Unready else UNBOUND


UNBOUND = Binding()


class Bindings:
    """`versions` are of the data sets that the two read. `name` is the policy's, if it has one."""

    def __init__(self, tenant: Tenant, history: History, opened: Open, owner: str) -> None:
        self.name = opened.policy_name
        self.policy = self.floor = UNBOUND
        self.versions: tuple[tuple[str, str], ...] = ()
        self.own: OwnHistory | None = None  # from the first record that has origins
        self._tenant = tenant
        self._history = history
        self._data = tenant.data
        self._budget_owner = owner_of(self.name, owner)
        # A named policy is the session's own choice, so the session may add to its metadata.
        self._more = () if self.name is None else opened.policy_metadata
        self._inline: Revision | None = None
        if opened.policy is not None:
            self._inline = Revision.of(opened.policy, opened.policy_metadata, tenant.functors)

    @property
    def policies(self) -> tuple[Policy, ...]:
        revisions = self._inline or self.policy.revision, self.floor.revision
        return tuple(revision.policy for revision in revisions if revision is not None)

    @property
    def held_bytes(self) -> int:
        monitors = filter(None, (self.policy.monitor, self.floor.monitor))
        return sum(monitor.held_bytes for monitor in monitors)

    def rebind(self) -> None:
        """Follow the operator's changes to the floor, to a named policy and to data sets."""
        tenant = self._tenant
        if self._data is not tenant.data:
            self._data = data = tenant.data
            self.policy, self.floor = self.policy.unless_stale(data), self.floor.unless_stale(data)
            self._name_versions()
        policy = self._inline if self.name is None else tenant.named.get(self.name)
        if policy is not self.policy.revision:
            self.policy = self.bind(policy, "policy", self._data)
            self._name_versions()
        if (floor := tenant.floor) is not self.floor.revision:
            self.floor = self.bind(floor, "floor", self._data)
            self._name_versions()

    def follow(self, limit: int) -> bool:
        """Show both up to `limit` more steps of history. True once they have seen all."""
        own, floor = self.policy.monitor, self.floor.monitor
        ready = own is None or own.advance(limit)
        return (floor is None or floor.advance(limit)) and ready

    def inherit(self) -> None:
        """From now on, decide both with the results from other sessions and without them."""
        self.own = OwnHistory(self._history)
        self.policy = self.floor = UNBOUND

    def bind(
        self, revision: Revision | None, origin: PolicyOrigin, data: DataSets, ration: int = 0
    ) -> Binding:
        if revision is None:
            return UNBOUND
        more, owner = ((), FLOOR) if origin == "floor" else (self._more, self._budget_owner)
        policy, metadata = revision.policy, revision.metadata + more
        monitor = policy.bind(self._history, metadata, origin, data, self.own, ration)
        read = tuple((each.data, data.get(each.data)) for each in policy.readings)
        return Binding(revision, monitor, revision.id, read, owner)

    def _name_versions(self) -> None:
        read = dict(self.policy.data + self.floor.data)
        self.versions = tuple(sorted((name, held.version) for name, held in read.items() if held))
