"""Workload W on an OPA server: history preloaded, no decision log, kept-alive connections."""

import asyncio
import contextlib
import functools
import socket
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from msgspec import json

from benchmarks import workload


class Connection:
    """The least HTTP that will do, so that the client's cost is not counted against OPA."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def check(self, length: int, tool: str, key: str) -> bool:
        return await self.ask(session=f"s{length}", current=f"m{length - 1}", tool=tool, key=key)

    async def ask(self, **asked: object) -> bool:
        return json.decode(await self.send("POST", "w/allow", {"input": asked}))["result"]

    async def load(self, length: int) -> None:
        results: dict[str, dict[str, list[str]]] = {}
        for n, result in enumerate(workload.results(length)):
            if result:
                results.setdefault(result[0], {})[result[1]] = [f"m{n}"]
        inputs = {f"m{n}": [f"m{n - 1}"] if n else [] for n in range(length)}
        await self.send("PUT", f"sessions/s{length}", {"inputs": inputs, "results": results})

    def close(self) -> None:
        self._writer.close()

    async def send(self, method: str, path: str, value: object) -> bytes:
        body = json.encode(value)
        head = f"{method} /v1/data/{path} HTTP/1.1\r\nHost: opa\r\nContent-Length: {len(body)}"
        self._writer.write(f"{head}\r\n\r\n".encode() + body)
        length = (await self._reader.readuntil(b"\r\n\r\n")).partition(b"Content-Length: ")[2]
        return await self._reader.readexactly(int(length.split()[0])) if length else b""


class Opa:
    def __init__(self, port: int) -> None:
        self._port = port
        self._loaded: set[int] = set()
        self.connections: list[Connection] = []

    async def connect(self) -> Connection:
        self.connections.append(Connection(*await asyncio.open_connection("127.0.0.1", self._port)))
        return self.connections[-1]

    async def caller(self, length: int) -> Callable[[str, str], Awaitable[bool]]:
        """A connection of its own, which checks against a history of that length."""
        connection = await self.connect()
        if length not in self._loaded:
            await connection.load(length)
            self._loaded.add(length)
        return functools.partial(connection.check, length)


@contextlib.asynccontextmanager
async def serve(*, for_reading: bool = True) -> AsyncIterator[Opa]:
    """A store that is tuned `for_reading` is slower to write."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["opa", "run", "--server", f"--addr=127.0.0.1:{port}", "--log-level=error"]
    command += ["--skip-version-check", *["--optimize-store-for-read-speed"] * for_reading]
    with subprocess.Popen([*command, Path(__file__).with_name("w.rego")]) as process:
        opa = Opa(port)
        try:
            async with asyncio.timeout(30):
                while True:
                    with contextlib.suppress(OSError):
                        await opa.connect()
                        break
                    await asyncio.sleep(0.05)
            yield opa
        finally:
            for connection in opa.connections:
                connection.close()
            process.terminate()
