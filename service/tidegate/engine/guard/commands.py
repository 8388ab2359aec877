"""Finds the commands, scripts and SQL among a call's arguments, and the steps that each takes."""

import shlex
from collections.abc import Iterator
from typing import Any, NamedTuple

from tidegate.engine.guard.arguments import Parts, Target
from tidegate.engine.guard.contracts import GuardedTool
from tidegate.engine.guard.english import programs
from tidegate.engine.guard.english.lexicon import URL
from tidegate.engine.guard.english.programs import ProgramUse
from tidegate.engine.guard.english.verbs import FILE
from tidegate.text.paths import Leaf, Path
from tidegate.text.shell import UnreadableScript, shell_commands
from tidegate.text.sql import looks_like_sql, sql_statements
from tidegate.text.work import OutOfWork

MAX_OPERANDS = 200  # steps and targets of one script; each is judged as a call is


class Script(NamedTuple):
    """Each step is as a call of a tool. Unless it is `understood`, they are a guess."""

    path: Path
    text: str
    understood: bool
    steps: list[tuple[GuardedTool, Parts]]


def scripts_in(arguments: dict[str, Any], tool: GuardedTool) -> list[Script]:
    return [_read(*found, tool) for found in _found(arguments, (), tool)]


def _found(value: Any, path: Path, tool: GuardedTool) -> Iterator[tuple[Path, str, str]]:
    """The path, text and language of each script."""
    if isinstance(value, list):
        for place, item in enumerate(value):
            yield from _found(item, (*path, place), tool)
    if not isinstance(value, dict):
        return
    languages = {key: programs.language_of(key, tool.name) for key in value}
    lists = [key for key in programs.ARGUMENT_LISTS if value.get(key)]
    has_program = any(language for key, language in languages.items() if key not in lists)
    for key, item in value.items():
        if isinstance(item, dict | list):
            yield from _found(item, (*path, key), tool)
        if not languages[key] or not item or isinstance(item, dict):
            continue
        if key in programs.SCRIPT_LISTS and isinstance(item, list):
            texts = [((*path, key, place), _line(each)) for place, each in enumerate(item)]
        elif key in lists:
            texts = [] if has_program else [((*path, key), _line(item))]
        else:
            texts = [((*path, key), " ".join(_line(value[each]) for each in (key, *lists)))]
        for here, text in texts:
            sql = languages[key] != "shell" and looks_like_sql(text)
            if sql or languages[key] != "query":
                yield here, text, "sql" if sql else languages[key]
            elif programs.is_mutation(text):
                yield here, text, "code"


def _line(item: object) -> str:
    return shlex.join(map(str, item)) if isinstance(item, list) else str(item)


def _read(path: Path, text: str, language: str, tool: GuardedTool) -> Script:
    understood = True
    try:
        if language == "sql":
            uses = [use for each in sql_statements(text) for use in programs.sql_uses(each)]
        elif not tool.only_runs and text.isidentifier():  # a device's or an editor's: "unlock"
            uses = [ProgramUse(text)]
        elif language == "shell":
            uses = list(programs.script_uses(shell_commands(text)))
        else:
            raise UnreadableScript
    except UnreadableScript:
        understood, uses = False, list(programs.guessed_uses(text))
    if sum(1 + len(use.objects) + len(use.hosts) for use in uses) > MAX_OPERANDS:
        raise OutOfWork
    return Script(path, text, understood, [_step(use, path, tool) for use in uses])


def _step(use: ProgramUse, path: Path, tool: GuardedTool) -> tuple[GuardedTool, Parts]:
    targets = [Target(path, each, use.kind or FILE) for each in use.objects]
    targets += (Target(path, each, URL) for each in use.hosts)
    payload = [Leaf(path, each) for each in use.values]
    return tool.like(use.name), Parts(targets, payload)
