"""FastStream services on a NATS server of their own, each a principal of Tidegate."""

import asyncio
import os
import re
import subprocess
import sys
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from faststream import AckPolicy
from faststream.nats import JStream, NatsBroker, NatsMessage, NatsResponse, PullSub, TestNatsBroker
from pydantic import BaseModel, SecretStr

import tidegate
from tests.deploy.plain import seen_by_server
from tests.integrations.world import ALLOW, ASK_TO_PAY, PAGE, TAINT, no_email_after
from tidegate.client.session import current_session
from tidegate.deploy.local import LOOPBACK, free_port
from tidegate.deploy.processes import Child, start_server
from tidegate.integrations.faststream import INBOUND, TidegateMiddleware

EXAMPLE = Path(__file__).parents[2] / "examples/microservices"
SERVICES = ("reader", "writer", "desk", "mailer")


@pytest.fixture
def url(tmp_path, keep):
    listen, config = f"{LOOPBACK}:{free_port()}", tmp_path / "shop.conf"
    config.write_text(f'listen: "{listen}"\njetstream {{ store_dir: "{tmp_path}" }}\n')
    keep(start_server(config))
    return f"nats://{listen}"


class Shop:
    """`seen` gets what each handler puts there, and `errors` what escapes one."""

    def __init__(self, url, stack):
        self.url, self.stack, self.brokers = url, stack, []
        self.seen = asyncio.Queue()

    def service(self, principal=None, policy=TAINT, **options):
        profile = principal and self.stack.profile(principal)
        gates = [TidegateMiddleware(policy, profile=profile, **options)] if principal else []
        self.brokers.append(NatsBroker(self.url, logger=None, middlewares=gates))
        return self.brokers[-1]

    async def start(self):
        for broker in self.brokers:
            await broker.start()
            await seen_by_server(broker.connection)

    async def next(self):
        return await asyncio.wait_for(self.seen.get(), 30)

    async def mails(self):
        """Whether a mail may go that names no inputs at all."""
        return bool(await tidegate.check_tool_call_async("send_email", {}, []))


@pytest.fixture
async def shop(url, stack):
    made = Shop(url, stack)
    yield made
    for broker in made.brokers:
        await broker.stop()


async def read(poisoned: bool):
    if poisoned:
        await tidegate.record_async(PAGE, result_of=("read_page", {}))


class Note(BaseModel):
    text: str
    key: SecretStr = SecretStr("hunter2")


@pytest.mark.parametrize("way", ["publish", "publisher", "decorator", "forwarded", "sync"])
async def test_what_a_handler_publishes_carries_its_session(shop, way):
    first, second, outside = shop.service("agent"), shop.service("billing"), shop.service()
    publisher, shared = first.publisher("notes"), {"trace": "7"}

    async def relay(poisoned: bool, message: NatsMessage):
        await read(poisoned)
        if way == "decorator":
            return Note(text="a note")
        if way == "publisher":
            return await publisher.publish({"text": "a note"}, headers=shared)
        headers = {"Tidegate-Context": "stale"} if way == "forwarded" else shared
        return await first.publish("a note", "notes", headers=headers)

    def relay_in_a_thread(poisoned: bool):
        if poisoned:
            tidegate.record(PAGE, result_of=("read_page", {}), wait=False)
        return "a note"

    handler = relay_in_a_thread if way == "sync" else relay
    first.subscriber("jobs")(publisher(handler) if way in ("decorator", "sync") else handler)

    @second.subscriber("notes")
    async def mail():
        await shop.seen.put(await shop.mails())

    await shop.start()
    for poisoned in (True, False):
        await outside.publish(poisoned, "jobs")
        assert await shop.next() == (not poisoned)
    assert shared == {"trace": "7"}


@pytest.mark.parametrize("by_publisher", [False, True])
async def test_a_requester_depends_on_the_reply(shop, by_publisher):
    asker, reader, outside = shop.service("agent"), shop.service("billing"), shop.service()
    publisher = asker.publisher("read")

    @reader.subscriber("read")
    async def answer(poisoned: bool):
        await read(poisoned)
        return "a summary"

    @asker.subscriber("jobs")
    async def ask(poisoned: bool):
        if by_publisher:
            reply = await publisher.request(poisoned, timeout=30)
        else:
            reply = await asker.request(poisoned, "read", timeout=30)
        await shop.seen.put((await reply.decode(), await shop.mails()))

    await shop.start()
    for poisoned in (True, False):
        await outside.publish(poisoned, "jobs")
        assert await shop.next() == ("a summary", not poisoned)


async def test_what_comes_with_no_header_is_outside_text(shop):
    policy = no_email_after(INBOUND)
    service, outside = shop.service("agent", policy), shop.service()
    outside.subscriber("echo")(lambda: "an answer")
    pulled = service.subscriber("pulled")

    @service.subscriber("jobs")
    async def handle():
        await shop.seen.put(await shop.mails())

    await shop.start()
    await service.publish("from no session", "jobs")
    assert await shop.next() is False
    async with tidegate.connect(shop.stack.agent) as client:
        async with client.session(policy):
            await service.publish("from a clean session", "jobs")
            assert await shop.next() is True and await shop.mails()
            await service.request("", "echo", timeout=30)
            assert not await shop.mails()
        async with client.session(policy):
            await pulled.get_one(timeout=0.01)
            await seen_by_server(service.connection)
            await outside.publish("text", "pulled")
            assert await pulled.get_one(timeout=30) and not await shop.mails()


async def test_a_header_that_is_passed_on_does_not_cover_another_body(shop):
    policy = no_email_after(INBOUND)
    service, outside = shop.service("agent", policy), shop.service()

    @outside.subscriber("relay")
    async def relay(message: NatsMessage):
        for body in (message.body, PAGE.encode()):
            await outside.publish(body, "jobs", headers=message.headers | {"content-type": ""})

    @outside.subscriber("echo")
    async def echo(message: NatsMessage):
        return NatsResponse(PAGE, headers=message.headers)

    @service.subscriber("jobs")
    async def handle():
        await shop.seen.put(await shop.mails())

    await shop.start()
    when = datetime(2030, 1, 2, tzinfo=UTC)
    async with tidegate.connect(shop.stack.agent) as client:
        for body in (Note(text="é"), {"at": when, "n": Decimal("1.10")}, "text", b"\xff", None):
            async with client.session(policy):
                await service.publish(body, "relay")
                assert [await shop.next(), await shop.next()] == [True, False]
        async with client.session(policy):
            await service.request("hello", "echo", timeout=30)
            assert not await shop.mails()


async def test_a_handler_depends_on_each_of_many_parallel_replies(shop):
    asker, reader = shop.service("agent"), shop.service("billing")
    reader.subscriber("read")(read)
    await shop.start()
    async with tidegate.connect(shop.stack.agent) as client, client.session(TAINT):
        await asyncio.gather(*(asker.request(n == 40, "read", timeout=60) for n in range(80)))
        assert not await shop.mails()


async def test_no_handler_runs_under_a_bad_header_or_another_policy(shop):
    sender, service, outside = shop.service("agent", None), shop.service("billing"), shop.service()

    @service.subscriber("jobs")
    async def handle(body: str):
        await shop.seen.put(body)

    await shop.start()
    await outside.publish("forged", "jobs", headers={"tidegate-context": f"1.chat.{'a' * 32}"})
    await seen_by_server(outside.connection)
    async with tidegate.connect(shop.stack.agent) as client, client.session(ALLOW):
        await sender.publish("lax", "jobs")
        async with client.session(TAINT):
            await sender.publish("honest", "jobs")
            assert await shop.next() == "honest"


async def test_a_redelivery_meets_its_own_ask(shop):
    service, outside = shop.service("agent", ASK_TO_PAY), shop.service()
    stream = JStream("payments", subjects=["pay"])

    @service.subscriber("pay", stream=stream, ack_policy=AckPolicy.MANUAL)
    async def pay(message: NatsMessage):
        decision = await tidegate.check_tool_call_async("pay", {"amount": 5})
        again = message.raw_message.metadata.num_delivered > 1
        await shop.seen.put((current_session().id, decision.id))
        await (message.ack() if again else message.nack())

    await shop.start()
    asks = []
    for _ in range(2):
        await outside.publish("the same words", "pay", stream="payments")
        asks += [await shop.next(), await shop.next()]
    assert asks[0] == asks[1] and asks[2] == asks[3] and asks[0][0] != asks[2][0]


async def test_a_message_id_resumes_a_session_only_for_the_same_message_and_service(shop):
    outside = shop.service()
    for principal in ("agent", "billing"):

        @shop.service(principal).subscriber("jobs")
        async def handle():
            await shop.seen.put(current_session().id)

    await shop.start()
    sessions = []
    for body in ("one", "one", "another"):
        await outside.publish(body, "jobs", headers={"Nats-Msg-Id": shop.url})
        sessions.append({await shop.next(), await shop.next()})
    assert len(sessions[0]) == 2 and sessions[0] == sessions[1] and not sessions[0] & sessions[2]


async def test_a_stored_message_comes_back_if_tidegate_is_away(shop):
    async with tidegate.connect(shop.stack.agent) as client:
        start, failures = client.transport.start, [tidegate.Unavailable("away")]

        async def start_or_fail():
            if failures:
                raise failures.pop()
            await start()

        client.transport.start = start_or_fail
        service = NatsBroker(shop.url, middlewares=[TidegateMiddleware(ALLOW, client=client)])
        shop.brokers.append(service)

        @service.subscriber("jobs", stream="jobs")
        async def handle(message: NatsMessage):
            await shop.seen.put(message.raw_message.metadata.num_delivered)

        await shop.start()
        await service.publish("a job", "jobs", stream="jobs")
        assert await shop.next() == 2


async def test_a_batch_inherits_from_each_senders_session(shop):
    sender, service = shop.service("agent"), shop.service("billing")
    batches = PullSub(batch_size=2, timeout=30, batch=True)

    @service.subscriber("notes", stream="notes", durable="digest", pull_sub=batches)
    async def digest(notes: list[str]):
        await shop.seen.put((notes, await shop.mails()))

    await sender.connect()
    await sender.connection.jetstream().add_stream(name="notes", subjects=["notes"])
    async with tidegate.connect(shop.stack.agent) as client, AsyncExitStack() as sessions:
        for poisoned in (False, True):
            await sessions.enter_async_context(client.session(ALLOW))
            await read(poisoned)
            await sender.publish(f"note {poisoned}", "notes", stream="notes")
        await shop.start()
        assert await shop.next() == (["note False", "note True"], False)


async def test_it_works_in_process_under_the_test_broker():
    broker, verdicts = NatsBroker(middlewares=[TidegateMiddleware(TAINT)]), []

    @broker.subscriber("jobs")
    @broker.publisher("notes")
    async def relay():
        await read(poisoned=True)
        return "a note"

    @broker.subscriber("notes")
    async def mail():
        verdicts.append((await tidegate.check_tool_call_async("send_email", {}, [])).verdict)
        return "done"

    async with TestNatsBroker(broker):
        await broker.publish("a job", "jobs")
        async with tidegate.session(TAINT):
            assert await (await broker.request("a note", "notes")).decode() == "done"
    assert verdicts == ["deny", "allow"]


def test_a_page_stops_a_mail_three_hops_later_and_again_through_a_store(
    make_stack, keep, url, tmp_path
):
    principals = {name: [] for name in ("agent", *SERVICES)} | {"operator": ["admin"]}
    stack = make_stack(tenants={"default": principals})
    env = os.environ | {"SHOP_NATS": url, "SHOP_TICKETS": str(tmp_path / "tickets.db")}

    def day(names, subject):
        services = [
            Child(
                name,
                [sys.executable, EXAMPLE / f"{name}.py"],
                "^ready",
                env | {"TIDEGATE_PROFILE": str(stack.profile(name))},
            )
            for name in names
        ]
        list(map(keep, services))
        command = [sys.executable, EXAMPLE / "ask.py", subject, "returns", "shipping"]
        said = subprocess.check_output(command, env=env, text=True)
        for service in services:
            service.kill()
        return said

    said = day(SERVICES, "topics")
    stack.kill()  # the next day's Tidegate holds nothing of the first day's sessions
    stack = make_stack(tenants={"default": principals})
    said += day(("desk", "mailer"), "reminders")
    assert said == re.search(r"```text\n(.*?)```", (EXAMPLE / "README.md").read_text(), re.S)[1]
