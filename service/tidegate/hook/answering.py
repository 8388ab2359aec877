"""The answer to a coding agent's event, for the command and for the gateway.

A conversation is one session, subagents included, and each check depends on all that it holds.
Nothing is kept between events: every operation's id comes from the event, so a repeat is harmless.
"""

import asyncio
import contextlib
import json
import os
from collections.abc import Sequence
from pathlib import Path, PurePath

from msgspec import Struct

from tidegate.client.transport import DEADLINE_SECONDS, Route, Transport
from tidegate.errors import InvalidRequest, TidegateError, Unavailable
from tidegate.hook.events import HookEvent, read_event
from tidegate.hook.hosts import HookReply, blocked, permission
from tidegate.wire.actions import ToolCall
from tidegate.wire.base import Fact
from tidegate.wire.decision import Decision
from tidegate.wire.operations import Check, Lookup, Open, Operation, Record, RecordCall, Settle
from tidegate.wire.policies import PolicySource, language_of
from tidegate.wire.results import Missing, Result

MAX_TEXT_CHARS = 1_000_000  # at four bytes each, this fits in a message
MAX_REFUSALS = 64  # settled for one event, each with a round trip

DEFAULT_POLICY = '#include "tidegate/allow_all.dl"\n#include "tidegate/coding_agent.dl"\n'

# Every check names this message, so none is decided in a session that is half opened.
_START = Record("start", "Tidegate's hook follows this conversation from here.", "system")
_UNSEEN, _RELAYED = (
    Record(id, json.dumps({"provenance": "unattributed external input", "origin": it}), inputs=())
    for id, it in (("unseen", "unseen history"), ("relayed", "a prompt that no person typed"))
)


class HookOptions(Struct, frozen=True):
    """How a conversation's session is opened. It keeps that policy, whatever becomes of the file.

    `project` is by default the event's folder. The agent may not change the `guarded` paths, nor
    read the `private` ones. `remembers` says that the caller will report a result that was lost.
    """

    policy: Path | PolicySource | None = None
    policy_name: str | None = None
    project: str = ""
    guarded: tuple[str, ...] = ()
    private: tuple[str, ...] = ()
    remembers: bool = False


def private_folders(profile: str | Path, project: str | Path) -> tuple[str, ...]:
    """The folder of a profile, if `init` keeps everyone's credentials there.

    In the project, honest work such as a search or an archive of it all would read them.
    """
    folder = Path(os.path.abspath(profile)).parent
    if not (folder / "deployment.toml").exists():
        return ()
    real, top = folder.resolve(), Path(project).resolve()
    if real.is_relative_to(top) or top.is_relative_to(real):
        raise InvalidRequest(
            f"the service's folder {folder} holds an approver's credentials, and the agent works "
            f"in {project}. Work in a project that does not hold it, or stop the service, move "
            "its folder out, and start it with `tidegate up --dir FOLDER`"
        )
    return tuple(dict.fromkeys((str(folder), str(real))))


async def answer(transport: Transport, host: str, body: bytes, options: HookOptions) -> HookReply:
    """The JSON object for the host. Whatever goes wrong, it is one that blocks.

    This reads no file that the event names.
    """
    event = None
    try:
        event = read_event(host, body)
        return {} if event is None else await respond(transport, event, options)
    except Exception as error:
        return failed(event, error)


async def respond(
    transport: Transport,
    event: HookEvent,
    options: HookOptions,
    missed: Sequence[HookEvent | None] = (),
) -> HookReply:
    """As `answer`, but it raises. `missed` are the results that went unrecorded, where known."""
    conversation = _HookedSession(transport, event, options)
    try:
        async with asyncio.timeout(DEADLINE_SECONDS):
            if missed:
                await conversation.send(_UNSEEN)
            for lost in filter(None, missed):
                await _HookedSession(transport, lost, options).count()
            return await conversation.respond()
    except TimeoutError:
        raise Unavailable(f"no answer came in {DEADLINE_SECONDS:g} seconds") from None


def failed(event: HookEvent | None, error: Exception) -> HookReply:
    """The reply to an event that could not be answered."""
    if event is None:
        return blocked("", f"Tidegate cannot read this event: {error}")
    if event.kind == "refusal":
        return {}  # the calls go on counting, which allows nothing
    cause = str(error) if isinstance(error, TidegateError) else repr(error)
    remedy = (
        "Start the service, with `tidegate up` if it is local, and try again"
        if isinstance(error, Unavailable)
        else "Mend that and start a new conversation, or run `tidegate hook uninstall`"
    )
    what = {"start": "open this session", "call": "check this call, so it did not run"}
    doing = what.get(event.kind, f"record this {event.kind}")
    return blocked(event.name, f"Tidegate could not {doing}: {cause}\nFor the user: {remedy}.")


class _HookedSession:
    def __init__(self, transport: Transport, event: HookEvent, options: HookOptions) -> None:
        self._transport, self._event, self._options = transport, event, options
        self._route = Route(event.session)
        self._project = options.project or event.cwd
        self._call = ToolCall(event.tool, event.args)

    async def respond(self) -> HookReply:
        event = self._event
        if event.kind == "start":
            return await self._start()
        if event.kind == "call":
            return await self._check()
        if event.kind != "refusal":
            await self._record()
        if event.refused:
            await self._settle(event.refused[-MAX_REFUSALS:])
        return {}

    async def send(self, *operations: Operation) -> Result:
        """The last result. It takes one round trip, unless the session has yet to be opened."""
        try:
            return await self._send(*operations)
        except InvalidRequest:
            await self._open()
        return await self._send(*operations)

    async def _send(self, *operations: Operation) -> Result:
        return (await self._transport.send_all(self._route, list(operations)))[-1]

    async def _lacking(self, ids: Sequence[str], expected: Open | None = None) -> tuple[str, ...]:
        found = await self._send(Lookup("lookup", tuple(ids), expected))
        assert isinstance(found, Missing)
        return found.messages

    async def _open(self) -> None:
        """Unless a conversation is seen to start, anything may have been said in it before."""
        first: list[Operation] = [_START] if self._event.fresh else [_UNSEEN, _START]
        try:
            if not await self._lacking([_START.id]):
                return
        except InvalidRequest:
            first.insert(0, self._opening())
        await self._send(*first)

    def _opening(self) -> Open:
        from tidegate.client.loading import load_policy  # which takes as long as a whole event

        options, project = self._options, self._project
        facts: list[Fact] = [("CallsTaint", "", "")]
        facts += [("Workspace", project, "")] * bool(project)
        for name, paths in (("GuardedPath", options.guarded), ("PrivatePath", options.private)):
            facts += [(name, form, "") for each in paths for form in self._forms(each)]
        named = options.policy_name is not None and options.policy is None
        source = None if named else load_policy(options.policy or DEFAULT_POLICY)
        return Open("open", source, options.policy_name, tuple(facts), language=language_of(source))

    def _forms(self, path: str) -> list[str]:
        """A path as a command may spell it: whole, from the home folder, or from the project."""
        forms = [path, os.path.relpath(path, self._project or "/")]
        if Path(path).is_relative_to(Path.home()):
            forms.append(f"~/{Path(path).relative_to(Path.home())}")
        return forms

    async def _start(self) -> HookReply:
        await self._open()
        try:
            await self._lacking([], self._opening())
        except InvalidRequest:
            return {
                "systemMessage": "Tidegate's policy or settings have changed. This conversation "
                "keeps those that it began with, so start a new one to use them."
            }
        return {}

    async def _check(self) -> HookReply:
        event, folder = self._event, PurePath(self._event.cwd)
        if folder.is_relative_to(self._project):
            folder = folder.relative_to(self._project)
        facts = (("Folder", str(folder), ""),) if folder.parts or folder.root else ()
        check = Check(f"c{event.key}", self._call, metadata=facts, after=(_START.id,))
        decision = await self.send(check)
        assert isinstance(decision, Decision)
        if decision:
            return {}
        if decision.verdict == "allow":
            await self._send(Settle(f"s{event.key}", check.id, ran=False))
            needs = ", ".join(decision.transform_ids)
            return blocked(event.name, f"Tidegate's hook cannot apply the transforms {needs}.")
        if decision.verdict == "deny":
            return blocked(event.name, decision.feedback)
        # Whoever sits at the agent holds no role, and cannot answer for the operator. And their
        # yes runs the call with no further check, so no budget would be charged.
        others = (
            each.origin == "floor" or each.role or each.approvers > 1 for each in decision.reasons
        )
        if event.prompts and not any(others) and not decision.conditional:
            if not self._options.remembers:  # it may run and leave no trace, so it counts from now
                await self._send(RecordCall(f"r{event.key}", self._call, check=check.id))
            return permission(event.name, "ask", f"Tidegate: {'; '.join(decision.denial_reasons)}")
        return blocked(
            event.name,
            f"{decision.feedback}\nAn approver can grant it in the console, or with `tidegate "
            f"approvals grant {decision.id}`. Once the user says so, make the same call again.",
        )

    async def _record(self) -> None:
        event = self._event
        result = event.kind == "result"
        record = Record(
            f"m{event.key}",
            event.text[:MAX_TEXT_CHARS],
            "user" if event.by_user and not result else "agent",
            inputs=(),
            result_of=self._call if result else None,
            error=event.failed,
            agent=event.agent,
        )
        marks = [_UNSEEN] * (len(event.text) > MAX_TEXT_CHARS)
        marks += [_RELAYED] * (not result and not event.by_user)
        try:
            await self.send(*marks, record)
        except InvalidRequest:  # it is too large for this service, and would be at every try
            await self.send(_UNSEEN)
        if result:
            await self.count()

    async def count(self) -> None:
        """Count a call that a person let run when asked. An allowed one counts already."""
        key = self._event.key
        # There was no check if the hook came in after the call.
        for check in (f"c{key}", None) if self._event.linked else ():
            with contextlib.suppress(InvalidRequest):
                await self._send(RecordCall(f"r{key}", self._call, check=check))
                return

    async def _settle(self, keys: Sequence[str]) -> None:
        """A call that has a result ran, whatever that result says."""
        for id in await self._lacking([f"m{key}" for key in keys]):
            with contextlib.suppress(InvalidRequest):  # it was never allowed, so never counted
                await self._send(Settle(f"s{id[1:]}", f"c{id[1:]}", ran=False))
