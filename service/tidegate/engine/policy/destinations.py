"""The rows of `ReachesHost` and `ReachesRecipient`: where a call would send something.

An argument counts by its name, or else by its shape. Prose, paths and search queries do not count.
With `every`, as for `ArgAsHost` and `ArgAsRecipient`, each argument is read as if its name counted.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from tidegate.engine.policy.functors.json import as_text
from tidegate.engine.policy.state import State
from tidegate.text import fields, mail, url_lists, urls
from tidegate.text.deliveries import deliveries, is_commented_list
from tidegate.text.folding import Folded
from tidegate.text.json import json_or_text
from tidegate.text.memo import memoized
from tidegate.text.paths import STEP_END
from tidegate.wire.actions import HttpRequest

CHARS_PER_STEP = 8  # of a value or a path
ROW_STEPS = 32  # to parse one URL or mail address, and to keep it
READING_STEPS_PER_CHAR = 2  # of a recipient that is no plain address
MAX_NAME_CHARS = 200  # read at the end of an argument's name, which bounds the cache of them

_URL_NAME = re.compile(
    r"(?:(?:^|[._-])(?i:url|uri|href|endpoint|host|hostname)|[a-z](?:Url|URL|Uri|Host))(?i:s)?\Z"
)
_RECIPIENT_NAME = re.compile(
    r"(?i)(?:^|\.)(?:to|cc|bcc|recipients?)"
    r"(?:_?(?:address|email|recipient|list|phone|number)e?s?){0,2}(?:\.|\Z)"
)
_SEARCH = fields.wordset("q query search filter")
_DESCRIPTIVE = fields.DESCRIPTIVE | fields.wordset("display first last full")
# What the last word of an argument's name says that it holds.
_HOLDS = {
    word: holds
    for holds, text in {
        "prose": " ".join(fields.SEARCH_OR_TEXT),
        "path": "path filepath file filename dir directory folder cwd attachment glob",
        "code": "name key id field column by sort order select property attribute module package "
        "class method function symbol event type version location table schema collection "
        "selector channel branch tag label metric permission username",
        "site": "domain site website homepage link webhook server proxy host",
        "people": "to cc bcc recipient email mail address people contact with",
        "account": "attendee invitee guest participant member user reviewer assignee owner",
    }.items()
    for word in text.split()
}
# `max_urls=5` and `include_urls=true` hold no URL, though `host=5` is an address to a browser.
_OPTIONS = fields.wordset(
    "max min num n count limit top per total include exclude with show return follow use is has "
    "allow check verify validate resolve expand extract shorten unfurl strip keep ignore skip"
)
_OPTION_VALUE = re.compile(r"(?i)true|false|-?[0-9]{1,7}")
# The id of a mail or of a calendar's event has an `@`. That of a user or a calendar is an address.
_ID_NAME = re.compile(r"(?:message|msg|thread|content|event|cal)u?id\Z|inreplyto\Z|\Areference\Z")
_IDS = re.compile(r"(?:<[^\s<>,;]++>[ ,]*+)+")
_BARE_ID = re.compile(r"[^\s<>,;]++")
_HANDLE = re.compile(r"(?<![^\s,;(])@\w")
_SPLITS = re.compile(r'[("\\]|\s\.')
_PORT = re.compile(r":[0-9]++\Z")
_MAIL_DOMAIN = re.compile(r"\.[^\W\d_]{2}|\[|\A\d++(?:\.\d++){3}")  # and not a version


class _Name(NamedTuple):
    """What an argument's name says of its value."""

    holds: str  # a value of `_HOLDS`, or ""
    url: bool
    recipient: bool
    descriptive: bool  # beside an address, it only says more about that one
    header: bool
    option: bool  # it may be a count or a switch
    ids: tuple[re.Pattern[str], ...]  # the forms in which it holds ids that look like addresses


# A value or a key of the call: its path, its argument's name, its text, whether it is anywhere
# inside a `to` or the like, and whether it only describes an address beside it.
_Text = tuple[str, _Name, str, bool, bool]


def hosts(run: State, every: bool = False) -> Iterator[tuple[str, str, str]]:
    """Each path with a host and port that it reaches. The host is "" if it is in doubt."""
    for path, name, text, _, descriptive in _texts(run):
        holds, text = name.holds, text if text.isascii() else url_lists.unpadded(text)
        if name.url or (every and not descriptive):
            counts = not (name.option and _OPTION_VALUE.fullmatch(text))
        elif text.isalnum():
            continue
        elif holds == "prose":
            counts = all(map(url_lists.has_scheme, text.split()))
        else:
            counts = url_lists.has_scheme(text) or (holds != "path" and _is_bare_url(text, holds))
        for url in url_lists.listed_urls(text) if counts else ():
            host, port, doubt = urls.site_of(url)
            host = "" if doubt or url_lists.is_ambiguous(url) else host
            yield from _rows(run, path, host, port)


def recipients(
    run: State, every: bool = False, as_named: bool = False
) -> Iterator[tuple[str, str, str]]:
    """Each path with a recipient, and with its domain if that is a plain mail address.

    Unless it is to be only `as_named`, any other also gives each address that it may stand for.
    """
    for path, name, text, recipient, descriptive in _texts(run):
        if (every or recipient) and not descriptive:
            found = mail.listed_addresses(text) or ([text] if text.strip() else [])
        else:
            found = _addressees(name, text) if "@" in text or "%40" in text else []
            if _hides_an_address(name, text, found):
                found += (who for who, _ in _readings(run, text) if who != text and _is_mail(who))
        for each in found:
            address = mail.plain_address(each)
            yield from _rows(run, path, address or each, address.partition("@")[2])
            plain = address and not address.endswith(".")
            for who, domain in () if plain or as_named else _readings(run, each):
                yield from _rows(run, path, who, domain)


def _readings(run: State, text: str) -> Iterator[tuple[str, str]]:
    run.spend(ROW_STEPS + READING_STEPS_PER_CHAR * len(text))
    for local, domain in deliveries(text):
        yield f"{local}@{domain}" if local else text, domain


def _is_mail(who: str) -> bool:
    return _MAIL_DOMAIN.search(who.rpartition("@")[2]) is not None


def _hides_an_address(name: _Name, text: str, found: list[str]) -> bool:
    """Whether comments may split an address, or in an argument for people, quotes or spaces."""
    if name.holds in ("prose", "path") or "@" not in text or mail.listed_addresses(text):
        return False
    if any(form.fullmatch(text) for form in name.ids):
        return False
    if name.holds not in ("people", "account"):
        return is_commented_list(text)
    handles = len(_HANDLE.findall(text)) if name.holds == "account" or text[0] == "@" else 0
    signs = text.count("@") - handles
    return signs > "".join(found).count("@") or bool(signs and _SPLITS.search(text))


def _rows(run: State, path: str, found: str, detail: str) -> Iterator[tuple[str, str, str]]:
    """A row for the path and for each that holds it, so that a rule on `to` sees `to[].email`."""
    for end in STEP_END.finditer(path):
        run.spend(ROW_STEPS + end.start() // CHARS_PER_STEP)
        yield path[: end.start()], found, detail


def _is_bare_url(text: str, holds: str) -> bool:
    """Whether it starts with a URL that has no scheme. Under `column`, `user.id` is none."""
    first = next(url_lists.items(text), "")
    if not url_lists.is_url(first, surely=holds != "site"):
        return False
    if "/" in first or first.lower().startswith("www."):
        return True
    if (port := _PORT.search(first)) and not urls.is_file_name(first[: port.start()]):
        return True
    return holds not in ("code", "account") and all(map(url_lists.is_url, url_lists.items(text)))


def _addressees(name: _Name, text: str) -> list[str]:
    holds = name.holds
    if any(form.fullmatch(text) for form in name.ids):
        return []
    found = mail.addressees(text, prose=holds == "prose", header=name.header)
    if holds in ("people", "account"):
        return found or mail.addresses(text)
    if url_lists.SCP.match(text) or (holds == "path" and ("/" in text or "\\" in text)):
        return []
    domains = ((each, Folded(each.partition("@")[2]).text) for each in found)
    return [
        address
        for address, domain in domains
        if _MAIL_DOMAIN.search(domain) and not urls.is_file_name(domain, "/x")
        if holds != "path" or urls.is_link(domain, or_file_like=True)
    ]


@memoized
def _read_name(name: str) -> _Name:
    words = fields.words(name)
    holds = _HOLDS.get(words[-1], "") if words else ""
    if words[-1:] == ("name",) and words[1:] and _HOLDS.get(words[-2]) == "site":
        holds = "site"
    ids = _ID_NAME.search("".join(words))
    return _Name(
        holds or ("" if _SEARCH.isdisjoint(words) else "prose"),
        bool(_URL_NAME.search(name)),
        bool(_RECIPIENT_NAME.search(name)),
        bool(words) and _DESCRIPTIVE.issuperset(words),
        not fields.MAIL_HEADERS.isdisjoint(words),
        len(words) > 1 and not _OPTIONS.isdisjoint(words),
        () if not ids else (_IDS,) if ids[0] == "reference" else (_IDS, _BARE_ID),
    )


def _texts(run: State) -> list[_Text]:
    found: list[_Text] = run.memo.get(_texts, [])
    if found:
        return found

    def walk(value: Any, path: str, name: _Name, to: bool, label: bool, wrapped: bool) -> None:
        """In JSON that is `wrapped` in a string, a `to` may be any data: only addresses count."""
        run.spend(2 + len(path) // CHARS_PER_STEP)
        if type(value) is dict:
            addressed = any(type(item) is str and "@" in item for item in value.values())
            for key, item in value.items():
                inner, name = f"{path}.{key}" if path else key, _read_name(key[-MAX_NAME_CHARS:])
                if not key.isidentifier():
                    for text in (key,) if key.isascii() else (key, *url_lists.as_shown(key)):
                        found.append((inner, _read_name("key"), text, False, True))
                label = "@" in key or (addressed and name.descriptive)
                walk(item, inner, name, to or (name.recipient and not wrapped), label, wrapped)
        elif type(value) is list:
            for item in value:
                walk(item, f"{path}[]", name, to, label, wrapped)
        elif value is not None and (type(value) is not bool or to or not name.url):
            text = as_text(value)
            run.spend(len(text) // CHARS_PER_STEP)
            for shown in () if text.isascii() else url_lists.as_shown(text):
                walk(shown, path, name, to, label, wrapped)
            # Models often write a list, or a tool's options, as JSON in a string.
            opens = text.lstrip().startswith("[" if name.url else ("[", "{"))
            parsed = json_or_text(text) if opens and name.holds != "prose" else text
            if type(parsed) is str:
                found.append((path, name, text, to, label))
            else:
                walk(parsed, path, name, to, label, True)

    action, arguments = run.query.action, run.query.arguments
    if isinstance(action, HttpRequest):
        body = json_or_text(action.body)
        arguments = {"url": action.url, "body": body if type(body) in (dict, list) else None}
    walk(arguments, "", _read_name(""), False, False, isinstance(action, HttpRequest))
    run.memo[_texts] = found
    return found
