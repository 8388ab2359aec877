"""Finds what is new in a list of messages, without going through the rest again."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from tidegate import forking
from tidegate.transcript.pairing import OpenCalls
from tidegate.transcript.turns import Call, Turn

Translate = Callable[[Any], Iterable[Turn]]  # from one item of a framework's list


class NumberedTurn(NamedTuple):
    """A turn, and how many with the same digest came before it in its list."""

    turn: Turn
    digest: str
    repeat: int = 0

    @property
    def id(self) -> str:
        return f"{self.digest}-{self.repeat}"


class Progress(Struct, frozen=True):
    """A list as far as it has been read: its `items`, and the `ids` of all their turns."""

    items: list[Any] = []
    ids: list[str] = []
    last_reply: NumberedTurn | None = None
    repeats: Counter[str] | None = None


class HistoryReader:
    """Follows one list of messages. Parallel tool calls share it, so it reads in two steps:
    `peek` finds the new turns, and `advance` moves past them once they are recorded."""

    def __init__(self) -> None:
        self.progress = Progress()
        self._lock = forking.new_lock()

    def peek(self, items: list[Any], translate: Translate) -> tuple[Progress, list[NumberedTurn]]:
        """The part of `items` that was read before, and the turns after it.

        A list that was edited or shortened is read from its start.
        """
        with self._lock:
            done = self.progress
            if not same(items[: len(done.items)], done.items):
                done = Progress()
            return done, list(_numbered(items[len(done.items) :], translate, done.repeats))

    def advance(self, done: Progress, items: list[Any], turns: list[NumberedTurn]) -> Progress:
        replies = (each for each in reversed(turns) if each.turn.kind == "reply")
        ids, repeats = done.ids + [each.id for each in turns], done.repeats or Counter()
        reached = Progress(items, ids, next(replies, done.last_reply), repeats)
        with self._lock:
            if self.progress is done or not done.repeats:  # else another call has moved it on
                repeats.update(each.digest for each in turns)
                self.progress = reached
        return reached


def same(first: Sequence[Any], second: Sequence[Any]) -> bool:
    try:
        return first == second  # they hold the same objects, as a rule, which is quick
    except (ValueError, RuntimeError):  # an array among a message's extras has no truth value
        return False


def with_calls(
    turns: list[NumberedTurn], items: Sequence[Any], translate: Translate
) -> list[NumberedTurn]:
    """Give each result among `turns` its whole call, where `translate` gives only an id or name."""
    waiting = OpenCalls()
    calls: dict[str, Call] = {}
    for kind, group in groupby(_numbered(items, translate, None), lambda each: each.turn.kind):
        run = list(group)
        if kind == "reply":
            waiting.open([call for each in run for call in each.turn.calls])
        elif kind == "result":
            found = waiting.answer([(each.turn.call.id, each.turn.call.name) for each in run])
            calls.update(zip((each.id for each in run), found, strict=True))
    return [
        each._replace(turn=replace(each.turn, call=calls[each.id])) if each.id in calls else each
        for each in turns
    ]


def _numbered(
    items: Sequence[Any], translate: Translate, before: Counter[str] | None
) -> Iterator[NumberedTurn]:
    counts: dict[str, int] = {}
    for item in items:
        for turn in translate(item):
            digest = turn.digest()
            repeat = counts.get(digest) or (before.get(digest, 0) if before else 0)
            yield NumberedTurn(turn, digest, repeat)
            counts[digest] = repeat + 1
