"""`tidegate up`: a local service in the foreground."""

import shlex
import signal
import sys
import time
from contextlib import suppress
from typing import Annotated

import typer

from tidegate.bus.profile import find_profile
from tidegate.cli.options import DEFAULT_FOLDER, FolderOption, SettingsOption
from tidegate.cli.worker import read_worker_settings
from tidegate.deploy.deployment import users_digest
from tidegate.deploy.local import RUN_LOCK, Stack, free_port
from tidegate.errors import InvalidRequest, Unavailable
from tidegate.gateway.links import one_time_link
from tidegate.gateway.settings import GATEWAY_PORT
from tidegate.text.terminal import printable

app = typer.Typer()

WATCH_SECONDS = 0.2  # how soon a death, or a change made by `tidegate init`, is noticed
MAX_WORKERS = 256  # a mistyped count should not exhaust the machine


@app.command()
def up(
    folder: FolderOption = DEFAULT_FOLDER,
    port: Annotated[
        int | None,
        typer.Option(
            envvar="TIDEGATE_PORT",
            min=0,
            max=65535,
            help="0 picks a free one. By default the last one used, or 4222, if that is free.",
        ),
    ] = None,
    workers: Annotated[
        int,
        typer.Option(envvar="TIDEGATE_WORKERS", min=0, max=MAX_WORKERS, help="How many to start."),
    ] = 2,
    settings: SettingsOption = None,
    gateway: Annotated[bool, typer.Option(help="Also serve the console and HTTP.")] = True,
    gateway_port: Annotated[
        int | None,
        typer.Option(
            envvar="TIDEGATE_GATEWAY_PORT",
            min=0,
            max=65535,
            help=f"0 picks a free one. By default {GATEWAY_PORT}, if that is free.",
        ),
    ] = None,
) -> None:
    """Run a NATS server, workers and a gateway on loopback, until Ctrl-C. The data is kept."""
    if gateway and gateway_port and not free_port(gateway_port):
        raise InvalidRequest(f"cannot listen on port {gateway_port}: name another --gateway-port")
    chosen = read_worker_settings(settings)
    stack = Stack(folder, workers=workers, port=port, settings=chosen, echo=_report)
    with suppress(KeyboardInterrupt), stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.default_int_handler)
        for notice in stack.notices:
            _report(notice)
        if gateway:
            _open_gateway(stack, free_port(GATEWAY_PORT) if gateway_port is None else gateway_port)
        if stack.agent.exists():
            print(f"export TIDEGATE_PROFILE={shlex.quote(str(stack.agent))}")
        print(f"ready on {stack.url} with {workers} worker{'s' * (workers != 1)}", flush=True)
        _watch(stack)


def _open_gateway(stack: Stack, port: int) -> None:
    url = stack.add_gateway(port)
    print(f"gateway on {url}")
    if stack.operator.exists() and (operator := find_profile(stack.operator)):
        again = f"tidegate link {url} --profile {shlex.quote(str(stack.operator))}"
        print(f"console: {one_time_link(url, operator)}\n  It works once. For another: {again}")


def _watch(stack: Stack) -> None:
    """Until the server ends, report children that die and load what `tidegate init` changes."""
    running = list(stack.workers)
    credentials = stack.worker.read_bytes()
    loaded = (stack.folder / RUN_LOCK).read_text()
    while stack.server.alive:
        time.sleep(WATCH_SECONDS)
        for worker in [worker for worker in running if not worker.alive]:
            running.remove(worker)
            _report(
                f"worker {worker.pid} ended with code {worker.wait()}; start another with "
                f"`tidegate worker --profile {shlex.quote(str(stack.worker))}`"
            )
        for gateway in [gateway for gateway in stack.gateways if not gateway.alive]:
            stack.gateways.remove(gateway)
            _report(
                f"the gateway ended with code {gateway.wait()}; start another with "
                f"`tidegate gateway --nats-url {stack.url}`"
            )
        if (users := users_digest(stack.folder)) != loaded:
            loaded = users
            try:
                stack.reload()
                _report("nats-server reloaded its users")
            except InvalidRequest as error:
                _report(str(error))
            if (rotated := stack.worker.read_bytes()) != credentials:
                credentials = rotated
                for worker in running:
                    worker.kill()  # the server has cut it off, so it has nothing to drain
                running = [stack.add_worker() for _ in running]
    raise Unavailable("nats-server ended:\n  " + "\n  ".join(list(stack.server.output)[-5:]))


def _report(line: str) -> None:
    # Only the whole stack is "ready", also to a script that reads both streams as one.
    if not line.startswith("ready"):
        print(printable(line), file=sys.stderr)
