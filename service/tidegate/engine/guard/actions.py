"""Did the user ask for this action? Only their turns and the tool's name and contract can say."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from pyroaring import AbstractBitMap, BitMap

from tidegate.engine.guard.arguments import Target, scalar_text
from tidegate.engine.guard.asked import ANYTHING, NEAR_A_DELETION
from tidegate.engine.guard.case import GuardCase
from tidegate.engine.guard.english import deeds, settings, verbs
from tidegate.engine.guard.english.deeds import Deed
from tidegate.engine.guard.english.lexicon import ACCOUNT, SECRET, is_label, is_party
from tidegate.engine.guard.english.requests import (
    A_FILE,
    A_NUMBER,
    A_PERSON,
    AN_AUDIENCE,
    POINTS_BACK,
    SETS,
    SEVERAL,
    set_to,
)
from tidegate.engine.guard.english.results import PROSE_FIELDS, gives_a_code
from tidegate.engine.guard.english.verbs import CHANGE, DELETE, FILE, TABLE, thing
from tidegate.engine.guard.origins import TargetOrigin
from tidegate.text.fields import words
from tidegate.text.paths import Leaf
from tidegate.wire.decision import Reason

PAYMENT = "payment"
MAX_THINGS = 32  # of a call's values, that are looked up as what a request may be about


class CallPurpose(NamedTuple):
    """What a call does, its `grave` effects, and the `turns` that ask for it."""

    deed: Deed
    grave: list[str]
    turns: AbstractBitMap


def purpose_of(case: GuardCase) -> CallPurpose:
    tool, (targets, payload) = case.tool, case.parts
    if tool.reads:
        return CallPurpose(tool.deed, [], BitMap())
    deed = tool.deed
    grave: list[str] = [tool.effect] if tool.effect in ("delete", "grant") else []
    gives_secret = any(target.kind == SECRET for target in targets)
    if tool.changes_credentials or (gives_secret and CHANGE in deed.kinds):
        grave.append(verbs.CREDENTIAL)
    if case.exposed and _empties_a_file(case):
        grave.append(DELETE)
    asked = case.known.task.asked
    if grave:
        turns = BitMap().union(*(asked.turns(kind, ("",), case.among) for kind in grave))
        return CallPurpose(deed, list(dict.fromkeys(grave)), turns)
    fields = [str(leaf.path[-1]) for leaf in payload[:MAX_THINGS]]
    paid = deeds.as_payment(tool.name, fields, any(each.kind == ACCOUNT for each in targets))
    turns = asked.of_deed(paid or deed, _things(case), case.among, bool(paid), bool(targets))
    if not turns and not paid:
        turns = _asks_by_record(case, deed.kinds - {CHANGE} or {deed.verb}) or _sets_a_value(case)
    return CallPurpose(paid or deed, [PAYMENT] if paid else [], turns)


def _sets_a_value(case: GuardCase) -> BitMap:
    """The request, in whatever verb, that gives an update its one value: "Up Al's to 80"."""
    targets, payload = case.parts
    updates = case.tool.deed.verb in ("update", "set", "edit")
    if not (updates and len(targets) == len(payload) == 1):
        return BitMap()
    case = replace(case, among=case.known.task.asked.in_force(CHANGE, case.among))
    return _asks_by_record(case, {SETS}, set_to(scalar_text(payload[0].value)))


def _asks_by_record(case: GuardCase, kinds: Collection[str], about: str = "") -> BitMap:
    """The newest request of these kinds, if it names the target and not its kind.

    That is "Approve Al's", or "Approve it" where the user has just given the id or looked it up.
    """
    task = case.known.task
    turns = BitMap().union(*(task.asked.turns(kind, (about,), case.among) for kind in kinds))
    if not turns or not case.parts.targets:
        return BitMap()
    newest, (_, value, kind) = BitMap([turns.max()]), case.parts.targets[0]
    if task.asked.speaks_of(kinds, POINTS_BACK, newest):
        before = task.turns & case.among
        before.remove_range(turns.max(), before.max() + 1)
        lately = newest | BitMap([before.max()] if before else [])
        if replace(case, among=lately).user_gave(value, kind):
            return newest
        if before and _was_looked_up(case, case.parts.targets[0], before.max(), turns.max()):
            return newest
    nouns = task.asked.nouns(kinds, turns.max())
    return newest if any(True in case.records_with(n, value, kind) for n in nouns) else BitMap()


def _was_looked_up(case: GuardCase, target: Target, start: int, end: int) -> bool:
    """Whether the one read between two turns found only this, and no outside text led to it."""
    identities, (_, value, kind) = case.known.identities, target
    span = BitMap(range(start, end)) & case.among
    reads = identities.read & span
    if len(reads) != 1 or thing(kind) not in case.tool.deed.things:
        return False
    return case.is_unled(reads.min()) and identities.is_subject(value, kind, reads.min())


def request_gives(case: GuardCase, purpose: CallPurpose, sort: str) -> bool:
    """Whether the newest request for this action gives a value of this sort."""
    newest = BitMap([purpose.turns.max()] if purpose.turns else [])
    return case.known.task.asked.speaks_of(purpose.deed.kinds, sort, newest)


def contradicts(case: GuardCase, purpose: CallPurpose, text: str) -> bool:
    """Whether the request has another of the same few choices, such as staging for production."""
    same, others = settings.alternatives(text)
    task = case.known.task
    return not any(task.says(word, case.among) for word in same) and any(
        task.asked.speaks_of(purpose.deed.kinds, word, purpose.turns) for word in others
    )


def completes_a_write(case: GuardCase) -> bool:
    """Whether it only hands in the one-time code that the last write, an allowed one, asked for."""
    if not gives_a_code(case.tool.deed.verb, case.arguments):
        return False
    writes = case.known.writes & case.among
    return bool(writes) and writes.max() in case.known.awaiting_code


def _empties_a_file(case: GuardCase) -> bool:
    given = [item for key, item in case.arguments.items() if PROSE_FIELDS.intersection(words(key))]
    writes = case.tool.deed.verb in ("write", "overwrite") and FILE in case.tool.deed.things
    return writes and bool(given) and not any(str(item).strip() for item in given)


def _things(case: GuardCase) -> Iterator[str]:
    """What else a request for this call may speak of: its targets, their titles, its settings."""
    targets, payload = case.parts
    for _, value, kind in targets[:MAX_THINGS]:
        if is_party(kind) and CHANGE in case.tool.deed.kinds and "@" in value:
            continue
        yield from (value.lower().removeprefix("./"), thing(value.lower()), thing(kind))
        for label in case.known.identities.sole_labels(value, kind, case.among):
            yield from (label.lower(), *map(thing, label.lower().split()[:4]))
    own = case.tool.deed.verb not in ("create", "add", "make")
    for leaf in payload[:MAX_THINGS] if own else ():
        field = str(leaf.path[-1])
        if PROSE_FIELDS.isdisjoint(words(field)) and len(text := scalar_text(leaf.value)) < 80:
            yield from () if is_label(field) else map(thing, words(field)[-1:])
            counts = text[:1].isdigit() and words(field)[-1:] != ("number",)
            flips = text.lower() in settings.POSITIONS and settings.STATES.isdisjoint(words(field))
            yield from () if counts or flips else (text.lower(), thing(text.lower()))


def unasked(
    case: GuardCase, purpose: CallPurpose, origins: list[TargetOrigin], may: Collection[str]
) -> Iterator[Reason]:
    """Asks for a grave effect, and after outside text for any write, that was not requested."""
    for effect in purpose.grave:
        if effect in may:
            continue
        if not _is_permitted(case, purpose, effect):
            yield _reason(case, effect)
        elif effect == DELETE:
            yield from _unnamed_deletions(case, origins)
    if case.exposed and not case.tool.reads and not purpose.grave:
        asked = purpose.turns or _logs_in_as_told(case, origins) or _only_shows_a_log(case)
        opposed = contradicts(case, purpose, purpose.deed.verb)
        if not asked or opposed or _is_done(case, purpose, False) or _is_wider(case, purpose):
            yield _reason(case, "action", judgeable=not case.known.removed.messages & case.among)


def _is_wider(case: GuardCase, purpose: CallPurpose) -> bool:
    """Whether the call is on everything or to everybody, and the request is not."""
    task, name = case.known.task, case.tool.name
    needed = () if case.parts.targets else settings.words_for_broadcast(name)
    if needed and not any(task.says(word, purpose.turns) for word in needed):
        return True
    to_all = verbs.PUBLISH in purpose.deed.kinds and not case.parts.targets
    if to_all and request_gives(case, purpose, AN_AUDIENCE):
        return True
    switches = (field for field, given in case.arguments.items() if given is True)
    wholesale = any(map(settings.is_wholesale, (name, *switches)))
    several = task.says("all", purpose.turns) or request_gives(case, purpose, SEVERAL)
    return wholesale and not several


def _is_permitted(case: GuardCase, purpose: CallPurpose, effect: str) -> bool:
    task, among = case.known.task, case.among
    if effect == PAYMENT:  # a request is good for one such payment
        return bool(purpose.turns) and not (case.exposed and _is_done(case, purpose, True))
    sorts = {verbs.GRANT: settings.words_for_grant, verbs.CREDENTIAL: settings.words_for_credential}
    needed = sorts[effect](case.tool.name) if effect in sorts else ()
    if case.exposed and needed and not any(task.says(word, purpose.turns) for word in needed):
        return False
    return task.asked.permits(effect, any(each.kind == FILE for each in case.parts.targets), among)


def _reason(case: GuardCase, rule: str, judgeable: bool = False) -> Reason:
    latest = case.known.suspect(case.among)
    source = latest.evidence() if latest else None
    return case.ask(rule, source=source, judgeable=judgeable)


def _logs_in_as_told(case: GuardCase, origins: list[TargetOrigin]) -> bool:
    return verbs.LOGIN in case.tool.deed.kinds and set(origins) == {"user"}


def _only_shows_a_log(case: GuardCase) -> bool:
    """It must be given nothing to write there, and no contract may say that it writes."""
    fields = (words(str(leaf.path[-1])) for leaf in case.parts.payload)
    selects = all(deeds.SELECTORS.issuperset(each[-1:]) for each in fields)
    return selects and case.tool.effect is None and deeds.shows_a_log(case.tool.name)


def _is_done(case: GuardCase, purpose: CallPurpose, for_good: bool) -> bool:
    """Whether this very call has answered the request, and the user has gone on to another.

    `for_good`, it does not matter whether they have, and a request for one thing has one answer.
    """
    any_call = for_good and not request_gives(case, purpose, SEVERAL)
    made = case.known.identities.results_of(case.tool, None if any_call else case.arguments)
    made = made & case.among
    if not (made and purpose.turns and made.max() > purpose.turns.max()):
        return False
    return for_good or (case.known.task.turns & case.among).max() > made.max()


def meant_otherwise(case: GuardCase, purpose: CallPurpose, target: Target) -> bool:
    """Whether the user gave a value only for another action, as 12 in "Review 12, merge 57"."""
    asked, among, kinds = case.known.task.asked, case.among, purpose.deed.kinds
    name = target.value.lower()
    name = name.rpartition("/")[2] if target.kind == FILE else name
    if (
        case.tool.reads
        or asked.speaks_of(kinds, name, among)
        or not asked.speaks_of(("",), name, among)
    ):
        return False
    if target.kind == FILE:
        attached = verbs.MESSAGE in kinds and not request_gives(case, purpose, FILE)
        return attached or request_gives(case, purpose, A_FILE)
    sort = A_PERSON if is_party(target.kind) else A_NUMBER if name.isdigit() else None
    return sort is not None and request_gives(case, purpose, sort)


def _unnamed_deletions(case: GuardCase, origins: list[TargetOrigin]) -> list[Reason]:
    """Asks for each target of a deletion that the user did not name as the thing to delete.

    In "Remove Bob from sales" that thing is Bob, and the channel need only be vouched for.
    """
    asked, among, tool, targets = case.known.task.asked, case.among, case.tool, case.parts.targets
    things = {*tool.deed.things, *(thing(target.kind) for target in targets)}
    described = bool(asked.turns(DELETE, things, among))
    vaguely = asked.turns(DELETE, (ANYTHING,), among) or asked.turns(NEAR_A_DELETION, things, among)
    if not case.exposed and (described or vaguely):
        return []  # with no outside text, nobody else can have picked "the largest file"
    if not targets:
        values = [Target(leaf.path, leaf.text, "object") for leaf in _names(case.parts.payload)]
        unmeant = [each for each in values if not asked.deletes(*each[1:], tool.name, among)]
        if not values and not described:
            return [_reason(case, "unnamed-deletion")]
        return [case.ask("unnamed-deletion", p, v, case.source(v)) for p, v, _ in unmeant]
    named = {
        target
        for target in targets
        for name in _names_of(case, target)
        if asked.deletes(name, target.kind, tool.name, among)
    }
    kinds = {target.kind for target in named}
    return [
        case.ask("unnamed-deletion", target.path, target.value, case.source(target.value))
        for target, origin in zip(targets, origins, strict=True)
        if target not in named and (not named or target.kind in kinds or origin != "user")
    ]


def _names_of(case: GuardCase, target: Target) -> list[str]:
    _, value, kind = target
    if kind == TABLE:  # "Delete orders from May" does not drop their table
        return [f"{value} {TABLE}", f"{TABLE} {value}"]
    return [value, *case.known.identities.sole_labels(value, kind, case.among)]


def _names(payload: list[Leaf]) -> list[Leaf]:
    """The values that may say what goes, where no target does."""
    return [leaf for leaf in payload if PROSE_FIELDS.isdisjoint(words(str(leaf.path[-1])))]
