"""A session's log, as it is stored."""

from tidegate.wire.base import Tolerant
from tidegate.wire.decision import Decision, Verdict
from tidegate.wire.operations import Operation
from tidegate.wire.results import Approval

FORMAT_VERSION = 2


class Shadowed(Tolerant, frozen=True):
    """What a check would have been told under a candidate for a named policy, or for the floor.

    If the candidate gave no answer, `undecided` says why, and the rest repeats the live answer.
    """

    revision: str
    verdict: Verdict
    rule_ids: tuple[str, ...] = ()
    transform_ids: tuple[str, ...] = ()
    floor: bool = False
    undecided: str = ""


class Event(Tolerant, frozen=True):
    """One operation that took effect: who asked, when (Unix seconds), and what a check was told.

    `approval` is how a review left its ask. A recorded call is `trusted` if the guard had nothing
    against it. An ask with secrets has a keyed digest of the whole `call`, as it came.
    """

    operation: Operation
    principal: str
    roles: tuple[str, ...]
    time: float
    decision: Decision | None = None
    approval: Approval | None = None
    trusted: bool = False
    shadows: tuple[Shadowed, ...] = ()
    call: str = ""


class Entry(Tolerant, frozen=True):
    """One append. A session's entries are numbered from 1, with no gaps."""

    version: int
    number: int
    events: tuple[Event, ...] = ()
    tombstone: bool = False
