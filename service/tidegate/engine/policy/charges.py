"""Turns a policy's `Charge` and `Budget` rows into what the ledgers are asked."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from tidegate.datalog.runtime.execution import Fault, Row, Rows
from tidegate.engine.budgets import key_as_charged
from tidegate.engine.ledger import MAX_AMOUNT, MAX_WINDOW_SECONDS, amount_of, units
from tidegate.wire.budgets import Allowance, Charge

MAX_CHARGES = 16  # ledgers for one call; each is a round trip to its home
MAX_LIMITS = 8  # windows of one budget
MAX_KEY_BYTES = 256  # of a budget's name, and of a key: both go into a subject


class Unchargeable(Fault):
    """A charge or its budget is missing a part, or is past a limit."""


class Bill:
    """One check's charges. Rows that share a budget and a key add up."""

    def __init__(self) -> None:
        self._rows: set[tuple[str, str, Any]] = set()
        self._rules: dict[tuple[str, str], tuple[str, str]] = {}  # the first one's place and id

    def add(self, rows: Rows, place: str, rule_id: str) -> None:
        for name, given, amount in rows:
            key = key_as_charged(name, given)
            if not 0 < len(name.encode()) <= MAX_KEY_BYTES:
                raise Unchargeable(f"a budget's name is 1 to {MAX_KEY_BYTES} bytes long")
            if not key:
                raise Unchargeable(f"the key of the budget `{name}` is missing")
            if len(key.encode()) > MAX_KEY_BYTES:
                raise Unchargeable(
                    f"the key of the budget `{name}` is over {MAX_KEY_BYTES} bytes long"
                )
            if not 0 <= amount < MAX_AMOUNT:
                raise Unchargeable(
                    f"the amount for the budget `{name}` is missing, negative or too large"
                )
            self._rows.add((name, key, amount))
            self._rules.setdefault((name, key), (place, rule_id))
            if len(self._rules) > MAX_CHARGES:
                raise Unchargeable(f"a call can charge at most {MAX_CHARGES} budgets and keys")

    def charges(self, stated: Callable[[str], Iterable[Row]]) -> tuple[Charge, ...]:
        """`stated` gives a budget's limits and windows. Each applies, so more can only tighten."""
        totals = dict.fromkeys(self._rules, 0)
        for name, key, amount in self._rows:
            totals[name, key] += units(repr(amount))
        found = []
        for (name, key), (place, rule_id) in self._rules.items():
            amount, limits = amount_of(totals[name, key]), _allowances(name, *stated(name))
            found.append(Charge("", name, key, amount, limits, place, rule_id=rule_id))
        return tuple(found)


@lru_cache(maxsize=256)
def _allowances(name: str, *stated: Row) -> tuple[Allowance, ...]:
    limits: dict[int, float] = {}
    for limit, seconds in stated:
        _check_limit(name, limit, seconds)
        limits[int(seconds)] = min(limit, limits.get(seconds, MAX_AMOUNT))
    if not limits:
        raise Unchargeable(f"no `Budget` row states the limit of `{name}`")
    if len(limits) > MAX_LIMITS:
        raise Unchargeable(f"the budget `{name}` has more than {MAX_LIMITS} windows")
    return tuple(Allowance(amount_of(units(repr(limits[each]))), each) for each in sorted(limits))


def _check_limit(name: str, limit: float, seconds: float) -> None:
    if not 0 <= limit < MAX_AMOUNT:
        raise Unchargeable(f"the limit of the budget `{name}` is negative or too large")
    if not (0 <= seconds <= MAX_WINDOW_SECONDS and seconds == int(seconds)):
        raise Unchargeable(
            f"the window of the budget `{name}` is not 0 to {MAX_WINDOW_SECONDS:,} seconds"
        )
