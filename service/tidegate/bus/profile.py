"""A profile: the address of the service, and the identity and credentials to use there."""

import os
import re
import tomllib
from functools import lru_cache
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tidegate.errors import InvalidRequest
from tidegate.wire.subjects import checked_name

_CREDENTIALS = ("user", "password", "nkey_file", "creds_file")
_PATHS = (
    "nkey_file",
    "creds_file",
    "tls_ca",
    "tls_cert",
    "tls_key",
    "storage_nkey_file",
    "storage_creds_file",
)


class Profile(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The settings in a profile's TOML file. Paths in the file are relative to it.

    `url` may list a cluster's servers, with commas between. A worker's profile has no tenant or
    principal. Its `storage_` credentials are a second NATS user, who alone may use JetStream;
    without them the first does both jobs. On a leaf node, `jetstream_domain` names the hub's.
    A worker keys its digests of secrets with `digest_key`.
    """

    url: str
    tenant: str = ""
    principal: str = ""
    user: str = ""
    password: str = ""
    nkey_file: str = ""
    creds_file: str = ""
    tls_ca: str = ""
    tls_cert: str = ""
    tls_key: str = ""
    storage_user: str = ""
    storage_password: str = ""
    storage_nkey_file: str = ""
    storage_creds_file: str = ""
    jetstream_domain: str = ""
    digest_key: str = ""

    @property
    def address(self) -> str:
        """The URL less any credentials in it, for messages."""
        return re.sub(r"(^|(?<=,))(\s*\w+://)?[^,]*@", r"\2", self.url)

    def for_storage(self) -> "Profile":
        """The profile with which a worker reaches JetStream."""
        second = {name: getattr(self, f"storage_{name}") for name in _CREDENTIALS}
        return replace(self, **second) if any(second.values()) else self

    def __repr__(self) -> str:
        return f"Profile({self.address!r}, tenant={self.tenant!r}, principal={self.principal!r})"

    def __rich_repr__(self) -> list[tuple[str, object]]:  # or rich would print every field
        return [("url", self.address), ("tenant", self.tenant), ("principal", self.principal)]


class KeyedProfile(Profile, frozen=True):
    """With a seed, or a creds file's text, that is in no file: one of a gateway's callers'."""

    seed: str = ""
    creds: str = ""


_VARIABLES = {f"TIDEGATE_{name.upper()}": name for name in Profile.__struct_fields__}


def find_profile(profile: str | os.PathLike[str] | Profile | None = None) -> Profile | None:
    """The given profile, else the environment's, else None.

    An environment that is half set raises, or a typing error would put the in-process engine,
    with no floor and no log, in the service's place.
    """
    if isinstance(profile, Profile):
        return _checked(profile, "the profile")
    if profile is None:
        profile = os.environ.get("TIDEGATE_PROFILE")
    if profile is None:
        return _from_environment()
    if not os.fspath(profile):
        raise InvalidRequest("the profile's path is empty: check TIDEGATE_PROFILE")
    path = os.path.abspath(os.path.expanduser(profile))
    try:
        stat = os.stat(path)
        return _from_file(path, (stat.st_ino, stat.st_mtime_ns, stat.st_size))
    except OSError as error:
        if "://" in os.fspath(profile):
            raise InvalidRequest("a profile is a TOML file; a URL goes in TIDEGATE_URL") from None
        raise InvalidRequest(f"cannot read the profile {path}: {error.strerror}") from None


def _from_environment() -> Profile | None:
    found = [variable for variable in _VARIABLES if variable in os.environ]
    if not found:
        return None
    if "TIDEGATE_URL" not in found:
        raise InvalidRequest(f"{found[0]} is set, but neither TIDEGATE_URL nor TIDEGATE_PROFILE is")
    fields = {_VARIABLES[variable]: os.environ[variable] for variable in found}
    return _checked(Profile(**fields), "the TIDEGATE_ environment")


@lru_cache(maxsize=32)
def _from_file(path: str, _stamp: object) -> Profile:
    try:
        profile = msgspec.convert(tomllib.loads(Path(path).read_text("utf-8-sig")), Profile)
    except UnicodeDecodeError:
        raise InvalidRequest(f"the profile {path} is not UTF-8; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise InvalidRequest(f"the profile {path} is not valid: {error}") from None
    files = {
        name: str(Path(path).parent / os.path.expanduser(getattr(profile, name)))
        for name in _PATHS
        if getattr(profile, name)
    }
    return _checked(replace(profile, **files), f"the profile {path}")


def _checked(profile: Profile, origin: str) -> Profile:
    try:
        for url in profile.url.split(","):
            if not re.fullmatch(r"((nats|tls)://)?[^\s/]+/?", url.strip()):
                raise InvalidRequest("`url` should look like nats://host:4222 or tls://host:4222")
        if profile.tenant or profile.principal:
            checked_name(profile.tenant, "tenant")
            checked_name(profile.principal, "principal")
        if profile.jetstream_domain:
            checked_name(profile.jetstream_domain, "JetStream domain")
        for one in (profile, profile.for_storage()):
            if bool(one.user) != bool(one.password):
                raise InvalidRequest("`user` and `password` go together")
            if sum(map(bool, (one.user, one.nkey_file, one.creds_file))) > 1:
                raise InvalidRequest("give only one of `user`, `nkey_file` and `creds_file`")
        if profile.tls_key and not profile.tls_cert:
            raise InvalidRequest("`tls_key` needs `tls_cert`")
    except InvalidRequest as error:
        raise InvalidRequest(f"{origin} is not valid: {error}") from None
    return profile
