"""What docs/your-own-nats.md says of other accounts, and of reloads."""

import asyncio
import shlex

import pytest
from msgspec.structs import replace

import tidegate
from tests.deploy.own_server import printed, reload, start_own
from tests.deploy.plain import ALLOW, NO_SENDING, seen_by_server, verdict
from tests.stacks import free_ports
from tests.worker.support import ASK, eventually
from tidegate.bus.connection import open_bus
from tidegate.bus.profile import Profile, find_profile
from tidegate.client.admin import Admin
from tidegate.deploy.processes import start_worker
from tidegate.wire import subjects
from tidegate.worker.storage import registry
from tidegate.worker.storage.jetstream import open_storage


async def test_services_in_another_account_can_do_all_but_act_as_each_other(cli, keep, tmp_path):
    (port,) = free_ports(1)
    url, here = f"nats://127.0.0.1:{port}", ("--dir", tmp_path)
    await cli("init", "--url", url, "--no-default-tenant", *here)
    assert "--tenant" in (await cli("init", "add", "billing", *here, code=2)).err
    for line in printed("principals.sh").splitlines():
        await cli(*shlex.split(line)[1:], "--offline", *here)
    config = printed("server.conf").replace("exports: [", "exports: [\n" + printed("exports.conf"))
    config = config.replace("accounts {", "accounts {\n" + printed("account.conf"))
    server = keep(start_own(tmp_path, port, f"BILLING_PASSWORD: b\nDESK_PASSWORD: d\n{config}"))
    await cli("init", "apply", *here)
    async with open_storage(find_profile(tmp_path / "worker.toml"), "test") as storage:
        assert await registry.tenant_names(storage) == ["shop"]
    (settings := tmp_path / "settings.toml").write_text("cross_account = true")
    for _ in range(2):
        keep(start_worker(tmp_path / "worker.toml", "--settings", str(settings)))
    as_billing, as_desk = (
        Profile(url, "shop", name, name, name[0]) for name in ("billing", "desk")
    )

    async with (
        tidegate.connect(as_billing, timeout=30) as billing,
        tidegate.connect(as_desk, timeout=30) as desk,
    ):
        admin = Admin(desk)
        sessions = [await billing.session(NO_SENDING + ASK).open() for _ in range(8)]
        checks = [each.check_tool_call(tool) for tool in ("send", "read") for each in sessions]
        verdicts = [decision.verdict for decision in await asyncio.gather(*checks)]
        assert verdicts == ["deny"] * 8 + ["allow"] * 8
        assert "Reloaded" in reload(server)

        heard, listeners = asyncio.Queue(), []
        for profile, subject in (
            (as_desk, subjects.approvals("shop")),
            (as_billing, subjects.reviews("shop", "billing")),
        ):
            listeners.append(bus := await open_bus(profile, "_INBOX", "test"))
            await bus.listen(subject, lambda subject, *_: heard.put_nowait(subject.decode()))
            await bus.round_trip()
        asked = await sessions[0].check_tool_call("pay")
        assert await asyncio.wait_for(heard.get(), 30) == subjects.approvals("shop")
        assert [ask.decision.id async for ask in admin.asks()] == [asked.id]
        await desk.approve(asked.id)
        assert await asyncio.wait_for(heard.get(), 30) == subjects.reviews("shop", "billing")
        assert await sessions[0].check_tool_call("pay", asked=asked)
        assert len((await admin.status()).workers) == 2
        with pytest.raises(tidegate.InvalidRequest, match="admin"):
            await Admin(billing).status()

        denied = []
        bus.on_denied = denied.append
        await bus.subscribe(f"{subjects.inbox('shop', 'desk')}.>")
        for subject in subjects.agent_permissions("shop", "desk").publish:
            await bus.publish(subject.replace("*", "all"), reply="_INBOX.shop.billing.x")
        await seen_by_server(bus)
        assert len(denied) == 4
        for bus in listeners:
            await bus.shut()

    with pytest.raises(tidegate.InvalidRequest, match="credentials are not those of"):
        await verdict(replace(as_billing, principal="desk"))


async def test_workers_and_clients_follow_a_raised_max_payload(cli, keep, tmp_path):
    (port,) = free_ports(1)
    await cli("init", "--url", f"nats://127.0.0.1:{port}", "--dir", tmp_path)

    def limited(mib):
        return printed("server.conf").replace("26214400", str(mib * 2**20))

    server = keep(start_own(tmp_path, port, limited(1)))
    await cli("init", "apply", "--dir", tmp_path)
    keep(start_worker(tmp_path / "worker.toml"))
    async with (
        tidegate.connect(tmp_path / "agent.toml", timeout=60) as client,
        tidegate.connect(tmp_path / "operator.toml", timeout=60) as operator,
        open_storage(find_profile(tmp_path / "worker.toml"), "test") as idle,
    ):

        async def known_without_a_refusal():
            return idle.bus.max_payload == 2 * 2**20

        async def carries(mib):
            """To the worker, into the log, and back out."""
            session = await client.session(ALLOW).open()
            try:
                await session.record("x" * int(mib * 2**20))
                return bool([event async for event in Admin(operator).events(session.id)])
            except tidegate.InvalidRequest as error:
                assert "max_payload" in str(error)
                await asyncio.sleep(0.3)
                return False

        assert not await carries(1.5)
        config = tmp_path / "own.conf"
        raised = config.read_text().replace(str(2**20), str(2 * 2**20))
        config.write_text(raised.replace("209715200", "209715201"))
        assert "MaxPending" in reload(server)
        config.write_text(raised)
        assert "Reloaded" in reload(server)
        await eventually(lambda: carries(1.5))
        await eventually(known_without_a_refusal)

        server.kill()
        keep(start_own(tmp_path, port, limited(3)))
        await eventually(lambda: carries(2.5))
