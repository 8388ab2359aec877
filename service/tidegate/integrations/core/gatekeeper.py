"""An integration's settings, and the conversations that are under way."""

import re
import uuid
from collections import OrderedDict
from contextlib import suppress
from functools import partial
from typing import Unpack
from weakref import WeakKeyDictionary

from tidegate import forking
from tidegate.client import blocking
from tidegate.client.connection import Client
from tidegate.client.embedded import EmbeddedTransport
from tidegate.client.session import Session, entered_session
from tidegate.errors import InvalidRequest, TidegateError
from tidegate.integrations.core.hooks import AgentHooks, caller
from tidegate.integrations.core.settings import Options, Settings
from tidegate.transcript.conversation import Conversation
from tidegate.transcript.recorder import Recorder

# The most recently used conversations that a process keeps. A service holds the rest, and they
# come back on demand. An embedded engine has nowhere to put them, so there they end.
MAX_CACHED_CONVERSATIONS = 1_000
MAX_EMBEDDED_CONVERSATIONS = 10_000

_UNGUARDED = (
    "this session has a guard, but this integration would neither sanitize results nor check "
    "answers. Pass it guard=True, or the guard's options"
)

# By client and not by gatekeeper, since many applications make their middleware for each request.
_tables: WeakKeyDictionary[Client, OrderedDict[str, tuple[Settings, Conversation]]]
_tables = WeakKeyDictionary()
_lock = forking.new_lock()


def new_name() -> str:
    """A name for a conversation that the application gave none."""
    return f"run-{uuid.uuid4().hex}"


is_generated = re.compile(r"run-[0-9a-f]{32}").fullmatch


class Gatekeeper:
    def __init__(self, **options: Unpack[Options]) -> None:
        self.settings = Settings.of(options)
        self._prefix = options.get("prefix", "")

    def hooks(self, name: str, agent: str = "", view: str = "") -> AgentHooks:
        """An agent's place in a conversation: that of the tool which is running it, or else the
        current session, or else the conversation `name`.

        An agent that has two lists of its messages reads each through a `view` of its own.
        """
        outer, current = caller.get(), entered_session()
        if outer is None:
            conversation = self._join(current) if current else self._named(self._prefix + name)
        elif current is not None and current.key != outer.conversation.session.key:
            raise InvalidRequest(
                "a sub-agent shares its caller's session, so it cannot run inside another"
            )
        elif outer.settings == self.settings:
            conversation = outer.conversation
        else:
            conversation = self._join(outer.conversation.session)
        reader = (outer or conversation).readers[agent, view]
        return AgentHooks(self.settings, conversation, reader, agent, outer is not None)

    def unnamed(self, remedy: str) -> None:
        """A run continues a conversation that cannot be told. A new session would start clean."""
        if caller.get() is None and entered_session() is None:
            self.settings.refuse(
                "this run continues a conversation without naming it, so what was read and spent "
                f"before is unknown. Pass {remedy} from its first turn on"
            )

    async def end_async(self, name: str) -> None:
        """End a conversation for good, and free what it holds."""
        client, session_id = self.settings.choice.connect(), self._prefix + name
        with _lock:
            _tables.get(client, OrderedDict()).pop(session_id, None)
        await (await client.attach(session_id).open()).end()

    end = blocking.sync_form(end_async)

    def _join(self, session: Session) -> Conversation:
        return session.kept(self.settings, lambda: self._conversation(session, joined=True))

    def _conversation(self, session: Session, *, joined: bool) -> Conversation:
        labels, guard, choice = self.settings.labels, self.settings.guard, self.settings.choice
        recorder = Recorder(
            session, labels, guard, choice if joined else None, self.settings.enforce
        )
        conversation = Conversation(recorder, hooked=True)
        if guard is None:
            conversation.if_guarded = partial(self.settings.refuse, _UNGUARDED)
        return conversation

    def _named(self, session_id: str) -> Conversation:
        settings, client = self.settings, self.settings.choice.connect()
        embedded = isinstance(client.transport, EmbeddedTransport)
        evicted = None
        with _lock:
            table = _tables.setdefault(client, OrderedDict())
            found = table.get(session_id)
            if found is None or (found[0] is not settings and found[0] != settings):
                protected = settings.labels is not None or settings.guard is not None
                session = settings.choice.own_session(session_id, protected=protected)
                found = table[session_id] = settings, self._conversation(session, joined=False)
            table.move_to_end(session_id)
            if len(table) > (MAX_EMBEDDED_CONVERSATIONS if embedded else MAX_CACHED_CONVERSATIONS):
                _, (_, evicted) = table.popitem(last=False)
        if evicted is not None and embedded:
            with suppress(TidegateError):  # it has ended already, or never opened
                blocking.run(evicted.session.end())
        return found[1]
