"""Splits the bytes that a NATS server sends into messages, in place of nats-py's own parser.

nats-py's stops for good on a reply subject or a header block that any client can send, and costs a
queue and a task for each message.
"""

import logging
from collections.abc import Callable

from nats.aio.client import Client
from nats.protocol.parser import Parser

NO_RESPONDERS = b"NATS/1.0 503"

# Called with a message's subject, reply subject, header block and body.
Listener = Callable[[bytes, bytes, bytes, bytes], None]

_log = logging.getLogger("tidegate.bus")


class MessageParser(Parser):
    """Gives each message to its subscription's listener, or to nats-py if it has none."""

    nc: Client

    def __init__(self, client: Client, listeners: dict[bytes, Listener]) -> None:
        super().__init__(client)
        self._listeners = listeners  # by subscription id
        self.heard = True  # set by any bytes; the connection clears it, to notice a silence

    def reset(self) -> None:
        super().reset()
        self._held: list[bytes] = []  # the start of a message whose end has not come
        self._missing = 0  # bytes

    async def parse(self, data: bytes = b"") -> None:
        self.heard = True
        if self._held:
            self._held.append(data)
            self._missing -= len(data)
            if self._missing > 0:
                return
            data, self._held = b"".join(self._held), []
        at, size, listeners = 0, len(data), self._listeners
        while at < size:
            start = data.find(b"\r\n", at) + 2
            if start == 1:
                self._held, self._missing = [data[at:]], 1
                return
            words = data[at : start - 2].split(b" ")
            if words[0] == b"MSG":
                body, reply = start, words[3] if len(words) == 5 else b""
            elif words[0] == b"HMSG":
                body, reply = start + int(words[-2]), words[3] if len(words) == 6 else b""
            else:  # PING, INFO, -ERR and the like
                await super().parse(data[at:start])
                at = start
                continue
            end = start + int(words[-1])
            if end + 2 > size:
                self._held, self._missing = [data[at:]], end + 2 - size
                return
            at = end + 2
            try:
                if listener := listeners.get(words[2]):
                    listener(words[1], reply, data[start:body], data[body:end])
                else:
                    # Of all headers only this status matters, so no other is ever parsed.
                    status = data.startswith(NO_RESPONDERS, start, body)
                    header = NO_RESPONDERS + b"\r\n\r\n" if status else b""
                    await self.nc._process_msg(
                        int(words[2]), words[1], reply, data[body:end], header
                    )
            except UnicodeDecodeError:
                _log.warning("dropped a message whose subjects are not UTF-8")
            except Exception:
                _log.exception("dropped a message that could not be handled")
