"""`tidegate policy push|list|floor`: the operator's policies. They take the `admin` role."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from tidegate.audit.words import moment
from tidegate.cli.connecting import with_admin
from tidegate.cli.options import JsonOption, ProfileOption
from tidegate.cli.output import print_result, table
from tidegate.client.admin import Admin
from tidegate.errors import InvalidRequest
from tidegate.wire.base import Fact
from tidegate.wire.rollouts import Published

app = typer.Typer()

MetadataOption = Annotated[
    str,
    typer.Option(
        envvar="TIDEGATE_POLICY_METADATA",
        metavar="JSON",
        help='PolicyMetadata rows, as [["CallLimit", "refund", "3"]].',
    ),
]


@app.command()
def push(
    file: Annotated[Path, typer.Argument(help="The policy.")],
    name: Annotated[
        str | None,
        typer.Option(envvar="TIDEGATE_POLICY_NAME", help="By default the file's, less `.dl`."),
    ] = None,
    metadata: MetadataOption = "[]",
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Publish a policy that sessions choose by `policy_name`. Live sessions follow it."""
    rows = _facts(metadata)
    chosen = file.stem if name is None else name
    published = with_admin(profile, lambda admin: admin.push(chosen, file, rows))
    _print_published("policy", published, as_json)


@app.command()
def floor(
    file: Annotated[Path | None, typer.Argument(help="The policy.")] = None,
    clear: Annotated[
        bool, typer.Option("--clear", envvar="TIDEGATE_CLEAR_FLOOR", help="Remove the floor.")
    ] = False,
    metadata: MetadataOption = "[]",
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Set the policy that every session of the tenant must also satisfy."""
    if (file is None) != clear:
        raise InvalidRequest("give the floor's file, or --clear; `policy list` shows the floor")
    if file is None:
        with_admin(profile, Admin.clear_floor)
        print_result(as_json, None, ["There is no floor now."])
        return
    rows = _facts(metadata)
    published = with_admin(profile, lambda admin: admin.set_floor(file, rows))
    _print_published("floor", published, as_json)


@app.command("list")
def list_policies(profile: ProfileOption = None, as_json: JsonOption = False) -> None:
    """List the floor and the published policies."""
    policies = with_admin(profile, Admin.policies)
    listed = [("floor", policies.floor)] if policies.floor else []
    listed += [("named", policies.named[name]) for name in sorted(policies.named)]
    rows = ((kind, p.name, p.revision, p.by, moment(p.time)) for kind, p in listed)
    header = "KIND", "NAME", "REVISION", "BY", "SINCE"
    lines = table(header, rows) if listed else ["There is no floor and no published policy."]
    print_result(as_json, {"floor": policies.floor, "named": policies.named}, lines)


def _facts(text: str) -> tuple[Fact, ...]:
    try:
        return msgspec.json.decode(text, type=tuple[Fact, ...])
    except (msgspec.DecodeError, UnicodeEncodeError) as error:
        raise InvalidRequest(f"--metadata takes JSON rows of three strings: {error}") from None


def _print_published(kind: str, new: Published, as_json: bool) -> None:
    line = f"The {kind} {new.name!r} is in force on every worker, as revision {new.revision}."
    print_result(as_json, new, [line])
