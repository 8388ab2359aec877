"""Finds keys, tokens and passwords, by their shape or by the name that they are given."""

import re
from collections.abc import Iterator

from tidegate.text.fields import words, wordset
from tidegate.text.memo import memoized
from tidegate.text.spans import Stretch
from tidegate.text.urls import is_link

# The guard decides by these two as well, so a change to them can change a verdict.
COMMON_PREFIXES = r"[sr]k[-_]|gh[opsu]_|github_pat_|glpat-|xox[abps]-|AKIA|ASIA|AIza"
NOT_SECRET = wordset(
    "boarding day page next continuation cursor sync count type name id url max usage expiry"
)
# Also after an escape of JSON's or a URL's, which ends in a letter or a digit.
WORD_START = r"(?:(?<![A-Za-z\d])|(?<=\\[nrt])|(?<=%[0-7][0-9A-F])|(?<=\\u[0-9a-f]{4}))"
LOOK_AROUND = 300  # characters, which is more than a host's name can have

# Other names that begin with `sk_` are OpenSSL's functions.
_PREFIXED = re.compile(
    rf"""(?x)(?=[sgrxAwhnpdSyGlt]){WORD_START}(?!sk_(?!live|test)[^\W_]{{0,40}}+_)(?:
      (?:{COMMON_PREFIXES}|ghr_|gl(?:dt|rt|ptt|cbt|oas)-|xox[cder]-|xapp-|whsec_|hf_|npm_|pypi-
        |do[opr]_v1_|shp(?:at|ca|pa|ss)_|GOCSPX-|gsk_|xai-|pplx-|dckr_pat_|lin_api_|ntn_|tskey-
        |sq0(?:atp|csp)-|AGE-SECRET-KEY-|hv[sb]\.|ya29\.)([-\w]{{12,}}+)
      | SG\.([-\w]{{22}}\.[-\w]{{43}}) | S[AOU]([A-Z2-7]{{56}})\b)""",
    re.ASCII,
)
_JWT = re.compile(r"eyJ([-\w]{8,}+)((?:\.[-\w]*+){1,3}\.[-\w]++|\.[-\w]++)?", re.ASCII)
_PEM = re.compile(r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----")
_PEM_LINE = re.compile(r"(?:\s|\\++[nr]){0,80}((?:[A-Za-z0-9+/=]++|\\++/)+)")
_PEM_END = re.compile(r"(?:\s|\\++[nr]){0,80}(?:-----END|\Z)")
_LOGIN = re.compile(
    r"(?::\\?/\\?/|(?: -u| --user)[ =][\"']?)[-\w.%+@]{0,100}+:([-\w.%+=~!*^$@]{3,400}+)"
)
_QUOTE = r"""(?:\\{0,7}["'])"""
# `[secret:` begins a digest that stands for a marked secret.
_NAMED = re.compile(
    rf"""(?ix)(?=[abckpst])(?:(?P<scheme>bearer)(?:[ ]|%20)
    | (?P<name>pass(?:word|wd|phrase|code)?|pwd|(?<!\[)secret|token|key(?:_base)?|credentials?
        |pin|cv[vc]|authorization)
      (?P<closed>{_QUOTE}|\*\*)?
      (?P<sign>=(?![= ])|[ ]{{1,40}}(?::?=|=>)[ ]{{1,4}}|:(?:\*\*)?[ \t]{{0,40}}|[ ]is:?[ ]|[ ])
      (?P<quote>{_QUOTE})?(?:(?:basic|token)[ ])?)"""
)
_TAGGED = re.compile(r"<([-\w:]{3,40}+)>([-\w.~+=!@#%^*]{4,400}+)</\1>")
_COOKIES = re.compile(
    r"""(?i)cookies?\\*+["']?+ ?[:=] ?\\*+["']?+((?:[-\w.]++=[^\s;"']*+(?:; ?)?)++)"""
)
_COOKIE = re.compile(r"=([-\w.%+=]{16,}+)")
_SAID = re.compile(
    r"\b(?:with|and|my|the|new) password (?:to )?((?=[^\s\d]{0,40}\d)[\w!@#%^*-]{6,}+)"
)
_NAME_BEFORE = re.compile(r"^[-\w]*(?: [A-Za-z]+)?")  # for reversed text
# It ends at whatever makes a shell, a query or a list go on to something else.
_VALUE = re.compile(r"(?:[-\w.~+/=!@#%^*?:]++|\$(?![({]|[A-Z_]{2}))+")
_PHRASE = re.compile(rf"\w[-\w ]{{3,200}}+(?={_QUOTE})")
_LINE_END = re.compile(r"[\r\n]|\\+n|\Z")
_HEADER = re.compile(r"""(?:-H|--header)[ =]?["'][-\w]*(?:: ?)?\Z""")
_RANDOM = re.compile(r"(?<![^\W_])(?:[^\W_]{16}|(?=[^\W_]{8})[^\W\d_]{0,15}\d)")
_DOT = r"(?:[.\u3002\uff0e\uff61\u2024]|%2[eE])"
_REST_OF_NAME = re.compile(rf"(?:[-\w+@]|{_DOT}(?=\w)){{0,{LOOK_AROUND}}}")
_ENDING = re.compile(rf"{_DOT}(?:([^\W\d_]{{2,24}})|xn--[-\w]+|\d+\.\d+\.\d+)(?![-\w]|{_DOT}\w)")
_FOLDERS = re.compile(r"^[/.~]|[:.]/|/[a-z]{3,}+(?:[/.]|$)")
_IN_A_COMMAND = re.compile(
    r"""(?m)(?:^|[;&|"'`(]) ?(?:sudo|rm|mv|cp|scp|ssh|rsync|curl|git|kubectl|docker) [^\n]*\Z"""
)
_CODE_NAME = re.compile(r"(?i)[\w.]*(?:pass|secret|token|key|credential)[a-z_.]*")
_IN_FILE_PATH = re.compile(r"""(?:^|[\s"'=])[-\w.~/]*/[-\w.]*\Z""")

_PASSWORDS = wordset("pass password passwd passphrase passcode pwd")
_CODES = wordset("pin cvv cvc")
_KINDS_OF_KEY = wordset("api access secret private signing encryption license master auth account")
_NO_VALUES = wordset("none null true false undefined string required optional bytes")


def keys_in(text: str, field: str = "", command: bool = False) -> Iterator[Stretch]:
    """In a `command` the word after a name may be another argument, so its name is not enough."""
    yield from _shaped(text)
    yield from _private_keys(text)
    yield from _logins(text)
    yield from _named(text, command)
    yield from _set_off(text, command)
    if field and _sort_of(field):
        lead = f'"{field[-40:]}":"'
        for start, end in _named(f'{lead}{text}"', command):
            if start >= len(lead):
                yield start - len(lead), end - len(lead)


def ends_as_a_host(text: str, start: int, end: int) -> bool:
    """Whether the stretch holds a host's name, or is part of one, of an address or of a file's."""
    rest = _REST_OF_NAME.match(text, end)
    assert rest is not None  # it may be empty
    return text.endswith(("://", "@"), 0, start) or any(
        # A capital more likely begins the next sentence, and a long word is a token's last part.
        not (found[1] and (found[1].istitle() or len(found[1]) > 8)) or is_link(f"a.{found[1]}")
        for found in _ENDING.finditer(text, start, rest.end())
    )


def _shaped(text: str) -> Iterator[Stretch]:
    prefixed = (found for found in _PREFIXED.finditer(text) if _RANDOM.search(found[0][3:]))
    tokens = (found for found in _JWT.finditer(text) if found[2])
    for found in (*prefixed, *tokens):
        start, end = found.span()
        before = text[max(start - LOOK_AROUND, 0) : start]
        logs_in = before.endswith("://") and text.startswith(("@", ":x-oauth"), end)
        leads_on = text.startswith(("@", "/"), end) and not before.endswith(("/", ":", "="))
        if logs_in or not (
            leads_on or ends_as_a_host(text, start, end) or _IN_FILE_PATH.search(before)
        ):
            yield found.start(1 if found.re is _JWT else found.lastindex or 0), end


def _private_keys(text: str) -> Iterator[Stretch]:
    for header in _PEM.finditer(text):
        at = header.end()
        while line := _PEM_LINE.match(text, at):
            at = line.end()
            whole = len(line[1]) >= 20 and not ends_as_a_host(text, line.start(1), at)
            if not (_is_base64(line[1]) and (whole or _PEM_END.match(text, at))):
                break
            yield line.span(1)


def _logins(text: str) -> Iterator[Stretch]:
    for found in _LOGIN.finditer(text):
        password = found[1] if found[0][0] == " " else found[1].rpartition("@")[0]
        if password and password[0] != "$" and not _ENDING.search(password):
            yield found.start(1), found.start(1) + len(password)


def _set_off(text: str, command: bool) -> Iterator[Stretch]:
    """Cookies, what an element such as `<password>` holds, and a password in a sentence."""
    lines = (_COOKIE.finditer(text, *line.span(1)) for line in _COOKIES.finditer(text))
    cookies = (found.span(1) for line in lines for found in line if _RANDOM.search(found[1]))
    tags = (found.span(2) for found in _TAGGED.finditer(text) if _sort_of(found[1]))
    prose = () if command else _SAID.finditer(text)
    said = (found.span(1) for found in prose if not _IN_A_COMMAND.search(_before(found, 100)))
    return (each for each in (*cookies, *tags, *said) if not _does_more(text, *each))


def _named(text: str, command: bool) -> Iterator[Stretch]:
    read_to = 0
    for found in _NAMED.finditer(text):
        start = found.end()
        if start < read_to or not (sort := _sort_named(found)):
            continue
        if not (value := _VALUE.match(text, start)):
            continue
        if len(value[0]) > LOOK_AROUND:  # a shorter one may be read again, for a secret inside it
            read_to = value.end()
        secret = value[0] if found["quote"] else value[0].rstrip(".:?")
        if sort == "password" and found["closed"] and found["quote"] and not command:
            secret = max(secret, (_PHRASE.match(text, start) or value)[0], key=len)
        end = start + len(secret)
        if (
            _is_secret(secret, sort, found)
            and not _does_more(text, start, end)
            and not _is_another_argument(secret, found, command)
        ):
            read_to = max(read_to, end)
            yield start, end


def _before(found: re.Match[str], length: int) -> str:
    return found.string[max(found.start() - length, 0) : found.start()]


def _sort_named(found: re.Match[str]) -> str:
    if found["scheme"]:
        return "key"
    name = _NAME_BEFORE.findall(_before(found, 40)[::-1])[0][::-1] + found["name"]
    is_flag = name.rpartition(" ")[2].startswith("--")
    return _sort_of(name) if is_flag or found["sign"] != " " else ""


@memoized
def _sort_of(name: str) -> str:
    """What a name says that its value is: a password, a code, a key or nothing."""
    *before, last = words(name[-60:]) or ("",)
    if not NOT_SECRET.isdisjoint(before[-1:]):
        return ""
    if last in _PASSWORDS or last.endswith("password"):
        return "password"
    if last in _CODES:
        return "code"
    shouted = name.rpartition(" ")[2].isupper() and "_" in name
    if last in ("key", "base"):
        return "key" if shouted or not _KINDS_OF_KEY.isdisjoint(before[-2:]) else ""
    endings = ("secret", "token", "credential", "apikey", "authorization")
    return "key" if last.endswith(endings) else ""


def _is_secret(value: str, sort: str, named: re.Match[str]) -> bool:
    """Unless the syntax makes it certain, a plain word is taken for prose or for a variable."""
    if sort == "code":
        return value.isdigit() and 3 <= len(value) <= 8
    if value.lower() in _NO_VALUES or value.startswith(("$", "%", "-")):
        return False
    sign, quoted = named["sign"] or "", bool(named["quote"])
    if not quoted and (sign != "=" or "." in value or "_" in value) and _CODE_NAME.fullmatch(value):
        return False
    ends_line = _LINE_END.match(named.string, named.end() + len(value)) is not None
    certain = quoted or sign in ("=", " ") or (sign[:1] == ":" and ends_line)
    has_digit = any(map(str.isdigit, value))
    if sort == "key":
        varied = has_digit or (certain and len(value) >= 12 and "_" not in value)
        return len(value) >= 8 and (varied or (len(value) >= 20 and value.isalpha()))
    unusual = has_digit or not set("!@#$%^").isdisjoint(value[:-1])
    return len(value) >= 4 and (unusual or (certain and value.lower() not in _PASSWORDS))


def _is_another_argument(value: str, named: re.Match[str], command: bool) -> bool:
    """As in `rm password: data1`. A flag's value is not, nor a header's, nor a random one."""
    sign, before = named["sign"], _before(named, 100)
    if sign == " " or not (sign or " ")[-1].isspace() or (len(value) >= 20 and _is_base64(value)):
        return False
    return bool(command or _IN_A_COMMAND.search(before)) and not _HEADER.search(before)


def _does_more(text: str, start: int, end: int) -> bool:
    """Whether a value is a call in code, or says where something is."""
    value = text[start:end]
    is_path = "/" in value and (bool(_FOLDERS.search(value)) or not _is_base64(value))
    return is_path or text.startswith(("(", "["), end) or ends_as_a_host(text, start, end)


def _is_base64(text: str) -> bool:
    """About two fifths of random base64 is capitals, and little of a path or a command is."""
    capitals = sum(map(str.isupper, text))
    return 8 * capitals > len(text) or (len(text) >= 20 and text.rstrip("=").isalnum())
