"""What one budget has spent for one key. Its size and its costs do not grow with its age.

Each reservation has a *ticket*: its time in microseconds, made unique. Tickets that are close for
their age share a bucket, which counts until its latest one leaves a window: late, and never early.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from decimal import Context, Decimal

from msgspec import Struct
from msgspec.structs import replace

from tidegate.wire.budgets import Allowance, Charge

MAX_WINDOW_SECONDS = 366 * 86_400  # whatever is older than this shares one bucket
DECIMAL_PLACES = 18  # of an amount; a smaller part is rounded up
MAX_AMOUNT = 10**30
SECOND = 1_000_000  # in tickets
AGE_PER_WIDTH = 64  # a bucket spans at most this fraction of its age
MIN_FOLD_BUCKETS = 128
MAX_RELEASES = 1_024  # remembered, so that a repeat gives nothing back twice

_EXACT = Context(prec=100)
_UNIT: int = 10**DECIMAL_PLACES


def units(amount: str) -> int:
    """An amount as a whole number of its smallest part."""
    whole, _, part = amount.partition(".")
    if len(part) <= DECIMAL_PLACES and "e" not in amount:
        return int(whole + part.ljust(DECIMAL_PLACES, "0"))
    return int(Decimal(amount).scaleb(DECIMAL_PLACES, _EXACT).to_integral_value("ROUND_CEILING"))


def amount_of(count: int) -> str:
    whole, part = divmod(count, _UNIT)
    return f"{whole}.{str(_UNIT + part)[1:].rstrip('0')}" if part else str(whole)


class Reserved(Struct, frozen=True, array_like=True, tag="+", gc=False):
    decision: str
    amount: str
    ticket: int


class Released(Struct, frozen=True, array_like=True, tag="-", gc=False):
    """A reservation that no allow stands on. `time` is when its session's log first said so."""

    decision: str
    amount: str
    ticket: int
    time: float


class Reset(Struct, frozen=True, array_like=True, tag="0", gc=False):
    """An operator's word that nothing up to `ticket` counts. A late repeat clears no more."""

    ticket: int


Movement = Reserved | Released | Reset


class Snapshot(Struct, frozen=True):
    """All of a ledger but its recent decisions. A bucket is two tickets and its amount."""

    buckets: list[tuple[int, int, str]]
    releases: list[tuple[int, float]]
    forgotten: float


class Ledger:
    """A change gives the movement to log, if there is any, and `restore` takes one from a log."""

    def __init__(self, snapshot: Snapshot | None = None) -> None:
        self._firsts: list[int] = []
        self._lasts: list[int] = []
        self._totals = [0]  # of the buckets before each one, and last of them all
        self._fold_at = MIN_FOLD_BUCKETS
        self._releases: dict[int, float] = {}
        self._forgotten = 0.0  # the latest time of a release that is no longer remembered
        # Tickets by decision and amount. One that was released is 0: a late copy gets no other.
        self._recent: dict[tuple[str, str], int] = {}
        self._earlier: dict[tuple[str, str], int] = {}
        if snapshot is not None:
            self._fill((first, last, units(amount)) for first, last, amount in snapshot.buckets)
            self._releases, self._forgotten = dict(snapshot.releases), snapshot.forgotten

    @property
    def size(self) -> int:
        """The buckets, releases and decisions that it holds."""
        return len(self._lasts) + len(self._releases) + len(self._recent) + len(self._earlier)

    @property
    def earliest(self) -> int:
        """The earliest ticket that it knows of, or 0."""
        return self._firsts[0] if self._firsts else 0

    @property
    def latest(self) -> int:
        """The latest ticket, or 0."""
        return self._lasts[-1] if self._lasts else 0

    def read(self, limits: Sequence[Allowance], now: float, less: int = 0) -> tuple[Allowance, ...]:
        """The limits, each with what has been spent in its window."""
        return tuple(
            Allowance(each.limit, each.seconds, amount_of(max(self._spent(each, now) - less, 0)))
            for each in limits
        )

    def reserve(self, decision: str, charge: Charge, now: float) -> tuple[Charge, Reserved | None]:
        """The charge with this ledger's answer. A retry gets the ticket that it got before."""
        amount, key = units(charge.amount), (decision, charge.amount)
        ticket = self._ticket_of(key)
        if ticket and not any(0 < each.seconds <= now - ticket / SECOND for each in charge.limits):
            return replace(
                charge, limits=self.read(charge.limits, now, amount), ticket=ticket
            ), None
        limits = self.read(charge.limits, now)
        if ticket == 0 or exceeded(limits, amount):
            return replace(charge, limits=limits, ticket=0), None
        movement = self.add(decision, charge.amount, now)
        return replace(charge, limits=limits, ticket=movement.ticket), movement

    def add(self, decision: str, amount: str, now: float) -> Reserved:
        """Count an amount, whatever the limits."""
        ticket = max(int(now * SECOND), self.latest) + 1
        self.restore(movement := Reserved(decision, amount, ticket))
        return movement

    def release(self, release: Released) -> Released | None:
        """Give a reservation back, unless that may have been done before."""
        held = release.ticket == self._ticket_of((release.decision, release.amount))
        if not held and (release.ticket in self._releases or release.time <= self._forgotten):
            return None
        if self._bucket_of(release.ticket) is None:  # it has been reset, or has expired
            return None
        self.restore(release)
        return release

    def reset(self, reset: Reset) -> Reset | None:
        if not self._totals[bisect_right(self._lasts, reset.ticket)]:
            return None
        self.restore(reset)
        return reset

    def restore(self, movement: Movement) -> None:
        if isinstance(movement, Released):
            self._give_back(movement)
            return
        if isinstance(movement, Reset):  # the buckets go, so that no release can find them
            kept = [bucket for bucket in self._buckets() if bucket[1] > movement.ticket]
            self._fill(kept or [(self.latest + 1, self.latest + 1, 0)])
            return
        self._recent[movement.decision, movement.amount] = movement.ticket
        self._firsts.append(movement.ticket)
        self._lasts.append(movement.ticket)
        self._totals.append(self._totals[-1] + units(movement.amount))
        if len(self._lasts) >= self._fold_at:
            self._fold()

    def snapshot(self) -> Snapshot:
        self._fold()
        buckets = [(first, last, amount_of(count)) for first, last, count in self._buckets()]
        return Snapshot(buckets, list(self._releases.items()), self._forgotten)

    def age(self) -> None:
        """Forget the decisions from before the previous call. Their retries are charged anew."""
        self._earlier, self._recent = self._recent, {}

    def _spent(self, limit: Allowance, now: float) -> int:
        if not limit.seconds:
            return self._totals[-1]
        start = bisect_right(self._lasts, (now - limit.seconds) * SECOND + 1)
        return self._totals[-1] - self._totals[start]

    def _ticket_of(self, key: tuple[str, str]) -> int | None:
        return self._recent.get(key, self._earlier.get(key))

    def _bucket_of(self, ticket: int) -> int | None:
        place = bisect_left(self._lasts, ticket)
        return place if place < len(self._lasts) and self._firsts[place] <= ticket else None

    def _give_back(self, release: Released) -> None:
        if (place := self._bucket_of(release.ticket)) is not None:
            totals = self._totals
            amount = min(units(release.amount), totals[place + 1] - totals[place])
            totals[place + 1 :] = [total - amount for total in totals[place + 1 :]]
        self._recent[release.decision, release.amount] = 0
        self._releases[release.ticket] = release.time
        if len(self._releases) > MAX_RELEASES:
            self._forgotten = max(self._forgotten, self._releases.pop(next(iter(self._releases))))

    def _buckets(self) -> list[tuple[int, int, int]]:
        amounts = map(int.__sub__, self._totals[1:], self._totals)
        return list(zip(self._firsts, self._lasts, amounts, strict=True))

    def _fill(self, buckets: Iterable[tuple[int, int, int]]) -> None:
        self._firsts, self._lasts, self._totals = [], [], [0]
        for first, last, amount in buckets:
            self._firsts.append(first)
            self._lasts.append(last)
            self._totals.append(self._totals[-1] + amount)
        self._fold_at = max(MIN_FOLD_BUCKETS, 2 * len(self._lasts))

    def _fold(self) -> None:
        folded: list[tuple[int, int, int]] = []
        for first, last, amount in self._buckets():
            age = self._lasts[-1] - last
            narrow = folded and (last - folded[-1][0]) * AGE_PER_WIDTH <= max(age, SECOND)
            if narrow or (folded and age > MAX_WINDOW_SECONDS * SECOND):
                folded[-1] = folded[-1][0], last, folded[-1][2] + amount
            else:
                folded.append((first, last, amount))
        self._fill(folded)


def exceeded(limits: Iterable[Allowance], amount: int) -> list[Allowance]:
    """Those of the limits that have no room for the amount."""
    return [each for each in limits if units(each.spent) + amount > units(each.limit)]
