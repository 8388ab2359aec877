"""The annotations that give an ask its terms: `@expires`, `@approvers` and `@role`."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from tidegate.datalog.syntax import Annotation

MAX_APPROVERS = 100  # each review is kept, and listed with the ask
MAX_DAYS = 30  # no longer than a session is kept by default

_UNITS = {
    name: seconds
    for names, seconds in (
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3_600),
        ("d day days", 86_400),
        ("w week weeks", 604_800),
    )
    for name in names.split()
}
_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)\s*+([A-Za-z]++)\s*+")


def seconds_in(text: str) -> float:
    """The length of a time such as `3d` or `1h 30m`. Raises `ValueError`, as the others do."""
    parts = _PART.findall(text)
    # A capital M is as likely to mean months.
    if (
        not parts
        or _PART.sub("", text)
        or any(u == "M" or u.lower() not in _UNITS for _, u in parts)
    ):
        raise ValueError("a time with its unit, such as `90s`, `15m`, `12h` or `3d`")
    seconds = sum(float(number) * _UNITS[unit.lower()] for number, unit in parts)
    if not 1 <= seconds <= MAX_DAYS * _UNITS["d"]:
        raise ValueError(f"a time from 1 second to {MAX_DAYS} days")
    return seconds


def _count(text: str) -> int:
    if not (re.fullmatch("[0-9]{1,9}", text) and 1 <= int(text) <= MAX_APPROVERS):
        raise ValueError(f"a whole number from 1 to {MAX_APPROVERS}")
    return int(text)


def _role(text: str) -> str:
    if not (found := re.fullmatch(r"""(["']?)([^\s,"'=\ud800-\udfff]{1,128})\1""", text)):
        raise ValueError("the name of one role, and for a second role a second rule")
    return found[2]


TERMS: dict[str, Callable[[str], Any]] = {"expires": seconds_in, "approvers": _count, "role": _role}


def terms_of(written: Iterable[Annotation]) -> dict[str, Any]:
    """The value of each term that is well formed. The host refuses a policy for the others."""
    found = {}
    for item in written:
        if item.name in TERMS:
            with suppress(ValueError):
                found[item.name] = TERMS[item.name](item.text)
    return found
