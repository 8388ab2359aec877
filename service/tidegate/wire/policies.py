"""A policy as it is sent and stored."""

import re
from functools import lru_cache
from hashlib import sha256
from typing import Literal

import msgspec

from tidegate.wire.base import Fact, Strict

# A worker that knows only 1 would take an ask's terms for comments, and a data set for empty.
# It refuses a field that it does not know, so a request says 2 if its policy has either.
Language = Literal[1, 2]

_OF_LANGUAGE_2 = re.compile(r"@(?:approvers|expires|role)\b|\(\s*data\s*=")


class PolicySource(Strict, frozen=True):
    """Datalog text, with the text of every file that it includes, by the path it is included as."""

    text: str
    name: str = "policy.dl"
    includes: dict[str, str] = msgspec.field(default_factory=dict)


def revision_of(source: PolicySource, metadata: tuple[Fact, ...]) -> str:
    """Name a policy by its content, so that a decision can say exactly what made it."""
    return sha256(msgspec.json.encode((source, metadata), order="deterministic")).hexdigest()[:24]


def language_of(source: PolicySource | None) -> Language:
    texts = (source.text, *source.includes.values()) if source else ()
    return 2 if any(map(_is_of_language_2, texts)) else 1


@lru_cache(maxsize=64)  # or opening a session would take longer with a longer policy
def _is_of_language_2(text: str) -> bool:
    return _OF_LANGUAGE_2.search(text) is not None
