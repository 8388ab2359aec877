"""A bare nats-py echo in a process of its own: the least that any service on NATS can cost."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator
from pathlib import Path

import nats
import uvloop

from tidegate.deploy.local import free_port
from tidegate.deploy.processes import start_server


@contextlib.asynccontextmanager
async def serve(folder: Path) -> AsyncIterator[nats.NATS]:
    """Yields a connection on which the subject `echo` answers."""
    port = free_port()
    url = f"nats://127.0.0.1:{port}"
    (folder / "echo.conf").write_text(f"listen: 127.0.0.1:{port}\n")
    async with contextlib.AsyncExitStack() as held:
        server = start_server(folder / "echo.conf")
        held.callback(server.kill)
        server.wait_ready()
        pipe = asyncio.subprocess.PIPE
        responder = await asyncio.create_subprocess_exec(sys.executable, __file__, url, stdout=pipe)
        held.push_async_callback(responder.wait)
        held.callback(responder.kill)
        await responder.stdout.readline()
        yield await held.enter_async_context(await nats.connect(url))


async def respond(url: str) -> None:
    async def echo(message) -> None:
        await bus.publish(message.reply, message.data)

    bus = await nats.connect(url)
    await bus.subscribe("echo", cb=echo)
    await bus.flush()
    await bus.flush()  # the first ping can overtake the subscription
    print("ready", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(respond(sys.argv[1]))
