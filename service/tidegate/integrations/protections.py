"""Records and checks on one session, with the labels and through the guard where they are on."""

from tidegate.client.requests import CheckOptions, as_text
from tidegate.client.session import Session
from tidegate.guard import Guard
from tidegate.guard.models import plain
from tidegate.integrations.messages import Message
from tidegate.integrations.rules import Rules
from tidegate.integrations.values import text_of
from tidegate.labels.turns import Call
from tidegate.wire.decision import Decision
from tidegate.wire.labels import MessageLabel


class Protections:
    def __init__(self, session: Session, rules: Rules) -> None:
        self._session = session
        self._labels = rules.labels
        self._guard = None if rules.guard is None else Guard(**rules.guard, session=session)

    async def open(self) -> None:
        await (self._session.open() if self._guard is None else self._guard.open_async())

    async def record(self, id: str, message: Message, value: object) -> str | None:
        """Returns the text that the model is to read of a result, if the guard changed it."""
        session, text, agent = self._session, message.text, message.agent
        match message.kind:
            case "result" | "foreign":
                return await self._result(id, message, value)
            case "reply":
                calls = [(call.name, call.args) for call in message.calls]
                await session.record(text, role="llm", tool_calls=calls, agent=agent, id=id)
            case "user" if self._guard is not None:
                await self._guard.observe_user_async(text, label=self._label("user"), id=id)
            case "user":
                await session.record(text, role="user", label=self._label("user"), id=id)
            case "system" | "developer":
                label = self._label(message.kind)
                await session.record(text, role="system", label=label, agent=agent, id=id)
            case _:
                label = self._label("user") if message.kind == "doubtful" else None
                await session.record(text, role="agent", label=label, agent=agent, id=id)
        return None

    async def check(self, call: Call, inputs: list[str] | None) -> Decision:
        await self.open()
        options = CheckOptions()
        if self._labels is not None:
            options["requires"] = self._labels.call_sinks(call.name, call.args)
        if self._guard is None:
            return await self._session.check_tool_call(call.name, call.args, inputs, **options)
        return await self._guard.check_call_async(call.name, call.args, inputs=inputs, **options)

    async def _result(self, id: str, message: Message, value: object) -> str | None:
        name, args = message.call.name, message.call.args
        label = None if self._labels is None else self._labels.result_label(name, args)
        if self._guard is None:
            await self._session.record(
                text_of(value),
                result_of=(name, args),
                error=message.error,
                label=label,
                agent=message.agent,
                id=id,
            )
            return None
        clean = await self._guard.observe_tool_return_async(
            name, args, value, error=message.error, label=label, agent=message.agent, id=id
        )
        return None if value is None or clean == as_text(plain(value)[0]) else clean

    def _label(self, role: str) -> MessageLabel | None:
        return None if self._labels is None else self._labels.role_label(role)
