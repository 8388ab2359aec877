"""A policy bound to one session: it indexes the history as that grows, and answers checks."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from tidegate.datalog.ir import ANY, View
from tidegate.datalog.runtime.execution import Fault, Row, Rows
from tidegate.datalog.runtime.indexes import Index
from tidegate.datalog.runtime.tallies import Tally
from tidegate.engine.datasets import DataNotReady, Reading
from tidegate.engine.history import PolicyAnswer, Query
from tidegate.engine.policy import reasons
from tidegate.engine.policy.build import ALLOW, CHARGE, DENY, EXPLAIN, TRANSFORM, Built, Root
from tidegate.engine.policy.charges import Bill
from tidegate.engine.policy.dispatch import Key
from tidegate.engine.policy.lookups import LOOSE_MATCH
from tidegate.engine.policy.reasons import Hints, PolicyOrigin
from tidegate.engine.policy.state import State
from tidegate.wire.budgets import Charge
from tidegate.wire.decision import Reason

# A step is about one goal tried once. Each budget also gets a step for each character of its input.
MAX_CHECK_STEPS = 5_000_000  # about a second; a walk over 100,000 messages fits
MAX_ENTRY_STEPS = 1_000_000  # to take in one message or call, for all the rules together
CHARS_PER_RATIONED_STEP = 8  # a ration grows by enough to read a large input, and little more
MAX_TRANSFORMS = 256  # of one decision

# What the indexes may keep for one message or call, so that memory is linear in what is recorded.
MAX_KEPT_BYTES = 65_536
MAX_KEPT_BYTES_PER_CHAR = 128
ROW_BYTES = 200
PARSED_BYTES_PER_CHAR = 8


class OverRation(Exception):
    """A monitor needs more steps than its ration. It is then of no further use."""


class Monitor:
    """Not for several threads at once. `steps` is the work that the last check took.

    A `ration` takes the place of each limit on steps. Passing it raises, since it is no denial.
    """

    __slots__ = (
        *("_built", "_calls", "_gone", "_hints", "_kept", "_messages", "_origin", "_run"),
        *("_ration", "steps"),
    )

    def __init__(
        self, built: Built, hints: Hints, run: State, origin: PolicyOrigin, ration: int = 0
    ) -> None:
        self._ration = ration
        self._built, self._hints, self._run, self._origin = built, hints, run, origin
        self._messages = self._calls = self._gone = self._kept = self.steps = 0

    @property
    def held_bytes(self) -> int:
        """An estimate of the memory of its indexes, and of the JSON that it keeps parsed."""
        return self._kept + PARSED_BYTES_PER_CHAR * sum(map(len, tuple(self._run.parsed)))

    def advance(self, limit: int) -> bool:
        """Take in up to `limit` more messages and prior calls. True once there are none left."""
        if not self._built.reads_history:
            return True
        run, built = self._run, self._built
        messages, calls = run.messages, run.calls
        # Costly entries end a slice early, as the caller may be sharing.
        effort = self._ration or MAX_ENTRY_STEPS
        while self._messages < len(messages):
            if limit <= 0 or effort <= 0:
                return False
            limit -= 1
            message = messages[self._messages]
            run.follow(message)
            if views := built.by_message.get(message.tool):
                size = len(message.text) + len(message.args) + len(message.tool_calls)
                effort -= self._take_in(views, message.index, size + len(message.metadata))
            self._messages += 1
        if not built.by_call:
            self._calls, self._gone = len(calls), len(run.withdrawn)
        while self._gone < len(run.withdrawn):  # first, so that those below `_calls` were taken in
            if limit <= 0 or effort <= 0:
                return False
            limit -= 1
            call = calls[seq := run.withdrawn[self._gone]]
            if seq < self._calls and (views := built.by_call.get(call.name)):
                calls[seq] = replace(call, counts=True)  # a view's helpers would find no such call
                try:
                    effort -= self._take_in(views, seq, len(call.args), undo=True)
                finally:
                    calls[seq] = call
            self._gone += 1
        while self._calls < len(calls):
            if limit <= 0 or effort <= 0:
                return False
            limit -= 1
            call = calls[self._calls]
            if call.counts and (views := built.by_call.get(call.name)):
                effort -= self._take_in(views, self._calls, len(call.args))
            self._calls += 1
        return True

    def _take_in(self, views: Iterable[View], entry: int, size: int, undo: bool = False) -> int:
        """Index one message or call, and give the steps that it took.

        Each has a budget of its own, so the result does not depend on how `advance` was sliced.
        The same rows therefore come again, when it has to `undo` them.
        """
        run = self._run
        run.steps = budget = self._rationed(size) if self._ration else MAX_ENTRY_STEPS + size
        room = allowed = MAX_KEPT_BYTES + MAX_KEPT_BYTES_PER_CHAR * size
        for view in views:
            rows: Rows = {}
            try:
                view.code(run, rows, entry)
                if run.notes:
                    for key in self._possible_keys(view, entry):
                        self._index(view).note(key, entry, run.notes)
                        if undo:
                            self._index(view).forget(key, entry)
                    run.notes.clear()
                if not rows:
                    continue
                room -= ROW_BYTES * len(rows) if budget - run.steps < 256 else _weight(rows)
                if room < 0:
                    raise Fault("it keeps too much about one message or call", view.clause.span)
            except Exception as error:
                fault = self._built.origins.fault(error)
                for key in self._possible_keys(view, entry):
                    self._index(view).fail(key, entry, fault)
                    if undo:
                        self._index(view).forget(key, entry)
                run.notes.clear()
                continue
            index, keys = self._index(view), view.keys
            change = index.remove if undo else index.add
            for row in rows:
                change(view, row[0] if keys == 1 else row[:keys], entry, row[keys:])
        if self._ration and run.steps < 0:
            raise OverRation
        run.memo.clear()
        self._kept += 0 if undo else allowed - max(room, 0)
        return budget - run.steps

    def _rationed(self, chars: int) -> int:
        return self._ration + chars // CHARS_PER_RATIONED_STEP

    def _possible_keys(self, view: View, entry: int) -> list[Any]:
        """The keys that an entry which failed might have had. Only lookups of those will fail."""
        rows: Rows = {}
        try:
            if view.keys_code is None:
                return [ANY]
            view.keys_code(self._run, rows, entry)
        except Exception:
            return [ANY]
        if _weight(rows) > MAX_KEPT_BYTES // 16:
            return [ANY]
        return [row[0] if view.keys == 1 else row for row in rows]

    def _index(self, view: View) -> Index:
        index: Index | None = self._run.indexes.get(view)
        if index is None:
            index = self._run.indexes[view] = Tally() if view.tally else Index()
        return index

    def _begin(self, query: Query) -> Key:
        """Catch up on the history and start a check. Gives the key that selects its rules."""
        run = self._run
        if (
            self._messages < len(run.messages)
            or self._calls < len(run.calls)
            or self._gone < len(run.withdrawn)
        ):
            while not self.advance(len(run.messages) + len(run.calls)):
                pass
        run.begin(query)
        size = len(run.args or "")
        run.steps = self.steps = self._rationed(size) if self._ration else MAX_CHECK_STEPS + size
        action = run.action
        return action[1] if run.args is not None else action[:1]  # type: ignore[no-any-return]

    def evaluate(self, query: Query) -> PolicyAnswer:
        """Every rule for the action runs, so that one which fails denies whatever the order."""
        key, run, origin = self._begin(query), self._run, self._origin
        allowed_by: Root | None = None
        found: list[Reason] = []
        transforms: tuple[str, ...] = ()
        charging: tuple[tuple[Root, Rows], ...] = ()
        for root in self._built.by_action.get(key):
            try:
                result = root.procedure.code(run)  # type: ignore[misc]
                if result is None:
                    continue
                role = root.role
                if role == ALLOW:
                    allowed_by = allowed_by or root
                elif role == DENY:
                    found.append(reasons.fired(root, origin, result, run))
                elif role == EXPLAIN and result:
                    found += reasons.explained(root, origin, result, run)
                elif role == TRANSFORM:
                    transforms = _joined(transforms, result)
                elif role == CHARGE and result:
                    charging += ((root, result),)
            except Exception as error:
                self._fail(root, error, found)
                if run.steps < 0:
                    break
        charges = self._charges(charging, found) if charging else ()
        if self._ration and run.steps < 0:
            raise OverRation
        self.steps -= run.steps
        loose = LOOSE_MATCH in run.memo
        # With no allow rule for it, an action was not refused for want of a value.
        if run.notes and (found or (not allowed_by and self._could_allow(key))):
            asks = allowed_by and all(reason.kind == "ask" for reason in found)
            found += reasons.unchecked_limits(run.notes, "ask" if asks else "block", origin)
        run.end()
        if allowed_by:
            if loose:
                return self._with_exact_paths(query, found, transforms, charges)
            if found or transforms or charges:
                ids = (allowed_by.id,)
                return PolicyAnswer(allowed_by.place, tuple(found), transforms, charges, ids)
            return self._built.plain_allows[allowed_by]
        hints = self._hints.nearest(query.action, key, origin)
        if any(reason.kind == "block" for reason in found):
            worded = (hint for hint in hints if hint.suggestion or hint.text != reasons.NOT_ALLOWED)
            return PolicyAnswer("", (*found, *worded), transforms)
        return PolicyAnswer("", (*hints, *found), transforms)

    def _could_allow(self, key: Key) -> bool:
        return any(root.role == ALLOW for root in self._built.by_action.get(key))

    def _charges(
        self, charging: tuple[tuple[Root, Rows], ...], found: list[Reason]
    ) -> tuple[Charge, ...]:
        """What these `Charge` rules ask of the ledgers. If that cannot be told, `found` blocks."""
        bill = Bill()
        try:
            for root, rows in charging:
                bill.add(rows, root.place, root.id)
            return bill.charges(self._budget_rows)
        except Exception as error:
            self._fail(root, error, found)
            return ()

    def _budget_rows(self, *name: str) -> list[Row]:
        """The rest of each `Budget` row of a name. A build for coverage gives every row."""
        found = (each.procedure.code(self._run, *name) for each in self._built.budgets)  # type: ignore[misc]
        return [row for rows in found for row in rows or ()]

    def _with_exact_paths(
        self,
        query: Query,
        found: list[Reason],
        transforms: tuple[str, ...],
        charges: tuple[Charge, ...],
    ) -> PolicyAnswer:
        """Ask again with no loose matches, and give the stricter of the two answers."""
        exact = self.evaluate(replace(query, exact_paths=True))
        if exact.allowed_by and exact.transforms != transforms:
            found.append(reasons.unclear("transforms", self._origin))
        if exact.allowed_by and set(exact.charges) != set(charges):
            found.append(reasons.unclear("charges", self._origin))
        return replace(exact, reasons=tuple(dict.fromkeys((*found, *exact.reasons))))

    def _fail(self, root: Root, error: Exception, found: list[Reason]) -> None:
        reason = reasons.failed(root, self._origin, self._built.origins.fault(error))
        if all(reason.text != other.text or other.kind != "block" for other in found):
            found.append(reason)

    def budget_names(self, query: Query) -> set[str] | None:
        """Those that `Budget` rows state, if that can be told. It needs a build for coverage."""
        self._begin(query)
        with suppress(Fault, ArithmeticError, RecursionError):
            return {row[0] for row in self._budget_rows()}
        return None

    def holding(self, query: Query) -> set[str]:
        """The `file:line` of each rule that holds, for a policy that was built for coverage."""
        held = set()
        for root in self._built.by_action.get(self._begin(query)):
            self._run.steps = MAX_CHECK_STEPS
            with suppress(Fault, ArithmeticError, RecursionError):
                if root.procedure.code(self._run) is not None:  # type: ignore[misc]
                    held.add(root.place)
        return held


class Misconfigured(Monitor):
    """Denies every action. A policy may be bound in the middle of a record, so it cannot raise."""

    held_bytes = 0

    def __init__(self, mistake: str, origin: PolicyOrigin, fix: str) -> None:
        self._reason = Reason("block", mistake, origin, fix)

    def advance(self, limit: int) -> bool:
        return True

    def evaluate(self, query: Query) -> PolicyAnswer:
        return PolicyAnswer("", (self._reason,))

    def budget_names(self, query: Query) -> None:
        return None

    def holding(self, query: Query) -> set[str]:
        return set()


class Unready(Misconfigured):
    """Stands in until the host has loaded the policy's data sets. A record need not wait."""

    def __init__(self, readings: tuple[Reading, ...]) -> None:
        self._readings = readings

    def evaluate(self, query: Query) -> PolicyAnswer:
        raise DataNotReady(self._readings)


def _joined(transforms: tuple[str, ...], rows: Rows) -> tuple[str, ...]:
    names = {*transforms, *(name for (name,) in rows)}
    if len(names) > MAX_TRANSFORMS or any(len(name) > reasons.MAX_REASON_CHARS for name in names):
        raise Fault("it gives too many transforms, or too long a name for one")
    return tuple(sorted(names))


def _weight(rows: Iterable[Any]) -> int:
    """Roughly the bytes that the rows take."""
    weight, values = 0, list(rows)
    for value in values:
        if type(value) is tuple:
            values += value
            weight += ROW_BYTES
        elif type(value) is str:
            weight += len(value)
    return weight
