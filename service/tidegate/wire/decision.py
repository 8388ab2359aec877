"""The answer to a check."""

from itertools import groupby
from typing import Literal

from tidegate.errors import Denied
from tidegate.text.masking import mask
from tidegate.text.terminal import printable
from tidegate.wire.base import Tolerant
from tidegate.wire.budgets import Charge
from tidegate.wire.labels import FlowDetail
from tidegate.wire.terms import Needs, describe, duration, needs_of

Verdict = Literal["allow", "ask", "deny"]
Origin = Literal["policy", "floor", "labels", "guard", "arguments", "approval", "engine"]

REFUSAL_PREFIX = "Tidegate did not run this call (check "

# A session tells a refusal from a tool's result by its words, also when it is reloaded.
# So a wording that has been released must stay known.
_IF_ASKED = (
    "It needs a person's approval. Do not retry it or work around it: "
    "tell the user what is waiting, and go on with the rest of the task."
)
_IF_DENIED = (
    "Do not repeat the call while these reasons hold, or work around them. If they "
    "stay, go on with the rest of the task, and tell the user what was not done."
)
_IF_DENIED_IN_OLDER_LOGS = (
    "This is final: the same call will be refused again. "
    "Go on with the rest of the task, and tell the user what was not done."
)


class Span(Tolerant, frozen=True):
    """Half-open offsets, in code points, into a text exactly as it was recorded or checked.

    Where a reason's `param` is a list or an object, `path` names the value that the span is in.
    """

    start: int
    end: int
    path: str = ""


class Evidence(Tolerant, frozen=True):
    """A recorded message behind a reason. `quote` is for people, never for the model.

    At least `among` messages fit the rule as this one does. It is 0 if no other is known to.
    """

    message: str
    about: str = ""
    spans: tuple[Span, ...] = ()
    quote: str = ""
    among: int = 0

    @property
    def share(self) -> str:
        return f"1 of at least {self.among:,}" if self.among else ""


class Reason(Tolerant, frozen=True):
    """One cause of a refusal. `text` and `suggestion` reach the model, so they quote no message.

    `default_deny` says only that the action is a message, and that the policy has no allow rule for
    messages. A policy that is just about tools has none.

    `question` tells a person what to decide. It may quote a value, so it is never for the model.
    `spans` are in the value at `param`; for a message they are in its contents, and the guard's
    are what to cut. `target` is the normalized recipient, host or object that a reviewer may
    approve for the rest of the session.

    An ask needs this many `approvers`, each with the `role`, within `expires_in` seconds if not 0.

    A policy's `rule` is at a `file:line`, and has a `rule_id` that stays when it moves. If an ask's
    `text` only says where its rule is, `digest` stands for what that rule says.
    """

    kind: Literal["block", "ask"]
    text: str
    origin: Origin
    suggestion: str = ""
    rule: str = ""
    evidence: tuple[Evidence, ...] = ()
    param: str | None = None
    judgeable: bool = False
    flow: FlowDetail | None = None
    default_deny: bool = False
    question: str = ""
    spans: tuple[Span, ...] = ()
    target: str = ""
    approvers: int = 1
    role: str = ""
    expires_in: float = 0.0
    digest: str = ""
    rule_id: str = ""

    @property
    def id(self) -> str:
        """Names its rule wherever that may move. A reason with no rule is named by its origin."""
        if self.origin in ("policy", "floor"):
            return self.rule_id or self.rule or self.origin
        return f"{self.origin}:{self.rule}" if self.rule else self.origin

    @property
    def terms(self) -> str:
        """What its rule says of who approves and how soon, or nothing."""
        who = describe({self.role: self.approvers})
        if self.expires_in:
            return f"{who}, within {duration(self.expires_in)}"
        return who if self.role or self.approvers > 1 else ""


class Decision(Tolerant, frozen=True, tag_field="type", tag="decision"):
    """Whether an action may run. Truthy only when it is allowed with no transforms to apply.

    `id` is the session's id, a slash and the check's id. `policy` and `floor` are the revisions
    that decided, and `approval` is the review that turned an `ask` into this `allow`.
    `remembered` holds the reviews whose remembered targets lifted a reason. If those alone
    allowed the call, `approval` is the first of them. `charges` are its shared budgets. `data`
    has the name and the version of each data set that the policy or the floor reads.
    `allowed_by_ids` has the ids of the rules that `allowed_by` gives the places of, each once.

    An ask waits until `expires`, in Unix seconds, and `replaces` names the check of the earlier ask
    that it ended. A call whose ask still waits is given that ask, with its `id`. An ask is
    `conditional` if a yes is not enough: the allow would charge a budget or need a transform.
    """

    id: str
    verdict: Verdict
    reasons: tuple[Reason, ...] = ()
    transform_ids: tuple[str, ...] = ()
    allowed_by: str = ""
    policy: str = ""
    floor: str = ""
    approval: str = ""
    remembered: tuple[str, ...] = ()
    charges: tuple[Charge, ...] = ()
    data: tuple[tuple[str, str], ...] = ()
    expires: float = 0.0
    replaces: str = ""
    allowed_by_ids: tuple[str, ...] = ()
    conditional: bool = False

    @property
    def rule_ids(self) -> tuple[str, ...]:
        """The stable ids of the rules that objected, or else of those that allowed."""
        if len(reasons := self.reasons) < 2:  # a worker asks this of every check
            return (reasons[0].id,) if reasons else self.allowed_by_ids
        return tuple(dict.fromkeys(reason.id for reason in reasons))

    @property
    def needs(self) -> Needs:
        """The approvals that meet the terms of every reason of an ask."""
        return needs_of((reason.role, reason.approvers) for reason in self.reasons)

    @property
    def authorized(self) -> bool:
        return self.verdict == "allow"

    @property
    def grant_used(self) -> str:
        """The review whose one use this decision has spent, if any."""
        return "" if self.approval in self.remembered else self.approval

    @property
    def denial_reasons(self) -> list[str]:
        return list(dict.fromkeys(reason.text for reason in self.reasons))

    @property
    def suggestions(self) -> list[str]:
        return list(dict.fromkeys(r.suggestion for r in self.reasons if r.suggestion))

    @property
    def objections(self) -> list[Reason]:
        """The reasons, less `default_deny`. An answer to the user is shown if there are none."""
        return [reason for reason in self.reasons if not reason.default_deny]

    @property
    def feedback(self) -> str:
        """What to hand the model in place of the result of a call that did not run."""
        lines = [f"{REFUSAL_PREFIX}{split_decision_id(self.id)[1]})."]
        lines += (f"Reason: {text}" for text in self.denial_reasons)
        lines += (f"Instead: {text}" for text in self.suggestions)
        return "\n".join([*lines, _IF_ASKED if self.verdict == "ask" else _IF_DENIED])

    @property
    def wordings(self) -> tuple[str, str]:
        """Its `feedback`, in each wording that a log may hold."""
        return (text := self.feedback), text.replace(_IF_DENIED, _IF_DENIED_IN_OLDER_LOGS)

    def __bool__(self) -> bool:
        return self.verdict == "allow" and not self.transform_ids

    def raise_if_denied(self) -> None:
        """Raise `Denied` unless the action may run just as it is."""
        if not self:
            why = self.denial_reasons or [f"needs the transforms {', '.join(self.transform_ids)}"]
            raise Denied(f"{self.verdict}: {'; '.join(why)}")

    def explain(self) -> str:
        """The rules and recorded messages behind the verdict, for people, so masked."""
        lines = [f"{self.verdict} ({self.id})"]
        if self.allowed_by:
            lines.append(f"  allowed by {self.allowed_by}{_bracketed(*self.allowed_by_ids)}")
        if self.grant_used:
            lines.append(f"  approved by review {self.approval}")
        lines += (f"  a target was remembered by review {review}" for review in self.remembered)
        lines += (f"  budget {mask(str(charge))}" for charge in self.charges)
        lines += (f"  with the data set {name}, version {version}" for name, version in self.data)
        if self.transform_ids:
            lines.append(f"  only with the transforms {', '.join(self.transform_ids)}")
        for reason in self.reasons:
            lines.append(f"  {reason.kind}: {mask(reason.text)}")
            if reason.question:
                lines.append(f"    decide: {mask(reason.question)}")
            source = f"{reason.origin} {reason.rule}".rstrip()
            lines.append(f"    from {source}{_bracketed(reason.rule_id)}")
            for path, spans in groupby(reason.spans, lambda span: span.path):
                stretches = ", ".join(f"{span.start} to {span.end}" for span in spans)
                where = mask(path) or reason.param or "contents"
                lines.append(f"    in `{where}`: characters {stretches}")
            if reason.terms:
                lines.append(f"    needs {reason.terms}")
            if reason.target:
                lines.append(f"    target: {mask(reason.target)}")
            for item in reason.evidence:
                quote = f": {mask(item.quote)}" if item.quote else ""
                share = item.share and f", {item.share}"
                lines.append(f"    message {item.message} ({item.about}{share}){quote}")
            if reason.suggestion:
                lines.append(f"    help: {mask(reason.suggestion)}")
        return "\n".join(map(printable, lines))


def _bracketed(*ids: str) -> str:
    return f" [{', '.join(ids)}]" if any(ids) else ""


def split_decision_id(decision_id: str) -> tuple[str, str]:
    """The session's id and the check's."""
    session, _, check = decision_id.rpartition("/")
    return session, check
