"""Provenance that crosses services: who may join a session, and what their work then depends on."""

import re
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from tidegate.errors import InvalidRequest
from tidegate.provenance.graph import Graph, Message
from tidegate.provenance.inputs import concatenated
from tidegate.text.json import json_or_text
from tidegate.text.paths import leaves
from tidegate.wire.operations import MAX_AFTER, Invite, Join
from tidegate.wire.results import Joined

RUN_WORDS = 4  # in a row, that two texts share only if one was made from the other
MIN_VALUE_CHARS = 3  # a shorter value is in most prompts by chance
MAX_PROMPT_CHARS = 500_000  # a longer one is taken to repeat the message, unread

_words = re.compile(r"\w+(?:[@.:/+-]+\w+)*").findall  # an address or a link is one word
_is_telling = re.compile(r"\d{3}|\w[@./]+\w").search


class Invitations:
    """One session's. Its `guests` have joined, and may do what those in `share_with` may."""

    def __init__(self) -> None:
        self.guests: set[str] = set()
        self._open: dict[str, tuple[tuple[str, ...], Joined]] = {}

    def add(self, invite: Invite, graph: Graph, inputs: Sequence[int]) -> None:
        if len(inputs) > MAX_AFTER:
            raise InvalidRequest(f"an invitation stands for at most {MAX_AFTER} messages")
        self._open[invite.id] = invite.to, Joined(tuple(graph.messages[n].id for n in inputs))

    def honour(self, join: Join, principal: str) -> Joined | None:
        """The answer to `join`, if it presents an invitation that is for this principal."""
        to, joined = self._open.get(join.invitation, ((), None))
        return joined if not to or principal in to else None


def including(graph: Graph, inputs: Sequence[int], after: Sequence[int]) -> Sequence[int]:
    """`inputs`, behind those of `after` that they do not depend on already."""
    ancestry = graph.ancestry(inputs)
    lacking = [index for index in dict.fromkeys(after) if index not in ancestry]
    return concatenated(tuple(lacking), inputs)


def following(graph: Graph, message: Message, after: Sequence[int]) -> Message:
    """A message that was recorded by a service that had been sent the messages `after`.

    A handler often puts what it was sent into a prompt. That is then no word of the user's or of
    the application's, and must not vouch as one.
    """
    sent = (graph.messages[index].text for index in after)
    if message.role in ("user", "system") and _repeats(message.text, sent):
        message = replace(message, role="agent")
    if message.computed:
        return replace(message, inputs=including(graph, message.inputs, after))
    return message


def _repeats(prompt: str, sent: Iterable[str]) -> bool:
    if len(prompt) > MAX_PROMPT_CHARS:
        return True
    words = _words(prompt.casefold())
    runs = {run for size in range(1, RUN_WORDS + 1) for run in _runs(words, size)}
    return any(not runs.isdisjoint(_marks(text)) for text in sent)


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
