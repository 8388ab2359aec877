"""Passes the origins that a tool records while it runs on to the record of its result.

A tool that reads a store cannot reach that record, which an integration or the boundary makes. With
only the tool's own label, it would vouch for the very text that the origins were stored to mark.
"""

from tidegate import forking

_lock = forking.new_lock()


class RunningTools:
    """Of one session. Tools run in any task or thread, so parallel ones share their origins."""

    __slots__ = ("_clock", "_origins", "_running")

    def __init__(self) -> None:
        self._clock = 0
        self._origins: dict[str, int] = {}  # each with when it was last recorded, in that order
        self._running: dict[str, tuple[int, int]] = {}  # by tool: how many calls, and since when

    def allowed(self, tool: str) -> None:
        with _lock:
            calls, since = self._running.get(tool, (0, 0))
            self._running[tool] = calls + 1, since if calls else self._clock

    def recorded(self, origins: tuple[str, ...]) -> None:
        with _lock:
            self._clock += 1
            for origin in origins:
                self._origins.pop(origin, None)
                self._origins[origin] = self._clock

    def returned(self, tool: str, ended: bool) -> list[str]:
        """The origins that were recorded since the tool's oldest call that may still be running."""
        with _lock:
            calls, since = self._running.get(tool, (0, self._clock))
            if calls and ended:
                self._running[tool] = calls - 1, since
            found = []
            for origin, when in reversed(self._origins.items()):
                if when <= since:
                    break
                found.append(origin)
            return found
