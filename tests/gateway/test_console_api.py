"""What the console's scripts are told, and what they are refused."""

import secrets
import time

import pytest
from msgspec.structs import replace

import tidegate
from tests.gateway.serving import basic
from tidegate.client.admin import Admin
from tidegate.gateway.console.decisions import MOST_ROWS, DecisionsWanted, FeedTally
from tidegate.wire.feed import FeedPage, FeedRow
from tidegate.worker.storage.feed_rows import selected

ASKING = '// @ask\nUnauthorized(i) :- Actions(i, _).\n#include "tidegate/allow_all.dl"'


async def test_only_the_roles_and_the_tenant_that_may_are_answered(stack, http):
    async def post(who, name, body):
        return await http.post(f"/console/api/{name}", json=body, auth=basic(stack.profile(*who)))

    operator, stranger, entity = ("operator",), ("operator", "other"), secrets.token_hex(8)
    async with (
        tidegate.connect(stack.profile("agent"), timeout=60) as client,
        client.session(ASKING, entity=entity) as session,
    ):
        asked = await session.check_tool_call("pay", {"memo": entity})
        telling = {
            "asks": {"only": asked.id, "room": 1},
            "decisions": {"entity": entity, "since": "1h", "rows": 1},
            "session": {"id": session.id},
        }
        for name, body in telling.items():
            while entity not in (reply := await post(operator, name, body)).text:
                reply.raise_for_status()  # the feed comes a moment later
            assert entity not in (await post(stranger, name, body)).text

        review = {"decision": asked.id, "grant": True}
        others = {
            "review": review,
            "sessions": {},
            "policies": {},
            "policy": {},
            "budgets": {},
            "workers": {},
        }
        for name, body in (telling | others).items():
            assert (await http.post(f"/console/api/{name}", json=body)).status_code == 401
            for who in ("agent", "billing"):
                refused = await post((who,), name, body)
                assert refused.status_code == 400 and entity not in refused.text, name
        search = {"wanted": entity, "sessions": [session.id]}
        assert "'admin' role" in (await post(("agent",), "search", search)).json()[0]["error"]
        assert (await post(("agent",), "caller", {})).json()["waiting"] == 0
        assert (await post(stranger, "review", review)).status_code == 400
        assert (await session.approval(asked)).standing == "pending"


@pytest.mark.parametrize(("who", "roles"), [("agent", []), ("operator", ["admin", "approver"])])
async def test_a_principal_is_told_its_own_roles(stack, who, roles):
    async with tidegate.connect(stack.profile(who), timeout=60) as client:
        assert sorted(await Admin(client).roles()) == roles


class Feed:
    """Answers as a worker does, and counts the rows that it has had to read."""

    def __init__(self, rows):
        self.rows, self.scanned = rows, 0

    async def read(self, request, _):
        batch = self.rows[request.cursor : request.cursor + 500]
        self.scanned += len(batch)
        cursor = request.cursor + len(batch)
        return FeedPage(selected(batch, request.where), cursor, len(self.rows) - cursor)

    async def caught_up(self, tally):
        while (answer := await tally.advance(self, MOST_ROWS))["left"]:
            pass
        return answer


def denials(count):
    start = time.time() - 3_600
    return [
        FeedRow(f"s/c{n}", start + n // 2, "s", "agent", "ann", "tool", "mail", "deny", ("r",))
        for n in range(count)
    ]


async def test_the_feed_is_read_once_and_a_repeat_is_counted_once():
    *rows, late = denials(3_000)
    feed, tally = Feed(rows.copy()), FeedTally(DecisionsWanted())
    await feed.caught_up(tally)
    feed.rows += [rows[0], late, rows[-2]]
    answer = await feed.caught_up(tally)
    assert feed.scanned == len(feed.rows)
    assert sum(answer["verdicts"]["deny"]) == answer["rules"][0]["count"] == 3_000
    newest = [f"c{n}" for n in reversed(range(3_000))][:MOST_ROWS]
    assert [row["step"] for row in answer["rows"]] == newest


@pytest.mark.parametrize(("entity", "left"), [("", [""]), ("ann", [])])
async def test_an_erased_entity_leaves_the_rows_that_were_kept(entity, left):
    feed, tally = Feed(denials(1)), FeedTally(DecisionsWanted(entity=entity))
    assert [row["entity"] for row in (await feed.caught_up(tally))["rows"]] == ["ann"]
    feed.rows.append(replace(feed.rows[0], entity=""))
    assert [row["entity"] for row in (await feed.caught_up(tally))["rows"]] == left
