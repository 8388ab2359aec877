"""A call, its reasons and their evidence, as the JSON that `check.js` shows."""

from collections.abc import Callable, Sequence

from tidegate.audit import calls
from tidegate.audit.excerpts import in_setting
from tidegate.audit.page.pieces import EVIDENCE_CONTEXT, JsonObject, label, labelled, listed, pieces
from tidegate.audit.words import check_facts, others_line, source, waiting_facts
from tidegate.wire.actions import Action
from tidegate.wire.admin import Ask
from tidegate.wire.decision import Evidence, Reason

WHOLE = 2**31  # code points, which is more than any call has


def ask_data(ask: Ask) -> JsonObject:
    """What an approver decides on, which needs no log. Nothing in the call is cut."""

    def cited(item: Evidence) -> JsonObject:
        near, whole = (listed(in_setting(ask, item, n), WHOLE) for n in (EVIDENCE_CONTEXT, WHOLE))
        found = evidence_data(item)
        return (
            found | {"text": near, "setting": whole if whole != near else None} if near else found
        )

    return {
        "kind": "ask",
        "id": ask.decision.id,
        **check_data(ask.check.action, ask.decision.reasons, cited, WHOLE),
        "notes": [],
        "facts": labelled({"Id": ask.decision.id, **waiting_facts(ask), **check_facts(ask.check)}),
    }


def check_data(
    action: Action, reasons: Sequence[Reason], cited: Callable[[Evidence], JsonObject], room: int
) -> JsonObject:
    """`room` is how much of each argument is shown besides its evidence."""
    places = [calls.spanned(action, reason) for reason in reasons]
    call = call_data(action, room, [place for each in places for place in each])
    # The marks in the arguments say enough if they are one reason's, and in a short call.
    plain = sum(map(bool, places)) < 2 and calls.is_plain(action)
    return {
        "call": call,
        "reasons": [
            {
                "text": label(reason.text),
                "question": label(reason.question),
                "source": label(source(reason)),
                "inCall": [] if plain else [pieces(each.text, each.spans, 0) for each in spanned],
                "others": others_line(reason),
                "evidence": list(map(cited, reason.evidence)),
                "suggestion": label(reason.suggestion),
            }
            for reason, spanned in zip(reasons, places, strict=True)
        ],
    }


def evidence_data(item: Evidence) -> JsonObject:
    """As the decision alone has it. Its quote may be of text that the sanitizer took out."""
    text = [{"mark": label(item.quote)}] if item.quote else []
    return {"about": label(item.about or "a message"), "share": item.share, "text": text}


def call_data(action: Action, room: int, marked: Sequence[calls.Spanned] = ()) -> JsonObject:
    fields = calls.fields(action, marked)
    return {
        "title": label(calls.title(action)),
        "fields": [(label(name), pieces(text, spans, room)) for name, text, spans in fields],
        "lookAlikes": label(", ".join(calls.look_alikes(action))),
    }
