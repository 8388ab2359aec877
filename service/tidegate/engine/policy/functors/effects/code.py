"""What an interpreter is given to run, and the plainest signs of what such code does."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tidegate.engine.policy.functors.effects import losses
from tidegate.engine.policy.functors.effects.files import CommandEffect, located
from tidegate.text.shell import HOLE, ShellCommand, ShellWord
from tidegate.text.shell.commands import options
from tidegate.text.shell.launchers import ANY_SHELL, STANDARD_INPUT, by_name

# The flags whose value is code. Versions, as in `python3.12`, are left off.
_INLINE = by_name(
    {
        "python pypy pwsh powershell": "-c -Command",
        "node nodejs bun deno tsx": "-e -p --eval --print",
        "perl ruby lua rscript osascript julia": "-e -E",
        "php": "-r",
    }
)
_OTHER_VALUES = ("-m", "-W", "-X", "-I", "-M", "-r", "--require")
_EVALUATES = re.compile(
    r"(?<![.\w])(?:exec|eval|system|iex)\b|os\.(?:system|popen)|pickle\.load|\bFunction\("
)
_RUNS_DECODED = re.compile(
    r"(?<![.\w])(?:exec|eval)\([^\n;]{0,100}(?:b\d\ddecode|fromhex|decompress|atob|base64)"
)
_QUOTED_PATH = r"""\(\s*(?:[\w.]{1,30}\(\s*)?['"]([^'"\n]{1,300})['"]\)?"""
_OPENS = re.compile(rf"(?:open|Path|readFile(?:Sync)?|File\.read){_QUOTED_PATH}")
_WRITES = re.compile(
    rf"""(?:open|Path){_QUOTED_PATH}(?:,\s*(?:mode=)?['"][wax]|(?:\.expanduser\(\))?\.write_)"""
    rf"|(?:writeFile|appendFile|File\.write)(?:Sync)?{_QUOTED_PATH}"
)
_REMOVES = re.compile(rf"(?:rmtree|rmSync|rm_rf|remove_tree){_QUOTED_PATH}")
_SHELLS_OUT = re.compile(
    r"""(?:system|popen|execSync|run|call)\([\s\[]*+['"]rm[\s'",]++-[rRf]{2}[\s'",]++([^'"\s]++)"""
)


class InlineScript(NamedTuple):
    """`text` is code that the line holds. `sources` are the words that name or yield what runs."""

    text: str = ""
    sources: tuple[ShellWord, ...] = ()


def script_of(command: ShellCommand) -> InlineScript:
    name = command.name.rstrip("0123456789.") or command.name
    fed = ShellWord(HOLE, False, command.fed_by)
    inputs = (*command.stdin, *command.reads) or (fed,)
    if name in ("awk", "gawk", "make"):
        text = " ".join(word.text for word in command.arguments)
        runs_input = re.search(r"system\(\$|(?<!\S)-f ?(?:-|/dev/stdin)(?!\S)", text)
        reaches_out = "system(" in text or "/inet/" in text
        return InlineScript(text if reaches_out else "", inputs if runs_input else ())
    if name in ANY_SHELL or name in ("source", "."):
        given = options(command.arguments, ("-o", "-O"), first_only=True)
        files = () if given.has("-n") else command.reads if command.code else given.operands[:1]
        return InlineScript("", tuple(files))
    if name not in _INLINE and command.program != HOLE:
        return InlineScript(
            "", (ShellWord(command.path),) if re.search("[/.]", command.path) else ()
        )
    flags = _INLINE.get(name, ("-c", "-e"))
    verb = name in ("deno", "bun") and command.arguments[:1] == (ShellWord("run"),)
    given = options(command.arguments[verb:], (*flags, *_OTHER_VALUES), first_only=True)
    if inline := given.values(*flags):
        text = "\n".join(word.text for word in inline)
        whole = [word for word in inline if not word.text.strip(HOLE)]
        return InlineScript(text, (*whole, *inputs, *inline) if evaluates(text) else tuple(whole))
    operands = given.operands
    if given.has("-m", "--version") or (operands and operands[0].text not in STANDARD_INPUT):
        return InlineScript("", () if given.has("-m") or not name else tuple(operands[:1]))
    if not name and not command.stdin:  # `$PAGER` may be an interpreter, but then so may any
        return InlineScript("", tuple(word._replace(literal=True) for word in inputs))
    text = "\n".join(word.text for word in command.stdin)
    return InlineScript(
        text, tuple(word for word in inputs if not command.stdin or word.text.strip() == HOLE)
    )


def evaluates(text: str) -> bool:
    return _EVALUATES.search(text) is not None


def effects(command: ShellCommand, script: InlineScript) -> Iterator[CommandEffect]:
    if not script.text:
        return
    if _RUNS_DECODED.search(script.text):
        yield "unreadable", command.name
    yield from (("reads", located(command, path)) for path in _OPENS.findall(script.text))
    yield from (
        ("writes", located(command, "".join(paths))) for paths in _WRITES.findall(script.text)
    )
    for path in (*_REMOVES.findall(script.text), *_SHELLS_OUT.findall(script.text)):
        yield from losses.removed(command, path)
