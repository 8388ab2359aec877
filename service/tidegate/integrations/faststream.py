"""Provenance through a FastStream application: `NatsBroker(middlewares=[TidegateMiddleware()])`.

A handler runs inside its sender's session. What it publishes is recorded there, and carries the
header that brings the next service in.
"""

import json
import re
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec
from faststream import BaseMiddleware, ContextRepo
from faststream.exceptions import NackMessage
from faststream.message import SourceType, StreamMessage
from faststream.response import PublishCommand, PublishType
from pydantic_core import to_json

from tidegate.client import requests
from tidegate.client.connection import Client, PolicyLike, ProfileLike
from tidegate.client.joining import is_ours, read_headers
from tidegate.client.requests import Labelled
from tidegate.client.session import Session, entered_session
from tidegate.errors import TidegateError, Unavailable
from tidegate.text.json import json_or_text
from tidegate.transcript.choice import SessionChoice

INBOUND = "inbound_message"  # the tool whose result a message is, if it comes with no header
RETRY_SECONDS = 1.0  # before JetStream brings a message back that Tidegate could not take
KEPT_AFTER = 16  # replies that a handle depends on; past this, one message stands for them
MAX_EMBEDDED_SESSIONS = 10_000  # an engine in process has nowhere to put more, so the oldest ends

_as_published = re.compile(r".+-body-([0-9a-f]{24})").fullmatch  # the id of such a record


class _Delivery(NamedTuple):
    """One message as it arrived. `identity` is the same if it comes again, or None if unknown."""

    body: object
    headers: Any
    subject: str
    identity: object


class TidegateMiddleware:
    """`policy` or `policy_name` opens the session of a message that comes with no header, and a
    sender's session must have it too. `label` is the flow label of such a message. With `to`,
    only those principals can join by the header of what is published. Turn `check_body` off only
    for a broker with a codec of its own, whose bodies would all look changed.
    """

    def __init__(
        self,
        policy: PolicyLike | None = None,
        *,
        policy_name: str | None = None,
        policy_metadata: Iterable[Sequence[str]] = (),
        label: Labelled | None = None,
        to: Iterable[str] = (),
        check_body: bool = True,
        client: Client | None = None,
        profile: ProfileLike | None = None,
    ) -> None:
        self._choice = SessionChoice.of(
            policy,
            profile,
            client,
            policy_name=policy_name,
            policy_metadata=policy_metadata,
            end_on_exit=False,  # the next service may come tomorrow
        )
        self._label = label
        self._check_body = check_body
        self._to = requests.strings(to, "to")
        self._embedded: OrderedDict[str, Session] = OrderedDict()

    def __call__(self, msg: Any, /, *, context: ContextRepo) -> BaseMiddleware[Any, Any]:
        return _Scopes(self, msg, context)

    async def session_for(self, deliveries: list[_Delivery]) -> Session:
        """The session in which to handle a message, or a batch of them."""
        client = self._choice.connect()
        if len(deliveries) == 1 and read_headers(deliveries[0].headers):
            session = await client.join(deliveries[0].headers).open()
            await self._choice.confirm(session)
            if not self._was_sent(session, deliveries[0]):
                await self.take_in(session, deliveries[0], requests.new_id())
            return session
        name = _session_name(client, deliveries)
        session = await self._choice.own_session(name, protected=False).open()
        for n, delivery in enumerate(deliveries):
            await self.take_in(session, delivery, f"inbound-{n}")
        if not client.transport.remote:
            self._embedded[session.id] = session
            if len(self._embedded) > MAX_EMBEDDED_SESSIONS:
                with suppress(TidegateError):
                    await self._embedded.popitem(last=False)[1].end()
        return session

    async def take_in(self, session: Session, delivery: _Delivery, id: str) -> None:
        """Record a message in a session that is under way, whose later work depends on it."""
        options, sender = requests.RecordOptions(id=id, inputs=()), None
        if read_headers(delivery.headers):
            sender = await session.joining(delivery.headers).open()
            if sender.id == session.id:
                options["inputs"] = sender.after
            else:
                options["origins"] = [await sender.origin(sender.after[0])]
        if sender is None or not self._was_sent(sender, delivery):
            options |= {"result_of": (INBOUND, {"subject": delivery.subject}), "label": self._label}
        # If this fails, so does the call that would have handed the message over.
        await session.put([requests.record(delivery.body, **options)], unread=True)
        await _depend_on(session, id)

    def _was_sent(self, joined: Session, delivery: _Delivery) -> bool:
        """False if the header was made for another body, as when a service just passes it on."""
        recorded = _as_published(joined.after[0]) if self._check_body else None
        return recorded is None or recorded[1] == _digest(delivery.body)

    async def send(self, session: Session, command: PublishCommand) -> None:
        """Record what is about to be published, and give it the header."""
        body = _encoded(command.body)
        id = f"{requests.new_id()}-body-{_digest(body)}"
        record = requests.record(body, id=id, metadata={"subject": command.destination})
        await session.put([record], unread=True)
        # A new dict, since the caller's may be shared. It may also hold the header that came in.
        others = {name: value for name, value in command.headers.items() if not is_ours(name)}
        command.headers = others | await session.inject(record.id, to=self._to)


class _Scopes(BaseMiddleware[Any, Any]):
    """FastStream makes one for each message that arrives, and one for each call of `publish`."""

    def __init__(self, owner: TidegateMiddleware, msg: Any, context: ContextRepo) -> None:
        super().__init__(msg, context=context)
        self._owner = owner
        self._session: Session | None = None

    async def consume_scope(
        self, call_next: Callable[[Any], Awaitable[Any]], msg: StreamMessage[Any]
    ) -> Any:
        if msg.source_type is SourceType.RESPONSE:  # `publish_scope` has recorded it
            return await call_next(msg)
        deliveries = _deliveries(msg)
        if self.context.get_local("message") is not msg:  # `get_one` or `async for`: no handler
            if (current := entered_session()) is not None:
                for delivery in deliveries:
                    await self._owner.take_in(current, delivery, requests.new_id())
            return await call_next(msg)
        try:
            self._session = await self._owner.session_for(deliveries)
        except Unavailable as error:
            if _stored_at(msg.raw_message) is None:
                raise
            # By default FastStream drops a message for good if an error escapes its handler.
            raise NackMessage(delay=RETRY_SECONDS) from error
        async with self._session:
            return await call_next(msg)

    async def publish_scope(
        self, call_next: Callable[[Any], Awaitable[Any]], cmd: PublishCommand
    ) -> Any:
        # A handler's return value is published after `consume_scope`, but through the same object.
        session = self._session or entered_session()
        if session is None:
            return await call_next(cmd)
        await self._owner.send(session, cmd)
        answer = await call_next(cmd)
        if cmd.publish_type is PublishType.REQUEST:
            reply = _Delivery(answer.data, answer.headers, cmd.destination, None)
            await self._owner.take_in(session, reply, requests.new_id())
        return answer


async def _depend_on(session: Session, id: str) -> None:
    session.after += (id,)
    if len(session.after) > KEPT_AFTER:
        gathered = requests.record("", inputs=session.after)
        sending = session.put_one(gathered, named=True, wait=False)
        session.after = session.after[0], gathered.id  # before a parallel reply can add to it
        await sending


def _deliveries(msg: StreamMessage[Any]) -> list[_Delivery]:
    raw = msg.raw_message
    if isinstance(raw, list):
        return [_delivery(each, each.data, each.headers or {}) for each in raw]
    return [_delivery(raw, msg.body, msg.headers)]


def _delivery(raw: Any, body: object, headers: dict[str, Any]) -> _Delivery:
    named = next((value for name, value in headers.items() if name.lower() == "nats-msg-id"), None)
    subject = getattr(raw, "subject", None) or getattr(raw, "key", "")  # of a key-value watch
    return _Delivery(body, headers, subject, named or _stored_at(raw))


def _stored_at(raw: Any) -> tuple[str, int, str] | None:
    """A JetStream message's stream and sequence, and its time, as a new stream counts from 1."""
    first = raw[0] if isinstance(raw, list) and raw else raw
    if not getattr(first, "reply", "").startswith("$JS.ACK."):
        return None
    stored = first.metadata
    return stored.stream, stored.sequence.stream, str(stored.timestamp.timestamp())


def _session_name(client: Client, deliveries: list[_Delivery]) -> str | None:
    """The same for a redelivery, so that it meets its own earlier asks and calls.

    The principal is part of it, since each service that is sent the message opens a session. So is
    the body, or a sender could reach another message's session by reusing its id.
    """
    if any(each.identity is None for each in deliveries):
        return None
    profile = getattr(client.transport, "profile", None)
    parts = [
        (each.identity, each.subject, each.body, read_headers(each.headers)) for each in deliveries
    ]
    digest = sha256(msgspec.msgpack.encode((profile and profile.principal, parts)))
    return f"message-{digest.hexdigest()[:40]}"


def _encoded(body: object) -> object:
    """A body as FastStream writes it by default."""
    if body is None or isinstance(body, str | bytes):
        return body or b""
    return to_json(body, fallback=msgspec.to_builtins)


def _digest(body: object) -> str:
    """Of a body's value, however its JSON is spaced."""
    value = json_or_text(requests.as_text(body))
    return sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:24]
