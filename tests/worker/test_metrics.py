"""What workers tell Prometheus, and the alerts that are built on it."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

import tidegate
from tests.stacks import pause
from tests.worker.support import ALLOW, ASK, checking, eventually, http, opening, plain, storage_of
from tidegate.client.admin import Admin
from tidegate.wire.decision import Decision, Reason
from tidegate.wire.log import Event, Shadowed
from tidegate.wire.operations import End, Open
from tidegate.worker import census, counts
from tidegate.worker.settings import WorkerSettings

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "monitoring/alerts.yml"
SERVING = WorkerSettings(http="127.0.0.1:0")


def refusing(tool, id):
    return f'// @id: {id}\nUnauthorized(i) :- Actions(i, a), IsTool(a, "{tool}").\n'


async def scrape(worker):
    families = text_string_to_metric_families((await http(worker, "/metrics"))[1])
    return [sample for family in families for sample in family.samples]


async def series(workers, name, *labels):
    """Every worker's values of a metric, each after these of its labels."""
    samples = [sample for worker in workers for sample in await scrape(worker)]
    named = (sample for sample in samples if sample.name == f"tidegate_{name}")
    return sorted((*map(sample.labels.get, labels), sample.value) for sample in named)


async def comes_to(workers, name, expected):
    async def reached():
        return await series(workers, name, "tenant") == expected

    await eventually(reached)


async def test_only_the_operators_rules_become_labels(make_stack):
    stack = make_stack(settings=SERVING)
    async with tidegate.connect(stack.operator) as operator, tidegate.connect(stack.agent) as agent:
        await Admin(operator).push("office", f"// @id: all\n{ALLOW}{refusing('a', 'no-a')}")
        await Admin(operator).set_floor(f"// @id: base\n{ALLOW}{refusing('b', 'no-b')}")
        async with agent.session(policy_name="office") as session:
            await session.check_tool_calls([("a", {}), ("a", {}), ("c", {})])
        for id in ("no-a", "mine", "mine-too"):
            async with agent.session(f"// @id: {id}-ok\n{ALLOW}{refusing('a', id)}") as session:
                await session.check_tool_calls([("a", {}), ("b", {}), ("c", {})])
    async with plain(stack.agent) as agent:  # a repeat is no new decision
        await agent.many("s", opening(ALLOW), checking("1", "b"), checking("1", "b"))
    assert await series(stack.workers, "rule_decisions_total", "rule", "verdict") == [
        ("(session)", "allow", 3),
        ("(session)", "deny", 3),
        ("all", "allow", 1),
        ("base", "allow", 1),
        ("no-a", "deny", 2),
        ("no-b", "deny", 4),
    ]
    assert ("default", "deny", 9) in await series(
        stack.workers, "decisions_total", "tenant", "verdict"
    )


def test_years_of_revisions_cannot_grow_the_labels_without_end():
    counted = counts.DecisionCounts()
    for number in [*range(counts.MAX_RULE_SERIES + 5), 0]:
        decision = Decision("s/1", "deny", (Reason("block", "", "floor", rule_id=f"r{number}"),))
        counted.add(Event(End("e"), "agent", (), 0.0), decision, Open("o"))
    assert len(counted.rule_decisions) == counts.MAX_RULE_SERIES + 1
    assert counted.rule_decisions["(other)", "deny"] == 5
    assert counted.rule_decisions["r0", "deny"] == 2


def test_a_candidates_verdict_is_counted_beside_the_live_one():
    counted = counts.DecisionCounts()
    shadows = Shadowed("r1", "deny"), Shadowed("r2", "allow", floor=True, undecided="too slow")
    event = Event(End("e"), "agent", (), 0.0, shadows=shadows)
    counted.add(event, Decision("s/1", "allow"), Open("o", policy_name="office"))
    assert counted.shadow_decisions == {
        ("office", "allow", "deny"): 1,
        ("(floor)", "allow", "undecided"): 1,
    }


async def test_one_worker_reports_each_tenant_though_it_is_idle(make_stack):
    stack = make_stack(settings=SERVING)
    async with tidegate.connect(stack.agent) as agent, tidegate.connect(stack.operator) as operator:
        session = await agent.session(ASK).open()
        granted, rejected, *_ = await session.check_tool_calls(("pay", {"n": n}) for n in range(5))
        await operator.approve(granted.id)
        await operator.reject(rejected.id)
    stack.workers[0].kill()
    workers = stack.add_worker(), stack.add_worker()  # which never hear from a client
    await comes_to(workers, "pending_asks", [("default", 3), ("floored", 0), ("other", 0)])
    await comes_to(workers, "stored_sessions", [("default", 1), ("floored", 0), ("other", 0)])
    workers[0].kill()
    left = workers[1:]
    await comes_to(left, "pending_asks", [("default", 3), ("floored", 0), ("other", 0)])
    pause(stack.server)  # a scrape needs nothing of it
    for name in ("stored_bytes", "oldest_ask_seconds"):
        assert [value > 0 for _, value in await series(left, name, "tenant")] == [1, 0, 0]
    assert await series(left, "tenants") == [(3,)]


async def test_more_asks_than_are_read_are_still_counted(make_stack, monkeypatch):
    stack = make_stack()
    async with tidegate.connect(stack.agent) as agent:
        session = await agent.session(ASK).open()
        await session.check_tool_calls(("pay", {"n": n}) for n in range(census.ASK_PAGES + 2))
    monkeypatch.setattr(census, "ASK_PAGE_BYTES", 1)
    async with storage_of(stack) as storage:
        await storage.read_clock()
        count, oldest = await census.waiting_asks(storage, "default")
    assert count == census.ASK_PAGES + 2 and oldest > 0


async def test_the_alerts_and_the_manual_name_the_metrics_that_there_are(make_stack):
    [worker] = make_stack(settings=SERVING).workers
    await eventually(lambda: series([worker], "pending_asks"))
    served = {sample.name for sample in await scrape(worker)}
    assert set(re.findall(r"tidegate_\w+", ALERTS.read_text())) <= served
    declared = re.findall(r"^# TYPE tidegate_(\w+)", (await http(worker, "/metrics"))[1], re.M)
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert [name for name in declared if not re.search(rf"`{name}[`{{]", manual)] == []


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool, from Prometheus")
def test_promtool_accepts_the_alerts_and_sees_each_one_fire():
    cases = Path(__file__).with_name("alert-cases.yml")
    subprocess.run(["promtool", "check", "rules", ALERTS], check=True)
    subprocess.run(["promtool", "test", "rules", cases], check=True)
    for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]:
        assert f'alertname="{rule["alert"]}"' in cases.read_text()
