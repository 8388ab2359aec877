"""Sends one handle's operations, each behind the records that were made before it."""

from collections.abc import Sequence
from time import monotonic

import msgspec
from msgspec.structs import replace

from tidegate.client import lingering, tracing
from tidegate.client.lists import KnownLists, Op
from tidegate.client.pending import MAX_HELD_BYTES, PendingRecord, PendingRecords, Renew, next_place
from tidegate.client.requests import new_id
from tidegate.client.transport import Route, Transport
from tidegate.errors import InvalidRequest
from tidegate.wire.decision import Decision
from tidegate.wire.operations import LONG_LIST, Check, Lookup, Operation, Record, RecordCall, Trace
from tidegate.wire.results import Done, Failure, Missing, Result

RECORD_OVERHEAD_BYTES = 200  # its request's envelope, or what keeps it in memory

_encode = msgspec.json.Encoder().encode


class Sender:
    """A held record always leaves by the sender that it came to, and so under that principal."""

    def __init__(self, transport: Transport, route: Route) -> None:
        tracing.look()
        self.transport = transport
        self.route = route
        self.lists = KnownLists()
        self.records = PendingRecords.of((transport.service, route.session))

    def hold(self, record: Record, renew: Renew | None = None) -> bool:
        """Keep a record for the next operation. False if the caller has to wait for it."""
        records, known = self.records, None
        # One that has failed is known again by its whole list.
        if record.inputs and len(record.inputs) >= LONG_LIST and not records.failed:
            record, known = self.lists.shorten(record)
        if not (self.transport.remote or records.pending or records.held or records.failed):
            try:  # there is no round trip to save
                self.transport.send_blocking(self.route, record)
                self.lists.add(known)
            except InvalidRequest as error:
                records.fail_quietly(PendingRecord(record, self, next_place()), error)
            return True
        if len(record.contents) > MAX_HELD_BYTES or lingering.exiting():
            return False
        try:
            size = len(_encode(record)) + RECORD_OVERHEAD_BYTES
        except (TypeError, ValueError, OverflowError):  # sending it will say why
            return False
        if held := records.hold(record, self, size, renew, known):
            lingering.watch()
        return held

    async def send(
        self, operations: Sequence[Operation], place: int = 0, *, complete: bool = False
    ) -> list[Result]:
        """Send operations that were made at `place`, or else just now.

        If they need a `complete` history, as checks do, every earlier record has to be in.
        """
        records, place = self.records, place or next_place()
        while True:
            ahead = [each for each in records.held if each.place < place]
            needed = place if complete else ahead[-1].place if ahead else 0
            if needed and records.pending:
                await records.wait(needed, self.transport.timeout)
            if records.failed:
                await records.refuse_after_failure(place if records.untold else needed)
            named = map(self._renamed, operations) if records.renamed else operations
            shortened = list(map(self.lists.shorten, named))
            own = [operation for operation, _ in shortened]
            if ahead:
                results = await self._carry(ahead, own)
            else:
                results = await self.transport.send_all(self.route, own) if own else []
            if results is not None:
                for _, known in shortened:
                    self.lists.add(known)
                return results

    async def check(self, check: Check) -> Decision:
        """As `send`. A step of one caller, in which nothing goes wrong, takes a shorter way."""
        records = self.records
        held, long = records.held, check.inputs and len(check.inputs) >= LONG_LIST
        if held and not (long or records.pending or records.failed or records.renamed):
            results = await self._carry(held, [check])
            if results is not None:
                return results[0]  # type: ignore[return-value]
        return (await self.send([check], complete=True))[0]  # type: ignore[return-value]

    async def drain(self, *, past_failures: bool = True) -> None:
        """Send all that is held. Behind a failure, do that only if it will have no other chance."""
        records = self.records
        while held := records.held:
            await records.wait(held[-1].place, self.transport.timeout)
            if records.failed and not past_failures:
                first = min(failed.place for failed in records.failed)
                if not (held := [each for each in held if each.place < first]):
                    return
            await self._carry(held, [])

    async def _carry(
        self, ahead: list[PendingRecord], operations: list[Operation]
    ) -> list[Result] | None:
        """Send the first of `ahead`, with the operations if no other handle's come between.

        Returns their results, or None if they are still to be sent.
        """
        records, first = self.records, ahead[0].sender
        run, carried, held = [], [], records.held
        for each in ahead:
            if each.sender is not first or each not in held:
                break
            run.append(each)
            carried.append(self._renamed(each.record) if records.renamed else each.record)
        if not run:  # another caller has sent them meanwhile
            return None
        last, transport = first is self and len(run) == len(ahead), first.transport
        records.held_since = monotonic() + transport.timeout
        parents = [each.parent for each in run] if tracing.spans else ()
        try:
            answers = await transport.carry(
                first.route, carried, operations if last else [], parents
            )
        finally:
            records.held_since = monotonic()
        failure = answers.pop() if type(answers[-1]) is Failure else None
        for each, answer in zip(run, answers, strict=False):
            if type(answer) is Done and answer.guarded:
                records.guarded = True
            if each.known is not None:
                first.lists.add(each.known)
        records.release(run[: (index := len(answers))])
        if type(failure) is not Failure:
            return answers[len(run) :] if last else None  # type: ignore[return-value]
        if index >= len(run) or failure.code == "unavailable":
            raise failure.exception()
        await self._refused(run[index], carried[index], failure)
        return None

    async def _refused(self, sent: PendingRecord, record: Record, failure: Failure) -> None:
        taken = sent.renew is not None and await sent.sender._holds(record.id)
        self.records.refuse(sent, record.id, None if taken else failure.exception())

    async def _holds(self, message_id: str) -> bool:
        try:
            found = await self.transport.send(self.route, Lookup(new_id(), (message_id,)))
        except InvalidRequest:
            return False
        return type(found) is Missing and not found.messages

    def _renamed(self, operation: Op) -> Op:
        if not isinstance(operation, Record | Check | RecordCall | Trace) or not operation.inputs:
            return operation
        renamed = self.records.renamed

        def current(id: str) -> str:
            while id in renamed:
                id = renamed[id]
            return id

        return replace(operation, inputs=tuple(map(current, operation.inputs)))
