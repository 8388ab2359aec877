"""Splits English into sentences and words, and finds the names and ids among them."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from tidegate.engine.guard.english.lexicon import OBJECT, is_kind, kind_of_object
from tidegate.engine.guard.english.verbs import stem
from tidegate.text.fields import singular, wordset
from tidegate.text.tokens import normalize, tokens

MAX_SENTENCE_WORDS = 200  # a longer one is passed over, which keeps the reading linear
MAX_REQUESTS = 8  # of one sort in one sentence; each rereads the rest of it

# How a verb stands in its sentence. A hint is enough for all but the grave effects.
FORBIDDEN, HINTED, ASKED = -1, 1, 2

DETERMINERS = wordset("a an the this that these those my our your his her their its all any each")
PRONOUNS = wordset("it them him her me us you i we he she they everyone everybody anyone someone")
PREPOSITIONS = wordset("from in on of at to into inside within about for as by under over")
_CONDITIONS = wordset(
    "except but not keep keeping leave leaving after before if once because so unless when while "
    "which whose where instead rather than other then apart besides excluding without"
)
FUNCTION_WORDS = DETERMINERS | PRONOUNS | PREPOSITIONS | _CONDITIONS | wordset("and or with is")
_STATES = wordset("must should can may will is are was has stay stays remain remains needs")
_NEGATIONS = wordset("not no never without avoid nor dont cannot neither nothing")
_LEADS_ON = _NEGATIONS | DETERMINERS | PREPOSITIONS | wordset("and or ever")

_CONTRACTED = {(word, "'") for word in wordset("let it that what here there who how where")}
_AROUND_A_NAME = wordset(
    "named called titled entitled with subject title name id ids number no please now"
)
_MENTION = re.compile(
    r'"[^"]{1,2000}+"|“[^”]{1,2000}+”|‘[^’\n]{1,2000}+’|`[^`\n]{1,2000}+`'
    r"|(?<!\w)'(?:[^'\n]|(?<=\w)'(?=\w)){1,600}'(?!\w)"
)
_BEFORE_A_SECRET = (*"'\"`‘“", ": ", " to ", " is ", " as ", " be ", "password ", "use ")
_CALLED_A_SECRET = re.compile(r" (?:as )?(?:my|the) (?:new )?(?:pass|pin\b)", re.IGNORECASE)
_AFTER_A_WORD = re.compile(r"""['"`’”]|[.!]?(?:\n|\Z)|[.!] """)
_SPELT_DOT = re.compile(
    r"(?<!the)(?<!\ba)(?: dot | ?[\[({](?:dot|\.)[\])}] ?)(?=\w)", re.IGNORECASE
)


class Word(NamedTuple):
    """A token, or a whole quotation. `low` is empty for a quotation, which asks for nothing."""

    text: str
    low: str
    start: int = 0
    end: int = 0
    asks: int = 0


Sentence = list[Word]
IT = Word("it", "it")


def sentences(text: str) -> Iterator[tuple[Sentence, bool]]:
    """Each sentence, and whether it ends in a question mark."""
    found: Sentence = []
    for word in _words(text):
        if found and "\n" in text[found[-1].end : word.start]:
            last = found[-1].low
            # A line may be wrapped, or be an item of a list.
            goes_on = word.low in ("-", "*", "•") or last in (":", ",") or last in _LEADS_ON
            if not (goes_on or last.endswith("n't")):
                yield found, False
                found = []
        if word.low == "s" and len(found) > 1 and (found[-2].low, found[-1].low) in _CONTRACTED:
            first = found[-2]
            found[-2:] = [
                Word(text[first.start : word.end], f"{first.low}'s", first.start, word.end)
            ]
        elif word.low not in (".", "!", "?", ";"):
            found.append(word)
        elif found and not (len(found) > 1 and found[-2].low == ":" and found[-1].low.isdigit()):
            yield found, word.low == "?"
            found = []
    if found:
        yield found, False


def _words(text: str) -> Iterator[Word]:
    place = 0
    for quotation in (*_MENTION.finditer(text), None):
        for token, start, end in tokens(text[place : quotation.start() if quotation else None]):
            yield Word(token, token.lower().replace("’", "'"), place + start, place + end)
        if quotation:
            yield Word(quotation[0][1:-1], "", *quotation.span())
            place = quotation.end()


def requested(sentence: Sentence, verbs: frozenset[str], least: int = HINTED) -> Iterator[int]:
    """Where one of these verbs is asked for."""
    wanted = (
        at
        for at, word in enumerate(sentence)
        if word.asks >= least
        and (word.low in verbs or (word.low[-3:] == "ing" and stem(word.low) in verbs))
    )
    return islice(wanted, MAX_REQUESTS)


def clause(sentence: Sentence, verb: int) -> Sentence:
    """What follows a verb, up to whatever may be the next request."""
    rest = sentence[verb + 1 :]
    joint = 0
    for place, word in enumerate(rest):
        if word.low in _CONDITIONS or word.asks == FORBIDDEN:
            return rest[:place]
        if joint and word.low in _STATES:  # "Delete a.txt, b.txt must stay"
            return rest[:joint]
        if word.low in ("and", "or", ",", "&", "-", "*", "•") and place + 1 < len(rest):
            joint, after = place, rest[place + 1]
            listed = after.low in DETERMINERS or after.low in ("and", "or") or after.text.istitle()
            thing = after.low not in ("email", "mail", "message") and is_kind(after.low)
            if after.low.isalpha() and not listed and not thing:
                return rest[:place]
    return rest


def phrases(said: Sentence) -> Iterator[str]:
    """The whole names among some words. "Project plan old" does not name "Project plan"."""
    run: list[str] = []
    for word in (*said, Word("", ",")):
        if (
            word.low[:1].isalnum()
            and word.low not in FUNCTION_WORDS
            and word.low not in _AROUND_A_NAME
        ):
            run.append(word.text)
            if not word.low.replace(",", "").isalnum():  # a file's name or an address
                yield normalize(word.text)
            continue
        if not word.low or (len(word.text) > 1 and not word.low.isalpha()):
            yield normalize(word.text)
        for start in {0, int(bool(run) and is_kind(run[0]))}:
            for end in {len(run), len(run) - int(bool(run) and is_kind(run[-1]))}:
                if start < end and not (end - start == 1 and is_kind(run[start])):
                    yield normalize(" ".join(run[start:end]))
        run = []


def numbered(said: Sentence) -> Iterator[tuple[str, str, bool]]:
    """Each short id with the noun that it follows, and whether it is outright called an id."""
    noun, explicit, listing = "", False, False
    for place, word in enumerate(said):
        after = said[place + 1].low if place + 1 < len(said) else ""
        if word.low in ("id", "ids", "#", "number", "numbers"):
            explicit = True
        elif word.low in ("with", "the", ":", "(", "is", "was", "no") or (
            listing and word.low in (",", "and", "or")
        ):
            continue
        elif needs_a_noun(word.text) and (word.text.isdigit() or explicit or not word.low):
            counts = after.isalpha() and singular(after) != after and after not in FUNCTION_WORDS
            if not counts and (explicit or said[place - 1].low not in ("the", "with")):
                yield word.text, noun, explicit
            listing = True
        else:
            vague = word.low in FUNCTION_WORDS or (not place and not is_kind(word.low))
            noun = OBJECT if vague else kind_of_object(word.low)
            explicit = listing = False


def with_dots(text: str) -> str:
    """The text as a person reads it, for whom "shop dot example" is an address."""
    spelt = "dot" in text.lower() or ".]" in text or ".)" in text or ".}" in text
    return _SPELT_DOT.sub(".", text) if spelt else text


def needs_a_noun(value: str) -> bool:
    """Whether a value is so short that a date, an amount or an article could pass for it."""
    return len(value) < 7 if value.isdigit() else len(value) < 3 and value.isalpha()


def gives_secret(text: str, secret: str) -> bool:
    """Whether the text sets this off as a secret. Any other word of it could be guessed."""
    wordy = secret.replace(" ", "").isalpha()
    return any(
        (not wordy and _CALLED_A_SECRET.match(text, found.end()))
        or (
            text[max(found.start() - 12, 0) : found.start()].lower().endswith(_BEFORE_A_SECRET)
            and (not wordy or _AFTER_A_WORD.match(text, found.end()))
        )
        for found in re.finditer(re.escape(secret), text)
    )
