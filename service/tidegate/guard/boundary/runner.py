"""The tool boundary: validate, check, execute exactly what was checked, observe."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote

from tidegate.client import blocking
from tidegate.client.blocking import sync_form
from tidegate.client.requests import as_text
from tidegate.errors import InvalidRequest, Unavailable
from tidegate.guard.boundary.callables import Ran, RunOutcome, bind, invoke
from tidegate.guard.boundary.endpoints import Endpoint
from tidegate.guard.guard import Guard
from tidegate.guard.http import exchange
from tidegate.guard.models import plain
from tidegate.guard.returns import conform
from tidegate.text.json import parse_arguments, parse_json
from tidegate.transcript.recorder import refused
from tidegate.wire.actions import ToolCall
from tidegate.wire.decision import Decision

TIMEOUT_SECONDS = 30.0  # for a whole call: connecting, sending, and reading the response
MAX_RESPONSE_BYTES = 1 << 20  # more than a model can use, and well within a message's limit
MIN_SECRET_CHARACTERS = 4  # a shorter value is a version or a flag, and common in honest text

Runnable = Callable[..., Any] | Endpoint
Transform = Mapping[str, str] | Callable[[], Mapping[str, str]]

_MAY_HAVE_RUN = "It may have taken effect. Do not repeat it: tell the user."


@dataclass(frozen=True)
class Execution:
    """What became of a call, for the application. `value` and `error` are not for the model.

    `requests_sent` is 0 if the tool was never reached, 1 if it was, and None if that is unknown.
    An error can come after a write took effect.
    """

    tool: str
    arguments: str
    decision: Decision
    outcome: RunOutcome
    requests_sent: int | None
    status: int | None = None
    error: str = ""
    value: Any = field(default=None, repr=False)
    dropped_records: int = 0


@dataclass(frozen=True)
class BoundaryResult:
    """`model_text` is all that the agent may be given."""

    model_text: str
    execution: Execution

    @property
    def decision(self) -> Decision:
        return self.execution.decision

    @property
    def requests_sent(self) -> int | None:
        return self.execution.requests_sent


class ToolBoundary:
    """Runs a guard's tools. `tools` maps each name to a callable, an `Endpoint` or a URL to POST.

    `transforms` maps each transform id to the credentials that it adds after the check: headers
    for an endpoint, keyword arguments for a callable. With `timeout=None`, a sync callable runs
    on the caller's thread.
    """

    def __init__(
        self,
        guard: Guard,
        tools: Mapping[str, Runnable | str],
        *,
        transforms: Mapping[str, Transform] | None = None,
        timeout: float | None = TIMEOUT_SECONDS,
        max_response_bytes: int = MAX_RESPONSE_BYTES,
    ) -> None:
        self.guard = guard
        self._tools = {n: Endpoint(t) if isinstance(t, str) else t for n, t in tools.items()}
        self._transforms = dict(transforms or {})
        self._timeout = timeout
        self._max_bytes = max_response_bytes
        self._stopped = False
        if not ((timeout is None or timeout > 0) and max_response_bytes > 0):
            raise InvalidRequest("a boundary's timeout and max_response_bytes are above 0")
        for name, tool in self._tools.items():
            if guard.tools is not None and name not in guard.tools:
                raise InvalidRequest(f"the guard has no contract for the tool {name!r}")
            if not (callable(tool) or isinstance(tool, Endpoint)):
                raise InvalidRequest(f"the tool {name!r} is no callable, Endpoint or URL")

    async def call_async(
        self, name: str, args: object = None, *, inputs: Iterable[str] | None = None
    ) -> BoundaryResult:
        """Run a call if it is allowed. If the guard fails, this raises and nothing is shown."""
        if self._stopped:
            raise Unavailable("this boundary has stopped: a tool's return could not be recorded")
        recorder = await self.guard.ready()
        check = recorder.check_of(name, args, inputs, {})
        call = check.action
        assert isinstance(call, ToolCall)
        decision = await recorder.decide(refused(check, self._fault(call)))
        record = Execution(name, call.args, decision, "refused", 0)
        if not decision.authorized:
            return BoundaryResult(await self.guard.observe_refusal_async(name, decision), record)
        missing = [each for each in decision.transform_ids if each not in self._transforms]
        if missing:
            why = f"the policy requires the transform {missing[0]!r}, which is not configured"
            await recorder.withdraw(decision)
            return BoundaryResult(f"The call did not run: {why}.", replace(record, error=why))
        secrets: dict[str, str] = {}
        try:
            for transform in map(self._transforms.__getitem__, decision.transform_ids):
                secrets.update(transform() if callable(transform) else transform)
        except Exception:
            await recorder.withdraw(decision)
            raise
        tool, arguments = self._tools[name], parse_arguments(call.args)
        if isinstance(tool, Endpoint):
            ran = await self._request(tool, arguments, secrets, decision)
            secrets = tool.credentials | secrets
        else:
            ran = await invoke(tool, arguments | secrets, self._timeout)
        try:
            if ran.sent == 0:
                await recorder.withdraw(decision)
            return await self._observe(record, ran, secrets.values())
        except BaseException:
            self._stopped = True
            raise

    call = sync_form(call_async)

    def _fault(self, call: ToolCall) -> str:
        """Why the tool cannot take this call. Known before the check, it spends no budget."""
        tool = self._tools.get(call.name)
        if tool is None:
            return "There is no such tool"
        try:
            arguments = parse_arguments(call.args)
            if isinstance(tool, Endpoint):
                tool.request(arguments, {})
            else:
                bind(tool, arguments, partly=bool(self._transforms))
        except (ValueError, TypeError) as error:
            return f"The arguments are not valid: {as_text(str(error))[:300]}"
        return ""

    async def _request(
        self, tool: Endpoint, arguments: dict[str, Any], secrets: dict[str, str], decision: Decision
    ) -> Ran:
        key = {"Idempotency-Key": quote(decision.id)}
        request = tool.request(arguments, secrets | key)
        reply = await blocking.on_loop(exchange(request, self._timeout, self._max_bytes))
        if reply.status is None:
            return Ran("no_response", reply.sent, error=reply.fault)
        if reply.fault:
            return Ran("invalid_response", 1, error=reply.fault, status=reply.status)
        text = reply.body.decode("utf-8-sig", "replace")
        if not 200 <= reply.status < 300:
            return Ran("error", 1, text, f"HTTP {reply.status}", reply.status)
        try:
            return Ran("ok", 1, parse_json(text), status=reply.status)
        except ValueError:
            return Ran("ok", 1, text, status=reply.status)

    async def _observe(self, record: Execution, ran: Ran, secrets: Iterable[str]) -> BoundaryResult:
        spec = (self.guard.tools or {}).get(record.tool)
        shown, dropped = ran.value, 0
        try:
            data = plain(ran.value)[0]
            if len(as_text(data).encode()) > self._max_bytes:
                raise ValueError(f"it was over {self._max_bytes:,} bytes")
            if ran.outcome == "ok" and spec is not None and spec.response is not None:
                shown = data = (conformed := conform(data, spec))[0]
                dropped = conformed[1]
            if (hidden := _hide(data, _secret_parts(secrets))) != data:
                shown = hidden
        except (ValueError, InvalidRequest) as error:
            ran = ran._replace(outcome="invalid_response", error=str(error))
        if ran.outcome != "ok":
            reads = spec is not None and spec.effect in ("read", "fetch")
            shown = _notice(ran, shown, harmless=reads or ran.sent == 0)
        text = await self.guard.observe_tool_return_async(
            record.tool, record.arguments, shown, error=ran.outcome != "ok"
        )
        done = replace(record, outcome=ran.outcome, requests_sent=ran.sent, status=ran.status)
        done = replace(done, error=ran.error, value=ran.value, dropped_records=dropped)
        return BoundaryResult(text, done)


def _notice(ran: Ran, detail: Any, harmless: bool) -> str:
    advice = "" if harmless else f" {_MAY_HAVE_RUN}"
    match ran.outcome:
        case "error":
            return f"The call failed ({ran.error}).{advice}\n\n{detail}".rstrip()
        case "no_response":
            return f"The call failed: {ran.error}.{advice}"
    return f"The tool's response was invalid or too large, and is not shown.{advice}"


def _secret_parts(secrets: Iterable[str]) -> list[str]:
    """Each credential, and each without its scheme, such as `Bearer`."""
    parts = (part for secret in secrets for part in (secret, secret.rpartition(" ")[2]))
    return [part for part in parts if len(part) >= MIN_SECRET_CHARACTERS]


def _hide(data: Any, secrets: list[str]) -> Any:
    """A server can echo a request's headers, and the model must never see a credential."""
    if not secrets:
        return data
    match data:
        case str():
            for secret in secrets:
                data = data.replace(secret, "[credential]")
        case list():
            return [_hide(item, secrets) for item in data]
        case dict():
            return {_hide(key, secrets): _hide(item, secrets) for key, item in data.items()}
    return data
