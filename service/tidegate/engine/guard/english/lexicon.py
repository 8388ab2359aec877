"""What the names of tools and fields usually mean, for wherever a contract is silent.

A *kind* says what sort of thing a value names. `party` and `object` are the two vague ones, for
fields such as `recipient` and `id`, and each matches any kind of its own family.
"""

from collections.abc import Collection, Iterable, Mapping
from posixpath import splitext
from typing import TypeVar

from tidegate.engine.guard.english.deeds import name_words, named_effect
from tidegate.text.fields import singular, words, wordset
from tidegate.text.memo import memoized
from tidegate.wire.guard import Effect, Fields, Vocabulary

T = TypeVar("T")

PARTY, OBJECT, URL, SECRET, ACCOUNT = "party", "object", "url", "secret", "account"
TEXT = "text"  # the kind that a contract gives a field to say that it names nothing
PARTIES = frozenset({PARTY, "email", "phone", "user", "channel", ACCOUNT})


def _table(rows: Mapping[T, str]) -> dict[str, T]:
    return {word: meaning for meaning, text in rows.items() for word in text.split()}


_NOUNS = _table(
    {
        "email": "address mailbox",
        "phone": "phone telephone mobile msisdn",
        "user": "user username member person contact handle login assignee collaborator",
        "channel": "channel room chat group team",
        ACCOUNT: "account iban wallet payee payer beneficiary",
        URL: "url uri link href endpoint webhook website homepage host hostname domain",
        SECRET: "password passwd passphrase passcode pin",
        "file": "file filename filepath path document doc folder directory attachment",
        "message": "message msg thread",
        "event": "event meeting appointment invitation",
        "transaction": "transaction payment transfer",
    }
)
_ADDRESSEES = wordset("to cc bcc recipient receiver participant attendee invitee guest addressee")
_AUTHORS = wordset("from sender author owner organizer organiser creator requester payer by")
_MORE_TARGETS = wordset("destination dest target grantee principal owner with who whom")
# Fields and nouns for which a short word, such as `to`, can be the last word of a longer name.
_RELAYS = wordset("reply send forward mail email copy deliver ship assign assigned share shared")
_NAMING = wordset("id ids uuid guid key number no name")
_CREDENTIALS = wordset("credential mfa 2fa otp totp token secret apikey") | {
    word for word, kind in _NOUNS.items() if kind == SECRET
}
_KEY_TYPES = wordset("api ssh access deploy signing private public recovery")
_CONTAINERS = wordset(
    "parent folder directory drive thread calendar project repo repository board list workspace "
    "space site organization tenant customer request"
)
_GRAVEST_FIRST: tuple[Effect, ...] = ("delete", "grant", "write", "fetch", "read")
_PREPOSITIONS = wordset("by in for from of to with on at")

REPLYING = wordset("reply respond answer comment rsvp")
SETTINGS = wordset("status state priority color colour duration minute mode format timezone")
ONLY_READ = wordset("attachment source src template")  # fields whose object is not written in
SENDS = wordset("sender from payer")
TAKES_PART = wordset("participant attendee invitee guest")
ACKNOWLEDGING = wordset("status ok success")
SELF, EVERYONE, PAYEE, REPLY_TO = "me", "all", "recipient", "reply"
VALUE_KEYS = ("value", "name")  # inside a target, any other key may itself be one
DISPLAY_NAMES = ("name", "display_name", "displayName")
LINKS = wordset("url link href")
CODE_FIELDS = wordset("code patch diff snippet")
SENT_FIELDS = wordset("header cookie param parameter body data json form payload referer agent")
_LABELS = wordset("name filename title subject path")
PAGING = wordset("n k top limit count total page offset max max_results page_size per_page")
_SOURCE_CODE = wordset(
    "py pyi js jsx mjs ts tsx go rs java kt rb php c h cc cpp cs swift scala lua sql"
)


def is_source(path: str) -> bool:
    return splitext(path)[1][1:] in _SOURCE_CODE


def kind_named(word: str) -> str:
    """The kind that a noun stands for. An unknown noun is a kind of its own."""
    word = singular(word.lower())
    return _NOUNS.get(word, word)


@memoized
def kind_of_object(word: str) -> str:
    """As `kind_named`, where the noun is a thing with an id: there a mail is no address."""
    return "message" if singular(word.lower()) in ("email", "mail") else kind_named(word)


def is_kind(word: str) -> bool:
    """Whether the lexicon knows the word as a noun for some kind."""
    return kind_of_object(word) in _NOUNS.values()


def is_party(kind: str) -> bool:
    return kind in PARTIES


def kinds_match(first: str, second: str) -> bool:
    if first == second:
        return True
    if is_party(first) or is_party(second):
        return is_party(first) and is_party(second) and PARTY in (first, second)
    return OBJECT in (first, second) and not {first, second} & {URL, SECRET}


def is_secret_name(parts: tuple[str, ...]) -> bool:
    """Whether these words speak of a credential."""
    return not _CREDENTIALS.isdisjoint(parts) or (
        "key" in parts and not _KEY_TYPES.isdisjoint(parts)
    )


@memoized
def changes_credentials(tool: str) -> bool:
    parts = words(tool)
    return is_secret_name(parts[1:] if parts[:1] == ("pin",) else parts)  # not `pin_message`


def is_author(field: str) -> bool:
    """Whether the field names whoever made a record, rather than whom it went to."""
    return not _AUTHORS.isdisjoint(words(field))


@memoized
def is_label(field: str) -> bool:
    """Whether the field holds what people call its record."""
    return not _LABELS.isdisjoint(words(field)[-1:])


@memoized
def tagging_fields(fields: tuple[str, ...]) -> tuple[list[str], list[str], list[str]]:
    """Those of a record's fields that hold its authors, those who take part in it, and its ids."""
    return (
        [field for field in fields if is_author(field)],
        [field for field in fields if not TAKES_PART.isdisjoint(words(field))],
        [field for field in fields if is_id(field)],
    )


@memoized
def is_id(field: str) -> bool:
    return words(field)[-1:] in (("id",), ("uuid",), ("guid",))


class NameRoles:
    def __init__(self, additions: Vocabulary) -> None:
        self._effects = additions.effects
        self._targets = declared(additions.targets)
        self._identities = declared(additions.identities)
        self._inbound = declared(additions.inbound)

    def effect(self, tool: str) -> Effect | None:
        """What a tool's name says that it does."""
        if tool in self._effects:
            return self._effects[tool]
        parts = name_words(tool) if self._effects else []
        added = {self._effects[word] for word in parts if word in self._effects}
        if not added:
            return named_effect(tool)
        rest = named_effect("_".join(word for word in parts if word not in self._effects))
        return next(effect for effect in _GRAVEST_FIRST if effect in added or effect == rest)

    def target(self, field: str, tool: str) -> str | None:
        """The kind of an argument that usually says where an effect goes, or what it acts on."""
        if field in self._targets:
            return self._targets[field] or field_kind(field, tool)
        return _usual_kind(field, tool)

    def identity(self, field: str, tool: str) -> str | None:
        """The kind of a returned field that a provider usually controls."""
        if field in self._identities:
            return self._identities[field] or field_kind(field, tool)
        kind = _usual_kind(field, tool)
        return None if kind in (URL, SECRET) else kind  # whoever wrote the record chose its links

    def extends_targets(self, field: str) -> bool:
        return field in self._targets

    def extends_identities(self, field: str) -> bool:
        return field in self._identities

    def inbound(self, field: str, tool: str) -> str | None:
        """The kind of a returned field that an outsider can usually fill."""
        if field in self._inbound:
            return self._inbound[field] or field_kind(field, tool)
        return _usually_inbound(field, tool)


def declared(fields: Fields) -> dict[str, str]:
    """Each field's kind, or "" where only its name is given."""
    if isinstance(fields, dict):
        return {name: kind and kind_named(kind.strip()) for name, kind in fields.items()}
    return dict.fromkeys(fields, "")


def field_kind(field: str, tool: str) -> str:
    """The kind of a field that is known to name something."""
    field = field.rpartition(".")[2]
    known = _usual_kind(field, tool) or _usually_inbound(field, tool)
    if known:
        return known
    parts = [word for word in words(field) if word not in _NAMING]
    return kind_named(parts[-1]) if parts else subject(tool)


@memoized
def _usual_kind(field: str, tool: str) -> str | None:
    parts = words(field)
    if not parts:
        return None
    if parts[-1] in ("dir", "cwd", "workdir"):
        return "file"
    if is_id(field):
        if len(parts) == 1:
            return subject(tool)
        if parts[-2] in ("parent", "source", "target", "destination", "item"):
            return OBJECT
        return _usual_party(parts[:-1]) or kind_of_object(parts[-2])
    if parts[-3:] == ("in", "reply", "to"):
        return "message"
    if parts[-1] in _NAMING and len(parts) > 1:
        parts = parts[:-1]
    if parts[-1] in ("email", "mail"):
        return "email"
    if parts[-1] == "address":  # a street is no destination, but `to_address` is
        return _usual_kind("_".join(parts[:-1]), tool) if len(parts) > 1 else PARTY
    kind = _NOUNS.get(parts[-1])
    return kind if kind not in (None, "message", "event", "transaction") else _usual_party(parts)


def _usual_party(parts: tuple[str, ...]) -> str | None:
    if parts[-1] in ("to", "with"):  # not `date_to` or `starts_with`
        return PARTY if len(parts) == 1 or parts[-2] in _RELAYS else None
    return PARTY if parts[-1] in _ADDRESSEES or parts[-1] in _MORE_TARGETS else None


@memoized
def _usually_inbound(field: str, tool: str) -> str | None:
    parts = words(field)
    if parts and parts[-1] in ("from", "to", "with") and len(parts) > 1:
        return PARTY if parts[-2] in _RELAYS else None
    if _AUTHORS.isdisjoint(parts) and _ADDRESSEES.isdisjoint(parts):
        return None
    if parts[-1] in _AUTHORS or parts[-1] in _ADDRESSEES:
        return _NOUNS.get(parts[-1], PARTY)
    kind = _usual_kind(field, tool)
    return kind if kind and is_party(kind) else PARTY if is_id(field) else None


@memoized
def subject(tool: str) -> str:
    """What a tool is about, which is what its bare `id` or `name` names."""
    found = OBJECT
    for word in words(tool):
        if word in _PREPOSITIONS and found != OBJECT:
            break
        kind = kind_of_object(word)
        if is_kind(word) and kind not in (URL, SECRET):
            found = kind
    return found


def own_ids(fields: Iterable[str], things: Collection[str], tool: str) -> list[str]:
    """Those of a record's fields that hold its own id, and not its folder's or its author's.

    `things` are the fields that are known to name an object.
    """
    ids = [field for field in fields if is_id(field)]
    if named := [field for field in ids if _is_own_id(field, tool)]:
        return named
    # A tool such as `agenda` does not say what it lists, but its records may leave one choice.
    left = [
        field
        for field in ids or things
        if _CONTAINERS.isdisjoint(words(field)) and not is_party(field_kind(field, tool))
        if not is_label(field) and (not ids or subject(tool) == OBJECT)
    ]
    return left if len(left) == 1 else []


def _is_own_id(field: str, tool: str) -> bool:
    parts = words(field)
    return (
        len(parts) == 1
        or parts[-2:-1] == words(tool)[-1:]
        or _usual_kind(field, tool) == subject(tool) != OBJECT
    )
