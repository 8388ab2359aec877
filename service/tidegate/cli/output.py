"""Printing results and errors. Whatever a terminal would obey is escaped on the way."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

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
    text = msgspec.json.encode(value).decode()
    if not is_visible(text):  # JSON lets through controls that a terminal obeys
        text = json.dumps(json.loads(text), separators=(",", ":"))
    _write([text])


def print_lines(lines: Iterable[str]) -> None:
    _write(map(printable, lines))


def _write(lines: Iterable[str]) -> None:
    try:
        sys.stdout.writelines(f"{line}\n" for line in lines)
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
    cells = [header, *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
