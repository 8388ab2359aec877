"""Splits the bytes that a NATS server sends into messages, in place of nats-py's own parser.

nats-py's stops for good on a reply subject or a header block that any client can send, and costs a
queue and a task for each message.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable

from nats.aio.client import Client
from nats.protocol.parser import Parser

NO_RESPONDERS = b"NATS/1.0 503"

# Called with a message's subject, reply subject, header block and body.
Listener = Callable[[bytes, bytes, bytes, bytes], None]
_Unheard = tuple[bytes, bytes, bytes, bytes, bytes]  # the id of its subscription, and then those

_log = logging.getLogger("tidegate.bus")


class Splitter:
    """Gives each message to its subscription's listener, and returns what has none."""

    def __init__(self, listeners: dict[bytes, Listener]) -> None:
        self._listeners = listeners  # by subscription id
        self._held: list[bytes] = []  # the start of a message whose end has not come
        self._missing = 0  # bytes

    def feed(self, data: bytes) -> list[bytes | _Unheard]:
        others: list[bytes | _Unheard] = []
        if self._held:
            self._held.append(data)
            self._missing -= len(data)
            if self._missing > 0:
                return others
            data, self._held = b"".join(self._held), []
        at, size, listeners = 0, len(data), self._listeners
        while at < size:
            start = data.find(b"\r\n", at) + 2
            if start == 1:
                self._held, self._missing = [data[at:]], 1
                break
            words = data[at : start - 2].split(b" ")
            if words[0] == b"MSG":
                body, reply = start, words[3] if len(words) == 5 else b""
            elif words[0] == b"HMSG":
                body, reply = start + int(words[-2]), words[3] if len(words) == 6 else b""
            else:  # PING, INFO, -ERR and the like
                others.append(data[at:start])
                at = start
                continue
            end = start + int(words[-1])
            if end + 2 > size:
                self._held, self._missing = [data[at:]], end + 2 - size
                break
            at = end + 2
            if (listener := listeners.get(words[2])) is None:
                others.append((words[2], words[1], reply, data[start:body], data[body:end]))
                continue
            try:
                listener(words[1], reply, data[start:body], data[body:end])
            except Exception as error:
                _dropped(error)
        return others


class MessageParser(Parser):
    """Listeners are called as the bytes arrive. All else is left to nats-py's read loop."""

    nc: Client

    def __init__(self, client: Client, listeners: dict[bytes, Listener]) -> None:
        self._listeners = listeners
        super().__init__(client)
        self.heard = True  # set by any bytes; the connection clears it, to notice a silence

    def reset(self) -> None:
        super().reset()
        self._splitter = Splitter(self._listeners)
        self._others: deque[bytes | _Unheard] = deque()
        self._direct = False

    def read_directly(self, reader: asyncio.StreamReader) -> None:
        """Take the bytes before the reader does: waking its task is a tenth of a round trip."""
        wake, splitter, others = reader.feed_data, self._splitter, self._others

        def feed_data(data: bytes) -> None:
            self.heard = True
            if found := splitter.feed(data):
                others.extend(found)
                wake(b" ")

        buffer: bytearray = reader._buffer  # type: ignore[attr-defined]
        early, buffer[:] = bytes(buffer), b""
        reader.feed_data, self._direct = feed_data, True  # type: ignore[method-assign, assignment]
        feed_data(early)

    async def parse(self, data: bytes = b"") -> None:
        others = self._others
        if not self._direct:
            self.heard = True
            others.extend(self._splitter.feed(data))
        while others:
            if isinstance(item := others.popleft(), bytes):
                await super().parse(item)
                continue
            subscription, subject, reply, header, body = item
            # Of all headers only this status matters, so no other is ever parsed.
            header = NO_RESPONDERS + b"\r\n\r\n" if header.startswith(NO_RESPONDERS) else b""
            try:
                await self.nc._process_msg(int(subscription), subject, reply, body, header)
            except Exception as error:
                _dropped(error)


def _dropped(error: Exception) -> None:
    if isinstance(error, UnicodeDecodeError):
        _log.warning("dropped a message whose subjects are not UTF-8")
    else:
        _log.error("dropped a message that could not be handled", exc_info=error)
