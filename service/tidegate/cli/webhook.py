"""`tidegate approvals webhook`."""

import contextlib
import signal
from pathlib import Path
from typing import Annotated

import typer

from tidegate.cli.connecting import tenant_of, with_admin
from tidegate.cli.options import ProfileOption
from tidegate.client.admin import Admin
from tidegate.errors import InvalidRequest
from tidegate.worker.logformat import log_as_json

app = typer.Typer()


@app.command()
def webhook(
    url: Annotated[str, typer.Option(help="The receiver.")],
    public_url: Annotated[str, typer.Option(help="Where people reach the gateway.")],
    secret_file: Annotated[Path, typer.Option(help="Holds the signing secret, `whsec_...`.")],
    profile: ProfileOption = None,
) -> None:
    """Post a signed notice of each call that waits, with its link, until interrupted."""
    from tidegate.gateway.settings import origin_of  # these are slow to import
    from tidegate.gateway.webhook import Webhook, read_secret, receiver_of

    key = read_secret(secret_file.read_text("utf-8-sig", "replace"))
    hook = Webhook(receiver_of(url), key, origin_of(public_url), tenant_of(profile))

    async def announce(admin: Admin) -> None:
        if {"approver", "admin"}.isdisjoint(await admin.roles()):
            raise InvalidRequest("a webhook needs the 'approver' role, to see others' asks")
        print("ready: announcing the calls that wait", flush=True)
        await hook.announce(admin)

    log_as_json()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        with_admin(profile, announce)
