"""What lies behind a message, without any of its text, and the origin string that stores that."""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from functools import reduce
from zlib import crc32

import msgspec
from msgspec import Struct

from tidegate.errors import InvalidRequest

VERSION = 1  # users store origins for years, so every version that was released must stay readable
MAX_TOOLS = 256  # results and errors together; each becomes a message of the session that inherits
MAX_SOURCES = 64  # past this the source is "any", which no narrower sink accepts
MAX_ORIGIN_CHARS = 32_768
MAX_ORIGINS = 256  # of one record

EVERYONE = frozenset("*")  # as a label says it

_NONE: frozenset[str] = frozenset()
_as_origin = re.compile(r"tg([0-9]{1,4})\.([A-Za-z0-9_-]+)").fullmatch


class Lineage(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The tools whose `results` and `errors` are behind a message, and their joint label.

    `outside` says that some of that could carry an instruction, and `unattributed` that some was
    an `UnattributedInput`. The default is that of a message with nothing behind it.
    """

    results: frozenset[str] = _NONE
    errors: frozenset[str] = _NONE
    outside: bool = False
    unattributed: bool = False
    source: frozenset[str] = _NONE
    visibility: frozenset[str] = EVERYONE

    @property
    def tools(self) -> int:
        return len(self.results) + len(self.errors)

    def __or__(self, other: "Lineage") -> "Lineage":
        """Both together. It is `self` if the other adds nothing, so that equal ones are shared."""
        if other is self or other is CLEAN:
            return self
        if self is CLEAN:
            return other
        source = self.source | other.source
        full = self.tools > MAX_TOOLS  # it can be no origin now, so it need not grow
        both = Lineage(
            self.results if full else self.results | other.results,
            self.errors if full else self.errors | other.errors,
            self.outside or other.outside,
            self.unattributed or other.unattributed,
            EVERYONE if "*" in source or len(source) > MAX_SOURCES else source,
            _seen_by_both(self.visibility, other.visibility),
        )
        return self if both == self else other if both == other else both


CLEAN = Lineage()


def _seen_by_both(first: frozenset[str], second: frozenset[str]) -> frozenset[str]:
    return second if "*" in first else first if "*" in second else first & second


def write_origin(lineage: Lineage) -> str:
    """`tg1.`, then the base64url of its JSON and that JSON's CRC-32."""
    _limit_tools(lineage)
    data = msgspec.json.encode(lineage, order="deterministic")
    origin = f"tg{VERSION}.{urlsafe_b64encode(data + _checksum(data)).decode().rstrip('=')}"
    if len(origin) > MAX_ORIGIN_CHARS:
        raise InvalidRequest(f"this origin would be over {MAX_ORIGIN_CHARS:,} characters long")
    return origin


def read_origins(origins: Sequence[str]) -> Lineage:
    """All that one record inherits."""
    if len(origins) > MAX_ORIGINS:
        raise InvalidRequest(f"a record takes at most {MAX_ORIGINS} origins")
    lineage = reduce(Lineage.__or__, map(_read, dict.fromkeys(origins)), CLEAN)
    _limit_tools(lineage)
    return lineage


def _read(origin: str) -> Lineage:
    if len(origin) > MAX_ORIGIN_CHARS:
        raise InvalidRequest(f"an origin is at most {MAX_ORIGIN_CHARS:,} characters long")
    parts = _as_origin(origin.strip())  # a column of fixed width pads it
    if parts is None:
        raise InvalidRequest("an origin cannot be read: it is not a string that `origin` gave")
    if int(parts[1]) != VERSION:
        raise InvalidRequest(f"an origin is of version {parts[1]}, and this reads only {VERSION}")
    try:
        whole = urlsafe_b64decode(parts[2] + "==")
        if _checksum(whole[:-4]) == whole[-4:]:
            return msgspec.json.decode(whole[:-4], type=Lineage)
    except (ValueError, RecursionError):
        pass
    raise InvalidRequest("an origin cannot be read: it was cut short or changed in its store")


def _checksum(data: bytes) -> bytes:
    """Finds damage. It is no signature, since an origin can only tighten a verdict."""
    return crc32(data).to_bytes(4, "big")


def _limit_tools(lineage: Lineage) -> None:
    if lineage.tools > MAX_TOOLS:
        raise InvalidRequest(f"a message's origins list at most {MAX_TOOLS} tools in all")
