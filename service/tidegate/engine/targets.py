"""The guard: did the user or a typed field name this target, or only injected text?"""

from tidegate.engine.history import Findings, Query
from tidegate.provenance.graph import Graph, Message
from tidegate.provenance.index import TextIndex
from tidegate.wire.guard import GuardSettings
from tidegate.wire.operations import Check, Record


class Targets:
    """Made at a session's first `Protect`. The graph may hold earlier messages."""

    def __init__(self, graph: Graph, index: TextIndex) -> None:
        raise NotImplementedError

    def protect(self, settings: GuardSettings) -> None:
        """Take in a guard's settings, or raise `InvalidRequest` having changed nothing."""
        raise NotImplementedError

    def record(self, message: Message, operation: Record) -> None:
        """Take in a message that the graph and the index already hold. Never refuses."""
        raise NotImplementedError

    def allowed(self, check: Check) -> None:
        """Note that a check was allowed, on a reload as well."""
        raise NotImplementedError

    def inspect(self, query: Query) -> Findings:
        """Judge an action. It changes nothing, since a reload does not call it."""
        raise NotImplementedError
