import asyncio
import json
import time
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

import tidegate
from tests.cli.commands import started
from tests.stacks import Rig
from tests.worker.support import storage_of
from tidegate.cli.decisions import parse_since
from tidegate.client.feed import RowCounts
from tidegate.wire.feed import FeedRow
from tidegate.wire.log import Shadowed
from tidegate.worker.storage import feed

NOW, DAY = time.time(), 86_400
MANY = 9_000  # rows, which take several pages and overfill a pipe


def row(id, tool, verdict, *rules, age=0, entity="", **more):
    return FeedRow(f"s/{id}", NOW - age, "s", "agent", entity, "tool", tool, verdict, rules, **more)


ROWS = [
    row("old", "send", "deny", "web-to-mail", age=9 * DAY),
    row("a", "send", "deny", "web-to-mail", "after-hours", entity="ann", age=DAY),
    row("b", "send", "deny", "web-to-mail", enforced=False),
    row("c", "read", "allow", entity="ann", shadows=(Shadowed("r2", "deny", ("no-reads",)),)),
    row("d", "\x1b[2J", "ask", "big", shadows=(Shadowed("r2", "ask", ("renamed",)),)),
    row("e", "pay", "ask", "big", shadows=(Shadowed("r2", "ask", undecided="too slow"),)),
]


async def put(stack, rows, tenant="default"):
    async with storage_of(stack) as storage:
        await feed.publish(storage, tenant, rows, float("inf"))


@pytest.fixture(scope="module")
def fed(tmp_path_factory):
    tenants = {name: {"agent": [], "operator": ["admin"]} for name in ("default", "many")}
    stack = Rig(tmp_path_factory.mktemp("fed"), workers=1, tenants=tenants).start()
    many = [row(n, "read", "allow", "reads") for n in range(MANY)]
    for rows, tenant in [(ROWS, "default"), (ROWS[1:3], "default"), (many * 2, "many")]:
        asyncio.run(put(stack, rows, tenant))
    yield stack
    stack.kill()


@pytest.fixture
def decisions(fed, cli):
    async def run(words, profile=fed.operator, code=0):
        return await cli("decisions", *words.split(), "--profile", profile, code=code)

    return run


def objects(ran):
    return [json.loads(line) for line in ran.out.splitlines()]


@pytest.mark.service
class TestOnAFeedWithRepeats:
    @pytest.mark.parametrize(
        ("words", "ids"),
        [
            ("", "old a b c d e"),
            ("--since 7d --verdict deny", "a b"),
            ("--since 12h --verdict allow,ASK", "c d e"),
            ("--rule after-hours --rule big", "a d e"),
            ("--tool send --entity ann", "a"),
            ("--shadow-differs", "c"),
            ("--not-enforced", "b"),
            ("--since 2999-01-01", ""),
        ],
    )
    async def test_filters_choose_rows_and_each_comes_once(self, decisions, words, ids):
        found = objects(await decisions(f"{words} --json"))
        assert [each["id"] for each in found] == [f"s/{id}" for id in ids.split()]

    async def test_a_row_counts_under_each_of_its_rules(self, decisions):
        ran = await decisions("--since 7d --verdict deny --count-by rule")
        assert ran.out.splitlines() == ["COUNT  RULE", "2      web-to-mail", "1      after-hours"]
        assert objects(await decisions("--entity ann --count-by verdict,rule --json")) == [
            {"verdict": "allow", "rule": "", "count": 1},
            {"verdict": "deny", "rule": "after-hours", "count": 1},
            {"verdict": "deny", "rule": "web-to-mail", "count": 1},
        ]

    async def test_a_shadow_that_never_answered_is_not_taken_to_agree(self, decisions):
        found = objects(await decisions("--count-by shadow --json"))
        counts = {each["shadow"]: each["count"] for each in found}
        assert counts == {"": 3, "allow -> deny": 1, "same": 1, "undecided: too slow": 1}

    async def test_lines_for_people_give_the_notes_and_cannot_steer_a_terminal(self, decisions):
        out = (await decisions("")).out
        assert "s/b  send  rule=web-to-mail  principal=agent  (not enforced)\n" in out
        assert "(shadow: deny no-reads)" in out and "\x1b" not in out

    async def test_repeats_are_dropped_across_pages(self, fed, decisions):
        ran = await decisions("--count-by tool --json", fed.profile("operator", "many"))
        assert ran.json == {"tool": "read", "count": MANY}

    async def test_a_mistake_is_named(self, fed, decisions):
        for words, said in {
            "--verdict denied": "choose from allow",
            "--count-by colour": "choose from rule",
            "--since lately": "--since takes",
            "--count-by rule --follow": "only one",
        }.items():
            assert said in (await decisions(words, code=2)).err
        assert "'admin' role" in (await decisions("", fed.agent, code=2)).err

    async def test_it_is_quiet_when_its_reader_has_gone(self, fed):
        async with started(fed.profile("operator", "many"), "decisions") as process:
            await process.stdout.readline()
            process._transport.get_pipe_transport(1).close()
            assert (await process.stderr.read(), await process.wait()) == (b"", 141)


async def test_a_follower_outlasts_an_outage(make_stack):
    stack = make_stack()
    await put(stack, ROWS[:1])
    async with started(stack.operator, "decisions", "--follow", "--json") as process:
        assert json.loads(await process.stdout.readline())["id"] == "s/old"
        await asyncio.to_thread(stack.restart_server)
        await put(stack, [ROWS[0], replace(ROWS[0], id="s/new")])
        assert json.loads(await process.stdout.readline())["id"] == "s/new"


def test_since_takes_spans_dates_and_times():
    nine = datetime(2026, 3, 1, 9, tzinfo=UTC).timestamp()
    for text in ("2026-03-01T10:00+01:00", "2026-03-01T09:00Z", "2026-03-01 09:00:00 UTC"):
        assert parse_since(text, 0) == nine
    assert parse_since("2026-03-01", 0) == nine - 9 * 3_600
    spans = {"90s": 90, "30m": 1_800, "1.5h": 5_400, "7 days": 7 * DAY, "2w": 14 * DAY}
    assert {text: -parse_since(text, 0) for text in spans} == spans
    for text in ("7", "1month", "1M", "-1d", ""):
        with pytest.raises(tidegate.InvalidRequest):
            parse_since(text, 0)


def test_each_of_two_shadows_is_counted_with_its_own_rules():
    shadows = Shadowed("r2", "allow", ("any",)), Shadowed("f2", "deny", ("no-reads",), floor=True)
    tally = RowCounts(["shadow", "shadow-rule"])
    tally.add([row("a", "read", "allow", shadows=shadows)])
    assert tally.counts == {("same", ""): 1, ("floor: allow -> deny", "no-reads"): 1}
