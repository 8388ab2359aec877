"""Finds keys, tokens and passwords, by their shape or by the name that they are given."""

import re
from collections.abc import Iterator

from tidegate.text.fields import words, wordset
from tidegate.text.spans import Stretch
from tidegate.text.urls import is_link

COMMON_PREFIXES = r"[sr]k[-_]|gh[opsu]_|github_pat_|glpat-|xox[abps]-|AKIA|ASIA|AIza"
NOT_SECRET = wordset(
    "boarding day page next continuation cursor sync count type name id url max usage expiry"
)
# Also after an escape of JSON's or a URL's, which ends in a letter or a digit.
WORD_START = r"(?:(?<![A-Za-z\d])|(?<=\\[nrt])|(?<=%[0-7][0-9A-F])|(?<=\\u[0-9a-f]{4}))"
LOOK_AROUND = 300  # characters, which is more than a host's name can have

_PREFIXED = re.compile(
    rf"""(?x)(?=[sgrxAwhnpdSyGlt]){WORD_START}(?:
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
_NAMED = re.compile(
    rf"""(?ix)(?=[abckpst])(?:(?P<scheme>bearer)(?:[ ]|%20)
    | (?P<name>pass(?:word|wd|phrase|code)?|pwd|secret|token|key(?:_base)?|credentials?|pin|cv[vc]
        |authorization)
      (?P<closed>{_QUOTE}|\*\*)?
      (?P<sign>=(?![= ])|[ ]{{1,40}}(?::?=|=>)[ ]{{1,4}}|:(?:\*\*)?[ \t]{{0,40}}|[ ]is:?[ ]|[ ])
      (?P<quote>{_QUOTE})?(?:(?:basic|token)[ ])?)"""
)
_NAME_BEFORE = re.compile(r"(?:[A-Za-z]+ )?[-\w]*\Z")
# It ends at whatever makes a shell, a query or a list go on to something else.
_VALUE = re.compile(r"(?:[-\w.~+/=!@#%^*?:]|\$(?![({]|[A-Z_]{2})){3,4096}")
_PHRASE = re.compile(rf"\w[-\w ]{{3,200}}+(?={_QUOTE})")
_LINE_END = re.compile(r"[\r\n]|\\+n|\Z")
_HEADER = re.compile(r"""(?:-H|--header)[ =]?["'][-\w]*(?:: ?)?\Z""")
_RANDOM = re.compile(r"(?<![^\W_])(?:[^\W_]{16}|(?=[^\W_]{8})[^\W\d_]{0,15}\d)")
_DOT = r"(?:[.\u3002\uff0e\uff61\u2024]|%2[eE])"
_REST_OF_NAME = re.compile(rf"(?:[-\w+@]|{_DOT}(?=\w)){{0,{LOOK_AROUND}}}")
_ENDING = re.compile(rf"{_DOT}(?:([^\W\d_]{{2,24}})|xn--[-\w]+|\d+\.\d+\.\d+)(?![-\w]|{_DOT}\w)")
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
        # A capital more likely begins the next sentence.
        not (found[1] or "").istitle() or is_link(f"a.{found[1]}")
        for found in _ENDING.finditer(text, start, rest.end())
    )


def _shaped(text: str) -> Iterator[Stretch]:
    prefixed = (found for found in _PREFIXED.finditer(text) if _RANDOM.search(found[0][3:]))
    tokens = (found for found in _JWT.finditer(text) if found[2])
    for found in (*prefixed, *tokens):
        start, end = found.span()
        before = text[max(start - LOOK_AROUND, 0) : start]
        logs_in = before.endswith("://") and text.startswith(("@", ":x-oauth"), end)
        if logs_in or not (ends_as_a_host(text, start, end) or _IN_FILE_PATH.search(before)):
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


def _named(text: str, command: bool) -> Iterator[Stretch]:
    read = 0
    for found in _NAMED.finditer(text):
        start = found.end()
        if start < read or not (value := _VALUE.match(text, start)):
            continue
        lead = _NAME_BEFORE.search(text, max(found.start() - 40, 0), found.start())
        assert lead is not None  # it may be empty
        name = lead[0] + (found["name"] or "")
        sort, sign = "key" if found["scheme"] else _sort_of(name), found["sign"] or " "
        flag = sign == " " and name.rpartition(" ")[2].startswith("--")
        if not sort or (sign == " " and not (flag or found["scheme"])):
            continue
        secret = value[0] if found["quote"] else value[0].rstrip(".:?")
        if sort == "password" and found["closed"] and found["quote"] and not command:
            secret = max(secret, (_PHRASE.match(text, start) or value)[0], key=len)
        end = start + len(secret)
        certain = flag or sign == "=" or bool(found["quote"])
        if command and sign[-1].isspace() and not flag:
            before = text[max(found.start() - 60, 0) : found.start()]
            if not (_HEADER.search(before) or (len(secret) >= 20 and _is_base64(secret))):
                continue
        certain |= sign[0] == ":" and _LINE_END.match(text, end) is not None
        # A query's next parameter, such as `?token=`, may lie inside a value that is no secret.
        read = start + len(secret.partition("?")[0]) - 40
        if _is_secret(secret, sort, certain) and not _does_more(text, start, end):
            yield start, end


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


def _is_secret(value: str, sort: str, certain: bool) -> bool:
    """Unless the syntax is `certain`, a plain word is taken for prose or for a variable."""
    if sort == "code":
        return value.isdigit() and len(value) <= 8
    if value.lower() in _NO_VALUES or value.startswith(("$", "%", "-")):
        return False
    has_digit = any(map(str.isdigit, value))
    if sort == "key":
        varied = has_digit or (certain and len(value) >= 12 and "_" not in value)
        return len(value) >= 8 and (varied or (len(value) >= 20 and value.isalpha()))
    names_itself = value.isidentifier() and not _PASSWORDS.isdisjoint(words(value))
    unusual = has_digit or not set("!@#$%^").isdisjoint(value[:-1])
    return len(value) >= 4 and (unusual or (certain and not names_itself))


def _does_more(text: str, start: int, end: int) -> bool:
    """Whether a value is a call in code, or says where something is."""
    value = text[start:end]
    is_path = "/" in value and (value[0] in "/.~" or ":/" in value or not _is_base64(value))
    return is_path or text.startswith(("(", "["), end) or ends_as_a_host(text, start, end)


def _is_base64(text: str) -> bool:
    """About two fifths of random base64 is capitals, and little of a path or a command is."""
    capitals = sum(map(str.isupper, text))
    return 8 * capitals > len(text) or (len(text) >= 20 and text.rstrip("=").isalnum())
