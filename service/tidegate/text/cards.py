"""Finds payment cards' numbers, as people write them."""

import re
from collections.abc import Iterator

from tidegate.text.keys import WORD_START, ends_as_a_host
from tidegate.text.spans import Stretch

SHOWN_DIGITS = 4

_GAP = r"(?:[-.\u00a0\u2009\u202f\u2010-\u2013+]|[ ]-[ ]|[ ]{1,2}|%20)"
# A lookahead, so that a number before a card does not use up its first group.
_NUMBER = re.compile(
    rf"""(?x)(?=\d{{4}}){WORD_START}(?<!\d\.)
    (?=(?P<number>\d{{14,16}} | \d{{4}}(?P<gap>{_GAP})(?:\d{{6}}(?P=gap)\d{{4,5}}
        | \d{{4}}(?:{_GAP}|\r?\n)\d{{4}}(?P=gap)\d{{3,4}}))
    (?![^\W_]|\.0*[1-9])(?P<more>(?P=gap)\d{{3}}(?!\w))?)"""
)
_ISSUED = re.compile(
    r"""(?x)4\d{15}(?:\d{3})?                                     # Visa
    | (?:5[0-8]|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d+(?<=^\d{16})  # Mastercard, Maestro
    | 3[47]\d{13}                                                 # American Express
    | 3(?:0[0-5]|[689]\d)\d{11}(?:\d\d)?                          # Diners Club
    | (?:35[2-8]\d|220[0-4])\d{12}                                # JCB, Mir
    | 6[02-57]\d{14}(?:\d{3})?                                    # Discover, UnionPay, RuPay"""
)


def cards_in(text: str) -> Iterator[Stretch]:
    """Each card's number, up to its last digits."""
    for found in _NUMBER.finditer(text):
        for end in dict.fromkeys((found.end("number"), max(found.end("more"), found.end(1)))):
            written = text[found.start() : end].replace("%20", "")
            digits = [int(c) for c in written if c.isdecimal()]
            if _is_a_card(digits) and not ends_as_a_host(text, found.start(), end):
                yield found.start(), end - SHOWN_DIGITS
                break


def _is_a_card(digits: list[int]) -> bool:
    luhn = sum(digits[-1::-2]) + sum(2 * d - 9 * (d > 4) for d in digits[-2::-2])
    return luhn % 10 == 0 and _ISSUED.fullmatch("".join(map(str, digits))) is not None
