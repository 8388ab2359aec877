"""The header that brings another service into a session."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from tidegate.client.requests import new_id
from tidegate.errors import InvalidRequest
from tidegate.wire import subjects
from tidegate.wire.operations import Invitation, Join

HEADER = "tidegate-context"  # one, so that no part of it can be lost without the rest
VERSION = "1"

# A dict, a framework's mapping, or pairs as ASGI has them.
Headers = Mapping[str, object] | Iterable[tuple[str | bytes, object]]


def write_headers(session: str, invitation: str) -> dict[str, str]:
    return {HEADER: f"{VERSION}.{subjects.token(session)}.{invitation}"}


def is_ours(name: object) -> bool:
    """HTTP changes the case of a header's name, and WSGI and CGI its hyphens too."""
    return _text(name).lower().replace("_", "-").removeprefix("http-") == HEADER


def read_headers(headers: Headers | None) -> tuple[str, str] | None:
    """The session and the invitation, or None if there is no header of ours."""
    pairs: Any = getattr(headers, "items", lambda: headers or ())()
    try:
        values = {_text(value).strip() for name, value in pairs if is_ours(name)}
    except (TypeError, ValueError):
        raise InvalidRequest("headers are a mapping, such as the one that `inject` gave") from None
    if not values:
        return None
    with suppress(ValueError, IndexError, msgspec.ValidationError):
        [value] = values
        _, token, invitation = value.split(".")
        session = subjects.text_of(token)
        msgspec.convert(invitation, Invitation)
        if write_headers(session, invitation)[HEADER] == value:
            return session, invitation
    raise InvalidRequest(f"the `{HEADER}` header is not one value as `inject` gave it")


def joining_of(headers: Headers) -> tuple[str, Join]:
    """The session that the headers name, and the operation that joins it."""
    if (found := read_headers(headers)) is None:
        raise InvalidRequest(f"there is no `{HEADER}` header, so there is no session to join")
    return found[0], Join(new_id(), found[1])


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)
