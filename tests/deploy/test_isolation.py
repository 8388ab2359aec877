"""What an agent's credentials cannot do, tried with a plain NATS client."""

import json
import secrets

import nats
import pytest

import tidegate
from tests.deploy.plain import ALLOW, plain, verdict
from tests.stacks import log_of
from tidegate.client.admin import Admin

CHECK = {"op": "check", "id": "c", "action": {"kind": "tool", "name": "send"}}
OPEN = {"op": "open", "id": "o", "policy": {"text": ALLOW}}


@pytest.fixture
async def agent(stack):
    async with plain(stack.agent) as client:
        yield client


@pytest.fixture
async def workers(stack):
    async with tidegate.connect(stack.operator) as operator:
        return [worker.id for worker in (await Admin(operator).status()).workers]


async def test_the_server_takes_nobody_without_credentials(stack):
    async def quietly(_):
        pass

    with pytest.raises(nats.errors.Error, match="Authorization Violation"):
        await nats.connect(stack.url, allow_reconnect=False, error_cb=quietly)


async def test_an_agent_publishes_only_as_itself_and_never_to_storage(agent):
    for subject in (
        "tidegate.v1.other.agent.any",
        "tidegate.v1.default.billing.any",
        "tidegate.v1.default.billing.to.w",
        "tidegate.v1.default.operator.admin",
        "tidegate.v1.default.agent.via.w",
        "tidegate.log.default.s",
        "tidegate.state.default.configuration",
        "tidegate.asks.default.s.c",
        "tidegate.approvals.default",
        "tidegate.workers",
        "_INBOX.default.billing.x",
        "_TIDEGATE.storage.x",
        "$JS.API.STREAM.MSG.GET.TIDEGATE_LOG_default",
        "$JS.API.CONSUMER.CREATE.TIDEGATE_LOG_default",
        "$KV.x.y",
    ):
        await agent.nats.publish(subject, b"{}")
        assert ["permissions violation" in e for e in await agent.refusals()] == [True], subject
    await agent.nats.publish("tidegate.v1.default.agent.any", b"{}")
    assert await agent.refusals() == []


async def test_an_agent_hears_only_its_own_inbox(agent):
    for subject in (
        ">",
        "_INBOX.>",
        "_INBOX.default.*.>",
        "_INBOX.default.billing.>",
        "_INBOX.other.agent.>",
        "_TIDEGATE.>",
        "tidegate.v1.default.agent.any",
        "tidegate.log.default.*",
        "tidegate.approvals.default",
    ):
        for queue in ("", "tidegate"):
            await agent.nats.subscribe(subject, queue)
            assert len(await agent.refusals()) == 1, subject
    await agent.nats.subscribe("_INBOX.default.agent.x")
    assert await agent.refusals() == []


@pytest.mark.parametrize("owner", [("billing", "default"), ("agent", "other")], ids=str)
async def test_anothers_session_can_be_neither_read_nor_written(stack, agent, owner):
    async with tidegate.connect(stack.profile(*owner)) as client, client.session(ALLOW) as session:
        message = await session.record("secret", role="user")
        for operation in (
            CHECK,
            {"op": "record", "id": "r", "contents": "forged", "role": "user"},
            {"op": "protect", "id": "g", "guard": {}},
            {"op": "poll", "id": "p", "check": message},
            {"op": "review", "id": "v", "check": message, "grant": True},
            {"op": "end", "id": "e"},
        ):
            reply = await agent.ask({"session": session.id, "operation": operation})
            assert reply["result"]["code"] == "invalid_request", operation
            assert "position" not in reply  # even its length is not the stranger's to know
        for op in ("read_log", "delete_session"):
            reply = await agent.ask({"op": op, "session": session.id}, "admin")
            assert "admin" in reply["error"]["message"] and "result" not in reply
        # In another tenant the same id is another session.
        opened = await agent.ask({"session": session.id, "operation": OPEN})
        assert opened["result"]["type"] == ("done" if owner[1] == "other" else "error")
        async with tidegate.connect(stack.profile("operator", owner[1])) as operator:
            events = [event async for event in Admin(operator).events(session.id)]
        assert [event.principal for event in events] == [owner[0]] * 2


async def test_an_operator_has_no_say_in_another_tenant(stack):
    async with (
        tidegate.connect(stack.agent) as client,
        client.session(f"{ALLOW}\n// @ask\nUnauthorized(i) :- Actions(i, _).") as session,
        tidegate.connect(stack.profile("operator", "other")) as stranger,
    ):
        asked = await session.check_tool_call("send")
        with pytest.raises(tidegate.InvalidRequest):
            await stranger.approve(asked.id)
        with pytest.raises(tidegate.InvalidRequest):
            await anext(Admin(stranger).events(session.id))
        assert await Admin(stranger).ask(asked.id) is None
        assert (await session.check_tool_call("send")).verdict == "ask"


async def test_nothing_in_a_message_claims_a_role(stack, agent):
    policy = """
        IsAuthorized(i) :- Actions(i, _), HasRole("admin").
        IsAuthorized(i) :- Actions(i, _), Principal("operator").
    """
    assert await verdict(stack.operator, policy) == "allow"
    session = secrets.token_hex()
    rows = [["HasRole", "admin", ""], ["PrincipalRole", "agent", "admin"]]
    opening = OPEN | {"policy": {"text": policy}, "entity": "operator", "policy_metadata": rows}
    await agent.ask({"session": session, "operation": opening})
    request = {"session": session, "operation": CHECK | {"entity": "operator", "metadata": rows}}
    for claim in ({"roles": ["admin"]}, {"principal": "operator"}, {"tenant": "other"}):
        for body in (request | claim, request | {"operation": CHECK | claim}):
            assert (await agent.ask(body))["result"]["code"] == "invalid_request"
    headers = {"Nats-Request-Info": '{"user": "operator"}', "Principal": "operator"}
    body = json.dumps(request).encode()
    reply = await agent.nats.request(f"{agent.prefix}.any", body, 20, headers=headers)
    assert json.loads(reply.data)["result"]["verdict"] == "deny"


async def test_a_reply_cannot_be_steered_elsewhere(stack, agent, workers):
    """A worker's own credentials could reach the first five, and its storage's the rest."""
    async with (
        plain(stack.profile("billing")) as billing,
        plain(stack.profile("agent", "other")) as other,
        plain(stack.operator) as operator,
        plain(stack.worker) as pool,
        plain(stack.worker, storage=True) as storage,
    ):
        kept = {"session": secrets.token_hex(), "operation": OPEN}
        stream, subject = log_of(kept["session"])
        steered = subject.replace(kept["session"], "steered")
        targets = {
            "_INBOX.default.billing.x": billing,
            "_INBOX.other.agent.x": other,
            "tidegate.approvals.default": operator,
            "tidegate.v1.default.operator.via.w": pool,
            "_TIDEGATE.worker.x": pool,
            steered: None,
            f"$JS.API.STREAM.PURGE.{stream}": None,
            f"$JS.API.STREAM.DELETE.{stream}": None,
        }
        heard = [await who.nats.subscribe(subject) for subject, who in targets.items() if who]
        for who in (billing, other, operator, pool):
            assert await who.refusals() == []
        await agent.ask(kept)
        endings = ["any", "admin", *(f"to.{worker}" for worker in workers)]
        for ending in endings:
            for body in (json.dumps(kept).encode(), b'{"op": "status"}', b"not JSON"):
                for target in targets:
                    await agent.nats.publish(f"{agent.prefix}.{ending}", body, target)
        for ending in endings:  # answered after whatever came before
            await agent.ask(kept, ending)
        for who in (billing, other, operator, pool):
            await who.refusals()
        assert [subscription.pending_msgs for subscription in heard] == [0] * len(heard)
        logs = await storage.nats.jsm().stream_info(stream, "tidegate.log.>")
        assert subject in logs.state.subjects
        assert steered not in logs.state.subjects


async def test_the_connection_that_replies_cannot_reach_storage(stack):
    async with plain(stack.worker) as pool:
        for subject in (
            "$JS.API.STREAM.LIST",
            "tidegate.log.default.s",
            "tidegate.state.default.x",
        ):
            await pool.nats.publish(subject)
            assert len(await pool.refusals()) == 1


MALFORMED = [
    b"",
    b"\xff\xfe",
    b"null",
    b"[]",
    b"[1]",
    b"{}",
    b'{"session": "s"}',
    b'{"session": 5, "operation": {}}',
    b'{"session": "", "operation": {"op": "end", "id": "e"}}',
    b'{"session": "\\ud800", "operation": {"op": "end", "id": "e"}}',
    b'{"session": "s", "operation": {"op": "fly", "id": "e"}}',
    b'{"session": "s", "operation": {"op": "open", "id": "a b.>"}}',
    b'{"session": "s", "operation": {"op": "open", "id": "o\\n"}}',
    b'{"session": "a", "session": "b", "operation": {"op": "open", "id": "o"}}',
    b'{"session": "s", "operation": {"op": "open", "id": "o"}, "budget_ms": 1e999}',
    b'{"session": "%b", "operation": {"op": "open", "id": "o"}}' % (b"s" * 100_000),
    b'{"op": "read_log", "session": "s", "cursor": %b}' % (b"9" * 5_000),
    b"[" * 100_000,
    b"[%b{}]" % (b"{}," * 5_000),
]


async def test_malformed_messages_get_an_error_and_leave_the_workers_serving(stack, agent, workers):
    for body in MALFORMED:
        for worker in workers:
            reply = await agent.ask(body, f"to.{worker}")
            assert reply["result"].get("code") == "invalid_request", body[:80]
    async with plain(stack.operator) as operator:
        for body in MALFORMED:
            assert (await operator.ask(body, "admin"))["error"]["code"] == "invalid_request"

    # Frames that no client library would write, and that nats-py's own parser dies on.
    subjects = [
        f"{agent.prefix}.{end}".encode() for end in ("admin", *(f"to.{w}" for w in workers))
    ]
    inbox = agent.inbox.encode()
    for subject in subjects:
        agent.nats._transport.write(
            b"PUB %b %b.\xff 2\r\n{}\r\n" % (subject, inbox)
            + b"PUB %b 2\r\n{}\r\n" % subject
            + b"HPUB %b %b.x 8 10\r\nNATS/1.0{}\r\n" % (subject, inbox)
            + b"HPUB %b %b.x 4 4\r\n\xff\r\n\0\r\n" % (subject, inbox)
            # The longest reply subject that fits in a request leaves no room in the answer.
            + b"PUB %b %b.%b 0\r\n\r\n" % (subject, inbox, b"x" * (4_085 - len(subject + inbox)))
        )
    for worker in workers:
        session = secrets.token_hex()
        batch = [{"session": session, "operation": operation} for operation in (OPEN, CHECK)]
        assert (await agent.ask(batch, f"to.{worker}"))[1]["result"]["verdict"] == "allow"
    assert all(worker.alive for worker in stack.workers)
    assert not [line for worker in stack.workers for line in worker.output if "Traceback" in line]
