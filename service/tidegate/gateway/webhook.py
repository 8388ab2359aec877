"""Announces each ask to one URL, signed as Standard Webhooks specifies."""

import asyncio
import contextlib
import hmac
import logging
import random
import time
from base64 import b64decode, b64encode
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha256
from urllib.parse import quote

import httpx
import msgspec

from tidegate.client.admin import Admin
from tidegate.errors import InvalidRequest, Unavailable
from tidegate.wire.admin import Ask

SECRET_BYTES = range(24, 65)
MAX_UNDELIVERED = 256  # any more wait in the service's own list of asks
POST_SECONDS = 15.0
FIRST_PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 60.0

_log = logging.getLogger("tidegate.webhook")


def read_secret(text: str) -> bytes:
    with contextlib.suppress(ValueError):
        key = b64decode("".join(text.split()).removeprefix("whsec_"), validate=True)
        if len(key) in SECRET_BYTES:
            return key
    raise InvalidRequest("a webhook's secret is `whsec_` and the base64 of 24 to 64 random bytes")


def receiver_of(url: str) -> httpx.URL:
    with contextlib.suppress(httpx.InvalidURL):
        parsed = httpx.URL(url.strip())
        if parsed.scheme in ("http", "https") and parsed.host and (parsed.port or 0) < 2**16:
            return parsed
    raise InvalidRequest("a webhook's URL looks like https://host/path")


def signature(key: bytes, id: str, timestamp: int, body: bytes) -> str:
    signed = f"{id}.{timestamp}.".encode() + body
    return "v1," + b64encode(hmac.digest(key, signed, "sha256")).decode()


@dataclass(frozen=True, repr=False)
class Webhook:
    """Nothing is stored: an ask is owed for as long as it waits, and the service lists those."""

    url: httpx.URL
    key: bytes
    console: str
    tenant: str

    async def announce(self, admin: Admin) -> None:
        """Runs until it is cancelled, or the receiver says that it is gone."""
        room = asyncio.Semaphore(MAX_UNDELIVERED)
        try:
            async with httpx.AsyncClient(timeout=None) as http, asyncio.TaskGroup() as deliveries:
                async for ask in admin.watch_asks():
                    await room.acquire()
                    delivery = deliveries.create_task(self._deliver(http, admin, ask))
                    delivery.add_done_callback(lambda _: room.release())
        except ExceptionGroup as group:
            raise group.exceptions[0] from None

    async def _deliver(self, http: httpx.AsyncClient, admin: Admin, ask: Ask) -> None:
        decision = ask.decision.id
        id = "msg_" + sha256(f"{self.tenant}/{decision}".encode()).hexdigest()[:32]
        link = f"{self.console}/#/approvals/{quote(decision, safe='')}"
        data = {"tenant": self.tenant, "decision": decision, "url": link, "expires": ask.expires}
        made = datetime.fromtimestamp(ask.time, UTC)
        body = msgspec.json.encode({"type": "ask.created", "timestamp": made, "data": data})
        pause = FIRST_PAUSE_SECONDS
        while problem := await self._post(http, id, body):
            _log.warning("not delivered", extra={"id": id, "cause": problem})
            await asyncio.sleep(random.uniform(pause / 2, pause))
            pause = min(pause * 2, LONGEST_PAUSE_SECONDS)
            with contextlib.suppress(Unavailable):
                if time.time() > ask.expires or await admin.ask(decision) is None:
                    _log.warning("given up, since the ask no longer waits", extra={"id": id})
                    return
        _log.info("delivered", extra={"id": id})

    async def _post(self, http: httpx.AsyncClient, id: str, body: bytes) -> str:
        """What went wrong, if anything. It never quotes the URL, which may hold a secret."""
        now = int(time.time())
        headers = {
            "content-type": "application/json",
            "webhook-id": id,
            "webhook-timestamp": str(now),
            "webhook-signature": signature(self.key, id, now, body),
        }
        try:
            async with (
                asyncio.timeout(POST_SECONDS),
                http.stream("POST", self.url, content=body, headers=headers) as reply,
            ):
                status = reply.status_code  # its body could be of any size, so it is left unread
        except (httpx.HTTPError, TimeoutError) as error:
            return type(error).__name__
        if status == httpx.codes.GONE:
            raise InvalidRequest("the receiver answered 410, so it wants no more webhooks")
        return "" if httpx.codes.is_success(status) else f"status {status}"
