"""Which messages a value, or a stretch of it, came from."""

from tidegate.provenance.graph import Graph


class TextIndex:
    def __init__(self, graph: Graph) -> None:
        raise NotImplementedError

    def catch_up(self) -> None:
        """Index the messages that the graph has gained since the last call."""
        raise NotImplementedError
