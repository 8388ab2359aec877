import asyncio
import itertools
import json

import pytest

from tests.integrations.world import ALLOW
from tidegate.integrations.mcp.checkpoint import Checkpoint
from tidegate.integrations.mcp.proxy.catalog import ToolCatalog
from tidegate.integrations.mcp.proxy.messages import decode, encode
from tidegate.integrations.mcp.proxy.relay import Relay


@pytest.fixture(autouse=True)
def patient_discovery(monkeypatch):
    """After 10 s the official client tries another handshake, as if a slow server were old."""
    monkeypatch.setattr("mcp.client.session.DISCOVER_TIMEOUT_SECONDS", 60.0)


class End:
    """The host or the server, as a test plays it. `send` and `receive` are the relay's side."""

    def __init__(self):
        self._said, self._heard = asyncio.Queue(), asyncio.Queue()
        self._ids = itertools.count(100)
        self.tools = None  # if set, it answers `tools/list` by itself

    async def send(self, data):
        if self.tools is not None and data.get("method") == "tools/list":
            self.say(id=data["id"], result={"tools": self.tools})
        else:
            self._heard.put_nowait(json.loads(encode(data)))

    async def receive(self):
        return decode(await self._said.get())

    def write(self, frame):
        self._said.put_nowait(frame)

    def say(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode())

    def ask(self, method, **params):
        self.say(id=(id := next(self._ids)), method=method, params=params)
        return id

    async def hear(self):
        return await asyncio.wait_for(self._heard.get(), 30)


class Wire:
    def __init__(self, tools):
        self.host, self.server = End(), End()
        self.server.tools = [{"inputSchema": {"type": "object"}} | tool for tool in tools]

    async def exchange(self, method, params, reply, *, backwards=False):
        """The request as it arrives, or None if it does not, and the reply that its sender gets."""
        sender, other = (self.server, self.host) if backwards else (self.host, self.server)
        id = sender.ask(method, **params)
        arriving, returning = (asyncio.create_task(end.hear()) for end in (other, sender))
        await asyncio.wait([arriving, returning], return_when=asyncio.FIRST_COMPLETED)
        request = None if arriving.cancel() else arriving.result()
        if request:
            other.say(id=request["id"], **reply)
        response = await returning
        assert (response.pop("id"), response.pop("jsonrpc")) == (id, "2.0")
        return request and request["params"], response

    async def call(self, name, arguments=None, result=None):
        """The arguments that the server gets, or None, and the result that the host gets."""
        params = {"name": name, "arguments": arguments or {}}
        got, reply = await self.exchange(
            "tools/call", params, {"result": result or {"content": []}}
        )
        return got and got["arguments"], reply["result"]


@pytest.fixture
async def wire(spy):
    """Makes a relay in this process, before a server that lists `tools`."""
    reading = []

    def make(*tools, policy=ALLOW, **options):
        made = Wire({"name": tool} if isinstance(tool, str) else tool for tool in tools)
        checkpoint = Checkpoint(client=spy.client, policy=policy, **options)
        relay = Relay(checkpoint, made.host, made.server, ToolCatalog())
        reading.extend(asyncio.create_task(relay.read(end)) for end in (relay.host, relay.server))
        return made

    yield make
    for task in reading:
        assert task.cancel(), task.exception()
