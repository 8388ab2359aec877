"""`tidegate gateway`: the console and HTTP, in this process."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from tidegate.bus.profile import Profile
from tidegate.gateway.settings import GATEWAY_PORT, GatewaySettings

app = typer.Typer()


@app.command()
def gateway(
    nats_url: Annotated[str, Option(help="The server, or a cluster's with commas between.")],
    nats_ca: Annotated[str, Option(metavar="PATH", help="The CA of its certificate.")] = "",
    nats_cert: Annotated[str, Option(metavar="PATH", help="If it asks for a client's.")] = "",
    nats_key: Annotated[str, Option(metavar="PATH", help="The key of --nats-cert.")] = "",
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = GATEWAY_PORT,
    public_url: Annotated[str, Option(help="Where people and programs reach it.")] = "",
    allow_host: Annotated[
        list[str] | None, Option(help="Another name that it is reached by. It can be repeated.")
    ] = None,
    tls_cert: Annotated[Path | None, Option(help="Serve HTTPS with this certificate.")] = None,
    tls_key: Annotated[Path | None, Option(help="The key of --tls-cert.")] = None,
    allow_plain_http: Annotated[
        bool, Option("--allow-plain-http", help="Listen beyond loopback without TLS.")
    ] = False,
    key_file: Annotated[
        Path | None, Option(help="Seals tokens, so that they outlast a restart and suit replicas.")
    ] = None,
) -> None:
    """Serve the console and the protocol over HTTP, until SIGTERM or Ctrl-C drains it."""
    from tidegate.gateway.app import run  # slow to import

    run(
        GatewaySettings(
            Profile(nats_url, tls_ca=nats_ca, tls_cert=nats_cert, tls_key=nats_key),
            host=host,
            port=port,
            public_url=public_url,
            allow_hosts=tuple(allow_host or ()),
            tls_cert=tls_cert,
            tls_key=tls_key,
            allow_plain_http=allow_plain_http,
            key_file=key_file,
        )
    )
