"""Finds URLs in text, as generously as any client that follows them, and says where one leads.

A scan is linear: runs of characters are possessive or bounded, and nothing that could fail follows
a repeated group. No group is possessive, since Python before 3.11.5 gets that wrong.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from tidegate.text.fields import wordset
from tidegate.text.folding import Folded
from tidegate.text.hidden import INVISIBLE

_LABEL = rf"[-\w\u0300-\u036f{INVISIBLE}]"
_DOT = r"(?:\\?\.|[\u3002\uff0e\uff61\u2024]|%2[eE]|&\#0{0,9}46;|&\#[xX]0{0,9}2[eE];|&period;)"
_REST = r"""(?:[^\s<>"\]\u3001\u3002\uff09\uff0c]++|\](?![(\[]))"""
_LINK = rf"""(?ix)
      (?P<opening>\]\(\s{{0,20}}<?|\b(?:src|srcset|href|action|poster)\s{{0,9}}=\s{{0,9}}["']?
        |(?<![^\n])[ ]{{0,3}}\[[^\]\n]{{1,200}}\]:\s{{0,20}}<?)
      (?=/[/&%\\]|[^\s<>"()\[\]=/:&%\\]*+[:&%\\])
      (?P<destination>(?:[^\s<>"()]++|\([^\s<>"()]{{0,200}}\))+)
    | (?P<url>(?:(?<![a-z0-9])[a-z][a-z0-9+]{{1,30}}:\\?/\\?/|(?:https?|ftp|wss?):[/\\]*+
        |(?<![a-z0-9])(?:mailto|javascript|vbscript|tel|sms):|(?<![a-z0-9])data:(?=\w++/)
        |(?<![\w/:.])(?://|\\\\)(?={_LABEL}++{_DOT}\w)){_REST}+)
    | (?<!{_LABEL})(?P<host>{_LABEL}++(?:{_DOT}{_LABEL}++)+)
"""
_MARK = re.compile(r"[:/\\%&.\u3002\uff0e\uff61\u2024](?<!\.(?= ))")
_PATH = re.compile(rf"(?::\d{{1,5}}+)?(?:\.?(?:/|[?#](?=\w)){_REST}*)?")
_PORT_OR_PATH = re.compile(r":\d|\.?(?:/{1,9}[^\s/.]|[?#]\w)")
_FOLDER = re.compile(r"[\w.~][/\\]\Z")
_LEADING_LETTERS = re.compile(r"[a-z]*+")
_HOST = re.compile(r"(?:[^./\\?:@]++\.)+([^\W\d_]{2,}+|xn--[-\w]++)(?::\d++)?|(?:\d++\.){3}[\d:]++")
_AUTHORITY = re.compile(r"((?:[A-Za-z][-+.\w]*+://)?)((?:[^/\\?#@]*+@)*)([^/\\?#]*+)")
# Before the path, a backslash ends the host for a browser, but not for most HTTP libraries.
_DISPUTED = re.compile(r"(?:[^/?#\\:]*:[/\s]*+|//)?[^/?#\\]*\\")
_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*:[/\\]|(?:https?|wss?|ftp):", re.IGNORECASE)

_HOSTLESS_SCHEMES = frozenset(("about:", "data:", "file:", "mailto:", "tel:", "urn:"))
_WEB_PORTS = {"http:": "80", "https:": "443", "ws:": "80", "wss:": "443", "ftp:": "21"}
_FILE_ENDINGS = wordset(
    "bak bat bin cfg conf cpp crt css csv dat db dll doc docx env exe gif go gz htm html ics ini "
    "ipynb jar java jpeg jpg js json jsonl key lock log md odt parquet pdf pem php png ppt pptx py "
    "rb rs rtf sh sql sqlite svg tar tgz tmp toml ts tsv tsx txt wav xls xlsx xml yaml yml zip"
)
_RESERVED = frozenset(("example", "test", "invalid", "localhost", "local", "internal", "onion"))
_NOT_FOR_SALE = ("py", "java")  # endings directly under which nobody can register a domain
_WELL_KNOWN_FILES = frozenset(("README.md", "CHANGELOG.md", "CONTRIBUTING.md", "LICENSE.md"))


class FoundUrl(NamedTuple):
    """A URL at `start:end` of a text. A `file_like` one, such as `setup.sh`, may be a file."""

    url: str
    start: int
    end: int
    file_like: bool = False


class Site(NamedTuple):
    """Where a URL leads. `doubt` says why the host is not certain, if it is not."""

    host: str = ""
    port: str = ""
    doubt: str = ""


def site_of(url: str) -> Site:
    """The host that a browser would reach, in lower-case ASCII and with no final dot.

    Text with no scheme is read as an address bar reads it, since many tools do the same.
    """
    url = url.strip()
    parsed = _parse(url)
    if not url or (parsed and not parsed.hostname and parsed.protocol in _HOSTLESS_SCHEMES):
        return Site()
    if not (parsed and parsed.hostname):
        bare = url.startswith("//") or not (url.startswith(("/", "\\", ".")) or _SCHEME.match(url))
        parsed = _parse(f"http://{url}") if bare else None
    port = parsed and (parsed.port or _WEB_PORTS.get(parsed.protocol, ""))
    if parsed and parsed.protocol not in _WEB_PORTS:  # other schemes' hosts are left as written
        parsed = _parse(f"http://{parsed.hostname}")
    if not (parsed and (host := parsed.hostname.removesuffix("."))):
        return Site(doubt="the URL has no host that can be read")
    if _DISPUTED.match(url):
        return Site(host, port, "the URL has a backslash that may hide another host")
    return Site(host, port)


def owned_domain(host: str) -> str:
    """The part of a host that one owner holds. An IP address stays whole."""
    if not host or host.startswith("[") or host.rpartition(".")[2].isdigit():
        return host
    return _suffixes(False).privatesuffix(host) or host


def authority(url: str) -> tuple[str, str, str]:
    """The scheme with its `://`, the user with its `@`, and the host with its port, as written."""
    found = _AUTHORITY.match(url)
    assert found is not None  # every group may be empty
    return found[1], found[2], found[3]


def is_host(name: str, rest: str = "") -> bool:
    """Whether a dotted name, with its port if any, can be a host when `rest` follows it."""
    found = _HOST.fullmatch(name)
    return found is not None and not (
        found[1] and is_file_name(found[1], name[found.end(1) :] + rest)
    )


def is_file_name(name: str, rest: str = "") -> bool:
    """Whether a dotted name ends as a file's does. `setup.sh` does, but `evil.sh/x` is a URL."""
    ending = name.rpartition(".")[2].lower()
    return ending in _FILE_ENDINGS and not (
        _PORT_OR_PATH.match(rest) and _suffixes(True).is_public(ending)
    )


def links(text: str) -> Iterator[FoundUrl]:
    """Each URL in the text, with or without a scheme, and each target of Markdown or HTML."""
    place, search = 0, _link_pattern().search
    # Without markup a link lies within one word, and has a mark that is far quicker to find.
    plain = "]" not in text and "=" not in text
    while mark := _MARK.search(text, place):
        word = text.rfind(" ", place, mark.start()) if plain else place
        if not (found := search(text, max(place, word))):
            return
        start, place = found.span(found.lastgroup or 0)
        file_like = False
        if found.lastgroup == "host":
            name = Folded(found[0]).text.strip("_-")
            has_path = bool(_PORT_OR_PATH.match(text, place))
            if not _names_a_site(name, found, has_path):
                continue
            file_like = not name.startswith("www.") and is_file_name(name, text[place : place + 12])
            if file_like and _is_only_a_file(name, found):
                continue
            path = _PATH.match(text, place)
            place = path.end() if path else place
        url = _trimmed(text[start:place])
        yield FoundUrl(url, start, start + len(url), file_like)


def is_link(text: str, or_file_like: bool = False) -> bool:
    """Whether the text starts with a link and holds nothing else."""
    first = next(links(text), None) if len(text.split(None, 1)) == 1 else None
    if first is None or text[: first.start].strip():
        return False
    return or_file_like or not first.file_like


def url_spellings(url: str) -> list[str]:
    """The ways that a person may have written the same URL. `http` never passes for `https`."""
    scheme, mark, rest = url.partition("://")
    if not mark:
        forms = [f"https://{url}", f"http://{url}", *_without_scheme(url)]
    elif scheme.lower() in ("http", "https") and "://" not in rest:
        forms = [url, f"http://{rest}", *_without_scheme(rest)]
    else:
        forms = [url]
    return [*forms, *(form[:-1] if form.endswith("/") else f"{form}/" for form in forms)]


def _without_scheme(url: str) -> list[str]:
    """The URL itself, unless a person who wrote it so would mean a word or a file: `a.zip`."""
    host, slash, path = url.partition("/")
    if "." in host:
        site = is_host(host.partition(":")[0], slash + path) and (
            bool(path) or not host.replace(".", "").isdigit()  # more likely a version
        )
    else:
        site = not host.isalpha() or host == "localhost"
    return [url] if site and (host or slash) else []


def _names_a_site(name: str, found: re.Match[str], has_path: bool) -> bool:
    text, (start, end) = found.string, found.span()
    ending = name.rpartition(".")[2]
    if name.startswith("www."):
        return True
    if ending.isdigit():  # without a path or a port, more likely a version
        return has_path and name.count(".") == 3
    # In a script with no spaces, the next word follows at once.
    ending = ending if ending.isascii() else _LEADING_LETTERS.findall(ending)[0] or ending
    unfolded = found[0].rpartition(".")[2]  # folding would turn a Cyrillic ending into Latin
    if ending not in _RESERVED and not any(map(_suffixes(True).is_public, {ending, unfolded})):
        return False
    if has_path:
        return True
    in_address = text[end : end + 1] == "@" or (
        text[start - 1 : start] == "@" and text[max(start - 2, 0) : start - 1].isalnum()
    )
    called = text[end : end + 2] == "()"
    return not in_address and not called


def _is_only_a_file(name: str, found: re.Match[str]) -> bool:
    """Whether a name with a file's ending is part of a path, or no site that anyone could own."""
    labels = name.split(".")
    closed = labels[-1] in _NOT_FOR_SALE and not _suffixes(True).is_public(".".join(labels[-2:]))
    in_path = _FOLDER.search(found.string, max(found.start() - 2, 0), found.start())
    return closed or bool(in_path) or found[0] in _WELL_KNOWN_FILES


def _trimmed(url: str) -> str:
    """The URL without the punctuation of the sentence around it."""
    unopened, end = url.count(")") - url.count("("), len(url)
    while end > 1 and (url[end - 1] in ".,;:!?'`*_]’”" or (url[end - 1] == ")" and unopened > 0)):
        unopened -= url[end - 1] == ")"
        end -= 1
    return url[:end]


def _parse(url: str) -> Any:
    try:
        return _url_type()(url)
    except ValueError:
        return None


@cache
def _url_type() -> Any:
    from ada_url import URL

    return URL


@cache
def _link_pattern() -> re.Pattern[str]:
    return re.compile(_LINK)  # slow, and most policies never need it


@cache
def _suffixes(official: bool) -> Any:
    """The public suffix list: ICANN's part, or else all of it and any unknown ending too."""
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList(accept_unknown=not official, only_icann=official)
