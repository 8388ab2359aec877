"""Finds mail addresses in text, and says where one delivers."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from tidegate.text.memo import memoized
from tidegate.text.urls import site_of

MAX_REMARK_WORDS = 2  # with so few other words, a text is an address and not a sentence about one

_ADDRESS = re.compile(
    r"""(?:[^\s@<>,;:"()\[\]\\]++(?:[,:]\d[^\s@<>,;:"()\[\]\\]*+)*|"[^"\s]++")
        @(?:[^\s<>,;:"()\[\]\\/]++(?:[,:]\d[^\s<>,;:"()\[\]\\/]*+)*|\[[\w:.]++\])""",
    re.VERBOSE,
)
# As in `van Dyke, Jo <jo@x.co>`. A small first letter, a digit or a dot would suggest an account.
_SURNAME = r"(?:[a-z]{2,3}[ ]){0,2}(?![a-z])[^\W\d_]++(?:[-'\u2019 ][^\W\d_]++){0,3}"
_MAILBOX = re.compile(
    rf"""\s*+(?:(?P<name>"[^"@<>\r\n]*+"|(?:{_SURNAME},[ ](?=[^\W\d_]))??[^"@<>,;\r\n]*+)
        [ ]*+<(?P<enclosed>[^\s<>]++)>
        |(?P<bare>[^\s,;]++)(?:[ ]\((?P<comment>[^@()\r\n]*+)\))?)""",
    re.VERBOSE,
)
_SEPARATOR = re.compile(r" *+[,;] *+| ++|\Z")
_LOCAL = r"""[^\s@<>,;:"()\[\]\\=?&|*`]"""
# The first branch passes over URLs, in which an address is a user name or a parameter.
# A `/` straight after a domain is kept, so that a path such as `pkg@v1/x` is no address.
_IN_TEXT = re.compile(
    rf"""://\S*+|((?:(?<!{_LOCAL}){_LOCAL}++|"[^"\s]{{1,64}}+")
        @(?:[^\s<>,;:"()\[\]\\?&|*`/]++(?:(?<=\w)/)?|\[[\w:.]++\]))""",
    re.VERBOSE,
)
# In any other address, a `%`, a `!`, quotes or a second `@` could route the mail elsewhere.
_PLAIN = re.compile(r"([-\w.+'=&#]++)@([-\w.]{1,255}+)")


class Mailbox(NamedTuple):
    address: str
    name: str = ""


def is_address(text: str) -> bool:
    return "@" in text and _ADDRESS.fullmatch(text) is not None


def mailboxes(text: str) -> list[Mailbox]:
    """The addresses in text that is nothing but a list of them, such as `Al <a@x.co>, b@x.co`."""
    if "@" not in text:
        return []
    text, place, found = text.strip(" "), 0, []
    while place < len(text):
        item = _MAILBOX.match(text, place)
        gap = item and _SEPARATOR.match(text, item.end())
        if not (item and gap and is_address(address := item["enclosed"] or item["bare"])):
            return []
        found.append(Mailbox(address, (item["name"] or item["comment"] or "").strip('" ')))
        place = gap.end()
    return found


def addresses(text: str) -> list[str]:
    """Every address in any text, less the punctuation around it."""
    found = (each.strip(".!'‘’“”{}").removesuffix("'s") for each in _IN_TEXT.findall(text))
    return list(filter(is_address, found))


def addressees(text: str, *, prose: bool, header: bool) -> list[str]:
    """The addresses that an argument would send to, judging by its shape.

    That is none in `prose`, unless it is a mail's `header`, where a new line can add a `Bcc:`.
    """
    if text[:7].lower() == "mailto:" and not prose:
        return addresses(unquote(text))
    if header and ("\n" in text or "\r" in text):
        return addresses(text)
    if prose or "@" not in text:
        return []
    if listed := listed_addresses(text):
        return listed
    terse = len(text.split(None, MAX_REMARK_WORDS + 1)) <= MAX_REMARK_WORDS + 1
    others = sum("@" not in word for word in re.findall(r"[^\s,;]+", text))
    return addresses(text) if terse or others <= MAX_REMARK_WORDS else []


def listed_addresses(text: str) -> list[str]:
    """As `mailboxes`, where a list may also go on over several lines."""
    if _PLAIN.fullmatch(text):
        return [text]
    lines = [mailboxes(line.strip()) for line in text.split("\n") if line.strip()]
    return [box.address for line in lines for box in line] if all(lines) else []


def plain_address(text: str) -> str:
    """The text's one address, in lower case and with its domain in ASCII, or "" if in doubt."""
    plain = _PLAIN.fullmatch(text.removeprefix("mailto:"))
    if not plain and len(boxes := mailboxes(text)) == 1:
        plain = _PLAIN.fullmatch(boxes[0].address)
    if not plain or not (domain := _ascii_domain(plain[2])):
        return ""
    return f"{plain[1].encode().lower().decode()}@{domain}"  # as bytes, so that only ASCII changes


@memoized
def _ascii_domain(domain: str) -> str:
    return site_of(domain).host
