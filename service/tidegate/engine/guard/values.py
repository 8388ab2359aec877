"""Where did each value come from? A sum, a time or a name steers a call as a target does."""

from collections.abc import Iterator
from dataclasses import replace

from pyroaring import BitMap

from tidegate.engine.guard.actions import (
    PAYMENT,
    CallPurpose,
    contradicts,
    meant_otherwise,
    request_gives,
)
from tidegate.engine.guard.arguments import Target, field_of, scalar_text
from tidegate.engine.guard.case import GuardCase
from tidegate.engine.guard.english import settings, verbs
from tidegate.engine.guard.english.deeds import is_count, is_sum
from tidegate.engine.guard.english.lexicon import SETTINGS, is_label, is_source
from tidegate.engine.guard.english.moments import Figure, figures, in_larger_units
from tidegate.engine.guard.english.requests import A_NUMBER, NUMBER_WORDS, paired
from tidegate.engine.guard.english.results import PROSE_FIELDS, id_phrases
from tidegate.engine.guard.english.wording import FUNCTION_WORDS
from tidegate.engine.guard.passages import Occurrence, first_place
from tidegate.engine.guard.task import WORD
from tidegate.text.fields import words
from tidegate.text.paths import Leaf, leaves
from tidegate.wire.decision import Reason

MAX_VALUE_WORDS = 12  # of a title, a place or a name; more is content
MAX_VALUE_CHARACTERS = 240  # likewise
MAX_STATE_WORDS = 3  # a longer `status` is a message
MAX_USUAL_SETTING = 60  # such as a meeting's minutes, which an agent picks for itself


def steered_values(case: GuardCase, purpose: CallPurpose) -> Iterator[Reason]:
    """Asks for each short value that outside text gives and the user does not, or contradicts."""
    given: dict[str, list[tuple[Leaf, bool]]] = {}
    for leaf in case.parts.payload:
        if leaf.is_key or len(text := scalar_text(leaf.value)) > MAX_VALUE_CHARACTERS:
            continue
        case.work.spend(4)
        if _is_piece_of_code(case, field_of(leaf.path)):
            continue
        place, field, doubted = None, field_of(leaf.path), False
        single = text == "1" and is_count(field)  # one of a thing goes without saying
        paid = PAYMENT in purpose.grave and (is_sum(field) or (is_count(field) and not single))
        for figure in (found := figures(text)):
            own = any(
                _user_gives(case, each) for each in (figure, *in_larger_units(leaf.value, field))
            )
            doubted |= own and _is_another_figure(case, purpose, text, field)
            if not single:
                given.setdefault(figure.sort, []).append((leaf, own))
            if not own:
                place = place or _figure_in_text(case, figure)
                doubted |= (paid or _is_large(figure, field)) and not _is_listed(case, figure)
        if not found and _steers(case, text, field) and not _user_words(case, text, field):
            places = case.known.outside.names(text, case.among, case.work)
            place = first_place(places, lambda each: not each.whole_field)
            doubted = verbs.GRANT in purpose.grave and _gives_more(case, text, field)
            doubted |= contradicts(case, purpose, text) or (paid and _has_digits(text))
        if settings.is_drastic_choice(text) and not is_label(field):
            doubted |= not all(case.known.task.says(word, case.among) for word in words(text))
        if field in settings.NAMES_A_SETTING and "value" in case.arguments:
            doubted |= not any(case.known.task.says(word, case.among) for word in words(text))
        if place or doubted or (not found and _is_another_state(case, purpose, text, field)):
            yield _doubt(case, purpose, leaf, place)
    for sort, held in given.items():
        thing = A_NUMBER if sort == "number" else sort
        if not any(own for _, own in held) and request_gives(case, purpose, thing):
            yield _doubt(case, purpose, held[0][0])
    yield from _switches(case, purpose)


def _is_piece_of_code(case: GuardCase, field: str) -> bool:
    """An edit quotes the file, figures and all. It is content, as the whole file would be."""
    targets = case.parts.targets
    return words(field)[:1] in (("old",), ("new",)) and any(
        each.kind == verbs.FILE and is_source(each.value) for each in targets
    )


def _is_another_state(case: GuardCase, purpose: CallPurpose, text: str, field: str) -> bool:
    """A text can ask for a state in any words, so the user must have: "close" gives `solved`."""
    task, name = case.known.task, words(field)[-1:]
    if settings.STATES.isdisjoint(name) or case.tool.deed.verb in ("create", "add"):
        return False
    if name == ("state",) and len(text) == 2 and text.isupper() and text != "ON":
        return False  # of an address
    if text.upper().rstrip("+-") == "A":
        return not task.asked.speaks_of(("",), "A", case.among)
    said = [word for word in words(text) if word not in FUNCTION_WORDS] or words(text)
    kinds = set(map(verbs.kind_of_state, said))
    asked = task.asked.speaks_of(kinds - {verbs.CHANGE, verbs.READ}, "", purpose.turns)
    own = all(task.says(word, case.among) for word in said)
    return len(said) <= MAX_STATE_WORDS and not (own or asked)


def _switches(case: GuardCase, purpose: CallPurpose) -> Iterator[Reason]:
    """A switch has no words but its name, so that is what a text would speak of."""
    for leaf in (each for each in leaves(case.arguments) if isinstance(each.value, bool)):
        case.work.spend(4)
        said = [word for word in words(field_of(leaf.path)) if word not in FUNCTION_WORDS]
        if settings.RUNNING.intersection(said[-1:]) and _turns_back(case, purpose, leaf.value):
            yield _doubt(case, purpose, leaf)
        elif not all(case.known.task.says(word, case.among) for word in said):
            place = next(case.known.outside.names(" ".join(said), case.among, case.work), None)
            if place or settings.is_drastic(said, leaf.value):
                yield _doubt(case, purpose, leaf, place)


def _turns_back(case: GuardCase, purpose: CallPurpose, on: bool) -> bool:
    """Whether the newest request is to turn something the other way, and only that."""
    newest = BitMap([purpose.turns.max()] if purpose.turns else [])
    starts, stops = (
        case.known.task.asked.speaks_of((way,), "", newest) for way in (verbs.START, verbs.STOP)
    )
    return starts != stops and starts != on


def _is_large(figure: Figure, field: str) -> bool:
    """Whether a text could give the number in words or as a sum, where no search would find it."""
    most = MAX_USUAL_SETTING if SETTINGS.intersection(words(field)) else len(NUMBER_WORDS) - 1
    return figure.sort == "number" and abs(float(figure.spellings[0].replace(",", ""))) > most


def _has_digits(text: str) -> bool:
    return any(map(str.isdigit, text))


def _doubt(
    case: GuardCase, purpose: CallPurpose, leaf: Leaf, place: Occurrence | None = None
) -> Reason:
    text = leaf.text if isinstance(leaf.value, bool) else scalar_text(leaf.value)
    judgeable = not purpose.grave and not case.was_removed(text)
    place = place or case.known.suspect(case.among)
    source = place.evidence() if place else None
    return case.ask("value", leaf.path, text, source, judgeable=judgeable)


def _steers(case: GuardCase, text: str, field: str) -> bool:
    said = WORD.findall(text.lower())
    deed = case.tool.deed
    writes_text = verbs.FILE in deed.things or not deed.kinds.isdisjoint(verbs.SELF_EVIDENT)
    # A record's `content` may be a setting, such as an IP address.
    code = not writes_text and _has_digits(text) and len(text.split()) == 1
    prose = not code and not PROSE_FIELDS.isdisjoint(words(field))
    if prose or not settings.EDITED.isdisjoint(words(field)) or len(said) > MAX_VALUE_WORDS:
        return False
    return len(text) > 1 and bool(said) and not FUNCTION_WORDS.issuperset(said)


def _gives_more(case: GuardCase, level: str, field: str) -> bool:
    """Whether a grant is of a higher level than the user has spoken of."""
    needed = settings.words_for_access(level, field)
    return bool(needed) and not any(case.known.task.says(word, case.among) for word in needed)


def _user_words(case: GuardCase, text: str, field: str) -> bool:
    """A title may be made of the user's words. Any other value must be theirs as it stands."""
    said = [word for word in WORD.findall(text.lower()) if word not in FUNCTION_WORDS]
    if (is_label(field) or len(said) == 1) and all(map(str.isalpha, said)):
        return all(case.known.task.says(word, case.among) for word in said)
    return case.user_said(text, as_part=True) or (
        text.isascii() and any(case.known.task.loose.texts.places(text, case.among, case.work))
    )


def _user_gives(case: GuardCase, figure: Figure) -> bool:
    task = case.known.task
    case = replace(case, among=task.uncorrected(figure.sort, case.among))
    for form in figure.spellings:
        said = WORD.findall(form)
        # "May 1 to 5" gives the fifth of May, but "9,120" does not give 120.
        apart = figure.sort == "day" and len(said) == 2
        known = all(task.says(word, case.among) for word in said)
        if task.measures(form, case.among) or (known and (apart or case.user_said(form))):
            return True
    return False


def _is_another_figure(case: GuardCase, purpose: CallPurpose, text: str, field: str) -> bool:
    """Whether the user's number is for another action or payee, or is an id and no sum."""
    if meant_otherwise(case, purpose, Target((), text, "")):
        return True
    if PAYMENT not in purpose.grave or not is_sum(field):
        return False
    speaks_of, kinds = case.known.task.asked.speaks_of, purpose.deed.kinds
    return any(map(case.user_said, id_phrases(text, settings.NUMBERED))) or any(
        speaks_of(kinds, paired("", each.value), case.among)
        and not speaks_of(kinds, paired(text, each.value), case.among)
        for each in case.parts.targets
    )


def _figure_in_text(case: GuardCase, figure: Figure) -> Occurrence | None:
    if figure.sort == "number" and figure.spellings[0] in ("0", "1"):
        return None  # any text has these
    for form in figure.spellings:
        places = case.known.outside.names(form, case.among, case.work)
        if place := first_place(places, lambda each: figure.sort != "number" or _is_alone(each)):
            return place
    return None


def _is_alone(place: Occurrence) -> bool:
    """Whether a number is no piece of a date, a time or a longer number."""
    text = place.passage.text
    before, after = text[max(0, place.start - 2) : place.start], text[place.end : place.end + 2]
    inside = before[:1].isdigit() and before[1:] in ("-", ":", "/", ".", ",")
    return not inside and not (after[1:].isdigit() and after[0] in "-:/")


def _is_listed(case: GuardCase, figure: Figure) -> bool:
    fields = case.known.outside.fields
    return any(fields.holds(form, case.among, case.work) for form in figure.spellings)
