"""Keeps a check's secrets out of its decision, and refuses where they cannot be kept out."""

import re
from collections.abc import Iterable
from decimal import Decimal

from msgspec.structs import replace

from tidegate.engine.history import PolicyAnswer, Query
from tidegate.engine.marks import values_in
from tidegate.engine.policy.charges import MAX_KEY_BYTES
from tidegate.engine.sealing import MIN_ECHO_CHARS, Sealed
from tidegate.text.hidden import plain_spelling
from tidegate.text.paths import argument_of
from tidegate.wire.actions import Action, ToolCall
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
    "A secret would be a budget's name, key or amount, or a transform's id, and those are stored",
    "engine",
    "Ask the operator to make it of something that is not marked as secret",
    "secret",
)

_is_number = re.compile(r"\s*\+?[0-9]{1,40}(\.[0-9]{0,40})?([eE][+-]?[0-9]{1,2})?\s*").fullmatch


def concealed(
    query: Query, stored: Action, answer: PolicyAnswer, reasons: tuple[Reason, ...]
) -> tuple[Reason, ...]:
    """The reasons as they are answered, stored and compared with those that a reviewer saw."""
    sealed = query.sealed
    assert sealed is not None
    reasons = tuple(_without_secrets(reason, sealed) for reason in reasons)
    if (answer.charges or answer.transforms) and _tells(answer, sealed, _in_clear(query, stored)):
        return (SECRET_AS_KEY, *reasons)
    if sealed.hides and reasons and all(reason.kind == "ask" for reason in reasons):
        return (HIDDEN_FROM_APPROVERS, *reasons)
    return reasons


def as_stored(decision: Decision, sealed: Sealed) -> Decision:
    """Offsets into a value that sealing has changed would point at something else in the log."""
    moved = (replace(r, spans=()) if _is_changed(r, sealed) else r for r in decision.reasons)
    return replace(decision, reasons=tuple(moved))


def _tells(answer: PolicyAnswer, sealed: Sealed, clear: set[str]) -> bool:
    """Whether it gives a secret away. What is in the `clear` anyway has one only by chance.

    Sealing a key would not do: it would have a second ledger for whoever got it marked.
    """
    named = (text for each in answer.charges for text in (each.name, each.key))
    texts = set(map(plain_spelling, (*named, *answer.transforms))) - clear
    amounts = _numbers(each.amount for each in answer.charges) - {Decimal(1)}  # a call's, mostly
    return bool((amounts & _numbers(sealed.seals)) - _numbers(clear)) or any(
        _pattern(plain_spelling(secret), text) for secret in sealed.seals for text in texts
    )


def _in_clear(query: Query, stored: Action) -> set[str]:
    values, _ = values_in(stored.args, None, ()) if type(stored) is ToolCall else ([], False)
    texts = query.entity, query.caller.principal, *(each.text for each in values)
    return {plain_spelling(text) for text in texts if len(text) <= MAX_KEY_BYTES}


def _numbers(texts: Iterable[str]) -> set[Decimal]:
    return {Decimal(text.strip()) for text in texts if _is_number(text)}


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
