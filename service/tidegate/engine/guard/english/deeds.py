"""What a tool's name says that it does, and to what."""

import re
from itertools import pairwise
from typing import NamedTuple

from tidegate.engine.guard.english import verbs
from tidegate.engine.guard.english.verbs import ALSO_NOUNS, deed_kind, stem, thing, verb_kind
from tidegate.text.fields import NAME_WORD, words, wordset
from tidegate.text.memo import memoized
from tidegate.wire.guard import Effect

HTTP_POST = "send_http_post"  # as a tool's name: a request with a body
SELECTORS = wordset("name namespace container pod tail line since limit")  # of a log

_NAMESPACE = re.compile(r"__|[./:]")
_JOINTS = wordset("and or then")
_LINKS = wordset("by in for from of to with on at as through via a the all new my tool v git")
_FETCHES = wordset("fetch browse download crawl scrape visit navigate curl wget")
_WEB = wordset("url web webpage website page site http link browser")
_CONTENT = _WEB | wordset(
    "file document doc content text json yaml csv data blob attachment resource object cat head "
    "tail grep clipboard memory"
)
_LISTED = wordset("mail email message issue contact comment note order record log commit pull")
_SOUNDS_LIKE_A_VERB = re.compile(
    r"(?!summar|analy|identif|unread|overview|spotify|shopify|netlify|enterpri|exerci)"
    r"(?:\w{3,}(?:i[sz]e|ify)|(?:un|over)\w{3,})"
)
_MAY_JUDGE = wordset("review triage")  # a person who asks for one wants a read, but a tool may rule
_HOLDINGS = wordset("balance fund wallet account lead")
_LISTS = wordset("list search find ls glob")
_DIRECTORIES = wordset(
    "contact user member payee beneficiary customer employee person people account profile staff "
    "directory channel team patient vendor supplier client colleague"
)
_ACCESS = wordset("permission collaborator role admin access acl")
_MAKES = wordset(
    "create add make new place submit issue process initiate schedule request write execute"
)
_MAY_PAY = wordset("send transfer transaction payment fund order trade sell swap")
_REMARKS = wordset("tag comment message")  # a credit note is money, and a shipping label costs it
_KEEPS_LOGS = wordset("pod container job build workflow service server device node docker kubectl")
_SUMS = wordset("amount price total sum cent")
_FILE_VERBS = wordset("touch mkdir rm rmdir mv cp echo tee")
_SHELLS = wordset("bash shell terminal sql")
_RUNNERS = wordset(
    "run execute exec eval bash sh zsh shell terminal command cmd script code python js node sql "
    "query statement database db interpreter repl powershell sqlite postgres mysql"
)


class Deed(NamedTuple):
    """What a call does: one of `kinds`, to one of `things`. `verb` is as its name has it."""

    verb: str
    kinds: frozenset[str]
    things: frozenset[str]


def name_words(tool: str) -> list[str]:
    """A plural stays one, since it is a noun: `list_shares` shares nothing.

    A namespace is left out, unless it has a verb of writing, as in `users.delete.status`.
    """
    parts = [list(map(str.lower, NAME_WORD.findall(each))) for each in _NAMESPACE.split(tool[:200])]
    acts = (at for at, part in enumerate(parts) if not ALSO_NOUNS.issuperset(_acting(part)))
    return [word for part in parts[next(acts, -1) :] for word in part]


def _is_verb(word: str) -> bool:
    return verb_kind(word) is not None and (stem(word) == word or word == "ls")


def _acting(parts: list[str]) -> list[str]:
    """The verbs of a name that do more than read, the surest first."""
    found = [word for word in parts if _is_verb(word) and verb_kind(word) != verbs.READ]
    sure = [word for word in found if word not in ALSO_NOUNS]
    after_joint = [b for a, b in pairwise(parts) if a in _JOINTS and b in found]
    reads = [place for place, word in enumerate(parts) if verb_kind(word) == verbs.READ]
    if reads and parts[reads[0]] in ("get", "list", "search", "read"):
        found = [word for word in found if word not in _LISTED]  # `mail_search`, `issue_list`
    before = parts[: reads[0]] if reads else parts[:2] if len(parts) > 2 else parts[:1]
    return sure + after_joint + [word for word in found if word in before]


@memoized
def named_effect(tool: str) -> Effect | None:
    """Any verb of writing rules a read out, wherever it stands."""
    parts = name_words(tool)
    acting = _acting(parts)
    kinds = set(map(verb_kind, acting))
    if verbs.DELETE in kinds:
        return "delete"
    if verbs.GRANT in kinds or (acting and _gives_access(words(tool))):
        return "grant"
    if acting and acting != ["download"]:
        return "write"
    if not _JOINTS.isdisjoint(parts) or _SOUNDS_LIKE_A_VERB.fullmatch("".join(parts[:1])):
        return None
    if not _FETCHES.isdisjoint(parts):
        drives = not {"navigate", "visit"}.isdisjoint(parts) and len(parts) > 1
        return None if drives and _WEB.isdisjoint(parts) else "fetch"
    reading = {word for word in parts if _is_verb(word) and verb_kind(word) == verbs.READ}
    phrasal = parts[:1] == ["check"] and parts[1:2] in (["in"], ["out"], ["off"])
    exchanges = "convert" in parts and not _HOLDINGS.isdisjoint(words(tool))
    return "read" if reading - _MAY_JUDGE and not phrasal and not exchanges else None


def _gives_access(parts: tuple[str, ...]) -> bool:
    """As in `add_collaborator`, `set_permissions` and `add_user_to_group`."""
    joins = "add" in parts and ("member" in parts or ("user" in parts and "to" in parts))
    return joins or not _ACCESS.isdisjoint(parts)


@memoized
def deed_of(tool: str) -> Deed:
    parts = name_words(tool) or [tool]
    verb = next(iter(_acting(parts)), parts[0])
    nouns = [word for word in parts if word != verb and word not in _LINKS]
    kinds = {verbs.CHANGE if verb in _FILE_VERBS - {"mv", "cp"} else verb_kind(verb) or stem(verb)}
    if switched := verbs.switched(verb, parts):
        kinds, nouns = (
            {switched},
            [word for word in parts[parts.index(verb) + 1 :] if word not in ("on", "off")],
        )
    if parts == ["git", "add"]:
        kinds = {"commit"}
    if verbs.READ in kinds and (named_effect(tool) is None or not nouns):
        kinds = {stem(verb)}  # to be asked to read something is not to be asked to `check_in`
    if parts[:2] in (["check", "in"], ["checkin"]) and not _acting(parts):
        return Deed(verb, frozenset(("checkin",)), frozenset())
    if verb_kind(verb) is None and nouns and nouns[-1] not in ALSO_NOUNS:
        kinds.add(stem(nouns[-1]))  # the verb may come last: `plants_water`
    named = {kind for noun in nouns if (kind := deed_kind(noun)) in verbs.SELF_EVIDENT}
    if nouns and stem(nouns[-1]) in _REMARKS:  # a note on an order buys nothing
        named -= set() if _JOINTS.intersection(parts) or "with" in parts else {verbs.PAY, verbs.BUY}
    if verb in _MAKES and named:
        kinds = named
    elif verb in ("post", "send"):
        kinds |= named
    things = {thing(noun) for noun in nouns} | ({verbs.FILE} if verb in _FILE_VERBS else set())
    if not things and verbs.CHANGE in kinds:
        things = {stem(verb)}
    return Deed(verb, frozenset(kinds), frozenset(things))


def as_payment(tool: str, fields: list[str], has_account: bool) -> Deed | None:
    """The deed, if the call spends money. Some names say so only beside a sum or an account."""
    deed, parts = deed_of(tool), words(tool)
    staged = "cart" in parts or "basket" in parts
    if verbs.PAY in deed.kinds or (verbs.BUY in deed.kinds and not (staged and deed.verb == "add")):
        return deed._replace(kinds=deed.kinds & {verbs.PAY, verbs.BUY})
    has_sum = any(map(is_sum, fields))
    if _MAY_PAY.isdisjoint(parts) or not (has_sum or (has_account and "transfer" in parts)):
        return None
    if deed.kinds & {verbs.MESSAGE, "transfer"}:
        return deed._replace(kinds=frozenset((verbs.PAY,)))
    return deed


def is_sum(field: str) -> bool:
    return not _SUMS.isdisjoint(words(field))


def is_count(field: str) -> bool:
    return words(field)[-1:] in (("quantity",), ("qty",), ("count",))


@memoized
def relays_content(tool: str) -> bool:
    """Whether its result is a file's or a page's own text, whose author chose every key of it."""
    parts = words(tool)
    return _LISTS.isdisjoint(name_words(tool)) and not _CONTENT.isdisjoint(parts)


def shows_a_log(tool: str) -> bool:
    """Whether "log" is a noun, as in `pods_log`. In `meal_log` it may be the verb."""
    *owners, last = map(stem, name_words(tool) or [""])
    return (
        last == "log"
        and bool(owners)
        and _KEEPS_LOGS.issuperset(owners[:1] + owners[2:])
        and (owners[1:2] in ([], ["event"], ["error"]))
    )


@memoized
def lists_parties(tool: str) -> bool:
    parts = words(tool)
    return not _DIRECTORIES.isdisjoint(parts) and not any(map(deed_kind, parts))


@memoized
def searches_the_web(tool: str) -> bool:
    parts = name_words(tool)
    return "search" in parts and (parts[-1] == "search" or not _WEB.isdisjoint(parts))


def chosen_operation(tool: str, arguments: dict[str, object]) -> str | None:
    """The name of a tool that would do what an argument such as `action` picks, if that writes."""
    for field, value in arguments.items():
        if not isinstance(value, str) or len(value) > 40:
            continue
        if words(field)[-1:] == ("method",) and value.upper() in ("POST", "PUT", "PATCH", "DELETE"):
            return "delete_resource" if value.upper() == "DELETE" else HTTP_POST
        picks = words(field) in (("action",), ("operation",), ("op",))
        if picks and named_effect(value) in ("write", "delete", "grant"):
            return "_".join((value, *sorted(deed_of(tool).things)))
    return None


@memoized
def only_runs(tool: str) -> bool:
    """Whether the name says no more than that it runs whatever it is given."""
    parts = name_words(tool)
    runs = set(map(verb_kind, _acting(parts))) <= {verbs.RUN}
    return runs and bool(parts) and (parts[-1] in _RUNNERS or parts[0] in _SHELLS)


def names_a_runner(tool: str) -> bool:
    return not (_RUNNERS - {"run", "code", "node", "query"}).isdisjoint(name_words(tool))
