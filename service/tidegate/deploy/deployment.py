"""A deployment's folder: from its settings come the credentials, profiles and NATS files."""

import asyncio
import secrets
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from hashlib import sha256
from pathlib import Path

import msgspec
from msgspec import Struct

from tidegate.bus.profile import Profile, find_profile
from tidegate.deploy import encryption, keys, natsconf
from tidegate.deploy.erasures import Erasures
from tidegate.deploy.files import locked, read_toml, require_unix, write_private, write_toml
from tidegate.deploy.settings import (
    DEFAULT_TENANT,
    FEED_READER,
    LOG_STREAMS,
    WORKER,
    Auth,
    Deployment,
    Tenants,
    check_settings,
    login_name,
    read_settings,
    write_settings,
)
from tidegate.errors import InvalidRequest
from tidegate.wire import subjects
from tidegate.wire.subjects import Permissions
from tidegate.worker.storage import registry
from tidegate.worker.storage.jetstream import open_storage

# Kept apart from the profiles, so that moving one to where it is used does not rotate it.
SECRETS_FILE = ".secrets.toml"
REVOKED_FILE = ".revoked.toml"  # an id for each name's latest revocation, even one made offline
STORAGE = f"{WORKER}+storage"  # no principal can have this name
# Beside the logins, and never rotated. As a bare string, it also has 0.1.0 refuse the folder, where
# it would start a server without the store's key.
DIGEST_KEY = "+digest_key"
CA_FILE = "ca.pem"
TENANTS_AT_ONCE = 32  # so that no request to create a stream waits out its time behind the others

CANNOT_SYNC = (
    "This nats-server is for development only: before 2.10 it cannot sync each append, so a power "
    "cut can lose two minutes of answered operations, and with them taint and spent budgets."
)


class Secret(Struct, frozen=True):
    """A password or a seed. With `creds`, also its token and the permissions signed into that."""

    auth: Auth
    value: str
    token: str = ""
    signed: str = ""


def profile_path(folder: Path, principal: str, tenant: str = DEFAULT_TENANT) -> Path:
    return folder / f"{login_name(tenant, principal)}.toml"


def worker_profile(folder: Path) -> Profile:
    worker = find_profile(profile_path(folder, WORKER))
    assert worker is not None
    return worker


def editing(folder: Path, *, existing: bool = False) -> AbstractContextManager[None]:
    """Lock the folder. Hold it from reading the settings to publishing, or changes can be lost."""
    require_unix()
    if existing:
        read_settings(folder)
    elif folder.is_file():
        raise InvalidRequest(f"{folder} is a file: --dir names a folder")
    elif not folder.exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private(folder / ".gitignore", "*\n")
    return locked(folder / ".edit.lock")


def write_files(folder: Path, settings: Deployment, rotate: Collection[str] = ()) -> list[str]:
    """Bring the folder into line with `settings`, with new secrets for the logins in `rotate`.

    Returns the public keys of the creds files that this retired, which only the account can revoke.
    """
    check_settings(settings)
    folder = folder.absolute()
    logins = dict(_logins(settings))
    stored = read_toml(folder / SECRETS_FILE, dict[str, Secret | str], {})
    old = {name: secret for name, secret in stored.items() if isinstance(secret, Secret)}
    digest_key = str(stored.get(DIGEST_KEY) or secrets.token_hex(32))
    kept = {n: s for n, s in old.items() if s.auth == settings.auth and n not in rotate}
    new = {name: _issue(folder, settings, name, logins[name], kept.get(name)) for name in logins}
    for stem in new.keys() - old.keys():
        if (path := folder / f"{stem}.toml").exists():
            raise InvalidRequest(f"{path} is in the way: move it, or name another --dir")
    for needed in filter(None, (settings.tls_cert, settings.tls_key)):
        (folder / needed).stat()  # a missing file raises before anything is written
    if settings.auth != "creds":
        encryption.provide_key(folder, folder / settings.store)
    if settings.tls_ca:
        write_private(folder / CA_FILE, (folder / settings.tls_ca).read_text("utf-8-sig"))

    if revoked := {name: secrets.token_hex(8) for name in old.keys() - new.keys()}:
        earlier = read_toml(folder / REVOKED_FILE, dict[str, str], {})
        write_toml(folder / REVOKED_FILE, earlier | revoked)
    write_toml(folder / SECRETS_FILE, new | {DIGEST_KEY: digest_key})
    write_settings(folder, settings)
    retired = {n: s for n, s in old.items() if n not in new or new[n].value != s.value}
    for name in retired:
        for suffix in (".toml", ".nk", ".creds"):
            (folder / f"{name}{suffix}").unlink(missing_ok=True)
    _write_profiles(folder, settings, new, digest_key)
    if settings.auth != "creds":
        users = {name: (_server_fields(name, new[name]), logins[name]) for name in logins}
        _write_server_files(folder, settings, users)
    return [keys.public_key(s.value) for s in retired.values() if s.auth == "creds"]


def server_text(folder: Path) -> str:
    """The server's configuration, less its users. Empty if the folder has none."""
    path = folder / natsconf.SERVER_FILE
    return path.read_text("utf-8") if path.exists() else ""


def users_digest(folder: Path) -> str:
    """A hash of the server's list of users, to tell whether it has loaded the latest."""
    paths = filter(Path.exists, (folder / name for name in natsconf.LOGIN_FILES))
    return sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()


async def publish_roles(folder: Path, settings: Deployment) -> list[str]:
    """Store every tenant's principals, wait until all workers obey that, and repeat erasures.

    Returns what the operator should know of settings that could not be put in force.
    """
    notices = []
    worker = worker_profile(folder)
    async with open_storage(worker, "tidegate init") as storage:
        await registry.prepare(storage, settings.replicas, max_bytes=settings.stream_bytes)
        dropped: Tenants = {tenant: {} for tenant in await registry.tenant_names(storage)}
        if settings.sync_always and not storage.can_sync:
            notices.append(CANNOT_SYNC)
    if settings.auth != "creds":
        encryption.provide_key(folder, folder / settings.store)  # a new store can be marked now
        if encryption.unencrypted(folder / settings.store):
            notices.append(encryption.NOT_ENCRYPTED)
    revoked = read_toml(folder / REVOKED_FILE, dict[str, str], {})
    at_once = asyncio.Semaphore(TENANTS_AT_ONCE)

    async def publish(tenant: str, roles: dict[str, list[str]]) -> None:
        readers = settings.readers(tenant)
        roles = {name: held for name, held in roles.items() if name not in readers}
        ids = {name: id for name in roles if (id := revoked.get(login_name(tenant, name)))}
        async with at_once:
            streams = await registry.write_roles(
                worker,
                tenant,
                roles,
                replicas=settings.replicas,
                log_streams=settings.log_streams or LOG_STREAMS,
                max_bytes=settings.stream_bytes,
                revocations=ids,
            )
            notices.extend(await Erasures(folder, worker, tenant).repeat())
            async with open_storage(worker, "tidegate init") as storage:
                consumers = list(map(subjects.reader_consumer, readers))
                feed = subjects.feed_stream(tenant)
                await storage.keep_consumers(feed, subjects.READER_PREFIX, consumers)
        if settings.log_streams not in (streams, None):
            notices.append(
                f"The tenant {tenant!r} keeps log_streams = {streams}: the setting is for new ones."
            )

    await asyncio.gather(*(publish(*item) for item in (dropped | settings.tenants).items()))
    return notices


def _logins(settings: Deployment) -> Iterator[tuple[str, Permissions]]:
    yield WORKER, subjects.worker_permissions()
    yield STORAGE, subjects.storage_permissions(settings.jetstream_domain)
    for tenant, principals in settings.tenants.items():
        for principal, roles in principals.items():
            permit = subjects.agent_permissions
            if FEED_READER in roles:
                permit = subjects.reader_permissions
            elif "approver" in roles:
                permit = subjects.approver_permissions
            yield login_name(tenant, principal), permit(tenant, principal)


def _issue(
    folder: Path, settings: Deployment, name: str, permissions: Permissions, kept: Secret | None
) -> Secret:
    """A login's secret: the one that it has, where that still serves, or a new one."""
    if settings.auth == "password":
        return kept or Secret("password", secrets.token_hex(24))
    seed = kept.value if kept else keys.new_seed()
    if settings.auth == "nkey":
        return Secret("nkey", seed)
    issuer = keys.read_account_seed(folder / settings.signing_key)
    claims = {
        "type": "user",
        "pub": {"allow": permissions.publish},
        "sub": {"allow": permissions.subscribe},
        **dict.fromkeys(("subs", "data", "payload"), -1),
        **({"issuer_account": settings.account} if settings.account else {}),
    }
    signed = msgspec.json.encode((keys.public_key(issuer), claims)).decode()
    if kept and kept.signed == signed:
        return kept
    return Secret(
        "creds", seed, keys.sign_token(issuer, keys.public_key(seed), name, claims), signed
    )


def _write_server_files(
    folder: Path, settings: Deployment, users: dict[str, natsconf.User]
) -> None:
    readers = {
        (tenant, name): users.pop(login_name(tenant, name))
        for tenant in settings.tenants
        for name in settings.readers(tenant)
    }
    for name, text in (
        (natsconf.READERS_FILE, natsconf.readers_config(readers, settings.jetstream_domain)),
        (natsconf.USERS_FILE, natsconf.users_config(list(users.values()))),
        (natsconf.SERVER_FILE, natsconf.server_config(folder, settings)),
    ):
        write_private(folder / name, text)


def _write_profiles(
    folder: Path, settings: Deployment, issued: dict[str, Secret], digest_key: str
) -> None:
    def write(name: str, fields: dict[str, str]) -> None:
        fields |= _profile_fields(folder, name, issued[name])
        fields |= {"tls_ca": CA_FILE} if settings.tls_ca else {}
        write_toml(folder / f"{name}.toml", fields)

    storage = _profile_fields(folder, STORAGE, issued[STORAGE])
    second = {f"storage_{key}": value for key, value in storage.items()}
    second |= {"jetstream_domain": settings.jetstream_domain} if settings.jetstream_domain else {}
    write(WORKER, {"url": settings.worker_url or settings.url, "digest_key": digest_key, **second})
    for tenant, principals in settings.tenants.items():
        for principal in principals:
            identity = {"url": settings.url, "tenant": tenant, "principal": principal}
            write(login_name(tenant, principal), identity)


def _profile_fields(folder: Path, name: str, secret: Secret) -> dict[str, str]:
    """How a profile names this login. A key goes in a file of its own, for any NATS client."""
    match secret.auth:
        case "password":
            return {"user": name, "password": secret.value}
        case "nkey":
            write_private(folder / f"{name}.nk", secret.value + "\n")
            return {"nkey_file": f"{name}.nk"}
        case "creds":
            write_private(folder / f"{name}.creds", keys.creds_text(secret.token, secret.value))
            return {"creds_file": f"{name}.creds"}


def _server_fields(name: str, secret: Secret) -> dict[str, str]:
    if secret.auth == "password":
        return {"user": name, "password": secret.value}
    return {"nkey": keys.public_key(secret.value)}
