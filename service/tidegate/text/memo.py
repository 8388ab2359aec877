"""Remembers what a function says of short texts, such as names and tokens, which recur."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

# Callers choose the texts, so `lru_cache` would let them pin thousands of 4 MB ones.
MAX_KEY_CHARS = 120
MAX_KEYS = 4_096

F = TypeVar("F", bound=Callable[..., Any])


class _Memo(dict[Any, Any]):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def __missing__(self, key: str | tuple[str, ...]) -> Any:
        value = self._function(key)
        if (len(key) if isinstance(key, str) else len(key) + sum(map(len, key))) <= MAX_KEY_CHARS:
            if len(self) >= MAX_KEYS:
                self.clear()
            self[key] = value
        return value


def memoized(function: F) -> F:
    """For a pure function of texts, or of one tuple of texts. Nobody may change its result."""
    if function.__code__.co_argcount == 1:
        return cast(F, _Memo(function).__getitem__)
    memo = _Memo(lambda texts: function(*texts))
    return cast(F, lambda *texts: memo[texts])
