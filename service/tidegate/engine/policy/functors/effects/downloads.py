"""What becomes of the text that a line gets from other hosts: it is saved, run or obeyed."""

import posixpath
import re
from collections.abc import Iterable, Iterator

from tidegate.engine.policy.functors.effects.code import InlineScript, evaluates
from tidegate.engine.policy.functors.effects.files import CommandEffect, written
from tidegate.engine.policy.functors.effects.network import (
    CODE_CONNECTS,
    LOCAL_VALUES,
    SOCKETS,
    UNKNOWN_HOST,
    devices,
    host_of,
    is_socket,
    reached,
)
from tidegate.text.shell import HOLE, ShellCommand, ShellWord
from tidegate.text.shell.commands import options

MAX_HOSTS = 8  # behind one command's output; any more are unknown

_LOOPBACK = re.compile(r"localhost|127\.\d+\.\d+\.\d+|0\.0\.0\.0|\[::1\]")
_CODE_SERVES = re.compile(
    r"""dup2|pty\.spawn|\.fileno\b|['"/](?:ba|z|da)?sh\b|\|& *getline|popen\(|shell=True"""
)
_SOCAT_RUNS = re.compile(r"(?i)(?:exec|system|shell)\b")
_RUN_FLAGS = ("-e", "-c", "--exec", "--sh-exec", "--lua-exec")
_DUMPS = ("env", "printenv")
_VIEWS = ("view", "api", "list", "search", "diff")


class Downloads:
    """Follows text from other hosts through a line's pipes, substitutions and files, in order."""

    def __init__(self, commands: list[ShellCommand]) -> None:
        self._commands = commands
        self._behind: list[frozenset[str]] = []  # for each command, the hosts behind its output
        self._live: list[bool] = []  # whether that output comes from an open socket
        self._saved: dict[str, frozenset[str]] = {}
        self._has_pipe_file = any(each.name in ("mkfifo", "mknod") for each in commands)
        self._has_socket = self._has_shell = False
        self._proxied = any(
            re.match(r"(?i)(?:https?|all)_proxy=.", text)
            for each in commands
            for text in each.assignments
        )

    def effects(self, command: ShellCommand, script: InlineScript) -> Iterator[CommandEffect]:
        hosts, sends = reached(command, script)
        hosts += [UNKNOWN_HOST] * bool(hosts and self._proxied)
        remote = frozenset(host for host in hosts if not _LOOPBACK.fullmatch(host))
        yield from (("sends" if sends else "fetches", host) for host in sorted(remote))
        if remote and any(self._commands[place].name in _DUMPS for place in _inputs(command)):
            yield "reads", "/proc/self/environ"
        if command.name == "gh" and any(word.text in _VIEWS for word in command.arguments[:2]):
            yield "views", "github.com"
            remote |= {"github.com"}

        run = (*command.code, *script.sources)
        if self._serves_a_shell(command, script, run):
            yield "serves", min(remote, default=UNKNOWN_HOST)
        feeding = self._hosts(run) | (remote if evaluates(script.text) else frozenset())
        feeding |= {
            host_of(word)
            for word in script.sources
            if word.text.startswith(("http://", "https://"))
        }
        yield from (("runs_from", host) for host in sorted(feeding))
        yield from (
            ("executes", posixpath.basename(word.text))
            for word in script.sources
            if word.literal and HOLE not in word.text
        )

        given = ShellWord("", True, command.fed_by)
        behind = remote | self._hosts((given, *command.arguments, *command.reads, *command.stdin))
        behind = behind if len(behind) <= MAX_HOSTS else frozenset([UNKNOWN_HOST])
        self._behind.append(behind)
        self._live.append(
            is_socket(command) or any(self._live[place] for place in _inputs(command))
        )
        for name in _saved_as(command) if behind else ():
            self._saved[name] = behind
            yield "saves", name

    def _hosts(self, words: Iterable[ShellWord]) -> frozenset[str]:
        found: set[str] = set()
        for word in words:
            found.update(self._saved.get(posixpath.basename(word.text), ()))
            found.update(*(self._behind[place] for place in word.made_by))
        return frozenset(found)

    def _serves_a_shell(
        self, command: ShellCommand, script: InlineScript, run: tuple[ShellWord, ...]
    ) -> bool:
        if command.name == "socat":
            return any(_SOCAT_RUNS.match(word.text) for word in command.arguments) or self._joined(
                command
            )
        if command.name in SOCKETS and options(command.arguments, LOCAL_VALUES["nc"]).has(
            *_RUN_FLAGS
        ):
            return True
        if CODE_CONNECTS.search(script.text) and _CODE_SERVES.search(script.text):
            return True
        if any(self._live[place] for word in run for place in word.made_by):
            return True
        return self._joined(command)

    def _joined(self, command: ShellCommand) -> bool:
        """Whether a named pipe or a descriptor may by now join a shell's input to a socket."""
        self._has_shell |= command.name != "eval" and any(
            word.text == HOLE and (command.name or word.made_by) for word in command.code
        )
        self._has_socket |= (
            bool(devices(command))
            or command.name == "ztcp"
            or (is_socket(command) and (self._has_pipe_file or bool(command.fed_by)))
        )
        return self._has_shell and self._has_socket


def _inputs(command: ShellCommand) -> list[int]:
    words = (*command.arguments, *command.reads, *command.stdin)
    return [*command.fed_by, *(place for word in words for place in word.made_by)]


def _saved_as(command: ShellCommand) -> set[str]:
    words = [word.text for word in written(command)]
    if command.name in ("curl", "wget"):
        urls = (re.split("[?#]", word.text)[0] for word in command.arguments if "/" in word.text)
        flags = options(command.arguments, LOCAL_VALUES[command.name])
        words += urls if flags.has("-O", "--remote-name") == (command.name == "curl") else ()
    return {posixpath.basename(text) for text in words if not text.startswith("/dev/")} - {
        "",
        "-",
        ".",
    }
