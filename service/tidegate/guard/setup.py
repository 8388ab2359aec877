"""A guard's options, and the client's share of its work. The verdicts come from the engine."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from tidegate.client import requests
from tidegate.client.session import Session
from tidegate.errors import InvalidRequest
from tidegate.guard.contracts import Lexicon, ToolSpec, load_contracts
from tidegate.guard.judge import Judge
from tidegate.guard.returns import observe
from tidegate.text.json import parse_arguments
from tidegate.transcript.recorder import Observed
from tidegate.transcript.turns import Turn, digest_of
from tidegate.wire.actions import ToolCall
from tidegate.wire.decision import Decision, split_decision_id
from tidegate.wire.guard import EFFECTS, GuardSettings
from tidegate.wire.operations import Check, Review

JUDGE_SECONDS = 60.0  # a judge's yes is used by the very next check

Contracts = Iterable[ToolSpec] | str | os.PathLike[str]


@dataclass(frozen=True)
class GuardSetup:
    """It holds no conversation's state, so one can serve any number of sessions."""

    tools: dict[str, ToolSpec] | None
    judge: Judge | None
    settings: GuardSettings

    @staticmethod
    def of(
        tools: Contracts | None = None,
        lexicon: Lexicon | None = None,
        judge: Judge | None = None,
        may: Iterable[str] = (),
        sanitize: bool = True,
    ) -> "GuardSetup":
        specs = None if tools is None else _by_name(tools)
        wanted = [may] if isinstance(may, str) else sorted(may)
        settings = GuardSettings(
            None if specs is None else tuple(spec.contract for spec in specs.values()),
            (lexicon or Lexicon()).additions,
            requests.validated(wanted, tuple[str, ...], "may"),
            bool(sanitize),
        )
        for name in settings.may if specs is not None else ():
            if name not in EFFECTS and name not in (specs or ()):
                raise InvalidRequest(
                    f"`may` has {name!r}, which is neither one of the tools nor an effect: "
                    f"{', '.join(EFFECTS)}"
                )
        return GuardSetup(specs, judge, settings)

    def canonical(self, name: str, args: Any) -> tuple[ToolCall, str]:
        """The call as the tool will get it, and why it cannot be made, if it cannot."""
        call = requests.tool_call(name, args)
        if self.tools is None:
            return call, ""
        if name not in self.tools:
            return call, "This tool has no contract"
        if (model := self.tools[name].arguments) is None:
            return call, ""
        try:
            valid = requests.tool_call(name, model.arguments(parse_arguments(call.args)))
            return replace(call, args=valid.args), ""
        except ValueError as error:
            return call, f"The arguments are not valid: {requests.as_text(str(error))}"

    def secret_parameters(self, name: str) -> tuple[str, ...]:
        model = self.tools[name].arguments if self.tools and name in self.tools else None
        return model.secrets if model else ()

    def observe(self, turn: Turn, value: object) -> Observed:
        """Only the return of a call that succeeded is held to its tool's contract."""
        returned = turn.kind == "result" and not turn.error
        spec = self.tools.get(turn.call.name) if self.tools and returned else None
        seen = observe(value, spec, self.settings.sanitize)
        if turn.kind == "result":
            return seen
        return seen._replace(observation=replace(seen.observation, text=True, fields=()))

    async def appeal(
        self, session: Session, check: Check, asked: Decision, user_turns: list[str]
    ) -> Decision:
        """A judge's yes is an approval in the log, after which the engine decides again."""
        judge = self.judge
        if judge is None or not user_turns or not all(each.judgeable for each in asked.reasons):
            return asked
        assert isinstance(check.action, ToolCall)
        # The ids follow from the first check's, so a resumed run gets the same answer again. They
        # are not the ask's, which equal calls share.
        digest = digest_of(check.id)
        standing = (await session.approval(asked)).standing
        if standing == "pending":
            if not await judge.clears(user_turns, check.action, asked.reasons):
                return asked
            ask = split_decision_id(asked.id)[1]
            try:
                await session.send(
                    Review(f"judge-{digest}", ask, True, judge.model, JUDGE_SECONDS, True)
                )
            except InvalidRequest:
                if (await session.approval(asked)).standing == "pending":
                    raise
        elif standing == "expired":
            return asked
        again = replace(check, id=f"judged-{digest}")
        decision = await session.decide(again)
        if decision.verdict == "ask" and (await session.approval(asked)).standing == "used":
            return await self.appeal(session, again, decision, user_turns)  # an equal call took it
        return decision


def _by_name(tools: Contracts) -> dict[str, ToolSpec]:
    specs: dict[str, ToolSpec] = {}
    for spec in load_contracts(tools) if isinstance(tools, str | os.PathLike) else tools:
        if not isinstance(spec, ToolSpec):
            raise InvalidRequest(f"`tools` holds ToolSpecs, not a {type(spec).__name__}")
        if specs.setdefault(spec.name, spec) is not spec:
            raise InvalidRequest(f"two contracts are for the tool {spec.name!r}")
    return specs
