"""Keeps a check's secrets out of its decision, and refuses where they cannot be kept out."""

import re

from msgspec.structs import replace

from tidegate.engine.sealing import MIN_ECHO_CHARS, Sealed
from tidegate.text.hidden import plain_spelling
from tidegate.text.paths import argument_of
from tidegate.wire.budgets import Charge
from tidegate.wire.decision import Decision, Reason

HIDDEN_FROM_APPROVERS = Reason(
    "block",
    "This needs approval, but a secret stands where an approver would have to read it",
    "engine",
    "Give a secret only in the argument or the header that is meant for it",
    "secret",
)
SECRET_AS_KEY = Reason(
    "block",
    "A secret would be a budget's name or key, or a transform's id, and those are stored",
    "engine",
    "Ask the operator to make it of something that is not marked as secret",
    "secret",
)


def concealed(
    sealed: Sealed,
    reasons: tuple[Reason, ...],
    charges: tuple[Charge, ...],
    transforms: tuple[str, ...] = (),
) -> tuple[Reason, ...]:
    """The reasons as they are answered, stored and compared with those that a reviewer saw."""
    reasons = tuple(_without_secrets(reason, sealed) for reason in reasons)
    # Under its digest, a key would have a second ledger for whoever got it marked.
    named = (text for each in charges for text in (each.name, each.key))
    for text in map(plain_spelling, (*named, *transforms)):
        if any(_pattern(plain_spelling(secret), text) for secret in sealed.seals):
            return (SECRET_AS_KEY, *reasons)
    if sealed.hides and reasons and all(reason.kind == "ask" for reason in reasons):
        return (HIDDEN_FROM_APPROVERS, *reasons)
    return reasons


def as_stored(decision: Decision, sealed: Sealed) -> Decision:
    """Offsets into a value that sealing has changed would point at something else in the log."""
    moved = (replace(r, spans=()) if _is_changed(r, sealed) else r for r in decision.reasons)
    return replace(decision, reasons=tuple(moved))


def _is_changed(reason: Reason, sealed: Sealed) -> bool:
    argument = argument_of(reason.param or "contents")
    return any(argument_of(each) == argument for each in sealed.arguments)


def _without_secrets(reason: Reason, sealed: Sealed) -> Reason:
    def clean(text: str) -> str:
        for secret in sorted(sealed.seals, key=len, reverse=True):
            if found := _pattern(secret, text):
                text = found.sub(sealed.seals[secret], text)
        return text

    if _is_changed(reason, sealed):  # these may hold a part of a secret, which no search would find
        evidence = tuple(replace(each, quote="") for each in reason.evidence)
        question = "" if "“" in reason.question else reason.question
        reason = replace(reason, evidence=evidence, question=question, target="")
    return replace(
        reason,
        text=clean(reason.text),
        suggestion=clean(reason.suggestion),
        question=clean(reason.question),
        target=reason.target if clean(reason.target) == reason.target else "",
        evidence=tuple(replace(each, quote=clean(each.quote)) for each in reason.evidence),
    )


def _pattern(secret: str, text: str) -> re.Pattern[str] | None:
    """What finds the secret in any letter case, if the text has it. A short one is a whole word."""
    if not 0 < len(secret) <= len(text) or secret.lower() not in text.lower():
        return None
    edge = "{}" if len(secret) >= MIN_ECHO_CHARS else r"(?<!\w){}(?!\w)"
    pattern = re.compile(edge.format(re.escape(secret)), re.IGNORECASE)
    return pattern if pattern.search(text) else None
