"""How a decision meets its shared budgets. The host keeps the ledgers: in memory, or in logs.

An allow reserves in each ledger and is then logged. A reservation is given back only once the
session's log shows that no allow stands on it, so a crash can count too much and never too little.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from tidegate.engine.ledger import Ledger, Released, exceeded, units
from tidegate.errors import Unavailable
from tidegate.text.hidden import plain_spelling
from tidegate.wire.budgets import FLOOR, Charge
from tidegate.wire.decision import Decision, Origin, Reason
from tidegate.wire.log import Event

Charges = tuple[Charge, ...]
Releases = list[tuple[Charge, Released]]


class NeedsCharging(Unavailable):
    """A call is allowed if its budgets agree. Pass their answers to `finish`, before anything else.

    Until then the session is as it was, so a host that does not catch this refuses the call.
    """

    def __init__(
        self, decision: Decision, finish: Callable[[Charges], tuple[Decision, Event]]
    ) -> None:
        super().__init__("the call's shared budgets were not charged")
        self.decision, self.finish = decision, finish


class Ledgers:
    """A tenant's ledgers, in memory."""

    def __init__(self) -> None:
        self.of: dict[tuple[str, str, str], Ledger] = defaultdict(Ledger)

    def reserve(self, decision: Decision, now: float) -> Charges:
        answers = []
        for charge in decision.charges:
            ledger = self.of[charge.ledger]
            answers.append(ledger.reserve(decision.id, charge, now)[0])
            ledger.age()  # nothing is retried in one process
        return tuple(answers)

    def release(self, releases: Releases) -> None:
        for charge, release in releases:
            self.of[charge.ledger].release(release)


def unused(logged: Event, held: Charges = ()) -> Releases:
    """The reservations, of a logged check and among those `held` for it, that it does not keep."""
    decision = logged.decision
    assert decision is not None
    if not decision.authorized:
        return given_back(decision, decision.charges + held, logged.time)
    kept = {(charge.ledger, charge.ticket) for charge in decision.charges}
    spare = (charge for charge in held if (charge.ledger, charge.ticket) not in kept)
    return given_back(decision, spare, logged.time)


def given_back(decision: Decision, charges: Iterable[Charge], time: float) -> Releases:
    found = {(charge.ledger, charge.ticket): charge for charge in charges if charge.ticket}
    return [(c, Released(decision.id, c.amount, c.ticket, time)) for c in found.values()]


def owner_of(policy_name: str | None, principal: str) -> str:
    """Whose budgets a session's policy charges, given the principal that opened the session."""
    return f"principal:{principal}" if policy_name is None else f"policy:{policy_name}"


def owned(charges: Charges, owner: str) -> Charges:
    return tuple(replace(charge, owner=owner) for charge in charges)


def charged(allow: Decision, answers: Charges) -> Decision:
    """The decision that follows from the ledgers' answers."""
    if [each.ledger for each in answers] != [each.ledger for each in allow.charges]:
        raise Unavailable("not all of the call's shared budgets answered")
    reasons = tuple(_refusal(charge) for charge in answers if not charge.ticket)
    if not reasons:
        return replace(allow, charges=answers)
    return replace(
        allow,
        verdict="deny",
        reasons=reasons,
        charges=answers,
        transform_ids=(),
        allowed_by="",
        allowed_by_ids=(),
        approval="",
        remembered=(),
    )


def out_of_reach(charges: Charges) -> tuple[Reason, ...]:
    """Why these would be refused even if nothing had been spent. No ledger has been read."""
    return tuple(_refusal(each) for each in charges if exceeded(each.limits, units(each.amount)))


def key_as_charged(name: str, key: str) -> str:
    """A key as its ledger has it. The model writes an `arg:` key, so its spellings are one key."""
    return plain_spelling(key) if counted_per(name) == "arg:" else key.strip()


def counted_per(name: str) -> str:
    """What a budget of `budgets.dl` is keyed on, by its name. Empty for any other."""
    found = re.search(r" (?:calls|total) per (arg:|(?:entity|principal|tenant)\Z)", name)
    return found[1] if found else ""


def _refusal(charge: Charge) -> Reason:
    """It names no key, which may be text from the call, and not what others have spent."""
    over = exceeded(charge.limits, units(charge.amount))
    limit = max(over or charge.limits, key=lambda each: each.seconds or float("inf"))
    text = f"This would take the budget `{charge.name}` above {limit.limit} {limit.period}"
    later = limit.seconds and all(units(charge.amount) <= units(each.limit) for each in over)
    fix = f"Tell the user that {'it can be done later' if later else 'this is over the limit'}"
    origin: Origin = "floor" if charge.owner == FLOOR else "policy"
    return Reason("block", text, origin, fix, charge.rule, rule_id=charge.rule_id)
