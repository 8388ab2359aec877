"""`tidegate approvals list|watch|grant|reject`."""

import contextlib
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from tidegate.audit.calls import quoted
from tidegate.audit.terminal import ask_lines
from tidegate.audit.words import moment
from tidegate.cli.connecting import with_admin
from tidegate.cli.options import JsonOption, ProfileOption, RevealOption
from tidegate.cli.output import print_result
from tidegate.client.admin import Admin
from tidegate.client.connection import Client
from tidegate.errors import TidegateError
from tidegate.wire.admin import Ask
from tidegate.wire.decision import split_decision_id
from tidegate.wire.masking import masked_ask
from tidegate.wire.operations import APPROVAL_SECONDS
from tidegate.wire.results import Approval
from tidegate.wire.terms import describe

app = typer.Typer()

_DecisionArgument = Annotated[str, typer.Argument(help="The ask's id, as `list` prints it.")]
_ByOption = Annotated[str, typer.Option(help="The person behind this profile, for the log.")]


@app.command("list")
def list_asks(
    reveal: RevealOption = False, profile: ProfileOption = None, as_json: JsonOption = False
) -> None:
    """Show each call that waits, whole, with its terms, its reasons and their evidence."""

    async def fetch(admin: Admin) -> list[Ask]:
        view = await _view(admin, reveal)
        return list(map(view, await admin.client.asks()))

    asks = with_admin(profile, fetch)
    print_result(as_json, asks, (line for ask in asks for line in (*ask_lines(ask), "")))
    if not asks and not as_json:
        print("no call is waiting", file=sys.stderr)


@app.command()
def watch(
    reveal: RevealOption = False, profile: ProfileOption = None, as_json: JsonOption = False
) -> None:
    """Show the calls that wait, and then each new one, until interrupted."""

    async def follow(admin: Admin) -> None:
        view = await _view(admin, reveal)
        print("watching for calls that need approval; Ctrl-C stops", file=sys.stderr)
        async for ask in admin.watch_asks():
            shown = view(ask)
            print_result(as_json, shown, [*ask_lines(shown), ""])

    with contextlib.suppress(KeyboardInterrupt):
        with_admin(profile, follow)


@app.command()
def grant(
    decision: _DecisionArgument,
    by: _ByOption = "",
    seconds: Annotated[
        float | None,
        typer.Option(
            help="How long the grant stands.", show_default="as long as the ask could wait"
        ),
    ] = None,
    remember: Annotated[
        bool,
        typer.Option(
            "--remember",
            allow_from_autoenv=False,  # it is a choice about one ask
            help="Also stop asking about its targets, for the rest of the session.",
        ),
    ] = False,
    reveal: RevealOption = False,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Let this exact call pass once, when it has all the approvers that it needs."""
    send = partial(Client.approve, by=by, seconds=seconds, remember=remember)
    ask, approval = _review(profile, decision, reveal, send)
    reasons = ask.decision.reasons if ask and remember else ()
    targets = list(dict.fromkeys(reason.target for reason in reasons if reason.target))
    kept = "to be remembered then" if approval.needs else "remembered for the rest of the session"
    summary = [_outcome(approval), *(f"{kept}: {quoted(target)}" for target in targets)]
    standing = "granted" if approval.standing == "used" else approval.standing
    progress = {"standing": standing, "needs": approval.needs, "expires": approval.expires}
    result = {"decision": decision, **progress, "seconds": seconds, "ask": ask}
    print_result(
        as_json, result | ({"remembered": targets} if remember else {}), _shown(ask, summary)
    )


@app.command()
def reject(
    decision: _DecisionArgument,
    by: _ByOption = "",
    seconds: Annotated[
        float, typer.Option(help="How long the rejection stands.")
    ] = APPROVAL_SECONDS,
    reveal: RevealOption = False,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Turn this call down: while that stands, it is denied without asking."""
    ask, _ = _review(profile, decision, reveal, partial(Client.reject, by=by, seconds=seconds))
    summary = [f"rejected: this call is denied in the next {seconds:,.10g} seconds"]
    result = {"decision": decision, "standing": "rejected", "seconds": seconds, "ask": ask}
    print_result(as_json, result, _shown(ask, summary))


async def _view(admin: Admin, reveal: bool) -> Callable[[Ask], Ask]:
    """The worker masks asks for an approver, and leaves it to an admin's client."""
    if not reveal:
        return masked_ask
    await admin.policies()  # which is refused to all but an admin
    return lambda ask: ask


def _review(
    profile: Path | None,
    decision: str,
    reveal: bool,
    send: Callable[[Client, str], Awaitable[None]],
) -> tuple[Ask | None, Approval]:
    """The ask as it was before the review, and how it stands after."""

    async def answer(admin: Admin) -> tuple[Ask | None, Approval]:
        view = await _view(admin, reveal)
        ask = view(found) if (found := await admin.ask(decision)) else None
        await send(admin.client, decision)  # with no ask waiting, the session can say why
        try:
            return ask, await admin.client.attach(split_decision_id(decision)[0]).approval(decision)
        except TidegateError:  # the review is in, but its agent may have ended the session already
            return ask, Approval("expired")

    return with_admin(profile, answer)


def _outcome(approval: Approval) -> str:
    match approval.standing:
        case "pending":
            return f"granted in part: this call still needs {describe(approval.needs)}"
        case "granted":
            return f"granted: this call may run once, until {moment(approval.expires)}"
        case "used":
            return "granted: the agent has been allowed this call"
    return "your grant is logged, and the ask no longer waits"


def _shown(ask: Ask | None, summary: list[str]) -> list[str]:
    return [*ask_lines(ask), "", *summary] if ask else summary
