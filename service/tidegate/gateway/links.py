"""Asking a gateway for a one-time link to its console."""

from pathlib import Path

import httpx
import msgspec

from tidegate.bus.profile import Profile
from tidegate.deploy.settings import login_name
from tidegate.errors import InvalidRequest, Unavailable
from tidegate.gateway.settings import is_loopback, origin_of
from tidegate.wire.results import Failure


class _LinkReply(msgspec.Struct):
    url: str = ""
    error: Failure | None = None


def one_time_link(gateway: str, profile: Profile) -> str:
    url = httpx.URL(f"{origin_of(gateway)}/v1/links")
    secure = url.scheme == "https"
    if not (secure or is_loopback(url.host)):
        raise InvalidRequest("credentials go to a gateway only over https, or on loopback")
    keys = profile.nkey_file or profile.creds_file
    secret = Path(keys).read_text("utf-8-sig") if keys else profile.password
    login = login_name(profile.tenant, profile.principal), secret
    try:
        # Without TLS, a proxy that the environment names would read the credentials.
        reply = httpx.post(url, auth=login, timeout=30, trust_env=secure)
        answer = msgspec.json.decode(reply.content, type=_LinkReply)
    except (httpx.HTTPError, ValueError) as error:
        raise Unavailable(f"no gateway answered at {gateway}: {error}") from None
    if not answer.url:
        raise answer.error.exception() if answer.error else Unavailable(f"{gateway} gave no link")
    return answer.url
