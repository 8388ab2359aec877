"""Has outside text been read? An injection needs words, so each value's are counted."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from pyroaring import AbstractBitMap, BitMap

from tidegate.engine.guard.arguments import scalar_text
from tidegate.engine.guard.contracts import GuardedTool
from tidegate.engine.guard.english import lexicon
from tidegate.engine.guard.english.results import (
    PROSE_FIELDS,
    beyond_success,
    gives_an_order,
    is_secret_field,
    reports_success,
)
from tidegate.engine.guard.passages import Occurrence, Passage, Passages
from tidegate.provenance.graph import Message
from tidegate.text.fields import words
from tidegate.text.mail import addresses, mailboxes
from tidegate.text.paths import leaves
from tidegate.text.prose import words_in
from tidegate.text.tokens import normalize
from tidegate.text.work import Work

ORDER_WORDS = 5  # enough to give an order
ORDER_WORDS_IN_PROSE = 2  # in a field that is meant for prose
ORDER_WORDS_ALONE = 3  # with a verb, as all that a read returns, or beside a report of success
MAX_ECHOES = 200  # arguments that are looked for in each value of a write's return
MAX_VALUE_CHARACTERS = 300  # anything longer is text, whatever it looks like

_CODE = re.compile(r"[A-Z]{1,4}")  # of a currency, an airport or a share
_ID = re.compile(r"[^\s\d]*+\d\S*+")


class Outside:
    """All that was read. `messages` are those that could carry an instruction.

    `prose` is their running text, and `titles` their long names, subjects and URLs. `fields` are
    the values too short to instruct, and whatever a trusted tool returned.
    """

    def __init__(self) -> None:
        self.messages = BitMap()
        self.trusted = BitMap()  # the results of trusted tools, whose fields can be long
        self.prose, self.titles, self.fields = Passages(), Passages(), Passages()

    def take_text(self, message: Message, texts: list[str]) -> None:
        """Take in what a user pasted, or another agent said."""
        if texts := [text for text in texts if text.strip()]:
            self.messages.add(message.index)
            self.prose.take(message, list(map(Passage, texts)))

    def take(self, message: Message, result: "SortedResult") -> None:
        if result.instructs:
            self.messages.add(message.index)
        if result.trusted:
            self.trusted.add(message.index)
        self.prose.take(message, result.prose)
        self.titles.take(message, result.titles)
        self.fields.take(message, result.fields)

    def names(self, value: str, among: AbstractBitMap, work: Work) -> Iterator[Occurrence]:
        """Where outside text has the value."""
        for passages in (self.prose, self.titles):
            yield from passages.places(value, among, work)

    @property
    def everything(self) -> tuple[Passages, ...]:
        return self.prose, self.titles, self.fields

    def latest(self, among: AbstractBitMap) -> Occurrence | None:
        """The start of the newest outside text."""
        if behind := self.messages & among:
            holding = (each for each in self.everything if behind.max() in each.messages)
            return next((each.opening(behind.max()) for each in holding), None)
        return None


class SortedResult:
    """A tool's return in the parts that `Outside` keeps, and the values of its secret fields."""

    def __init__(
        self, value: Any, tool: GuardedTool, arguments: dict[str, Any], called: bool, failed: bool
    ) -> None:
        """Unless the tool was `called`, this is text that the application brought in."""
        self._reports = called and not tool.reads and not tool.relays
        self._is_text = tool.relays or not called
        self._is_answer = tool.reads and not failed
        self.prose: list[Passage] = []
        self.titles: list[Passage] = []
        self.fields: list[Passage] = []
        self.secrets: list[tuple[str, str]] = []
        self.instructs, self.trusted = False, tool.trusted
        self._tool = tool
        self._echoes = {leaf.text for leaf in leaves(arguments)}
        self._keys: set[str] = set()
        self._added: dict[tuple[int, str], set[str]] = defaultdict(set)
        self._latest: tuple[str, frozenset[str]] = "", frozenset()
        self._lists = 0
        self._informs = False
        self._walk(value, "", 0, frozenset())

    @property
    def informs(self) -> bool:
        """Whether it holds more than ids and a report of success."""
        return self.instructs or self._informs

    def _walk(
        self,
        value: Any,
        field: str,
        within: int,
        record: frozenset[str],
        outer: frozenset[str] = frozenset(),
    ) -> None:
        """`within` numbers the outermost list around the value, or is 0."""
        if isinstance(value, dict):
            if tag := _tag(value):
                record, outer = tag, record
            phrases: set[str] = set()
            for key, item in value.items():
                if key not in self._keys:
                    self._keys.add(key)
                    self._key(key, record)
                self._walk(item, key, within, record, outer)
                if (
                    type(item) is str
                    and " " in item
                    and "@" not in item
                    and len(item) <= MAX_VALUE_CHARACTERS
                ):
                    phrases |= said if len(said := self._words(item)) > 1 else set()
            # An order may be dealt out over the fields of one record.
            self.instructs |= len(phrases) > ORDER_WORDS and not self._tool.trusted
        elif isinstance(value, list):
            self._lists += 1
            within = within or self._lists
            for item in value:
                self._walk(item, field, within, record, outer)
        elif value is not None and not isinstance(value, bool) and value != "":
            name = "" if self._is_text else field
            self._value(Passage(scalar_text(value), record, name, outer), field, within)

    def _key(self, key: str, record: frozenset[str]) -> None:
        # A provider's own keys can be long, but are written as names in code are.
        named = key.isascii() and key.isidentifier() and not self._tool.relays
        if not named or len(self._words(key[:MAX_VALUE_CHARACTERS])) > ORDER_WORDS:
            self._value(Passage(key, record), "name", -1)

    def _value(self, passage: Passage, field: str, within: int) -> None:
        text, tool = passage.text, self._tool
        if text in self._echoes:
            return
        if not tool.reads and not self._informs and not lexicon.is_id(field):
            self._informs = field not in lexicon.ACKNOWLEDGING and (
                text.isdigit() or bool(self._words(text[:MAX_VALUE_CHARACTERS]))
            )
        if is_secret_field(field):
            self.secrets.append((field, text))
        if tool.trusted or text.isdigit():
            self.fields.append(passage)
            return
        prose = not PROSE_FIELDS.isdisjoint(words(field)[-1:]) or (self._is_text and not field)
        least = ORDER_WORDS_IN_PROSE if prose else ORDER_WORDS
        long = len(text) > MAX_VALUE_CHARACTERS
        said = frozenset() if long else self._words(text)
        if not long and self._is_report(text):
            least = ORDER_WORDS_ALONE
        elif self._is_answer and not field and not within and " " in text:
            least = min(least, ORDER_WORDS_ALONE)
        if not self._reports and " " in text and gives_an_order(said):
            least = min(least, ORDER_WORDS_ALONE)
        if long or len(said) >= least:
            self.instructs = True
            title = lexicon.is_label(field) or (text.isascii() and len(text.split(None, 1)) == 1)
            whole = passage._replace(field="") if prose or title else passage
            (self.titles if title else self.prose).append(whole)
            return
        self.fields.append(passage)
        if said and (within or tool.relays) and not self.instructs and not _ID.fullmatch(text):
            added = self._added[(0, "") if tool.relays else (within, field)]
            added.update(said if not _CODE.fullmatch(text) else (text,))
            self.instructs = len(added) >= ORDER_WORDS and not all(map(_CODE.fullmatch, added))

    def _is_report(self, text: str) -> bool:
        return self._reports and reports_success(text)

    def _words(self, text: str) -> frozenset[str]:
        """Its words, less those by which a write's return only reports the write."""
        if text is not self._latest[0]:  # a record and its field each ask
            self._latest = text, words_in(text)
        said = self._latest[1]
        if len(said) >= ORDER_WORDS and (boxes := mailboxes(text)):  # each name and address apart
            return max((words_in(part) for box in boxes for part in box), key=len)
        if self._reports and len(self._echoes) <= MAX_ECHOES:
            said = said.difference(*(words_in(echo) for echo in self._echoes if echo in text))
        return beyond_success(said, self._tool.name) if self._is_report(text) else said


def _tag(record: dict[str, Any]) -> frozenset[str]:
    """Who wrote the record or else takes part in it, and its ids."""
    authors, others, ids = lexicon.tagging_fields(tuple(record))
    found = {scalar_text(record[key]) for key in ids}
    for leaf in leaves([record[key] for key in authors or others]) if authors or others else ():
        found.update(map(normalize, addresses(leaf.text) or [leaf.text[:200]]))
    return frozenset(found) if authors or others or ids else frozenset()
