"""`tidegate data put|list|delete`: the tables that policies read. They take the `admin` role."""

from pathlib import Path
from typing import Annotated

import typer

from tidegate.audit.words import counted, moment
from tidegate.cli.connecting import with_admin
from tidegate.cli.options import JsonOption, ProfileOption
from tidegate.cli.output import print_result, table
from tidegate.client.admin import Admin
from tidegate.client.datafiles import read_data_file
from tidegate.client.datarows import load_data
from tidegate.engine.datasets import DataSets
from tidegate.errors import InvalidRequest

app = typer.Typer()

SetArgument = Annotated[str, typer.Argument(help='The name in `.input X(data="name")`.')]


@app.command()
def put(
    name: SetArgument,
    file: Annotated[Path, typer.Argument(help="CSV, TSV, JSON or JSON Lines.")],
    header: Annotated[
        bool | None,
        typer.Option(help="Whether the first line names the columns, where that is unclear."),
    ] = None,
    separator: Annotated[
        str | None, typer.Option(help="One character, or `tab`, where that is unclear.")
    ] = None,
    encoding: Annotated[str, typer.Option(help="Such as cp1252 or utf-16.")] = "utf-8",
    allow_empty: Annotated[
        bool, typer.Option("--allow-empty", help="Accept a file with no rows.")
    ] = False,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Replace a data set's rows with a file's. Live sessions follow it."""
    data = read_data_file(
        file,
        header=header,
        separator="\t" if separator in ("tab", r"\t") else separator,
        encoding=encoding,
        allow_empty=allow_empty,
        guess=False,
    )
    info = with_admin(profile, lambda admin: admin.put_data(name, data))
    columns = f"the columns {', '.join(info.columns)}" if info.columns else "no header"
    line = (
        f"The data set {name!r} is in force on every worker, as version {info.version}: "
        f"{counted(info.rows, 'row')}, with {columns}."
    )
    print_result(as_json, info, [line])


@app.command("list")
def list_data(profile: ProfileOption = None, as_json: JsonOption = False) -> None:
    """List the data sets in force."""
    sets = with_admin(profile, Admin.data_sets)
    rows = (
        (name, s.version, f"{s.rows:,}", f"{s.bytes:,}", ",".join(s.columns), s.by, moment(s.time))
        for name, s in sorted(sets.items())
    )
    header = "NAME", "VERSION", "ROWS", "BYTES", "COLUMNS", "BY", "SINCE"
    print_result(as_json, sets, table(header, rows) if sets else ["There is no data set."])


@app.command()
def delete(name: SetArgument, profile: ProfileOption = None, as_json: JsonOption = False) -> None:
    """Remove a data set. A session whose own policy reads it is denied every call from then on."""
    with_admin(profile, lambda admin: admin.delete_data(name))
    print_result(as_json, None, [f"There is no data set {name!r} now."])


def given_data(options: list[str] | None) -> DataSets:
    """The sets that a command's --data options name."""
    sets = {}
    for name, _, file in (option.partition("=") for option in options or ()):
        if not file or name in sets:
            raise InvalidRequest("--data takes NAME=FILE, once for each name")
        sets[name] = load_data(name, Path(file))
    return sets
