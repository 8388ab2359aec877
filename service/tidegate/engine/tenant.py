"""What the operator has set for one tenant. The host keeps it current; sessions only read it."""

from weakref import WeakKeyDictionary

from msgspec import Struct, field

from tidegate.engine.budgets import Ledgers
from tidegate.engine.datasets import DataSets
from tidegate.engine.policy import Functors, Policy, compile_policy
from tidegate.engine.sealing import Secrecy
from tidegate.errors import InvalidRequest
from tidegate.wire.base import Fact
from tidegate.wire.operations import READS, End, Operation, Record, Settle
from tidegate.wire.policies import PolicySource, revision_of
from tidegate.wire.terms import ASK_SECONDS

ALWAYS_ALLOWED = (*READS, End, Settle)  # in a full session, which can still give back
LOADING = "loading"

_latest: WeakKeyDictionary[Policy, tuple[tuple[Fact, ...], str]] = WeakKeyDictionary()


class Revision(Struct, frozen=True):
    """A compiled policy with its metadata, and the id that decisions name it by."""

    id: str
    policy: Policy
    metadata: tuple[Fact, ...]

    @staticmethod
    def of(source: PolicySource, metadata: tuple[Fact, ...], functors: Functors) -> "Revision":
        policy = compile_policy(source, functors)
        # Hashing the text again would make a repeated bind grow with the policy.
        known = _latest.get(policy)
        if known is None or known[0] != metadata:
            known = _latest[policy] = metadata, revision_of(source, metadata)
        return Revision(known[1], policy, metadata)


class Candidate(Struct, frozen=True):
    """A revision on trial. If the host cannot run it, or not yet, `trouble` says why."""

    id: str
    revision: Revision | None = None
    trouble: str = LOADING


class Limits(Struct, frozen=True, forbid_unknown_fields=True):
    """Bounds on one session. Each is far above real use, and keeps its reload and memory finite."""

    message_bytes: int = 4 * 2**20
    session_messages: int = 200_000
    session_operations: int = 1_000_000
    session_bytes: int = 512 * 2**20

    def enforce(self, op: Operation, size: int, operations: int, held: int) -> None:
        """Raise if `op`, of `size` bytes, is too much for a session that has so many of each."""
        # A message of exactly the limit is accepted, though its envelope makes it larger.
        text = len(op.contents.encode()) if type(op) is Record else 0
        if text > self.message_bytes or size - text > self.message_bytes:
            raise InvalidRequest(f"{size:,} bytes is over the limit of {self.message_bytes:,}")
        if type(op) in ALWAYS_ALLOWED:
            return
        if operations >= self.session_operations:
            raise InvalidRequest(f"a session holds at most {self.session_operations:,} operations")
        if held + size > self.session_bytes:
            raise InvalidRequest(f"a session holds at most {self.session_bytes:,} bytes")


class Tenant(Struct):
    """The `floor` binds every session. A session may choose one of the `named` policies."""

    name: str
    floor: Revision | None = None
    named: dict[str, Revision] = field(default_factory=dict)
    functors: Functors = field(default_factory=dict)
    limits: Limits = Limits()
    secrecy: Secrecy = field(default_factory=Secrecy)
    ask_seconds: float = ASK_SECONDS
    ledgers: Ledgers | None = field(default_factory=Ledgers)  # None where the host stores them
    data: DataSets = field(default_factory=dict)  # replaced whole, which is how sessions notice
    candidates: dict[str | None, Candidate] = field(default_factory=dict)  # None is the floor's
