"""From a record to a message, with what it depends on in other services and sessions."""

import re
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from tidegate.engine.origins import inherit
from tidegate.errors import InvalidRequest
from tidegate.provenance.graph import Graph, Message
from tidegate.provenance.inputs import concatenated
from tidegate.provenance.lineage import read_origins
from tidegate.text.json import json_or_text, parse_json
from tidegate.text.paths import leaves
from tidegate.wire.actions import SEAL, ToolCall
from tidegate.wire.operations import Record

RUN_WORDS = 4  # in a row, that two texts share only if one was made from the other
MIN_VALUE_CHARS = 3  # a shorter value is in most prompts by chance
MAX_PROMPT_CHARS = 500_000  # a longer one is taken to repeat the message, unread

_words = re.compile(r"\w+(?:[@.:/+-]+\w+)*").findall  # an address or a link is one word
_is_telling = re.compile(r"\d{3}|\w[@./]+\w").search


def admit_record(op: Record) -> None:
    if op.error and op.result_of is None:
        raise InvalidRequest("`error` marks a failed call's output, so it needs `result_of`")
    if op.metadata:
        try:
            parse_json(op.metadata)
        except ValueError as error:
            raise InvalidRequest(f"`metadata` is not JSON: {error}") from None


def message_of(
    graph: Graph,
    op: Record,
    inputs: Sequence[int],
    refusal: bool,
    entity: str,
    principal: str,
    after: Sequence[int],
) -> Message:
    """The next message. What it inherits is added to the graph, once nothing can refuse it."""
    call = None if refusal else op.result_of
    message = Message(
        len(graph.messages),
        op.id,
        "agent" if refusal or call else op.role,  # a tool never speaks as the user
        op.contents,
        inputs,
        call.name if call else None,
        call.args if call else "",
        op.error,
        refusal,
        _calls_as_json(op.tool_calls) if op.tool_calls else "[]",
        op.agent,
        op.entity or entity,
        principal,
        op.metadata,
    )
    if op.sealed:
        message = replace(message, sealed=True)
    if after:
        message = _following(graph, message, after)
    return inherit(graph, message, read_origins(op.origins)) if op.origins else message


def lost_a_secret(message: Message) -> bool:
    """Whether a part of its text is only a digest, so that a search of it may miss."""
    return message.sealed and SEAL in message.text


def _calls_as_json(calls: tuple[ToolCall, ...]) -> str:
    return msgspec.json.encode([{"name": c.name, "arguments": c.args} for c in calls]).decode()


def including(graph: Graph, inputs: Sequence[int], after: Sequence[int]) -> Sequence[int]:
    """`inputs`, behind those of `after` that they do not depend on already."""
    ancestry = graph.ancestry(inputs)
    lacking = [index for index in dict.fromkeys(after) if index not in ancestry]
    return concatenated(tuple(lacking), inputs)


def _following(graph: Graph, message: Message, after: Sequence[int]) -> Message:
    """A message that was recorded by a service that had been sent the messages `after`.

    A handler often puts what it was sent into a prompt. That is then no word of the user's or of
    the application's, and must not vouch as one.
    """
    sent = [graph.messages[index] for index in after]
    if message.role in ("user", "system") and _repeats(message.text, sent):
        message = replace(message, role="agent")
    if message.computed:
        return replace(message, inputs=including(graph, message.inputs, after))
    return message


def _repeats(prompt: str, sent: list[Message]) -> bool:
    if len(prompt) > MAX_PROMPT_CHARS or any(lost_a_secret(each) for each in sent):
        return True
    words = _words(prompt.casefold())
    runs = {run for size in range(1, RUN_WORDS + 1) for run in _runs(words, size)}
    return any(not runs.isdisjoint(_marks(each.text)) for each in sent)


def _marks(text: str) -> Iterator[tuple[str, ...]]:
    """What gives a text away: a short value whole, a run of a long one, an address or a figure."""
    for leaf in leaves(json_or_text(text)):
        if len(leaf.text) < MIN_VALUE_CHARS or leaf.value is None or type(leaf.value) is bool:
            continue
        words = _words(leaf.text.casefold())
        yield from _runs(words, min(len(words), RUN_WORDS))
        yield from zip(filter(_is_telling, words))


def _runs(words: list[str], size: int) -> Iterator[tuple[str, ...]]:
    return zip(*(words[start:] for start in range(size)), strict=False)
