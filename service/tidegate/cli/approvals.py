"""`tidegate approvals list|watch|grant|reject`."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated

import typer

from tidegate.audit.terminal import ask_lines
from tidegate.cli.inspecting import print_lines, with_service
from tidegate.cli.output import JsonOption, ProfileOption, print_json
from tidegate.client.admin import Admin
from tidegate.client.connection import Client
from tidegate.wire.admin import Ask
from tidegate.wire.operations import APPROVAL_SECONDS

app = typer.Typer()

DecisionArgument = Annotated[str, typer.Argument(help="The ask's id, as `list` prints it.")]
ByOption = Annotated[str, typer.Option(help="The person behind this profile, for the log.")]
SecondsOption = Annotated[float, typer.Option(help="How long the answer stands.")]


@app.command("list")
def list_asks(profile: ProfileOption = None, as_json: JsonOption = False) -> None:
    """Show each call that waits, whole, with its reasons and evidence."""

    async def fetch(_: Client, admin: Admin) -> list[Ask]:
        return [ask async for ask in admin.asks()]

    asks = with_service(profile, fetch)
    if as_json:
        print_json(asks)
    elif asks:
        print_lines(line for ask in asks for line in (*ask_lines(ask), ""))
    else:
        print("no call is waiting", file=sys.stderr)


@app.command()
def watch(profile: ProfileOption = None, as_json: JsonOption = False) -> None:
    """Show the calls that wait, and then each new one, until interrupted."""

    async def follow(_: Client, admin: Admin) -> None:
        print("watching for calls that need approval; Ctrl-C stops", file=sys.stderr)
        async for ask in admin.watch_asks():
            if as_json:
                print_json(ask)
            else:
                print_lines([*ask_lines(ask), ""])

    with contextlib.suppress(KeyboardInterrupt):
        with_service(profile, follow)


@app.command()
def grant(
    decision: DecisionArgument,
    by: ByOption = "",
    seconds: SecondsOption = APPROVAL_SECONDS,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Let this exact call pass once."""
    _review(decision, True, by, seconds, profile, as_json)


@app.command()
def reject(
    decision: DecisionArgument,
    by: ByOption = "",
    seconds: SecondsOption = APPROVAL_SECONDS,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Turn this call down. While the answer stands, it is denied without asking again."""
    _review(decision, False, by, seconds, profile, as_json)


def _review(
    decision: str, granted: bool, by: str, seconds: float, profile: Path | None, as_json: bool
) -> None:
    async def rule(client: Client, admin: Admin) -> Ask | None:
        ask = await admin.ask(decision)
        # With no ask waiting, it is the session that can say why.
        await (client.approve if granted else client.reject)(decision, by=by, seconds=seconds)
        return ask

    ask = with_service(profile, rule)
    standing = "granted" if granted else "rejected"
    if as_json:
        print_json({"decision": decision, "standing": standing, "seconds": seconds, "ask": ask})
        return
    effect = "this call may run once" if granted else "this call is denied"
    print_lines([*ask_lines(ask), ""] if ask else [])
    print_lines([f"{standing}: {effect} in the next {seconds:,.10g} seconds"])
