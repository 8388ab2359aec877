"""Shared budgets, as decisions and operators see them. Amounts are decimal text, and exact."""

from tidegate.wire.base import Tolerant
from tidegate.wire.terms import duration

FLOOR = "floor"  # an owner; the others are "policy:NAME" and "principal:NAME"


class Allowance(Tolerant, frozen=True):
    """At most `limit` in any `seconds`, or with 0 for ever. `spent` came before this call."""

    limit: str
    seconds: int = 0
    spent: str = "0"

    @property
    def period(self) -> str:
        """The window in words, to follow the limit."""
        return f"in any {duration(self.seconds).removeprefix('1 ')}" if self.seconds else "in all"


class Charge(Tolerant, frozen=True):
    """What a call takes from the ledger of one budget and key, and what that ledger said.

    `ticket` names the reservation, and is 0 if the ledger refused. Only an allow keeps it.
    """

    owner: str
    name: str
    key: str
    amount: str
    limits: tuple[Allowance, ...]
    rule: str = ""
    ticket: int = 0
    rule_id: str = ""

    @property
    def ledger(self) -> tuple[str, str, str]:
        return self.owner, self.name, self.key

    def __str__(self) -> str:
        spent = ", ".join(
            f"{each.spent} of {each.limit} spent {each.period}" for each in self.limits
        )
        return f"{self.name} for {self.key!r}: {self.amount}, with {spent}"


class BudgetUse(Tolerant, frozen=True):
    """How a ledger stands now, under the limits of its latest charge.

    `ticket` is that charge's, which is also its time in microseconds.
    """

    owner: str
    name: str
    key: str
    limits: tuple[Allowance, ...]
    ticket: int
