"""A host's event, read into the one form that the hook answers."""

import json
import os
import re
from hashlib import sha256
from typing import Any

from msgspec import Struct

from tidegate.errors import InvalidRequest
from tidegate.hook.hosts import HOSTS, HookKind
from tidegate.text.json import scrub

TRANSCRIPT_TAIL_BYTES = 256 * 1024  # a refusal mostly ends its turn, so it is among the last lines

_BINARY = re.compile(r"[A-Za-z0-9+/]{4096,}={0,2}")  # an image or a document, in base64
# The model words a command's `description` anew each time, so no review would fit its retry.
_DESCRIBED = ("Bash", "PowerShell", "run_shell_command")


class HookEvent(Struct, frozen=True):
    """`key` is the same when an event comes again and, if `linked`, for a call and its result.

    `fresh` says that a conversation starts with nothing behind it. `prompts` says that the host
    would put an ask to a person. `refused` has the keys of calls that the host did not run.
    """

    name: str
    kind: HookKind
    session: str
    key: str
    cwd: str
    linked: bool = False
    agent: str = ""
    tool: str = ""
    args: str = "{}"
    text: str = ""
    failed: bool = False
    by_user: bool = True
    fresh: bool = False
    prompts: bool = False
    refused: tuple[str, ...] = ()
    transcript: str = ""


def read_event(host: str, body: bytes) -> HookEvent | None:
    """None if Tidegate has no business with it."""
    if host not in HOSTS:
        raise InvalidRequest(f"the host is one of {', '.join(HOSTS)}")
    try:
        # Not `parse_json`: a result must be recorded however odd it is.
        fields = json.loads(body.decode("utf-8-sig", "replace"))
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"the event is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise InvalidRequest("the event is not a JSON object")
    name = _text(fields, "hook_event_name", required=True)
    kind = HOSTS[host].events.get(name)
    if kind is None:
        for other, known in HOSTS.items():
            if known.events.get(name) == "call":
                raise InvalidRequest(f"{name} is not an event of {host}: name the host {other}")
        return None
    has_call, linked = kind not in ("start", "prompt"), bool(HOSTS[host].prompting)
    if kind == "call" and fields.get("tool_input") is None:
        raise InvalidRequest("the event has no `tool_input`")
    given = fields.get("tool_input", {})
    if fields.get("tool_name") in _DESCRIBED and isinstance(given, dict):
        given.pop("description", None)
    output = fields.get("prompt" if kind == "prompt" else "tool_response", fields.get("error", ""))
    failed = name == "PostToolUseFailure"
    if host == "gemini" and isinstance(output, dict) and "llmContent" in output:
        failed = bool(output.get("error"))
        output = [output["llmContent"], output["error"]] if failed else output["llmContent"]
    key = _key(_text(fields, "tool_use_id", required=True) if has_call and linked else body)
    return HookEvent(
        name,
        kind,
        session=f"{host}-{_text(fields, 'session_id', required=True)}",
        key=key,
        cwd=_text(fields, "cwd"),
        linked=linked,
        agent=_text(fields, "agent_id"),
        tool=_text(fields, "tool_name", required=has_call),
        args=_json(given if isinstance(given, dict) else {"input": given}),
        text=_BINARY.sub("[binary]", scrub(output) if isinstance(output, str) else _json(output)),
        failed=failed,
        by_user=fields.get("source") not in ("system", "poll_event"),
        fresh=kind == "start" and fields.get("source") in ("startup", "clear"),
        prompts=name == "PreToolUse" and fields.get("permission_mode") in HOSTS[host].prompting,
        refused=(key,) if kind == "refusal" else (),
        transcript=_text(fields, "transcript_path") if linked and kind == "prompt" else "",
    )


def refused_lately(transcript: str) -> tuple[str, ...]:
    """The keys of the calls that a person refused, at the end of a Claude Code transcript.

    No event tells of these. Only the host's own mark counts, since a call that was interrupted as
    it ran gets the same words. One that is overlooked here only goes on counting.
    """
    try:
        with open(transcript, "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - TRANSCRIPT_TAIL_BYTES))
            lines = file.read(TRANSCRIPT_TAIL_BYTES).splitlines()
    except (OSError, ValueError):
        return ()
    found: list[str] = []
    for line in (line for line in lines if b'"reject"' in line):
        try:
            entry = json.loads(line)
            (block,) = (each for each in entry["message"]["content"] if "tool_use_id" in each)
            rejected = entry["permissionDecision"]["decision"] == "reject"
            if rejected and not entry.get("toolDenialAfterRun"):
                found.append(_key(block["tool_use_id"]))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            continue  # the first line is cut, and the format is the host's to change
    return tuple(found)


def _text(fields: dict[str, Any], name: str, required: bool = False) -> str:
    value = fields.get(name)
    if isinstance(value, str) and value:
        return scrub(value)
    if required:
        raise InvalidRequest(f"the event has no `{name}`")
    return ""


def _json(value: object) -> str:
    """With no escapes, so that rules on hidden characters see them."""
    return scrub(json.dumps(value, ensure_ascii=False))


def _key(source: str | bytes) -> str:
    return sha256(source.encode() if isinstance(source, str) else source).hexdigest()[:24]
