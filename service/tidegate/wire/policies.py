"""A policy as it is sent and stored."""

from hashlib import sha256

import msgspec

from tidegate.wire.base import Fact, Strict


class PolicySource(Strict, frozen=True):
    """Datalog text, with the text of every file that it includes, by the path it is included as."""

    text: str
    name: str = "policy.dl"
    includes: dict[str, str] = msgspec.field(default_factory=dict)


def revision_of(source: PolicySource, metadata: tuple[Fact, ...]) -> str:
    """Name a policy by its content, so that a decision can say exactly what made it."""
    return sha256(msgspec.json.encode((source, metadata), order="deterministic")).hexdigest()[:24]
