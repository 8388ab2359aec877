"""A session's records that are not in yet: those on their way, those held, and those that failed.

A check on a history that lacks a message would miss whatever that message carried. So every handle
on one session in this process shares one `PendingRecords`, whichever client made the handle.

A record that nobody waits for is *held* until the session confirms it. Until then it goes ahead of
each later operation, and since a repeated id takes effect once, sending it twice does no harm. So
neither a timeout, a cancellation nor a fork can lose it.
"""

import asyncio
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from itertools import count
from operator import attrgetter
from time import monotonic
from typing import TYPE_CHECKING, ClassVar, NamedTuple
from weakref import WeakValueDictionary

from msgspec.structs import replace

from tidegate import forking
from tidegate.client import tracing
from tidegate.client.blocking import is_blocking, on_loop
from tidegate.client.inheritance import RunningTools
from tidegate.client.lists import KnownList
from tidegate.client.transport import Transport
from tidegate.errors import InvalidRequest, TidegateError, Unavailable
from tidegate.wire.operations import Record

if TYPE_CHECKING:
    from tidegate.client.sender import Sender

# Past any of these a record waits. The first two leave room for a check in the same message.
MAX_HELD_RECORDS = 48
MAX_HELD_BYTES = 192 * 1024
MAX_PROCESS_BYTES = 64 * 2**20

# Gives a held record another id, if another process turns out to have taken its own.
Renew = Callable[[], str]

next_place = count(1).__next__  # the order in which this process made its calls

_lock = forking.new_lock()
_by_session: "WeakValueDictionary[Hashable, PendingRecords]" = WeakValueDictionary()
# Those with a record that is not in. They outlive their handles, or a new one would check past it.
_unsettled: "set[PendingRecords]" = set()
_place = attrgetter("place")


class PendingRecord:
    """A record that is not in, and the checks that wait for it."""

    __slots__ = ("known", "parent", "place", "record", "renew", "sender", "size", "waiters")

    def __init__(self, record: Record, sender: "Sender", place: int) -> None:
        self.record = record
        self.sender = sender
        self.place = place
        self.size = 0
        self.parent = tracing.spans and tracing.spans.current()  # another caller may send it
        self.renew: Renew | None = None
        self.known: KnownList | None = None
        self.waiters: list[Future[None]] = []


class FailedRecord(NamedTuple):
    """It may be kept for long, so it holds neither the message's text nor a traceback."""

    outline: Record
    error: type[TidegateError]
    cause: str
    place: int
    transport: Transport

    def exception(self) -> TidegateError:
        return self.error(
            f"an earlier record failed ({self.cause}). "
            "Record it again, or call discard_failed() if no model saw it"
        )


class PendingRecords:
    """`held` and `failed` are replaced and never changed, since checks read them with no lock."""

    process_bytes: ClassVar[int] = 0

    def __init__(self) -> None:
        self.pending: set[PendingRecord] = set()  # each has a caller that waits for it
        self.held: list[PendingRecord] = []
        self.held_bytes = 0
        self.held_since = 0.0  # or later, while a caller is sending them
        self.failed: list[FailedRecord] = []
        self.untold: FailedRecord | None = None  # the first of which no caller has heard
        self.renamed: dict[str, str] = {}  # see `Renew`
        self.guarded = False  # whether the session is known to have a guard
        self.tools = RunningTools()

    @staticmethod
    def of(session: Hashable) -> "PendingRecords":
        with _lock:
            return _by_session.setdefault(session, PendingRecords())

    @staticmethod
    def unfinished() -> "list[PendingRecords]":
        """Those that hold a record, or a failure of which no caller has heard."""
        with _lock:
            return [each for each in _unsettled if each.held or each.untold]

    def begin(self, record: Record, sender: "Sender") -> PendingRecord:
        with _lock:
            sent = PendingRecord(record, sender, self._place_of(record))
            self.pending.add(sent)
            _unsettled.add(self)
        return sent

    def hold(
        self,
        record: Record,
        sender: "Sender",
        size: int,
        renew: Renew | None,
        known: KnownList | None,
    ) -> bool:
        """False if it has to be waited for: there is no room, or it mends a failure."""
        with _lock:
            held = self.held
            if (
                len(held) >= MAX_HELD_RECORDS
                or size + self.held_bytes > MAX_HELD_BYTES
                or size + PendingRecords.process_bytes > MAX_PROCESS_BYTES
                or (self.failed and self._mended_by(record))
            ):
                return False
            sent = PendingRecord(record, sender, next_place())
            sent.size, sent.renew, sent.known = size, renew, known
            self.held_bytes += size
            PendingRecords.process_bytes += size
            if not held:
                self.held_since = monotonic()
                _unsettled.add(self)
            self.held = [*held, sent]
        return True

    def same_attempt(self, record: Record) -> Record:
        """Give a repeat of a failed record its first id: the first may have been stored."""
        outline = _outline(record)
        for failed in self.failed:
            if replace(outline, id=failed.outline.id) == failed.outline:
                return replace(record, id=failed.outline.id)
        return record

    def finish(
        self, sent: PendingRecord, error: BaseException | None, unread: bool = False
    ) -> None:
        """A failure holds later checks back, unless the message stays `unread` by any model."""
        with _lock:
            if (self.failed or error) and not (error and unread):
                self._note(sent, error)  # before `pending` empties
            self.pending.discard(sent)
            self._tidy()
            while sent.waiters:
                sent.waiters.pop().set_result(None)

    def release(self, done: list[PendingRecord]) -> None:
        """Stop holding these records."""
        with _lock:
            left = [] if done == self.held else [sent for sent in self.held if sent not in done]
            size = sum(sent.size for sent in left) if left else 0
            PendingRecords.process_bytes -= self.held_bytes - size
            self.held, self.held_bytes = left, size
            self._tidy()

    def refuse(self, sent: PendingRecord, id: str, error: TidegateError | None) -> None:
        """A held record was refused under `id`: for good, or with no `error` as that was taken."""
        with _lock:
            if sent not in self.held or sent.record.id != id:  # another caller was here first
                return
            if error is not None:
                self.fail_quietly(sent, error)
                self.release([sent])
            elif sent.renew is not None:
                self.renamed[id] = renewed = sent.renew()
                sent.record, sent.known = replace(sent.record, id=renewed), None

    def fail_quietly(self, sent: PendingRecord, error: BaseException) -> None:
        """Note the failure of a record that nobody waits for."""
        with _lock:
            self._note(sent, error)
            self.untold = self.untold or self.failed[-1]
            _unsettled.add(self)

    def discard(self, which: Callable[[str], bool] = bool) -> None:
        """Forget the failures, or those whose ids pass `which`."""
        if self.failed:
            with _lock:
                self.failed = [failed for failed in self.failed if not which(failed.outline.id)]
                self._tidy()

    async def wait(self, before: int, timeout: float) -> None:
        """Return once the callers that wait for records before this place have their answers."""
        with _lock:
            waiters = {sent: Future[None]() for sent in self.pending if sent.place < before}
            for sent, waiter in waiters.items():
                waiter.set_running_or_notify_cancel()  # so that only `finish` settles it
                sent.waiters.append(waiter)
        if waiters:
            await on_loop(_settle(list(waiters.values()), timeout))
        for sent, waiter in waiters.items():
            if not waiter.done():  # as when its task was cancelled before it began
                self.finish(sent, Unavailable("it did not finish in time; was it awaited?"))

    async def refuse_after_failure(self, before: int) -> None:
        """Raise if a record before this place has failed."""
        if not is_blocking():
            await asyncio.sleep(0)  # or a caller's retry loop would starve the task that mends it
        for failed in self.failed:
            if failed.place < before:
                self.untold = None
                raise failed.exception()

    def tell(self) -> None:
        """Raise a failure of which no caller has heard."""
        untold, self.untold = self.untold, None
        if untold is not None:
            raise untold.exception()

    def _place_of(self, record: Record) -> int:
        """One that mends a failure takes its place, ahead of what has been held since."""
        mended = self._mended_by(record) if self.failed else None
        return min(map(_place, mended)) if mended else next_place()

    def _mended_by(self, record: Record) -> list[FailedRecord]:
        outline = _outline(record)
        return [failed for failed in self.failed if _same_message(failed.outline, outline)]

    def _note(self, sent: PendingRecord, error: BaseException | None) -> None:
        mended = self._mended_by(sent.record)
        failed = [each for each in self.failed if each not in mended]
        if error is not None:
            kind = InvalidRequest if isinstance(error, InvalidRequest) else Unavailable
            cause = str(error) or type(error).__name__
            outline, transport = _outline(sent.record), sent.sender.transport
            failed.append(FailedRecord(outline, kind, cause, sent.place, transport))
        self.failed = failed

    def _tidy(self) -> None:
        if self.untold and self.untold not in self.failed:
            self.untold = None
        if not (self.pending or self.held or self.failed):
            _unsettled.discard(self)


def _adopt_parents() -> None:
    """In a child, no caller waits for the records that were on their way, so they are held."""
    for records in _unsettled:
        records.held = sorted([*records.held, *records.pending], key=_place)
        records.pending, records.held_since = set(), monotonic()


async def _settle(waiters: list[Future[None]], timeout: float) -> None:
    await asyncio.wait(map(asyncio.wrap_future, waiters), timeout=timeout)


def _outline(record: Record) -> Record:
    return replace(record, contents=str(hash(record.contents)))


def _same_message(first: Record, second: Record) -> bool:
    """Inputs may differ, since an unknown input is one reason for a record to fail."""
    return (
        first.contents == second.contents
        and first.result_of == second.result_of
        and first.role in ("", second.role)
        and first.tool_calls in ((), second.tool_calls)
        and first.label in (None, second.label)
        and (not first.origins or bool(second.origins))
    )


forking.in_child(_adopt_parents)
