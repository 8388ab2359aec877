"""`tidegate status`: the workers, and what they hold for one tenant."""

import typer
from rich.filesize import decimal

from tidegate.audit.words import counted, moment
from tidegate.cli.inspecting import print_lines, with_service
from tidegate.cli.output import JsonOption, ProfileOption, print_json, print_table

app = typer.Typer()


@app.command()
def status(profile: ProfileOption = None, as_json: JsonOption = False) -> None:
    """Show the workers, sessions and rates of your tenant. It takes the `admin` role."""
    found = with_service(profile, lambda _, admin: admin.status())
    if as_json:
        print_json(found)
        return
    print_lines(
        [
            f"Tenant {found.tenant}: {counted(found.sessions, 'session')} in the log, "
            f"{decimal(found.stored_bytes)}",
            f"nats-server {found.server_version}, {counted(found.replicas, 'replica')}",
            "",
        ]
    )
    print_table(
        ("WORKER", "HOST", "PID", "VERSION", "STARTED", "SESSIONS", "PENDING", "OPS", "OPS/S"),
        (
            (
                *(w.id, w.host, w.pid, w.version, moment(w.started)),
                *(f"{n:,.0f}" for n in (w.sessions, w.pending, w.operations)),
                f"{w.operations_per_second:,.1f}",
            )
            for w in found.workers
        ),
    )
