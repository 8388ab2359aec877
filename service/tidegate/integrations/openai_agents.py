"""Tidegate as a runner for the OpenAI Agents SDK."""

import hashlib
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Unpack

from agents import Agent, Runner, RunResult, RunResultStreaming, RunState

from tidegate.integrations.gatekeeper import MAX_EMBEDDED_CONVERSATIONS, Gatekeeper, new_name
from tidegate.integrations.openai_hooks import Run, cover, current
from tidegate.integrations.openai_items import translate
from tidegate.integrations.rules import Options

Input = str | list[Any] | RunState[Any]


class TidegateRunner:
    """`Runner = TidegateRunner(policy=...)`. Its methods take what those of `Runner` take."""

    def __init__(self, **options: Unpack[Options]) -> None:
        self.gatekeeper = Gatekeeper(**options)
        # Conversations with no name, by their history so far. None where two have the same.
        self._unnamed: OrderedDict[bytes, str | None] = OrderedDict()

    async def run(self, starting_agent: Agent[Any], input: Input, **options: Any) -> RunResult:
        with self._checked(starting_agent, input, options) as name:
            result = await Runner.run(starting_agent, input, **options)
        self._remember(name, options, result)
        return result

    def run_sync(self, starting_agent: Agent[Any], input: Input, **options: Any) -> RunResult:
        with self._checked(starting_agent, input, options) as name:
            result = Runner.run_sync(starting_agent, input, **options)
        self._remember(name, options, result)
        return result

    def run_streamed(
        self, starting_agent: Agent[Any], input: Input, **options: Any
    ) -> RunResultStreaming:
        with self._checked(starting_agent, input, options) as name:
            result = Runner.run_streamed(starting_agent, input, **options)
        if result.run_loop_task is not None:
            result.run_loop_task.add_done_callback(lambda _: self._remember(name, options, result))
        return result

    @contextmanager
    def _checked(
        self, agent: Agent[Any], input: Input, options: Mapping[str, Any]
    ) -> Iterator[str]:
        name = _given_name(options) or self._recall(input, options)
        resumed = isinstance(input, RunState)
        cover(agent)
        if isinstance(input, RunState) and input._current_agent is not None:  # no public reference
            cover(input._current_agent)
        token = current.set(Run(self.gatekeeper, name, None if resumed else input, resumed))
        try:
            yield name
        finally:
            current.reset(token)

    def _recall(self, input: Input, options: Mapping[str, Any]) -> str:
        history = _fingerprint(input) if isinstance(input, list) else None
        if history and (name := self._unnamed.get(history)):
            return name
        if history or isinstance(input, RunState) or options.get("previous_response_id"):
            self.gatekeeper.unnamed("session=, conversation_id= or RunConfig(group_id=...)")
        return new_name()

    def _remember(
        self, name: str, options: Mapping[str, Any], result: RunResult | RunResultStreaming
    ) -> None:
        if _given_name(options) is None and (history := _fingerprint(result.to_input_list())):
            if self._unnamed.setdefault(history, name) != name:
                self._unnamed[history] = None
            if len(self._unnamed) > MAX_EMBEDDED_CONVERSATIONS:
                self._unnamed.popitem(last=False)


def _given_name(options: Mapping[str, Any]) -> str | None:
    config = options.get("run_config")
    group = config.get("group_id") if isinstance(config, dict) else config and config.group_id
    session = getattr(options.get("session"), "session_id", None)
    return options.get("conversation_id") or session or group or None


def _fingerprint(items: Sequence[Any]) -> bytes | None:
    """Of a history, with its ids, up to the last thing that an agent did in it, if any."""
    whole, found = hashlib.blake2b(digest_size=16), None
    for item in items:
        id = item.get("id") if isinstance(item, Mapping) else getattr(item, "id", None)
        for message in translate(item):
            whole.update(f"{message.digest()}{id!r}".encode())
            if message.kind not in ("user", "system", "developer"):
                found = whole.digest()
    return found
