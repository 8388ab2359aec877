"""`deployment.toml`: where the service runs, and who may use it. It holds no secret."""

import re
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from tidegate.bus.profile import Profile, find_profile
from tidegate.deploy.files import read_toml, write_toml
from tidegate.errors import InvalidRequest
from tidegate.wire.subjects import checked_name

FILE_NAME = "deployment.toml"
DEFAULT_TENANT = "default"
DEFAULT_PORT = 4222
WORKER = "worker"
FEED_READER = "feed-reader"  # the role of a login that reads the feed, and is unknown to workers
LOG_STREAMS = 8  # for a new tenant, unless `log_streams` is set
MAX_LOG_STREAMS = 64  # each costs the server open files, and each worker a look every few seconds
MIN_STREAM_BYTES = 2**20

Auth = Literal["password", "nkey", "creds"]
Tenants = dict[str, dict[str, list[str]]]  # each tenant's principals, and their roles

_HEADER = "# After editing this file, run `tidegate init apply`.\n"


def first_principals() -> Tenants:
    return {DEFAULT_TENANT: {"agent": [], "operator": ["admin", "approver"]}}


class Deployment(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The contents of `deployment.toml`. Paths are relative to that file."""

    url: str
    worker_url: str = ""  # where workers reach NATS, if not at `url`
    auth: Auth = "password"
    signing_key: str = ""  # for `creds`: a file with the seed of the account, or of a signing key
    account: str = ""  # and in the second case the account's public key
    replicas: Annotated[int, Meta(ge=1, le=5)] = 1
    log_streams: Annotated[int, Meta(ge=1, le=MAX_LOG_STREAMS)] | None = None
    stream_bytes: Annotated[int, Meta(ge=0, le=2**62)] = 0  # each stream's `max_bytes`; 0 for none
    jetstream_domain: str = ""  # the hub's, if `url` is a leaf node
    tls_ca: str = ""
    # The rest of these shape nats.conf, which an existing cluster has no use for.
    listen: str = f"127.0.0.1:{DEFAULT_PORT}"
    store: str = "data"
    sync_always: bool = True
    tls_cert: str = ""
    tls_key: str = ""
    tenants: Tenants = field(default_factory=dict)

    def readers(self, tenant: str) -> list[str]:
        return [name for name, held in self.tenants.get(tenant, {}).items() if FEED_READER in held]

    def with_roles(self, tenant: str, principal: str, roles: list[str] | None) -> "Deployment":
        """With a principal added or changed, or for `None` removed. Its tenant stays."""
        principals = dict(self.tenants.get(tenant, {}))
        if roles is None:
            del principals[principal]
        else:
            principals[principal] = sorted(set(roles))
        return replace(self, tenants=self.tenants | {tenant: principals})


def login_name(tenant: str, principal: str) -> str:
    """A principal's NATS user, and the stem of its files."""
    return principal if tenant == DEFAULT_TENANT else f"{tenant}.{principal}"


def read_settings(folder: Path, missing: Deployment | None = None) -> Deployment:
    path = folder / FILE_NAME
    if missing is None and not path.exists():
        raise InvalidRequest(f"there is no {path}: run `tidegate init`, or name another --dir")
    return read_toml(path, Deployment, missing)


def write_settings(folder: Path, settings: Deployment) -> None:
    """An unchanged file is left alone, and so keeps its comments."""
    if not (folder / FILE_NAME).exists() or read_settings(folder) != settings:
        write_toml(folder / FILE_NAME, settings, _HEADER)


def check_settings(settings: Deployment) -> None:
    """Refuse settings that would write a broken or ambiguous set of files."""
    for url in (settings.url, settings.worker_url or settings.url):
        if "@" in url:
            raise InvalidRequest("a URL here goes into every profile, so it cannot hold a login")
        find_profile(Profile(url))
    if not re.fullmatch(r"\S+:\d{1,5}", settings.listen):
        raise InvalidRequest(f"`listen` should look like 127.0.0.1:4222, not {settings.listen!r}")
    if settings.jetstream_domain:
        checked_name(settings.jetstream_domain, "JetStream domain")
    if 0 < settings.stream_bytes < MIN_STREAM_BYTES:
        raise InvalidRequest(f"`stream_bytes` is in bytes, and at least {MIN_STREAM_BYTES:,}")
    if bool(settings.tls_cert) != bool(settings.tls_key):
        raise InvalidRequest("the server's TLS certificate and key go together")
    if (settings.auth == "creds") != bool(settings.signing_key):
        raise InvalidRequest("`creds` authentication and a signing key go together")
    # Compared in lower case, because some file systems do.
    taken = {WORKER: "the workers", Path(FILE_NAME).stem: FILE_NAME}
    for tenant, principals in settings.tenants.items():
        _claim(taken, f"{checked_name(tenant, 'tenant')}/", f"the tenant {tenant!r}")
        for principal, roles in principals.items():
            name = login_name(tenant, checked_name(principal, "principal"))
            _claim(taken, name, f"the principal {principal!r}")
            if FEED_READER in roles:
                _check_reader(settings, principal, roles)
            for role in roles:
                if not re.fullmatch(r"[^\s,]{1,128}", role):
                    raise InvalidRequest(f"a role is one word with no comma, not {role[:80]!r}")


def _check_reader(settings: Deployment, principal: str, roles: list[str]) -> None:
    if set(roles) != {FEED_READER}:
        raise InvalidRequest(f"{principal!r} is a {FEED_READER}, and so can hold no other role")
    if settings.auth == "creds":
        raise InvalidRequest(
            f"a {FEED_READER} needs a NATS account of its own, which with `creds` only NATS's "
            "operator can sign. Pipe `tidegate decisions --follow --json` to the SIEM instead"
        )


def _claim(taken: dict[str, str], name: str, claimant: str) -> None:
    if name.lower() in taken:
        raise InvalidRequest(f"{claimant} would share a name with {taken[name.lower()]}")
    taken[name.lower()] = claimant
