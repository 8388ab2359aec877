"""`tidegate status`: the workers, and what they hold for one tenant."""

from collections.abc import Iterator

import typer
from rich.filesize import decimal

from tidegate.audit.words import counted, moment
from tidegate.cli.connecting import with_admin
from tidegate.cli.options import JsonOption, ProfileOption
from tidegate.cli.output import print_result, table
from tidegate.client.admin import Admin
from tidegate.wire.admin import Status, WorkerStatus

app = typer.Typer()


@app.command()
def status(profile: ProfileOption = None, as_json: JsonOption = False) -> None:
    """Show the workers, sessions and rates of your tenant. It takes the `admin` role."""
    found = with_admin(profile, Admin.status)
    print_result(as_json, found, _lines(found))


def _lines(found: Status) -> Iterator[str]:
    size = decimal(found.stored_bytes)
    yield f"Tenant {found.tenant}: {counted(found.sessions, 'session')} in the log, {size}"
    streams = counted(found.log_streams, "log stream")
    yield f"nats-server {found.server_version}, {counted(found.replicas, 'replica')}, {streams}"
    yield ""
    header = "WORKER", "HOST", "PID", "VERSION", "STARTED", "SESSIONS", "PENDING", "OPS", "OPS/S"
    yield from table(header, map(_row, found.workers))


def _row(w: WorkerStatus) -> tuple[object, ...]:
    counts = (f"{count:,}" for count in (w.sessions, w.pending, w.operations))
    rate = f"{w.operations_per_second:,.1f}"
    return w.id, w.host, w.pid, w.version, moment(w.started), *counts, rate
