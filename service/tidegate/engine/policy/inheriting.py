"""A policy in a session that has inherited results: it decides without them, and again with them.

The first answer is the one that the session would give had it been told no origin. The second can
only add to it, so no origin, true or forged, loosens a verdict.
"""

from collections.abc import Sequence

from msgspec.structs import replace
from pyroaring import BitMap

from tidegate.engine.history import History, PolicyAnswer, Query
from tidegate.engine.ledger import units
from tidegate.engine.policy.monitor import Monitor
from tidegate.engine.policy.reasons import PolicyOrigin, unclear_inheritance
from tidegate.provenance.graph import Graph
from tidegate.wire.budgets import Charge
from tidegate.wire.decision import Reason

COPY_BYTES = 400  # of memory, by estimate, for a message in a second graph


class OwnHistory:
    """A session's history without what it has inherited."""

    def __init__(self, whole: History) -> None:
        self.history = replace(whole, graph=Graph())
        self._messages = whole.graph.messages
        self._inherited = BitMap()
        self._taken = 0

    def advance(self, limit: int) -> bool:
        """Copy up to `limit` more messages. True once there are none left."""
        graph = self.history.graph
        for message in self._messages[self._taken : self._taken + limit]:
            if message.inherited:
                self._inherited.add(message.index)
            else:
                inputs = self._renumbered(message.inputs)
                graph.add(replace(message, index=len(graph.messages), inputs=inputs))
            self._taken += 1
        return self._taken == len(self._messages)

    def query(self, whole: Query) -> Query:
        self.advance(len(self._messages))
        inputs = self._renumbered(whole.inputs)
        findings = {name: found.own or found for name, found in whole.findings.items()}
        ancestry = self.history.graph.ancestry(inputs)
        return replace(whole, inputs=inputs, ancestry=ancestry, findings=findings)

    def _renumbered(self, inputs: Sequence[int]) -> Sequence[int]:
        inherited = self._inherited
        if not inherited or not inputs:
            return inputs
        if type(inputs) is range:
            start, stop = (
                n - inherited.range_cardinality(0, n) for n in (inputs.start, inputs.stop)
            )
            return range(start, stop)
        own = [n - inherited.rank(n) for n in inputs if n not in inherited]
        return tuple(own) if type(inputs) is tuple else type(inputs)(own)  # type: ignore[call-arg]


class TwofoldMonitor(Monitor):
    """One policy's monitors of a session's `own` history, and of the whole."""

    def __init__(
        self, without: Monitor, whole: Monitor, own: OwnHistory, origin: PolicyOrigin
    ) -> None:
        self._without, self._with, self._own, self._origin = without, whole, own, origin

    @property
    def held_bytes(self) -> int:
        copies = COPY_BYTES * len(self._own.history.graph.messages)
        return copies + self._without.held_bytes + self._with.held_bytes

    def advance(self, limit: int) -> bool:
        return self._own.advance(limit) & self._without.advance(limit) & self._with.advance(limit)

    def evaluate(self, query: Query) -> PolicyAnswer:
        own, whole = self._without.evaluate(self._own.query(query)), self._with.evaluate(query)
        if own == whole:
            return own
        reasons = tuple({_gist(each): each for each in (*own.reasons, *whole.reasons)}.values())
        allowed_by = whole.allowed_by and own.allowed_by
        # One transform hands out a credential and another makes a call safe: neither is stricter.
        if own.transforms != whole.transforms:
            reasons += (unclear_inheritance(self._origin),)
        return PolicyAnswer(allowed_by, reasons, own.transforms, _dearer(own, whole), own.ids)


def _gist(reason: Reason) -> object:
    """The whole history may only have more messages that fit beside the newest one cited."""
    return replace(reason, evidence=()), reason.evidence and reason.evidence[-1].message


def _dearer(*answers: PolicyAnswer) -> tuple[Charge, ...]:
    """Each ledger that either charges, with the larger amount and the limits of both."""
    found: dict[tuple[str, str, str], Charge] = {}
    for charge in (charge for answer in answers for charge in answer.charges):
        other = found.get(charge.ledger, charge)
        limits = tuple(dict.fromkeys((*other.limits, *charge.limits)))
        amount = max(other.amount, charge.amount, key=units)
        found[charge.ledger] = replace(other, amount=amount, limits=limits)
    return tuple(found.values())
