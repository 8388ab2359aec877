"""What each coding agent calls its events, where it keeps its hooks, and how it is answered."""

from typing import Any, Literal, NamedTuple

HookKind = Literal["start", "prompt", "call", "result", "refusal"]
HookReply = dict[str, Any]  # an empty one says nothing, so the host's own prompts stay

NO_SERVICE = (
    "no service is configured, and without one the hook would forget each event. Start one with "
    "`tidegate up`, then give its agent's profile in --profile or TIDEGATE_PROFILE"
)


class HookHost(NamedTuple):
    """`prompting` are the permission modes in which a hook's ask is sure to reach a person."""

    title: str
    settings: str
    events: dict[str, HookKind]
    ticks_per_second: int = 1  # the unit of a hook's `timeout`
    prompting: tuple[str, ...] = ()


HOSTS = {
    "claude": HookHost(
        "Claude Code",
        ".claude/settings.local.json",
        {
            "SessionStart": "start",
            "UserPromptSubmit": "prompt",
            "PreToolUse": "call",
            "PreSkillShellCommand": "call",
            "PostToolUse": "result",
            "PostToolUseFailure": "result",
            "PermissionDenied": "refusal",
        },
        prompting=("default", "acceptEdits"),
    ),
    # It takes an ask for a hook's failure, and runs the call.
    "codex": HookHost(
        "Codex CLI",
        ".codex/hooks.json",
        {
            "SessionStart": "start",
            "UserPromptSubmit": "prompt",
            "PreToolUse": "call",
            "PostToolUse": "result",
        },
    ),
    # Its reference has no ask, and its events do not say whether anyone is there.
    "gemini": HookHost(
        "Gemini CLI",
        ".gemini/settings.json",
        {
            "SessionStart": "start",
            "BeforeAgent": "prompt",
            "BeforeTool": "call",
            "AfterTool": "result",
        },
        ticks_per_second=1000,
    ),
}


def permission(event: str, verdict: Literal["ask", "deny"], reason: str) -> HookReply:
    said = {"permissionDecision": verdict, "permissionDecisionReason": reason}
    return {"hookSpecificOutput": {"hookEventName": event, **said}}


def blocked(event: str, reason: str) -> HookReply:
    """Stop whatever the event is about. Nothing can stop a start, so there the user is told."""
    if event in ("PreToolUse", "PreSkillShellCommand"):
        return permission(event, "deny", reason)
    if event == "SessionStart":
        return {"systemMessage": reason}
    return {"decision": "block", "reason": reason}
