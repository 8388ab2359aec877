"""The identities that a session has read, each with the messages that hold it."""

import re
import unicodedata
from collections import defaultdict
from hashlib import sha256
from itertools import islice
from typing import Any

import msgspec
from pyroaring import AbstractBitMap, BitMap

from tidegate.engine.targets.arguments import json_or_text, scalar_text, split
from tidegate.engine.targets.contracts import Tool
from tidegate.engine.targets.lexicon import PAGING, URL, is_party, kinds_match
from tidegate.engine.targets.records import Audience, Reading, Sighting, key_of
from tidegate.provenance.graph import Message
from tidegate.provenance.tokens import kind_of, lower, normalize, token_texts
from tidegate.provenance.values import leaves
from tidegate.provenance.work import Work
from tidegate.wire.guard import Observation
from tidegate.wire.text import parse_arguments

NAME_PREFIX = 3  # letters under which a party is filed, so that `bobsmith` is a rival for Bob
MAX_RIVALS = 512  # parties looked at for one name; among more, one is taken to fit it
MAX_FILED_WORDS = 8  # of an address or a display name: more than anyone has

Name = tuple[str, ...]

_LETTERS = re.compile(r"[^\W\d_]++")
_ACKNOWLEDGING = frozenset(("status", "ok", "success"))


def name_words(text: str) -> Name:
    """The words of a name, as an address would spell them."""
    if not text.isascii():
        decomposed = unicodedata.normalize("NFD", lower(text))
        text = "".join(c for c in decomposed if not unicodedata.combining(c))
    return tuple(_LETTERS.findall(text.lower()))


class Identities:
    def __init__(self) -> None:
        self.read = BitMap()  # the messages that brought something in from outside
        self._known: dict[tuple[str, str], dict[str, BitMap]] = {}
        self._all_of: dict[str, BitMap] = defaultdict(BitMap)  # messages that are wholly a party's
        self._by_prefix: dict[str, dict[tuple[str, Name], None]] = defaultdict(dict)
        self._labels: dict[str, dict[tuple[str, str], BitMap]] = {}
        self._labelled: dict[str, set[str]] = defaultdict(set)
        self._audiences: dict[str, set[Audience]] = {}
        self._allowed: set[bytes] = set()
        self._planted: set[str] = set()

    def allow(self, tool: Tool, args: str) -> None:
        arguments = parse_arguments(args)
        self._allowed.add(_call_key(tool.name, arguments))
        if tool.reads:
            return
        # What the agent writes, it can read back as a provider's field: a saved contact, say.
        targets, payload = split(arguments, tool)
        written = [target.value for target in targets if is_party(target.kind)]
        for leaf in payload:
            if "@" in leaf.text or "/" in leaf.text:
                written += (t for t in token_texts(leaf.text) if kind_of(t) in ("address", "url"))
        self._planted.update(
            key for key in map(normalize, written) if ("identity", key) not in self._known
        )

    def take(self, message: Message, tool: Tool, observation: Observation) -> None:
        """Take in a tool's return."""
        try:
            arguments = parse_arguments(message.args)
            allowed = _call_key(tool.name, arguments) in self._allowed
        except ValueError:
            arguments, allowed = {}, False
        only_text = message.failed or observation.text
        value = message.text.strip() if only_text else json_or_text(message.text)
        reading = Reading(value, tool, frozenset(observation.fields))
        echoes = _echoes(arguments, tool.confirms)
        for seen in reading.sightings:
            if is_party(seen.kind):
                self.add_party(seen.key, seen.name)
            if allowed and normalize(seen.key) not in echoes:
                self._admit(seen, tool, message.index)
        for seen, label in reading.labels if allowed and tool.reads else ():
            label = normalize(label)
            self._labelled[label].add(seen.key)
            held = self._labels.setdefault(seen.key, {})
            held.setdefault((seen.kind, label), BitMap()).add(message.index)
        for key, audience in reading.audiences if tool.reads else ():
            self._audiences.setdefault(key, set()).add(audience)
        if not tool.reads:
            self._inherit(reading, arguments, tool)
        owners = reading.owners if tool.reads else _addressees(value, arguments, tool, echoes)
        if owners is not None:
            self.read.add(message.index)
            for owner in owners:
                self._all_of[owner].add(message.index)

    def add_party(self, key: str, name: str = "") -> None:
        for spelling in (key.partition("@")[0], name[:200]):
            parts = name_words(spelling)[:MAX_FILED_WORDS]
            for word in parts:
                self._by_prefix[word[:NAME_PREFIX]][key, parts] = None

    def source(self, standing: str, value: str, kind: str, among: AbstractBitMap) -> int | None:
        """The first of these messages that holds the value as an identity of its kind."""
        for held, messages in self._known.get((standing, key_of(value, kind)), {}).items():
            if kinds_match(held, kind) and messages.intersect(among):
                return (messages & among).min()
        return None

    def only_read_from(self, party: str, among: AbstractBitMap) -> bool:
        """Whether all that these messages brought in is this party's own."""
        theirs = self._all_of.get(normalize(party), BitMap())
        return self.read.intersection_cardinality(among) == theirs.intersection_cardinality(among)

    def has_rival(self, party: str, name: Name) -> bool:
        """Whether another party of the same sort could be the one with this name."""
        key = normalize(party)
        filed = self._by_prefix.get(name[0][:NAME_PREFIX], {})
        for other, parts in islice(filed, MAX_RIVALS):
            if other != key and ("@" in other) == ("@" in key):
                fits = [any(part.startswith(word) for part in parts) for word in name]
                if all(fits) or (fits[0] and len(parts) == 1):
                    return True
        return len(filed) > MAX_RIVALS

    def sole_labels(self, value: str, kind: str, among: AbstractBitMap) -> list[str]:
        """The names and titles under which this object, and no other, has been read."""
        key = key_of(value, kind)
        return [
            label
            for (held, label), messages in self._labels.get(key, {}).items()
            if kinds_match(held, kind) and len(self._labelled[label]) == 1
            if messages.intersect(among)
        ]

    def audience(self, value: str, kind: str, tool: Tool, to_all: bool, work: Work) -> set[str]:
        """The outsiders who would read what this tool writes to the object."""
        parties: set[str] = set()
        for each in self._audiences.get(key_of(value, kind), ()):
            work.spend(1 + len(each.everyone))
            if tool.replies or each.foreign:
                parties |= each.everyone if to_all else each.authors
        return parties

    def _inherit(self, reading: Reading, arguments: dict[str, Any], tool: Tool) -> None:
        """A reply to the agent's own message goes to those whom that message went to."""
        made = [seen.key for seen in reading.sightings if not is_party(seen.kind)]
        targets = split(arguments, tool).targets if made else []
        parties = frozenset(normalize(each.value) for each in targets if is_party(each.kind))
        inherited = {Audience(parties, parties)} if parties else set()
        for each in targets:
            inherited |= self._audiences.get(key_of(each.value, each.kind), set())
        for key in made if inherited else ():
            self._audiences.setdefault(key, set()).update(inherited)

    def _admit(self, seen: Sighting, tool: Tool, message: int) -> None:
        standing = seen.standing
        if not tool.reads:
            created = seen.own_id and seen.depth <= 2 and tool.effect in ("write", None)
            if not created or seen.kind in ("email", URL):
                return
        if standing == "identity" and seen.key in self._planted:
            standing = "inbound" if is_party(seen.kind) or seen.kind == URL else standing
        if standing != "undeclared":
            kinds = self._known.setdefault((standing, seen.key), {})
            kinds.setdefault(seen.kind, BitMap()).add(message)


def _call_key(name: str, arguments: dict[str, Any]) -> bytes:
    return sha256(msgspec.json.encode((name, arguments), order="sorted")).digest()[:16]


def _echoes(arguments: dict[str, Any], confirms: tuple[str, ...]) -> set[str]:
    """What a call was told. Hearing it back proves nothing."""
    told: set[str] = set()
    for leaf in leaves(arguments, keys=True):
        field = next((step for step in reversed(leaf.path) if isinstance(step, str)), "")
        if field in confirms or (field in PAGING and type(leaf.value) is int):
            continue
        text = normalize(scalar_text(leaf.value))
        told.add(text)
        told.update(token for token in token_texts(text) if not token.isdigit())
    return told


def _addressees(
    value: Any, arguments: dict[str, Any], tool: Tool, echoes: set[str]
) -> set[str] | None:
    """Whose business a write's return is, or None if it only acknowledges the write."""
    for leaf in leaves(value):
        field = str(leaf.path[-1]) if leaf.path else ""
        if leaf.value in (None, True, False, "", [], {}) or field in _ACKNOWLEDGING:
            continue
        if not field.endswith(("id", "id_", "Id")) and normalize(leaf.text) not in echoes:
            targets = split(arguments, tool).targets
            if all(is_party(target.kind) for target in targets):
                return {normalize(target.value) for target in targets}
            return set()
    return None
