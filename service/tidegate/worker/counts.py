"""Counts one tenant's logged decisions, by verdict and by rule.

A session may bring its own policy, with any ids. Those never become labels: only the operator's
rules do, and Tidegate's own, which are a fixed set.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import get_args

from tidegate.wire.decision import Decision, Verdict
from tidegate.wire.log import Event
from tidegate.wire.operations import Open

MAX_RULE_SERIES = 2_000  # for one tenant, since each new revision may bring new ids

# No rule's id has brackets.
OWN_RULES, OTHER_RULES, FLOOR = "(session)", "(other)", "(floor)"


class DecisionCounts:
    """Each member is a metric, by the values of its labels."""

    def __init__(self) -> None:
        self.decisions = {(verdict,): 0 for verdict in get_args(Verdict)}
        self.rule_decisions: dict[tuple[str, str], int] = {}
        self.shadow_decisions = defaultdict[tuple[str, str, str], int](int)

    def add(self, event: Event, decision: Decision, opened: Open) -> None:
        verdict, rules, own = decision.verdict, self.rule_decisions, opened.policy is not None
        self.decisions[verdict,] += 1
        ids: Iterable[str]
        if decision.reasons:
            ids = {OWN_RULES if own and r.origin == "policy" else r.id for r in decision.reasons}
        else:
            ids = (OWN_RULES,) if own else decision.allowed_by_ids
        for id in ids:
            if (key := (id, verdict)) in rules:
                rules[key] += 1
            else:
                key = key if len(rules) < MAX_RULE_SERIES else (OTHER_RULES, verdict)
                rules[key] = rules.get(key, 0) + 1
        for shadow in event.shadows:
            policy = FLOOR if shadow.floor else opened.policy_name or ""
            told = "undecided" if shadow.undecided else shadow.verdict
            self.shadow_decisions[policy, verdict, told] += 1
