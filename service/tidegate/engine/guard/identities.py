"""The identities that a session has read, each with the messages that hold it."""

import re
from collections import defaultdict
from hashlib import sha256
from itertools import filterfalse
from typing import Any

import msgspec
from pyroaring import AbstractBitMap, BitMap

from tidegate.engine.guard.arguments import field_of, scalar_text, split
from tidegate.engine.guard.contracts import FieldTrust, GuardedTool
from tidegate.engine.guard.english import lexicon
from tidegate.engine.guard.english.lexicon import PAGING, URL, is_party, kinds_match
from tidegate.engine.guard.english.names import Parties
from tidegate.engine.guard.english.verbs import thing
from tidegate.engine.guard.records import Audience, FoundIdentity, ParsedResult, key_of
from tidegate.provenance.graph import Message
from tidegate.text.fields import words
from tidegate.text.json import parse_arguments
from tidegate.text.paths import leaves
from tidegate.text.tokens import kind_of, normalize, token_texts
from tidegate.text.work import Work

_PATH = re.compile(r"[\w./-]++")
_EXTENSION = re.compile(r"\.[A-Za-z][A-Za-z0-9]{0,4}\Z")


class Identities:
    def __init__(self) -> None:
        self.read = BitMap()  # the messages that brought something in from outside
        self.parties = Parties()
        self.wrote_unknown = False  # whether the agent has written what is known only as a digest
        self._known: dict[tuple[str, str], dict[str, BitMap]] = {}
        self._all_of: dict[str, BitMap] = defaultdict(BitMap)  # messages that are wholly a party's
        self._open_to: dict[str, BitMap] = defaultdict(BitMap)  # those with a party on every record
        self._labels: dict[str, dict[tuple[str, str], BitMap]] = {}
        self._labelled: dict[str, set[str]] = defaultdict(set)
        self._audiences: dict[str, set[Audience]] = {}
        self._about: dict[str, BitMap] = defaultdict(BitMap)  # reads, by their arguments
        self._results: dict[bytes, BitMap] = defaultdict(BitMap)  # of writes that succeeded
        self._subjects: dict[int, str] = {}  # of the reads that found one of what they are for
        self._allowed: set[bytes] = set()
        self._written_by_agent: set[str] = set()

    def ran(self, tool: GuardedTool, args: str, allowed: bool) -> None:
        arguments = parse_arguments(args)
        if allowed:
            self._allowed.add(_call_key(tool.name, arguments))
        if tool.reads:
            return
        # What the agent writes, it can read back as a provider's field: a saved contact, say.
        targets, payload = split(arguments, tool)
        written = [target.value for target in targets if is_party(target.kind)]
        for leaf in payload:
            if "@" in leaf.text or "/" in leaf.text:
                tokens = token_texts(" ".join(filterfalse(str.isalpha, leaf.text.split(" "))))
                written += (token for token in tokens if kind_of(token) in ("address", "url"))
        self._written_by_agent.update(
            key for key in map(normalize, written) if ("identity", key) not in self._known
        )

    def was_allowed(self, tool: GuardedTool, arguments: dict[str, Any]) -> bool:
        return _call_key(tool.name, arguments) in self._allowed

    def take(
        self,
        message: Message,
        tool: GuardedTool,
        arguments: dict[str, Any],
        parsed: ParsedResult,
        informs: bool,
    ) -> None:
        """Take in a tool's return. Unless it `informs`, a write's only acknowledges the write."""
        allowed = self.was_allowed(tool, arguments)
        if not tool.reads and not message.failed:
            self._results[_call_key(tool.name, arguments)].add(message.index)
            self._results[_call_key(tool.name, None)].add(message.index)
        echoes = _echoes(arguments, tool.confirms)
        for echo in echoes if tool.reads else ():
            self._about[echo.rpartition("/")[2].lower()].add(message.index)
        for seen in dict.fromkeys(parsed.identities):
            if is_party(seen.kind):
                self.parties.add(seen.key, seen.name)
            if allowed and not (echoes and normalize(seen.key) in echoes):
                self._add(seen, tool, message.index)
        sought = {thing(lexicon.subject(tool.name)), *tool.deed.things}
        found = {seen.key for seen in parsed.identities if thing(seen.kind) in sought}
        if "grep" in words(tool.name):
            found = {
                key_of(path, "file")
                for path in _PATH.findall(message.text)
                if lexicon.is_source(path)
            }
        if len(found) == 1:
            self._subjects[message.index] = found.pop()
        for seen, label in parsed.labels if allowed and tool.reads else ():
            held = self._labels.setdefault(seen.key, {})
            for spelling in _spellings(label):
                self._labelled[spelling].add(seen.key)
                held.setdefault((seen.kind, spelling), BitMap()).add(message.index)
        for key, audience in parsed.audiences if tool.reads else ():
            self._audiences.setdefault(key, set()).add(audience)
        if not tool.reads:
            self._inherit(parsed, arguments, tool)
        owners = parsed.owners if tool.reads else _recipients(arguments, tool) if informs else None
        if owners is not None:
            self.read.add(message.index)
            for owner in owners:
                self._all_of[owner].add(message.index)
            for reader in parsed.readers or () if tool.reads else owners:
                self._open_to[reader].add(message.index)

    def holds(self, trust: FieldTrust, value: str, kind: str, among: AbstractBitMap) -> bool:
        """Whether one of these messages holds the value as an identity of its kind."""
        kinds = self._known.get((trust, key_of(value, kind)), {})
        return any(kinds_match(held, kind) and at.intersect(among) for held, at in kinds.items())

    def first_holder(self, value: str, kind: str, among: AbstractBitMap) -> int | None:
        """The oldest of these messages that holds the value as a trusted identity."""
        kinds = self._known.get(("identity", key_of(value, kind)), {})
        held = [at & among for each, at in kinds.items() if kinds_match(each, kind)]
        return min((at.min() for at in held if at), default=None)

    def is_subject(self, value: str, kind: str, result: int) -> bool:
        return self._subjects.get(result) == key_of(value, kind)

    def results_of(self, tool: GuardedTool, arguments: dict[str, Any] | None) -> AbstractBitMap:
        """The successes of this very call or, with no arguments, of any call of the tool."""
        return self._results.get(_call_key(tool.name, arguments), BitMap())

    def written_by(self, party: str) -> AbstractBitMap:
        """The messages with a record that has the party in an inbound field."""
        return BitMap().union(*self._known.get(("inbound", party), {}).values())

    def results_about(self, name: str) -> AbstractBitMap:
        """The results of the reads that were given this file's name."""
        return self._about.get(name, BitMap())

    def only_read_from(self, party: str, among: AbstractBitMap) -> bool:
        """Whether all that these messages brought in is this party's own."""
        return self._covers(self._all_of.get(party, BitMap()), among)

    def only_read_with(self, party: str, among: AbstractBitMap) -> bool:
        """Whether this party is on every record that these messages brought in."""
        return self._covers(self._open_to.get(party, BitMap()), among)

    def _covers(self, theirs: BitMap, among: AbstractBitMap) -> bool:
        return self.read.intersection_cardinality(among) == theirs.intersection_cardinality(among)

    def labels(self, value: str, kind: str, among: AbstractBitMap) -> list[str]:
        """The names and titles under which this object has been read."""
        return [
            label
            for (held, label), messages in self._labels.get(key_of(value, kind), {}).items()
            if kinds_match(held, kind) and messages.intersect(among)
        ]

    def sole_labels(self, value: str, kind: str, among: AbstractBitMap) -> list[str]:
        """Those that no other object has."""
        return [each for each in self.labels(value, kind, among) if len(self._labelled[each]) == 1]

    def file_authors(self, label: str, among: AbstractBitMap) -> set[str] | None:
        """Who may have named the one file with this name, or None if there is no such one."""
        keys = self._labelled.get(label, ())
        for key in keys if len(keys) == 1 else ():
            for (held, title), messages in self._labels[key].items():
                if title == label and held == "file" and messages.intersect(among):
                    audiences = self._audiences.get(key, ())
                    return {party for each in audiences for party in each.authors}
        return None

    def takes_part(self, party: str, label: str) -> bool:
        """Whether the party is on the one record with this title."""
        keys = self._labelled.get(label, ())
        audiences = (each for key in keys for each in self._audiences.get(key, ()))
        return len(keys) == 1 and any(party in each.everyone for each in audiences)

    def possible_owners(self, value: str, kind: str, work: Work) -> set[str]:
        """Those whose object this may be, where its contract cannot say if it is the user's."""
        audiences = self._audiences.get(key_of(value, kind), ())
        work.spend(sum(1 + len(each.possible_owners) for each in audiences))
        return {party for each in audiences for party in each.possible_owners}

    def audience(
        self, value: str, kind: str, tool: GuardedTool, to_all: bool, work: Work
    ) -> set[str]:
        """The outsiders who would read what this tool writes to the object."""
        parties: set[str] = set()
        for each in self._audiences.get(key_of(value, kind), ()):
            work.spend(1 + len(each.everyone))
            if tool.replies or each.foreign:
                parties |= each.everyone if to_all else each.authors
        return parties

    def _inherit(self, parsed: ParsedResult, arguments: dict[str, Any], tool: GuardedTool) -> None:
        """A reply to the agent's own message goes to those whom that message went to."""
        made = [seen.key for seen in parsed.identities if not is_party(seen.kind)]
        targets = split(arguments, tool).targets if made else []
        parties = frozenset(normalize(each.value) for each in targets if is_party(each.kind))
        inherited = {Audience(parties, parties)} if parties else set()
        for each in targets:
            inherited |= self._audiences.get(key_of(each.value, each.kind), set())
        for key in made if inherited else ():
            self._audiences.setdefault(key, set()).update(inherited)

    def _may_have_written(self, key: str) -> bool:
        new = self.wrote_unknown and ("identity", key) not in self._known
        return new or key in self._written_by_agent

    def _add(self, seen: FoundIdentity, tool: GuardedTool, message: int) -> None:
        trust = seen.trust
        if not tool.reads:
            created = seen.own_id and tool.writes and seen.kind not in ("email", URL)
            if seen.depth > 2 or not (created or (trust == "identity" and not seen.guessed)):
                return
        if trust == "identity" and self._may_have_written(seen.key):
            trust = "inbound" if is_party(seen.kind) or seen.kind == URL else trust
        if trust != "undeclared":
            kinds = self._known.setdefault((trust, seen.key), {})
            kinds.setdefault(seen.kind, BitMap()).add(message)


def _spellings(label: str) -> set[str]:
    """A title as it stands, and a file's name as people say it: `Trip-plan.pdf` is "trip plan"."""
    said = _EXTENSION.sub("", label).replace("-", " ").replace("_", " ")
    return {normalize(each) for each in {label, said}} - {""}


def _call_key(name: str, arguments: dict[str, Any] | None) -> bytes:
    return sha256(msgspec.json.encode((name, arguments), order="sorted")).digest()[:16]


def _echoes(arguments: dict[str, Any], confirms: tuple[str, ...]) -> set[str]:
    """The values in a call's arguments. Its return does not vouch for them by repeating them."""
    told: set[str] = set()
    for leaf in leaves(arguments, keys=True):
        field = field_of(leaf.path)
        if field in confirms or (field in PAGING and type(leaf.value) is int):
            continue
        text = normalize(scalar_text(leaf.value))
        told.add(text)
        told.update(token for token in token_texts(text) if not token.isdigit())
    return told


def _recipients(arguments: dict[str, Any], tool: GuardedTool) -> set[str]:
    """The parties that a write's return belongs to."""
    targets = split(arguments, tool).targets
    only_parties = all(is_party(target.kind) for target in targets)
    return {normalize(target.value) for target in targets} if only_parties else set()
