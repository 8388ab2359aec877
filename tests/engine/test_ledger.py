from decimal import Decimal

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tidegate.engine import ledger as ledgers
from tidegate.engine.budgets import charged
from tidegate.engine.ledger import Ledger, Released, Reset, Snapshot
from tidegate.errors import Unavailable
from tidegate.wire.budgets import Allowance, Charge
from tidegate.wire.decision import Decision

DAY = 86_400
START = 1_800_000_000.0


def charge(amount, limit="100", seconds=60):
    return Charge("floor", "b", "k", amount, (Allowance(limit, seconds),))


def spent(ledger, now, seconds=0):
    return Decimal(ledger.read([Allowance("0", seconds)], now)[0].spent)


def release(ledger, decision, answer, time):
    return ledger.release(Released(decision, answer.amount, answer.ticket, time))


STEPS = st.lists(
    st.tuples(
        st.sampled_from([0, 0.001, 0.3, 7, 600, DAY, 40 * DAY]),
        st.sampled_from(["0", "0.1", "0.2", "1", "12.34"]),
        st.sampled_from(["keep", "keep", "release", "snapshot"]),
        st.integers(1, 40),
    ),
    max_size=30,
)


@given(STEPS)
def test_a_window_counts_all_that_is_in_it_and_little_that_has_left_it(steps):
    ledger, now, standing = Ledger(), START, []
    for n, (pause, amount, then, times) in enumerate(steps):
        for repeat in range(times):
            now += pause
            answer, _ = ledger.reserve(f"{n} {repeat}", charge(amount, "100000"), now)
            standing.append((now, f"{n} {repeat}", answer))
        if then == "release":
            _, decision, answer = standing.pop(n * 7 % len(standing))
            assert release(ledger, decision, answer, now)
        elif then == "snapshot":
            stored = msgspec.json.encode(ledger.snapshot())
            ledger = Ledger(msgspec.json.decode(stored, type=Snapshot))

        def within(seconds, now=now):
            return sum(Decimal(a.amount) for time, _, a in standing if now - time < seconds)

        assert spent(ledger, now) == within(float("inf"))
        for window in (1, 60, DAY, 366 * DAY):
            assert within(window - 1e-3) <= spent(ledger, now, window) <= within(window * 1.02)


def test_a_ledger_stops_growing_however_old_it_gets():
    ledger, sizes = Ledger(), []
    for hour in range(6 * 8_760):
        ledger.add("", "1", START + 3_600 * hour)
        if hour % 8_760 == 8_759:
            sizes.append(len(ledger.snapshot().buckets))
    assert max(sizes[1:]) < 1.1 * sizes[1] < 700
    assert spent(ledger, START) == 6 * 8_760


def test_a_retry_finds_its_reservation_but_another_amount_does_not():
    ledger = Ledger()
    first, _ = ledger.reserve("d", charge("100"), START)
    assert ledger.reserve("d", charge("100"), START + 1) == (first, None)
    assert not ledger.reserve("d", charge("99"), START + 1)[0].ticket


def test_a_retry_whose_reservation_has_left_the_window_is_charged_again():
    ledger = Ledger()
    ledger.reserve("d", charge("100"), START)
    assert ledger.reserve("d", charge("100"), START + 61)[0].ticket
    assert not ledger.reserve("other", charge("1"), START + 62)[0].ticket


def test_a_late_copy_of_a_released_reservation_takes_nothing():
    ledger = Ledger()
    release(ledger, "d", ledger.reserve("d", charge("100"), START)[0], START)
    assert not ledger.reserve("d", charge("100"), START + 1)[0].ticket
    assert spent(ledger, START) == 0


def test_no_repeat_of_a_release_gives_anything_back_twice(monkeypatch):
    monkeypatch.setattr(ledgers, "MAX_RELEASES", 4)
    ledger = Ledger()
    answers = [ledger.reserve(str(n), charge("1"), START)[0] for n in range(20)]
    ledger = Ledger(ledger.snapshot())  # all in one bucket, and no decision is remembered
    for _ in range(2):
        for n in range(10):
            release(ledger, str(n), answers[n], START + n)
        assert spent(ledger, START) == 10
        ledger = Ledger(ledger.snapshot())


def test_a_reset_clears_only_what_it_saw_and_a_later_release_finds_nothing():
    ledger = Ledger()
    old, _ = ledger.reserve("old", charge("60"), START)
    assert ledger.reset(Reset(old.ticket))
    ledger.reserve("new", charge("70"), START)
    ledger = Ledger(ledger.snapshot())
    ledger.reset(Reset(old.ticket))
    release(ledger, "old", old, START + 1)
    assert spent(ledger, START) == 70


def test_a_call_is_refused_unless_each_of_its_budgets_has_answered():
    asked = [Charge("floor", name, "key", "1", (Allowance("5"),), ticket=1) for name in "ab"]
    allow = Decision("s/c", "allow", charges=tuple(asked))
    assert charged(allow, tuple(asked)).authorized
    for answers in ([], asked[:1], [asked[0]] * 2):
        with pytest.raises(Unavailable, match="not all"):
            charged(allow, tuple(answers))
