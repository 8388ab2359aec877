"""Where the service is, and who this program is to it."""

import os

from msgspec import Struct


class Profile(Struct, frozen=True, forbid_unknown_fields=True):
    """Paths in a profile's file are relative to that file."""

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


def find_profile(profile: str | os.PathLike[str] | Profile | None = None) -> Profile | None:
    """The given profile, else the environment's, else None."""
    if profile is None and not ("TIDEGATE_PROFILE" in os.environ or "TIDEGATE_URL" in os.environ):
        return None
    raise NotImplementedError
