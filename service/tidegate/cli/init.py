"""`tidegate init`: a deployment's credentials and NATS configuration, and who may use it."""

import asyncio
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from msgspec.structs import replace

from tidegate.cli.options import DEFAULT_FOLDER, FolderOption, JsonOption
from tidegate.cli.output import print_result, table
from tidegate.deploy import deployment, local
from tidegate.deploy.natsconf import READERS_FILE, SERVER_FILE, USERS_FILE
from tidegate.deploy.settings import (
    DEFAULT_TENANT,
    FEED_READER,
    MAX_LOG_STREAMS,
    WORKER,
    Auth,
    Deployment,
    first_principals,
    login_name,
    read_settings,
)
from tidegate.errors import InvalidRequest, TidegateError, Unavailable

app = typer.Typer()
group = typer.Typer(invoke_without_command=True)
app.add_typer(group, name="init")


def _option(name: str, text: str, **more: Any) -> Any:
    # TIDEGATE_URL, TIDEGATE_TENANT and the like already describe a client's profile.
    variable = f"TIDEGATE_INIT_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", envvar=variable, help=text, **more)


PrincipalArgument = Annotated[str, typer.Argument(help="The principal.")]
TenantOption = Annotated[str, _option("tenant", "The principal's tenant.")]
Offline = Annotated[
    bool, _option("offline", "Change only the files; `tidegate init apply` does the rest later.")
]


@group.callback()
def init(
    context: typer.Context,
    folder: FolderOption = DEFAULT_FOLDER,
    url: Annotated[str | None, _option("url", "Where agents reach NATS.")] = None,
    worker_url: Annotated[str | None, _option("worker-url", "Where workers reach it.")] = None,
    auth: Annotated[Auth | None, _option("auth", "By default, password.")] = None,
    signing_key: Annotated[Path | None, _option("signing-key", "Seed that signs creds.")] = None,
    account: Annotated[str | None, _option("account", "The signing key's account.")] = None,
    replicas: Annotated[int | None, _option("replicas", "Copies of the log.", min=1, max=5)] = None,
    log_streams: Annotated[
        int | None,
        _option("log-streams", "Streams for a new tenant's log.", min=1, max=MAX_LOG_STREAMS),
    ] = None,
    stream_bytes: Annotated[
        int | None,
        _option("stream-bytes", "Each stream's limit, if the account needs one.", min=0, max=2**62),
    ] = None,
    domain: Annotated[
        str | None, _option("jetstream-domain", "The hub's, if NATS is a leaf node.")
    ] = None,
    listen: Annotated[str | None, _option("listen", "The server's HOST:PORT.")] = None,
    store: Annotated[Path | None, _option("store", "The server's data folder.")] = None,
    tls_ca: Annotated[Path | None, _option("tls-ca", "The authority that clients trust.")] = None,
    tls_cert: Annotated[Path | None, _option("tls-cert", "The server's certificate.")] = None,
    tls_key: Annotated[Path | None, _option("tls-key", "The server's private key.")] = None,
    empty: Annotated[bool, _option("no-default-tenant", "Start with no principals.")] = False,
) -> None:
    """Write credentials and NATS files, and manage principals.

    Run again, it keeps the credentials and changes only what is given.
    """
    if context.invoked_subcommand:
        for name in context.params:
            source = context.get_parameter_source(name)
            if source and source.name == "COMMANDLINE":  # or it would be silently dropped
                raise InvalidRequest(f"options go after `init {context.invoked_subcommand}`")
        return
    paths = {"signing_key": signing_key, "store": store, "tls_ca": tls_ca}
    paths |= {"tls_cert": tls_cert, "tls_key": tls_key}
    given: dict[str, Any] = {name: path and os.path.abspath(path) for name, path in paths.items()}
    given |= {"url": url, "worker_url": worker_url, "listen": listen, "account": account}
    given |= {"auth": auth, "replicas": replicas, "log_streams": log_streams}
    given |= {"stream_bytes": stream_bytes, "jetstream_domain": domain}
    with deployment.editing(folder):
        first = _first_settings(url, listen, bool(tls_cert))
        old = read_settings(folder, replace(first, tenants={}) if empty else first)
        if empty and DEFAULT_TENANT in old.tenants:
            raise InvalidRequest(
                f"{folder} already has the default tenant: take it out of deployment.toml, and "
                "run `tidegate init apply`"
            )
        settings = replace(old, **{k: v for k, v in given.items() if v is not None})
        _write_files(folder, settings)
    print(f"Wrote the profiles to {folder}. Next:")
    if settings.auth != "creds":
        print(f"  nats-server -c {folder / SERVER_FILE}   (or include {USERS_FILE} in an account)")
    print(f"  tidegate init apply --dir {folder}")
    print(f"  tidegate worker --profile {deployment.profile_path(folder, WORKER)}")


@group.command()
def add(
    name: PrincipalArgument,
    role: Annotated[list[str] | None, _option("role", "A role to hold. Repeatable.")] = None,
    tenant: Annotated[str | None, _option("tenant", "By default `default`, if it exists.")] = None,
    folder: FolderOption = DEFAULT_FOLDER,
    offline: Offline = False,
) -> None:
    """Add a principal, and its tenant if that is new. Prints the path of its profile."""
    with deployment.editing(folder, existing=True):
        settings = read_settings(folder)
        if tenant is None and DEFAULT_TENANT not in settings.tenants:
            raise InvalidRequest("this deployment has no default tenant: name one with --tenant")
        tenant = DEFAULT_TENANT if tenant is None else tenant
        if name in settings.tenants.get(tenant, {}):
            raise InvalidRequest(f"{name!r} already exists: see `tidegate init roles` or `rotate`")
        _apply(folder, settings.with_roles(tenant, name, role or []), offline)
    print(deployment.profile_path(folder, name, tenant))


@group.command()
def roles(
    name: PrincipalArgument,
    held: Annotated[list[str] | None, typer.Argument(metavar="[ROLE]...")] = None,
    none: Annotated[bool, _option("none", "Take every role away.")] = False,
    tenant: TenantOption = DEFAULT_TENANT,
    folder: FolderOption = DEFAULT_FOLDER,
    offline: Offline = False,
) -> None:
    """Replace a principal's roles."""
    if bool(held) == none:
        raise InvalidRequest("give the roles that it should hold, or --none")
    with deployment.editing(folder, existing=True):
        _apply(
            folder,
            _settings_with(folder, tenant, name).with_roles(tenant, name, held or []),
            offline,
        )


@group.command()
def rotate(
    name: Annotated[str, typer.Argument(help="The principal, or `worker`.")],
    tenant: TenantOption = DEFAULT_TENANT,
    folder: FolderOption = DEFAULT_FOLDER,
) -> None:
    """Replace a secret. Sessions and roles stay. Prints the path of the new profile."""
    with deployment.editing(folder, existing=True):
        login = login_name(tenant, name)
        settings = (
            read_settings(folder) if login == WORKER else _settings_with(folder, tenant, name)
        )
        logins = [WORKER, deployment.STORAGE] if login == WORKER else [login]
        _apply(folder, settings, offline=True, rotate=logins)
    print(deployment.profile_path(folder, name, tenant))


@group.command()
def revoke(
    name: PrincipalArgument,
    tenant: TenantOption = DEFAULT_TENANT,
    folder: FolderOption = DEFAULT_FOLDER,
    offline: Offline = False,
) -> None:
    """Remove a principal. Once this returns, every worker refuses it."""
    with deployment.editing(folder, existing=True):
        _apply(folder, _settings_with(folder, tenant, name).with_roles(tenant, name, None), offline)


@group.command()
def apply(folder: FolderOption = DEFAULT_FOLDER) -> None:
    """Put deployment.toml in force.

    It writes the files, creates the streams and stores the roles.
    """
    with deployment.editing(folder, existing=True):
        _apply(folder, read_settings(folder), offline=False)


@group.command("list")
def list_principals(folder: FolderOption = DEFAULT_FOLDER, as_json: JsonOption = False) -> None:
    """List the principals in deployment.toml."""
    tenants = read_settings(folder).tenants
    rows = (
        (tenant, name, ", ".join(held), deployment.profile_path(folder, name, tenant))
        for tenant, principals in tenants.items()
        for name, held in principals.items()
    )
    print_result(as_json, tenants, table(("TENANT", "PRINCIPAL", "ROLES", "PROFILE"), rows))


def _first_settings(url: str | None, listen: str | None, tls: bool) -> Deployment:
    """A new folder's settings. A port that is given once holds for both clients and server."""
    settings = Deployment("", tenants=first_principals())
    port = (listen or url or "").rpartition(":")[2]
    address = f"{local.LOOPBACK}:{port}" if port.isdecimal() else settings.listen
    return replace(settings, url=f"{'tls' if tls else 'nats'}://{address}", listen=address)


def _settings_with(folder: Path, tenant: str, name: str) -> Deployment:
    """The folder's settings, which must list this principal."""
    settings = read_settings(folder)
    if name not in settings.tenants.get(tenant, {}):
        raise InvalidRequest(f"the tenant {tenant!r} has no principal {name!r}")
    return settings


def _apply(
    folder: Path, settings: Deployment, offline: bool, rotate: list[str] | None = None
) -> None:
    """Write the files, have a local server load them, and unless `offline` store the roles."""
    before = deployment.users_digest(folder)
    _write_files(folder, settings, rotate)
    if deployment.users_digest(folder) != before and not local.wait_for_reload(folder):
        notice = f"{USERS_FILE} changed: send nats-server SIGHUP to load it"
        if any(map(settings.readers, settings.tenants)):
            notice = (
                f"{USERS_FILE} or {READERS_FILE} changed: send nats-server SIGHUP, and once it has "
                f"reloaded send another, without which a new {FEED_READER} cannot read"
            )
        print(notice, file=sys.stderr)
    if not offline:
        try:
            for notice in asyncio.run(deployment.publish_roles(folder, settings)):
                print(notice, file=sys.stderr)
        except TidegateError as error:
            raise Unavailable(
                f"{error}\nThe files are written, but the principals and roles are not in force "
                "until `tidegate init apply` succeeds."
            ) from None


def _write_files(folder: Path, settings: Deployment, rotate: list[str] | None = None) -> None:
    """Write the files, and say what only the operator can do to put them in force."""
    before = deployment.server_text(folder)
    retired = deployment.write_files(folder, settings, rotate or ())
    if before and deployment.server_text(folder) != before:
        print(
            f"{SERVER_FILE} changed: restart nats-server. Until then it may refuse a SIGHUP, "
            "and so keep its old users.",
            file=sys.stderr,
        )
    for key in retired:
        print(
            "NATS accepts the old creds file until its account revokes it: "
            f"nsc revocations add-user --user-public-key {key}",
            file=sys.stderr,
        )
