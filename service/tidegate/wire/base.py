"""What the wire types share."""

from typing import Annotated

from msgspec import Meta, Struct

ID_PATTERN = r"^[A-Za-z0-9_-]{1,64}\Z"  # Python's `$` would let a final newline through

Id = Annotated[
    str,
    Meta(
        pattern=ID_PATTERN,
        description="Made by the client, unique in its session. A repeat gets the first answer.",
    ),
]
Fact = tuple[str, str, str]


class Strict(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """Part of a request. A misspelt field could drop a protection, so it is an error."""


class Tolerant(Struct, frozen=True, omit_defaults=True, gc=False):
    """Part of a reply. Unknown fields are skipped, so that workers can be upgraded first."""
