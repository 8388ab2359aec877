"""What each released format stored. Every later version must open it and decide as it did."""

import json
from pathlib import Path

import msgspec
import pytest

import tidegate
from tests.cli.commands import run
from tests.worker.support import storage_of
from tidegate.client.admin import Admin
from tidegate.client.connection import opening_of
from tidegate.wire import subjects
from tidegate.wire.policies import PolicySource

HERE = Path(__file__).parent


async def test_a_log_of_format_1_replays_unchanged(make_stack):
    stack = make_stack()
    async with storage_of(stack) as storage:
        for entry in (HERE / "log-version-1.jsonl").read_bytes().splitlines():
            await storage.put(subjects.log("other", "sample"), entry)
    replayed = await run(stack.profile("operator", "other"), "replay", "sample")
    assert (replayed.code, replayed.out[:16]) == (0, "0 of 6 decisions")


async def test_a_tenant_of_format_2_replays_unchanged_and_goes_on(make_stack):
    """The sample has a pushed policy, a data set, a folded ledger and a session in 8 streams."""
    stack = make_stack()
    async with storage_of(stack) as storage:
        for line in (HERE / "stored-version-2.jsonl").read_text().splitlines():
            stored = json.loads(line)
            await storage.put(stored["subject"], stored["data"].encode())
    replayed = await run(stack.operator, "replay", "sample")
    assert (replayed.code, replayed.out[:17]) == (0, "0 of 10 decisions")

    async with (
        tidegate.connect(stack.profile("billing")) as guest,
        tidegate.connect(stack.operator) as operator,
    ):
        assert [use.limits[0].spent async for use in Admin(operator).budgets()] == ["50.5"]
        session = guest.attach("sample")
        calls = [
            ("send", {}, ["ticket"]),
            ("send", {}, ["another"]),
            ("call", {"to": "eve@evil.test"}, []),
            ("refund", {"amount": 49.51}, []),
            ("refund", {"amount": 49.5}, []),
            ("ping", {}, []),
            ("ping", {}, []),
        ]
        allowed = [bool(await session.check_tool_call(*call)) for call in calls]
        assert allowed == [False, True, False, False, True, True, False]
        approval = await session.approval("sample/asked")
        assert (approval.standing, approval.granted_by) == ("used", ("operator", "second"))
        with pytest.raises(tidegate.InvalidRequest, match="another principal"):
            await guest.session(policy_name="shop", session_id="sample").open()


@pytest.mark.parametrize(
    ("included", "marked"),
    [
        ("// @ask", False),
        ("// @ask\n// @approvers: 2", True),
        ("/* @role: finance */", True),
        ('.input Blocked( data = "denylist")', True),
        (".input Blocked", False),
    ],
)
def test_a_policy_that_an_older_worker_would_misread_is_sent_with_a_field_that_it_refuses(
    included, marked
):
    source = PolicySource('#include "more.dl"', includes={"more.dl": included})
    assert (b'"language":2' in msgspec.json.encode(opening_of("o", source))) == marked
