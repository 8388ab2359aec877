"""The time on a worker, which is the NATS server's. No worker reads its own host's date.

One worker with a wrong date would otherwise reopen a rate limit, stamp a session with a time that
the others cannot follow, or erase sessions that are new.
"""

from time import monotonic

from tidegate.errors import Unavailable


class ServerClock:
    """Counts on from the server's readings with the monotonic clock, which never steps.

    A reading can set it back, as when a node with a slower clock takes over. So whatever needs
    times in order, as a session does, takes the later of `now` and the last time that it stored.
    """

    def __init__(self) -> None:
        self._offset: float | None = None

    def now(self) -> float:
        """Unix seconds."""
        if self._offset is None:
            raise Unavailable("the server has not told the time yet")
        return monotonic() + self._offset

    def correct(self, reading: float, asked: float, answered: float) -> None:
        """Take in the server's time at some moment between two monotonic ones.

        The clock moves only as far as the reading proves it wrong, so a slow answer does no harm.
        """
        least, most = reading - answered, reading - asked
        self._offset = least if self._offset is None else min(max(self._offset, least), most)
