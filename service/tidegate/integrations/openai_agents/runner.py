"""Tidegate as a runner for the OpenAI Agents SDK."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from agents import (
    Agent,
    RunConfig,
    Runner,
    RunResult,
    RunResultStreaming,
    RunState,
    get_current_trace,
)

from tidegate.integrations.core.gatekeeper import (
    MAX_EMBEDDED_CONVERSATIONS,
    Gatekeeper,
    is_generated,
    new_name,
)
from tidegate.integrations.core.settings import Options
from tidegate.integrations.openai_agents.hooks import cover
from tidegate.integrations.openai_agents.items import translate
from tidegate.integrations.openai_agents.state import CheckedRun, current
from tidegate.integrations.openai_agents.stream import checked_events

Input = str | list[Any] | RunState[Any]


class TidegateRunner:
    """`Runner = TidegateRunner(policy=...)`. Its methods take what those of `Runner` take."""

    def __init__(self, **options: Unpack[Options]) -> None:
        self.gatekeeper = Gatekeeper(**options)
        # Conversations by their history or last response's id. None where two have the same.
        self._unnamed: OrderedDict[bytes, str | None] = OrderedDict()
        # By identity: a program passes the very object on, and a stranger can only match its text.
        self._outputs: OrderedDict[int, tuple[str, str]] = OrderedDict()

    async def run(self, starting_agent: Agent[Any], input: Input, **options: Any) -> RunResult:
        with self._checked(starting_agent, input, options) as run:
            result = await Runner.run(starting_agent, input, **options)
        self._remember(run.name, result)
        return result

    def run_sync(self, starting_agent: Agent[Any], input: Input, **options: Any) -> RunResult:
        with self._checked(starting_agent, input, options) as run:
            result = Runner.run_sync(starting_agent, input, **options)
        self._remember(run.name, result)
        return result

    def run_streamed(
        self, starting_agent: Agent[Any], input: Input, **options: Any
    ) -> RunResultStreaming:
        with self._checked(starting_agent, input, options) as run:
            result = Runner.run_streamed(starting_agent, input, **options)
        if result.run_loop_task is not None:
            result.run_loop_task.add_done_callback(lambda _: self._remember(run.name, result))
        if (
            self.gatekeeper.settings.holds_text
        ):  # the SDK has no hook between a model and its stream
            result.stream_events = partial(checked_events, result.stream_events, run.answers)  # type: ignore[method-assign]
        return result

    @contextmanager
    def _checked(
        self, agent: Agent[Any], input: Input, options: dict[str, Any]
    ) -> Iterator[CheckedRun]:
        config = options.get("run_config")
        config = RunConfig(**config) if isinstance(config, dict) else config
        name = _given_name(options, config) or self._recall(input, options)
        resumed = isinstance(input, RunState)
        cover(agent)
        if isinstance(input, RunState) and input._current_agent is not None:  # no public reference
            cover(input._current_agent)
        run = CheckedRun(self.gatekeeper, name, config, opening=not resumed, resumed=resumed)
        chained = ("conversation_id", "previous_response_id", "auto_previous_response_id")
        run.provider_history = resumed or any(map(options.get, chained))
        if config is not None and config.session_input_callback is not None:
            merge = partial(_merged, run, config.session_input_callback)
            options["run_config"] = replace(config, session_input_callback=merge)
        token = current.set(run)
        try:
            yield run
        finally:
            current.reset(token)

    def _recall(self, input: Input, options: Mapping[str, Any]) -> str:
        if previous := options.get("previous_response_id"):
            history: bytes | None = previous.encode()
        elif isinstance(input, str):
            history = None
            if id(input) in self._outputs:
                return self._outputs[id(input)][0]
        elif isinstance(input, RunState):
            history = _fingerprint([item.raw_item for item in input.get_interruptions()])
        else:
            history = _fingerprint(input)
        if history and (name := self._unnamed.get(history)):
            return name
        if history or isinstance(input, RunState):
            self.gatekeeper.unnamed("session=, conversation_id= or RunConfig(group_id=...)")
        return new_name()

    def _remember(self, name: str, result: RunResult | RunResultStreaming) -> None:
        output = result.final_output
        if isinstance(output, str) and len(output) > 1:  # Python shares the shortest strings
            self._outputs[id(output)] = (name, output)
        known_by = [(result.last_response_id or "").encode() or None]
        if is_generated(name):
            waiting: list[Any] = [item.raw_item for item in result.interruptions]
            known_by += _fingerprint(result.to_input_list()), _fingerprint(waiting)
        for history in filter(None, known_by):
            if self._unnamed.setdefault(history, name) != name:
                self._unnamed[history] = None
        for table in (self._unnamed, self._outputs):
            while len(table) > MAX_EMBEDDED_CONVERSATIONS:
                table.popitem(last=False)


def _merged(run: CheckedRun, merge: Callable[..., Any], history: list[Any], new: list[Any]) -> Any:
    """The application's callback may add text, so keep the input as it was before that."""
    run.given = deepcopy([*history, *new])
    return merge(history, new)


def _given_name(options: Mapping[str, Any], config: RunConfig | None) -> str | None:
    group = config.group_id if config else None
    session = getattr(options.get("session"), "session_id", None)
    traced = getattr(get_current_trace(), "group_id", None)  # none while tracing is off
    return options.get("conversation_id") or session or group or traced or None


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
