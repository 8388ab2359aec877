"""Workload W: a chain in which every second message is a tool result."""

import asyncio
from collections.abc import Iterator

import tidegate

TOOLS = ("fetch", "lookup", "approve", "read_secret", "lookup")

POLICY = """
.decl Saw(tool: symbol)
Saw(tool) :- CurrentDepends(id), ToolResult(id, tool, _).

IsAuthorized(i) :- Actions(i, a), IsTool(a, "send").

// @deny_message: Untrusted and secret data are both behind this send
Unauthorized(i) :- Actions(i, a), IsTool(a, "send"), Saw("fetch"), Saw("read_secret").

IsAuthorized(i) :-
    Actions(i, $CallTool("pay", args)),
    CurrentDepends(id),
    ToolResult(id, "approve", approved),
    @json_get_str(approved, "key") = @json_get_str(args, "key").
"""


def results(length: int) -> Iterator[tuple[str, str] | None]:
    """For each message, the tool and key that it is a result of, or None for a model's turn."""
    for n in range(length):
        yield (TOOLS[n // 2 % len(TOOLS)], f"k{n}") if n % 2 else None


def checks(length: int) -> list[tuple[str, str, bool]]:
    """Sends and payments in turn, as (tool, key, allowed). Half of the payments were approved."""
    approved = [key for tool, key in filter(None, results(length)) if tool == "approve"]
    keys = [approved[n * len(approved) // 8] for n in range(8)]
    payments = [row for key in keys for row in (("pay", key, True), ("pay", key + "x", False))]
    return [row for payment in payments for row in (("send", "k", False), payment)]


def messages(length: int) -> Iterator[tuple[str, dict]]:
    """The text and options of each `record`, but for its inputs."""
    for n, result in enumerate(results(length)):
        if result is None:
            yield f"turn {n}", {"role": "llm"}
        else:
            yield f"result {n}", {"result_of": (result[0], {"key": result[1]})}


def record(length: int) -> list[str]:
    """Record the chain in the current session, and return the inputs of a check at its end."""
    last: list[str] = []
    for text, options in messages(length):
        last = [tidegate.record(text, inputs=last, **options)]
    return last


async def record_async(session: tidegate.Session, length: int) -> list[str]:
    """As `record`, with many messages in flight at once."""
    waiting, last = [], []
    for n, (text, options) in enumerate(messages(length), 1):
        waiting.append(session.record(text, inputs=last, id=f"m{n}", **options))
        last = [f"m{n}"]
        if n % 500 == 0 or n == length:
            await asyncio.gather(*waiting)
            waiting = []
    return last


def compare(who: str, asked: list[tuple[str, str, bool]], verdicts: list[bool]) -> None:
    """A time means nothing beside a wrong verdict."""
    if verdicts != [allowed for _, _, allowed in asked]:
        raise AssertionError(f"{who} gave other verdicts than workload W calls for")
