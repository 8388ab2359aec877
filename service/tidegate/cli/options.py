"""The options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_FOLDER = Path(".tidegate")

ProfileOption = Annotated[
    Path | None, typer.Option(envvar="TIDEGATE_PROFILE", help="The connection profile (TOML).")
]
JsonOption = Annotated[
    bool, typer.Option("--json", envvar="TIDEGATE_JSON", help="Print JSON, for machines.")
]
RevealOption = Annotated[
    bool,
    typer.Option(
        "--reveal",
        allow_from_autoenv=False,  # or it would stay on unnoticed
        help="Show card numbers and keys. It takes the admin role.",
    ),
]
FolderOption = Annotated[
    Path,
    typer.Option("--dir", envvar="TIDEGATE_DIR", help="The folder of credentials and settings."),
]
SettingsOption = Annotated[
    Path | None,
    typer.Option(envvar="TIDEGATE_SETTINGS", help="The workers' limits and options (TOML)."),
]
ExtraFunctorsOption = Annotated[
    list[str] | None,
    typer.Option(metavar="MODULE:ATTRIBUTE", help="The operator's functors, if not in --settings."),
]
DataOption = Annotated[
    list[str] | None,
    typer.Option("--data", metavar="NAME=FILE", help="The rows of a data set. It can be repeated."),
]
SessionsArgument = Annotated[
    list[str] | None, typer.Argument(help="Their ids; by default, all of the tenant's.")
]
