"""From what each part said of a check to one decision. It changes nothing."""

from msgspec import Struct
from msgspec.structs import replace

from tidegate.engine.approvals import REJECTED, Approvals
from tidegate.engine.budgets import out_of_reach
from tidegate.engine.concealing import concealed
from tidegate.engine.history import PolicyAnswer, Query
from tidegate.wire.decision import Decision, Reason
from tidegate.wire.operations import Check

NO_POLICY = Reason(
    "block",
    "No policy is in force, so every call is denied",
    "engine",
    "Open the session with a policy, or ask the operator to set a floor",
)


class Answers(Struct, gc=False):
    """What the protections `found` of a check, and what the `policy` and the `floor` said, if any.

    A session that chose a `named` policy cannot do without it.
    """

    check: Check
    query: Query
    found: tuple[Reason, ...]
    policy: PolicyAnswer | None
    floor: PolicyAnswer | None
    named: bool

    def decision(self, id: str, approvals: Approvals, policy: str, floor: str) -> Decision:
        """Any block denies. Any other reason asks, unless a review has settled it.

        `policy` and `floor` are the revisions in force.
        """
        answer = self._together()
        reasons = answer.reasons + self.found
        if self.query.sealed is not None:
            reasons = concealed(self.query, self.check.action, answer, reasons)
        by, transforms = answer.allowed_by, answer.transforms
        if by and not reasons:
            # A person's no stands even if no rule asks any more, as with other inputs.
            if self.query.now < approvals.rejects_until and approvals.rejections(self.query):
                return Decision(id, "deny", (REJECTED,), (), "", policy, floor)
            allow = Decision(
                id, "allow", (), transforms, by, policy, floor, allowed_by_ids=answer.ids
            )
            return replace(allow, charges=answer.charges) if answer.charges else allow
        for reason in reasons:
            if reason.kind == "block":
                if transforms:  # it may not go as it is, whatever else a client ignores
                    reasons = tuple(replace(each, default_deny=False) for each in reasons)
                return Decision(id, "deny", reasons, (), "", policy, floor)
        if not by:
            return Decision(id, "deny", (NO_POLICY, *reasons), (), "", policy, floor)
        principal = self.query.caller.principal
        left, remembered = approvals.recall(principal, self.check, reasons)
        review = approvals.ruling(self.check, self.query, left, (policy, floor))
        if review is None and left:
            if futile := out_of_reach(answer.charges):  # no approval could let it run
                return Decision(id, "deny", (*futile, *reasons), (), "", policy, floor)
            ask = Decision(id, "ask", left, (), "", policy, floor, "", remembered)
            return replace(ask, conditional=bool(answer.charges or transforms))
        if review is None:
            approval = remembered[0]
        elif review.grant:
            approval = review.id
            remembered = tuple(other for other in remembered if other != approval)
        else:
            return Decision(id, "deny", (REJECTED, *reasons), (), "", policy, floor)
        allow = Decision(id, "allow", (), transforms, by, policy, floor, approval, remembered)
        return replace(allow, charges=answer.charges, allowed_by_ids=answer.ids)

    def _together(self) -> PolicyAnswer:
        own, least = self.policy, self.floor
        if own is None:  # there is none, or the operator has removed the one chosen
            return PolicyAnswer("") if least is None or self.named else least
        if least is None:
            return own
        both = least.allowed_by and own.allowed_by and f"{own.allowed_by}, {least.allowed_by}"
        reasons = least.reasons + own.reasons
        # A transform may hand out a credential, so only the floor can grant one. It may as well
        # be what makes the call safe, so the call cannot go without it.
        for name in own.transforms:
            if name not in least.transforms:
                return PolicyAnswer(both, (*reasons, _ungranted(name)))
        charges = least.charges + own.charges
        ids = own.ids if own.ids == least.ids else own.ids + least.ids  # each has one at most
        return PolicyAnswer(both, reasons, least.transforms, charges, ids)


def _ungranted(transform: str) -> Reason:
    text = f"The session's policy needs the transform `{transform}`, which the floor does not give"
    fix = "Ask the operator to give it in the floor too, with an `ApplyTransform` rule"
    return Reason("block", text, "floor", fix)
