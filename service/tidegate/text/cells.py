"""The cells of a data set: how they are tidied and read, and which could be mistaken for another.

A row of a deny-list that never matches is a wrong allow, and nothing else would show it.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import lru_cache

SAMPLE_CELLS = 100  # from which the kind of a column is told
MAX_HOST_CHARS = 253

# White space, and the invisible marks that copying and joining files leave at a value's ends.
PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\u200b\u200e\u200f\u2060\ufeff"

_HOST = r"(?:[\w-]{1,63}\.){1,16}(?:[^\W\d_]{2,63}|xn--[\w-]{1,59})"
_MAIL = re.compile(rf"[\w.!#$%&*+=?^{{}}~'-]{{1,64}}@{_HOST}")
_HOST_OR_IP = re.compile(rf"(?:{_HOST}|\d{{1,3}}(?:\.\d{{1,3}}){{3}})(?=\s|\Z)")
_AROUND_MAIL = re.compile(r'[\s<>,;:"]')
_SITE = re.compile(r"(?i:https?)://([^/]+)/?")
_WHOLE = re.compile(r"([+-]?[0-9]{1,100})(?:\.00?)?")  # `1.000` may be a thousand
_DECIMAL = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")

# Each is searched for in cells that have a NUL before and after them.
_SPREADSHEET = re.compile(r'\0(?:[0-9](?:[.,][0-9]+)?E\+[0-9]+|="[^\0]*"|#[A-Z/0]{3,6}[!?]|#N/A)\0')
_BESIDE_MAIL = re.compile(r"""[\s<>,;"]|\0(?:'|(?i:mailto:))""")
_BESIDE_HOST = re.compile(rf"://|[,;]|\[\.\]|\0(?:{_HOST}|[0-9.]{{7,15}})\s")
_PATTERNS = {
    _BESIDE_MAIL: re.compile(r"\0(?:\*|@[\w-]+\.)|\*@|@\*"),
    _BESIDE_HOST: re.compile(rf"\*|\0\.|\0(?:{_HOST}|[0-9.]{{7,15}})[:/]"),
}

Flaw = tuple[re.Pattern[str], str]


def plain_case(value: str) -> str:
    """A mail address in lower case, as the engine gives one. Any other text is left alone."""
    if "@" in value and not value.islower() and value.isascii() and _MAIL.fullmatch(value):
        return value.lower()
    return value


def likeness(value: str) -> str:
    """The same text for values that differ only in case, spaces or the way letters are encoded.

    A site's URL is also like its host.
    """
    if "/" in value and (site := _SITE.fullmatch(value)):
        value = site[1]
    return "".join(value.lower().split()).rstrip(".") if value.isascii() else _likeness(value)


@lru_cache(maxsize=256)
def _likeness(value: str) -> str:
    text = "".join(unicodedata.normalize("NFKC", value).lower().split())
    if not text.isprintable():
        text = "".join(char for char in text if unicodedata.category(char) != "Cf")
    local, at, host = text.rstrip(".").rpartition("@")
    if "." in host and len(host) <= MAX_HOST_CHARS:  # the engine gives hosts in their ASCII form
        host = ".".join(
            label if label.isascii() else f"xn--{label.encode('punycode').decode()}"
            for label in host.split(".")
        )
    return local + at + host


def addresses_inside(value: str) -> list[str]:
    """The bare mail addresses of a text that is not one, but that a mail tool would send to."""
    if "@" not in value or not _AROUND_MAIL.search(value):
        return []
    from tidegate.text import mail  # slow to load, and every engine in process loads this module

    found = mail.addressees(value.replace('"', ""), prose=False, header=False)
    return [address for address in map(mail.plain_address, found) if address]


def column_name(heading: str) -> str:
    """A heading as a policy would declare it: `E-Mail Address` is `e_mail_address`."""
    return re.sub(r"[\W_]+", "_", heading).strip("_").lower()


def _whole_number(cell: str) -> int:
    if not (found := _WHOLE.fullmatch(cell)):
        raise ValueError("is not a whole number, such as 1200")
    return int(found[1])


def _decimal_number(cell: str) -> float:
    if not _DECIMAL.fullmatch(cell) or not math.isfinite(value := float(cell)):
        raise ValueError("is not a number, such as 1200.5")
    return value


READERS: dict[str, Callable[[str], object]] = {
    "symbol": str,
    "number": _whole_number,
    "float": _decimal_number,
}


def key_flaws(cells: Sequence[str]) -> list[Flaw]:
    """What would spoil a value of the column that starts with these cells, as one to look up."""
    sample = cells[:SAMPLE_CELLS]
    flaws = [
        (re.compile("\0\0"), "is empty, and so would match a missing value"),
        (re.compile("[\t\n\r]"), "holds a tab or a line break"),
        (_SPREADSHEET, "was changed by a spreadsheet: format the column as text, and save again"),
    ]
    if 2 * sum("/" not in cell and bool(_MAIL.search(cell)) for cell in sample) >= len(sample):
        flaws.append((_BESIDE_MAIL, "is not a bare mail address"))
    elif 2 * sum(map(_is_host, sample)) > len(sample):
        flaws.append((_BESIDE_HOST, "is not a bare host"))
    return flaws


def _is_host(cell: str) -> bool:
    from tidegate.text import urls

    found = _HOST_OR_IP.match(cell)
    return found is not None and not urls.is_file_name(found[0])


def first_flawed(cells: Sequence[str], flaws: list[Flaw]) -> tuple[int, str] | None:
    """The place of a cell that has one of the flaws, and what is wrong with it."""
    text = "\0" + "\0".join(cells) + "\0"
    for pattern, why in flaws if cells else ():
        if found := pattern.search(text):
            return text.count("\0", 0, found.start() + 1) - 1, why
    return None


def first_pattern(cells: Sequence[str], flaws: list[Flaw]) -> tuple[int, str] | None:
    """The same for a cell that stands for many addresses or hosts, or for a part of one host."""
    why = "is a pattern, and this policy looks up only whole addresses or hosts"
    return first_flawed(cells, [(_PATTERNS[kind], why) for kind, _ in flaws if kind in _PATTERNS])


def first_domain(cells: Sequence[str], flaws: list[Flaw]) -> tuple[int, str] | None:
    """The same for a bare domain among mail addresses. A user's name, like `jo.smith`, is none."""
    from tidegate.text import urls

    for place, cell in enumerate(cells) if _BESIDE_MAIL in dict(flaws) else ():
        if "@" not in cell and urls.is_link(cell.lower().strip("."), or_file_like=True):
            return place, "is a domain among mail addresses, and this policy looks up no domains"
    return None
