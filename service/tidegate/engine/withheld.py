"""What a policy is given for a recorded text of which a part is only a digest.

A rule that took the digest for the value could allow what it was written to stop. So any use of
such a text fails the rule, which denies, except reading a field of its JSON that is not sealed.
"""

from typing import Any, NoReturn

from tidegate.datalog.runtime.execution import Fault
from tidegate.wire.actions import SEAL


class Withheld:
    """It is no `str`, so an operation that is not listed here raises as well."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text

    def fail(self, *_: object) -> NoReturn:
        raise Fault("it reads an earlier secret, of which only a digest is kept")

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __contains__ = __getitem__ = fail
    __hash__ = __len__ = __str__ = __repr__ = __format__ = __add__ = __radd__ = __getattr__ = fail


def as_stored(text: str | Withheld) -> str:
    """For a rule whose author has judged that the digests cannot matter to it."""
    return text.text if isinstance(text, Withheld) else text


def withheld(data: Any) -> Any:
    """A text, or parsed JSON, with each string that holds a seal out of reach."""
    if type(data) is dict:
        return {key: withheld(item) for key, item in data.items()}
    if type(data) is list:
        return list(map(withheld, data))
    return Withheld(data) if type(data) is str and SEAL in data else data
