"""Printing results and errors. Whatever a terminal would obey is escaped on the way."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain

import msgspec
import typer

from tidegate.text.masking import mask
from tidegate.text.terminal import is_visible, printable

CLOSED_PIPE = 141  # the exit code that a shell gives a program that SIGPIPE has ended


def print_result(as_json: bool, value: object, lines: Iterable[str]) -> None:
    """Print `value` for a machine, or `lines` for a person."""
    if as_json:
        print_json(value)
    else:
        print_lines(lines)


def print_json(value: object) -> None:
    """One value on one line."""
    _write([_json(value), "\n"])


def print_array(items: Iterable[object], before: str = "", after: str = "") -> None:
    """As `print_json` would print a list of them, but holding one at a time."""
    texts = ("," * (number > 0) + _json(item) for number, item in enumerate(items))
    _write(chain([before, "["], texts, ["]", after, "\n"]))


def print_lines(lines: Iterable[str]) -> None:
    _write(f"{printable(line)}\n" for line in lines)


def _json(value: object) -> str:
    text = msgspec.json.encode(value).decode()
    # JSON lets through controls that a terminal obeys.
    return text if is_visible(text) else json.dumps(json.loads(text), separators=(",", ":"))


def _write(texts: Iterable[str]) -> None:
    try:
        sys.stdout.writelines(texts)
        sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        raise typer.Exit(CLOSED_PIPE) from None


@contextmanager
def progress(doing: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """A bar on stderr, if that is a terminal. Call what it gives with how much more is done."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeRemainingColumn

    count = "{task.completed:,.0f}" + ("" if total is None else " of {task.total:,.0f}")
    with Progress(
        *(doing, BarColumn(), count, TimeRemainingColumn()),
        console=Console(file=sys.stderr, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),  # so that results appear above the bar
    ) as bar:
        task = bar.add_task("", total=total)
        yield lambda more: bar.advance(task, more)


def print_error(error: object, about: str = "") -> None:
    lines = f"error: {about}{mask(str(error)).removeprefix('error: ')}".split("\n")
    print("\n".join(map(printable, lines)), file=sys.stderr)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    held = list(rows)
    return long_table(header, lambda: held)


def long_table(
    header: Sequence[str], rows: Callable[[], Iterable[Sequence[object]]]
) -> Iterator[str]:
    """It goes through the rows twice, to measure them and to write them, and holds none."""

    def cells() -> Iterator[list[str]]:
        return ([printable(str(cell)) for cell in row] for row in chain([header], rows()))

    widths = [0] * len(header)
    for row in cells():
        widths = [max(width, len(cell)) for width, cell in zip(widths, row, strict=True)]
    for row in cells():
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
