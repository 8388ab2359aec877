"""Reads a data set from CSV, TSV, JSON or JSON Lines.

A row that is taken for the header drops out of a deny-list unseen. So a header's names must be the
ones that a policy declares, and nothing is skipped as a title unless a header follows it.
"""

import csv
import io
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from tidegate.client.datarows import from_values, pack
from tidegate.engine.datasets import DataSet
from tidegate.errors import InvalidRequest
from tidegate.text.cells import PADDING, SAMPLE_CELLS, Flaw, first_flawed, key_flaws
from tidegate.text.json import parse_json
from tidegate.text.terminal import printable
from tidegate.wire.data import MAX_DATA_BYTES

MAX_FILE_BYTES = 2 * MAX_DATA_BYTES  # JSON repeats the columns' names in every row
SAMPLE_CHARS = 2**18
SEPARATORS = "\t,;|"

_JSON_START = re.compile(r'\s*(?:\{\s*["}]|\[\s*(?:["\[\]{-]|\d+(?:\.\d+)?\s*[,\]]))')
_JSON_LINE = re.compile(r'\s*[\[{"][^\r\n]*[\]}"][ \t]*[\r\n]')
_LINES_SUFFIXES = (".jsonl", ".ndjson")
_EXCEL_HINT = re.compile(r'"?sep=(.)"?(?=[\r\n])')
_COMMENT = re.compile(r"^(?:#+(?: [^\r\n]*)?)(?=\r?$)", re.MULTILINE)
# The first that matches is a cell's shape. Any other cell is a `word`, as a column's name is.
_SHAPES = re.compile(
    r"(?P<empty>\Z)|(?P<number>[+-]?\d[\d.,]*\Z)|(?P<mail>\S+@\S+\Z)"
    r"|(?P<dotted>\S*[./:\\]\w\S*\Z)|(?P<code>.*\d)|(?P<word>)"
)
_WORDS = {"word", "empty"}
_TOTAL = re.compile(r"(?i)(grand )?totals?:?|sum:?")
_FLAGS = "say which with --header or --no-header"

_TableLine = tuple[int, list[str]]  # its number, and its cells


def read_data_file(
    path: str | os.PathLike[str],
    *,
    header: bool | None = None,
    separator: str | None = None,
    encoding: str = "utf-8-sig",
    allow_empty: bool = False,
    guess: bool = True,
) -> DataSet:
    """`header` says whether a table's first line names its columns. Left out, a line of words does.

    Without `guess`, words above rows of words are refused: no declaration is at hand to check them.
    """
    try:
        text, suffix = _text_of(Path(path), encoding), Path(path).suffix.lower()
        if suffix in (".json", *_LINES_SUFFIXES) or _JSON_START.match(text):
            if header:
                raise ValueError("JSON has no header line: write objects, whose keys name columns")
            data = _from_json(text, suffix in _LINES_SUFFIXES)
        else:
            data = _from_table(text, header, separator, guess)
        if not data.chunks and not allow_empty:
            only = f" below its header, `{', '.join(data.columns)}`" if data.columns else ""
            raise ValueError(f"it has no rows{only}: `data put --allow-empty` takes it so")
        return data
    except ValueError as error:
        raise InvalidRequest(printable(f"{os.fspath(path)}: {error}")) from None


def _text_of(path: Path, encoding: str) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
        if len(raw) > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
        text = raw.decode(encoding)
    except OSError as error:
        raise ValueError(error.strerror) from None
    except LookupError:
        raise ValueError(f"there is no encoding {encoding!r}") from None
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"line {line:,} is not {error.encoding.upper()}: save it as CSV in UTF-8, or give "
            "`data put` an --encoding such as cp1252 or utf-16"
        ) from None
    if "\0" in text:
        raise ValueError("it holds NUL characters, as UTF-16 does: save it as UTF-8")
    return text.removeprefix("\ufeff").removesuffix("\x1a")  # DOS's end of a file


def _from_json(text: str, by_line: bool) -> DataSet:
    if by_line:
        return from_values(_json_lines(text), "line")
    try:
        whole = parse_json(text)
    except ValueError as error:
        if _JSON_LINE.match(text):
            return _from_json(text, by_line=True)
        raise ValueError(f"it is not JSON: {error}") from None
    if isinstance(whole, dict) and any(isinstance(v, list | dict) for v in whole.values()):
        raise ValueError("it is one JSON object: give the list of rows by itself")
    return from_values(enumerate(whole if isinstance(whole, list) else [whole], 1), "item")


def _json_lines(text: str) -> Iterator[tuple[int, object]]:
    for number, line in enumerate(io.StringIO(text, None), 1):
        try:
            if line := line.strip(PADDING):
                yield number, parse_json(line)
        except ValueError as error:
            raise ValueError(f"line {number:,} is not JSON: {error}") from None


def _from_table(text: str, header: bool | None, separator: str | None, guess: bool) -> DataSet:
    if hint := _EXCEL_HINT.match(text):
        text, separator = text[hint.end() :], separator or hint[1]
    uncommented = _COMMENT.sub("", text) if "#" in text else text
    separator = separator or _separator(uncommented[:SAMPLE_CHARS])
    if len(separator) != 1 or separator in '"\r\n':
        raise ValueError("a separator is one character, or `tab`")
    # Only a plain list has comments. In a table, `# of calls` may start the header.
    plain = all(_filled(row) == 1 for _, row in islice(_lines(uncommented, separator), 2))
    lines = _lines(uncommented if plain else text, separator)
    sample = list(islice(lines, SAMPLE_CELLS))
    if not sample:
        return pack((), (), "line")
    width = Counter(_filled(row) for _, row in reversed(sample)).most_common(1)[0][0]
    titles = next(n for n, (_, row) in enumerate(sample) if _filled(row) > 1 or width == 1)
    (number, first), *below = sample[titles:]
    if header is None:
        header = _is_header(number, first, [row for _, row in below if row != first], guess)
    if not header:
        first, below = [], sample
    width = _filled(first) if header else max(_filled(row) for _, row in sample)
    rows = _fitted(chain(below, lines), first[:width], width, separator)
    return pack(first[:width], _unflawed(rows) if width == 1 else rows, "line")


def _lines(text: str, separator: str) -> Iterator[_TableLine]:
    """Those that are not empty, with no padding on their cells."""
    source = io.StringIO(text, newline="")
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True, strict=True)
    number = 1
    try:
        for row in reader:
            if any(cells := [cell.strip(PADDING) for cell in row]):
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {number:,} has a quote out of place ({error})") from None


def _filled(row: Sequence[str]) -> int:
    """Its width, less the empty cells at its end."""
    return max(place for place, cell in enumerate(row, 1) if cell)


def _separator(text: str) -> str:
    """The one that cuts the most lines into the same number of cells."""
    scores = {}
    for separator in SEPARATORS:
        lines = islice(io.StringIO(text, newline=""), SAMPLE_CELLS)
        # Whatever is in quotes is left out, as a reader for the wrong separator would not do.
        counts = Counter(re.sub(r'"[^"]*"', "", line).count(separator) for line in lines)
        scores[separator] = max((n for cuts, n in counts.items() if cuts), default=0)
    best, *tied = (each for each in SEPARATORS if scores[each] == max(scores.values()))
    if not scores[best]:
        return ","
    if tied and best != "\t":
        raise ValueError(f"{best!r} or {tied[0]!r} could divide its columns: give a --separator")
    return best


def _shape(cell: str) -> str | None:
    found = _SHAPES.match(cell)
    return found and found.lastgroup


def _is_header(number: int, first: list[str], below: list[list[str]], guess: bool) -> bool:
    own = [*map(_shape, first)]
    others = [
        {_shape(row[n]) for row in below if n < len(row)} - {"empty"} for n in range(len(own))
    ]
    odd = {shape for shape, seen in zip(own, others, strict=True) if seen and shape not in seen}
    words, values_next = {*own} <= _WORDS, below and {*map(_shape, below[0])} - _WORDS
    if words and (guess or values_next or "word" in odd):
        return True
    if "mail" not in own and "word" in odd and "number" not in own:
        return True
    if "mail" in own or (not words and odd <= {"number", "empty"}):
        return False
    raise ValueError(
        f"line {number} ({', '.join(first)[:80]}) could be a row, a header or a title: remove any "
        f"title, and give the file a header of plain words, or in `data put` {_FLAGS}"
    )


def _fitted(
    lines: Iterator[_TableLine], header: list[str], width: int, separator: str
) -> Iterator[_TableLine]:
    number, row = 0, list[str]()
    for number, row in lines:
        if len(row) != width:
            if len(row) < width or any(row[width:]):
                raise ValueError(
                    f"line {number:,} has {_filled(row)} values where {width} are expected, with "
                    f"{separator!r} between them: is it a title or a total, or does it need quotes?"
                )
            del row[width:]
        if row == header:
            raise ValueError(f"line {number:,} repeats the header")
        yield number, row
    if row[1:] and _TOTAL.fullmatch(row[0]):
        raise ValueError(f"line {number:,} is a total: remove it, or if it is a row, move it up")


def _unflawed(lines: Iterator[_TableLine]) -> Iterator[_TableLine]:
    """A lone column is sure to be looked up, so its flaws are told now, and by line."""
    flaws: list[Flaw] = []
    while batch := list(islice(lines, SAMPLE_CELLS)):
        cells = [row[0] for _, row in batch]
        if flawed := first_flawed(cells, flaws := flaws or key_flaws(cells)):
            place, why = flawed
            raise ValueError(f"on line {batch[place][0]:,}, {cells[place][:60]!r} {why}")
        yield from batch
