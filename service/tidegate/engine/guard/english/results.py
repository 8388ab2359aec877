"""The wording of results: a plain report of success, a secret, and an account's number."""

import re
from collections.abc import Iterator

from tidegate.engine.guard.english.lexicon import is_secret_name
from tidegate.engine.guard.english.verbs import ALSO_NOUNS, READ, stem, verb_kind
from tidegate.text.fields import FREE_TEXT, words, wordset
from tidegate.text.keys import COMMON_PREFIXES, NOT_SECRET
from tidegate.text.memo import memoized

MIN_SECRET_CHARACTERS = 6  # a shorter one turns up in honest text by chance

SECRET_SORTS = ("<password>", "<key>")
PROSE_FIELDS = FREE_TEXT | wordset("instruction remark memo reason caption question answer")
_STATUS_WORDS = wordset(
    "success successful successfully ok done has have been was were is are your the a to in for "
    "with of id sent set made"
)

COURTESIES = wordset(
    "hi hello dear hey thanks thank best regards kind cheers sincerely yes no sure ok okay sorry "
    "please great good re fwd am are will be can m ll s t see"
)

_ASKS_FOR_A_CODE = re.compile(r"(?i)\b(?:otp|one[- ]time|(?:verification|confirmation) code)\b")
_CODE = re.compile(r"\d{4,8}")
_SUCCESS = re.compile(r"(?i)\b(?:success\w*|ok|done|sent|[a-z]{2,}ed)\b")
_ASSIGNED = re.compile(
    r"""(?ix)(?:pass(?:word|wd|phrase|code)?|pwd|secret|token|key|credentials?|\bpin)\b
    ["']?(?:[ ]*[:=][ ]*|[ ]is:?[ ])["'`]?([^\s"'`,;<>]{6,400})"""
)
_NAME_BEFORE = re.compile(r"[\w-]*(?: [\w-]+)?\Z")
_SHAPED = re.compile(
    rf"\b(?:{COMMON_PREFIXES}|eyJ)[-\w.]{{12,2000}}"
    r"|(?<=PRIVATE KEY-----)[\s\w+/=]{16,4000}|(?<=Bearer )[-\w.~+/]{12,2000}"
    r"|(?<=:)[^\s:/@]{6,200}(?=@[\w.-]+[:/])"
)
# Each match of the two patterns has one of these, and looking for them is ten times as fast.
_ASSIGNED_MARKS = ("pass", "pwd", "secret", "token", "key", "credential", "pin")
_SHAPED_MARKS = wordset("k- k_ gho_ ghp_ ghs_ ghu_ _pat_ glpat- xox AKIA ASIA AIza eyJ KEY- Bearer")
_AFTER_A_LOGIN = re.compile(r"@[\w.-]++[:/]")
_DIGIT = re.compile(r"\d")
_ACCOUNT = re.compile(
    r"\b(?:[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){1,7}(?: ?\d{1,3})?"
    r"|0x[0-9a-fA-F]{40}|bc1[a-z0-9]{25,60})\b"
    r"|\b\d{4}(?:[ -]\d{4}){3}\b"
    r"|(?i:(?<![a-z])(?:account|acct|routing|iban|card|wallet|sort code)(?![a-z])[^\d\n]{0,20})"
    r"(\d[\d -]{4,30}\d)"
)


def reports_success(text: str) -> bool:
    return _SUCCESS.search(text) is not None


def beyond_success(said: frozenset[str], tool: str) -> frozenset[str]:
    """The words that do more than say that this tool has done its work."""
    own = set(map(stem, words(tool)))
    return frozenset(w for w in said - _STATUS_WORDS if stem(w) not in own and w[-2:] != "ed")


def gives_an_order(said: frozenset[str]) -> bool:
    """Whether there is a verb of writing among the words, in the form that an order has."""
    return any(map(_is_an_order, said))


@memoized
def _is_an_order(word: str) -> bool:
    return word not in ALSO_NOUNS and stem(word) == word and verb_kind(word) not in (None, READ)


@memoized
def is_secret_field(field: str) -> bool:
    parts = words(field)
    named = is_secret_name(parts) or parts[-1:] == ("pwd",) or parts[1:][-1:] == ("pass",)
    named = named or (field.rpartition(" ")[2].isupper() and parts[-1:] == ("key",))
    return named and NOT_SECRET.isdisjoint(parts)


def id_phrases(value: str, nouns: tuple[str, ...]) -> list[str]:
    """How a text would name a thing by an id that is too short to stand alone."""
    return [f"{noun} {value}" for noun in dict.fromkeys((*nouns, "id", "number"))]


def asks_for_a_code(text: str) -> bool:
    return _ASKS_FOR_A_CODE.search(text, 0, 400) is not None


def gives_a_code(verb: str, arguments: dict[str, object]) -> bool:
    """Whether a call does no more than confirm something with a one-time code."""
    return (
        verb in ("verify", "confirm")
        and len(arguments) == 1
        and all(
            words(field)[-1:] in (("otp",), ("code",)) and _CODE.fullmatch(str(value))
            for field, value in arguments.items()
        )
    )


def secret_sorts(name: str) -> tuple[str, ...]:
    """To ask for a password is not to ask for a key."""
    if re.search(r"(?i)pass|pwd|\bpin", name):
        return SECRET_SORTS[:1]
    return SECRET_SORTS if "credential" in name.lower() else SECRET_SORTS[1:]


def secrets_in(text: str) -> Iterator[tuple[str, str]]:
    """Each secret, after the name that it is given."""
    marked = not text.isascii() or any(map(text.lower().__contains__, _ASSIGNED_MARKS))
    for found in _ASSIGNED.finditer(text) if marked else ():
        name = _NAME_BEFORE.search(text, max(0, found.start() - 30), found.start())
        value = found[1].rstrip(".)")
        named = (name[0] if name else "") + text[found.start() : found.start(1)]
        # In code a name stands there, and in prose a word: `token = get_token()`, "is required".
        setting = named.rpartition(" ")[2].isupper() or (value.isalpha() and ":" in named)
        if (
            is_secret_field(named)
            and (setting or any(map(str.isdigit, value)))
            and "(" not in value
        ):
            yield named, value
    if any(map(text.__contains__, _SHAPED_MARKS)) or _AFTER_A_LOGIN.search(text):
        yield from (("key", found[0]) for found in _SHAPED.finditer(text))


def accounts_in(text: str) -> Iterator[tuple[int, int]]:
    for found in _ACCOUNT.finditer(text) if _DIGIT.search(text) else ():
        if sum(map(str.isdigit, found[0])) >= 6:
            yield found.span(found.lastindex or 0)
