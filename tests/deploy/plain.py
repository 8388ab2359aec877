"""A NATS client that knows nothing of Tidegate's, and what the tests here share."""

import json
import tomllib
from contextlib import asynccontextmanager

import nats

import tidegate

ALLOW = "IsAuthorized(i) :- Actions(i, _)."
NO_SENDING = f'{ALLOW}\nUnauthorized(i) :- Actions(i, a), IsTool(a, "send").'


async def seen_by_server(connection):
    await connection.flush()  # its ping can overtake what is still buffered
    await connection.flush()


class Plain:
    def __init__(self, profile):
        self.prefix = f"tidegate.v1.{profile.get('tenant')}.{profile.get('principal')}"
        self.inbox = f"_INBOX.{profile.get('tenant')}.{profile.get('principal')}"
        self.nats = nats.NATS()
        self.errors = []

    async def ask(self, body, ending="any"):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        return json.loads((await self.nats.request(f"{self.prefix}.{ending}", data, 20)).data)

    async def refusals(self):
        """What the server has refused since the last call."""
        await seen_by_server(self.nats)
        found, self.errors = self.errors, []
        return found


@asynccontextmanager
async def plain(path, storage=False):
    profile = tomllib.loads(path.read_text())
    client = Plain(profile)
    kind = "storage_" if storage else ""

    async def on_error(error):
        client.errors.append(str(error))

    await client.nats.connect(
        profile["url"],
        user=profile[f"{kind}user"],
        password=profile[f"{kind}password"],
        inbox_prefix="_TIDEGATE.storage" if storage else client.inbox,
        error_cb=on_error,
    )
    try:
        yield client
    finally:
        await client.nats.close()


async def verdict(profile, policy=ALLOW):
    """What a new connection is told about one call."""
    async with tidegate.connect(profile, timeout=60) as client, client.session(policy) as session:
        return (await session.check_tool_call("send")).verdict
