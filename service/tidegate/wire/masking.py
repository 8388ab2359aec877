"""Logs, decisions and asks as people read them: with card numbers and key-shaped text masked.

Every text is masked unless its field is named here, so a new field cannot be forgotten.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from tidegate.text.fields import wordset
from tidegate.text.masking import KnownSecrets, mask, mask_json, masked_parts, starred
from tidegate.wire.actions import HttpRequest, SendMessage, ToolCall
from tidegate.wire.admin import Ask
from tidegate.wire.decision import Decision, Evidence, Reason
from tidegate.wire.log import Event
from tidegate.wire.operations import Check, Record

T = TypeVar("T")
SecretsOf = Callable[[str], Iterable[str]]  # by a message's id

# Ids, revisions, names and amounts, which programs compare and people give to other commands.
_KEPT = wordset(
    "id session check asked inputs after extends message invitation origins approval remembered "
    "replaces policy policy_name floor revision data digest rule rule_id rule_ids allowed_by "
    "allowed_by_ids transform_ids principal owner requester reviewer granted_by share_with roles "
    "role name tool kind verdict origin amount limit spent sealed secrets"
)
_JSON = wordset("args body headers metadata")
_FACTS = wordset("metadata policy_metadata")


def masked(value: T) -> T:
    """A wire type, or a container of them. Use the functions below for a decision with its call."""
    result: T = _masked(value, "")
    return result


def masked_log(events: Sequence[Event]) -> list[Event]:
    secrets_of, shown = secrets_in_log(events), []
    refusals: dict[str, str] = {}  # a refusal is known by its words, so they must stay the same
    for event in events:
        op, copy = event.operation, masked(replace(event, decision=None))
        if type(op) is Check and event.decision is not None:
            decision = masked_decision(event.decision, op, secrets_of)
            if decision.reasons != event.decision.reasons:
                refusals.update(zip(event.decision.wordings, decision.wordings, strict=True))
            copy = replace(copy, decision=decision)
        elif type(op) is Record and op.contents in refusals:
            copy = replace(copy, operation=replace(copy.operation, contents=refusals[op.contents]))
        shown.append(copy)
    return shown


def masked_ask(ask: Ask) -> Ask:
    def secrets_of(message: str) -> Iterable[str]:
        cited = (part for part in ask.excerpts if part.message == message)
        return (part.text[span.start : span.end] for part in cited for span in part.secrets)

    excerpts = tuple(
        replace(part, text=mask(starred(part.text, ((s.start, s.end) for s in part.secrets))))
        for part in ask.excerpts
    )
    decision = masked_decision(ask.decision, ask.check, secrets_of)
    return replace(ask, check=masked(ask.check), decision=decision, excerpts=excerpts)


def masked_decision(decision: Decision, check: Check, secrets_of: SecretsOf) -> Decision:
    """Its reasons quote the call and the messages, and may have cut a secret in two."""
    if not decision.reasons and not decision.charges:
        return decision
    match check.action:
        case ToolCall(_, text) | SendMessage(text):
            in_call = list(masked_parts(text))
        case HttpRequest(url, body, headers):
            in_call = [part for text in (url, body, headers) for part in masked_parts(text)]
    hide = KnownSecrets(in_call).mask

    def cited(item: Evidence) -> Evidence:
        echoes = KnownSecrets([*secrets_of(item.message), *in_call] if item.quote else ())
        return replace(item, quote=echoes.mask(item.quote))

    def said(reason: Reason) -> Reason:
        quoting = ("text", "suggestion", "question", "target")
        texts = {name: hide(getattr(reason, name)) for name in quoting}
        return replace(reason, evidence=tuple(map(cited, reason.evidence)), **texts)

    charges = tuple(replace(charge, key=hide(charge.key)) for charge in decision.charges)
    return masked(replace(decision, reasons=tuple(map(said, decision.reasons)), charges=charges))


def secrets_in_log(events: Iterable[Event]) -> SecretsOf:
    texts = {op.id: op.contents for event in events if type(op := event.operation) is Record}
    return cache(lambda message: list(masked_parts(texts.get(message, ""))))


def _masked(value: Any, field: str) -> Any:
    match value:
        case str() if value and field not in _KEPT:
            return mask_json(value) if field in _JSON else mask(value)
        case Struct():
            names = value.__struct_fields__
            return replace(value, **{name: _masked(getattr(value, name), name) for name in names})
        case (str(relation), str(key), str(text)) if field in _FACTS:
            return mask(relation), mask(key), mask(text, key)
        case tuple() | list() if field not in _KEPT:
            return type(value)(_masked(item, field) for item in value)
        case dict():
            return {name: _masked(item, name) for name, item in value.items()}
    return value
