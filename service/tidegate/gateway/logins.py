"""A caller's credentials, and the tokens and one-time codes that stand for them."""

import re
import secrets
import time
from base64 import b64decode, urlsafe_b64decode, urlsafe_b64encode
from hashlib import sha256

import msgspec
import nkeys
from msgspec import Struct
from msgspec.structs import asdict, replace
from nacl.exceptions import CryptoError
from nacl.secret import SecretBox

from tidegate.bus.profile import KeyedProfile, Profile
from tidegate.deploy.keys import creds_text, public_key
from tidegate.deploy.settings import DEFAULT_TENANT
from tidegate.errors import LoginRefused
from tidegate.wire.subjects import is_name

TOKEN_SECONDS = 8 * 3600  # a working day
CODE_SECONDS = 600

WRONG = "these credentials are wrong, or no longer valid"

# Neither needs a line of its own, since a password field drops line breaks.
_SEED = re.compile(r"SU[A-Z2-7]{56}")
_JWT = re.compile(r"eyJ[\w-]+\.[\w-]+\.[\w-]{86}", re.ASCII)
_MAX_SECRET_CHARACTERS = 3_500  # a login must fit in the 4 KiB of a NATS protocol line


class Login(Struct, frozen=True, array_like=True):
    """`secret` is a password, or the text of an nkey or creds file."""

    user: str
    secret: str

    @staticmethod
    def from_basic(encoded: str) -> "Login":
        try:
            user, _, secret = b64decode(encoded, validate=True).decode().partition(":")
        except ValueError:
            raise LoginRefused("Basic credentials are the base64 of `user:password`") from None
        return Login(user, secret)

    def digest(self) -> bytes:
        return sha256(msgspec.json.encode(self)).digest()

    def profile(self, server: Profile) -> Profile:
        """The name only says which subjects to use. NATS refuses them unless they are its own."""
        tenant, dot, principal = self.user.rpartition(".")
        tenant = tenant if dot else DEFAULT_TENANT
        if not (is_name(tenant) and is_name(principal)):
            raise LoginRefused("a login name is `principal`, or `tenant.principal`")
        if not 0 < len(self.secret) <= _MAX_SECRET_CHARACTERS:
            raise LoginRefused(WRONG)
        named = replace(server, tenant=tenant, principal=principal)
        if not (seed := _SEED.search(self.secret)):
            return replace(named, user=self.user, password=self.secret)
        try:
            public_key(seed[0])
        except (nkeys.NkeysError, ValueError):
            raise LoginRefused(WRONG) from None
        creds = creds_text(jwt[0], seed[0]) if (jwt := _JWT.search(self.secret)) else ""
        return KeyedProfile(**asdict(named), seed=seed[0], creds=creds)

    def __repr__(self) -> str:
        return f"Login({self.user!r})"


class Tokens:
    """A token is a login and its expiry, sealed. So nothing is stored, and revoking still works."""

    def __init__(self, key: bytes) -> None:
        self._box = SecretBox(sha256(key).digest())

    def seal(self, login: Login, expires: float) -> str:
        sealed = self._box.encrypt(msgspec.json.encode((login, expires)))
        return urlsafe_b64encode(sealed).decode().rstrip("=")

    def open(self, token: str) -> Login:
        try:
            plain = self._box.decrypt(urlsafe_b64decode(token + "=="))
            login, expires = msgspec.json.decode(plain, type=tuple[Login, float])
            if time.time() < expires:
                return login
        except (CryptoError, ValueError):
            pass
        raise LoginRefused("this sign-in has expired: sign in again")


class Codes:
    """Each principal's latest one-time code. Its login is sealed under it, and it is not kept."""

    def __init__(self) -> None:
        self._sealed: dict[str, tuple[bytes, str]] = {}  # by user: the code's digest, and a token

    def issue(self, login: Login, expires: float) -> str:
        code = secrets.token_urlsafe(24)
        self._sealed[login.user] = _digest(code), Tokens(code.encode()).seal(login, expires)
        return code

    def redeem(self, code: str) -> Login:
        wanted = _digest(code)
        for user, (digest, token) in self._sealed.items():
            if secrets.compare_digest(digest, wanted):
                del self._sealed[user]
                return Tokens(code.encode()).open(token)
        raise LoginRefused("this link has been used or replaced: `tidegate link` makes another")


def _digest(code: str) -> bytes:
    return sha256(b"not the key: " + code.encode()).digest()
