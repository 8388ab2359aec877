"""Flow labels: may the data behind each argument flow into this tool?"""

from tidegate.engine.history import Findings, Query
from tidegate.provenance.graph import Graph, Message
from tidegate.provenance.index import TextIndex
from tidegate.wire.labels import Sinks
from tidegate.wire.operations import Record


class Flows:
    """Made at a session's first label or sink. Earlier messages have no label."""

    def __init__(self, graph: Graph, index: TextIndex) -> None:
        raise NotImplementedError

    def record(self, message: Message, operation: Record) -> None:
        """Take in a message that the graph and the index already hold. Never refuses."""
        raise NotImplementedError

    def inspect(self, query: Query, sinks: Sinks) -> Findings:
        raise NotImplementedError
