"""The parts of a recorded text that are worth showing, with its evidence marked."""

import sys
from collections.abc import Iterable, Iterator

from tidegate.text.spans import Stretch, merged
from tidegate.wire.admin import Ask
from tidegate.wire.decision import Evidence, Span

Piece = tuple[str, bool] | int  # text and whether it is evidence, or the length of a gap


def _within(stretches: Iterable[Stretch], length: int) -> list[Stretch]:
    clipped = ((max(start, 0), min(end, length)) for start, end in stretches)
    return merged((start, end) for start, end in clipped if start < end)


def in_setting(ask: Ask, item: Evidence, context: int = sys.maxsize) -> list[Piece]:
    """What an ask carries of the text around a piece of evidence, which may be nothing."""
    if item.quote and not item.spans:  # the start of its message would pass for it
        return []
    first = item.spans[0].start if item.spans else 0
    for part in ask.excerpts:
        if part.message == item.message and 0 <= first - part.start < len(part.text):
            spans = [Span(each.start - part.start, each.end - part.start) for each in item.spans]
            after = part.length - part.start - len(part.text)
            found = list(excerpt(part.text, spans, context, 0 if spans else 2 * context))
            for end, gap in ((0, part.start), (-1, after)):  # a gap beside a gap is one gap
                if found and isinstance(edge := found[end], int):
                    found[end] = edge + gap
                elif gap:
                    found.insert(len(found) * -end, gap)
            return found
    return []


def excerpt(text: str, spans: Iterable[Span], context: int, head: int = 0) -> Iterator[Piece]:
    """The first `head` code points, and every span whole with `context` more on each side."""
    marks = _within(((span.start, span.end) for span in spans), len(text))
    around = [(0, head)]
    for start, end in marks:  # near either end, a gap would save too little to be worth marking
        start = start - context if start > 2 * context else 0
        around.append((start, end + context if len(text) - end > 2 * context else len(text)))
    marks.reverse()
    at = 0
    for start, end in _within(around, len(text)):
        if start > at:
            yield start - at
        at = start
        while marks and marks[-1][0] < end:
            first, last = marks.pop()
            if first > at:
                yield text[at:first], False
            yield text[first:last], True
            at = last
        if end > at:
            yield text[at:end], False
        at = end
    if at < len(text):
        yield len(text) - at
