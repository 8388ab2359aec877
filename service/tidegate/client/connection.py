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
from tidegate.wire.admin import Ask
from tidegate.wire.operations import APPROVAL_SECONDS, MAX_APPROVAL_SECONDS, Open, Review
from tidegate.wire.policies import PolicySource, language_of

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

    async def asks(self) -> list[Ask]:
        """The asks that wait, oldest first: the tenant's for an approver, and else its own."""
        if isinstance(self.transport, EmbeddedTransport):
            found = self.transport.asks()
        else:
            from tidegate.client.admin import Admin  # which is built on this module

            # One that is reviewed between two pages comes again.
            found = list({ask.decision.id: ask async for ask in Admin(self).asks()}.values())
        return sorted(found, key=lambda ask: ask.time)

    async def approve(
        self,
        decision_id: str,
        *,
        by: str = "",
        seconds: float | None = None,
        remember: bool = False,
        approver: str = "",
        roles: Iterable[str] = (),
    ) -> None:
        """Grant this `ask`. Once it has all its approvers, its call may pass once within `seconds`.

        By default that is as long as the ask could wait. With `remember`, its rules ask no more
        about its targets for the rest of the session. In process, `approver` and `roles` say who
        is reviewing; in a service the profile does.
        """
        remember = requests.validated(remember, bool, "remember")
        await self._as(approver, roles)._review(decision_id, True, by, seconds, remember)

    async def reject(
        self,
        decision_id: str,
        *,
        by: str = "",
        seconds: float = APPROVAL_SECONDS,
        approver: str = "",
        roles: Iterable[str] = (),
    ) -> None:
        """Turn this `ask` down. For `seconds`, the same call is denied without asking."""
        await self._as(approver, roles)._review(decision_id, False, by, seconds)

    def with_roles(self, roles: Iterable[str]) -> "Client":
        """The same in-process engine, for a caller that holds these roles."""
        other = copy.copy(self)
        other.transport = self._in_process("roles").with_roles(_role_names(roles))
        return other

    def _as(self, approver: str, roles: Iterable[str]) -> "Client":
        if not (approver or roles):
            return self
        embedded = self._in_process("approver and roles")
        return Client(embedded.with_approver(requests.as_text(approver), _role_names(roles)))

    def _in_process(self, options: str) -> EmbeddedTransport:
        if not isinstance(self.transport, EmbeddedTransport):
            raise InvalidRequest(
                f"{options} are for an in-process engine: a service's operator sets them"
            )
        return self.transport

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
        self, decision_id: str, grant: bool, by: str, seconds: float | None, remember: bool = False
    ) -> None:
        session, check = requests.split_id(decision_id)
        by, seconds = (
            requests.as_text(by),
            None if seconds is None else _lasting(seconds, "a review"),
        )
        review = Review(requests.new_id(), check, grant, by, seconds, remember=remember)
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
    ask_seconds: float | None = None,
) -> Client:
    """A client of the service that `profile` or the environment names, or of an embedded engine.

    The options from `roles` on are for an embedded engine; in a service the operator sets them.
    """
    if embedded:
        if profile is not None:
            raise InvalidRequest("give connect() a profile or embedded=True, not both")
        sets = {name: load_data(name, rows) for name, rows in (data or {}).items()}
        tenant = Tenant(LOCAL, functors=dict(functors or {}), data=sets)
        if ask_seconds is not None:
            tenant.ask_seconds = _lasting(ask_seconds, "an ask")
        return Client(EmbeddedTransport(tenant, Caller(LOCAL, LOCAL), timeout)).with_roles(roles)
    if roles or functors or data or ask_seconds is not None:
        raise InvalidRequest(
            "roles, functors, data and ask_seconds need embedded=True: "
            "a service's operator sets them"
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
    source = None if policy is None else load_policy(policy)
    return Open(
        id,
        source,
        None if policy_name is None else requests.as_text(policy_name),
        requests.facts(policy_metadata, "policy_metadata") if policy_metadata else (),
        requests.as_text(entity),
        tuple(sorted(map(requests.as_text, share_with))),
        language_of(source),
    )


def _role_names(roles: Iterable[str]) -> tuple[str, ...]:
    if isinstance(roles, str):
        raise InvalidRequest("roles is a list of role names")
    return tuple(roles)


def _lasting(seconds: float, what: str) -> float:
    if not 0 < seconds <= MAX_APPROVAL_SECONDS:
        raise InvalidRequest(f"{what} lasts up to {MAX_APPROVAL_SECONDS:,.0f} seconds")
    return float(seconds)


def _session_id(session_id: str) -> str:
    if type(session_id) is not str or scrub(session_id) != session_id:
        raise InvalidRequest("a session id is a str of valid Unicode")
    return session_id
