"""Decodes the stretches of a text that are in base64 or hex, or spaced out or grouped."""

import binascii
import re
from collections.abc import Iterator
from itertools import filterfalse
from typing import NamedTuple

MAX_LAYERS = 3  # of one encoding inside another; each is shorter, so the work stays linear

_BASE64 = re.compile(
    r"[\w+/-]{7,}+(?:(?=[\r\n\\])(?<=[\w+/-]{60})(?:\r?\n|(?:\\r)?\\n)[\w+/-]++)*={0,2}", re.ASCII
)
_LINE_BREAK = re.compile(r"\s|\\[rn]")
_PIECE = re.compile(r"[A-Za-z0-9+]{7,}+")
_HEX = re.compile(r"[0-9a-fA-F]{10,}+")
_SPACED_HEX = re.compile(r"(?:(?:0x)?[0-9a-fA-F]{2}[ :,-]{1,2}+){4,}(?:(?:0x)?[0-9a-fA-F]{2})?")
_GROUPED = re.compile(r"\d(?<![-\d]\d)(?!\d{3}-\d\d-\d\d(?!\d))\d*+(?:[ -]\d++)+", re.ASCII)
_THOUSANDS = re.compile(r"\d(?<![\d,.]\d)\d{0,2}+(?:,\d{3})+(?:\.\d++)?(?!\d)", re.ASCII)
_SPACED_OUT = re.compile(r"(?<!\S)\S(?: \S(?!\S)){6,}")
_SPOKEN = re.compile(r" ?[\[({](?:at|dot)[\])}] ?", re.IGNORECASE)
_SPOKEN_ADDRESS = re.compile(rf"(?<![-\w.])[-\w.]++(?:{_SPOKEN.pattern}[-\w.]++)+", re.IGNORECASE)
_BRACKETED = re.compile(r"[\[({][aAdD]").search
_READABLE = re.compile(r"[^\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufffd]{5,}+")
_URL_SAFE = bytes.maketrans(b"-_", b"+/")
# Tables for quick tests that rule most text out before the patterns above are run.
_ONLY_BASE64 = bytes(byte if re.match(rb"[\w+/-]", bytes([byte])) else 32 for byte in range(256))
_HEX_AS_ZERO = bytes.maketrans(b"123456789abcdefABCDEF", b"0" * 21)
_HEX_AND_GAPS = _HEX_AS_ZERO.translate(bytes.maketrans(b":,-", b"   "))
_ALL_AS_X = b"x" * 32 + b" " + b"x" * 223
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789-", b"000000000 ")

MIN_GROUPED_DIGITS = 8  # a phone, card or account number, and not two small numbers side by side


class Decoded(NamedTuple):
    """`text` is what `start:end` of the original decodes to."""

    text: str
    start: int
    end: int


def decodings(text: str, *, thorough: bool = False, layers: int = MAX_LAYERS) -> Iterator[Decoded]:
    """What the encoded stretches of `text` say.

    `thorough` also reads an encoding that is glued to other letters or spaced out. That suits a
    value under check, and costs too much for every recorded message.
    """
    for found in _one_layer(text, thorough):
        yield found
        if layers > 1:
            for inner in decodings(found.text, layers=layers - 1):
                yield Decoded(inner.text, found.start, found.end)


def _one_layer(text: str, thorough: bool) -> Iterator[Decoded]:
    data = text.encode("ascii", "replace")
    for found in _BASE64.finditer(text) if _may_be_encoded(data) else ():
        run = found[0]
        if run.isalpha() and run[1:].islower():
            continue
        for plain in _from_run(_LINE_BREAK.sub("", run) if len(run) > 60 else run, thorough):
            yield Decoded(plain, *found.span())
    digit_shape = data.translate(_DIGITS_AS_ZERO)
    for found in _GROUPED.finditer(text) if b"0 0" in digit_shape else ():
        digits = found[0].replace(" ", "").replace("-", "")
        if len(digits) >= MIN_GROUPED_DIGITS:
            yield Decoded(digits, *found.span())
    for found in _THOUSANDS.finditer(text) if b"0,000" in digit_shape else ():
        yield Decoded(found[0].replace(",", ""), *found.span())
    if thorough:
        yield from _spread_out(text, data)


def _may_be_encoded(data: bytes) -> bool:
    """Whether it has ten hex digits, or a long run with a capital that is no ordinary word."""
    for run in filterfalse(bytes.islower, data.translate(_ONLY_BASE64).split()):
        if len(run) >= 7 and not (run.isdigit() or (run.isalpha() and run[1:].islower())):
            return True
    return b"0000000000" in data.translate(_HEX_AS_ZERO)


def _spread_out(text: str, as_ascii: bytes) -> Iterator[Decoded]:
    has_pairs = as_ascii.translate(_HEX_AND_GAPS).count(b"00 ") >= 4
    for found in _SPACED_HEX.finditer(text) if has_pairs else ():
        data = bytes.fromhex(re.sub("0x|[ :,-]", "", found[0]))
        yield from (Decoded(plain, *found.span()) for plain in _readable(data, True))
    for found in (
        _SPACED_OUT.finditer(text) if b"x x x x x" in as_ascii.translate(_ALL_AS_X) else ()
    ):
        yield Decoded(found[0][::2], *found.span())
    for found in _SPOKEN_ADDRESS.finditer(text) if _BRACKETED(text) else ():
        yield Decoded(
            _SPOKEN.sub(lambda word: "@" if "a" in word[0].lower() else ".", found[0]),
            *found.span(),
        )


def _from_run(run: str, thorough: bool) -> Iterator[str]:
    for digits in _HEX.findall(run):
        for skip in range(2 if thorough else 1):
            even = digits[skip : len(digits) - (len(digits) - skip) % 2]
            yield from _readable(bytes.fromhex(even), thorough)
    if run.islower() or run.isdigit():  # base64 of text all but always holds a capital
        return
    run = run.rstrip("=")
    for skip in range(4 if thorough else 1):
        yield from _readable(_from_base64(run[skip:]), thorough)
    for piece in _PIECE.findall(run):  # a segment of a URL, say
        if piece != run:
            yield from _readable(_from_base64(piece), False)


def _from_base64(run: str) -> bytes:
    whole = run[:-1] if len(run) % 4 == 1 else run
    return binascii.a2b_base64(whole.encode().translate(_URL_SAFE) + b"==")


def _readable(data: bytes, in_part: bool) -> list[str]:
    text = data.decode(errors="replace")
    if in_part:
        return _READABLE.findall(text)
    return [text] if _READABLE.fullmatch(text) else []
