"""A client: one transport, and any number of sessions on it."""

import contextlib
import copy
import os
import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import Self, TypedDict

from tidegate.bus.profile import Profile, find_profile
from tidegate.client import blocking, lingering, requests
from tidegate.client.datarows import DataLike, load_data
from tidegate.client.embedded import EmbeddedTransport
from tidegate.client.joining import Headers, joining_of
from tidegate.client.loading import load_policy
from tidegate.client.session import Session
from tidegate.client.transport import DEADLINE_SECONDS, Route, Transport
from tidegate.engine.history import Caller
from tidegate.engine.policy import Functors
from tidegate.engine.tenant import Tenant
from tidegate.errors import InvalidRequest, TidegateError
from tidegate.text.json import scrub
from tidegate.wire.decision import split_decision_id
from tidegate.wire.operations import APPROVAL_SECONDS, MAX_APPROVAL_SECONDS, Open, Review
from tidegate.wire.policies import PolicySource

PolicyLike = str | os.PathLike[str] | PolicySource
ProfileLike = str | os.PathLike[str] | Profile

LOCAL = "local"  # the tenant and the principal of an in-process engine


class SessionOptions(TypedDict, total=False):
    session_id: str | None
    policy_name: str | None
    policy_metadata: Iterable[Sequence[str]]
    entity: str
    share_with: Iterable[str]
    end_on_exit: bool


class Client:
    """Use it in `with` or `async with`, or call `close()`."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport

    def session(
        self,
        policy: PolicyLike | None = None,
        *,
        session_id: str | None = None,
        policy_name: str | None = None,
        policy_metadata: Iterable[Sequence[str]] = (),
        entity: str = "",
        share_with: Iterable[str] = (),
        end_on_exit: bool = True,
    ) -> Session:
        """A session to enter. A `str` policy is source text, and a path names a file."""
        opening = opening_of(
            requests.new_id(), policy, policy_name, policy_metadata, entity, share_with
        )
        name = secrets.token_hex(12) if session_id is None else _session_id(session_id)
        private = session_id is None and not opening.share_with
        return Session(self.transport, name, opening, end_on_exit, private)

    def attach(self, session_id: str) -> Session:
        """A handle on a session that is already open, here or in another service."""
        return Session(self.transport, _session_id(session_id))

    def join(self, headers: Headers) -> Session:
        """The sender's session, to enter. All that is done in it depends on the message sent."""
        return Session(self.transport, *joining_of(headers))

    async def approve(
        self,
        decision_id: str,
        *,
        by: str = "",
        seconds: float = APPROVAL_SECONDS,
        remember: bool = False,
    ) -> None:
        """Let the check that was answered with this `ask` pass once, within `seconds`.

        With `remember`, its rules ask no more about its targets for the rest of the session.
        """
        await self._review(
            decision_id, True, by, seconds, requests.validated(remember, bool, "remember")
        )

    async def reject(
        self, decision_id: str, *, by: str = "", seconds: float = APPROVAL_SECONDS
    ) -> None:
        """Turn this `ask` down. For `seconds`, the same call is denied without asking."""
        await self._review(decision_id, False, by, seconds)

    def with_roles(self, roles: Iterable[str]) -> "Client":
        """The same in-process engine, for a caller that holds these roles."""
        if not isinstance(self.transport, EmbeddedTransport):
            raise InvalidRequest(
                "roles are for an in-process engine: a service's operator sets them"
            )
        if isinstance(roles, str):
            raise InvalidRequest("roles is a list of role names")
        other = copy.copy(self)
        other.transport = self.transport.with_roles(tuple(roles))
        return other

    def put_data(self, name: str, data: DataLike) -> None:
        """Replace a data set of an in-process engine. Live sessions follow it."""
        if not isinstance(self.transport, EmbeddedTransport):
            raise InvalidRequest("a service's operator puts its data sets: see `Admin.put_data`")
        self.transport.put_data(name, load_data(name, data))

    async def close(self) -> None:
        """Send the records that are held, and disconnect. Raises if one of them fails."""
        try:
            await lingering.drain(self.transport)
        finally:
            await self.transport.close()
            with contextlib.suppress(TidegateError):  # what is still held fails now, for good
                await lingering.drain(self.transport)

    async def _review(
        self, decision_id: str, grant: bool, by: str, seconds: float, remember: bool = False
    ) -> None:
        session, check = split_decision_id(scrub(decision_id))
        if not session:
            raise InvalidRequest(f"{decision_id!r} is not a decision's id")
        if not 0 < seconds <= MAX_APPROVAL_SECONDS:
            raise InvalidRequest(f"a review lasts up to {MAX_APPROVAL_SECONDS:,.0f} seconds")
        check, by = requests.given_id(check), requests.as_text(by)
        review = Review(requests.new_id(), check, grant, by, float(seconds), remember=remember)
        await self.transport.start()
        await self.transport.send(Route(session), review)

    async def __aenter__(self) -> Self:
        await self.transport.start()
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # A record's failure must not hide the error that is already on its way out.
        with contextlib.suppress(*([TidegateError] if kind else [])):
            await self.close()

    def __enter__(self) -> Self:
        return blocking.run(self.__aenter__())

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        blocking.run(self.__aexit__(kind))


def connect(
    profile: ProfileLike | None = None,
    *,
    embedded: bool = False,
    timeout: float = DEADLINE_SECONDS,
    roles: Iterable[str] = (),
    functors: Functors | None = None,
    data: Mapping[str, DataLike] | None = None,
) -> Client:
    """A client of the service that `profile` or the environment names, or of an embedded engine.

    `roles`, `functors` and `data` are for an embedded engine; in a service the operator sets them.
    """
    if embedded:
        if profile is not None:
            raise InvalidRequest("give connect() a profile or embedded=True, not both")
        sets = {name: load_data(name, rows) for name, rows in (data or {}).items()}
        tenant = Tenant(LOCAL, functors=dict(functors or {}), data=sets)
        return Client(EmbeddedTransport(tenant, Caller(LOCAL, LOCAL), timeout)).with_roles(roles)
    if roles or functors or data:
        raise InvalidRequest(
            "roles, functors and data need embedded=True: a service's operator sets them"
        )
    found = find_profile(profile)
    if found is None:
        raise InvalidRequest(
            "no service is configured: pass a profile, set TIDEGATE_PROFILE or TIDEGATE_URL, "
            "or use connect(embedded=True)"
        )
    from tidegate.client.remote import RemoteTransport  # nats-py is slow to import

    return Client(RemoteTransport(found, timeout))


def opening_of(
    id: str,
    policy: PolicyLike | None,
    policy_name: str | None = None,
    policy_metadata: Iterable[Sequence[str]] = (),
    entity: str = "",
    share_with: Iterable[str] = (),
) -> Open:
    """The operation that opens a session with these options."""
    if isinstance(share_with, str):
        raise InvalidRequest("share_with is a list of names of principals")
    return Open(
        id,
        None if policy is None else load_policy(policy),
        None if policy_name is None else requests.as_text(policy_name),
        requests.facts(policy_metadata, "policy_metadata") if policy_metadata else (),
        requests.as_text(entity),
        tuple(sorted(map(requests.as_text, share_with))),
    )


def _session_id(session_id: str) -> str:
    if type(session_id) is not str or scrub(session_id) != session_id:
        raise InvalidRequest("a session id is a str of valid Unicode")
    return session_id
