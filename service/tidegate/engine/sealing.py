"""Replaces the secrets in an operation with keyed digests, before the session commits it.

A check is decided on as it came. What is stored, and what later checks see of it, is sealed.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from hashlib import blake2b
from itertools import accumulate, filterfalse
from json.encoder import encode_basestring
from typing import NamedTuple, TypeVar

from msgspec import Struct, field
from msgspec.structs import replace

from tidegate.engine.marks import (
    MIN_WORD_CHARS,
    KeyPath,
    Marking,
    Value,
    key_paths,
    may_hold_marks,
    may_name_a_header,
    names_of,
    values_in,
)
from tidegate.errors import InvalidRequest
from tidegate.provenance.search.lost import LostSecrets
from tidegate.text.hidden import hidden_runs
from tidegate.text.json import json_or_text
from tidegate.text.masking import secret_stretches
from tidegate.wire.actions import SEAL, HttpRequest, ToolCall
from tidegate.wire.operations import Check, Record, RecordCall

MAX_SECRETS = 256  # in one operation, each of whose texts is searched for every one
DIGEST_BYTES = 12
# A value is looked for elsewhere only if it would not be there by chance.
MIN_ECHO_CHARS = 6
EVERY_TOOL, EVERY_REQUEST = "*", "HTTPRequest"

Sealable = TypeVar("Sealable", bound=Check | Record | RecordCall)
Rewrite = Callable[[str, Marking | None, KeyPath], str]

_seals_in = re.compile(rf"{re.escape(SEAL)}\w{{{2 * DIGEST_BYTES}}}\]").findall
_scalars_in = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"(\s*+:)?|-?\d[\d.eE+-]*+').finditer
_chunks_in = re.compile(rf"[^\s\"'`]{{{MIN_ECHO_CHARS},}}+").findall
_ESCAPES = re.compile(r"\\[nrt]|%[0-9A-F]{2}")
_is_one_word = re.compile(r"[\w-]*").fullmatch
_is_random = re.compile(r"(?=.*\d|.{32})[^@\s]+").fullmatch
_PIECES = [re.compile(each).findall for each in (r"[^ =&,;<>()]+", r"[\w.~+/-]+=*", r"[\w-]+")]


class Secrecy(Struct, frozen=True):
    """A tenant's key, and the operator's paths by tool. A host that stores nothing needs no key."""

    key: bytes = b""
    paths: Mapping[str, frozenset[KeyPath]] = field(default_factory=dict)

    @staticmethod
    def of(digest_key: str, tenant: str, paths: Mapping[str, Iterable[str]]) -> "Secrecy":
        if not digest_key:
            raise InvalidRequest("secrets cannot be stored without a `digest_key`")
        key = blake2b(tenant.encode(), key=blake2b(digest_key.encode()).digest()).digest()
        return Secrecy(key, {tool: names_of(each) for tool, each in paths.items()})

    def __repr__(self) -> str:
        return "Secrecy(...)"


class Sealed(NamedTuple):
    """What sealing took out of an operation: each secret with its seal, and from which arguments.

    It `hides` if it took out something that an approver would need to see.
    """

    seals: dict[str, str]
    arguments: set[str]
    hides: bool


class Sealer:
    """One session's. All that it knows of earlier secrets is in the log, so a reload agrees."""

    __slots__ = ("_by_operation", "_known", "_secrecy", "_session", "guard")

    def __init__(self, secrecy: Secrecy, session_id: str) -> None:
        self.guard: Callable[[str, KeyPath], bool] | None = None
        self._secrecy = secrecy
        self._session = session_id
        self._known: set[str] = set()
        self._by_operation: dict[str, tuple[str, ...]] = {}

    @property
    def key(self) -> bytes:
        """With the session in it, no one can test a guess in a session of their own."""
        return blake2b(self._session.encode(), key=self._secrecy.key).digest()

    def committed(self, operation_id: str, digests: tuple[str, ...]) -> None:
        self._known.update(digests)
        self._by_operation[operation_id] = digests

    def concerns(self, op: Check | Record | RecordCall) -> bool:
        """Whether it may hold a secret. This is all that most operations pay."""
        if self._known or op.sealed:
            return True
        if type(op) is Check:
            if type(action := op.action) is ToolCall:
                return self._is_marked(action)
            return type(action) is HttpRequest and (
                "@" in action.url or may_name_a_header(action.headers) or self._in_body(action)
            )
        if type(op) is Record:
            if op.result_of is not None and self._is_marked(op.result_of):
                return True
            return any(map(self._is_marked, op.tool_calls)) if op.tool_calls else False
        assert type(op) is RecordCall
        return self._is_marked(op.call)

    def seal(self, op: Sealable, repeated: bool) -> tuple[Sealable, Sealed | None]:
        """A `repeated` one loses only what it lost the first time, whatever is known by now."""
        if op.sealed:
            raise InvalidRequest("`sealed` is only for the log: mark a secret with `secrets`")
        sealing = _Sealing(self.key, self._known)
        self._rewritten(op, sealing.read)
        if repeated:
            sealing.keep_only(self._by_operation.get(op.id, ()))
        if not sealing.digests:
            return op, None
        if type(op) is Check:
            sealing.add_imitations()
        if len(sealing.digests) > MAX_SECRETS:
            raise InvalidRequest(f"an operation holds at most {MAX_SECRETS} secrets")
        sealed, result = self._rewritten(op, sealing.write), sealing.result()
        digests = {*sealing.digests.values()}
        if isinstance(sealed, Record):
            lost = [secret for secret, seal in result.seals.items() if seal in sealed.contents]
            digests |= LostSecrets(self.key).digests(lost)
        return replace(sealed, sealed=tuple(sorted(digests))), result

    def _is_marked(self, call: ToolCall) -> bool:
        paths = self._secrecy.paths
        if call.secrets or (paths and (call.name in paths or EVERY_TOOL in paths)):
            return True
        if self.guard is not None:
            data = json_or_text(call.args)
            if type(data) is not dict or any(self.guard(call.name, k) for k in {*key_paths(data)}):
                return True
        return may_hold_marks(call.args)

    def _in_body(self, request: HttpRequest) -> bool:
        named = request.secrets or self.guard or EVERY_REQUEST in self._secrecy.paths
        return bool(named) or may_hold_marks(request.body)

    def _rewritten(self, op: Sealable, rewrite: Rewrite) -> Sealable:
        """The operation with each text that may be sealed put through `rewrite`."""
        call = partial(self._call, rewrite)
        if isinstance(op, Check | RecordCall):
            rows = tuple(tuple(rewrite(text, None, ()) for text in row) for row in op.metadata)
        if isinstance(op, RecordCall):
            return replace(op, call=call(op.call), metadata=rows)
        if isinstance(op, Check):
            if isinstance(action := op.action, ToolCall):
                action = call(action)
            elif isinstance(action, HttpRequest):
                action = self._request(rewrite, action)
            else:
                action = replace(action, contents=rewrite(action.contents, None, ("contents",)))
            return replace(op, action=action, metadata=rows)
        assert isinstance(op, Record)
        # The user's and the application's words say what is forbidden, so none may go missing.
        instructs = op.role in ("user", "system") and op.result_of is None
        observation = op.observation
        if observation is not None and observation.removed:
            removed = tuple(rewrite(each, None, ()) for each in observation.removed)
            observation = replace(observation, removed=removed)
        return replace(
            op,
            contents=op.contents if instructs else rewrite(op.contents, None, ()),
            result_of=None if op.result_of is None else call(op.result_of),
            tool_calls=tuple(map(call, op.tool_calls)),
            observation=observation,
        )

    def _call(self, rewrite: Rewrite, call: ToolCall) -> ToolCall:
        marks = None
        if self._is_marked(call):
            operator = self._paths(call.name) | self._paths(EVERY_TOOL)
            guard = partial(self.guard, call.name) if self.guard else None
            marks = Marking(operator, names_of(call.secrets), guard)
        return replace(call, args=rewrite(call.args, marks, ()))

    def _request(self, rewrite: Rewrite, request: HttpRequest) -> HttpRequest:
        guard = partial(self.guard, EVERY_REQUEST) if self.guard else None
        marks = Marking(self._paths(EVERY_REQUEST), names_of(request.secrets), guard)
        return replace(
            request,
            url=rewrite(request.url, marks, ("url",)),
            body=rewrite(request.body, marks if self._in_body(request) else None, ("body",)),
            headers=rewrite(request.headers, marks, ("headers",)),
        )

    def _paths(self, tool: str) -> frozenset[KeyPath]:
        return self._secrecy.paths.get(tool, frozenset())


class _Sealing:
    """One operation: `read` each of its texts to find the secrets, and then `write` each."""

    def __init__(self, key: bytes, known: set[str]) -> None:
        self.digests: dict[str, str] = {}  # by secret
        self._hash = blake2b(key=key, digest_size=DIGEST_BYTES)
        self._known = known
        self._values: dict[tuple[str, Marking | None, KeyPath], tuple[list[Value], bool]] = {}
        self._arguments: set[str] = set()
        self._hides = False

    def read(self, text: str, marks: Marking | None, names: KeyPath) -> str:
        searched = text
        if marks is not None or (self._known and "\\" in text):
            values, _ = self._values[text, marks, names] = values_in(text, marks, names)
            for value in values:
                if value.secret is not None:
                    self._add(_with_parts(value.text[slice(*value.secret)]))
            searched = "\n".join(value.text for value in values) if self._known else ""
        if self._known:
            self._add(each for each in _candidates(searched) if self._digest(each) in self._known)
        return text

    def keep_only(self, digests: Collection[str]) -> None:
        self.digests = {secret: each for secret, each in self.digests.items() if each in digests}

    def add_imitations(self) -> None:
        """Have each seal that the caller wrote sealed again, so that it passes for no secret."""
        for values, _ in self._values.values():
            self._add(seal for value in values for seal in _seals_in(value.text))

    def write(self, text: str, marks: Marking | None, names: KeyPath) -> str:
        # No mark takes a hidden character out of a text, so a rule can still look for those.
        echoes = [each for each in self.digests if _is_distinctive(each) and not hidden_runs(each)]
        if marks is None and "\\" not in text and not any(each in text for each in echoes):
            return text
        values, structured = self._values.get((text, marks, names)) or values_in(text, marks, names)
        found = _echoes_in([value.text for value in values], echoes)
        sealed = [self._sealed(value, found.get(n, ())) for n, value in enumerate(values)]
        if not structured:
            return sealed[0]
        # Only the tokens that change are written again, so that no number is rounded.
        tokens = (token.span() for token in _scalars_in(text) if not token[1])
        every = zip(tokens, values, sealed, strict=True)
        return _spliced(text, ((*at, encode_basestring(b)) for at, a, b in every if a.text != b))

    def result(self) -> Sealed:
        seals = {secret: self._seal(secret) for secret in self.digests}
        return Sealed(seals, self._arguments, self._hides)

    def _sealed(self, value: Value, echoes: Iterable[tuple[int, int]]) -> str:
        text, marked = value.text, value.secret
        if marked is not None and text[slice(*marked)] not in self.digests:
            marked = None
        start, end = marked or (0, 0)
        cuts = [(a, b) for a, b in echoes if b <= start or a >= end]
        if not (marked or cuts):
            return text
        self._hides = self._hides or value.hides or not _masked_anyway(value, cuts)
        self._arguments.add(value.names[0] if value.names else "")
        cuts = sorted([*cuts, marked] if marked else cuts, key=lambda span: (span[0], -span[1]))
        return _spliced(text, ((a, b, self._seal(text[a:b])) for a, b in cuts))

    def _add(self, secrets: Iterable[str]) -> None:
        self.digests.update((secret, self._digest(secret)) for secret in secrets)

    def _seal(self, secret: str) -> str:
        return f"{SEAL}{self.digests[secret]}]"

    def _digest(self, secret: str) -> str:
        digest = self._hash.copy()
        digest.update(secret.encode())
        return digest.hexdigest()


def _is_distinctive(text: str) -> bool:
    return len(text) >= (MIN_WORD_CHARS if text.isalpha() else MIN_ECHO_CHARS)


def _masked_anyway(value: Value, cuts: list[tuple[int, int]]) -> bool:
    """Whether an approver would have seen no more of these stretches than a key's prefix."""
    text, field = value.text, value.names[-1] if value.names else ""
    starts = {end: start for start, end in secret_stretches(text, field)} if cuts else {}
    return all(b in starts and _is_one_word(text[a : starts[b]]) for a, b in cuts)


def _with_parts(secret: str) -> Iterator[str]:
    """A secret, and what would give it away alone: the token after `Bearer`, or a random cookie."""
    yield secret
    if len(parts := secret.split(None, 2)) == 2 and parts[0].isalpha():
        yield from filter(_is_distinctive, parts[1:])
    elif "=" in secret.rstrip("="):
        cookies = (each.partition("=")[2].strip() for each in secret.split(";", 32)[:32])
        yield from (each for each in cookies if len(each) >= MIN_WORD_CHARS and _is_random(each))


def _candidates(text: str) -> Iterator[str]:
    """Each stretch that stands apart, as a secret would. Only digests are there to compare with."""
    chunks = set(filter(_is_distinctive, set(_chunks_in(text))))
    if mixed := " ".join(filterfalse(str.isalnum, chunks)):
        mixed += f" {_ESCAPES.sub(' ', mixed)}" if _ESCAPES.search(mixed) else ""
        chunks.update(*(pieces(mixed) for pieces in _PIECES))
    chunks.update([each[:-1] for each in chunks if each[-1] in ".,;:!?"])
    return filter(_is_distinctive, chunks)


def _echoes_in(texts: list[str], secrets: list[str]) -> dict[int, list[tuple[int, int]]]:
    """The spans of the secrets, by the place of their text. There may be very many short texts."""
    joined, starts = "".join(texts), [0, *accumulate(map(len, texts))]
    found = defaultdict(list)
    for secret in secrets:
        start = joined.find(secret)
        while start >= 0:
            place, end = bisect_right(starts, start) - 1, start + len(secret)
            if end <= starts[place + 1]:
                found[place].append((start - starts[place], end - starts[place]))
            start = joined.find(secret, min(end, starts[place + 1]))
    return found


def _spliced(text: str, edits: Iterable[tuple[int, int, str]]) -> str:
    """The text with stretches replaced, in order. One that lies within another is left out."""
    parts: list[str] = []
    done = 0
    for start, end, new in edits:
        if end > done:
            parts += text[done:start], new
            done = end
    return "".join((*parts, text[done:]))
