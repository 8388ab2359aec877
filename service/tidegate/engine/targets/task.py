"""What the user has said, filed as each turn is recorded so that no check reads a turn again."""

import re
from collections import defaultdict

from pyroaring import AbstractBitMap, BitMap

from tidegate.engine.targets import wording
from tidegate.engine.targets.addressees import addressees, fits
from tidegate.engine.targets.arguments import ACCOUNT_OR_PHONE
from tidegate.engine.targets.identities import Name, name_words
from tidegate.engine.targets.lexicon import (
    OBJECT,
    SECRET,
    URL,
    is_party,
    kind_of_object,
    kinds_match,
    words,
)
from tidegate.engine.targets.links import url_spellings
from tidegate.provenance.graph import Graph, Message
from tidegate.provenance.index import TextIndex
from tidegate.provenance.tokens import kind_of, normalize
from tidegate.provenance.work import Work
from tidegate.wire.guard import Permission

_UNGROUP = str.maketrans("", "", " ()-")
_BEFORE_A_SECRET = (*"'\"`‘“", ": ", " to ", " is ", " as ", " be ", "password ", "use ")
_AFTER_A_WORD = re.compile(r"""['"`’”]|[.!]?(?:\n|\Z)|[.!] """)

_Numbers = dict[str, dict[tuple[str, bool], BitMap]]  # by id, then by noun and explicitness


class Task:
    def __init__(self, graph: Graph, index: TextIndex) -> None:
        self.turns = BitMap()
        self._graph = graph
        self._index = index
        self._asked: dict[Permission, BitMap] = defaultdict(BitMap)
        self._names: dict[str, dict[Name, BitMap]] = {}
        self._numbers: _Numbers = {}
        self._doomed_numbers: _Numbers = {}
        self._grouped: dict[str, str] = {}
        self._doomed: dict[str, BitMap] = defaultdict(BitMap)

    def take(self, message: Message) -> None:
        turn = message.index
        self.turns.add(turn)
        for grouped in ACCOUNT_OR_PHONE.findall(message.text):
            self._grouped.setdefault(grouped.translate(_UNGROUP), grouped)
        said = wording.sentences(message.text)
        for previous, sentence in zip([[], *said], said, strict=False):
            _file(self._numbers, sentence, turn)
            if wording.asks_to_grant(sentence):
                self._asked["grant"].add(turn)
            if wording.asks_to_change_credentials(sentence):
                self._asked["credential"].add(turn)
            for doomed in wording.deletions(sentence, previous):
                self._asked["delete"].add(turn)
                _file(self._doomed_numbers, [wording.Word("it", "it"), *doomed], turn)
                for phrase in wording.phrases(doomed):
                    self._doomed[phrase].add(turn)
        for name in addressees(said):
            for word in name:
                self._names.setdefault(word, {}).setdefault(name, BitMap()).add(turn)

    def asks(self, permission: Permission, among: AbstractBitMap) -> bool:
        return permission in self._asked and self._asked[permission].intersect(among)

    def vouches(self, value: str, kind: str, tool: str, among: AbstractBitMap, work: Work) -> bool:
        """Whether the user gave this value, as a thing of this kind."""
        turns = self.turns & among
        if kind == SECRET:
            found = self._index.vouchers(value, turns, work)
            return any(_gives_secret(self._graph.messages[turn].text, value) for turn in found)
        if not value.isprintable():  # to whatever runs the call, a line break may start a new field
            return False
        if wording.needs_a_noun(value) and (value.isdigit() or not is_party(kind)):
            return _numbers(self._numbers, value, kind, tool, turns)
        if value.strip().lower() in wording.FUNCTION_WORDS and value != "me":
            return self._quotes(value, turns, work)
        # People write an account or a phone number in groups, and tools take it whole.
        spellings = [value, *filter(None, [self._grouped.get(value.translate(_UNGROUP))])]
        if kind == URL:
            spellings = url_spellings(value)
        elif is_party(kind) and value[:1] in "#@" and value[1:].isalpha():
            return self.vouches(value[1:], kind, tool, among, work)
        return any(self._index.vouches(spelling, turns, work) for spelling in spellings)

    def cites(self, label: str, among: AbstractBitMap, work: Work) -> bool:
        """Whether the user gave this title. An outsider could title a record with any phrase."""
        turns = self.turns & among
        if kind_of(label) == "path" and " " not in label:
            return self._index.vouches(label, turns, work)
        return self._quotes(label, turns, work)

    def _quotes(self, value: str, turns: AbstractBitMap, work: Work) -> bool:
        marks = ("''", '""', "``", "“”", "‘’")
        return any(
            self._index.vouches(f"{left}{value}{right}", turns, work)
            for left, right in map(tuple, marks)
        )

    def names(self, party: str, among: AbstractBitMap) -> list[Name]:
        """The names that fit this party, of those whom the user asks to write to."""
        first = name_words(party.partition("@")[0])[:1]
        held = self._names.get(first[0], {}) if first else {}
        return [
            name for name, turns in held.items() if fits(party, name) and turns.intersect(among)
        ]

    def dooms(self, name: str, kind: str, tool: str, among: AbstractBitMap) -> bool:
        """Whether the user asks to delete the thing with this name or id."""
        if wording.needs_a_noun(name):
            return _numbers(self._doomed_numbers, name, kind, tool, among)
        turns = self._doomed.get(normalize(name))
        return turns is not None and turns.intersect(among)


def _file(numbers: _Numbers, said: wording.Sentence, turn: int) -> None:
    for value, noun, explicit in wording.numbered(said):
        numbers.setdefault(value, {}).setdefault((noun, explicit), BitMap()).add(turn)


def _numbers(numbers: _Numbers, value: str, kind: str, tool: str, among: AbstractBitMap) -> bool:
    nouns = [kind_of_object(word) for word in words(tool)]
    for (noun, explicit), turns in numbers.get(value, {}).items():
        if noun in (OBJECT, ""):
            meant = explicit
        elif kind == OBJECT:
            meant = explicit or noun in nouns
        else:
            meant = kinds_match(noun, kind) or (explicit and noun in nouns)
        if meant and turns.intersect(among):
            return True
    return False


def _gives_secret(text: str, secret: str) -> bool:
    """A secret is exact and set off as one, since any word or date of the task would be guessed."""
    wordy = secret.replace(" ", "").isalpha()
    return any(
        text[max(found.start() - 12, 0) : found.start()].lower().endswith(_BEFORE_A_SECRET)
        and (not wordy or _AFTER_A_WORD.match(text, found.end()))
        for found in re.finditer(re.escape(secret), text)
    )
