"""The guard as an application uses it."""

from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any, Self, TypedDict, Unpack, cast
from weakref import WeakSet

from tidegate.client import blocking, requests
from tidegate.client.answers import PendingDecision
from tidegate.client.blocking import sync_form
from tidegate.client.connection import PolicyLike, ProfileLike, SessionOptions
from tidegate.client.requests import CheckOptions, Labelled, RecordOptions, as_text
from tidegate.client.session import Session, entered_session
from tidegate.errors import InvalidRequest
from tidegate.guard.contracts import Lexicon
from tidegate.guard.judge import Judge
from tidegate.guard.setup import Contracts, GuardSetup
from tidegate.transcript.choice import SessionChoice
from tidegate.transcript.recorder import Labels, Recorder, borrowed
from tidegate.transcript.turns import Call, Turn, TurnKind
from tidegate.wire.decision import Decision
from tidegate.wire.labels import MessageLabel

WITHHELD = "The answer was withheld, because it could not be made safe to show."

_opened_by_guards: WeakSet[Session] = WeakSet()


class ObserveOptions(TypedDict, total=False):
    """Passed on to `Session.record`. With an `id`, observing the same thing again does nothing."""

    id: str
    inputs: Iterable[str] | None
    origins: Iterable[str]
    label: Labelled | MessageLabel | None
    agent: str
    entity: str
    metadata: Mapping[str, Any] | str | None


class Guard:
    """Guards one conversation. `tools` is a list of contracts, or the path of a file of them.

    It works in `session`, or else in the current session, which keep their own policies. With
    neither, `policy`, `profile` and `options` open one at its first use, and `with` ends that.
    """

    def __init__(
        self,
        task: str | None = None,
        tools: Contracts | None = None,
        *,
        lexicon: Lexicon | None = None,
        judge: Judge | None = None,
        policy: PolicyLike | None = None,
        may: Iterable[str] = (),
        sanitize: bool = True,
        labels: Labels | None = None,
        session: Session | None = None,
        profile: ProfileLike | None = None,
        **options: Unpack[SessionOptions],
    ) -> None:
        if session is not None and (policy is not None or profile is not None or options):
            raise InvalidRequest("a guard's `session` already has its policy, profile and options")
        self._setup = GuardSetup.of(tools, lexicon, judge, may, sanitize)
        self._choice = SessionChoice.of(policy, profile, **options)
        self._labels = borrowed(labels)
        self.tools = self._setup.tools
        self.task = "" if task is None else as_text(task)
        # A run that resumes a session by its id must not record the task again.
        digest = sha256(self.task.encode()).hexdigest()[:32]
        self.task_id = f"task-{digest}" if options.get("session_id") else requests.new_id()
        self._given = session
        self._recorder: Recorder | None = None
        self._started = self._ended = False
        if session or entered_session():
            self._bind()

    @property
    def session(self) -> Session:
        return self._bind().session

    async def ready(self) -> Recorder:
        """Its recorder, once the guard is on the session and the task is recorded."""
        recorder, current = self._bind(), entered_session()
        # Another guard's conversation is its own affair, but a session of the program's is not.
        elsewhere = current is not None and current.key != recorder.session.key
        if current and elsewhere and self._given is None and current not in _opened_by_guards:
            raise _elsewhere(current)
        if not self._started:
            await recorder.open()
            if self.task:
                task = recorder.record_of(Turn("user", ""), self.task, {"id": self.task_id})[0]
                await recorder.session.put([task])
            self._started = True
        return recorder

    async def open_async(self) -> Self:
        """Put the guard on its session and record the task. Every other method does this first."""
        await self.ready()
        return self

    async def close_async(self) -> None:
        """Send what it has observed, and end the session if the guard opened it."""
        if self._started and not self._owns_session:
            await self.session.leave()
        elif self._started and not self._ended:
            await self.session.end()
            self._ended = True

    async def flush_async(self) -> None:
        """Return once all that it has observed is in the session: see `Session.flush`."""
        await self.session.flush()

    def check_call_async(
        self,
        name: str,
        args: object = None,
        *,
        inputs: Iterable[str] | None = None,
        **options: Unpack[CheckOptions],
    ) -> PendingDecision[Decision]:
        """Ask whether a tool may run. With no `inputs`, the whole session counts."""
        check = self._bind().check_of(name, args, inputs, options)

        async def decide() -> Decision:
            return await (await self.ready()).decide(check)

        return PendingDecision(decide())

    async def observe_tool_return_async(
        self,
        name: str,
        args: object,
        value: object,
        *,
        error: bool = False,
        **options: Unpack[ObserveOptions],
    ) -> str:
        """Record what a call returned, and give the text that the model may read.

        Pass the value as the tool made it: a str is text, and adds no identities, unless the
        tool has a `response_model` that it fits.
        """
        error = error or isinstance(value, BaseException)
        return (await self._observe("result", value, options, name, args, error))[1]

    async def observe_text_async(
        self, text: object, *, source: str = "text", **options: Unpack[ObserveOptions]
    ) -> str:
        """Record retrieved context or memory, and give the text that the model may read."""
        return (await self._observe("foreign", text, options, source))[1]

    async def observe_user_async(self, text: str, **options: Unpack[ObserveOptions]) -> str:
        """Record a turn that the user wrote, which vouches as the task does. Returns its id."""
        return (await self._observe("user", text, options))[0]

    async def observe_refusal_async(
        self, name: str, decision: Decision, **options: Unpack[ObserveOptions]
    ) -> str:
        """Record that a call did not run, and give what the model reads in place of its result."""
        await self._observe("result", decision.feedback, options, name, error=True)
        return decision.feedback

    async def check_final_answer_async(
        self, text: str, *, inputs: Iterable[str] | None = None
    ) -> str:
        """The answer without unvouched links and removed text, or `WITHHELD`."""
        given = None if inputs is None else requests.ids(inputs)
        answer = await (await self.ready()).check_answer(as_text(text), given)
        return answer.text if answer.withheld is None else WITHHELD

    open = sync_form(open_async)
    close = sync_form(close_async)
    flush = sync_form(flush_async)
    check_call = sync_form(check_call_async)
    observe_tool_return = sync_form(observe_tool_return_async)
    observe_text = sync_form(observe_text_async)
    observe_user = sync_form(observe_user_async)
    observe_refusal = sync_form(observe_refusal_async)
    check_final_answer = sync_form(check_final_answer_async)

    async def __aenter__(self) -> Self:
        current = entered_session()
        if self._owns_session and current is not None and current.key != self.session.key:
            raise _elsewhere(current)  # entering its own would put the current one out of force
        await self.ready()
        if self._owns_session:
            await self.session.__aenter__()
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._owns_session:
            # An error on its way out keeps a session from minding that it has ended already.
            await self.session.__aexit__(InvalidRequest if self._ended else kind)
            self._ended = self._ended or self._choice.end_on_exit
        elif kind is None:
            await self.session.leave()

    def __enter__(self) -> Self:
        return blocking.run(self.__aenter__())

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        blocking.run(self.__aexit__(kind))

    @property
    def _owns_session(self) -> bool:
        return self._bind().joined is None

    def _bind(self) -> Recorder:
        """Settle which session it works in."""
        if self._recorder is None:
            joined = self._given or entered_session()
            if self._given is None and joined in _opened_by_guards and self.task:
                raise InvalidRequest(
                    "another Guard is open here, and each task would vouch for the other's calls. "
                    "Pass session=other.session to share one, or a session of its own"
                )
            session = joined or self._choice.own_session()
            if joined is None:
                _opened_by_guards.add(session)
            self._recorder = Recorder(
                session, self._labels, self._setup, self._choice if joined else None
            )
        return self._recorder

    async def _observe(
        self,
        kind: TurnKind,
        value: object,
        options: ObserveOptions,
        tool: str = "",
        args: Any = None,
        error: bool = False,
    ) -> tuple[str, str]:
        """The message's id, and the text that the model may read."""
        recorder, record = self._bind(), None
        try:
            call = requests.tool_call(tool, args)
            recorder.mark(call.name, call.secrets)
            turn = Turn(kind, "", call=Call(call.name, call.args), error=error)
            record, shown = recorder.record_of(turn, value, cast(RecordOptions, options))
            await self.ready()
        except BaseException as failure:
            # The model may yet be shown what could not be recorded, so no check may pass it by.
            known: Any = {"role": "user"} if kind == "user" else {"result_of": (tool, args)}
            recorder.session.note_failed(record or requests.stand_in(value, known), failure)
            raise
        # Another process may check in a session that is not private, and would miss a held record.
        session, wait = recorder.session, not (recorder.session.private and recorder.session.remote)
        return await session.put_one(record, named="id" in options, wait=wait), shown


def _elsewhere(current: Session) -> InvalidRequest:
    return InvalidRequest(
        f"this guard began in another session, and would ignore the current one, {current.id!r}. "
        "Make it inside the `with`, or give it session="
    )
