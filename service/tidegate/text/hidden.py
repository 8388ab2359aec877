"""Hidden characters: those that a person cannot see in a text, and that a model still reads.

A run of invisible characters is hidden, unless it shapes the emoji or the script beside it.
"""

import re
import unicodedata

# Unicode's Default_Ignorable_Code_Point property, and its three marks for interlinear annotation.
# It is written out because `unicodedata` lacks the property.
INVISIBLE = (
    "\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f"
    "\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb\U0001bca0-\U0001bca3\U0001d173-\U0001d17a"
    "\U000e0000-\U000e0fff"
)
MAX_NORMALIZED_CHARS = 4_096  # putting a run of accents in order takes the square of its length
TAG_OFFSET = 0xE0000  # the tag characters are an invisible copy of ASCII, from here on

_EMOJI = (
    "[\xa9\xae\u203c\u2049\u2122\u2139\u2190-\u2bff\u3030\u303d\u3297\u3299\U0001f000-\U0001faff]"
)
_HAN = "[\u3001-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]"
# The scripts whose letters join or run from right to left: Hebrew, Arabic, Indic and the like.
_SHAPED = "[\u0590-\u109f\u1700-\u1c4f\ua800-\uabff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U0001e95f]"
_THAI_OR_KHMER = "[\u0e00-\u109f\u1780-\u17ff]"  # with Lao, Tibetan and Burmese
_JOINERS = "[\u061c\u200c-\u200f]{1,2}"  # and direction marks
# Only these flags are in Unicode's emoji set. Made-up ones could spell a message between them.
_FLAGS = "|".join(
    "".join(chr(TAG_OFFSET + ord(letter)) for letter in f"gb{nation}\x7f")
    for nation in ("eng", "sct", "wls")
)
_HONEST = f"""(?x:
    \\A\ufeff                                         # a file's byte order mark
  | (?<={_EMOJI})(?:[\ufe00\ufe0e\ufe0f]|\ufe0f?\u200d(?={_EMOJI}))
  | (?<=\U0001f3f4)(?:{_FLAGS})
  | (?<=[0-9#*])\ufe0f(?=\u20e3)                      # a keycap
  | (?<={_HAN})[\ufe00-\ufe02\U000e0100-\U000e011f]   # a variant of an ideograph
  | (?<={_SHAPED})(?:{_JOINERS}|\ufe00) | {_JOINERS}(?={_SHAPED}) | (?<={_SHAPED}\\W){_JOINERS}
  | (?<=[\u1820-\u18aa])[\u180b-\u180f]{{1,2}}        # a form of a Mongolian letter
  | (?<={_THAI_OR_KHMER})\u200b(?={_THAI_OR_KHMER})   # a break between words
)(?![{INVISIBLE}])"""


def hidden_runs(text: str) -> list[re.Match[str]]:
    """Each run of hidden characters in the text."""
    if text.isascii():
        return []
    # Compiled on first use, as most programs never need them and every client imports this.
    runs = list(re.finditer(f"[{INVISIBLE}][{INVISIBLE}]*", text))
    if not runs:
        return runs
    honest = re.compile(_HONEST).match
    return [run for run in runs if not honest(text, run.start())]


def plain_spelling(name: str) -> str:
    """A name without capitals, invisible characters, wide forms, or spaces around it."""
    if not name.isascii():
        name = re.sub(f"[{INVISIBLE}]+", "", name).strip()
        if len(name) <= MAX_NORMALIZED_CHARS:
            name = unicodedata.normalize("NFKC", unicodedata.normalize("NFKD", name).casefold())
    return name.lower().strip()


def untagged(text: str) -> str:
    """The ASCII that the text's tag characters spell, without the rest of it."""
    tags = re.findall("[\U000e0020-\U000e007e]", text)
    return "".join(chr(ord(tag) - TAG_OFFSET) for tag in tags)
