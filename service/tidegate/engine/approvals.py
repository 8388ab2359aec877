"""A session's asks and their reviews, the one use of a grant, and the targets that it remembers.

A call has one live ask at a time. While that waits, the same call gets it again, and an ask with
new reasons ends it, granted or not. So a request that is delivered many times runs once.
"""

import json
from decimal import Decimal
from hashlib import blake2b

from msgspec import Struct
from msgspec.structs import replace

from tidegate.engine.history import Query
from tidegate.engine.sealing import DIGEST_BYTES
from tidegate.errors import InvalidRequest
from tidegate.wire.actions import Action, HttpRequest, ToolCall
from tidegate.wire.decision import Decision, Reason, split_decision_id
from tidegate.wire.log import Event
from tidegate.wire.operations import APPROVAL_SECONDS, Check, Review
from tidegate.wire.results import Approval, ApprovalStatus
from tidegate.wire.terms import Needs, describe

REJECTED = Reason("block", "A reviewer rejected this call", "approval")
SPENT = Reason("block", "This call was approved once, and has been allowed already", "approval")


class AskState(Struct):
    """An ask and its reviews. It `lapses` unreviewed, or once settled, its answer does."""

    event: Event
    check: Check
    decision: Decision
    lapses: float
    reviews: tuple[tuple[Review, Event], ...] = ()
    settled: bool = False
    used: bool = False
    rank: tuple[bool, int] = (False, 0)  # of two answers a person's stands, and then the later

    @property
    def last(self) -> Review:
        return self.reviews[-1][0]

    def waits(self, now: float) -> bool:
        return not self.settled and now < self.lapses

    def covers(self, reasons: tuple[Reason, ...], revisions: tuple[str, str]) -> bool:
        """Whether its reviewers see all of these reasons, and are as many as those need.

        `revisions` are those of the policy and the floor that give them.
        """
        shown, needs = self.decision.reasons, self.decision.needs
        unmoved = revisions == (self.decision.policy, self.decision.floor)
        most = max(needs.values())  # whatever their role, they are all approvers
        return all(
            reason.approvers <= (needs.get(reason.role, 0) if reason.role else most)
            for reason in reasons
        ) and all_seen(reasons, shown, by_place=unmoved)

    def lacking(self) -> Needs:
        """The approvals that it still needs. One principal counts toward each role that it held."""
        left = {
            role: count - sum(not role or role in event.roles for _, event in self.reviews)
            for role, count in self.decision.needs.items()
        }
        return {role: count for role, count in left.items() if count > 0}

    def after(self, review: Review, event: Event) -> "AskState":
        """As it stands with one more review."""
        new = replace(self, reviews=(*self.reviews, (review, event)))
        if not review.grant or not new.lacking():
            # An agent that may be away for as long as the ask waits may be as slow to come back.
            waited = max(expiry(self.event) - self.event.time, APPROVAL_SECONDS)
            counted = new.reviews if review.grant else new.reviews[-1:]
            given = (each.seconds for each, _ in counted if each.seconds is not None)
            new.settled, new.lapses = True, event.time + min(given, default=waited)
        return new

    def status(self, now: float) -> Approval:
        live = now < self.lapses
        granters = tuple(event.principal for review, event in self.reviews if review.grant)
        standing: ApprovalStatus = "pending" if live else "expired"
        if not self.settled:
            return Approval(standing, "", "", self.lapses, granters, self.lacking())
        standing = "granted" if live else "expired"
        if self.used or not self.last.grant:
            standing = "used" if self.used else "rejected"
        reviewer = self.reviews[-1][1].principal
        return Approval(standing, reviewer, self.last.by, self.lapses, granters)

    def permit(self, review: Review, reviewer: str, roles: tuple[str, ...], now: float) -> None:
        """Raise unless `reviewer` may give this review."""
        reasons, role = self.decision.reasons, "judge" if review.judge else "approver"
        if role not in roles:
            raise InvalidRequest(f"{reviewer!r} does not hold the {role!r} role")
        if review.judge and not all(reason.judgeable for reason in reasons):
            raise InvalidRequest("a judge cannot clear this ask: it needs a person's approval")
        if not review.judge and reviewer == self.event.principal:
            raise InvalidRequest(f"{reviewer!r} made this request, and so cannot review it")
        if self.settled:
            raise InvalidRequest("this ask has been reviewed already")
        if now >= self.lapses:
            why = "has expired" if now >= expiry(self.event) else "was replaced by a newer one"
            raise InvalidRequest(f"this ask {why}: the agent must make the check again")
        wanted = self.lacking() if review.grant else self.decision.needs
        if review.grant and any(event.principal == reviewer for _, event in self.reviews):
            raise InvalidRequest(
                f"{reviewer!r} has granted this ask already: it still needs {describe(wanted)}"
            )
        if wanted.keys().isdisjoint(("", *roles)):
            raise InvalidRequest(f"{reviewer!r} lacks the role: this ask needs {describe(wanted)}")
        if review.remember and (review.judge or not review.grant):
            raise InvalidRequest("only a person's grant can remember a target")
        if review.remember and not any(reason.target for reason in reasons):
            raise InvalidRequest(
                "this ask has no target to remember: grant it without `remember`, for this one call"
            )


class Approvals:
    """One session's. `asks` holds each by the id of the check that opened it."""

    def __init__(self, entity: str, key: bytes) -> None:
        self._entity, self._key = entity, key
        self.asks: dict[str, AskState] = {}
        self._latest: dict[object, AskState] = {}  # by `_request`
        self._grants: dict[object, list[AskState]] = {}  # likewise
        # By requester, entity and `digest`: no metadata and no mark makes it another call.
        self._rejections: dict[tuple[str, str, str], list[AskState]] = {}
        self.by_review: dict[str, AskState] = {}  # by the review that settled it
        self._remembered: dict[object, str] = {}  # the review's id, by `_target_key`
        self.rejects_until = 0.0  # when the last rejection lapses

    def ask(
        self, requester: str, check: Check, decision: Decision, now: float, seconds: float
    ) -> Decision:
        """The ask that waits for this call, or a new one. It waits `seconds` if no rule says."""
        latest = self._latest.get(_request(requester, check))
        standing = "" if latest is None else latest.status(now).standing
        revisions = decision.policy, decision.floor
        if latest and latest.waits(now) and latest.covers(decision.reasons, revisions):
            first = latest.decision
            same = replace(decision, id=first.id, reasons=first.reasons, replaces=first.replaces)
            return replace(same, expires=latest.lapses)
        stated = (reason.expires_in for reason in decision.reasons if reason.expires_in)
        ended = latest.check.id if latest and standing in ("pending", "granted") else ""
        return replace(decision, expires=now + min(stated, default=seconds), replaces=ended)

    def opened(self, event: Event) -> None:
        """Take in a check that was answered `ask`."""
        check, decision = event.operation, event.decision
        assert type(check) is Check and decision is not None
        if split_decision_id(decision.id)[1] in self.asks:
            return
        if decision.replaces:
            self.asks[decision.replaces].lapses = event.time
        ask = self.asks[check.id] = AskState(event, check, decision, expiry(event))
        self._latest[_request(event.principal, check)] = ask

    def add(self, review: Review, event: Event) -> None:
        ask = self.asks[review.check]
        new = ask.after(review, event)
        ask.reviews, ask.settled, ask.lapses = new.reviews, new.settled, new.lapses
        if not ask.settled:
            return
        self.by_review[review.id] = ask
        ask.rank = not review.judge, len(self.by_review)
        requester = ask.event.principal
        grants = self._grants.setdefault(_request(requester, ask.check), [])
        if not review.grant:
            for earlier in grants:  # only a log of format 1 can have a live one
                earlier.lapses = event.time  # or a longer grant would come back when this lapses
            call = ask.event.call or self.digest(ask.check.action)
            key = requester, ask.check.entity or self._entity, call
            self._rejections.setdefault(key, []).append(ask)
            self.rejects_until = max(self.rejects_until, ask.lapses)
            return
        grants.append(ask)
        keeping = next((each for each, _ in ask.reviews if each.remember), None)
        for reason in ask.decision.reasons:
            if reason.target and keeping:
                self._remembered.setdefault(_target_key(requester, ask.check, reason), keeping.id)

    def recall(
        self, requester: str, check: Check, reasons: tuple[Reason, ...]
    ) -> tuple[tuple[Reason, ...], tuple[str, ...]]:
        """The reasons that no remembered target lifts, and the reviews that lift the others."""
        if not self._remembered:
            return reasons, ()
        reviews = [self._remembered.get(_target_key(requester, check, each)) for each in reasons]
        left = (reason for reason, review in zip(reasons, reviews, strict=True) if not review)
        return tuple(left), tuple(dict.fromkeys(filter(None, reviews)))

    def ruling(
        self, check: Check, query: Query, reasons: tuple[Reason, ...], revisions: tuple[str, str]
    ) -> Review | None:
        """The review that settles an ask with these reasons, if there is one."""
        if not self.by_review:
            return None
        grants = _live(self._grants.get(_request(query.caller.principal, check), []), query.now)
        found = [ask for ask in grants if ask.covers(reasons, revisions)] + self.rejections(query)
        return max(found, key=lambda ask: ask.rank).last if found else None

    def rejections(self, query: Query) -> list[AskState]:
        """Those of this call that still stand."""
        if query.now >= self.rejects_until:
            return []
        key = query.caller.principal, query.entity, self.digest(query.action)
        return _live(self._rejections.get(key, []), query.now)

    def digest(self, action: Action) -> str:
        """The same for one action, whichever of its values are secret by now."""
        text = ascii(_content(action)).encode()
        return blake2b(text, key=self._key, digest_size=DIGEST_BYTES).hexdigest()

    def use(self, decision: Decision) -> None:
        self.by_review[decision.grant_used].used = True


def expiry(asked: Event) -> float:
    """When an ask stops waiting. One of format 1 does not say, and waited for an hour."""
    assert asked.decision is not None
    return asked.decision.expires or asked.time + APPROVAL_SECONDS


def all_seen(reasons: tuple[Reason, ...], shown: tuple[Reason, ...], by_place: bool = True) -> bool:
    """Whether each reason is among those `shown`.

    One in a log of format 1 has no digest, so if its rule has no words, only its place tells it.
    """
    seen = set(map(_reason_key, shown))
    return all(
        _reason_key(each) in seen or (by_place and _reason_key(replace(each, digest="")) in seen)
        for each in reasons
    )


def _reason_key(reason: Reason) -> object:
    """What makes two reasons the same. A rule that fires on a later message gives no new one.

    It is not the rule's id, which an author may keep for a rule that now asks something else.
    """
    return reason.origin, reason.digest or reason.text, reason.param, reason.judgeable


def _target_key(requester: str, check: Check, reason: Reason) -> object:
    """What a remembered target covers. For any requester, a reviewer could clear its own calls.

    Only the guard gives targets, and its `rule` is a name, never a place that could move.
    """
    return requester, check.entity, reason.origin, reason.rule, reason.target


def _request(requester: str, check: Check) -> object:
    """What a grant covers. With `sealed`, a digest that a caller wrote passes for no secret."""
    return requester, _content(check.action), check.entity, check.metadata, check.sealed


def _content(action: Action) -> tuple[str, ...]:
    """What an action does, whatever its marks, and a call's spacing and order of keys."""
    if isinstance(action, ToolCall):
        args = json.loads(
            action.args.strip() or "{}",
            parse_float=_number,
            object_pairs_hook=lambda pairs: tuple(sorted(pairs)),
        )
        return "call", action.name, ascii(args)
    if isinstance(action, HttpRequest):
        return "http", action.url, action.body, action.headers
    return "message", action.contents, action.role, action.agent


def _live(asks: list[AskState], now: float) -> list[AskState]:
    """It drops the others for good, so that they cost no later check anything."""
    asks[:] = (ask for ask in asks if not ask.used and now < ask.lapses)
    return asks


def _number(text: str) -> object:
    """A model writes 150 or 150.0, and 12.5 or 12.50. As floats, two long numbers could be one."""
    near = float(text)
    if near and abs(near) < 2**53 and Decimal(repr(near)) == Decimal(text):
        return int(near) if near.is_integer() else near
    return text.encode() if text.strip("0.") else 0
