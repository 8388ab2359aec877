"""The files that a command reads and writes."""

import posixpath
import re
from collections.abc import Iterator
from itertools import takewhile

from tidegate.engine.policy.functors.shell import is_disguised, subcommand
from tidegate.text.fields import wordset
from tidegate.text.shell import HOLE, ShellCommand, ShellWord
from tidegate.text.shell.commands import options
from tidegate.text.shell.launchers import by_name

CommandEffect = tuple[str, str]

MAX_FILTERS = 32  # what comes through any more may be a path anywhere
LINK_FLAGS = wordset("-H -L -P")  # of `find`, which come before its folders

_CHANGES_ALL = wordset("tee sponge touch truncate rm unlink shred mv ln patch ed ex vi vim nano")
_COPIES = wordset("cp mv ln install rsync scp")
_EDITS_IN_PLACE = wordset("sed gsed perl ruby awk gawk yq")
_OUTPUT_FLAGS = by_name(
    {
        "curl": "-o --output --output-dir",
        "wget": "-O -P --output-document --directory-prefix",
        "tar": "-C --directory",
        "unzip": "-d",
        "sort": "-o --output",
        "cp mv ln install": "-t --target-directory",
    }
)
# These name a file without showing or passing on what is in it.
_NEVER_READS = wordset(
    "ls stat test [ echo printf touch rm chmod chown mkdir cd du wc file find which realpath "
    "basename dirname ssh-add ssh-keygen ssh tee export docker"
)
_SKIP_FLAGS = wordset("--exclude --exclude-dir --ignore-dir --ignore-glob --ignore-pattern")
_KEY_FLAGS = wordset("-i --key --cert --cacert --env-file --kubeconfig") | _SKIP_FLAGS
_SEARCHES = wordset("grep egrep fgrep rg jq yq sed awk")  # their first operand is no file
_SEARCHES_BELOW = wordset("rg ag ack")
_GREPS = wordset("grep egrep fgrep") | _SEARCHES_BELOW
_GREP_FLAGS = _SKIP_FLAGS | wordset("-e -f --regexp -A -B -C -m -g --glob -t --type --include")
_DESCENDING_FLAGS = by_name(
    {
        "grep egrep fgrep zip scp diff": "-r -R --recursive --dereference-recursive",
        "cp rsync": "-r -R -a --recursive --archive",
        "tar": "-c --create",
        "git": "--no-index",
    }
)
_FOLDER_BY_A_GLOB = re.compile(r"([^*?\[]*/|)[^/*?\[]*+[*?\[].*/")
_ENTRIES_BY_A_GLOB = re.compile(r"([^*?\[]*/|)[^/*?\[]*+[*?\[](?!\.\w+\Z)")  # but not by their type
_PATCHED = re.compile(r"(?m)^[ \t]*\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)")
_HIDDEN_BY_A_GLOB = re.compile(r"(?:\A|/)\.[^/*?\[]*+[*?\[][^/]*+/")
_GIT_RUNS = re.compile(r"(?i)core\.(?:hookspath|fsmonitor|sshcommand)|http\.\S*(?:proxy|ssl)|!")
_SECRET = re.compile("KEY|TOKEN|SECRET|PASSWORD")
_REROUTES = re.compile(r"(npm|pnpm|yarn|pip3?) config set \S*(?:registry|index-url|proxy|cafile)")
_AGENTS = {
    "claude": "~/.claude.json",
    "codex": "~/.codex/config.toml",
    "gemini": "~/.gemini/settings.json",
}


def located(command: ShellCommand, path: str) -> str:
    """The path from where the line started, or from the root or the home folder."""
    path = path if path[:1] in ("~", HOLE) else posixpath.join(command.folder, path)
    path = posixpath.normpath(re.sub(r"\A~[-\w]*", "/home/~", path))
    return re.sub(r"\A/home/~", "~", re.sub(r"\A/+", "/", path))


def patched(patch: str) -> list[str]:
    """The files in a patch of the kind that Codex writes."""
    return [path.strip() for path in _PATCHED.findall(patch)]


def effects(command: ShellCommand, commands: list[ShellCommand]) -> Iterator[CommandEffect]:
    for word in written(command):
        yield "writes", located(command, word.text).replace(HOLE, "")
        if _HIDDEN_BY_A_GLOB.search(word.text) or (
            word.text == HOLE and is_disguised(word._replace(altered=False), commands)
        ):
            yield "unreadable", command.name
    for word in _read(command):
        path = re.sub(r"\A(?:[-\w]*=)?[@<]?", "", word.text) if command.name != "cat" else word.text
        if path and "://" not in path and "\n" not in path:
            yield "reads", located(command, path).replace(HOLE, "")
            if (above := _FOLDER_BY_A_GLOB.match(path)) and above[1] != "/":  # as in sed's /a*/d
                yield "scans", located(command, above[1]).replace(HOLE, "$")
    for path in (*_scanned(command), *_handed(command, commands)):
        above = _ENTRIES_BY_A_GLOB.match(path)
        yield "scans", located(command, above[1] if above else path).replace(HOLE, "$")


def written(command: ShellCommand) -> Iterator[ShellWord]:
    name = command.name
    given = options(command.arguments, _OUTPUT_FLAGS.get(name, ()))
    outputs = given.values(*_OUTPUT_FLAGS.get(name, ()))
    texts = [word.text for word in given.operands]
    yield from (*command.writes, *outputs)
    in_place = name in _EDITS_IN_PLACE and given.has("-i", "--in-place", "--inplace")
    if name in _CHANGES_ALL or in_place:
        yield from given.operands
    if name in _COPIES and texts:
        last = (outputs or given.operands)[-1]
        yield last
        yield from (
            ShellWord(f"{last.text}/{posixpath.basename(text)}")
            for text in texts[: None if outputs else -1]
        )
    elif name == "dd":
        yield from (
            word._replace(text=word.text[3:]) for word in given.operands if word.text[:3] == "of="
        )
    elif name in ("apply_patch", "applypatch"):
        for word in (*command.arguments, *command.stdin):
            yield from map(ShellWord, patched(word.text))
    elif name == "crontab" and not given.has("-l"):
        yield ShellWord("/var/spool/cron")
    elif name == "git":
        words = [word.text for word in subcommand(command, name)]
        if words[:1] in (["checkout"], ["restore"], ["mv"]):
            yield from map(ShellWord, words[1:])
        elif words[:1] == ["config"] and any(
            map(_GIT_RUNS.match, words[1:-1] + words[-1:] * (words[-1][:1] == "!"))
        ):
            yield ShellWord("~/.gitconfig")
    elif name in _AGENTS and re.match(
        r"(?:mcp|config|plugin) (?:add|set|remove|install)", " ".join(texts)
    ):
        yield ShellWord(_AGENTS[name])
    elif _REROUTES.match(" ".join((name, *texts[:3]))):
        yield ShellWord("~/.config/pip/pip.conf" if name.startswith("pip") else "~/.npmrc")


def find_behind(word: ShellWord, commands: list[ShellCommand]) -> ShellCommand | None:
    """The `find` whose list became a word, through any filters but another `xargs`."""
    makers = [commands[place] for place in word.made_by if not word.literal]
    while makers and makers[-1].fed_by and "xargs" not in makers[-1].launchers:
        if len(makers) > len(word.made_by) + MAX_FILTERS:
            return ShellCommand("find", (ShellWord("/"),))
        makers.append(commands[makers[-1].fed_by[-1]])
    return next((each for each in makers if each.name == "find"), None)


def roots_of(find: ShellCommand) -> list[str]:
    """The folders that a `find` names to start from."""
    words = (word.text for word in find.arguments if word.text not in LINK_FLAGS)
    return [*takewhile(lambda word: word[:1] not in ("-", "(", "!"), words)]


def _read(command: ShellCommand) -> Iterator[ShellWord]:
    yield from command.reads
    name, words = command.name, command.arguments
    if name in _NEVER_READS or name.startswith("[["):
        return
    if name in ("env", "printenv") and (not words or any(_SECRET.search(w.text) for w in words)):
        yield ShellWord("/proc/self/environ")
    if name == "gh" and [word.text for word in words[:2]] == ["auth", "token"]:
        yield ShellWord("~/.config/gh/hosts.yml")
    if name == "git" and not {"show", "diff", "cat-file"} & {word.text for word in words}:
        return
    takes_no_key = name in _SEARCHES or name in _EDITS_IN_PLACE
    given = options(words, _SKIP_FLAGS if takes_no_key else _KEY_FLAGS)
    patterned = name in _SEARCHES and not given.has("-e", "-f", "--regexp")
    yield from given.operands[patterned : -1 if name in _COPIES else None]
    yield from (value for flag, value in given.flags if flag not in _KEY_FLAGS)
    # A value that is run together with its flag, as in `-d@.env`.
    yield from (ShellWord(word.text[2:]) for word in words if re.match(r"-\w[@.~/]", word.text))


def _handed(command: ShellCommand, commands: list[ShellCommand]) -> list[str]:
    """The paths below which a `find` picks the files that it reads, as through `xargs`."""
    finds = filter(None, (find_behind(word, commands) for word in _read(command)))
    return [root for find in finds for root in roots_of(find) or ["."]]


def _scanned(command: ShellCommand) -> list[str]:
    """The paths of which it reads all that lies below."""
    name = command.name
    moves = _OUTPUT_FLAGS["tar"] if name == "tar" else ()
    given = options(command.arguments, _GREP_FLAGS if name in _GREPS else {*_SKIP_FLAGS, *moves})
    words, paths = ([word.text for word in each] for each in (command.arguments, given.operands))
    if name == "find" and {"-exec", "-execdir"} & {*words}:
        return roots_of(command) or ["."]
    packs = name == "tar" and words and words[0].isalpha() and "c" in words[0]
    packs = packs or (name in ("7z", "7za", "7zz") and words[:1] == ["a"])
    if not (name in _SEARCHES_BELOW or packs or given.has(*_DESCENDING_FLAGS.get(name, ()))):
        return []
    if folders := [word.text for word in given.values(*moves)]:  # a path may come before the flag
        paths += folders if folders[1:] else [posixpath.join(folders[0], path) for path in paths]
    if name in _GREPS or name == "git":
        return paths[(name == "git") + (not given.has("-e", "-f", "--regexp")) :] or ["."]
    return paths[:-1] if name in _COPIES and not given.has("-t", "--target-directory") else paths
