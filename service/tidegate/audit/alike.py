"""The messages that a reader should see beside one that a rule happened to pick.

A denial says only how many fit its rule, which keeps it cheap. These are found afterwards and
without the policy, so they are of the same kind and behind the same call, and no more is claimed.
"""

from collections import defaultdict
from itertools import islice

from pyroaring import BitMap

from tidegate.audit.trail import CheckStep, Trail
from tidegate.provenance.graph import Message
from tidegate.wire.decision import Reason

MAX_ALIKE = 8  # of one reason, the oldest


class Kinds:
    """A session's messages by what they are, such as the results of one tool."""

    def __init__(self, trail: Trail) -> None:
        self._graph = trail.graph
        self._by_about: dict[str, BitMap] = defaultdict(BitMap)
        for message in trail.graph.messages:
            self._by_about[message.about].add(message.index)

    def uncited(self, step: CheckStep, reason: Reason) -> list[Message]:
        graph = self._graph
        kinds = [self._by_about[item.about] for item in reason.evidence if item.among]
        if not kinds:
            return []
        cited = BitMap(graph.index_of[item.message] for item in reason.evidence)
        others = BitMap.union(*kinds, BitMap()) & graph.ancestry(step.inputs)
        return [graph.messages[index] for index in islice(others - cited, MAX_ALIKE)]
