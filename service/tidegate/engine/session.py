"""One session: operations in; results and log events out.

`apply` validates and decides, then commits an event, the only way that state changes.
A reload commits the logged events without deciding again, so it agrees with every past answer.
An event holds its operation with the secrets sealed, in a live session as in a reloaded one.
"""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from tidegate.engine.access import Access, admit_resume
from tidegate.engine.approvals import SPENT, AskState
from tidegate.engine.budgets import Charges, NeedsCharging, charged, unused
from tidegate.engine.checks import Checks
from tidegate.engine.concealing import as_stored
from tidegate.engine.history import Caller, History, Query
from tidegate.engine.lists import InputLists, is_long
from tidegate.engine.messages import admit_record, including, lost_a_secret, message_of
from tidegate.engine.policy import compile_policy
from tidegate.engine.protection import Backlog
from tidegate.engine.sealing import Sealable, Sealed, Sealer
from tidegate.engine.tenant import Tenant
from tidegate.engine.verdict import FOLLOW_STEPS, Decider
from tidegate.errors import InvalidRequest, Unavailable
from tidegate.provenance.lineage import write_origin
from tidegate.provenance.search.lost import LostSecrets
from tidegate.text.json import parse_arguments
from tidegate.wire.actions import SendMessage, ToolCall
from tidegate.wire.decision import REFUSAL_PREFIX, Decision, split_decision_id
from tidegate.wire.log import Event
from tidegate.wire.operations import (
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
    Review,
    Settle,
    Trace,
)
from tidegate.wire.results import DONE, Done, Missing, Result, Traced

MAX_SESSION_ID_BYTES = 256  # it becomes a subject token, and the server caps a subject's length
MAX_CLOCK_SKEW_SECONDS = 300  # past this the session's time would stand still, and nothing expire

_pack = msgspec.msgpack.Encoder().encode


class SessionState:
    """What the engine knows of one session. It has a `decider` once it is open."""

    def __init__(self, tenant: Tenant, session_id: str) -> None:
        if not 0 < len(session_id.encode(errors="replace")) <= MAX_SESSION_ID_BYTES:
            raise InvalidRequest(f"a session id is 1 to {MAX_SESSION_ID_BYTES} bytes long")
        self.id = session_id
        self.tenant = tenant
        self.history = History()
        self._lists = InputLists()
        self.opened: Open | None = None
        self.access = Access(session_id)
        self.checks = Checks(session_id, self.history)
        self._sealer = Sealer(tenant.secrecy, session_id)
        self.ended = False
        self.size = 0
        self._now = 0.0
        self.decider: Decider
        # Keyed hashes stand in for the operations, so that no text or input list is held twice.
        # They never leave this process.
        self._seen: dict[str, int] = {}
        self._newest: tuple[str, ...] = ()  # the last message, until something else has happened
        self._first_since: Event | None = None  # the first decision after it

    @property
    def operations(self) -> int:
        return len(self._seen)

    @property
    def indexed(self) -> bool:
        """Whether it keeps an index of its text, which is several times the text's size."""
        return self.opened is not None and bool(self.decider.protections)

    def apply(self, op: Operation, caller: Caller, now: float) -> tuple[Result, Event | None]:
        """Carry out `op`. The event, if any, must be durable before the result is sent.

        A `TidegateError` leaves the session as it was. After any other, discard the session.
        """
        if now < self._now:  # workers' clocks differ; a session's never runs backwards
            if self._now - now > MAX_CLOCK_SKEW_SECONDS:
                raise Unavailable("this clock is far behind the session's last operation")
            now = self._now
        if caller.principal != self.access.owner:
            self.access.authorize(op, caller)
        given, sealed = op, None
        if (
            type(op) is Check or type(op) is Record or type(op) is RecordCall
        ) and self._sealer.concerns(op):
            op, sealed = self._seal(op)
        packed = _pack(op)
        fingerprint = hash((packed, caller.principal))
        if op.id in self._seen and type(op) not in (Poll, Join):
            return self._repeat(op, given, caller, fingerprint), None
        if self.ended:
            raise InvalidRequest(f"session {self.id!r} has ended")
        limits = self.tenant.limits
        if (
            len(packed) > limits.message_bytes
            or self.size + len(packed) > limits.session_bytes
            or len(self._seen) >= limits.session_operations
        ):
            limits.enforce(op, len(packed), len(self._seen), self.size)
        decision = None
        if type(op) is Check:  # not `match`, which is several times slower
            assert type(given) is Check
            decision = self._decide(op, given, sealed, caller, now)
            if decision.charges:
                event = Event(op, caller.principal, caller.roles, now, decision)
                return self._charge(event, fingerprint, len(packed))
        elif type(op) is Record:
            if len(self.history.graph.messages) >= limits.session_messages:
                raise InvalidRequest(
                    f"a session holds at most {limits.session_messages:,} messages"
                )
            admit_record(op)
        elif (unlogged := self._admit(given, caller, now)) is not None:
            return unlogged, None
        elif type(op) is Review or type(op) is RecordCall:
            event = self._with_outcome(
                Event(op, caller.principal, caller.roles, now), given, caller
            )
            return self._commit(event, fingerprint, len(packed)), event
        stored = decision if sealed is None or decision is None else as_stored(decision, sealed)
        event = Event(op, caller.principal, caller.roles, now, stored)
        if sealed is not None and stored is not None and stored.verdict == "ask":
            assert type(given) is Check
            event = replace(event, call=self.decider.approvals.digest(given.action))
        if self.tenant.candidates and self.opened is not None:
            event = self.decider.shadowed(event)
        done = self._commit(event, fingerprint, len(packed))
        if sealed is not None and type(given) is Record:
            done = self._receipt(given)
        return done if decision is None else decision, event

    def restore(self, event: Event) -> None:
        """Take in an event from the log."""
        packed = _pack(event.operation)
        self._commit(event, hash((packed, event.principal)), len(packed))

    def catch_up(self, steps: int) -> bool:
        """Do a slice of the work that a new floor or named policy needs. True once none is left."""
        return self.opened is None or self.decider.advance(steps)

    def lagging(self, coming: Operation) -> Backlog | None:
        """Work that is waiting. Doing that in slices keeps `coming` from stalling."""
        return None if self.opened is None else self.decider.lagging(coming)

    def ask_of(self, check_id: str) -> AskState:
        """The ask that answered a check, even if an earlier check of that call opened it."""
        decision = self.checks.decision(check_id, "ask")
        return self.decider.approvals.asks[split_decision_id(decision.id)[1]]

    def inputs_of(self, op: Check | RecordCall | Trace | Invite) -> Sequence[int]:
        """The messages that an operation depends on."""
        if isinstance(op, Check):
            inputs = self._listed(op)
        else:
            inputs = self._resolve((op.message,) if isinstance(op, Invite) else op.inputs)
        return (
            including(self.history.graph, inputs, self._resolve(op.after)) if op.after else inputs
        )

    def _seal(self, op: Sealable) -> tuple[Sealable, Sealed | None]:
        """A refusal keeps its words, by which it is known. They were cleaned when it was made."""
        stored, sealed = self._sealer.seal(op, op.id in self._seen)
        if sealed is not None:
            self.tenant.limits.enforce(op, len(_pack(op)), 0, 0)  # a long secret has a short digest
            if isinstance(op, Record) and self._is_refusal(op.contents):
                stored = replace(stored, contents=op.contents)
        return stored, sealed

    def _repeat(self, op: Operation, given: Operation, caller: Caller, fingerprint: int) -> Result:
        """The first answer again, for an operation that a client has retried."""
        if self._seen[op.id] != fingerprint and not (
            isinstance(op, Record | Check)
            and is_long(op)
            and self._lists.is_repeat(op, caller.principal, self._listed(op))
        ):
            raise InvalidRequest(f"the operation id {op.id!r} was already used for other content")
        if type(given) is Record:
            return self._receipt(given)
        if self.checks.withdrawn(op.id):  # or the call would run after all, and count for nothing
            raise InvalidRequest("this call was settled as not run: check it again, with a new id")
        return self.checks.decision(op.id) if type(op) is Check else DONE

    def _receipt(self, given: Record) -> Done:
        """The model reads the text with its secrets, as it would from a client's own sanitizer."""
        graph = self.history.graph
        return self.decider.receipt(graph.messages[graph.index_of[given.id]], given)[0]

    def _admit(self, op: Operation, caller: Caller, now: float) -> Result | None:
        """Raise if `op` is refused, and return its result if it changes nothing."""
        match op:
            case Open() if self.opened is not None:
                admit_resume(self.id, self.opened, op)
                return DONE
            case Open():
                self._admit_open(op)
            case Review():
                ask = self.ask_of(op.check)
                if ask.check.id != op.check:
                    raise InvalidRequest(f"that check repeats the ask {ask.check.id!r}: review it")
                ask.permit(op, caller.principal, caller.roles, now)
            case RecordCall():
                return self._admit_call(op, caller)
            case Settle():
                self.checks.admit_settle(op, caller.principal)
            case Poll():
                return self.ask_of(op.check).status(now)
            case Trace():
                lineage = self.decider.lineage(self.inputs_of(op))
                return Traced(write_origin(lineage))
            case Join():
                joined = self.access.invited(op, caller.principal)
                if self.access.admits(caller.principal):
                    return joined
                if op.id in self._seen:
                    raise InvalidRequest(f"the operation id {op.id!r} was already used")
            case Lookup():
                if op.expected is not None:
                    admit_resume(self.id, self.opened, op.expected, partial=True)
                return self._look_up(op.messages, caller, now)
        return None

    def _look_up(self, ids: tuple[str, ...], caller: Caller, now: float) -> Missing:
        held, first = self.history.graph.index_of, self._first_since
        stands = first is None or self.decider.stands(first, caller, now)
        return Missing(
            tuple(id for id in ids if id not in held),
            len(held),
            self._newest[0] if self._newest and stands else "",
            self.tenant.floor is not None,
            len(self.history.calls),
        )

    def _admit_open(self, op: Open) -> None:
        if op.policy is not None and op.policy_name is not None:
            raise InvalidRequest("give a session a policy or a policy_name, not both")
        if op.policy_name is not None and op.policy_name not in self.tenant.named:
            raise InvalidRequest(f"the operator has pushed no policy named {op.policy_name!r}")
        if op.policy is not None:  # a reload would overlook what only a new policy is refused for
            compile_policy(op.policy, self.tenant.functors, new=True)

    def _admit_call(self, op: RecordCall, caller: Caller) -> Done | None:
        """Gives a result if the call of that check has been counted already."""
        try:
            parse_arguments(op.call.args)
        except ValueError as error:
            raise InvalidRequest(f"the call's arguments cannot be read: {error}") from None
        if op.check is None:
            return None
        if not self.checks.made_by(op.check, caller.principal):
            raise InvalidRequest(f"{caller.principal!r} has made no check {op.check!r} here")
        granted = self.checks.decision(op.check).verdict == "ask" and self.ask_of(op.check).used
        return DONE if granted or self.checks.counts(op.check) else None

    def _decide(
        self, op: Check, given: Check, sealed: Sealed | None, caller: Caller, now: float
    ) -> Decision:
        """The rules read the check as it was `given`. Approvals know it as it is stored, `op`."""
        assert self.opened is not None
        inputs = self.inputs_of(op) if op.after or op.extends else self._resolve(op.inputs)
        ancestry = self.history.graph.ancestry(inputs)
        entity = op.entity or self.opened.entity
        query = Query(given.action, {}, inputs, ancestry, caller, now, entity, given.metadata)
        query.sealed = sealed
        decision = self.decider.decide(f"{self.id}/{op.id}", op, query)
        if op.asked is not None and self.ask_of(op.asked).used:
            nothing = {"transform_ids": (), "allowed_by": "", "approval": "", "charges": ()}
            return replace(decision, verdict="deny", reasons=(SPENT,), allowed_by_ids=(), **nothing)
        return self._ask(op, decision, caller, now) if decision.verdict == "ask" else decision

    def _ask(self, op: Check, decision: Decision, caller: Caller, now: float) -> Decision:
        seconds = self.tenant.ask_seconds
        return self.decider.approvals.ask(caller.principal, op, decision, now, seconds)

    def _with_outcome(self, event: Event, op: Operation, caller: Caller) -> Event:
        """Add what readers of the log need, and could not work out from this event alone."""
        if type(op) is Review:
            after = self.ask_of(op.check).after(op, event)
            return replace(event, approval=after.status(event.time))
        assert type(op) is RecordCall
        inputs = self.inputs_of(op)
        ancestry, arguments = self.history.graph.ancestry(inputs), parse_arguments(op.call.args)
        query = Query(op.call, arguments, inputs, ancestry, caller, event.time, "", op.metadata)
        return replace(event, trusted=op.check is None and self.decider.trusts(op, query))

    def _charge(self, allowed: Event, fingerprint: int, size: int) -> tuple[Decision, Event]:
        allow = allowed.decision
        assert allow is not None

        def finish(answers: Charges) -> tuple[Decision, Event]:
            event = replace(allowed, decision=(decision := charged(allow, answers)))
            if self.tenant.candidates:
                event = self.decider.shadowed(event)
            self._commit(event, fingerprint, size)
            return decision, event

        if self.tenant.ledgers is None:
            raise NeedsCharging(allow, finish)
        decision, event = finish(self.tenant.ledgers.reserve(allow, allowed.time))
        self.tenant.ledgers.release(unused(event))
        return decision, event

    def _resolve(self, ids: tuple[str, ...] | None) -> Sequence[int]:
        try:
            return self.history.graph.resolve(ids)
        except KeyError as error:
            raise InvalidRequest(f"session {self.id!r} holds no message {error}") from None

    def _listed(self, op: Record | Check) -> Sequence[int]:
        if op.extends is None:
            return self._resolve(op.inputs)
        if op.inputs is None:
            raise InvalidRequest("`extends` needs `inputs`, even if they are empty")
        return self._lists.extend(op.extends, self._resolve(op.inputs))

    def _keep_list(self, op: Record | Check, principal: str, inputs: Sequence[int] = ()) -> None:
        if is_long(op):
            self.size += self._lists.keep(op, principal, inputs or self._listed(op))

    def _commit(self, event: Event, fingerprint: int, size: int) -> Result:
        """Change the state. Whatever can refuse the event does so before anything has changed."""
        op = event.operation
        done: Result = DONE
        if type(op) is Check:
            self._add_decision(op, event)
        elif type(op) is Record:
            done = self._add_message(op, event.principal)
        elif type(op) is Open:
            self.decider = Decider(self.tenant, self.history, op, event.principal, self._sealer.key)
            self.opened = op
            self.access.open(op, event.principal)
        elif type(op) is Protect:
            self.decider.protect(op)
            self._sealer.guard = self.decider.protections[-1].is_secret  # the labels come first
            self._newest = ()
        elif type(op) is Review:
            self.decider.approvals.add(op, event)
        elif type(op) is RecordCall:
            self.checks.count(op.check or op.id, op.call, event.time, bool(op.sealed))
            self._newest = ()
            self.decider.ran(op.call, event.trusted)
        elif type(op) is Settle:
            self._settle(op, event.time)
        elif type(op) is Invite:
            self.access.invite(op, self.history.graph, self.inputs_of(op))
        elif type(op) is Join:
            done = self.access.join(op, event.principal)
        elif type(op) is End:
            self.ended = True
        if digests := getattr(op, "sealed", None):
            self._sealer.committed(op.id, digests)
        self._seen[op.id] = fingerprint
        self._now = event.time
        self.size += size
        return done

    def _add_decision(self, op: Check, event: Event) -> None:
        assert event.decision is not None
        if op.extends or (op.inputs and len(op.inputs) > 1):
            self._keep_list(op, event.principal)
        self.checks.decided[op.id] = event
        if self._first_since is None:
            self._first_since = event
        if type(op.action) is SendMessage and op.action.role == "llm":
            self.decider.answered(op.action, event.decision)
        if event.decision.verdict != "allow":
            if event.decision.verdict == "ask":
                self.decider.approvals.opened(event)
            return
        if event.decision.grant_used:
            self.decider.approvals.use(event.decision)
        if type(op.action) is ToolCall:
            self.checks.count(op.id, op.action, event.time, bool(op.sealed))
            if op.inputs != self._newest or op.extends:
                self._newest = ()
        self.decider.allowed(op)

    def _settle(self, op: Settle, time: float) -> None:
        self.checks.settle(op, time)
        if not op.ran:
            self._newest = ()
            self.decider.advance(FOLLOW_STEPS)
        if self.tenant.ledgers is not None:
            self.tenant.ledgers.release(self.checks.releases(op))

    def _add_message(self, op: Record, principal: str) -> Done:
        assert self.opened is not None
        graph = self.history.graph
        inputs = self._listed(op) if op.inputs or op.extends or op.computed else ()
        refusal = op.contents.startswith(REFUSAL_PREFIX) and self._is_refusal(op.contents)
        after = self._resolve(op.after) if op.after else ()
        message = message_of(graph, op, inputs, refusal, self.opened.entity, principal, after)
        if len(inputs) > 1:
            self._keep_list(op, principal, inputs)
        graph.add(message)
        if op.sealed and lost_a_secret(message):
            graph.lost = graph.lost or LostSecrets(self._sealer.key)
            graph.lost.take(message.index, op.sealed)
        self._newest, self._first_since = (op.id,), None
        return self.decider.record(message, op)

    def _is_refusal(self, text: str) -> bool:
        return self.checks.is_refusal(text)
