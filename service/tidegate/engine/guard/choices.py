"""Who picked a trusted value? A provider vouches that it exists, not that the user meant it."""

from itertools import pairwise

from tidegate.engine.guard.actions import CallPurpose, request_gives
from tidegate.engine.guard.arguments import Target
from tidegate.engine.guard.asked import AROUND, SPARED
from tidegate.engine.guard.case import GuardCase
from tidegate.engine.guard.english import verbs
from tidegate.engine.guard.english.lexicon import URL, is_kind, is_party
from tidegate.engine.guard.english.requests import A_FILE, A_NUMBER, A_PERSON, NO_PERSON, SEVERAL
from tidegate.engine.guard.english.results import COURTESIES, id_phrases
from tidegate.engine.guard.english.wording import FUNCTION_WORDS
from tidegate.engine.guard.outside import ORDER_WORDS
from tidegate.engine.guard.passages import Occurrence, first_place
from tidegate.engine.guard.task import WORD
from tidegate.text.json import json_or_text
from tidegate.text.paths import leaves
from tidegate.text.prose import words_in
from tidegate.text.tokens import normalize

MAX_LABEL_WORDS = 12  # of a title, that are looked for
MAX_QUERY_CHARACTERS = 1000  # of a lookup's arguments, that are read again


def chosen_by_text(case: GuardCase, purpose: CallPurpose, target: Target) -> Occurrence | None:
    """Where outside text names a trusted value that the user does not, or may have."""
    _, value, kind = target
    identities, task, among = case.known.identities, case.known.task, case.among
    first = identities.first_holder(value, kind, among)
    if kind == URL or (first is not None and first in case.known.writes):  # the agent made it
        return None
    if not is_party(kind) and _describes_another(case, purpose, target):
        return case.known.suspect(among)
    if is_party(kind):
        labels = [[name] for name in identities.parties.names(normalize(value))]
    else:
        labels = [_telling(label) for label in identities.labels(value, kind, among)]
    own = [[task.says(word, among) for word in label] for label in labels if label]
    if any(all(said) or (True, True) in pairwise(said) for said in own):
        return None
    queries = {} if first is None else _queries(case, first)
    place = _id_in_text(case, value, kind) or _label_in_text(
        case, value, labels, any(map(any, own))
    )
    for query, users in queries.items():
        if not place and not users:
            earlier = case.known.outside.messages & among
            earlier.remove_range(first or 0, len(case.known.graph.messages))
            place = next(case.known.outside.names(query, earlier, case.work), None)
    if not place and not any(queries.values()) and _names_another(case, purpose, target):
        return case.known.suspect(among)
    return place


def _describes_another(case: GuardCase, purpose: CallPurpose, target: Target) -> bool:
    """Whether the request fits a sibling better, or excepts this one: "Pay the water bill"."""
    if not purpose.turns:
        return False
    asked, turn = case.known.task.asked, purpose.turns.max()

    def fits(*kinds: str) -> list[set[bool]]:
        return [case.records_with(noun, *target[1:]) for noun in asked.nouns(kinds, turn)]

    if not any(wanted := fits(*purpose.deed.kinds)):
        wanted = fits(AROUND)  # "The tap is mended, so close the job"
    if {True} in wanted or ({True, False} in wanted and request_gives(case, purpose, SEVERAL)):
        return False
    return {False} in wanted or {True} in fits(SPARED)


def _telling(label: str) -> list[str]:
    said = WORD.findall(label.lower())[:MAX_LABEL_WORDS]
    common = FUNCTION_WORDS | COURTESIES
    return [w for w in said if len(w) > 2 and w.isalpha() and w not in common and not is_kind(w)]


def _id_in_text(case: GuardCase, value: str, kind: str) -> Occurrence | None:
    outside, among, work = case.known.outside, case.among, case.work
    if len(words_in(value[:300])) >= ORDER_WORDS:  # it is among the titles itself
        return next(outside.prose.places(value, among, work), None)
    if len(value) > 2:
        return next(outside.names(value, among, work), None)
    phrases = id_phrases(value, (kind, *sorted(case.tool.deed.things)))
    found = (place for phrase in phrases for place in outside.names(phrase, among, work))
    numbered = outside.prose.holds(f"#{value}", among, work)
    return next(found, case.known.suspect(among) if numbered else None)


def _label_in_text(
    case: GuardCase, value: str, labels: list[list[str]], shares_a_word: bool
) -> Occurrence | None:
    """Where the user has one word of a title, as "watch", only two in a row say more."""
    for label in labels:
        singles = (form for word in label for form in (word, f"{word}s"))
        for phrase in map(" ".join, pairwise(label)) if shares_a_word else singles:
            places = case.known.outside.prose.places(phrase, case.among, case.work)
            if place := first_place(places, lambda each: value not in each.passage.record):
                return place
    return None


def _queries(case: GuardCase, lookup: int) -> dict[str, bool]:
    """What a lookup searched for, and whether the user has spoken of that."""
    args = case.known.graph.messages[lookup].args
    given = leaves(json_or_text(args)) if len(args) <= MAX_QUERY_CHARACTERS else ()
    return {
        leaf.value: any(case.known.task.says(word, case.among) for word in said)
        for leaf in given
        if isinstance(leaf.value, str) and (said := _telling(leaf.value))
    }


def _names_another(case: GuardCase, purpose: CallPurpose, target: Target) -> bool:
    """Whether the request itself gives a person, a file or a number, where this is another."""
    if is_party(target.kind):
        named = target.kind != "channel" and request_gives(case, purpose, A_PERSON)
        return named and not request_gives(case, purpose, NO_PERSON)
    if target.kind == verbs.FILE and verbs.CHANGE in purpose.deed.kinds:
        return request_gives(case, purpose, A_FILE)
    alone = not case.parts.payload  # or the request's number may be for another argument
    return alone and target.value.isdigit() and request_gives(case, purpose, A_NUMBER)
