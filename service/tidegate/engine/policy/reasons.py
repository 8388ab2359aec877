"""The reasons that a policy gives for a refusal."""

import re
from fnmatch import fnmatchcase
from itertools import islice
from typing import Literal

from msgspec.structs import replace

from tidegate.datalog.runtime.execution import Fault, Rows, Witness
from tidegate.datalog.runtime.indexes import alike
from tidegate.engine.policy.build import ALLOW, Built, Root
from tidegate.engine.policy.charges import Unchargeable
from tidegate.engine.policy.dispatch import Key
from tidegate.engine.policy.findings import MissingFindings
from tidegate.engine.policy.functors.metered import UnreadableCall
from tidegate.engine.policy.state import State
from tidegate.engine.policy.strict_reads.inherited import UNCLEAR
from tidegate.wire.actions import Action, HttpRequest, SendMessage, ToolCall
from tidegate.wire.decision import Evidence, Reason

MAX_RULE_REASONS = 32  # from one `DenialReason` rule; a reply has to fit in a message
MAX_REASON_CHARS = 2_000  # of a computed reason, which may hold a whole argument
MAX_ALIKE = 4  # messages that an ask cites beside one that they could stand in for
MAX_HINTS = 4  # more would bury the nearest
MAX_PATTERN_CHARS = 200  # of a `@tool_pattern` or `@url_pattern`

NOT_ALLOWED = "No rule allows this action"

PolicyOrigin = Literal["policy", "floor"]


def _evidence(witness: Witness, run: State, asks: bool) -> tuple[Evidence, ...]:
    """The messages of a proof, each with how many its index holds that would have done as well.

    An approver cannot look for those in the log, so an ask cites the oldest of them too.
    """
    among: dict[int, int] = {}
    for each in witness:
        if isinstance(each, int):
            among.setdefault(each, 0)
            continue
        count = len(others := alike(run, each))
        among[each[0]] = count if count > 1 else 0
        if asks:
            for index in islice(others, MAX_ALIKE):
                among.setdefault(index, count)
    found = []
    for index in sorted(among):
        message = run.messages[index]
        found.append(Evidence(message.id, message.about, (), "", among[index]))
    return tuple(found)


def _of_rule(
    root: Root,
    kind: Literal["block", "ask"],
    text: str,
    origin: PolicyOrigin,
    fix: str = "",
    cited: tuple[Evidence, ...] = (),
) -> Reason:
    return Reason(kind, text, origin, fix, root.place, cited, rule_id=root.id)


def fired(root: Root, origin: PolicyOrigin, witness: Witness, run: State) -> Reason:
    """For an `Unauthorized` rule that holds."""
    notes = root.rule.annotations
    cited = _evidence(witness, run, notes.ask) if witness else ()
    if notes.ask:
        reason = _of_rule(root, "ask", notes.message, origin, notes.suggestion, cited)
        return _completed(reason, root, "asks for approval of")
    text = notes.message or f"The rule at {root.place} forbids this action"
    return _of_rule(root, "block", text, origin, notes.suggestion, cited)


def _completed(reason: Reason, root: Root, does: str) -> Reason:
    """With words, if its rule gave none, and with an ask's terms."""
    if not reason.text:
        digest = root.digest if reason.kind == "ask" else ""
        text = f"The rule at {root.place} {does} this action"
        reason = replace(reason, text=text, digest=digest)
    if reason.kind != "ask":
        return reason
    notes = root.rule.annotations
    return replace(reason, approvers=notes.approvers, role=notes.role, expires_in=notes.expires)


def explained(root: Root, origin: PolicyOrigin, rows: Rows, run: State) -> list[Reason]:
    """For `DenialReason` rows. An approval covers the asks shown, so too many to show block."""
    listed = sorted(rows, key=lambda row: (row[0] == "ask", row))
    found = [
        _of_rule(
            root,
            "ask" if kind == "ask" else "block",
            text[:MAX_REASON_CHARS],
            origin,
            suggestion[:MAX_REASON_CHARS],
            _evidence(rows[kind, text, suggestion], run, kind == "ask"),
        )
        for kind, text, suggestion in listed[:MAX_RULE_REASONS]
    ]
    if len(listed) > MAX_RULE_REASONS and listed[0][0] == "ask":
        text = f"There are more than {MAX_RULE_REASONS} reasons to approve at once"
        found.insert(0, _of_rule(root, "block", text, origin, "Do it in smaller parts"))
    return [_completed(reason, root, "stops") for reason in found]


def failed(root: Root, origin: PolicyOrigin, fault: Fault) -> Reason:
    """For a rule that could not be evaluated."""
    if isinstance(fault, UnreadableCall):
        text = f"The arguments cannot be read: {fault.what}"
        return _of_rule(root, "block", text, origin, "Make the call again with that mended")
    if isinstance(fault, Unchargeable):
        return _of_rule(root, "block", f"This call cannot be counted: {fault.what}", origin)
    if isinstance(fault, MissingFindings):
        text = f"The rule at {root.place} {fault.what}"
        return _of_rule(root, "block", text, origin, fault.fix)
    inside = fault.span and fault.span.place != root.place and f" (at {fault.span.place})"
    text = f"The rule at {root.place} could not be evaluated: {fault.what}{inside or ''}"
    return _of_rule(root, "block", text, origin)


def unchecked_limits(
    notes: set[str], kind: Literal["block", "ask"], origin: PolicyOrigin
) -> list[Reason]:
    """Name the values that were taken to be over a limit, for want of knowing them."""
    texts = (f"A limit cannot be checked: {note}" for note in sorted(notes)[:MAX_HINTS])
    return [Reason(kind, text, origin) for text in texts]


def unclear(what: str, origin: PolicyOrigin) -> Reason:
    text = f"The {what} depend on an argument whose shape the policy does not expect"
    return Reason("block", text, origin, "Give single values, or have the rule spell `name[]`")


def unclear_inheritance(origin: PolicyOrigin) -> Reason:
    return Reason("block", UNCLEAR, origin)


class Hints:
    """What the allow rules say for when none of them holds."""

    def __init__(self, built: Built) -> None:
        self._rules = [
            (root, _globs(notes.tool_patterns), [f"*{g}*" for g in _globs(notes.url_patterns)])
            for root in built.roots
            if root.role == ALLOW and (notes := root.rule.annotations)
        ]
        self._allows_messages = built.allows_messages
        self._known: dict[tuple[Key, PolicyOrigin], tuple[Reason, ...]] = {}

    def nearest(self, action: Action, key: Key, origin: PolicyOrigin) -> tuple[Reason, ...]:
        """The hints of the rules for this very tool or URL, or else of the general rules."""
        if found := self._known.get((key, origin)):
            return found
        near, far = [], []
        for root, tools, urls in self._rules:
            if isinstance(action, ToolCall) and tools:
                fits = any(fnmatchcase(action.name, glob) for glob in tools)
            elif isinstance(action, HttpRequest) and urls:
                fits = any(fnmatchcase(action.url.lower(), glob.lower()) for glob in urls)
            else:
                fits = not tools and not urls and key in (root.tools or ())
            if fits:
                near.append(root)
            elif root.rule.annotations.broad or not (tools or urls or root.tools is not None):
                far.append(root)
        worded = [root for root in near if _has_words(root)] or list(filter(_has_words, far))
        found = tuple(dict.fromkeys(_hint(root, origin) for root in (worded or near)[:MAX_HINTS]))
        found = found or (Reason("block", NOT_ALLOWED, origin),)
        if isinstance(action, SendMessage) and not self._allows_messages:
            return tuple(replace(reason, default_deny=True) for reason in found)
        if isinstance(action, ToolCall) and any(key in (root.tools or ()) for root in near):
            self._known[key, origin] = found  # only for names in the policy, so it is bounded
        return found


def _has_words(root: Root) -> bool:
    return bool(root.rule.annotations.message or root.rule.annotations.suggestion)


def _hint(root: Root, origin: PolicyOrigin) -> Reason:
    notes = root.rule.annotations
    return _of_rule(root, "block", notes.message or NOT_ALLOWED, origin, notes.suggestion)


def _globs(patterns: tuple[str, ...]) -> list[str]:
    """People write these as globs, as lists, and as simple regexes."""
    parts = (p for text in patterns for p in re.split(r"[|,\s]+", text[:MAX_PATTERN_CHARS]))
    globs = (part.strip("\"'^$()").replace(".*", "*").replace("\\.", ".") for part in parts)
    return [glob for glob in globs if glob]
