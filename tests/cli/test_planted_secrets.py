"""A token, a password and a card number go through a real service, and are found nowhere."""

import asyncio
import json

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import SecretStr

import tidegate
from tests.stacks import drain
from tests.worker.support import eventually, http, storage_of
from tidegate.bus.profile import find_profile
from tidegate.client import tracing
from tidegate.client.spans import Spans
from tidegate.worker.settings import WorkerSettings

TOKEN, PASSWORD, CARD = "q7Lw2mZx9Rk4Tn6v", "tr0ub4dor&3", "4242424242424242"
UNMARKED_CARD = "5555555555554444"  # only in a result's text, so it is stored, and masked
CANARY = "Fennimore"  # no secret, so finding it shows that a search can find
POLICY = f"""
IsAuthorized(i) :- Actions(i, $CallTool(_, _)).
IsAuthorized(i) :- Actions(i, $HTTPRequest(_, _, headers)), contains("{TOKEN[:3]}", headers).
DenialReason(i, "ask", cat("Pay with ", card), "") :- Actions(i, _), Arg(i, "card", card).
Budget("payments", 10, 0).
Charge(i, "payments", who, 1) :- Actions(i, _), Arg(i, "payee", who).
"""
LOGIN = "login", {"user": CANARY, "password": PASSWORD}  # the operator marks this one
PAY = "pay", {"payee": CANARY, "card": SecretStr(CARD)}
HEADERS = {"Authorization": f"Bearer {TOKEN}"}


async def plant(session):
    """Gives the decisions, of which the last is an ask."""
    await session.record("", role="llm", tool_calls=[LOGIN, PAY, ("get", {"headers": HEADERS})])
    decisions = [await session.check_tool_call(*LOGIN)]
    await session.record(f"Welcome. Your password is {PASSWORD}.", result_of=LOGIN)
    decisions.append(await session.check_http_request("https://a.example", headers=HEADERS))
    await session.record({"seen": TOKEN, "on file": UNMARKED_CARD}, result_of=("get", {}))
    await session.record_call(*LOGIN)
    decisions.append(await session.check_message(f"I used {TOKEN}"))
    return [*decisions, await session.check_tool_call(*PAY)]


async def every_message(stack):
    async with storage_of(stack) as storage:
        streams = [each.config.name for each in await storage.js.streams_info()]
        pages = [page for name in streams async for page in storage.read(name, ">", 1)]
    return "\n".join(f"{each.subject} {each.data!r}" for page in pages for each in page)


async def test_planted_secrets_are_found_nowhere_and_reload_and_approvals_work(
    make_stack, cli, monkeypatch, tmp_path
):
    spans, provider, printed = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False), []
    provider.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(tracing, "spans", Spans(tracer := provider.get_tracer("test")))
    settings = WorkerSettings(secrets={"login": ("password",)}, http=":0")
    stack = make_stack(
        settings=settings, echo=printed.append, env={"OTEL_TRACES_EXPORTER": "console"}
    )
    shown = {}

    async def show(*words, code=0):
        for form in ([], ["--json"]):
            ran = await cli(*words, *form, "--profile", stack.operator, code=code)
            shown[" ".join(map(str, (*words, *form)))] = ran.out + ran.err
        return ran.out

    async with tidegate.connect(stack.agent, timeout=60) as client:
        session = await client.session(POLICY, session_id="s").open()
        with tracer.start_as_current_span("turn"):
            *decisions, ask = await plant(session)
        assert [each.verdict for each in (*decisions, ask)] == ["allow", "allow", "deny", "ask"]
        assert CANARY in await show("approvals", "list")
        shown["metrics"] = (await http(stack.workers[0], "/metrics"))[1]
        assert "tidegate_" in shown["metrics"]

        await asyncio.to_thread(drain, stack.workers[0])
        await asyncio.to_thread(stack.add_worker)
        shown["grant"] = (await cli("approvals", "grant", ask.id, "--profile", stack.operator)).out
        other = await session.check_tool_call("pay", PAY[1] | {"card": SecretStr(CARD[::-1])})
        granted = await session.check_tool_call(*PAY)
        assert (other.verdict, granted.verdict) == ("ask", "allow")
        await session.record(f"Paid with {CARD}, after {PASSWORD}", result_of=PAY)

    async def fed():
        return granted.id in await show("decisions")

    await eventually(fed)
    assert CANARY in await show("sessions", "show", "s", "--full")
    for words in (
        ["status"],
        ["sessions", "list"],
        ["sessions", "export", "--contents"],
        ["sessions", "search", "on file"],
        ["decisions", "--count-by", "rule"],
        ["approvals", "list"],
        ["budgets", "list"],
        ["budgets", "show", "payments", CANARY],
        ["erase", "--entity", CANARY, "--dry-run"],
        *(["explain", each.id] for each in (*decisions, ask, granted)),
    ):
        await show(*words)
    replayed = json.loads(await show("replay"))
    assert (replayed["changes"], replayed["doubtful"], replayed["unread"]) == ([], 1, 0)
    (floor := tmp_path / "floor.dl").write_text("IsAuthorized(i) :- Actions(i, _).")
    assert json.loads(await show("replay", "--floor", floor))["unread"] > 0
    for words in (
        ["sessions", "show", "s", "--html", "-"],
        ["explain", ask.id, "--case", tmp_path / "c"],
    ):
        shown[words[-2]] = (await cli(*words, "--profile", stack.operator)).out
    shown["case"] = "".join(path.read_text() for path in (tmp_path / "c").iterdir())

    messages = await every_message(stack)
    assert CANARY in messages and UNMARKED_CARD in messages
    hidden = TOKEN, PASSWORD, CARD, find_profile(stack.worker).digest_key
    assert [each for each in hidden if each in messages] == []

    await asyncio.to_thread(stack.stop)
    shown["the caller's spans"] = "".join(span.to_json() for span in spans.get_finished_spans())
    shown["the workers' logs and spans"] = "\n".join(printed)
    assert all(ask.id in text for place, text in shown.items() if place.endswith("spans"))
    files = [path for path in (stack.folder / "data").rglob("*") if path.is_file()]
    assert files
    shown |= {path: path.read_text("latin-1") for path in files}
    planted = TOKEN, PASSWORD, CARD, UNMARKED_CARD
    assert [(at, each) for at, text in shown.items() for each in planted if each in text] == []
