"""Inputs that repeat the history: sent and stored as what they add, with the same meaning."""

import random
import sys

import msgspec
import pytest

import tidegate
from tests.audit.logbook import AGENT, Logbook
from tests.worker.support import ALLOW, TAINT, plain, storage_of, stored
from tidegate import InvalidRequest
from tidegate.audit.cases import case_files
from tidegate.audit.export import explanation
from tidegate.audit.page.render import render_page
from tidegate.audit.terminal import session_lines
from tidegate.client import requests
from tidegate.client.lists import KnownLists
from tidegate.provenance.inputs import as_bitmap, concatenated
from tidegate.wire.actions import ToolCall
from tidegate.wire.operations import Check, Record

SECRET = {"result_of": ("secret", {"key": "k"})}
SEND = ToolCall("send", '{"key":"k"}')
# Each tool's verdict turns on the inputs, or on their order.
BY_INPUTS = f"""{TAINT}
.decl Secret(m: symbol)
Secret(m) :- ToolResult(m, "secret", _).
Unauthorized(i) :- Actions(i, a), IsTool(a, "direct"), Current(m), Secret(m).
Unauthorized(i) :- Actions(i, a), IsTool(a, "last"), Current(c), EdgeData(m, c, [1, _]), Secret(m).
Unauthorized(i) :- Actions(i, a), IsTool(a, "at"), Current(c), EdgeData(m, c, [_, 17]), Secret(m).
Unauthorized(i) :-
    Actions(i, a), IsTool(a, "late"), Current(c), EdgeData(m, c, [_, n]), Secret(m), n > 25.
"""


class Shortening(Logbook):
    """Sends its operations as a handle would."""

    def __init__(self):
        super().__init__()
        self.lists = KnownLists()

    def apply(self, operation, caller=AGENT):
        operation, known = self.lists.shorten(operation)
        result = super().apply(operation, caller)
        self.lists.add(known)
        return result


def converse(book, seed, origins=()):
    """Agents that take turns, and whose lists may branch, repeat or run out of order."""
    rng, verdicts = random.Random(seed), []
    histories = [[] for _ in range(rng.choice([1, 2]))]
    book.open(BY_INPUTS)
    for _ in range(30):
        history = rng.choice(histories)
        new = [
            book.record("text", result_of=(rng.choice(["secret", "plain"]), {"key": "k"}))
            for _ in range(rng.randint(1, 3))
        ]
        if seed % 2:
            new = rng.choices(new, k=len(new))
        history += new
        extra = [book.record("aside", role="user")] if rng.random() < 0.2 else []
        turn = book.record("turn", role="llm", inputs=history + extra, origins=origins)
        history.append(turn)
        for tool in ("send", "direct", "last", "at", "late"):
            inputs = history if tool in ("send", "direct") else [turn]
            verdicts.append(book.check(tool, {"key": "k"}, inputs).verdict)
    return verdicts


@pytest.mark.parametrize("seed", range(8))
def test_a_short_list_means_what_the_whole_one_does_to_every_reader(seed):
    whole, short = Logbook(), Shortening()
    assert converse(whole, seed) == converse(short, seed)
    assert sum(bool(getattr(event.operation, "extends", None)) for event in short.events) > 30
    short.reload()
    assert not any(each.changed for each in short.replay())
    ours, theirs = short.trail(), whole.trail()
    assert [list(s.inputs) for s in ours.steps] == [list(s.inputs) for s in theirs.steps]
    assert list(session_lines(ours, True)) == list(session_lines(theirs, True))
    assert render_page(ours) == render_page(theirs)
    for one, other in zip(ours.checks()[-5:], theirs.checks()[-5:], strict=True):
        assert explanation(ours, one) == explanation(theirs, other)
        assert case_files(ours, one, "acme", {}, {}) == case_files(theirs, other, "acme", {}, {})


@pytest.mark.parametrize("seed", range(2))
async def test_it_means_the_same_beside_inherited_results(seed):
    async with tidegate.connect(embedded=True) as client, client.session(ALLOW) as first:
        origins = [await first.origin(await first.record("text", **SECRET))]
    assert converse(Logbook(), seed, origins) == converse(Shortening(), seed, origins)


def test_a_concatenation_reads_as_the_list_that_it_stands_for():
    rng, listed, whole = random.Random(0), (), []
    for _ in range(300):
        more = tuple(rng.choices(range(500), k=rng.randint(0, 3)))
        listed, whole = concatenated(listed, more), [*whole, *more]
    listed, whole = concatenated((7, 7), listed), [7, 7, *whole]
    assert list(listed) == [listed[n] for n in range(len(whole))] == whole
    assert (listed[-2], set(as_bitmap(listed))) == (whole[-2], set(whole))


async def history_of(session, length):
    ids = [await session.record("text", **SECRET)]
    while len(ids) < length:
        ids.append(await session.record("turn", role="llm", inputs=ids))
    return ids


async def test_a_retry_from_another_handle_gets_its_first_answer(client):
    once = f'{ALLOW}Unauthorized(i) :- Actions(i, _), PriorCall(_, "pay", _).'
    async with client.session(once) as session:
        ids = await history_of(session, 40)
        await session.record("last", inputs=ids, id="r")
        first = await session.check_tool_call("pay", {}, ids, id="c")
        fresh, partly = client.attach(session.id), client.attach(session.id)
        await partly.check_message("text", ids[:20])
        for handle in (session, fresh, partly):
            assert await handle.check_tool_call("pay", {}, ids, id="c") == first
            await handle.record("last", inputs=ids, id="r")
            for tool, other in (("pay", ids[:-1]), ("pay", ids[::-1]), ("refund", ids)):
                with pytest.raises(InvalidRequest, match="other content"):
                    await handle.check_tool_call(tool, {}, other, id="c")
        assert first and not await session.check_tool_call("pay", {}, ids)


async def test_another_client_can_retry_with_the_whole_list_after_a_reload(make_stack):
    stack = make_stack()
    async with tidegate.connect(stack.agent) as client:
        session = await client.session(TAINT).open()
        ids = await history_of(session, 40)
        first = await session.decide(check := Check("c", SEND, tuple(ids)))
    stack.workers[0].kill()
    stack.add_worker()
    async with plain(stack.agent) as other:
        again = await other.ask(session.id, msgspec.to_builtins(check))
    assert (again["id"], again["verdict"]) == (first.id, "deny")


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"extends": "nothing", "inputs": ()}, "no record or check"),
        ({"extends": "short", "inputs": ()}, "16 inputs or more"),
        ({"extends": "long"}, "needs `inputs`"),
        ({"extends": "long", "inputs": ("nothing",)}, "no message"),
    ],
)
async def test_a_list_that_cannot_be_extended_is_an_error(client, fields, why):
    async with client.session(TAINT) as session:
        ids = await history_of(session, 20)
        await session.record("text", inputs=ids[:2], id="short")
        await session.record("text", inputs=ids, id="long")
        for operation in (Check("c", SEND, **fields), Record("r", "", "user", **fields)):
            with pytest.raises(InvalidRequest, match=why):
                await session.send(operation)


async def test_a_session_of_20_000_messages_that_each_list_all_before_works(stack):
    async with tidegate.connect(stack.agent) as client, client.session(TAINT) as session:
        ids = [await session.record("text", **SECRET)]
        while len(ids) < 20_000:
            ids.append(await session.record("turn", role="llm", inputs=ids, wait=False))
            if len(ids) % 20 == 0:
                assert not await session.check_tool_call("send", {"key": "k"}, ids)
    async with storage_of(stack) as storage:
        assert sum(len(entry.data) for entry in await stored(storage, session.id)) < 20_000 * 600


@pytest.mark.parametrize("shape", ["in order", "two agents", "out of order"])
def test_the_engine_runs_as_many_lines_for_a_step_at_any_length(shape):
    book, history, lines = Shortening().open(TAINT), [], []

    def count(frame, event, arg):
        lines[-1] += 1
        return count

    for n in range(1_000):
        results = [book.record("text", **SECRET) for _ in range(2)]
        history += {"in order": results, "two agents": results[:1]}.get(shape, results[::-1])
        turn = book.lists.shorten(requests.record("turn", role="llm", inputs=history))
        history.append(turn[0].id)
        check = book.lists.shorten(Check(f"c{n}", SEND, tuple(history)))
        lines.append(0)
        sys.settrace(count if n % 900 in range(20, 60) else None)
        for operation, _ in (turn, check):
            Logbook.apply(book, operation)
        sys.settrace(None)
        book.lists.add(check[1])
        assert len(check[0].inputs) <= 3 or n < 10
    assert 0 < max(lines[900:]) <= 1.1 * max(lines[:100])
