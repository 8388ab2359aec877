"""One agent's place in a conversation: all that an adapter's hooks call."""

import asyncio
import inspect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, Token
from typing import Any, NamedTuple

from msgspec.structs import replace

from tidegate.client.requests import new_id
from tidegate.client.secrecy import secret_parameters
from tidegate.client.values import plain_arguments
from tidegate.errors import Denied
from tidegate.guard import WITHHELD
from tidegate.integrations.core import outside
from tidegate.integrations.core.provider_settings import unknown_settings
from tidegate.integrations.core.settings import Settings, log
from tidegate.integrations.core.values import text_of
from tidegate.text.sanitizer import sanitize_value
from tidegate.transcript.conversation import Conversation
from tidegate.transcript.history import HistoryReader, NumberedTurn, Translate, same, with_calls
from tidegate.transcript.participant import Participant
from tidegate.transcript.recorder import as_run, parsed
from tidegate.transcript.turns import UNKNOWN_CALL, Call, Turn, TurnKind
from tidegate.wire.decision import Decision, split_decision_id
from tidegate.wire.operations import Check

UNSEEN = "This tool is not checked, and what it returned is not shown to Tidegate."


class RunningTool(NamedTuple):
    """The conversation whose tool is running. An agent that the tool starts belongs to it."""

    settings: Settings
    conversation: Conversation
    readers: dict[tuple[str, str], HistoryReader]


caller: ContextVar[RunningTool | None] = ContextVar("tidegate.caller", default=None)


class AgentHooks(Participant):
    """Records as things happen, and applies the integration's options to each decision."""

    def __init__(
        self,
        settings: Settings,
        conversation: Conversation,
        reader: HistoryReader,
        agent: str,
        nested: bool,
    ) -> None:
        super().__init__(conversation, reader, agent, nested)
        self.settings = settings
        # A result may travel with the next check, as long as no other process can act on it unseen.
        # One that resumes the run finds it in the history, and records what the session lacks.
        self.holds_results = True
        self._sanitizes = settings.sanitizes
        self._reply = ""  # the id of the model's latest reply
        self._calls: Sequence[Call] = ()  # and the calls that it made

    async def read(
        self, history: Sequence[Any], translate: Translate, *, opening: bool = False
    ) -> None:
        """Record what is new in a framework's history: see `Participant.catch_up`."""
        read = self._reader.progress
        # Several hooks read the history between two additions to it.
        if not same(read.items, history):
            read, _ = await self.catch_up(history, translate, opening=opening)
        if read.last_reply is not None:
            self._reply = self.conversation.latest(read.last_reply.digest)
            self._calls = read.last_reply.turn.calls

    async def is_new(self) -> bool:
        """Whether the session holds no message yet."""
        return not (self._reader.progress.items or (await self.conversation.look_up()).held)

    async def instruct(self, text: str | None, kind: TurnKind = "system") -> None:
        """Record a system prompt that is no part of the history, unless it is recorded already."""
        if text:
            await self.mention(Turn(kind, text, "instructions", agent=self.agent))

    async def mention(self, *turns: Turn) -> None:
        """Record what the model is shown again and again, the first time only."""
        lacking, _ = await self.conversation.missing(NumberedTurn(t, t.digest()) for t in turns)
        if lacking:
            made = (
                self.recorder.record_of(self._labelled(each.turn), each.turn.text, {"id": each.id})
                for each in lacking
            )
            await self.conversation.put([record for record, _ in made])
            self.conversation.note(lacking)

    async def show(self, turn: Turn) -> str:
        """Record outside text that is in a request, once. Returns it as the model may read it."""
        await self.mention(turn)
        return str(self.sanitized(turn.text))

    async def describe(self, tools: Iterable[outside.ServedTool]) -> None:
        """Record what MCP servers say of their tools."""
        await self.mention(*(tool.turn for tool in tools))

    def declare(self, tool: str, parameters: object) -> None:
        """Learn a tool's secrets from its types or schema, before a model's call is recorded."""
        if tool not in self.conversation.declared:
            self.recorder.mark(tool, secret_parameters(parameters))
            self.conversation.declared.add(tool)

    def call_of(self, tool: str, arguments: Any, id: str) -> Call:
        """A call with validated arguments: all that the tool gets, and any secrets marked."""
        marked: set[str] = set()
        call = Call(tool, text_of(plain_arguments(arguments, marked)), id)
        self.recorder.mark(tool, marked)
        return call

    async def configure(self, settings: Mapping[str, Any]) -> None:
        """Refuse a request's raw settings, as `offer` does, unless they are known as harmless."""
        why = "it goes straight to the model's provider, which may run tools or add text for it"
        await self.offer(unknown_settings(settings), why, what="tool or setting")

    async def offer(
        self, tools: Iterable[str], why: str, *, unseen: bool = True, what: str = "tool"
    ) -> None:
        """Refuse what bypasses the check, unless the application has accepted each by name.

        One whose results are `unseen` too counts as read from the moment that it is offered.
        """
        for name in tools:
            self.settings.refuse_unless_accepted(what, name, why)
            if unseen:
                await self.mention(Turn("result", UNSEEN, name, call=Call(name)))

    async def said(self, text: str) -> None:
        """Record the run's input, where it is known to be new."""
        await self.conversation.add(self.as_recorded(Turn("user", text), trusted=True), text)

    async def answer(self, text: str) -> str:
        """What the user may be shown of a model's text. A sub-agent speaks only to its caller.

        JSON stays JSON, and so raises `Denied` if it is withheld.
        """
        if self._nested or not self.settings.check_answers or not text.strip():
            return text
        shown, against, structured = await self.recorder.check_answer(text)
        if against is None and shown == text:
            return text
        enforce = self.settings.enforce
        why = "cut by the guard" if against is None else f"withheld: {against.verdict} {against.id}"
        log.warning("an answer %s %s", "was" if enforce else "would have been", why)
        if not enforce:
            return text
        if against is not None and structured:
            raise Denied(f"the structured answer was {why}: {'; '.join(against.denial_reasons)}")
        return shown if against is None else WITHHELD

    async def replied(self, turns: Sequence[Turn]) -> None:
        """Record what the model has just answered, with the results of its provider's tools."""
        self._calls = ()
        ends_run = not any(turn.calls for turn in turns)  # and so goes to the application
        for turn in turns:
            wait = ends_run or not (turn.kind == "reply" or self.holds_results)
            added = await self.conversation.add(self.as_recorded(turn), turn.text, wait=wait)
            self._reply = added[0].id
        self._calls = [call for turn in turns for call in turn.calls]

    def forget_reply(self) -> None:
        """Have the next call depend on all that is recorded, and not only on its reply."""
        self._calls = ()

    async def receipt(self, turn: Turn) -> None:
        """Record the framework's answer to a call that was only the model's structured output."""
        await self.conversation.add(replace(turn, kind="relayed"), turn.text, turn)

    async def check(self, call: Call, allowed: list[Decision] | None = None) -> str | None:
        """None if the call may run, and otherwise what the model is to read in its place.

        An allow is added to `allowed`, for a caller that may yet have to `withdraw` it.
        """
        check, decision = await self._decide(call)
        session, enforce = self.conversation.session, self.settings.enforce
        if enforce and decision.verdict == "ask" and self.settings.approval_timeout:
            approval = await session.wait_for_approval(decision, self.settings.approval_timeout)
            if approval.standing not in ("pending", "expired"):
                check, decision = await self._decide(call, split_decision_id(decision.id)[1])
        if not (decision or enforce):
            log.warning("%s would not have run: %s %s", call.name, decision.verdict, decision.id)
            if not decision.authorized:
                await self.conversation.put(as_run(check, new_id(), was_refused=True))
        if decision or not enforce:
            if allowed is not None:
                allowed.append(decision)
            return None
        await self.recorder.withdraw(decision)  # if it was allowed only with transforms
        refusal = self._result(call, decision.feedback, error=True)
        reply, wait = self._made_by(call), not self.holds_results
        await self.conversation.add(refusal, refusal.text, reply=reply, wait=wait)
        return decision.feedback

    async def withdraw(self, allowed: list[Decision]) -> None:
        """Take back the allows of calls that will never start."""
        while allowed:
            await self.recorder.withdraw(allowed.pop())

    async def result(
        self, call: Call, value: object, shown: str, *, error: bool = False, final: bool = False
    ) -> str | None:
        """Record what a tool returned. `shown` is its text as the history will have it.

        Returns the text for the model to read instead, if the guard changed anything.
        A `final` result goes to the user with no model between, and so is checked as an answer.
        """
        turn = self._result(call, shown, error=error)
        return await self._observe(turn, value, turn, final=final)

    async def attachment(
        self, call: Call, text: str, uid: str = "", *, error: bool = False
    ) -> str | None:
        """As `result`, for output that the framework hands to the model in the user's role."""
        turn = self._result(call, text, error=error)
        return await self._observe(turn, text, Turn("relayed", text, uid))

    def enter(self) -> Token[RunningTool | None]:
        """For the rest of this context, any agent that starts is this one's sub-agent."""
        return caller.set(RunningTool(self.settings, self.conversation, defaultdict(HistoryReader)))

    @contextmanager
    def running(self) -> Iterator[None]:
        token = self.enter()
        try:
            yield
        finally:
            caller.reset(token)

    def sanitized(self, data: Any) -> Any:
        """JSON data as the model may read it. Nothing is recorded."""
        return sanitize_value(data, []) if self._sanitizes else data

    def as_recorded(self, turn: Turn, *, trusted: bool = False, first: bool = False) -> Turn:
        turn = super().as_recorded(turn, trusted=trusted, first=first)
        if turn.kind == "doubtful":  # such as a memory that a hook wrote into the history
            self._clean(turn.text)
        return self._labelled(turn) if turn.kind == "foreign" else turn

    def _labelled(self, turn: Turn) -> Turn:
        if turn.kind != "foreign" or turn.call is UNKNOWN_CALL or self.settings.labels is None:
            return turn
        return replace(turn, label=outside.label_of(turn, self.settings.labels))

    def _notice(self, turns: list[NumberedTurn]) -> None:
        """The history holds text that no hook saw, such as an exception's, as it came."""
        for each in turns if self._sanitizes else ():
            if each.turn.kind in ("result", "foreign") and not self.conversation.knows(each):
                self._clean(each.turn.text)

    def _clean(self, text: str) -> None:
        """Have each later request hold this text as the model may read it."""
        if self._sanitizes and (clean := self.sanitized(data := parsed(text))) != data:
            self.conversation.cleaned[text] = text_of(clean)

    def _paired(
        self, lacking: list[NumberedTurn], items: list[Any], translate: Translate
    ) -> list[NumberedTurn]:
        """Only a result that no hook saw needs this pass over the history."""
        unseen = any(each.turn.kind == "result" for each in lacking)
        return with_calls(lacking, items, translate) if unseen else lacking

    def _never_started(self, error: Turn) -> Turn:
        """Labels let no unregistered tool run, so its error holds only the framework's words."""
        labels, call = self.settings.labels, error.call
        if labels is None or call is UNKNOWN_CALL or call.name in self.settings.unchecked:
            return error
        invented = self.settings.enforce and labels.turn_label(error) is None
        return replace(error, kind="relayed") if invented else error

    async def _observe(
        self, turn: Turn, value: object, seen_as: Turn, *, final: bool = False
    ) -> str | None:
        value = text_of(value) if self.settings.guard is None else value
        reply, wait = self._made_by(turn.call), final or not self.holds_results
        record, shown = await self.conversation.add(turn, value, seen_as, reply, wait=wait)
        clean = None if shown == record.contents else shown
        if final and (answer := await self.answer(clean or turn.text)) != turn.text:
            clean = answer
        if clean is None or not self.settings.enforce:
            return None
        # The history will hold this text, and must not be taken for a second result.
        relayed = Turn("relayed", clean, agent=self.agent)
        await self.conversation.add(relayed, clean, replace(seen_as, text=clean), wait=wait)
        return clean

    def _made_by(self, call: Call) -> str:
        """The id of the reply that made a call, if it is known."""
        made = any(each.id == call.id and each.name == call.name for each in self._calls)
        return self._reply if made else ""

    async def _decide(self, call: Call, asked: str | None = None) -> tuple[Check, Decision]:
        # A call depends on the reply that made it, and not on the results of calls beside it.
        inputs = [reply] if (reply := self._made_by(call)) else None
        check = self.recorder.check_of(call.name, call.args, inputs, {})
        decision = await self.recorder.decide(replace(check, asked=asked) if asked else check)
        self.conversation.note_checked(call)
        if self.settings.on_decision is not None:
            try:
                outcome = self.settings.on_decision(call, decision)
                if inspect.isawaitable(outcome):
                    await outcome
            except (Exception, asyncio.CancelledError):  # either stops the call
                await self.recorder.withdraw(decision)
                raise
        return check, decision

    def _result(self, call: Call, text: str, *, error: bool = False) -> Turn:
        return Turn("result", text, call=call, error=error, agent=self.agent)
