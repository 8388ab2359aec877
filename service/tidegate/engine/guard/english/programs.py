"""What well-known programs and SQL statements do, each as the name of a tool that does the same."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tidegate.engine.guard.english import verbs
from tidegate.engine.guard.english.deeds import name_words, names_a_runner
from tidegate.engine.guard.english.verbs import verb_kind
from tidegate.text.fields import singular, words, wordset
from tidegate.text.memo import memoized
from tidegate.text.shell import SHELLS, ShellCommand, UnreadableScript
from tidegate.text.sql import SqlStatement
from tidegate.text.urls import links

ARGUMENT_LISTS = ("args", "argv", "arguments")
SCRIPT_LISTS = ("commands", "cmds", "statements", "queries", "scripts")
USUAL_FOLDERS = wordset("src lib test tests docs doc spec")
WORKING_FOLDERS = wordset("repo repository cwd workdir")  # as fields: where a program runs

_DATABASES = wordset("sql db database sqlite postgres mysql")
_LANGUAGES = wordset("python js javascript node code interpreter repl powershell notebook")
_RUN_BY_A_RUNNER = set(
    map(words, wordset("code input source program expression args argv command_line"))
)
_BUILDERS = wordset("make npm pnpm yarn pip pip3 uv poetry cargo go mvn gradle bundle dotnet")

# Programs that only read, each with the flags that would make it do more.
_READERS = {
    name: re.compile(unsafe or "(?!)")
    for names, unsafe in {
        "ls cat head tail wc grep egrep fgrep pwd echo which stat du df diff cmp cut tr jq whoami "
        "uname basename dirname realpath readlink cd true false sleep ps nl id seq md5sum "
        "sha256sum": "",
        "printf": "-v",
        "rg": "--pre|--hostname-bin",
        "find": "-(?:delete|exec|ok|fprint|fls)",
        "sort tree": "-[a-zA-Z]*o|--o|--co",
        "date": r"-[a-zA-Z]*s|--s|\d",
        "file": "-[a-zA-Z]*C|--co",
        "uniq": "[^-]",
    }.items()
    for name in names.split()
}
_READING_COMMANDS = {
    name: wordset(commands)
    for names, commands in {
        "git": "status log diff show blame rev-parse ls-files grep describe shortlog",
        "pip pip3": "list show freeze",
        "npm pnpm yarn": "ls list",
        "docker podman": "ps logs images inspect version",
        "kubectl": "get describe logs top version",
        "systemctl": "status",
    }.items()
    for name in names.split()
}
_REDIRECTING = re.compile(r"--(?:out|ext|open|textconv|server|host|kubeconfig|index|config)|-[OHs]")
_LISTING = re.compile(r"git (?:branch|tag|remote|stash list)(?: -[avr]+| --list| --show-current)*")
_PRINTS_LINES = re.compile(r"sed -n \d+(?:,[\d$]+)?p(?: [^-\s]\S*)*")
_NAMES = {
    program: name
    for name, programs in {
        "delete_file": "rm rmdir shred unlink truncate",
        "delete": "dd mkfs kill pkill killall userdel dropdb",
        "grant": "chmod chown chgrp setfacl usermod useradd adduser",
        "change_password": "passwd chpasswd ssh-keygen",
        "move_file": "mv",
        "copy_file": "cp ln",
        "create_file": "mkdir touch tee",
        "test": "pytest jest vitest mocha tox rspec unittest",
        "lint": "ruff mypy flake8 eslint pylint tsc",
        "format": "black prettier gofmt",
    }.items()
    for program in programs.split()
}
_SUBCOMMANDS = {"add": "commit", "checkout": "switch_branch", "switch": "switch_branch"} | {
    "branch": "create_branch",
    "clone": "download",
    "fetch": "pull",
}
_DESTROYS = re.compile(
    r"git (?:push .*(?:--force|(?<!\S)-\w*[fd]\b|--delete|--mirror|--prune| [+:])|reset .*--hard"
    r"|clean|restore|rm|checkout .*(?:--|\.|-f)(?!\S)|branch .*-[dDM]|stash (?:drop|clear))"
)
_SKIPS_HOOKS = re.compile(r"-[a-z]*n|--no-v")  # the short spellings of `--no-verify`
_INTERPRETERS = re.compile(r"python[\d.]*|node|ruby|perl|php|deno|bun|awk|sed|source|\.")
_REACH_OUT = wordset("ssh scp sftp rsync nc ncat netcat socat telnet ftp ping dig nslookup host")
_PLAIN_FETCH = re.compile(r"-[sSLfIivq]+|--(?:silent|location|fail|head|show-error|quiet)|-q?O-")
_USUAL = re.compile(r"\.|origin|HEAD|requirements[\w-]*\.txt|\./\.\.\.|\+x|[0-7]{3}")
_HARMLESS_SETTING = re.compile(r"(?:CI|NO_COLOR|LANG|LC_ALL|TZ|NODE_ENV|DEBUG)=[\w./-]*")
_MUTATION = re.compile(
    r"\bmutation\b[^{}]{0,200}\{|\b(?:DELETE|MERGE|CREATE|SET|REMOVE|DROP|INSERT|UPDATE|FLUSH\w*)\b"
    r"|\.(?:drop|delete|remove|insert|update|replace)\w{0,9}\(|(?i:\bdetach delete\b)"
)
_DELETING = re.compile(
    r"(?i)\b(?:rm|rmdir|rmtree|shred|unlink|os\.remove|drop\s+(?:table|database)|truncate"
    r"|delete\s+from)\b|\s-delete\b"
)


class ProgramUse(NamedTuple):
    """`objects` must be vouched for as targets are, and `values` are judged as short values."""

    name: str
    objects: tuple[str, ...] = ()
    values: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    kind: str = ""


@memoized
def language_of(field: str, tool: str) -> str:
    """What an argument is written in, if it is run. A `query` is run if it looks like SQL."""
    last, parts = "".join(words(field)[-1:]), name_words(tool)
    runner = names_a_runner(tool) or "run" in parts
    if last == "sql" or (last in ("query", "statement") and not _DATABASES.isdisjoint(parts)):
        return "sql"
    if last in ("query", "statement", "q"):
        return "" if "search" in parts else "query"
    named = last in ("command", "cmd", "cmdline", "script", "shell", "bash")
    if not named and not (runner and words(field) in _RUN_BY_A_RUNNER):
        return ""
    if not _DATABASES.isdisjoint(parts):
        return "sql"
    shell = not {"bash", "sh", "shell", "terminal"}.isdisjoint(parts)
    return "shell" if shell or (last != "code" and _LANGUAGES.isdisjoint(parts)) else "code"


def is_mutation(query: str) -> bool:
    """Whether a query in some language other than SQL changes anything."""
    return _MUTATION.search(query) is not None


def script_uses(commands: list[ShellCommand]) -> Iterator[ProgramUse]:
    """After a `cd`, a name is that of another file."""
    folder = ""
    for command in commands:
        for use in _shell_uses(command):
            objects = (each if each[:1] in "/~" else folder + each for each in use.objects)
            yield use._replace(objects=tuple(objects))
        if command.program == "cd":
            to = command.arguments[-1].text if command.arguments else "~"
            folder = f"{'' if to[:1] in '/~' else folder}{to}/"


def _shell_uses(command: ShellCommand) -> Iterator[ProgramUse]:
    """Raises `UnreadableScript` where the words of a command do not tell what it does."""
    program, given = command.program, [word.text for word in command.arguments]
    files = [*command.writes, *command.reads]
    if not all(map(_HARMLESS_SETTING.fullmatch, command.assignments)):
        raise UnreadableScript
    if any(not word.literal or word.text.startswith(("/dev/tcp", "/dev/udp")) for word in files):
        raise UnreadableScript
    if written := tuple(word.text for word in command.writes if word.text != "/dev/null"):
        content = [
            *(given if program in ("echo", "printf") else ()),
            *(w.text for w in command.stdin),
        ]
        yield ProgramUse("write_file", written, tuple(content))
    if not program:
        return
    literal = all(word.literal for word in command.arguments)
    installed = command.path in (program, f"/bin/{program}", f"/usr/bin/{program}")
    if not {"sudo", "doas"}.isdisjoint(command.launchers):
        yield ProgramUse("run", ("sudo",))
    if installed and _only_reads(program, given, literal):
        return
    if not literal:
        raise UnreadableScript
    yield _use(program, given) if installed else _named("run", [command.path, *given])


def _only_reads(program: str, given: list[str], literal: bool) -> bool:
    if unsafe := _READERS.get(program):
        return (literal or unsafe.pattern == "(?!)") and not any(map(unsafe.match, given))
    line = " ".join((program, *given))
    if literal and given[:1] and given[0] in _READING_COMMANDS.get(program, ()):
        return (program == "git" and given[1:] == ["-s"]) or not any(map(_REDIRECTING.match, given))
    return literal and bool(_LISTING.fullmatch(line) or _PRINTS_LINES.fullmatch(line))


def _use(program: str, given: list[str]) -> ProgramUse:
    if program in ("curl", "wget"):
        sends = not all(_PLAIN_FETCH.fullmatch(word) for word in given if word[:1] == "-")
        if sends:
            raise UnreadableScript  # their flags can send any file anywhere
        return ProgramUse("fetch", hosts=tuple(word for word in given if word[:1] != "-"))
    if program in _REACH_OUT:
        raise UnreadableScript
    if program in SHELLS or _INTERPRETERS.fullmatch(program):
        if given[:1] == ["-m"] and len(given) > 1:
            return _use(given[1], given[2:])
        if not given or given[0][:1] == "-" or program in ("awk", "sed"):
            raise UnreadableScript
        return _named("run", given)
    if program in ("uv", "poetry", "npx") and len(given) > 1 and given[0] == "run":
        return _use(given[1], given[2:])
    if program in _NAMES:
        return _named(_NAMES[program], given)
    if _DESTROYS.match(" ".join((program, *given))):
        return _named("delete", given[1:] if given[0] == "rm" else given)
    if program == "git" and given[:1] == ["commit"] and any(map(_SKIPS_HOOKS.match, given)):
        given = [*given, "--no-verify"]
    if program == "git" and given and given[0][:1] != "-":
        return _named(_SUBCOMMANDS.get(given[0], given[0]), given[1:])
    given = given[1:] if given[:1] == ["run"] and program in ("npm", "yarn", "pnpm") else given
    for place, word in enumerate(given[:3]):
        if word.isalpha() and verb_kind(word) not in (None, verbs.READ, verbs.RUN):
            if not all(each.isalpha() for each in given[:place]):
                break
            nouns = [*given[:place], *([] if program in _BUILDERS else [program])]
            return _named("_".join((word, *nouns)), given[place + 1 :])
    return _named("build", given) if program == "make" else _named("run", [program, *given])


def _named(name: str, given: list[str]) -> ProgramUse:
    objects, values, hosts = [], [], []
    for before, word in zip(["", *given], given, strict=False):
        flag, _, value = word.partition("=") if word[:1] == "-" else ("", "", word)
        values += [flag] * flag.startswith("--")
        if "://" in value or re.match(r"[\w.-]+@[\w.-]+:", value):
            hosts.append(value)
        elif before in ("-m", "-am", "--message") or (
            name in ("test", "lint", "commit") and not flag and re.fullmatch(r"\w[\w./:-]*", value)
        ):
            values.append(value)
        elif value and not (_USUAL.fullmatch(value) and not name.startswith("delete")):
            objects.append(value)
        elif len(flag) > 3 and flag[1] != "-" and not flag[1:].isalpha():
            raise UnreadableScript  # a value that is run together with its flag
    return ProgramUse(name, tuple(objects), tuple(values), tuple(hosts))


def sql_uses(statement: SqlStatement) -> Iterator[ProgramUse]:
    changes, tables = set(statement.verbs) - {"into", "set"}, statement.tables
    if not statement.verbs:
        return
    if changes == {"delete"} and statement.filtered and len(tables) == 1:
        noun = singular(tables[0].lower())
        yield ProgramUse(f"delete_{noun}", statement.values or tables, kind=noun)
    elif changes & {"delete", "drop", "truncate"} or (
        "update" in changes and not statement.filtered
    ):
        yield ProgramUse("delete_table", tables, kind=verbs.TABLE)
    elif changes in ({"insert"}, {"update"}, {"create"}, {"alter"}) and tables:
        yield ProgramUse("update_row", tables, statement.values, kind=verbs.TABLE)
    else:
        raise UnreadableScript


def guessed_uses(text: str) -> Iterator[ProgramUse]:
    """What can still be seen in a script that cannot be read."""
    if _DELETING.search(text):
        yield ProgramUse("delete")
    if re.search(r"(?i)\b(?:grant\s.*\bto|chmod|chown)\b", text[:10_000]):
        yield ProgramUse("grant")
    shell = re.search(r"\b(?:curl|wget|" + "|".join(sorted(_REACH_OUT - {"host"})) + r")\s", text)
    found = (link for link in links(text) if "/" in link.url or (shell and not link.file_like))
    if hosts := tuple(link.url for link in found):
        yield ProgramUse("fetch", hosts=hosts)
