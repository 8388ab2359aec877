"""What policies and protections are given to judge, and what they hand back."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace
from pyroaring import AbstractBitMap

from tidegate.engine.sealing import Sealed
from tidegate.provenance.graph import Graph
from tidegate.wire.actions import Action
from tidegate.wire.base import Fact
from tidegate.wire.budgets import Charge
from tidegate.wire.decision import Reason

FLOW_VIOLATION, TARGET_ORIGIN = "FlowViolation", "TargetOrigin"  # from the labels; from the guard


class Caller(Struct, frozen=True, gc=False):
    """Who is asking, as the bus and the operator's configuration say."""

    tenant: str
    principal: str
    roles: tuple[str, ...] = ()


class PriorCall(Struct, frozen=True, gc=False):
    """A tool call that was allowed or recorded. Its `seq` is its place in `History.calls`."""

    name: str
    args: str
    time: float
    counts: bool = True
    sealed: bool = False


class History(Struct, frozen=True):
    """Everything that a session has seen. Each part only grows."""

    graph: Graph = field(default_factory=Graph)
    calls: list[PriorCall] = field(default_factory=list)
    withdrawn: list[int] = field(default_factory=list)  # places in `calls`

    def withdraw(self, seq: int) -> None:
        """Stop counting a call. The later ones keep their places."""
        self.calls[seq] = replace(self.calls[seq], counts=False)
        self.withdrawn.append(seq)


class Findings(Struct, frozen=True, gc=False):
    """What a protection found: reasons to refuse, and rows for policies to read.

    A row starts with the path of an argument. Unless it is `complete`, rows may be missing.
    `own` is what it would have found had the session inherited nothing, if that may differ.
    """

    reasons: tuple[Reason, ...] = ()
    rows: tuple[Fact, ...] = ()
    complete: bool = True
    own: "Findings | None" = None


class Query(Struct, gc=False):
    """One check. `ancestry` holds the `inputs` and everything behind them, as message indexes.

    `arguments` is a tool call's parsed arguments, and empty for other actions. `findings` has an
    entry for each protection that judged the action, by the name of its relation.
    """

    action: Action
    arguments: dict[str, Any]
    inputs: Sequence[int]
    ancestry: AbstractBitMap
    caller: Caller
    now: float
    entity: str = ""
    metadata: tuple[Fact, ...] = ()
    findings: Mapping[str, Findings] = MappingProxyType({})
    exact_paths: bool = False  # see policy/lookups.py
    sealed: Sealed | None = None  # the secrets in `action`, which its decision must not repeat


class PolicyAnswer(Struct, frozen=True, gc=False):
    """One policy's answer. `allowed_by` is the `file:line` of a rule that authorizes the action.

    Where no rule does, it is empty and `reasons` holds a block. `ids` goes with it.
    """

    allowed_by: str
    reasons: tuple[Reason, ...] = ()
    transforms: tuple[str, ...] = ()
    charges: tuple[Charge, ...] = ()
    ids: tuple[str, ...] = ()
