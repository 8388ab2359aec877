"""What names a rule wherever it may move: its `@id`, or else a digest of what it says."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import get_args

from msgspec import Struct
from msgspec.structs import astuple

from tidegate.datalog import Diagnostic
from tidegate.datalog.syntax import Annotation, Rule, SourceSpan, Variable
from tidegate.wire.decision import Origin

MAX_ID_CHARS = 64  # it is a metric's label, and in every decision
GENERATED_DIGITS = 12  # of the digest: enough to tell rules apart, though not to trust one

# With no colon, an id is never taken for a `file:line`, or for a rule of the guard's.
_ID = re.compile(rf"""(["'`]?)([A-Za-z0-9][A-Za-z0-9._-]{{0,{MAX_ID_CHARS - 1}}})\1""")
_RESERVED = get_args(Origin)  # these name the reasons that have no rule


def identify(rule: Rule) -> tuple[str, str]:
    """A rule's id and its digest. An author can keep the id of a rule that changes."""
    digest = _digest(rule)
    written = (_read(item) for item in rule.annotations.written if item.name == "id")
    return next(filter(None, written), f"rule-{digest[:GENERATED_DIGITS]}"), digest


def bad_ids(annotations: Sequence[Annotation]) -> Iterator[Diagnostic]:
    """The mistakes in the `@id` among one rule's annotations."""
    for earlier, item in enumerate(item for item in annotations if item.name == "id"):
        if earlier:
            yield Diagnostic("`@id` is given twice", item.span, "a rule has one id")
        elif item.text.strip("\"'`") in _RESERVED:
            message = f"the id {item.text} names the reasons that have no rule"
            yield Diagnostic(message, item.span, "say what the rule does, as in `web-to-mail`")
        elif not _read(item):
            like = "-".join(re.findall("[A-Za-z0-9]+", item.text))[:MAX_ID_CHARS]
            help = (
                f"write up to {MAX_ID_CHARS} ASCII letters, digits, `-`, `_` and `.`, "
                f"from a letter or digit on: `@id: {like or 'web-to-mail'}`"
            )
            yield Diagnostic("`@id` cannot be read", item.span, help)


def _read(item: Annotation) -> str:
    found = _ID.fullmatch(item.text)
    return found[2] if found and found[2] not in _RESERVED else ""


def _digest(rule: Rule) -> str:
    """The same for a rule in any file, line and layout, and with any names for its variables."""
    parts: list[object] = [rule.head, rule.body]
    shape: list[object] = []
    variables: dict[str, int] = {}
    for part in parts:
        if isinstance(part, tuple | list):
            shape.append([len(part)])
            parts += part
        elif isinstance(part, Variable):
            shape.append(["Variable", variables.setdefault(part.name, len(variables))])
        elif not isinstance(part, Struct):
            shape.append(part)
        elif not isinstance(part, SourceSpan):
            shape.append([type(part).__name__])
            parts += astuple(part)
    return hashlib.sha256(ascii(shape).encode()).hexdigest()[:24]
