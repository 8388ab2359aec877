"""Policies, and ways to reach a stack below the client."""

import asyncio
import contextlib
import json
import re
import urllib.error
import urllib.request

import nats

from tidegate.bus.profile import find_profile
from tidegate.wire import subjects
from tidegate.worker.storage import registry
from tidegate.worker.storage.jetstream import open_storage

ALLOW = "IsAuthorized(i) :- Actions(i, _).\n"
NO_SEND = ALLOW + 'Unauthorized(i) :- Actions(i, a), IsTool(a, "send").\n'

# A send is denied once the session holds a secret with the same key.
TAINT = (
    ALLOW
    + """
Unauthorized(i) :-
    Actions(i, $CallTool("send", args)), CurrentDepends(m), ToolResult(m, "secret", read),
    @json_get_str(read, "key") = @json_get_str(args, "key").
"""
)
ASK = ALLOW + '// @ask\nUnauthorized(i) :- Actions(i, a), IsTool(a, "pay").\n'


def budget(limit):
    return (
        f'{TAINT}Unauthorized(i) :- Actions(i, a), IsTool(a, "spend"), '
        f'count : {{ PriorCall(_, "spend", _) }} >= {limit}.\n'
    )


def secret(session, key="k"):
    return session.record("text", result_of=("secret", {"key": key}))


async def verdict(session, tool="send", key="k"):
    return (await session.check_tool_call(tool, {"key": key})).verdict


async def eventually(condition, timeout=30):
    """For what a worker does in its own time, and announces nowhere."""
    async with asyncio.timeout(timeout):
        while not (found := await condition()):
            await asyncio.sleep(0.05)
    return found


def opening(policy=TAINT, id="o"):
    return {"op": "open", "id": id, "policy": {"text": policy}}


def recording(id, key="k", **more):
    call = {"kind": "tool", "name": "secret", "args": json.dumps({"key": key})}
    return {"op": "record", "id": id, "contents": "text", "result_of": call, **more}


def checking(id, tool="send", key="k", **more):
    call = {"kind": "tool", "name": tool, "args": json.dumps({"key": key})}
    return {"op": "check", "id": id, "action": call, **more}


class Plain:
    """A stock NATS client with an agent's credentials."""

    def __init__(self, connection, profile):
        self.connection = connection
        self.prefix = f"tidegate.v1.{profile.tenant}.{profile.principal}"

    async def raw(self, body, to=None):
        subject = f"{self.prefix}.to.{to}" if to else f"{self.prefix}.any"
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        return json.loads((await self.connection.request(subject, body, timeout=20)).data)

    async def ask(self, session, operation, to=None, **more):
        return (await self.raw({"session": session, "operation": operation, **more}, to))["result"]

    async def many(self, session, *operations):
        replies = await self.raw([{"session": session, "operation": op} for op in operations])
        return [reply["result"] for reply in replies]


@contextlib.asynccontextmanager
async def plain(path):
    profile = find_profile(path)
    connection = await nats.connect(
        profile.url.split(","),
        user=profile.user,
        password=profile.password,
        inbox_prefix=f"_INBOX.{profile.tenant}.{profile.principal}",
    )
    async with connection:
        yield Plain(connection, profile)


def storage_of(stack):
    return open_storage(find_profile(stack.worker), "test")


async def stored(storage, session, tenant="default"):
    subject = await registry.log_subject(storage, tenant, session)
    pages = storage.read(subjects.stream_of(subject), subject, 1)
    return [message async for page in pages for message in page]


def id_of(worker):
    return re.search(r"worker (\w+)", worker.wait_for("^ready"))[1]


async def http(worker, path):
    def get():
        url = re.search(r"http://\S+", worker.wait_for("^ready"))[0] + path
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
                return page.status, page.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    return await asyncio.to_thread(get)


async def metric(worker, name):
    _, text = await http(worker, "/metrics")
    return float(re.search(rf"^{re.escape(name)} (\S+)", text, re.MULTILINE)[1])
