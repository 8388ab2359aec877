"""The asks that wait, how each one stands, and reviews of them."""

import asyncio
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from tidegate.audit.page.checks import ask_data
from tidegate.audit.page.pieces import JsonObject, label
from tidegate.client.admin import Admin
from tidegate.errors import InvalidRequest, TidegateError
from tidegate.gateway.signing import SignedRequest
from tidegate.text.masking import mask
from tidegate.wire.admin import Ask, ListAsks, Page
from tidegate.wire.base import Strict
from tidegate.wire.decision import split_decision_id
from tidegate.wire.masking import masked_ask
from tidegate.wire.results import Approval
from tidegate.wire.terms import describe

READERS = {"admin", "approver"}
MOST_SHOWN = 500  # asks on one screen, each of which is looked at in every poll


class AsksWanted(Strict, frozen=True):
    """How those `shown` stand, and up to `room` others, or `only` one."""

    shown: Annotated[tuple[str, ...], Meta(max_length=MOST_SHOWN)] = ()
    room: Annotated[int, Meta(ge=0, le=MOST_SHOWN)] = 0
    only: str | None = None


class ReviewGiven(Strict, frozen=True):
    decision: str
    grant: bool


async def overview(caller: SignedRequest, _: Strict) -> JsonObject:
    """The caller's roles, which choose the screens, and how many asks wait for it."""
    admin = Admin(caller.client)
    roles, page = await admin.roles(), Page[Ask]([])
    if READERS.intersection(roles):
        page = await admin.read(ListAsks(), Page[Ask])
    return {"roles": roles, "waiting": len(page.items), "more": bool(page.next)}


async def asks(caller: SignedRequest, wanted: AsksWanted) -> JsonObject:
    admin, shown = Admin(caller.client), set(wanted.shown)
    if READERS.isdisjoint(await admin.roles()):
        raise InvalidRequest(f"{caller.relay.sender[1]!r} does not hold the 'approver' role")
    found: dict[str, Ask] = {}
    new: dict[str, Ask] = {}
    if wanted.only is None:
        async for ask in admin.asks():
            (found if ask.decision.id in shown else new)[ask.decision.id] = ask
            if len(new) > wanted.room:
                break
    elif wanted.only not in shown:
        if only := await admin.ask(wanted.only):
            new[wanted.only] = only
        else:
            shown.add(wanted.only)
    taken = sorted(list(new.values())[: wanted.room], key=lambda ask: ask.time)
    standings = [_waiting(caller, ask) for ask in taken]
    for id in shown:
        waiting = found.get(id) or await admin.ask(id)
        standings.append(_waiting(caller, waiting) if waiting else await _polled(caller, id))
    cards = await asyncio.to_thread(list, map(_card, taken))
    return {"new": cards, "standings": standings, "more": len(new) > wanted.room}


async def review(caller: SignedRequest, given: ReviewGiven) -> JsonObject:
    await (caller.client.approve if given.grant else caller.client.reject)(given.decision)
    try:
        return await _polled(caller, given.decision, "Your review is logged.")
    except TidegateError:  # the review is in, and the next poll says how the ask stands
        return {"id": given.decision, "standing": "pending", "text": "Your review is logged."}


def _card(ask: Ask) -> JsonObject:
    """Its progress is left out, since a card is never drawn again."""
    session, check = split_decision_id(ask.decision.id)
    card = ask_data(masked_ask(replace(ask, granted_by=())))
    return card | {"session": session, "check": check}


def _waiting(caller: SignedRequest, ask: Ask) -> JsonObject:
    approval = Approval("pending", expires=ask.expires, granted_by=ask.granted_by, needs=ask.needs)
    return _standing(caller, ask.decision.id, approval)


async def _polled(caller: SignedRequest, id: str, unknown: str = "") -> JsonObject:
    try:
        approval = await caller.client.attach(split_decision_id(id)[0]).approval(id)
    except InvalidRequest:
        said = unknown or "It was answered, or has expired, or its session has ended."
        return {"id": id, "standing": "gone", "text": said}
    return _standing(caller, id, approval)


def _standing(caller: SignedRequest, id: str, approval: Approval) -> JsonObject:
    granters, person = ", ".join(approval.granted_by), approval.by and f" for {mask(approval.by)}"
    match approval.standing:
        case "pending" if granters:
            said = f"Granted by {granters}. It still needs {describe(approval.needs)}."
        case "pending":
            said = f"It needs {describe(approval.needs)}."
        case "granted":
            said = f"Granted by {granters}{person}, for one call."
        case "used":
            said = f"Granted by {granters}{person}, and used."
        case "rejected":
            said = f"Rejected by {approval.reviewer}{person}."
        case "expired":
            said = "It has expired, or a newer ask has replaced it."
    mine = caller.relay.sender[1] in approval.granted_by
    return {"id": id, "standing": approval.standing, "text": label(said), "granted": mine}
