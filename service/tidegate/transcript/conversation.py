"""A session in which each turn of a conversation is recorded once.

A turn's id is its digest and its number among turns with the same digest. So any process can tell
from a list of messages which of them the session lacks.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from tidegate import forking
from tidegate.client import requests
from tidegate.client.requests import RecordOptions
from tidegate.errors import InvalidRequest
from tidegate.transcript.history import HistoryReader, NumberedTurn
from tidegate.transcript.recorder import Recorder
from tidegate.transcript.turns import Call, Turn
from tidegate.wire.decision import Decision
from tidegate.wire.operations import Check, Record, RecordCall
from tidegate.wire.results import Done, Missing, Result

MAX_LOOKUP_IDS = 10_000  # in one operation: well under a message's limit

Entered = Record | Check | RecordCall

# Most providers' call ids are random. Others, such as `call_1` or `functions.pay:0`, come again.
_is_random = re.compile(r"[A-Za-z0-9-]{20}").search


class Conversation:
    """What this process knows a session to hold.

    No one else writes to a `private` session, so nothing need be looked up in it. A `hooked`
    conversation is recorded from a framework's hooks: it sees each call before the tool starts,
    and each turn before the model does.
    """

    def __init__(self, recorder: Recorder, *, private: bool = False, hooked: bool = False) -> None:
        self.recorder = recorder
        self.session = recorder.session
        self.private = private
        self.hooked = hooked
        self.if_guarded: Callable[[], None] | None = None  # called on finding a guard there
        self.readers: dict[tuple[str, str], HistoryReader] = defaultdict(HistoryReader)
        self.last_reply = ""  # the text of the latest that would be recognised if passed on
        self.declared: set[str] = set()  # the tools whose parameters have been searched for secrets
        self.cleaned: dict[str, str] = {}  # results that a history holds unsanitized, by their text
        self._held: dict[str, int] = {}  # by digest, how many turns are known to be recorded
        self._claimed: set[tuple[str, int]] = set()
        self._lock = forking.new_lock()
        # Shared by all that work in the session, as each gives the same message a different id.
        self._checked: set[tuple[str, str]] = self.session.kept("checked calls", set)
        # The calls that an analysis refused, which the application may run all the same.
        self.refused: dict[Call, tuple[Check, Decision]] = self.session.kept("refused calls", dict)

    def note_checked(self, call: Call) -> None:
        if _is_random(call.id) and call.name not in call.id:
            self._checked.add((call.id, call.name))

    def was_checked(self, call: Call) -> bool:
        """Whether the call is known by its id to have been decided in this session."""
        return (call.id, call.name) in self._checked

    def knows(self, each: NumberedTurn) -> bool:
        """Whether this process has recorded the turn, or found it recorded."""
        return each.repeat < self._held.get(each.digest, 0)

    def latest(self, digest: str) -> str:
        """The id of the newest turn with this digest that is known to be recorded."""
        return f"{digest}-{self._held[digest] - 1}"

    async def missing(self, turns: Iterable[NumberedTurn]) -> tuple[list[NumberedTurn], bool]:
        """The turns that the session lacks, and whether they would be the conversation's first."""
        unsure = {each.id: each for each in turns if not self.knows(each)}
        if self.private or not unsure:
            return list(unsure.values()), bool(unsure) and not self._held
        ids, lacking = list(unsure), list[NumberedTurn]()
        for start in range(0, len(ids), MAX_LOOKUP_IDS):
            found = await self.look_up(ids[start : start + MAX_LOOKUP_IDS])
            lacking += map(unsure.pop, found.messages)
        self.note(unsure.values())
        # A session that it has joined may hold the messages of others.
        return lacking, not (self._held if self.recorder.joined else found.held)

    async def look_up(self, ids: Sequence[str] = ()) -> Missing:
        await self.recorder.open()
        return await self.session.look_up(ids)

    async def put(self, operations: Sequence[Entered]) -> list[Result]:
        return self._heeded(await self._send(operations))

    async def put_turns(self, operations: Sequence[Entered]) -> None:
        """As `put`, for numbered turns and the past calls among them. Outside a hook a check comes
        next, so those at the end travel with it."""
        sent = len(operations)
        while sent and not self.hooked and type(operations[sent - 1]) is Record:
            sent -= 1
        await self.put(operations[:sent])
        for place, record in enumerate(operations[sent:], sent):
            assert type(record) is Record
            if not self._hold(record):
                await self.put(operations[place:])
                return

    async def add(
        self,
        turn: Turn,
        value: object,
        seen_as: Turn | None = None,
        reply: str = "",
        *,
        wait: bool = True,
    ) -> tuple[Record, str]:
        """Record something that has just happened, even if the same has happened before.

        `seen_as` is the form that the history will have, if that differs, and `reply` the id of
        the reply that a result answers. Returns what `Recorder.record_of` does.
        """
        digest = (seen_as or turn).digest()
        await self.recorder.open()
        while True:
            with self._claim(digest) as repeat:
                each = NumberedTurn(turn, digest, repeat)
                # With a stamp, the session refuses an id that another process has taken, and does
                # not take this for a retry of that record. So the id need not be looked up first.
                options = RecordOptions(id=each.id, metadata={"stamp": requests.new_id()})
                if reply:
                    options["inputs"] = (reply,)
                record, shown = self.recorder.record_of(turn, value, options)
                try:
                    results = await self._send([record]) if wait or not self._hold(record) else []
                except InvalidRequest:
                    if (await self.look_up([each.id])).messages:
                        raise
                    self.note([each])
                else:
                    self.note([each])
                    self._heeded(results)
                    return record, shown

    def note(self, recorded: Iterable[NumberedTurn]) -> None:
        with self._lock:
            for _, digest, repeat in recorded:
                self._held[digest] = max(self._held.get(digest, 0), repeat + 1)

    async def _send(self, operations: Sequence[Entered]) -> list[Result]:
        """A failure stops a hook, so the model never reads that turn and checks need not wait."""
        await self.recorder.open()
        return await self.session.put(operations, unread=self.hooked) if operations else []

    def _hold(self, record: Record) -> bool:
        if self.if_guarded and self.session.guarded:
            return False  # its answer has to be heeded before a model reads it
        return self.session.hold(record, partial(self._next_id, record.id))

    def _next_id(self, taken: str) -> str:
        digest = taken.rpartition("-")[0]
        with self._lock, self._claim(digest) as repeat:
            self._held[digest] = repeat + 1
        return f"{digest}-{repeat}"

    def _heeded(self, results: list[Result]) -> list[Result]:
        if self.if_guarded and any(type(each) is Done and each.guarded for each in results):
            self.if_guarded()
        return results

    @contextmanager
    def _claim(self, digest: str) -> Iterator[int]:
        """The next number for a digest, which no parallel call with the same result gets."""
        with self._lock:
            repeat = self._held.get(digest, 0)
            while (digest, repeat) in self._claimed:
                repeat += 1
            self._claimed.add((digest, repeat))
        try:
            yield repeat
        finally:
            self._claimed.discard((digest, repeat))
