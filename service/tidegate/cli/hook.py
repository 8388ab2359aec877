"""`tidegate hook install` and `uninstall`. Events are answered by `tidegate.hook.command`."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tidegate.bus.profile import find_profile
from tidegate.cli.options import ProfileOption
from tidegate.cli.output import print_lines
from tidegate.client.loading import load_policy
from tidegate.errors import InvalidRequest
from tidegate.hook import installing
from tidegate.hook.answering import private_folders
from tidegate.hook.hosts import HOSTS, NO_SERVICE

app = typer.Typer()

HostName = StrEnum("HostName", list(HOSTS))  # type: ignore[misc]
ProjectOption = Annotated[
    Path, typer.Option(exists=True, file_okay=False, resolve_path=True, help="Its top folder.")
]
_NEXT = {
    "claude": "Start a new conversation to use it.",
    "codex": "Codex skips a hook until you trust it: run /hooks there, then start anew.",
    "gemini": "Gemini CLI runs it only in a folder that you trust. Start a new conversation.",
}


@app.command()
def install(
    host: Annotated[
        list[HostName] | None, typer.Option(help="By default, claude. It can be repeated.")
    ] = None,
    project: ProjectOption = Path("."),
    profile: ProfileOption = None,
    policy: Annotated[
        Path | None, typer.Option(help="A policy file, in place of tidegate/coding_agent.dl.")
    ] = None,
    policy_name: Annotated[
        str | None, typer.Option(help="A policy that the operator has pushed.")
    ] = None,
) -> None:
    """Have Tidegate check a coding agent's calls in this project."""
    if os.name == "nt":
        raise InvalidRequest("the hook is started by a POSIX shell: on Windows, use WSL")
    if policy is not None and policy_name is not None:
        raise InvalidRequest("give --policy or --policy-name, not both")
    found = find_profile(profile) if profile else None
    if profile is None or found is None:
        raise InvalidRequest(NO_SERVICE)
    if not found.principal:
        raise InvalidRequest(f"{profile} is a worker's profile: give an agent's")
    private_folders(profile.expanduser(), project)
    options = ["--profile", os.path.abspath(profile.expanduser())]
    if policy is not None:
        load_policy(policy)  # only the service, which has the operator's functors, can compile it
        options += ["--policy", os.path.abspath(policy)]
    if policy_name is not None:
        options += [f"--policy-name={policy_name}"]
    for name in dict.fromkeys(map(str, host)) if host else ["claude"]:
        done = "Added the hook to" if installing.install(name, project, options) else "It is in"
        print_lines([f"{done} {project / HOSTS[name].settings}", _NEXT[name]])


@app.command()
def uninstall(
    host: Annotated[
        list[HostName] | None, typer.Option(help="By default, all. It can be repeated.")
    ] = None,
    project: ProjectOption = Path("."),
) -> None:
    """Take the hook out of this project's settings."""
    removed = [name for name in map(str, host or HOSTS) if installing.uninstall(name, project)]
    lines = [f"Took the hook out of {project / HOSTS[name].settings}" for name in removed]
    print_lines(lines or [f"The hook is not installed in {project}"])
