"""A handle on one session. All of its logic is async; `blocking.run` makes the sync forms."""

import contextlib
import math
import secrets
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, Self, TypeVar, Unpack, cast

from msgspec.structs import replace

from tidegate.client import blocking, requests
from tidegate.client.answers import Decisions, PendingDecision
from tidegate.client.joining import Headers, joining_of, write_headers
from tidegate.client.pending import PendingRecord, Renew
from tidegate.client.requests import Arguments, CallPair, CheckOptions, RecordOptions, as_text
from tidegate.client.sender import Sender
from tidegate.client.transport import Route, Transport
from tidegate.errors import InvalidRequest, TidegateError
from tidegate.wire.actions import Role, SendMessage
from tidegate.wire.decision import Decision
from tidegate.wire.operations import (
    LONG_LIST,
    Check,
    End,
    Invite,
    Join,
    Lookup,
    Open,
    Operation,
    Poll,
    Protect,
    Record,
    RecordCall,
    Settle,
    Trace,
)
from tidegate.wire.results import Approval, Joined, Missing, Result, Traced

MAX_KEPT = 16  # front doors for one handle; one that is forgotten looks its messages up again

T = TypeVar("T")
Dependent = TypeVar("Dependent", bound=Record | Check | RecordCall)

# The innermost session with what it shadows. A token would not do: tasks may share one handle.
_entered: ContextVar["tuple[Session, Any] | None"] = ContextVar("tidegate.session", default=None)


def entered_session() -> "Session | None":
    """The innermost session that this task or thread is inside, if any."""
    entered = _entered.get()
    return entered and entered[0]


def current_session() -> "Session":
    entered = _entered.get()
    if entered is None:
        raise InvalidRequest(
            "no session is open here: use `with tidegate.session(...)`, "
            "and in another thread `with tidegate.attach(session.id)`"
        )
    return entered[0]


class Session:
    """Use it in `with` or `async with`, or call `open()` and `end()`."""

    def __init__(
        self,
        transport: Transport,
        session_id: str,
        opening: Open | Join | None = None,
        end_on_exit: bool = False,
        private: bool = False,
    ) -> None:
        self.id = session_id
        self.key = transport.service, session_id  # equal for all handles on one session
        self.private = private  # whether its id was made up here, and it is shared with no one
        self.remote = transport.remote
        self.after: tuple[str, ...] = ()  # what it was sent, on which all its work depends
        self._transport = transport
        self._route = Route(session_id)
        self._opening = opening
        self._end_on_exit = end_on_exit
        self._sender = Sender(transport, self._route)
        self._records = self._sender.records
        self.tools = self._records.tools
        self._kept: list[tuple[object, Any]] = []

    @property
    def guarded(self) -> bool:
        """Whether this process has put a guard on the session, or heard of one."""
        return self._records.guarded

    async def open(self) -> Self:
        """Start or resume the session. A bad policy raises `PolicyError` here."""
        await self._transport.start()
        if self._opening is not None:
            if type(answer := await self.send(self._opening)) is Joined:
                self.after = answer.after
            self._opening = None
        return self

    async def end(self) -> None:
        await self._sender.drain()
        try:
            await self._transport.send(self._route, End(requests.new_id()))
        except InvalidRequest:
            self._records.untold = None  # this is why they failed
            raise
        try:
            self._records.tell()
        finally:
            self._records.discard()

    async def flush(self) -> None:
        """Return once every record that this process has made in the session is in, or raise.

        Call it before handing a message, or its id, to anyone who records or checks elsewhere.
        """
        await self._sender.send((), complete=True)

    async def leave(self) -> None:
        """Send what is held, and raise only for a failure of which no caller has heard."""
        await self._sender.drain(past_failures=False)
        self._records.tell()

    async def send(self, operation: Operation) -> Result:
        """Send a wire operation as it is. Records and checks go through `put` and `decide`."""
        if self._records.held:
            result = (await self._sender.send([operation]))[0]
        else:
            result = await self._transport.send(self._route, operation)
        self._records.guarded |= type(operation) is Protect
        return result

    def record(
        self, contents: object, *, wait: bool = True, **options: Unpack[RecordOptions]
    ) -> Coroutine[Any, Any, str]:
        """Record a message and return its id. Contents that are not text are recorded as JSON.

        Checks wait for it from the moment of this call, even if it runs as a task of its own.
        With `wait=False` it travels with the next check, which raises if it fails.
        """
        try:
            record = requests.record(contents, **options)
        except Exception as error:
            self.note_failed(requests.stand_in(contents, options), error)
            raise
        if record.origins:
            self.tools.recorded(record.origins)
        return self.put_one(record, named="id" in options, wait=wait)

    def put_one(
        self, record: Record, *, named: bool, wait: bool = True
    ) -> Coroutine[Any, Any, str]:
        """As `record`, for a wire message. Unless the caller `named` it, its id may change."""
        if self.after or self._opening:
            record = self._following(record)
        if self._records.failed and not named:
            record = self._records.same_attempt(record)
        if not wait and self._sender.hold(record):
            return _at_once(record.id)
        return self._put(self._records.begin(record, self._sender))

    def hold(self, record: Record, renew: Renew | None = None) -> bool:
        """Keep a record for the next check, if that saves a round trip and there is room."""
        return self.remote and self._sender.hold(self._following(record), renew)

    async def put(
        self, operations: Sequence[Record | Check | RecordCall], *, unread: bool = False
    ) -> list[Result]:
        """Send records, and the past calls among them, in as few round trips as they fit in.

        If no model can read them unless this returns, they are `unread`, and leave no hole if not.
        """
        operations = list(map(self._following, operations))
        sent = [self._records.begin(op, self._sender) for op in operations if type(op) is Record]
        failure = None
        try:
            return await self._sender.send(operations, max((s.place for s in sent), default=0))
        except BaseException as error:
            failure = error
            raise
        finally:
            for each in sent:
                self._records.finish(each, failure, unread)

    async def origin(self, message_id: str | None = None) -> str:
        """A short string to store beside a message's text, for `record(origins=)` to take.

        It lists the tools and labels behind the message, or with no id behind all so far.
        """
        inputs = None if message_id is None else requests.ids([message_id])
        await self.open()
        trace = Trace(requests.new_id(), inputs, self.after)
        return cast(Traced, (await self._sender.send([trace], complete=True))[0]).origin

    async def inject(self, message_id: str, *, to: Iterable[str] = ()) -> dict[str, str]:
        """Headers with which any principal of the tenant, or only those in `to`, can `join`."""
        [message], names = requests.ids([message_id]), requests.strings(to, "to")
        await self.open()
        await self.flush()
        invite = Invite(secrets.token_hex(16), message, names, self.after)
        await self.send(invite)
        return write_headers(self.id, invite.id)

    def joining(self, headers: Headers) -> "Session":
        """As `Client.join`, on this handle's connection."""
        return Session(self._transport, *joining_of(headers))

    def _following(self, operation: Dependent) -> Dependent:
        if type(self._opening) is Join:  # the caller may be a guest already, and would lose its tie
            raise InvalidRequest("enter a joined session with `with`, or `await` its `open()`")
        return replace(operation, after=self.after) if self.after else operation

    async def look_up(self, ids: Sequence[str], expected: Open | None = None) -> Missing:
        """Which of these messages the session lacks. A failed record that it holds is no hole."""
        found = cast(Missing, await self.send(Lookup(requests.new_id(), tuple(ids), expected)))
        if self._records.failed:
            self._records.discard(set(ids).difference(found.messages).__contains__)
        return found

    def kept(self, owner: object, make: Callable[[], T]) -> T:
        """What a front door remembers of this session, for as long as the handle lives."""
        for other, value in self._kept:
            if other == owner:
                return cast(T, value)
        self._kept = [(owner, made := make()), *self._kept[:MAX_KEPT]]
        return made

    def note_failed(self, record: Record, error: BaseException) -> None:
        """Hold checks back for a message that failed before it could be sent."""
        self._records.finish(self._records.begin(record, self._sender), error)

    def discard_failed(self) -> None:
        """Declare that no model saw the messages whose records failed, so that checks resume."""
        self._records.discard()

    def check_tool_call(
        self,
        name: str,
        args: Arguments = None,
        input_node_ids: Iterable[str] | None = None,
        **options: Unpack[CheckOptions],
    ) -> PendingDecision[Decision]:
        """Ask whether a tool may run. With no `input_node_ids`, the whole session counts."""
        action = requests.tool_call(name, args)
        return PendingDecision(self.decide(requests.check(action, input_node_ids, options)))

    def check_tool_calls(
        self, calls: Iterable[CallPair], input_node_ids: Iterable[str] | None = None
    ) -> PendingDecision[Decisions]:
        """Check parallel calls in order: each allowed one counts toward the budgets of the rest."""
        inputs = None if input_node_ids is None else requests.ids(input_node_ids)
        checks = [requests.check(requests.pair(call), inputs, {}) for call in calls]
        return PendingDecision(self.decide_all(checks))

    def check_http_request(
        self,
        url: str,
        body: object = "",
        headers: Mapping[str, str] | str | None = None,
        input_node_ids: Iterable[str] | None = None,
        **options: Unpack[CheckOptions],
    ) -> PendingDecision[Decision]:
        """Ask whether an HTTP request may be sent."""
        action = requests.http_request(url, body, headers)
        return PendingDecision(self.decide(requests.check(action, input_node_ids, options)))

    def check_message(
        self,
        contents: object,
        input_node_ids: Iterable[str] | None = None,
        *,
        role: Role = "agent",
        agent: str = "",
        **options: Unpack[CheckOptions],
    ) -> PendingDecision[Decision]:
        """Ask whether a message may be sent."""
        action = SendMessage(as_text(contents), requests.checked_role(role), as_text(agent))
        return PendingDecision(self.decide(requests.check(action, input_node_ids, options)))

    def decide(self, check: Check) -> Coroutine[Any, Any, Decision]:
        if self.after or self._opening:
            check = self._following(check)
        records, long = self._records, check.inputs and len(check.inputs) >= LONG_LIST
        if long or records.pending or records.held or records.failed or records.renamed:
            return self._sender.check(check)
        return self._transport.send(self._route, check)  # type: ignore[return-value]

    def decide_blocking(self, check: Check) -> Decision:
        """As `decide`. Driving a coroutine would be a fifth of the cost of a check in process."""
        if self.after or self._opening:
            check = self._following(check)
        records, long = self._records, check.inputs and len(check.inputs) >= LONG_LIST
        if long or records.pending or records.held or records.failed or records.renamed:
            return blocking.run(self._sender.check(check))
        return self._transport.send_blocking(self._route, check)  # type: ignore[return-value]

    async def decide_all(self, checks: list[Check]) -> Decisions:
        checks = list(map(self._following, checks))
        return Decisions(cast(list[Decision], await self._sender.send(checks, complete=True)))

    async def settle(self, decision: Decision | str, *, ran: bool) -> None:
        """Say whether an allowed call ran. If not, it stops counting toward every limit.

        A call that failed may still have taken effect, so settle only what is certain.
        """
        ran = requests.validated(ran, bool, "ran")
        settling = Settle(requests.new_id(), self._check_of(decision), ran)
        await self._transport.send(self._route, settling)

    async def record_call(
        self, name: str, args: Arguments = None, input_node_ids: Iterable[str] | None = None
    ) -> None:
        """Count a call that ran without a check, whatever the rules say. It allows nothing."""
        inputs = None if input_node_ids is None else requests.ids(input_node_ids)
        call = RecordCall(requests.new_id(), requests.tool_call(name, args), inputs)
        await self._sender.send([self._following(call)], complete=True)

    async def approval(self, decision: Decision | str) -> Approval:
        """How an `ask` stands now."""
        return cast(Approval, await self.send(Poll(requests.new_id(), self._check_of(decision))))

    async def wait_for_approval(
        self, decision: Decision | str, timeout: float = math.inf
    ) -> Approval:
        """Wait until an `ask` is settled or expires, or for `timeout` seconds. Then check again."""
        decision_id = f"{self.id}/{self._check_of(decision)}"
        look = partial(self.approval, decision)
        return await self._transport.waiters.wait(decision_id, look, timeout)

    def _check_of(self, decision: Decision | str) -> str:
        session, check = requests.split_id(decision)
        if session != self.id:
            raise InvalidRequest(f"that decision is not from session {self.id!r}")
        return check

    async def _put(self, sent: PendingRecord) -> str:
        try:
            long = sent.record.inputs and len(sent.record.inputs) >= LONG_LIST
            if long or self._records.held or self._records.untold:
                await self._sender.send([sent.record], sent.place)
            else:
                await self._transport.send(self._route, sent.record)
        except BaseException as error:  # a cancelled record has failed too
            self._records.finish(sent, error)
            raise
        self._records.finish(sent, None)
        return sent.record.id

    async def __aenter__(self) -> Self:
        await self.open()
        _entered.set((self, _entered.get()))
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        entered = _entered.get()
        if entered is not None and entered[0] is self:
            _entered.set(entered[1])
        # A failure here must not hide the error that is already on its way out.
        with contextlib.suppress(*([TidegateError] if kind else [])):
            await (self.end() if self._end_on_exit else self.leave())

    def __enter__(self) -> Self:
        return blocking.run(self.__aenter__())

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        blocking.run(self.__aexit__(kind))


async def _at_once(id: str) -> str:
    return id
