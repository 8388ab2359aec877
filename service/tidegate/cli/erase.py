"""`tidegate erase`. It works on the store itself, so it needs the deployment's folder."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from tidegate.audit.words import counted
from tidegate.bus.profile import find_profile
from tidegate.cli.options import DEFAULT_FOLDER, JsonOption
from tidegate.cli.output import print_result, progress
from tidegate.deploy.deployment import editing, worker_profile
from tidegate.deploy.erasures import Erasures, unreadable
from tidegate.deploy.settings import DEFAULT_TENANT, FILE_NAME, read_settings
from tidegate.errors import InvalidRequest
from tidegate.text.masking import mask

app = typer.Typer()


@app.command()
def erase(
    entity: Annotated[str, typer.Option(help="Exactly as sessions give it.")],
    profile: Annotated[
        Path | None,
        typer.Option(envvar="TIDEGATE_PROFILE", help="An admin's. It names the tenant."),
    ] = None,
    folder: Annotated[
        Path | None,
        typer.Option(
            "--dir",
            envvar="TIDEGATE_DIR",
            help="The deployment's folder; by default the profile's.",
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would go.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Erase every session, ask and budget of an entity, so that no restore brings them back."""
    caller = find_profile(profile)
    folder = folder or (profile.expanduser().parent if profile else DEFAULT_FOLDER)
    if not (folder / FILE_NAME).exists():
        raise InvalidRequest(
            f"{folder} has no {FILE_NAME}: give the deployment's folder as --dir, since the "
            "receipt of an erasure is kept there"
        )
    with editing(folder):
        tenant, tenants = caller.tenant if caller else DEFAULT_TENANT, read_settings(folder).tenants
        if caller is None and list(tenants) != [tenant]:
            raise InvalidRequest("name the tenant, with the --profile of one of its admins")
        if caller and "admin" not in tenants.get(tenant, {}).get(caller.principal, ()):
            raise InvalidRequest(f"{caller.principal!r} does not hold the 'admin' role")
        erasures = Erasures(folder, worker_profile(folder), tenant)
        with progress("Reading the logs") as advance:
            found = asyncio.run(erasures.erase(entity, lambda: advance(1), dry_run=dry_run))
    budgets = [{"owner": o, "name": name, "key": mask(key)} for o, name, key in found.budgets]
    lines = [f"session {session}" for session in found.sessions]
    lines += (f"budget {name} ({owner})" for owner, name, _ in found.budgets)
    totals = len(found.sessions), found.asks, len(budgets)
    sums = ", ".join(map(counted, totals, ("session", "ask", "budget")))
    lines.append(f"{'Would erase' if dry_run else 'Erased'} {sums}.")
    if found.rows:
        lines.append(f"Took the entity out of {counted(found.rows, 'row')} of the feed.")
    if not dry_run:
        lines.append(f"Keep {erasures.folders[0]} up to date wherever you keep backups.")
    print_result(
        as_json, {"sessions": found.sessions, "asks": found.asks, "budgets": budgets}, lines
    )
    if found.damaged:
        raise InvalidRequest("\n".join(map(unreadable, found.damaged)))
    if not any(totals) and not found.rows:
        raise typer.Exit(1)
