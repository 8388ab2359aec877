"""Run a session's log through a fresh engine, to see what another policy would have said.

Messages stay as they were recorded: nobody can know what the agent would have done after another
answer. What follows from verdicts (budgets, approvals, what the guard trusts) is worked out anew.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec import Struct, field
from msgspec.structs import replace

from tidegate.audit.spending import ReplayLedgers
from tidegate.audit.trail import opening
from tidegate.engine.approvals import REJECTED, all_seen
from tidegate.engine.datasets import DataSet, DataSets
from tidegate.engine.history import Caller
from tidegate.engine.policy import Functors
from tidegate.engine.sealing import Sealable, Sealed
from tidegate.engine.session import SessionState
from tidegate.engine.tenant import Limits, Revision, Tenant
from tidegate.errors import InvalidRequest
from tidegate.wire.base import Fact
from tidegate.wire.decision import Decision, split_decision_id
from tidegate.wire.log import Event
from tidegate.wire.operations import Check, Open, Operation, RecordCall, Review, Settle
from tidegate.wire.policies import PolicySource
from tidegate.wire.terms import ASK_SECONDS

PolicyWithMetadata = tuple[PolicySource, tuple[Fact, ...]]

# The log was accepted under the operator's limits, whatever those were.
_NO_LIMITS = Limits(*[sys.maxsize] * len(Limits.__struct_fields__))

_NEED_THE_KEY = ("sealed-secret", "untraced")  # to search a call for a secret that a result had


class Trial(Struct, frozen=True):
    """The policy or floor to try. Each replaces the recorded one's text, and keeps its metadata.

    `published` holds the floors and named policies that the logs refer to, by revision, and
    `versions` their data sets. `data` replaces sets by name. `unread` has the sets that only the
    tried policies may need.
    """

    tenant: str
    policy: PolicySource | None = None
    floor: PolicySource | None = None
    published: dict[str, PolicyWithMetadata] = field(default_factory=dict)
    functors: Functors = field(default_factory=dict)
    versions: dict[str, DataSet] = field(default_factory=dict)
    data: DataSets = field(default_factory=dict)
    unread: dict[str, DataSet] = field(default_factory=dict)


class Replayed(Struct, frozen=True, gc=False):
    """A check, with the decision that was recorded and the one that it gets now.

    A check with secrets is decided on their digests. If that gives another answer, it may be for
    want of the secrets: the answer is only `doubtful`, and the recorded one stands.
    """

    check: Check
    time: float
    before: Decision
    after: Decision
    doubtful: Decision | None = None

    @property
    def changed(self) -> bool:
        """Whether the agent would have had to act differently. Other wording is no change."""
        return _differ(self.before, self.after)


def _differ(before: Decision, after: Decision) -> bool:
    return before.verdict != after.verdict or set(before.transform_ids) != set(after.transform_ids)


def replay(session_id: str, events: Sequence[Event], trial: Trial) -> Iterator[Replayed]:
    """Each check of the log, with the answer that it got and the one that it gets now."""
    opened = opening(session_id, events)
    if trial.policy is not None and opened.policy_name is None:
        opened = replace(opened, policy=trial.policy)
    rerun = _Rerun(session_id, opened, trial)
    rerun.restore(replace(events[0], operation=opened))
    for event in events[1:]:
        match op := event.operation:
            case Check():
                assert event.decision is not None
                rerun.ledgers.recorded = event.decision.charges
                yield rerun.check(op, event)
                rerun.ledgers.was_decided(op.id, event.decision, event.time)
            case Review():
                rerun.review(op, event)
            case Settle():
                rerun.settle(op, event)
            case RecordCall() if op.check is not None:
                rerun.attempt(op, event)  # it adds nothing if that check is now allowed
            case _:
                rerun.restore(event)


class _Rerun(SessionState):
    """A session that decides each recorded check again."""

    def __init__(self, session_id: str, opened: Open, trial: Trial) -> None:
        self.ledgers = ledgers = ReplayLedgers()
        tenant = Tenant(trial.tenant, functors=trial.functors, limits=_NO_LIMITS, ledgers=ledgers)
        super().__init__(tenant, session_id)
        self._trial = trial
        self._name = opened.policy_name
        self._in_force: tuple[str, str] | None = None
        self._read: tuple[tuple[str, str], ...] | None = None
        self._asks: dict[str, Replayed] = {}
        self._now_allowed: dict[str, Decision] = {}  # by the id of a review that is not needed
        self._stand_ins: dict[str, str] = {}  # the check that allows the call, by its repeat's id
        self._before: Decision  # what was said to the check that is being decided
        self._doubtful: Decision | None = None  # and what its digests would be told
        self._refusals: set[str] = set()
        self._rejected_secret = False  # if so, only the key tells which later calls are that one

    def check(self, op: Check, event: Event) -> Replayed:
        before = event.decision
        assert before is not None
        if not before:
            self._refusals.update(before.wordings)
        self._keep_list(op, event.principal)  # a later one may extend it, even if it is skipped
        if before.grant_used in self._now_allowed:
            # The first attempt is now allowed, so this repeat would never have been made.
            # Deciding it again would charge one call to a budget twice.
            first = self._now_allowed[before.grant_used]
            self._stand_ins[op.id] = split_decision_id(first.id)[1]
            return Replayed(op, event.time, before, replace(first, id=before.id))
        awaited = self._asks[op.asked].after.verdict if op.asked in self._asks else None
        if awaited == "allow" and not before.authorized:  # nor would this one
            return Replayed(op, event.time, before, before)
        self._before, self._doubtful = before, None
        self._use_data(before)
        self._put_in_force(before)
        caller = Caller(self.tenant.name, event.principal, event.roles)
        result, _ = self.apply(
            op if awaited == "ask" else replace(op, asked=None), caller, event.time
        )
        assert type(result) is Decision
        replayed = Replayed(op, event.time, before, result, self._doubtful)
        if before.verdict == "ask":
            self._asks[op.id] = replayed
        return replayed

    def review(self, op: Review, event: Event) -> None:
        """Apply a review only if the call still asks, and a grant only for reasons that it saw."""
        asked = self._asks[op.check]
        covered = all_seen(asked.after.reasons, asked.before.reasons)
        self._rejected_secret |= bool(asked.check.sealed) and not op.grant
        if asked.after.verdict == "allow":
            self._now_allowed[op.id] = asked.after
        elif asked.after.verdict == "ask" and (covered or not op.grant):
            remember = op.remember and any(reason.target for reason in asked.after.reasons)
            check = split_decision_id(asked.after.id)[1]
            self.attempt(replace(op, check=check, remember=remember), event)

    def settle(self, op: Settle, event: Event) -> None:
        if not op.ran:
            self.ledgers.was_settled(op.check, event.time)
        self.attempt(replace(op, check=self._stand_ins.get(op.check, op.check)), event)

    def attempt(self, op: Operation, event: Event) -> None:
        """Apply what followed from a verdict, unless the new verdict or its terms refuse it."""
        with suppress(InvalidRequest):
            self.apply(op, Caller(self.tenant.name, event.principal, event.roles), event.time)

    def _seal(self, op: Sealable) -> tuple[Sealable, None]:
        return op, None  # it is as it was stored

    def _decide(
        self, op: Check, given: Check, sealed: Sealed | None, caller: Caller, now: float
    ) -> Decision:
        decision = super()._decide(op, given, sealed, caller, now)
        blind = self.history.graph.lost and any(r.rule in _NEED_THE_KEY for r in decision.reasons)
        blind = blind or (self._rejected_secret and REJECTED in self._before.reasons)
        if not ((op.sealed or blind) and _differ(self._before, decision)):
            return decision
        self._doubtful = decision
        # The replay may hold neither the ask nor the review that the recorded answer names.
        return replace(self._before, id=f"{self.id}/{op.id}", approval="", replaces="")

    def _ask(self, op: Check, decision: Decision, caller: Caller, now: float) -> Decision:
        before = self._before
        stated = [reason.expires_in for reason in decision.reasons if reason.expires_in]
        if before.verdict == "ask" and not before.expires:  # in format 1, each check had its own
            return replace(decision, expires=now + min(stated)) if stated else decision
        if before.expires and before.id == decision.id:  # it shows the operator's setting then
            by_rule = any(reason.expires_in for reason in before.reasons)
            self.tenant.ask_seconds = ASK_SECONDS if by_rule else round(before.expires - now, 3)
        return super()._ask(op, decision, caller, now)

    def _is_refusal(self, text: str) -> bool:
        # The agent recorded the words that it was given then. Were they compared with the new
        # answer's, a refused call would pass for one that had run.
        return text in self._refusals

    def _use_data(self, before: Decision) -> None:
        """Switch to the versions that this decision read, or the trial's."""
        trial = self._trial
        if before.data == self._read:
            return
        recorded = {name: version for name, version in before.data if name not in trial.data}
        if gone := set(recorded.values()) - trial.versions.keys():
            raise InvalidRequest(f"the data version {min(gone)} is no longer stored")
        read = {name: trial.versions[version] for name, version in recorded.items()}
        self._read, self.tenant.data = before.data, {**trial.unread, **read, **trial.data}

    def _put_in_force(self, before: Decision) -> None:
        """Switch to the floor and named policy that made this decision, or the trial's."""
        recorded = (before.floor, before.policy if self._name is not None else "")
        # Unreadable arguments are denied before any policy is consulted, so they name none.
        unread = not (before.floor or before.policy) and before.reasons[0].origin == "arguments"
        if unread or recorded == self._in_force:
            return
        floor, named = recorded
        if self._in_force is None or floor != self._in_force[0]:
            self.tenant.floor = self._revision(floor, self._trial.floor)
        if self._name is not None and (self._in_force is None or named != self._in_force[1]):
            revision = self._revision(named, self._trial.policy)
            self.tenant.named = {} if revision is None else {self._name: revision}
        self._in_force = recorded
        self.catch_up(sys.maxsize)

    def _revision(self, recorded: str, instead: PolicySource | None) -> Revision | None:
        if not recorded:
            return Revision.of(instead, (), self._trial.functors) if instead else None
        if recorded not in self._trial.published:
            raise InvalidRequest(f"the policy revision {recorded} is no longer stored")
        source, metadata = self._trial.published[recorded]
        return Revision.of(instead or source, metadata, self._trial.functors)
