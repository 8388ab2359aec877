"""Where mail may go, for a recipient that is not written as a plain address.

Mail software disagrees about such texts, so this gives every reading. That suits a deny-list. It
is never a reason to trust the text.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from email.errors import HeaderParseError
from email.header import decode_header
from urllib.parse import unquote

from tidegate.text.hidden import INVISIBLE
from tidegate.text.mail import listed_addresses
from tidegate.text.urls import site_of

MAX_LOCAL_CHARS = 256  # kept of the part before the `@`; mail allows 64

_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0xFE6B: 64, 0x3002: 46}
_ENCODED_WORD = re.compile(r"=\?[\w*-]{1,40}\?[bBqQ]\?[^?]*+\?=")
_PIECE = re.compile(r'\\.?|["()]|[^\\"()]++', re.DOTALL)
_WORD = re.compile(r"(?:@\[[\w:.]{1,64}\]|[^\s\0<>,;:()])++")
_HOST = re.compile(r"\[(?i:ipv6:)?([\w:.]{1,64})\]|[-\w.\x80-\U0010ffff]{1,255}")


def deliveries(text: str) -> Iterator[tuple[str, str]]:
    """Each local part, in lower case, with a domain that it may be sent to. Some come twice."""
    if not text.isascii():
        text = re.sub(f"[{INVISIBLE}]", "", text).translate(_NARROW)
    forms = [text, _ENCODED_WORD.sub(_decoded, re.sub(r"\?=\s++=\?", "?==?", text))]
    if "mailto:" in text.lower():
        forms.append(unquote(re.sub(r"[?&]\w*+=?", ",", text)))
    bare = (each for form in forms for each in (_uncommented(form), re.sub(r'["\\]', "", form)))
    # Spaces may stand around an `@` and a dot, but a dot may also end a sentence.
    closed = (_closed(each, signs) for each in dict.fromkeys(bare) for signs in ("@", "@."))
    for word in dict.fromkeys(word for each in closed for word in _WORD.findall(each)):
        yield from _routes(word)


def is_commented_list(text: str) -> bool:
    """Whether it has comments, and would be nothing but addresses without them."""
    return "(" in text and bool(listed_addresses(_closed(_uncommented(text), "@.")))


def _decoded(word: re.Match[str]) -> str:
    with suppress(HeaderParseError, LookupError, ValueError):
        content, charset = decode_header(word[0])[0]
        if isinstance(content, bytes):
            text = content.decode((charset or "ascii").partition("*")[0], "replace")
            return text.encode(errors="replace").decode()
    return word[0]


def _uncommented(text: str) -> str:
    """Without comments, which nest, and without the quotes and backslashes that only escape."""
    kept, depth, quoted = [], 0, False
    for piece in _PIECE.findall(text):
        if piece == '"' and not depth:
            quoted = not quoted
        elif piece in "()" and not quoted:
            depth = depth + 1 if piece == "(" else max(depth - 1, 0)
        elif not depth:
            kept.append(piece.removeprefix("\\"))
    return "".join(kept)


def _closed(text: str, signs: str) -> str:
    return re.sub(f" ?([{signs}]) ?", r"\1", " ".join(text.split()))


def _routes(word: str) -> Iterator[tuple[str, str]]:
    """A relay passes `eve%host@relay`, `host!eve@relay` and `eve@host@relay` on to `eve@host`."""
    local, *hosts = word.encode().lower().decode().strip("'").split("@")
    *before, user = local.split("!")
    user, *after = user.split("%")
    routes = [(local, host) for host in hosts]
    routes += ((user, host) for host in (*before, *after) if "." in host)
    for name, host in routes:
        if found := _HOST.match(host):
            literal = found[1] and (f"[{found[1]}]" if ":" in found[1] else found[1])
            if domain := site_of(literal or found[0].rstrip(".")).host:
                yield name[:MAX_LOCAL_CHARS], domain
