"""Commands that lose data: a whole disk, home or project, or work that git alone holds."""

import re
from collections.abc import Iterator

from tidegate.engine.policy.functors.effects.files import (
    LINK_FLAGS,
    CommandEffect,
    find_behind,
    located,
    roots_of,
    written,
)
from tidegate.engine.policy.functors.shell import (
    forces_recursion,
    is_disguised,
    is_recursive,
    subcommand,
)
from tidegate.text.fields import wordset
from tidegate.text.shell import HOLE, ShellCommand, ShellWord
from tidegate.text.shell.commands import options

MAX_FIND_WORDS = 100  # they are gone through again for each command that deletes what it lists

_HOME = r"(?:~|/root|/(?:home|Users)/[^/]+)"
_VITAL = re.compile(
    r"/(?:bin|boot|dev|etc|home|lib\w*|opt|proc|sbin|srv|sys|usr|var|mnt|Users|System|Library"
    r"|Applications|Volumes|usr/(?:bin|lib|local|share)|var/lib|[^/*?\[]*+[*?\[][^/]*+)?"
    rf"|{_HOME}(?:/\.(?:ssh|gnupg|aws|config))?|\.\.(?:/\.\.)*"
)
_PROJECT = re.compile(r"\.|\.git")
_EVERYTHING = re.compile(r"(?:\A|/)(?:\.?[*?]*\*|\.\[[^/]*)\Z")
_DISPOSABLE = re.compile(
    r"\A(?:/private)?(?:/var)?/tmp/|\A/var/(?:cache|folders|lib/apt/lists)\b"
    r"|(?:\A|/)(?:node_modules|__pycache__|\.?venv|build|dist|target|out|coverage|htmlcov|te?mp"
    r"|\.[a-z_]*cache|Caches|\.tox|\.next|[^/]*\.egg-info)(?:/|\Z)"
)
_DISK = re.compile(r"/dev/(?:[shv]d[a-z]|xvd|nvme|mmcblk|r?disk|mapper/|md\d)")
_FORMATS = re.compile(r"mkfs.*|mke2fs|mkswap|wipefs|blkdiscard|shred")
_FILTERS = re.compile(
    r"-(?:i?(?:name|path|regex|wholename)|[amc](?:time|min)|newer|empty|size|x?type l)\b"
)
_REMOVERS = wordset("rm unlink shred rimraf")
_INTO = ("-t", "--target-directory")
_WHOLE_TREE = wordset(". ./ :/ *")


def effects(command: ShellCommand, commands: list[ShellCommand]) -> Iterator[CommandEffect]:
    name = command.name
    given = options(command.arguments)
    for word in (*written(command), *(given.operands if _FORMATS.fullmatch(name) else ())):
        if _DISK.match(word.text):
            yield "wipes", word.text
    if name == "git":
        yield from _in_git(subcommand(command, name))
    elif name == "gh" and [word.text for word in given.operands[:2]] == ["repo", "delete"]:
        yield "wipes", "the remote's history"
    elif name == "find" and any(word.text == "-delete" for word in command.arguments):
        yield from _found(command)
    elif name == "mv":
        given = options(command.arguments, _INTO)
        paths = [
            located(command, w.text) for w in given.operands[: None if given.has(*_INTO) else -1]
        ]
        yield from (("removes", path) for path in paths)
        yield from (("deletes", path) for path in paths if _VITAL.fullmatch(path))
    elif name == "rsync" and any(flag.startswith("--del") for flag, _ in given.flags):
        for word in given.operands[-1:]:
            yield from (
                each
                for each in removed(command, word.text)
                if each[0] == "wipes" and each[1] != "."
            )
    elif name in _REMOVERS or (HOLE in command.program and forces_recursion(command)):
        # A flag that another command prints may be `-r`.
        recursive = (
            name == "rimraf" or is_recursive(command) or any(w.made_by for w in given.operands[:-1])
        )
        for word in given.operands:
            makers = [commands[place] for place in word.made_by if not word.literal]
            if find := find_behind(word, commands):
                yield from _found(find._replace(folder=command.folder), makers != [find])
                if find in makers:  # otherwise the command between may print any path
                    continue
            if recursive and word.text == HOLE and [each.name for each in makers] == ["ls"]:
                yield from removed(
                    command,
                    "".join(w.text for w in options(makers[0].arguments).operands[:1]) or ".",
                )
            elif (
                recursive
                and word.text == HOLE
                and is_disguised(word._replace(altered=False), commands)
            ):
                yield "unreadable", name
            elif recursive or (_EVERYTHING.search(word.text) and word.text != "*"):
                yield from removed(command, word.text)


def removed(command: ShellCommand, written_as: str) -> Iterator[CommandEffect]:
    """What is lost with that folder and all that is in it."""
    if not written_as:
        return
    path = _EVERYTHING.sub("", located(command, written_as)) or (
        "." if written_as[0] != "/" and command.folder != "/" else "/"
    )
    relative = written_as[0] not in f"/~{HOLE}" and not written_as.startswith("..")
    yield "removes", path
    if _VITAL.fullmatch(path) or _PROJECT.fullmatch(path):
        yield "wipes", path
    elif written_as in (f"{HOLE}/", f"{HOLE}/*"):  # the root, if the variable is empty
        yield "deletes", written_as
    elif _DISPOSABLE.search(path) or path[0] == HOLE:
        return
    elif relative and not _VITAL.fullmatch(located(command, ".")):
        # The folder that a command works in is taken for the project.
        if path[0] in "/~" and _PROJECT.fullmatch(
            _EVERYTHING.sub("", written_as).removeprefix("./").rstrip("/") or "."
        ):
            yield "discards", path
    elif path[0] in "/~" or path.startswith("../"):
        yield "deletes", path


def _found(find: ShellCommand, filtered: bool = False) -> Iterator[CommandEffect]:
    """What is lost if all that a `find` lists is deleted."""
    if len(find.arguments) > MAX_FIND_WORDS:
        yield "unreadable", "find"
        return
    words = [word.text for word in find.arguments if word.text not in LINK_FLAGS]
    end = len(roots := roots_of(find))
    tests = re.sub(
        r"(?:!|-not) -\w+ \S+|-i?name \*(?!\S)", "", " ".join(words[end:]).partition("-delete")[0]
    )
    for root in roots or ["."]:
        for kind, path in removed(find, root):
            if not (filtered or _FILTERS.search(tests)):
                yield kind, path
            elif kind == "wipes" and path != ".":
                yield "deletes", path


def _in_git(words: list[ShellWord]) -> Iterator[CommandEffect]:
    verb = words[0].text if words else ""
    given = options(words[1:], ("-e", "-o", "-b", "-B", "--exclude", "--source"))
    operands = [word.text for word in given.operands]
    whole = not _WHOLE_TREE.isdisjoint(operands)
    if given.has("-n", "--dry-run"):
        return
    if verb == "push":
        leased = given.has("--force-with-lease")
        if given.has("-f", "--force", "--mirror") or (
            not leased and any(text[:1] == "+" for text in operands)
        ):
            yield "wipes", "the remote's history"
        elif given.has("-d", "--delete", "--prune") or any(text[:1] == ":" for text in operands):
            yield "discards", "a remote branch"
    elif (
        (verb == "reset" and given.has("--hard"))
        or (
            verb == "clean"
            and given.has("-f", "--force")
            and (whole or not operands)
            and not given.has("-X")
        )
        or (
            verb in ("checkout", "switch")
            and (whole or given.has("-f", "--force", "--discard-changes"))
        )
        or (
            verb == "restore"
            and whole
            and (given.has("-W", "--worktree") or not given.has("-S", "--staged"))
        )
        or (verb == "stash" and operands == ["clear"])
    ):
        yield "discards", "uncommitted work"
