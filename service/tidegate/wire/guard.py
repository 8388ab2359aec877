"""The guard's contracts and observations as they are sent and stored."""

from tidegate.wire.base import Strict


class GuardSettings(Strict, frozen=True):
    """The tools' contracts, and what the application allows beyond the task."""


class Observation(Strict, frozen=True):
    """What the guard needs to know about a recorded message, beyond its text."""
