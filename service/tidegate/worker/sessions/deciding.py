"""Applies a session's waiting requests in memory. Nothing here is stored or answered yet."""

from math import inf
from time import monotonic

from msgspec.structs import replace

from tidegate.engine.budgets import NeedsCharging
from tidegate.engine.datasets import DataNotReady
from tidegate.engine.protection import Backlog
from tidegate.engine.tenant import ALWAYS_ALLOWED
from tidegate.errors import TidegateError
from tidegate.wire import subjects
from tidegate.wire.budgets import Charge
from tidegate.wire.decision import Decision
from tidegate.wire.log import Event
from tidegate.wire.operations import (
    READS,
    Check,
    End,
    Open,
    Poll,
    Protect,
    Record,
    RecordCall,
    Review,
    Settle,
)
from tidegate.wire.policies import PolicySource
from tidegate.wire.results import Failure, Result
from tidegate.worker.budgets.keeping import Receipt
from tidegate.worker.sessions.batches import Job
from tidegate.worker.sessions.tenants import CachedSession, policy_key
from tidegate.worker.settings import WorkerSettings
from tidegate.worker.storage.clock import ServerClock

APPEND_BYTES = 256 * 1024  # operations share an append up to this; a larger one goes alone
WEIGH_EVERY_BYTES = 64 * 1024
MIN_ROOM_BYTES = 32 * 2**20  # of memory for one session, however small the budget
ROOM: dict[type, float] = {Record: 1, Check: 1.5}  # in budgets; a full session still gets answers
STEP_SECONDS = 0.008  # past a turn's end, so that a step is not split over two appends
CATCH_UP_STEPS = 64  # of history between looks at the clock
# A slice ends only where the text has a break, so past this many characters one might be long.
INDEX_ON_LOOP_CHARS = 128_000

_BARRING = Record, RecordCall, Protect, Open  # no check may go on as if one of these had succeeded


class NeedsIndexing(Exception):
    """The session has so much text to index that a thread should do it."""

    def __init__(self, index: Backlog) -> None:
        self.index = index


class NeedsLedgers(Exception):
    """The first waiting request is a check that its budgets must answer. `events` came before."""

    def __init__(self, check: NeedsCharging, events: list[Event]) -> None:
        self.check, self.events = check, events


class NeedsCompiling(Exception):
    """The first waiting request brings a policy that this worker has not seen."""


def catch_up(cached: CachedSession, until: float) -> bool:
    """Run a new floor or policy over the history, for one turn. True once that is done."""
    while cached.policy_epoch != cached.tenant.policy_epoch:
        if cached.state.catch_up(CATCH_UP_STEPS):
            cached.policy_epoch = cached.tenant.policy_epoch
        elif monotonic() >= until:
            return False
    return True


def index_text(cached: CachedSession, until: float) -> bool:
    """Index what was recorded, for one turn. True once the first request need not wait for more."""
    while (index := cached.state.lagging(cached.queue[0].request.operation)) is not None:
        if index.unfiled > INDEX_ON_LOOP_CHARS:
            raise NeedsIndexing(index)
        index.work_slice()
        if monotonic() >= until:
            return False
    return True


def decide(
    cached: CachedSession, until: float, settings: WorkerSettings, clock: ServerClock
) -> list[Event]:
    """Move one append's worth of requests from the queue to `decided`, and return their events.

    If this raises, the request to blame is the first in the queue.
    """
    tenant, session, queue, decided = cached.tenant, cached.state, cached.queue, cached.decided
    events: list[Event] = []
    full = tenant.stored_bytes >= tenant.byte_limit or bool(tenant.store_full)
    full = full or cached.weigh(WEIGH_EVERY_BYTES).held > settings.memory_bytes
    weight = 0
    try:
        for job in queue:
            weight += job.weight
            if decided and (weight > APPEND_BYTES or not _has_time(cached, job, until)):
                break
            if type(job.request.operation) is Open and not _has_compiled(cached, job):
                if decided:
                    break
                raise NeedsCompiling
            request, batch = job.request, job.batch
            operation, caller = request.operation, tenant.callers.get(batch.principal)
            result: Result | Failure | None = None
            if (  # a quick test, true whenever `_refusal` could find anything
                batch.failed
                or request.position != cached.position
                or batch.principal in tenant.readmitted
                or full
                or tenant.broken
                or job.refusal
                or session.opened is None
            ):
                result = _refusal(cached, job, settings)
            if caller is None:
                result = Failure("invalid_request", tenant.not_listed(batch.principal))
            elif result is None:
                try:
                    result, event = session.apply(operation, caller, clock.now())
                except NeedsCharging as check:
                    if decided and cached.releases:  # the ledgers must get those back first
                        break
                    raise NeedsLedgers(check, events) from None
                except DataNotReady:
                    if decided:
                        break
                    raise
                except TidegateError as error:
                    result = Failure.of(error)
                else:
                    job.event = event
                    if event is not None:
                        events.append(event)
                    if type(operation) is Check and (event is None or job.held):
                        cached.releases += session.checks.releases(operation, job.held)
                if type(operation) is Settle:  # even if refused, as when its caller had no answer
                    cached.releases += session.checks.releases(operation)
            if type(result) is Decision:
                if result.verdict == "ask" or (result.approval and result.grant_used):
                    cached.asked = cached.asks_changed = True
            elif type(result) is Failure:
                if result.code == "unavailable" or type(operation) in _BARRING:
                    job.bar_what_follows(result)
            elif cached.asked and type(operation) in (Review, End):
                cached.asks_changed = True
            decided.append((job, result))
    finally:
        del queue[: len(decided)]
    return events


def take_receipts(cached: CachedSession, needed: NeedsLedgers, receipts: list[Receipt]) -> None:
    """Decide the first waiting request, a check, on its ledgers' answers."""
    job = cached.queue[0]
    answers = tuple(each for each in receipts if isinstance(each, Charge))
    job.held += answers
    result: Decision | Failure | None = next((r for r in receipts if isinstance(r, Failure)), None)
    if isinstance(result, Failure):  # its retry will find what the other ledgers hold
        job.bar_what_follows(result)
    else:
        result, event = needed.check.finish(answers)
        job.event = event
        needed.events.append(event)
        cached.releases += cached.state.checks.releases(job.request.operation, job.held)
    cached.decided.append((cached.queue.pop(0), result))


def use_policy(job: Job, policy: PolicySource | Failure) -> None:
    """Give an `open` its policy with the includes filled in, or the reason that it has none."""
    job.compiled = True
    if isinstance(policy, Failure):
        job.refusal = policy
    else:
        job.request = replace(job.request, operation=replace(job.request.operation, policy=policy))


def _has_time(cached: CachedSession, job: Job, until: float) -> bool:
    """Whether a round can take one more request, and the indexing that has to come before it."""
    previous = cached.decided[-1][0]
    if previous.batch is job.batch and type(previous.request.operation) is Record:
        until += STEP_SECONDS
    while monotonic() < until:
        if (index := cached.state.lagging(job.request.operation)) is None:
            return True
        if index.unfiled > INDEX_ON_LOOP_CHARS:
            break
        index.work_slice()
    return False


def _has_compiled(cached: CachedSession, job: Job) -> bool:
    operation = job.request.operation
    assert isinstance(operation, Open)
    if job.compiled or operation.policy is None:
        return True
    if (known := cached.tenant.known_policies.get(policy_key(operation.policy))) is not None:
        use_policy(job, known)
    return job.compiled


def _refusal(cached: CachedSession, job: Job, settings: WorkerSettings) -> Failure | None:
    """Why the worker must fail this request without asking the engine, if it must."""
    tenant, session, kind = cached.tenant, cached.state, type(job.request.operation)
    if failure := job.barred_by() or job.refusal:
        return failure
    if tenant.broken and kind is Check:
        return Failure("unavailable", tenant.broken)
    if tenant.store_full and kind not in READS:
        return Failure("unavailable", tenant.store_full)
    if _predates_caller(cached, job):
        problem = (
            f"no session {session.id!r} is open to {job.batch.principal!r}: it is older than this "
            "principal, whose name was revoked and added again"
        )
    elif not cached.holds(job.request.position):
        problem = (
            f"the log of session {session.id!r} lacks position {job.request.position}, which "
            "was acknowledged: the server has lost data, so this session cannot go on"
        )
    elif tenant.stored_bytes >= tenant.byte_limit and kind not in ALWAYS_ALLOWED:
        problem = f"the tenant's log is at its limit of {tenant.byte_limit:,} bytes"
    elif _outgrows_memory(cached, job, settings):
        problem = (
            f"session {session.id!r} is too large to grow: it takes {cached.weight.held:,} bytes "
            f"of memory, and the worker's `memory_bytes` is {settings.memory_bytes:,}"
        )
    elif (
        kind is Open
        and session.opened is None
        and tenant.stored_sessions >= settings.tenant_sessions
    ):
        problem = f"the tenant is at its limit of {settings.tenant_sessions:,} sessions"
    else:
        return None
    return Failure("invalid_request", problem)


def _outgrows_memory(cached: CachedSession, job: Job, settings: WorkerSettings) -> bool:
    """Never for a stranger, who would learn that the session exists."""
    room = max(settings.memory_bytes, MIN_ROOM_BYTES) * ROOM.get(type(job.request.operation), inf)
    return cached.weight.held > room and cached.state.access.admits(job.batch.principal)


def _predates_caller(cached: CachedSession, job: Job) -> bool:
    """Whether the session began before the caller's name was revoked and added again."""
    readmission = cached.tenant.readmitted.get(job.batch.principal)
    if readmission is None or not cached.first_sequence:
        return False
    if not readmission.bars(subjects.part_of(cached.subject.decode()), cached.first_sequence):
        return False
    caller = cached.tenant.callers.get(job.batch.principal)
    by_role = caller is not None and "approver" in caller.roles
    return not (by_role and type(job.request.operation) in (Review, Poll))
