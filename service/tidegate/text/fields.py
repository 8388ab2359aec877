"""Splits the name of a tool or a field into words, and lists words for kinds of field."""

import re

from tidegate.text.memo import memoized

NAME_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+[a-z]*")


def wordset(text: str) -> frozenset[str]:
    return frozenset(text.split())


FREE_TEXT = wordset(
    "body content text description message comment note subject summary snippet "
    "html markdown review bio"
)
SEARCH_OR_TEXT = wordset("q query search term keyword pattern question prompt") | FREE_TEXT
# Beside an address in one object, these describe it and send nothing elsewhere.
DESCRIPTIVE = wordset("type kind name role permission access optional status label title")
MAIL_HEADERS = wordset("subject title header")  # a line break in one starts another header


def singular(word: str) -> str:
    if word.endswith(("sses", "xes")):
        return word[:-2]
    if word.endswith("ies"):
        return word[:-3] + "y"
    return word[:-1] if word.endswith("s") and not word.endswith(("ss", "us")) else word


@memoized
def words(name: str) -> tuple[str, ...]:
    """The words of a tool's or a field's name, in lower case and in the singular."""
    found = (singular(word.lower()) for word in NAME_WORD.findall(name[:200]))
    return tuple(word for word in found if word)
