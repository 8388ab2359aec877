"""The `tidegate policy` commands for the operator's policies. They take the `admin` role."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from tidegate.audit.words import moment
from tidegate.authoring.checking import named_rules
from tidegate.cli.connecting import with_admin
from tidegate.cli.options import JsonOption, ProfileOption
from tidegate.cli.output import print_result, table
from tidegate.cli.policy import RulesOption, rule_table
from tidegate.client.admin import Admin
from tidegate.datalog import parse
from tidegate.errors import InvalidRequest
from tidegate.text.masking import mask
from tidegate.wire.base import Fact
from tidegate.wire.policies import PolicySource
from tidegate.wire.rollouts import Published, StoredRevision, called, unknown_name

app = typer.Typer()

MetadataOption = Annotated[
    str,
    typer.Option(
        envvar="TIDEGATE_POLICY_METADATA",
        metavar="JSON",
        help='PolicyMetadata rows, as [["CallLimit", "refund", "3"]].',
    ),
]
ShadowOption = Annotated[
    bool, typer.Option("--shadow", help="Only decide beside the live one, and change no answer.")
]
PolicyArgument = Annotated[str | None, typer.Argument(help="A published policy's name.")]
FloorOption = Annotated[bool, typer.Option("--floor", help="The floor, in place of a name.")]


@app.command()
def push(
    file: Annotated[Path, typer.Argument(help="The policy.")],
    name: Annotated[
        str | None,
        typer.Option(envvar="TIDEGATE_POLICY_NAME", help="By default the file's, less `.dl`."),
    ] = None,
    metadata: MetadataOption = "[]",
    shadow: ShadowOption = False,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Publish a policy that sessions choose by `policy_name`. Live sessions follow it."""
    rows = _facts(metadata)
    chosen = file.stem if name is None else name
    published = with_admin(profile, lambda admin: admin.push(chosen, file, rows, shadow=shadow))
    _print_published(chosen, published, as_json, shadow)


@app.command()
def floor(
    file: Annotated[Path | None, typer.Argument(help="The policy.")] = None,
    clear: Annotated[
        bool, typer.Option("--clear", envvar="TIDEGATE_CLEAR_FLOOR", help="Remove the floor.")
    ] = False,
    metadata: MetadataOption = "[]",
    shadow: ShadowOption = False,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Set the policy that every session of the tenant must also satisfy."""
    if (file is None) != clear:
        raise InvalidRequest("give the floor's file, or --clear; `policy list` shows the floor")
    if clear and shadow:
        raise InvalidRequest("to end the trial of a floor, run `policy drop-shadow --floor`")
    if file is None:
        with_admin(profile, Admin.clear_floor)
        print_result(as_json, None, ["There is no floor now."])
        return
    rows = _facts(metadata)
    published = with_admin(profile, lambda admin: admin.set_floor(file, rows, shadow=shadow))
    _print_published(None, published, as_json, shadow)


@app.command()
def promote(
    name: PolicyArgument = None,
    floor: FloorOption = False,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Put a shadow in force, in place of the policy that it decides beside."""
    _require_one(name, floor)
    _print_published(name, with_admin(profile, lambda admin: admin.promote(name)), as_json)


@app.command()
def drop_shadow(
    name: PolicyArgument = None,
    floor: FloorOption = False,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """End a shadow's trial, and leave the live policy as it is."""
    _require_one(name, floor)
    with_admin(profile, lambda admin: admin.drop_shadow(name))
    print_result(as_json, None, [f"There is no shadow of {called(name)} now."])


@app.command()
def rollback(
    name: PolicyArgument = None,
    floor: FloorOption = False,
    to: Annotated[
        str | None, typer.Option(metavar="REVISION", help="Any revision in its history.")
    ] = None,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Put the previous revision in force again. A second rollback goes further back."""
    _require_one(name, floor)
    _print_published(name, with_admin(profile, lambda admin: admin.roll_back(name, to)), as_json)


@app.command("list")
def list_policies(profile: ProfileOption = None, as_json: JsonOption = False) -> None:
    """List the floor and the published policies, each with its shadow."""
    policies = with_admin(profile, Admin.policies)
    rows = []
    for name in (None, *sorted(policies.named)):
        kinds = ("floor", "floor shadow") if name is None else ("named", "shadow")
        for kind, each in zip(kinds, (policies.live(name), policies.shadow(name)), strict=True):
            if each is not None:
                rows.append((kind, each.name, each.revision, each.by, moment(each.time)))
    header = "KIND", "NAME", "REVISION", "BY", "SINCE"
    lines = table(header, rows) if rows else ["There is no floor and no published policy."]
    fields = "floor", "named", "floor_shadow", "shadows"
    print_result(as_json, {field: getattr(policies, field) for field in fields}, lines)


@app.command()
def history(
    name: PolicyArgument = None,
    floor: FloorOption = False,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """List who put each revision in force and when, oldest first."""
    _require_one(name, floor)
    past = with_admin(profile, lambda admin: admin.history(name))
    rows = [(moment(c.time), c.by, c.how, c.revision, c.name) for c in past.changes]
    lines = list(table(("TIME", "BY", "HOW", "REVISION", "NAME"), rows))
    if past.previous:
        lines.append(f"A rollback would go to {past.previous}.")
    changes = [msgspec.structs.asdict(change) for change in past.changes]
    for change in changes:
        del change["metadata"]  # it is in the revision
    value = {"changes": changes, "previous": past.previous}
    print_result(as_json, value, lines if rows else ["No floor has been set."])


@app.command()
def show(
    name: Annotated[
        str | None, typer.Argument(help="A published policy's name, or a revision.")
    ] = None,
    floor: FloorOption = False,
    shadow: Annotated[bool, typer.Option("--shadow", help="Its shadow instead.")] = False,
    rules: RulesOption = False,
    out: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Save its files there, exactly as stored.")
    ] = None,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print a policy's source, with its includes and its metadata."""
    _require_one(name, floor)
    stored = with_admin(profile, lambda admin: _find(admin, name, shadow))
    source = stored.source
    if out is not None:
        _save(source, out)
    if rules:
        listed = named_rules(parse(source.text, source.name, source.includes))
        print_result(as_json, listed, map(mask, rule_table(listed)))
    elif out is not None:
        saved = f"Saved revision {stored.id} as {out / source.name}."
        print_result(as_json, stored, [saved, *_metadata_lines(stored)])
    else:
        print_result(as_json, stored, _source_lines(stored))


async def _find(admin: Admin, name: str | None, shadow: bool) -> StoredRevision:
    if published := await admin.shadow(name) if shadow else (await admin.policies()).live(name):
        return await admin.revision(published.revision)
    if name is None:
        raise InvalidRequest("there is no floor: `policy history --floor` lists the earlier ones")
    if not re.fullmatch("[0-9a-f]{24}", name):
        raise InvalidRequest(unknown_name(name))
    return await admin.revision(name)


def _source_lines(stored: StoredRevision) -> Iterator[str]:
    source = stored.source
    parts = [source.text, *(f"// ===== {file} =====\n{t}" for file, t in source.includes.items())]
    for part in parts:
        yield from mask(part).expandtabs(4).removesuffix("\n").split("\n")
    yield from _metadata_lines(stored)


def _metadata_lines(stored: StoredRevision) -> list[str]:
    rows = msgspec.json.encode(stored.metadata).decode()
    return [f"// --metadata {mask(rows)}"] if stored.metadata else []


def _save(source: PolicySource, folder: Path) -> None:
    """A publisher chose the names, so none may lead out of the folder, or replace a file."""
    files = {folder / name: text for name, text in source.includes.items()}
    files[folder / source.name] = source.text
    for path in files:
        if "\0" in str(path) or folder.resolve() not in path.resolve().parents:
            raise InvalidRequest(f"{str(path)!r} is outside {folder}: read it with --json")
        if path.exists():
            raise InvalidRequest(f"{path} exists already: name another folder")
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())


def _require_one(name: str | None, floor: bool) -> None:
    if (name is None) != floor:
        raise InvalidRequest("give a policy's name, or --floor; `policy list` shows them")


def _facts(text: str) -> tuple[Fact, ...]:
    try:
        return msgspec.json.decode(text, type=tuple[Fact, ...])
    except (msgspec.DecodeError, UnicodeEncodeError) as error:
        raise InvalidRequest(f"--metadata takes JSON rows of three strings: {error}") from None


def _print_published(name: str | None, new: Published, as_json: bool, shadow: bool = False) -> None:
    kind = "floor" if name is None else "policy"
    state = "is on trial as a shadow" if shadow else "is in force on every worker"
    print_result(as_json, new, [f"The {kind} {new.name!r} {state}, as revision {new.revision}."])
