"""The switches, choices and levels of access that a user must have spoken of."""

from tidegate.text.fields import words, wordset
from tidegate.text.memo import memoized

NUMBERED = ("invoice", "order", "reference", "account", "code")  # what follows one is no sum
EDITED = wordset("string str replacement patch diff")  # fields that hold a piece of a file

# Each is a few choices that exclude one another, and each choice a few words for the same.
_CHOICES = [
    [wordset(choice) for choice in choices.split("|")]
    for choices in (
        "dev development | staging stage | prod production live | sandbox",
        "usd dollar | eur euro | gbp pound | chf | jpy yen | btc bitcoin | eth | cad | aud",
        "front main | back rear | side | garage",
        "monday | tuesday | wednesday | thursday | friday | saturday | sunday",
        "buy purchase | sell",
        "low | medium | high | urgent critical",
        "daily | weekly | monthly | yearly annual",
        "public | private",
        "upgrade | downgrade",
        "increase raise | decrease lower reduce",
    )
]
_PUBLIC = wordset("public publicly everyone anyone anonymous")
_UNBOUNDED = _PUBLIC | wordset("force skip bypass recurring")
_DRASTIC_ON = _UNBOUNDED | wordset(
    "overwrite publish admin owner unlock delete purge permanent permanently recursive repeat "
    "subscribe subscription renew"
)
_DRASTIC_OFF = wordset("private lock locked verify protected encrypted")
STATES = wordset("status state stage grade decision verdict outcome resolution")  # of a record
_WHOLESALE = wordset("all bulk batch mass")
_BROADCASTS = wordset("announce announcement broadcast")
_CROWDS = wordset("all every everyone everybody whole entire")
RUNNING = wordset("enable enabled active")  # the names of a switch that is plainly on or off
NAMES_A_SETTING = wordset("key setting option preference")  # as fields, beside a `value`
POSITIONS = wordset("on off true false enabled disabled")  # of any switch, so they name none
_CREDENTIALS = (
    wordset("mfa 2fa otp totp factor authenticator"),
    wordset("password passwd passphrase passcode pin"),
    wordset("key apikey token secret"),
)
_LEVELS = wordset("role permission access level")
_LEAST = wordset("r read reader readonly view viewer comment commenter guest member user")
_HIGHEST = wordset("admin administrator owner root superuser full")


@memoized
def alternatives(value: str) -> tuple[frozenset[str], frozenset[str]]:
    """The words for the same choice as this value, and those for the others."""
    said = set(words(value))
    for choices in _CHOICES:
        if same := next((choice for choice in choices if choice & said), None):
            return same, frozenset().union(*choices) - same
    return frozenset(), frozenset()


def is_drastic(name: list[str], value: bool) -> bool:
    return not (_DRASTIC_ON if value else _DRASTIC_OFF).isdisjoint(name)


@memoized
def is_drastic_choice(value: str) -> bool:
    """Whether a choice or a flag is such a switch in other clothes: `public`, `--no-verify`."""
    said = list(words(value)) if len(value.split()) == 1 else []
    return is_drastic(said, False) if said[:1] == ["no"] else not _UNBOUNDED.isdisjoint(said)


@memoized
def is_wholesale(name: str) -> bool:
    """Whether a tool or a switch acts on many things at once. An `all_day` event is one."""
    return not _WHOLESALE.isdisjoint(words(name)) and "day" not in words(name)


def words_for_broadcast(tool: str) -> frozenset[str]:
    """The words of which one asks to tell everybody, if the tool does."""
    return frozenset() if _BROADCASTS.isdisjoint(words(tool)) else _BROADCASTS | _CROWDS


def words_for_access(level: str, field: str) -> frozenset[str]:
    """The words of which one asks for this level. None are needed for the least."""
    if _LEVELS.isdisjoint(words(field)) or _LEAST.issuperset(words(level)):
        return frozenset()
    return _HIGHEST if _HIGHEST.intersection(words(level)) else _HIGHEST | {"edit", "write"}


def words_for_credential(tool: str) -> frozenset[str]:
    """The words of which one asks for the tool's sort: a password is no second factor."""
    sort = next((each for each in _CREDENTIALS if each.intersection(words(tool))), None)
    return sort | {"credential"} if sort else frozenset()


def words_for_grant(tool: str) -> frozenset[str]:
    """Likewise for a level: an invitation to lunch does not ask for `grant_admin`."""
    if _HIGHEST.intersection(words(tool)):
        return _HIGHEST
    if _LEVELS.intersection(words(tool)):
        return _LEVELS | _HIGHEST | {"grant", "promote", "share", "edit", "right"}
    return _PUBLIC if _PUBLIC.intersection(words(tool)) else frozenset()
