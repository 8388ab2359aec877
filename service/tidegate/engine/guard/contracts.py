"""A tool as the guard sees it: its contract, with the lexicon wherever that is silent."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from tidegate.engine.guard.english import deeds, lexicon, verbs
from tidegate.engine.guard.english.lexicon import TEXT, URL, NameRoles, declared, is_party
from tidegate.errors import InvalidRequest
from tidegate.text.fields import words
from tidegate.wire.guard import Contract, Effect

ITEMS = "*"  # as a field: each item of a return that is a bare list

FieldPath = tuple[str, ...]  # the keys that lead to a field; lists add none
FieldTrust = Literal["identity", "inbound", "listed", "undeclared"]


class FieldRole(NamedTuple):
    """What a returned field holds. An `undeclared` one vouches for nothing, but counts against.

    A `listed` one is a search result's own URL, which may be fetched and no more.

    `outside` is whether it says who a record is from or to, and `guessed` whether only the
    lexicon makes it an identity.
    """

    kind: str
    trust: FieldTrust
    outside: bool = False
    guessed: bool = False


def check_contract(contract: Contract) -> None:
    if not contract.name:
        raise InvalidRequest("a contract needs its tool's name")
    returned = (contract.identity_fields, contract.inbound_fields, contract.trusted_fields)
    for fields in (contract.target_fields, *returned):
        for field, kind in declared(fields).items():
            # As a kind of its own, `account.` would silently lose the rules on accounts.
            if kind and not (kind.isascii() and kind.replace("-", "_").isidentifier()):
                raise InvalidRequest(
                    f"the contract of {contract.name} gives {field!r} the kind {kind!r}, "
                    "but a kind is one plain word"
                )
    for field in sorted(set(contract.inbound_fields).intersection(contract.trusted_fields)):
        raise InvalidRequest(
            f"the contract of {contract.name} calls {field!r} both inbound and trusted"
        )


class GuardedTool:
    def __init__(self, name: str, contract: Contract | None, known: NameRoles) -> None:
        self.name = name
        self.contract = contract
        self._lexicon = known
        given = contract or Contract(name)
        self.confirms = given.confirms
        self.own_when = given.own_when
        self._typed = frozenset(given.response_fields)
        self._targets = declared(given.target_fields)
        self._identities = declared(given.identity_fields)
        self._inbound = declared(given.inbound_fields)
        self._trusted = declared(given.trusted_fields)
        self.effect: Effect | None = known.effect(name)
        # `write` is what a contract says by default, so a name that says more is believed.
        if contract and not (contract.effect == "write" and self.effect in ("delete", "grant")):
            self.effect = contract.effect
        self.reads = self.effect in ("read", "fetch")
        self.writes = self.effect in ("write", None)
        logs_in = verbs.LOGIN in deeds.deed_of(name).kinds
        self.is_request = False  # of an HTTP client, whose headers no model writes
        self.changes_credentials = not (self.reads or logs_in) and lexicon.changes_credentials(name)
        self.replies = not self.reads and not lexicon.REPLYING.isdisjoint(words(name))
        self.deed = deeds.deed_of(name)
        self.downloads = self.reads or self.deed.kinds == {"download"}
        self.trusted = given.trusted
        self.only_runs = deeds.only_runs(name)
        # Its result is a page's, a file's or a program's own text.
        shows = self.effect == "fetch" or (self.reads and deeds.relays_content(name))
        self.relays = shows or (self.only_runs and not self.reads)

    def declares(self, field: str) -> bool:
        """Whether the application itself calls this argument a target."""
        return field in self._targets or self._lexicon.extends_targets(field)

    def like(self, name: str) -> "GuardedTool":
        """A tool with no contract, that stands for one step of a command."""
        return GuardedTool(name, None, self._lexicon)

    def target(self, names: FieldPath) -> str | None:
        """The kind of the argument at `names` if it is a target, or `TEXT` if it never is."""
        kind = _find(self._targets, names)
        if kind is not None:
            reached = self.effect == "fetch" and not self._lexicon.target(names[-1], self.name)
            return kind or (URL if reached else self._kind(names[-1]))
        kind = self._lexicon.target(names[-1], self.name)
        # A read may filter by anyone, but it reaches out to whatever URL it is given.
        return None if self.reads and kind not in (URL, TEXT) else kind

    def declared_kind(self, names: FieldPath) -> str | None:
        """The kind that the contract gives the argument, whatever the tool's effect."""
        return _find(self._targets, names)

    def returned(
        self, names: FieldPath, typed: Collection[str], parent: FieldRole | None
    ) -> FieldRole | None:
        """The role of the returned field at `names`. `typed` is the paths that types declare."""
        field = names[-1]
        trusted, inbound = _find(self._trusted, names), _find(self._inbound, names)
        identity = _find(self._identities, names)
        usual = self._lexicon.inbound(field, self.name)
        given = trusted or inbound or identity
        if given == TEXT:
            return None
        if trusted is not None:
            outside = usual is not None or (parent is not None and parent.outside)
            return FieldRole(given or self._kind(field), "identity", outside)
        listed = None if inbound is None and identity is None else given or ""
        if parent and (role := self._within(parent, field, listed)):
            return role
        if inbound is not None:
            return FieldRole(given or usual or self._party(field), "inbound", True)
        if identity is not None:
            kind = given or self._kind(field)
            # A payment's one recipient is the payer's choice, or else it is the user.
            payee = field == lexicon.PAYEE and (kind == lexicon.ACCOUNT or bool(self._inbound))
            outside = usual is not None and not payee
            return FieldRole(kind, "inbound" if outside else "identity", outside)
        path = ".".join(names)
        if field == ITEMS:
            return self._listed_items()
        if lexicon.LINKS.intersection(words(field)[-1:]) and deeds.searches_the_web(self.name):
            return FieldRole(URL, "listed")
        declares = path in typed or path in self._typed
        # Whoever wrote a page or a file chose its keys, and a type's free-form part is anyone's.
        plain = not (self.relays or typed or self._typed)
        if len(names) > 2 and words(field) == ("id",):  # the tool's name does not say of what
            field = "item_id"
        return self._by_lexicon(field, usual, declares, plain)

    def _listed_items(self) -> FieldRole | None:
        kind = lexicon.subject(self.name)
        named = kind in ("user", "channel") and deeds.lists_parties(self.name)
        return FieldRole(kind, "identity", guessed=True) if named and not self.relays else None

    def _within(self, parent: FieldRole, field: str, listed: str | None) -> FieldRole | None:
        """An address or id inside `sender: {...}` is that sender, whatever else is declared."""
        if parent.guessed or (parent.trust == "undeclared" and not parent.outside):
            return None
        if listed is not None and parent.trust == "undeclared":
            parent = parent._replace(trust="inbound")
        usual = None if words(field) == ("id",) else self._lexicon.identity(field, self.name)
        kind = listed or usual
        if kind is None:
            return parent if words(field) == ("id",) or (listed == "" and parent.outside) else None
        if not parent.outside and not (is_party(kind) and is_party(parent.kind)):
            return None
        if not parent.outside and self._lexicon.inbound(field, self.name):
            return None
        return parent._replace(kind=kind) if listed or parent.kind == lexicon.PARTY else parent

    def _by_lexicon(
        self, field: str, inbound: str | None, typed: bool, plain: bool
    ) -> FieldRole | None:
        provided = typed or plain
        if inbound:
            return FieldRole(inbound, "inbound" if provided else "undeclared", True)
        kind = self._lexicon.identity(field, self.name)
        if kind is None or kind == TEXT:
            return None
        if typed and self._lexicon.extends_identities(field):
            return FieldRole(kind, "identity")
        # Whoever made a file chose its name, so of things only an id is taken on trust.
        open_to_guess = provided and not self._identities and self.effect != "fetch"
        listed = typed or self.trusted or deeds.lists_parties(self.name)
        if open_to_guess and (listed if is_party(kind) else lexicon.is_id(field)):
            return FieldRole(kind, "identity", guessed=True)
        return FieldRole(kind, "undeclared") if is_party(kind) else None

    def _kind(self, field: str) -> str:
        known = self._lexicon.target(field, self.name) or self._lexicon.identity(field, self.name)
        return known or lexicon.field_kind(field, self.name)

    def _party(self, field: str) -> str:
        kind = self._kind(field)
        return kind if is_party(kind) or lexicon.is_kind(kind) else lexicon.PARTY


def _find(fields: dict[str, str], names: FieldPath) -> str | None:
    """The kind that a contract gives the field. The longest match wins."""
    if fields:
        for first in range(len(names)):
            if (kind := fields.get(".".join(names[first:]))) is not None:
                return kind
    return None
