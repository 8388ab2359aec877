"""Traces, as OpenTelemetry's SDK exports them from callers and from real workers."""

import asyncio
import json
import os
import re
import secrets
import subprocess
import sys
import threading
from collections import defaultdict

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import tidegate
from tests.stacks import Rig, pause, resume
from tests.worker.support import (
    NO_SEND,
    checking,
    eventually,
    id_of,
    opening,
    plain,
    storage_of,
    stored,
)
from tidegate.client import tracing
from tidegate.client.spans import Spans

pytestmark = pytest.mark.service

CARD = "4242424242424242"
EXPORTING = {"OTEL_TRACES_EXPORTER": "console", "OTEL_BSP_SCHEDULE_DELAY": "20"}
AGENT = f"""
import tidegate
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(
    formatter=lambda span: span.to_json(indent=None) + "\\n"
)))
trace.set_tracer_provider(provider)
with trace.get_tracer("agent").start_as_current_span("turn"), tidegate.session({NO_SEND!r}):
    tidegate.record("Hello", role="user", wait=False)
    tidegate.check_tool_call("send")
"""


class Printed:
    """The spans that workers print. Each worker's lines come on a thread of their own."""

    def __init__(self):
        self.spans, self._lines = [], defaultdict(list)

    def __call__(self, line):
        lines = self._lines[threading.get_ident()]
        if lines or line == "{":
            lines.append(line)
        if line == "}":
            self.spans.append(json.loads("".join(lines)))
            lines.clear()

    async def under(self, parent):
        async def children():
            return [span for span in self.spans if span["parent_id"] == id_in(parent)]

        child = (await eventually(children))[0]
        assert child["context"]["trace_id"] == parent["context"]["trace_id"]
        assert (child["name"], child["kind"]) == (parent["name"], "SpanKind.SERVER")
        return child


class Caller:
    def __init__(self):
        self._exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.tracer = provider.get_tracer("test")
        self.within = self.tracer.start_as_current_span

    @property
    def spans(self):
        return [json.loads(span.to_json()) for span in self._exporter.get_finished_spans()]

    def under(self, name):
        [parent] = [span for span in self.spans if span["name"] == name]
        return [span for span in self.spans if span["parent_id"] == id_in(parent)]


def id_in(span):
    return span["context"]["span_id"]


@pytest.fixture
def caller(monkeypatch):
    """A process has one global provider for good, so this one is handed straight to the client."""
    made = Caller()
    monkeypatch.setattr(tracing, "spans", Spans(made.tracer))
    return made


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    printed = Printed()
    stack = Rig(tmp_path_factory.mktemp("traced"), env=EXPORTING, echo=printed).start()
    stack.printed, stack.by_id = printed, {id_of(worker): worker for worker in stack.workers}
    yield stack
    stack.kill()


def run(program, **env):
    return subprocess.check_output([sys.executable, "-c", program], env=os.environ | env, text=True)


async def test_one_trace_runs_from_the_agent_to_the_worker(traced):
    said = run(AGENT, TIDEGATE_PROFILE=str(traced.agent))
    *own, turn = map(json.loads, said.splitlines())
    assert [span["name"].split()[1] for span in own] == ["open", "record", "check", "end"]
    assert {span["parent_id"] for span in own} == {id_in(turn)}
    served = [await traced.printed.under(span) for span in own]
    asked, answered = own[2]["attributes"], served[2]["attributes"]
    assert asked.items() < answered.items()
    assert (asked["tidegate.tool"], asked["tidegate.verdict"]) == ("send", "deny")
    assert answered["tidegate.principal"] == "agent"
    assert own[2]["status"]["status_code"] == "UNSET"


async def test_a_span_holds_ids_and_no_text(client, caller):
    async with client.session(NO_SEND) as session:
        with caller.within("turn"):
            message = await session.record("hush-1", result_of=("read", {"q": "hush-2"}))
            denied = await session.check_tool_call("send", {"to": "hush-3"})
            await session.check_http_request("https://hush-4.example", "hush-5")
            await session.check_tool_call(f"{'long ' * 23}{CARD} {'long ' * 20}")
            headers = await session.inject(message)
            with pytest.raises(tidegate.InvalidRequest, match="hush-6"):
                await session.check_tool_call("read", {}, ["hush-6"])
    _, check, _, odd, _, failed = caller.under("turn")
    assert check["attributes"] == {
        "tidegate.session.id": session.id,
        "tidegate.operation.id": denied.id.split("/")[1],
        "tidegate.decision.id": denied.id,
        "tidegate.tool": "send",
        "tidegate.verdict": "deny",
        "tidegate.rule_ids": list(denied.rule_ids),
    }
    assert re.fullmatch(r"(long ){23}\*{12}.", odd["attributes"]["tidegate.tool"])
    assert failed["attributes"]["error.type"] == "invalid_request"
    assert failed["status"] == {"status_code": "ERROR"}
    invitation = headers["tidegate-context"].rpartition(".")[2]
    assert not re.search(f"hush|{invitation}", json.dumps(caller.spans))


async def test_the_traces_in_one_message_stay_apart(traced, caller):
    async def step(session):
        with caller.within(session.id):
            await session.check_tool_call("read")

    async with tidegate.connect(traced.agent) as client:
        sessions = [await client.session(NO_SEND).open() for _ in range(8)]
        await asyncio.gather(*map(step, sessions))
    for session in sessions:
        served = await traced.printed.under(*caller.under(session.id))
        assert served["attributes"]["tidegate.session.id"] == session.id


async def test_a_held_record_stays_in_its_own_trace_whoever_sends_it(traced, caller):
    async def swept():
        return caller.under("third")

    async with tidegate.connect(traced.agent) as client, client.session(NO_SEND) as session:
        with caller.within("first"):
            await session.record("a", wait=False)
        with caller.within("second"):
            await session.check_tool_call("read")
        with caller.within("third"):
            await session.record("b", wait=False)
        await eventually(swept)
    for name, operation in (("first", "record"), ("second", "check"), ("third", "record")):
        assert (await traced.printed.under(caller.under(name)[0]))["name"].endswith(operation)


async def test_a_request_that_is_sent_again_keeps_its_one_span(traced, caller):
    async with tidegate.connect(traced.agent, timeout=60) as client:
        session = await client.session(NO_SEND).open()
        pause(traced.by_id[home := session._route.home])
        try:
            with caller.within("turn"):
                await session.check_tool_call("read")
            served = await traced.printed.under(*caller.under("turn"))
        finally:
            resume(traced.by_id[home])
    assert served["attributes"]["tidegate.worker"] != home


async def test_a_forwarded_request_keeps_its_trace_and_the_log_does_not(traced):
    async def forwarded():
        session, trace, span = secrets.token_hex(), secrets.token_hex(16), secrets.token_hex(8)
        await agent.ask(session, opening(), traceparent=f"00-{trace}-{span}-01")
        context = {"trace_id": f"0x{trace}", "span_id": f"0x{span}"}
        served = await traced.printed.under({"name": "tidegate open", "context": context})
        return served["attributes"]["tidegate.route"] == "forwarded" and (session, trace)

    async with plain(traced.agent) as agent, storage_of(traced) as storage:
        session, trace = await eventually(forwarded)
        [entry] = await stored(storage, session)
    assert trace.encode() not in entry.data


async def test_a_malformed_context_fails_nothing_and_is_not_repeated(traced):
    async def checks():
        found = [s for s in traced.printed.spans if s["name"] == "tidegate check"]
        found = [s for s in found if s["attributes"]["tidegate.session.id"] == session]
        return len(found) == len(malformed) and found

    malformed = ["", "hush", "hush" * 999, f"00-{'0' * 32}-{'0' * 16}-01", None, 7, ["hush"], {}]
    session = secrets.token_hex()
    async with plain(traced.agent) as agent:
        await agent.ask(session, opening())
        for number, given in enumerate(malformed):
            answer = await agent.ask(session, checking(str(number)), traceparent=given)
            assert answer["verdict"] == "allow"
    found = await eventually(checks)
    assert {span["parent_id"] for span in found} == {None}
    assert "hush" not in json.dumps(found)


async def test_a_worker_that_cannot_export_says_so_and_serves(make_stack):
    stack = make_stack(env={"OTEL_TRACES_EXPORTER": "not-installed"})
    assert "not-installed" in stack.workers[0].wait_for("no traces are exported")
    async with tidegate.connect(stack.agent) as client, client.session(NO_SEND) as session:
        assert await session.check_tool_call("read")


def test_nothing_is_loaded_or_made_until_an_sdk_exports():
    program = f"""
import sys, tidegate
from tidegate.client import tracing

def step():
    with tidegate.connect(embedded=True).session({NO_SEND!r}):
        tidegate.check_tool_call("read")
    print("opentelemetry" in sys.modules, tracing.spans is not None)

step()
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
step()
trace.set_tracer_provider(provider := TracerProvider())
step()
provider.add_span_processor(SpanProcessor())
step()
"""
    assert run(program).splitlines() == ["False False", "True False", "True False", "True True"]
