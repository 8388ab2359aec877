"""Adding the hook to a project's settings and taking it out, with all else left as it is."""

import copy
import json
import os
import re
import shlex
import sys
import tempfile
from pathlib import Path
from typing import Any

from tidegate.errors import InvalidRequest
from tidegate.hook.hosts import HOSTS
from tidegate.text.json import parse_json

HOST_TIMEOUT_SECONDS = 30  # a host lets the call run after this, so the hook gives up before

_MARK = " -m tidegate hook --host "
# Only the exit code 2 blocks. A missing Python gives 127, and a failed import 1.
_OR_BLOCK = (
    " || { echo 'Tidegate gave no answer. If it was moved or removed, run `tidegate hook install`"
    " again, or take its hook out of the settings.' >&2; exit 2; }"
)


def install(host: str, project: Path, options: list[str]) -> bool:
    """Whether the file changed. `options` are the command's, and hold paths but no credential."""
    # -P, or a json.py that the agent wrote would be imported. Gemini CLI rewrites a `$NAME`
    # wherever it stands, so none is left whole.
    words = (sys.executable, "--project", str(project), *options)
    python, *rest = (shlex.quote(word).replace("$", "$''") for word in words)
    handler = {
        "type": "command",
        "command": f"{python} -P{_MARK}{host} {' '.join(rest)}{_OR_BLOCK}",
        "timeout": HOST_TIMEOUT_SECONDS * HOSTS[host].ticks_per_second,
    }
    return _edit(host, project, handler | ({"onFailure": "block"} if host == "claude" else {}))


def uninstall(host: str, project: Path) -> bool:
    """Whether the file changed."""
    path = project / HOSTS[host].settings
    return path.is_file() and _MARK.encode() in path.read_bytes() and _edit(host, project, None)


def _edit(host: str, project: Path, handler: dict[str, Any] | None) -> bool:
    path = Path(os.path.realpath(project / HOSTS[host].settings))  # a link stays a link
    text, before = _read(path)
    if handler and before.get("disableAllHooks") is True:
        raise InvalidRequest(f"{path} sets disableAllHooks, so the hook would never run")
    settings = copy.deepcopy(before)
    hooks = settings.setdefault("hooks", {})
    for event in HOSTS[host].events:
        groups = hooks.setdefault(event, [])
        if {"hooks": [handler]} in groups:
            continue  # where it stands, since Codex trusts a hook by its place
        for group in list(groups):
            others = [each for each in group.get("hooks", ()) if not _is_ours(each)]
            if others != group.get("hooks", []):
                group["hooks"] = others
                if not others:
                    groups.remove(group)
        if handler:
            groups.append({"hooks": [handler]})
        elif not groups:
            del hooks[event]
    if not hooks:
        del settings["hooks"]
    if settings != before:
        _write(path, settings, like=text)
    return settings != before


def _is_ours(handler: dict[str, Any]) -> bool:
    return _MARK in str(handler.get("command"))


def _read(path: Path) -> tuple[str, dict[str, Any]]:
    try:
        text = path.read_bytes().decode("utf-8-sig") if path.exists() else ""
        settings = parse_json(text) if text.strip() else {}
    except UnicodeDecodeError:
        raise InvalidRequest(f"{path} is not UTF-8; save it as UTF-8") from None
    except ValueError as error:
        commented = re.search(r"(?m)(^|\s)/[/*]", text)
        hint = ". It has comments, which would be lost: take them out first" if commented else ""
        raise InvalidRequest(f"{path} is not valid JSON: {error}{hint}") from None
    if not isinstance(settings, dict) or not isinstance(settings.get("hooks", {}), dict):
        raise InvalidRequest(f"{path} must hold a JSON object, and its `hooks` must be one too")
    for event, groups in settings.get("hooks", {}).items():
        if any(event in host.events for host in HOSTS.values()) and not (
            _are_objects(groups) and all(_are_objects(group.get("hooks", [])) for group in groups)
        ):
            raise InvalidRequest(
                f'{path}: hooks.{event} must be a list of objects such as {{"hooks": [{{...}}]}}'
            )
    return text, settings


def _are_objects(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) for each in value)


def _write(path: Path, settings: dict[str, Any], like: str) -> None:
    """In one step, with the old file's mode, indentation and line ends."""
    indent = re.search(r"\n([ \t]+)", like)
    text = json.dumps(settings, indent=indent[1] if indent else 2, ensure_ascii=False) + "\n"
    data = (text.replace("\n", "\r\n") if "\r\n" in like else text).encode()
    path.parent.mkdir(exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    os.chmod(file.name, path.stat().st_mode if path.exists() else 0o644)
    os.replace(file.name, path)
