"""Where a session read a URL or a text."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple
from urllib.parse import parse_qsl, unquote

from ada_url import URL
from msgspec import Struct

from tidegate.audit.calls import title
from tidegate.audit.trail import CallStep, CheckStep, MessageStep, Trail
from tidegate.errors import InvalidRequest
from tidegate.text.folding import Folded
from tidegate.text.json import json_or_text, scrub
from tidegate.text.paths import leaves
from tidegate.text.urls import authority, is_link, links, site_of
from tidegate.wire.actions import Action, HttpRequest, ToolCall

# What JSON and HTML do to a URL, or put after one, at any depth of JSON.
_ESCAPE = re.compile(r'\\++(?:u(?P<code>[0-9a-fA-F]{4})|(?P<end>[nrt"]))?|(?<=&)amp;')


class Sighting(Struct, frozen=True, omit_defaults=True, gc=False):
    """`fetched`: an argument is the URL. `passed`: an argument holds it. `seen`: a message does.

    `id` is a message's or a check's, and a message has the `number` that `sessions show` gives it.
    """

    how: Literal["fetched", "passed", "seen"]
    id: str
    about: str
    time: float
    number: int = 0


class _Resource(NamedTuple):
    """What is left of a URL without its spelling, its scheme and its fragment."""

    host: str
    port: str
    path: str
    query: frozenset[tuple[str, str]]

    def covers(self, other: "_Resource") -> bool:
        """A part that it leaves out fits anything, and a bare host takes in its subdomains."""
        within = not self.path and other.host.endswith(f".{self.host}")
        return (
            (other.host == self.host or within)
            and self.port in ("", other.port)
            and self.path in ("", other.path)
            and self.query <= other.query
        )


class LogSearch:
    """For a URL, if `wanted` is one and is not to be taken `as_text`, and else for a text."""

    def __init__(self, wanted: str, as_text: bool = False) -> None:
        self._page = _page(wanted) if not as_text and is_link(wanted) else None
        self._text = _folded(wanted)
        if not self._text:
            raise InvalidRequest("give a URL or a text to search for")

    def sightings(self, trail: Trail) -> Iterator[Sighting]:
        """What a model wrote does not count, nor does a call that was refused."""
        for step in trail.steps:
            match step:
                case MessageStep(message, record) if message.role != "llm" and not message.refusal:
                    where = message.id, message.about, step.time, message.index + 1
                    if record.result_of and (how := self._in_call(record.result_of)):
                        yield Sighting(how, *where)
                    if self._holds(message.text):
                        yield Sighting("seen", *where)
                case CheckStep(check, decision) if decision.authorized or not check.enforce:
                    settled = trail.settled.get(check.id)
                    if (settled is None or settled.ran) and (how := self._in_call(check.action)):
                        let = "allowed" if decision.authorized else "unenforced"
                        yield Sighting(how, check.id, f"{let} {title(check.action)}", step.time)
                case CallStep(ran) if how := self._in_call(ran.call):
                    yield Sighting(how, ran.id, f"call of {ran.call.name}", step.time)

    def _in_call(self, action: Action) -> Literal["fetched", "passed"] | None:
        match action:
            case ToolCall(_, args) if self._page:
                values = [leaf.text for leaf in leaves(json_or_text(args))]
            case HttpRequest(url) if self._page:
                values = [url]
            case _:
                return None
        if any(is_link(value) and self._leads_there(value) for value in values):
            return "fetched"
        return "passed" if any(map(self._holds, values)) else None

    def _holds(self, text: str) -> bool:
        if self._page is None:
            return self._text in _folded(text)
        text = scrub(_ESCAPE.sub(_unescaped, text))
        return any(self._leads_there(found.url) for found in links(text))

    def _leads_there(self, url: str) -> bool:
        page = _page(url)
        return self._page is not None and page is not None and self._page.covers(page)


def _unescaped(found: re.Match[str]) -> str:
    return chr(int(found["code"], 16)) if found["code"] else " " if found["end"] else ""


def _folded(text: str) -> str:
    return " ".join(Folded(text).text.replace("\\", "").split())


def _page(url: str) -> _Resource | None:
    host, port, _ = site_of(url := url.strip())
    if not host:
        return None
    try:
        parsed = URL(f"http://host{url[sum(map(len, authority(url))) :]}")
    except ValueError:
        return None
    query = frozenset(parse_qsl(parsed.search[1:], keep_blank_values=True))
    path = unquote(parsed.pathname).rstrip("/")
    return _Resource(host.removeprefix("www."), "" if port in ("80", "443") else port, path, query)
