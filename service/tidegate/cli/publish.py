"""`tidegate policy push|list|floor`: the operator's policies. They take the `admin` role."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from tidegate.audit.words import moment
from tidegate.cli.inspecting import print_lines, with_service
from tidegate.cli.output import JsonOption, ProfileOption, print_json, print_table
from tidegate.errors import InvalidRequest
from tidegate.wire.admin import Published
from tidegate.wire.base import Fact

app = typer.Typer()

MetadataOption = Annotated[
    str,
    typer.Option(
        "--metadata",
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
    published = with_service(profile, lambda _, admin: admin.push(chosen, file, rows))
    _print_published(f"The policy {published.name!r}", published, as_json)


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
        with_service(profile, lambda _, admin: admin.clear_floor())
        print("null" if as_json else "There is no floor now.")
        return
    rows = _facts(metadata)
    published = with_service(profile, lambda _, admin: admin.set_floor(file, rows))
    _print_published(f"The floor {published.name!r}", published, as_json)


@app.command("list")
def list_policies(profile: ProfileOption = None, as_json: JsonOption = False) -> None:
    """List the floor and the published policies."""
    policies = with_service(profile, lambda _, admin: admin.policies())
    if as_json:
        print_json({"floor": policies.floor, "named": policies.named})
        return
    listed = [("floor", policies.floor)] if policies.floor else []
    listed += [("named", policies.named[name]) for name in sorted(policies.named)]
    if not listed:
        print("There is no floor and no published policy.")
        return
    print_table(
        ("KIND", "NAME", "REVISION", "BY", "SINCE"),
        ((kind, p.name, p.revision, p.by, moment(p.time)) for kind, p in listed),
    )


def _facts(text: str) -> tuple[Fact, ...]:
    try:
        return msgspec.json.decode(text, type=tuple[Fact, ...])
    except (msgspec.DecodeError, UnicodeEncodeError) as error:
        raise InvalidRequest(f"--metadata takes JSON rows of three strings: {error}") from None


def _print_published(what: str, published: Published, as_json: bool) -> None:
    if as_json:
        print_json(published)
    else:
        print_lines([f"{what} is in force on every worker, as revision {published.revision}."])
