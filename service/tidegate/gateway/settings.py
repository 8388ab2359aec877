"""A gateway's settings."""

import ipaddress
from pathlib import Path

import ada_url
from msgspec import Struct

from tidegate.bus.profile import Profile, find_profile
from tidegate.errors import InvalidRequest

GATEWAY_PORT = 8422
MIN_KEY_CHARACTERS = 32


class GatewaySettings(Struct, frozen=True):
    """`server` has the address of NATS and the TLS files for it, and no login."""

    server: Profile
    host: str = "127.0.0.1"
    port: int = GATEWAY_PORT
    public_url: str = ""
    allow_hosts: tuple[str, ...] = ()
    tls_cert: Path | None = None
    tls_key: Path | None = None
    allow_plain_http: bool = False
    key_file: Path | None = None

    def check(self) -> None:
        if "@" in self.server.url:
            raise InvalidRequest("the gateway holds no login: take it out of the URL of NATS")
        find_profile(self.server)
        if bool(self.tls_cert) != bool(self.tls_key):
            raise InvalidRequest("--tls-cert and --tls-key go together")
        if not (is_loopback(self.host) or self.tls_cert or self.allow_plain_http):
            raise InvalidRequest(
                f"on {self.host!r} passwords would cross the network in the clear. Give --tls-cert "
                "and --tls-key, or --allow-plain-http if a proxy in front does TLS"
            )

    def names(self) -> frozenset[str]:
        """Those that a request's Host may have."""
        urls = ["localhost", *filter(None, [self.public_url, *self.allow_hosts])]
        origins = (origin_of(url if "://" in url else f"http://{url}") for url in urls)
        return frozenset(ada_url.URL(origin).hostname.rstrip(".") for origin in origins)

    def key(self) -> bytes | None:
        if self.key_file is None:
            return None
        if len(key := self.key_file.read_bytes().strip()) < MIN_KEY_CHARACTERS:
            raise InvalidRequest(f"{self.key_file} needs {MIN_KEY_CHARACTERS} random characters")
        return key


def origin_of(url: str) -> str:
    """A gateway's address as a browser spells it."""
    try:
        parsed = ada_url.URL(url)
        if parsed.protocol in ("http:", "https:") and parsed.href == f"{parsed.origin}/":
            return str(parsed.origin)
    except ValueError:
        pass
    raise InvalidRequest(
        "a gateway's URL looks like https://host or http://host:8422, with no path"
    )


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False
