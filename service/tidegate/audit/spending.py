"""Shared budgets in a replay, which has one session and not the others that spent with it.

What they had spent follows from each decision's own reading of a ledger. For a budget that the
recorded decision did not read, only this session's calls count.
"""

from msgspec.structs import replace

from tidegate.engine.budgets import Charges, Ledgers, given_back
from tidegate.engine.ledger import amount_of, exceeded, units
from tidegate.wire.budgets import Allowance, Charge
from tidegate.wire.decision import Decision


class ReplayLedgers(Ledgers):
    """Holds what the session spends in the replay. Set `recorded` before deciding a check again."""

    def __init__(self) -> None:
        super().__init__()
        self.recorded: Charges = ()
        self._then = Ledgers()  # what it spent when it was recorded
        self._allowed: dict[str, Decision] = {}

    def reserve(self, decision: Decision, now: float) -> Charges:
        answers = []
        for charge in decision.charges:
            ledger = self.of[charge.ledger]
            limits = tuple(
                self._with_others(charge, own, now) for own in ledger.read(charge.limits, now)
            )
            fits = not exceeded(limits, units(charge.amount))
            ticket = ledger.add(decision.id, charge.amount, now).ticket if fits else 0
            answers.append(replace(charge, limits=limits, ticket=ticket))
        return tuple(answers)

    def was_decided(self, check_id: str, allow: Decision, time: float) -> None:
        """Follow a recorded decision, once its check has been decided again."""
        if not (allow.charges and allow.authorized):
            return
        charges = (
            replace(each, ticket=self._then.of[each.ledger].add(allow.id, each.amount, time).ticket)
            for each in allow.charges
        )
        self._allowed[check_id] = replace(allow, charges=tuple(charges))

    def was_settled(self, check_id: str, time: float) -> None:
        """Follow the record that an allowed call never ran."""
        if (allow := self._allowed.pop(check_id, None)) is not None:
            self._then.release(given_back(allow, allow.charges, time))

    def _with_others(self, charge: Charge, own: Allowance, now: float) -> Allowance:
        readings = (
            r for each in self.recorded if each.ledger == charge.ledger for r in each.limits
        )
        if (read := next((r for r in readings if r.seconds == own.seconds), None)) is None:
            return own
        (then,) = self._then.of[charge.ledger].read([own], now)
        spent = units(read.spent) - units(then.spent) + units(own.spent)
        return replace(own, spent=amount_of(max(spent, 0)))
