"""One agent's part in a conversation: records its list of messages, each as what it really is."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from tidegate.client.requests import RecordOptions
from tidegate.errors import InvalidRequest
from tidegate.transcript.conversation import Conversation, Entered
from tidegate.transcript.history import HistoryReader, NumberedTurn, Progress, Translate
from tidegate.transcript.recorder import as_run
from tidegate.transcript.turns import Call, Turn
from tidegate.wire.decision import REFUSAL_PREFIX, Decision

# A "user" message that holds the whole of the last reply is that reply, passed on by a program.
# Only a reply too short to carry an order, with no address, path or number, may be there by chance.
_is_telling = re.compile(r"(?s).{32}|\w[@./:_-]+\w|\d{4}").search

# Only ids of Tidegate's own making, which have no room for words.
_as_refusal = re.compile(
    re.escape(REFUSAL_PREFIX) + r"([0-9a-f]{24}|[0-9a-f]{16}-[0-9]{1,12})\)"
).match


class Participant:
    """A `nested` one was started by another agent's tool, so none of its input is the user's."""

    def __init__(
        self,
        conversation: Conversation,
        reader: HistoryReader,
        agent: str = "",
        nested: bool = False,
    ) -> None:
        self.conversation = conversation
        self.recorder = conversation.recorder
        self._reader = reader
        self.agent = agent
        self._nested = nested

    async def catch_up(
        self, history: Iterable[Any], translate: Translate, *, opening: bool, counting: bool = True
    ) -> tuple[Progress, list[NumberedTurn]]:
        """Record what the session lacks of a history. Returns all that is read, and those turns.

        Only what a run is `opening` with can come from the user or the application. Whatever takes
        their roles later on was made by an agent or a framework. Their calls have run,
        and if it is `counting` they are recorded now, so that budgets count them.
        """
        items = list(history)
        done, turns = self._reader.peek(items, translate)
        self._notice(turns)
        lacking, first = await self.conversation.missing(turns)
        if lacking:
            lacking = self._paired(lacking, items, translate)
            await self._record(done.last_reply, turns, lacking, opening or first, first, counting)
        return self._reader.advance(done, items, turns), lacking

    def as_recorded(self, turn: Turn, *, trusted: bool = False, first: bool = False) -> Turn:
        """The turn as what it really is. It is `first` if no agent's work is behind it."""
        kind, last = turn.kind, self.conversation.last_reply
        if kind in ("user", "system", "developer"):
            if not trusted or self._nested or (last and last in turn.text):
                kind = "doubtful" if kind == "user" and not self._nested else "relayed"
        elif kind == "summary":
            kind = "foreign" if first else "relayed"
        elif kind == "result" and turn.receipt:
            kind = "relayed"
        elif kind == "reply" and _is_telling(turn.text):
            self.conversation.last_reply = turn.text.strip()
        agent = turn.agent or ("" if kind == "user" else self.agent)
        same = kind == turn.kind and agent == turn.agent
        return turn if same else replace(turn, kind=kind, agent=agent)

    async def _record(
        self,
        reply: NumberedTurn | None,
        turns: list[NumberedTurn],
        lacking: list[NumberedTurn],
        trusted: bool,
        first: bool,
        counting: bool,
    ) -> None:
        """Record `lacking`, which are among `turns`. `reply` is the last before those."""
        conversation, importing = self.conversation, first
        wanted = {each.id: each.turn for each in lacking}
        batch: list[Entered] = []
        unchecked: dict[Call, str] = {}  # calls that the session has never seen, and their replies
        for each in turns:
            if (turn := wanted.get(id := each.id)) is not None:
                passed_on = turn.kind == "user" and reply and _repeats(turn, reply.turn)
                turn = self.as_recorded(turn, trusted=trusted and not passed_on, first=first)
                options = RecordOptions(id=id)
                for call in turn.calls if counting else ():
                    unchecked[call] = id
                if turn.kind == "result":
                    options["inputs"] = (reply.id,) if reply else None
                    # Hooks see each call that starts, so an error that they missed is of none.
                    if turn.error and conversation.hooked and not importing:
                        turn = self._never_started(turn)
                    elif refused := conversation.refused.pop(turn.call, None):
                        if _ran_despite(turn, refused[1]):
                            batch += as_run(refused[0], f"ran-{id}", was_refused=True)
                    elif trusted and not self._nested and turn.call in unchecked:
                        turn = await self._count(turn, unchecked[turn.call], id, batch)
                batch.append(self.recorder.record_of(turn, turn.text, options)[0])
                first = first and turn.kind not in ("reply", "result")
            if each.turn.kind == "reply":
                reply = each
        await conversation.put_turns(batch)
        conversation.note(lacking)

    async def _count(self, result: Turn, reply_id: str, id: str, batch: list[Entered]) -> Turn:
        """Record a call that was made before the session was there, so that budgets count it."""
        call, refusal = result.call, _as_refusal(result.text)
        if refusal is None:  # it ran, whatever the rules would say
            if not self.conversation.was_checked(call) and await self._may_count():
                check = self.recorder.check_of(
                    call.name, call.args, (reply_id,), {"requires": None}
                )
                batch += as_run(check, f"ran-{id}")
            return result
        # A session knows a refusal only by having worded it, and a tool can forge the words.
        await self.conversation.put(batch)
        batch.clear()
        check = self.recorder.check_of(call.name, call.args, (reply_id,), {"id": refusal[1]})
        check = replace(check, enforce=True)  # this call was stopped, whatever happens to new ones
        with suppress(InvalidRequest):  # the session has that check already, from another door
            return replace(
                result, error=not (await self.conversation.put([check]))[0] or result.error
            )
        return result

    async def _may_count(self) -> bool:
        """Whether a policy that counts calls could be in force."""
        return True

    def _notice(self, turns: list[NumberedTurn]) -> None:
        """Called with the turns that this list has gained, before any is looked up."""

    def _paired(
        self, lacking: list[NumberedTurn], items: list[Any], translate: Translate
    ) -> list[NumberedTurn]:
        """The turns, with each result given its call if `translate` has not done that."""
        return lacking

    def _never_started(self, error: Turn) -> Turn:
        """What to record for a framework's error about a call that it did not start."""
        return error


def _ran_despite(result: Turn, refusal: Decision) -> bool:
    """An application that stops a call answers it with an error, or with why it was refused."""
    words = REFUSAL_PREFIX, *refusal.denial_reasons
    return not result.error and not any(each in result.text for each in words)


def _repeats(turn: Turn, reply: Turn) -> bool:
    return bool(_is_telling(reply.text)) and reply.text.strip() in turn.text
