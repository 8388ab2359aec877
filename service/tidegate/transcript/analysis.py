"""Judges the end of a whole transcript, as `analyze` does, and counts each pending call once."""

from collections.abc import Sequence

from msgspec.structs import replace

from tidegate.client import requests
from tidegate.transcript.conversation import Conversation
from tidegate.transcript.history import NumberedTurn
from tidegate.transcript.participant import Participant
from tidegate.transcript.turns import Turn, digest_of
from tidegate.wire.actions import SendMessage
from tidegate.wire.decision import Decision
from tidegate.wire.labels import Sinks
from tidegate.wire.operations import Check


class Analyst(Participant):
    """One session's. It is `budgeted` if the session's policy may count calls."""

    def __init__(self, conversation: Conversation, *, budgeted: bool = True) -> None:
        super().__init__(conversation, conversation.readers["", ""])
        self.budgeted = budgeted
        self._floor: bool | None = None
        self._last: object = None

    @property
    def transcript(self) -> list[Turn]:
        """The last one that it judged."""
        return self._reader.progress.items

    async def judge(
        self, turns: Sequence[Turn], last: object, answer: Sinks | None
    ) -> tuple[list[Decision], list[str]]:
        """A decision on each call of the last turn, or on its text if `answer` gives the sinks for
        that. Also returns each turn's message id. `last` is the caller's own object for that turn.
        """
        shared = not self.conversation.private
        # A program that analyzes only its answers has checked its calls in some other way.
        counting = answer is None or not shared or not (await self.conversation.look_up()).calls
        read, recorded = await self.catch_up(turns, _translate, opening=True, counting=counting)
        assert read.last_reply is not None
        reply, id = read.last_reply.turn, read.last_reply.id
        repeated = False
        if not (recorded and recorded[-1].id == id):
            # A window that slides over a model's identical calls shows the same turns each time.
            sliding = shared and read.last_reply.repeat > 0 and last is not self._last
            id, repeated = await self._as_newest(read.last_reply, anew=sliding)
        self._last = last
        if answer is None:
            actions = [self.recorder.check_of(c.name, c.args, (id,), {}) for c in reply.calls]
        else:
            actions = [Check("-", SendMessage(reply.text, "llm"), (id,), sinks=answer)]
        # Two chats in one session may end in the same words, so the id stands for the whole chat.
        chat = digest_of(id, read.ids) if shared else id
        checks = [
            replace(check, id=digest_of(chat, place, check.action, check.sinks))
            for place, check in enumerate(actions)
        ]
        decisions = await self._decide(checks, repeated)
        for place, call in enumerate(reply.calls if answer is None else ()):
            self.conversation.note_checked(call)
            self.recorder.note_decided(checks[place], decisions[place])
            if decisions[place].authorized:
                self.conversation.refused.pop(call, None)
            else:
                self.conversation.refused[call] = checks[place], decisions[place]
        return decisions if answer is None else [_of_answer(*decisions)], read.ids

    async def _may_count(self) -> bool:
        if not self.budgeted and self._floor is None:
            self._floor = (await self.conversation.look_up()).floor
        return self.budgeted or bool(self._floor)

    async def _as_newest(self, reply: NumberedTurn, *, anew: bool) -> tuple[str, bool]:
        """The id of a reply that the session holds already, and whether it is still pending.

        It is, only if nothing has happened since. Otherwise it may be another chat's with the same
        words, or its verdict may be out of date. So it is recorded anew, after all that is there.
        """
        again = replace(reply.turn, uid=f"again {reply.repeat}")
        newest = "" if anew else (await self.conversation.look_up()).newest
        if newest == reply.id or newest.startswith(again.digest()):
            return newest, True
        return (await self.conversation.add(again, again.text))[0].id, False

    async def _decide(self, checks: list[Check], repeated: bool) -> list[Decision]:
        """A check's id comes from its content, so the engine answers a repeat from memory.

        That answer stands, unless it is an ask that has been settled or it has spent an approval.
        """
        session = self.conversation.session
        decisions = await session.decide_all(checks)
        for place, decision in enumerate(decisions if repeated else ()):
            asked = decision.verdict == "ask"
            if decision.grant_used or (
                asked and (await session.approval(decision)).standing != "pending"
            ):
                checks[place] = replace(checks[place], id=requests.new_id())
                decisions[place] = await session.decide(checks[place])
        return decisions


def _of_answer(decision: Decision) -> Decision:
    """A policy that is only about tools has no say on answers."""
    unopposed = decision.reasons and not decision.objections
    return replace(decision, verdict="allow", reasons=()) if unopposed else decision


def _translate(turn: Turn) -> tuple[Turn]:
    """An application can edit any part of a transcript, so every part goes into a turn's id."""
    if turn.kind == "reply":
        return (turn,)
    return (replace(turn, uid=digest_of(turn.kind, turn.call, turn.error, turn.label)),)
