"""Annotations: comment lines such as `// @ask` that say how the rule below them is reported."""

import re
from collections.abc import Iterable, Sequence

from tidegate.datalog.parse.terms import TERMS, terms_of
from tidegate.datalog.parse.tokens import Lexeme
from tidegate.datalog.syntax import Annotation, Annotations, SourceSpan

# Each name that can be written, and the field of `Annotations` that it sets. The host reads `id`.
FIELDS = {
    "deny_message": "message",
    "message": "message",
    "reason": "message",
    "suggestion": "suggestion",
    "fix": "suggestion",
    "hint": "suggestion",
    "id": "id",
    "ask": "ask",
    "broad": "broad",
    "tool_pattern": "tool_patterns",
    "url_pattern": "url_patterns",
    **{name: name for name in TERMS},
}
FLAGS = ("ask", "broad")
# Any other text after a flag is taken for prose, so that a wrapped sentence never sets one.
FLAG_VALUES = {"": True, "true": True, "yes": True, "false": False, "no": False}

_ANNOTATION = re.compile(r"([\s/*]*+)@(\w++)[ \t]*+:?(.*)")
_TERM_IN_PROSE = re.compile(rf"(?i)(?<![^\s/*])@\s?({'|'.join(TERMS)})\s*+:")
_PLAIN_START = re.compile(r"\s*+(?:/++|/?\*++)?\s*+")  # not a comment or a bullet inside a comment
_DISABLED_RULE = re.compile(r"[\s/*]*+(?:\w++\(.*\)\s*+:-|(?:Un|Is)[aA]uthorized\(\w++\)[\s.,]*+$)")


def find_annotations(
    comments: Iterable[Lexeme], after_line: int = 0
) -> tuple[list[Annotation], list[Annotation]]:
    """The annotations that apply to the rule below the comments, and those that apply to none.

    `after_line` is where the statement before ends. A comment on that line is not above the rule.
    """
    attached: list[Annotation] = []
    stray: list[Annotation] = []
    for comment in comments:
        at = comment.span
        text = comment.text.removesuffix("*/") if comment.text[1] == "*" else comment.text
        for offset, line in enumerate(text.split("\n")):
            if parts := _ANNOTATION.match(line):
                column = parts.start(2) + (0 if offset else at.column - 1)
                span = SourceSpan(at.file, at.line + offset, column, len(parts[2]) + 1)
                applies = at.line > after_line and _PLAIN_START.fullmatch(parts[1])
                found = Annotation(parts[2], parts[3].strip(), span)
                (attached if applies else stray).append(found)
            elif term := _TERM_IN_PROSE.search(line):
                column = term.start() + (1 if offset else at.column)
                span = SourceSpan(at.file, at.line + offset, column, len(term[0]))
                stray.append(Annotation(term[1], "", span))
            elif attached and _DISABLED_RULE.match(line):
                # They were written for a rule that has since been commented out.
                stray += attached
                attached = []
    return attached, stray


def combine(written: Sequence[Annotation]) -> Annotations:
    """What a rule's annotations say together. Unknown and malformed ones say nothing."""

    def texts(field: str) -> tuple[str, ...]:
        found = (item.text for item in written if FIELDS.get(item.name) == field)
        return tuple(text.encode("utf-8", "replace").decode() for text in found)

    return Annotations(
        message=" ".join(texts("message")),
        suggestion=" ".join(texts("suggestion")),
        ask=any(FLAG_VALUES.get(text.lower()) for text in texts("ask")),
        broad=any(FLAG_VALUES.get(text.lower()) for text in texts("broad")),
        tool_patterns=texts("tool_patterns"),
        url_patterns=texts("url_patterns"),
        written=tuple(written),
        **terms_of(written),
    )
