"""The words for each finding. They reach the model, so they quote no message, tag or odd key.

An ask's question is for the person who reviews it.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tidegate.engine.labels.tracing import Copied
from tidegate.provenance.graph import Message
from tidegate.text.paths import path_text
from tidegate.text.spans import Stretch, merged
from tidegate.wire.decision import Evidence, Reason, Span
from tidegate.wire.labels import FlowDetail, Sink

MAX_QUOTE_CHARS = 200  # enough for a person to recognise; the spans give the rest
MAX_PATH_CHARS = 200  # of a span's; the model chooses its keys, and a reply has to fit in a message


class Place(NamedTuple):
    """One sink of an action. `subject` names it at the start of a sentence."""

    subject: str
    param: str | None
    sink: Sink


def copied(
    place: Place, message: Message, flow: FlowDetail, spans: Sequence[tuple[int, int]], named: bool
) -> Reason:
    """The data holds text of a message that does not fit. `named`: the message has a label."""
    quote = "...".join(
        message.text[start : min(end, start + MAX_QUOTE_CHARS)] for start, end in spans
    )
    cause = Evidence(
        message.id, message.about, tuple(Span(*span) for span in spans), quote[:MAX_QUOTE_CHARS]
    )
    text = f"{place.subject} holds text from {_name(message, named)}, {_why(flow)}"
    help = (
        "Leave out what came from there" if flow.confidentiality else "Use only what the user gave"
    )
    return Reason("block", text, "labels", help, "evidence", (cause,), place.param, False, flow)


def in_argument(place: Place, copies: Iterable[Copied]) -> tuple[Span, ...]:
    """Where the data holds what was copied."""
    by_path: dict[str, list[Stretch]] = {}
    for _, leaf, stretch in copies:
        if leaf is not None and not leaf.is_key:
            path = path_text((place.param or "", *leaf.path)) if leaf.path else ""
            by_path.setdefault(path, []).append(stretch)
    short = (path for path in by_path if len(path) <= MAX_PATH_CHARS)
    return tuple(Span(*stretch, path) for path in short for stretch in merged(by_path[path]))


def shaped(place: Place, message: Message, flow: FlowDetail, named: bool) -> Reason:
    """The data was written after a message that does not fit had been read."""
    text = f"{place.subject} may have been shaped by {_name(message, named)}, {_why(flow)}"
    cause = Evidence(message.id, message.about)
    what, source = _lowered(place), _name(message, named)
    if flow.confidentiality:
        question = f"Is {what} free of anything private from {source}?"
    else:
        question = f"Is {what} what the user wants, whatever {source} says?"
    judgeable = not flow.confidentiality
    return Reason(
        "ask",
        text,
        "labels",
        "",
        "influence",
        (cause,),
        place.param,
        judgeable,
        flow,
        question=question,
    )


def untraced(place: Place, why: str = "is too large to trace to its sources") -> Reason:
    text = f"{place.subject} {why}"
    question = f"Is all of {_lowered(place)} what the user wants, and fit for those who get it?"
    return Reason(
        "ask",
        text,
        "labels",
        "",
        "untraced",
        (),
        place.param,
        flow=_of(place.sink),
        question=question,
    )


def closed(place: Place) -> Reason:
    text = f"{place.subject} accepts data from no source"
    return Reason("block", text, "labels", rule="closed", param=place.param, flow=_of(place.sink))


def _lowered(place: Place) -> str:
    return place.subject[0].lower() + place.subject[1:]


def _name(message: Message, named: bool) -> str:
    """A tool with no label is not named, since its name is whatever the model wrote."""
    if message.tool is not None and not named:
        return "a tool result with no label"
    if message.lineage is not None:
        return "stored text"  # its label is not its tool's or its role's alone
    return f"{'an' if message.about[0] in 'ael' else 'a'} {message.about}"


def _why(flow: FlowDetail) -> str:
    if flow.confidentiality:
        return "which not everyone who would receive it may see"
    return "which is not a source that it accepts"


def _of(sink: Sink) -> FlowDetail:
    return FlowDetail(sink_source=sink.source, sink_visibility=sink.visibility)
