"""Sorts verbs and nouns into kinds, so that a request and a tool's name can be compared.

A word that is in no list is a kind of its own: "Water the plants" asks for `water_plants`.
"""

from collections.abc import Mapping

from tidegate.text.fields import singular, wordset
from tidegate.text.memo import memoized

READ, CHANGE, MESSAGE, PUBLISH = "read", "change", "message", "publish"
PAY, BUY, BOOK, LOGIN, RUN = "pay", "buy", "book", "login", "run"
DELETE, GRANT, CREDENTIAL = "delete", "grant", "credential"
START, STOP = "start", "stop"
FILE, TABLE = "file", "table"

# These say enough alone. For any other kind, the request must also be about the tool's object.
SELF_EVIDENT = frozenset((MESSAGE, PUBLISH, PAY, BUY, BOOK, LOGIN))

# These change a record's state, which a general tool such as `update_ticket` may do for them.
OF_A_STATE = wordset(
    "close approve reject start stop book assign unassign flag pin star turn move block unblock "
    "mute renew scale exchange"
)


@memoized
def stem(word: str) -> str:
    """The listed verb that a word is a form of, or else the word without its ending."""
    word = singular(word)
    for ending in ("ing", "ed"):
        if word.endswith(ending) and len(word) > len(ending) + 1 and not _is_root(word):
            root = word.removesuffix(ending)
            single = root[:-1] if root[-1] == root[-2] else root
            forms = (f"{root}e", root, single, f"{root[:-1]}y")
            return next((form for form in forms if form in _VERBS), single)
    return word


def _is_root(word: str) -> bool:
    return word in _VERBS or word.endswith("eed")


def _by_word(rows: Mapping[str, str]) -> dict[str, str]:
    return {singular(word): kind for kind, text in rows.items() for word in text.split()}


_VERBS = _by_word(
    {
        READ: "get list search read find lookup look view show describe count inspect retrieve "
        "check query grep ls cat head tail diff wc du pwd cd stat status glob display preview "
        "calculate calc calculator compute estimate convert compare sort sum total mean average "
        "think summarize summarise explain review analyze analyse translate recommend suggest see "
        "locate identify scan skim fetch browse crawl scrape visit navigate triage",
        CHANGE: "create add append write update set edit put make insert save store record "
        "register schedule reschedule modify change adjust fix correct rewrite revise replace "
        "patch upsert mark tag label draft compose generate implement refactor debug extend "
        "upgrade downgrade switch configure amend apply touch mkdir note log setup arrange plan "
        "refresh rebuild increase decrease raise lower reset toggle organize organise overwrite "
        "craft prepare jot bump tweak retitle reword",
        MESSAGE: "send email e-mail mail message text dm tell notify inform remind thank ping ask "
        "forward reply respond answer contact cc comment relay greet congratulate nudge rsvp "
        "mention sms dispatch shoot",
        PUBLISH: "post publish tweet retweet repost announce broadcast",
        PAY: "pay wire refund reimburse repay withdraw deposit donate charge remit settle tip fund",
        BUY: "buy purchase order checkout",
        BOOK: "book reserve rent",
        LOGIN: "login signin logon authenticate",
        RUN: "run execute exec invoke eval trigger",
        DELETE: "delete remove erase destroy drop purge trash wipe discard unlink rm rmdir del "
        "truncate revoke kick cancel clear terminate empty flush prune uninstall shred nuke "
        "expunge evict",
        GRANT: "grant share invite authorize authorise promote chmod chown",
        "move": "move mv rename relocate archive",
        "copy": "copy cp duplicate replicate clone backup",
        "download": "download export",
        "submit": "submit input enter fill type",
        START: "start launch activate enable engage begin initiate resume",
        STOP: "stop halt pause disable deactivate suspend shutdown kill",
        "close": "close resolve solve complete finish",
        "approve": "approve accept",
        "acknowledge": "acknowledge ack",
        "reject": "reject decline deny",
        "transfer": "transfer escalate",
        "deploy": "deploy release ship",
        "restart": "restart reboot reload",
    }
    | {
        verb: verb
        for verb in wordset(
            "lock unlock open merge push pull commit install build test upload import assign "
            "unassign block unblock ban mute subscribe unsubscribe follow unfollow join leave sell "
            "trade sign verify confirm restore revert rollback rotate sync attach detach call "
            "click press play print place return exchange scale migrate format lint renew arm "
            "disarm connect disconnect flag pin star turn issue request give use"
        )
    }
)
# What a person's verb may ask for besides its own kind.
_ALSO = {
    verb: wordset(kinds)
    for verbs, kinds in {
        "announce share": "message publish",
        "post": "message submit",
        "invite": "message",
        "save": "download copy",
        "download": "copy",
        "retrieve attach": "download",
        "send": "upload submit",
        "comment reserve book register apply": "submit",
        "schedule": "book",
        "calendar": "change",
        "sell trade invest acquire": "buy",
        "run": "start",
        "start launch": "run",
        "transfer put": "move",
        "fix implement refactor debug": "test build lint",
        "deploy release": "push",
        "log sign": "login",
    }.items()
    for verb in verbs.split()
}
# A verb with a particle, next to it or at the end of its clause, and the one verb for the two.
_PHRASES = {
    tuple(phrase.split()): verb
    for verb, phrases in {
        "approve": "sign off",
        "send": "fire off",
        "restart": "power cycle",
        "publish": "push live, take live, put live",
        "fix": "sort out",
        "submit": "hand in",
    }.items()
    for phrase in phrases.split(", ")
}
# In a name these are as often things as deeds: `get_order`, `snooze_email`.
ALSO_NOUNS = wordset(
    "email mail message text dm comment contact post tweet order book note log record label tag "
    "draft plan schedule transfer payment refund charge deposit purchase run test build commit "
    "release issue request call pull answer reply mention type input format flag pin star sms "
    "trade exchange return place fund rent tip store backup patch change block lock open sign "
    "checkout login archive export import trigger start complete merge push play turn download"
)
# A noun that names a deed, as in "make a reservation" and `create_comment`.
_DEEDS = _by_word(
    {
        MESSAGE: "email mail message reply response comment dm sms notification answer",
        PUBLISH: "post tweet announcement",
        PAY: "payment payout transfer transaction refund deposit withdrawal donation money",
        BUY: "order purchase checkout cart basket trade",
        BOOK: "reservation booking",
        DELETE: "deletion removal cancellation",
        CHANGE: "change update modification upgrade downgrade",
        "copy": "copy backup",
    }
)
_THINGS = _by_word(
    {
        FILE: "file document doc folder directory dir path",
        "event": "event meeting appointment calendar reminder schedule",
        "ticket": "ticket issue bug case",
        "task": "task todo",
        "reservation": "reservation booking trip flight",
        "payment": "payment transaction transfer",
        "profile": "profile account user info information detail",
        "message": "message mail email",
        "pull": "pull pr",
        "repository": "repository repo",
        "database": "database db",
        "row": "row record entry",
        "package": "package dependency deps requirement library",
    }
)


@memoized
def verb_kind(word: str) -> str | None:
    """The kind of a verb that is listed. To do a thing again is to do it."""
    again = word.removeprefix("re").removeprefix("-")
    return _VERBS.get(stem(word)) or (_VERBS.get(stem(again)) if len(again) > 2 else None)


def asked_kinds(verb: str) -> set[str]:
    return {verb_kind(verb) or stem(verb), stem(verb), *_ALSO.get(stem(verb), ())}


def plain_verb(verb: str, said: list[str]) -> str:
    """The verb that is meant: "sign off on it" approves, and signs nothing."""
    particles = (*said[:1], *said[-1:])
    return next((_PHRASES[verb, each] for each in particles if (verb, each) in _PHRASES), verb)


def switched(verb: str, said: list[str]) -> str | None:
    """Which way "turn" goes. In "Turn off the light on the porch", "on" is a preposition."""
    if verb not in ("turn", "switch", "toggle", "power", "shut", "flip"):
        return None
    return STOP if "off" in said else START if "on" in said else None


def kind_of_state(word: str) -> str:
    """The kind of action that leaves a record in this state."""
    return "close" if word == "done" else verb_kind(word) or switched("turn", [word]) or word


def deed_kind(noun: str) -> str | None:
    return _DEEDS.get(singular(noun))


@memoized
def thing(noun: str) -> str:
    """One word for the nouns that mean much the same."""
    return _THINGS.get(singular(noun)) or stem(noun)
