"""Flow labels as they are sent and stored."""

from tidegate.wire.base import Strict, Tolerant


class MessageLabel(Strict, frozen=True):
    """Where a recorded message came from, and who may see it."""


class Sinks(Strict, frozen=True):
    """What a call requires of the data behind its choice of tool and each of its arguments."""


class FlowDetail(Tolerant, frozen=True):
    """The labels behind one reason."""
