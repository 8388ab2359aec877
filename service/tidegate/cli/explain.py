"""`tidegate explain`: why one recorded decision came out as it did."""

from pathlib import Path
from typing import Annotated

import typer

from tidegate.audit.cases import case_files, write_files
from tidegate.audit.export import explanation
from tidegate.audit.logs import fetch_events, fetch_revisions, fetch_versions
from tidegate.audit.replay import PolicyWithMetadata
from tidegate.audit.terminal import decision_lines
from tidegate.audit.trail import Trail, read_trail
from tidegate.cli.connecting import tenant_of, with_admin
from tidegate.cli.options import (
    ExtraFunctorsOption,
    JsonOption,
    ProfileOption,
    RevealOption,
    SettingsOption,
)
from tidegate.cli.output import print_json, print_lines, print_result
from tidegate.cli.worker import operator_functors
from tidegate.client.admin import Admin
from tidegate.engine.datasets import DataSet
from tidegate.errors import InvalidRequest
from tidegate.wire.decision import split_decision_id

app = typer.Typer()


@app.command()
def explain(
    decision: Annotated[str, typer.Argument(help="The decision's id: SESSION/CHECK.")],
    case: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="A new folder for it, as a case for `policy test`."),
    ] = None,
    functors: ExtraFunctorsOption = None,
    settings: SettingsOption = None,
    reveal: RevealOption = False,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a recorded decision: the call, the rules, the evidence and its path to the call."""
    session, check = split_decision_id(decision)
    if not session:
        raise InvalidRequest(f"{decision!r} is not a decision's id, which is SESSION/CHECK")
    if case is not None and case.exists():
        raise InvalidRequest(f"{case} exists: name a new folder, so that no policy is overwritten")
    published: dict[str, PolicyWithMetadata] = {}
    versions: dict[str, DataSet] = {}

    async def fetch(admin: Admin) -> Trail:
        events = await fetch_events(admin, session, reveal)
        if case is not None:
            await fetch_revisions(admin, session, events, published)
            await fetch_versions(admin, [e for e in events if e.operation.id == check], versions)
        return read_trail(session, events)

    trail = with_admin(profile, fetch)
    step = trail.checked(check)
    if case is None:
        if as_json:
            print_json(explanation(trail, step))
        else:
            print_lines(decision_lines(trail, step))
        return
    loaded = operator_functors(functors, settings)
    try:
        files = case_files(trail, step, tenant_of(profile), published, loaded, versions)
    except InvalidRequest as error:
        if reveal:
            raise
        raise InvalidRequest(f"{error}. If a masked value decided it, give --reveal") from None
    case.mkdir(mode=0o700, parents=True)  # it holds the session's messages
    write_files(case, files)
    paths = [str(case / name) for name in files]
    print_result(as_json, {"id": decision, "files": paths}, (f"wrote {path}" for path in paths))
