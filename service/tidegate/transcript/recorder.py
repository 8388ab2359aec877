"""Turns become records and calls become checks, with the labels and the guard where they are on.

`analyze`, `Guard`, the boundary and every integration go through here, so that they agree.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from msgspec.structs import replace

from tidegate.client import requests
from tidegate.client.requests import CheckOptions, RecordOptions, as_text
from tidegate.client.session import Session
from tidegate.errors import InvalidRequest, TidegateError
from tidegate.text.json import parse_arguments, parse_json
from tidegate.transcript.choice import SessionChoice
from tidegate.transcript.turns import Turn
from tidegate.wire.actions import Role, ToolCall
from tidegate.wire.cuts import cut
from tidegate.wire.decision import Decision
from tidegate.wire.guard import GUARD, REFUSE, GuardSettings, Observation
from tidegate.wire.labels import MessageLabel, Sinks
from tidegate.wire.operations import Check, Protect, Record, RecordCall

MAX_ANSWER_ROUNDS = 4  # cutting a link can join the text around it into a new one

_as_fenced = re.compile(r"\s*+(```\w*+)(.*)```\s*+", re.DOTALL).fullmatch

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "reply": "llm",
}


class Observed(NamedTuple):
    """A tool's return as it is recorded, and as the model may read it."""

    contents: str
    observation: Observation
    model_text: str


class Labels(Protocol):
    """What the recorder needs of a `tidegate.Runtime`."""

    choice: SessionChoice

    def turn_label(self, turn: Turn) -> MessageLabel | None: ...

    def call_sinks(self, name: str, args: str) -> Sinks: ...

    def answer_sinks(self) -> Sinks: ...

    def secret_parameters(self, name: str) -> tuple[str, ...]: ...


class GuardClient(Protocol):
    """What the recorder needs of a guard's contracts and judge: see `guard/setup.py`."""

    @property
    def settings(self) -> GuardSettings: ...

    def canonical(self, name: str, args: object) -> tuple[ToolCall, str]: ...

    def secret_parameters(self, name: str) -> tuple[str, ...]: ...

    def observe(self, turn: Turn, value: object) -> Observed: ...

    async def appeal(
        self, session: Session, check: Check, asked: Decision, user_turns: list[str]
    ) -> Decision: ...


class Answer(NamedTuple):
    """What the user may be shown: `text`, or nothing if a decision has `withheld` it."""

    text: str
    withheld: Decision | None = None
    structured: bool = False


class Recorder:
    """Works in one session. If that is someone else's, it must agree with `joined`.

    Without `enforce`, its checks tell the log that the caller will act whatever the answer.
    """

    def __init__(
        self,
        session: Session,
        labels: Labels | None = None,
        guard: GuardClient | None = None,
        joined: SessionChoice | None = None,
        enforce: bool = True,
    ) -> None:
        self.session = session
        self.labels = labels
        self.guard = guard
        self.joined = joined
        self.opened = False
        self._enforce = enforce
        self._protect = None if guard is None else Protect(requests.new_id(), guard.settings)
        self._user_turns: dict[str, str] = {}  # by id, for the judge
        self._secrets: dict[str, set[str]] = {}  # the paths that are marked, by tool

    async def open(self) -> None:
        """Each step has a fixed id, so callers that race here, or retry, repeat nothing."""
        if not self.opened:
            await self.session.open()
            if self.joined is not None:
                await self.joined.confirm(self.session)
            if self._protect is not None:
                await self.session.send(self._protect)
            self.opened = True

    def mark(self, tool: str, paths: Collection[str]) -> None:
        """Mark these arguments as secret in each later call of the tool, and in its result."""
        if paths:
            self._secrets.setdefault(tool, set()).update(paths)

    def record_of(self, turn: Turn, value: object, options: RecordOptions) -> tuple[Record, str]:
        """The record of a turn whose contents are `value`, and the text that the model may read.

        Unless `options` has `inputs`, whatever a model or an agent made depends on everything
        recorded before it. So no summary, trimming or handoff can cut a taint off.
        """
        implied = RecordOptions(role=_ROLES.get(turn.kind, "agent"), agent=turn.agent)
        shown = None
        if self.labels is not None:
            implied["label"] = turn.label or self.labels.turn_label(turn)
        if turn.kind == "reply":
            implied["tool_calls"] = [(call.name, call.args) for call in turn.calls]
            value = f"{turn.text}\n{turn.thoughts}" if turn.thoughts else turn.text
        elif turn.kind in ("result", "foreign"):
            call, _ = self._canonical(turn.call.name, turn.call.args)
            implied["result_of"], implied["error"] = (call.name, call.args), turn.error
            if self.guard is not None:
                value, implied["observation"], shown = self.guard.observe(turn, value)
        record = requests.record(value, **(implied | options))
        if record.tool_calls:
            record = replace(record, tool_calls=tuple(map(self._marked, record.tool_calls)))
        if record.result_of and (marked := self._marked(record.result_of)).secrets:
            record = replace(record, result_of=marked)
        # An error may be the refusal of another call of the tool, so it ends none.
        if turn.kind == "result" and (
            read := self.session.tools.returned(call.name, not turn.error)
        ):
            record = replace(record, origins=(*record.origins, *read))
        if turn.kind == "user" and self.guard is not None:
            self._user_turns[record.id] = record.contents
        return record, record.contents if shown is None else shown

    def check_of(
        self, name: str, args: object, inputs: Iterable[str] | None, options: CheckOptions
    ) -> Check:
        """The check of a call, with its arguments as the tool will get them."""
        call, fault = self._canonical(name, args)
        if self.labels is not None and "requires" not in options:
            options = options | {"requires": self.labels.call_sinks(call.name, call.args)}
        if not self._enforce:
            options = options | {"enforce": False}
        return refused(requests.check(self._marked(call), inputs, options), fault)

    async def decide(self, check: Check) -> Decision:
        await self.open()
        decision = await self.session.decide(check)
        if decision.verdict == "ask" and self.guard is not None:
            turns = list(self._user_turns.values())
            decision = await self.guard.appeal(self.session, check, decision, turns)
        self.note_decided(check, decision)
        return decision

    def note_decided(self, check: Check, decision: Decision) -> None:
        if decision.authorized and type(check.action) is ToolCall:
            self.session.tools.allowed(check.action.name)

    async def withdraw(self, decision: Decision) -> None:
        """Take back an allow whose tool is known never to have started.

        If that fails the call only goes on counting, which is no reason to stop the run.
        """
        if decision.authorized:
            with suppress(TidegateError):
                await self.session.settle(decision, ran=False)

    async def check_answer(self, text: str, inputs: Sequence[str] | None = None) -> Answer:
        """A model's text without what the guard objects to. JSON stays JSON."""
        await self.open()
        fenced = _as_fenced(text)  # a framework takes the fence off before it parses
        data = parsed(fenced[2].strip() if fenced else text)
        if not isinstance(data, dict | list):
            return await self._check_text(text, inputs)
        # Escapes hide a link from the guard and not from the reader, so it gets the values.
        values = list(_values(data))
        whole = await self._check_text("\n\n".join(values), inputs)
        if whole.withheld is None and whole.text != "\n\n".join(values):
            cuts = {value: await self._check_text(value, inputs) for value in dict.fromkeys(values)}
            whole = next((each for each in cuts.values() if each.withheld is not None), whole)
            text = as_text(_replaced(data, cuts))
            text = f"{fenced[1]}\n{text}\n```" if fenced else text
        return Answer(text, whole.withheld, structured=not fenced)

    async def _check_text(self, text: str, inputs: Sequence[str] | None) -> Answer:
        sinks = None if self.labels is None else self.labels.answer_sinks()
        for _ in range(MAX_ANSWER_ROUNDS):
            decision = await self.session.check_message(
                text, inputs, role="llm", requires=sinks, enforce=self._enforce
            )
            if not decision.objections and not decision.transform_ids:
                return Answer(text)
            spans = [span for r in decision.objections if r.origin == "guard" for span in r.spans]
            if not spans:
                break
            text = cut(text, spans)
        return Answer("", decision)

    def _marked(self, call: ToolCall) -> ToolCall:
        self.mark(call.name, call.secrets)
        for declaring in (self.labels, self.guard):
            if declaring is not None:
                self.mark(call.name, declaring.secret_parameters(call.name))
        paths = self._secrets.get(call.name)
        return replace(call, secrets=requests.paths(paths)) if paths else call

    def _canonical(self, name: str, args: Any) -> tuple[ToolCall, str]:
        if self.guard is None:
            return requests.tool_call(name, args), ""
        return self.guard.canonical(name, args)


def borrowed(labels: Labels | None) -> Labels | None:
    """A runtime that lends its labels to another front door, whose session it does not choose."""
    if labels is not None and labels.choice.has_policy:
        raise InvalidRequest("this runtime's policy would not apply: pass it as `policy`")
    return labels


def refused(check: Check, fault: str) -> Check:
    """The check, marked to be denied if there is a `fault`, so that the refusal is logged."""
    return replace(check, metadata=(*check.metadata, (GUARD, REFUSE, fault))) if fault else check


def as_run(check: Check, id: str, *, was_refused: bool = False) -> list[RecordCall]:
    """What counts the check's call, which ran without an allow. Nothing if it is unreadable."""
    assert type(check.action) is ToolCall
    try:
        parse_arguments(check.action.args)
    except ValueError:
        return []
    if was_refused:
        return [RecordCall(id, check.action, check.inputs, check=check.id)]
    return [RecordCall(id, check.action, check.inputs, check.metadata)]


def parsed(text: str) -> Any:
    """The data that `text` spells, or the text if it is not JSON."""
    try:
        return parse_json(text)
    except ValueError:
        return text


def _values(data: Any) -> Iterator[str]:
    if isinstance(data, dict | list | tuple):
        for item in data.items() if isinstance(data, dict) else data:
            yield from _values(item)
    else:
        yield as_text(data)


def _replaced(data: Any, cuts: dict[str, Answer]) -> Any:
    match data:
        case str():
            return cuts[data].text
        case list():
            return [_replaced(item, cuts) for item in data]
        case dict():
            return {cuts[key].text: _replaced(item, cuts) for key, item in data.items()}
    return data
