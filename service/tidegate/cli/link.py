"""`tidegate link`: a one-time link that signs a browser in."""

from typing import Annotated

import typer

from tidegate.bus.profile import find_profile
from tidegate.cli.options import ProfileOption
from tidegate.errors import InvalidRequest
from tidegate.gateway.links import one_time_link
from tidegate.text.terminal import printable

app = typer.Typer()


@app.command()
def link(
    gateway: Annotated[str, typer.Argument(help="The gateway's URL.")],
    profile: ProfileOption = None,
) -> None:
    """Print a link that opens the console as this profile: once, within ten minutes."""
    found = find_profile(profile)
    if found is None or not found.principal:
        raise InvalidRequest("a link needs a principal's --profile, such as operator.toml")
    print(printable(one_time_link(gateway, found)))
