"""Candidates decide beside the live policies: what would a check be told if one were promoted now?

A candidate takes the place of one live answer, and the other parts' answers are used again. It
reads the session's real history, approvals and ledgers' answers, and changes none of them. Its
work is rationed, and where it cannot tell, it says so and reports no difference.
"""

from msgspec.structs import replace

from tidegate.engine.approvals import SPENT, Approvals
from tidegate.engine.bindings import UNBOUND, Bindings
from tidegate.engine.budgets import charged
from tidegate.engine.combining import Answers
from tidegate.engine.datasets import DataNotReady
from tidegate.engine.history import PolicyAnswer
from tidegate.engine.ledger import exceeded, units
from tidegate.engine.policy import Policy
from tidegate.engine.policy.monitor import OverRation
from tidegate.engine.policy.reasons import PolicyOrigin
from tidegate.engine.tenant import LOADING, Candidate, Tenant
from tidegate.wire.budgets import Charge
from tidegate.wire.decision import Decision
from tidegate.wire.log import Event, Shadowed

RATION_STEPS = 50_000  # for one check, or one slice of history: about 10 ms
CATCH_UP_ENTRIES = 500  # of history that a candidate takes in for each operation
MAX_FAILURES = 3  # in one session; so a bad candidate costs it a bounded time in all
MAX_RULE_IDS = 16  # with the next, this keeps a candidate from making an event too large to log
MAX_TRANSFORM_CHARS = 1_000


class _Undecided(Exception):
    """The candidate has no answer to this check, for the reason given."""


class Shadow:
    """One candidate in one session."""

    def __init__(self, candidate: Candidate, origin: PolicyOrigin) -> None:
        self.candidate = candidate
        self.binding = UNBOUND
        self.given_up = ""  # why it is no longer tried in this session
        self._origin = origin
        self._inherits = False  # whether the session did when it was bound
        self._failures = 0

    def note(
        self, tenant: Tenant, bindings: Bindings, answers: Answers | None
    ) -> PolicyAnswer | str:
        """Take in more history, and answer the check if there is one. Else it says why not."""
        if self.given_up or self.candidate.revision is None:
            return self.given_up or self.candidate.trouble
        try:
            data, inherits = tenant.data, bindings.own is not None
            binding = self.binding.unless_stale(data)
            if binding is UNBOUND or inherits != self._inherits:
                binding = bindings.bind(self.candidate.revision, self._origin, data, RATION_STEPS)
                self.binding, self._inherits = binding, inherits
            assert binding.monitor is not None
            if any(held is None for _, held in binding.data):
                return "data set missing"
            if not binding.monitor.advance(CATCH_UP_ENTRIES):
                return "catching up"
            return (answers and binding.answer(answers.query)) or ""
        except DataNotReady:
            return LOADING
        except Exception as error:  # whatever it is, the live answer stands
            why = "too slow" if isinstance(error, OverRation) else "failed"
            self.binding = UNBOUND
            self._failures += 1
            if self._failures == MAX_FAILURES:
                self.given_up = why
            return why


class Shadows:
    """The candidates for one session's named policy and for the floor."""

    def __init__(self, tenant: Tenant, bindings: Bindings, approvals: Approvals) -> None:
        self._tenant, self._bindings, self._approvals = tenant, bindings, approvals
        self._each: dict[PolicyOrigin, Shadow] = {}  # replaced whole, as another thread weighs it

    @property
    def policies(self) -> tuple[Policy, ...]:
        revisions = (shadow.candidate.revision for shadow in self._each.values())
        return tuple(revision.policy for revision in revisions if revision is not None)

    @property
    def held_bytes(self) -> int:
        monitors = (shadow.binding.monitor for shadow in self._each.values())
        return sum(monitor.held_bytes for monitor in monitors if monitor is not None)

    def give_up(self) -> None:
        """Free their memory, for a session that has none to spare."""
        for shadow in self._each.values():
            shadow.given_up, shadow.binding = "out of memory", UNBOUND

    def noted(self, event: Event, answers: Answers | None) -> Event:
        """An event that is about to be committed, with what the candidates say of its `answers`."""
        self._follow_operator()
        live, said = event.decision, []
        for origin, shadow in self._each.items():
            answer = shadow.note(self._tenant, self._bindings, answers)
            if answers is None or live is None:
                continue
            try:
                tried, why = self._decision(answers, origin, answer, live), ""
            except Exception as error:
                tried, why = live, str(error) if isinstance(error, _Undecided) else "failed"
            ids, transforms = tried.rule_ids[:MAX_RULE_IDS], tried.transform_ids
            floor = origin == "floor"
            said.append(Shadowed(shadow.candidate.id, tried.verdict, ids, transforms, floor, why))
        return replace(event, shadows=tuple(said)) if said else event

    def _follow_operator(self) -> None:
        candidates, name = self._tenant.candidates, self._bindings.name
        each: dict[PolicyOrigin, Shadow] = {}
        keys: dict[PolicyOrigin, str | None] = {"policy": name or "", "floor": None}
        for origin, key in keys.items():
            if candidate := candidates.get(key):
                held = self._each.get(origin)
                same = held is not None and held.candidate is candidate
                each[origin] = held if held and same else Shadow(candidate, origin)
        self._each = each

    def _decision(
        self, answers: Answers, origin: PolicyOrigin, answer: PolicyAnswer | str, live: Decision
    ) -> Decision:
        if isinstance(answer, str):
            raise _Undecided(answer)
        if SPENT in live.reasons:  # no policy could let it run twice
            return live
        if origin == "floor":
            answers = replace(answers, floor=_reworded(answer, answers.floor))
        else:
            answers = replace(answers, policy=_reworded(answer, answers.policy))
        tried = answers.decision(live.id, self._approvals, live.policy, live.floor)
        if sum(map(len, tried.transform_ids)) > MAX_TRANSFORM_CHARS:
            raise _Undecided("too many transforms")
        return _charged_as(tried, live) if tried.charges else tried


def _reworded(answer: PolicyAnswer, live: PolicyAnswer | None) -> PolicyAnswer:
    """With the live words for each rule that asks in both, since a review was given for those."""
    if live is None or not answer.reasons:
        return answer
    asked = {each.rule_id: each for each in live.reasons if each.kind == "ask" and each.rule_id}
    reasons = (
        replace(each, text=same.text, digest=same.digest)
        if (same := asked.get(each.rule_id))
        else each
        for each in answer.reasons
    )
    return replace(answer, reasons=tuple(reasons))


def _charged_as(allow: Decision, live: Decision) -> Decision:
    """Judge a candidate's budgets by what the ledgers told the live check. Others count as new."""
    told = {charge.ledger: charge for charge in live.charges}
    tried = charged(allow, tuple(_answered(each, told.get(each.ledger)) for each in allow.charges))
    read = {(charge.ledger, each.seconds) for charge in live.charges for each in charge.limits}
    wanted = {(charge.ledger, each.seconds) for charge in allow.charges for each in charge.limits}
    # The call met a full budget, so one that nobody has read may well be full too.
    if tried.authorized and live.charges and not live.authorized and not wanted <= read:
        raise _Undecided("budget not read")
    return tried


def _answered(charge: Charge, told: Charge | None) -> Charge:
    spent = {each.seconds: each.spent for each in told.limits} if told else {}
    limits = tuple(replace(each, spent=spent.get(each.seconds, "0")) for each in charge.limits)
    ticket = int(not exceeded(limits, units(charge.amount)))
    if told and (told.amount, told.limits) == (charge.amount, limits):
        ticket = told.ticket  # a retry gets the answer that it got before, whatever is spent now
    return replace(charge, limits=limits, ticket=ticket)
