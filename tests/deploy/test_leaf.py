"""Workers and agents on a leaf node, with the log in a hub's JetStream."""

import json

import pytest

import tidegate
from tests.deploy.own_server import printed
from tests.deploy.test_readers import assert_reads
from tests.stacks import free_ports
from tests.worker.support import ASK, TAINT, secret, verdict
from tidegate.client.admin import Admin
from tidegate.deploy.processes import start_server, start_worker
from tidegate.errors import InvalidRequest
from tidegate.worker.storage.jetstream import STATE
from tidegate.worker.storage.streams import StreamInfo, StreamState, check_stream


@pytest.mark.parametrize("own_jetstream", [False, True], ids=["bare", "with-its-own"])
async def test_a_leaf_node_keeps_the_log_in_its_hub(cli, keep, tmp_path, own_jetstream):
    hub_port, link, port = free_ports(3)
    folder = tmp_path / "deployment"
    await cli("init", "--dir", folder, "--url", f"nats://127.0.0.1:{port}")
    (folder / "hub.conf").write_text(f"""
        listen: 127.0.0.1:{hub_port}
        jetstream {{ domain: hub, store_dir: {json.dumps(str(tmp_path / "hub"))} }}
        leafnodes {{ listen: 127.0.0.1:{link} }}
        accounts {{ TIDEGATE {{ jetstream: enabled, users: [{{user: leaf, password: p}}] }} }}
    """)
    own = f"jetstream {{ domain: edge, store_dir: {json.dumps(str(tmp_path / 'edge'))} }}"

    accounts = "".join(printed("server.conf").partition("accounts {")[1:])
    accounts = accounts.replace("$JS.API", "$JS.hub.API")
    accounts = accounts if own_jetstream else accounts.replace("jetstream: enabled", "")

    def start_leaf():
        (folder / "leaf.conf").write_text(f"""
            listen: 127.0.0.1:{port}
            server_name: edge
            {own * own_jetstream}
            leafnodes {{ remotes: [{{url: "nats://leaf:p@127.0.0.1:{link}", account: TIDEGATE}}] }}
            {accounts}
        """)
        return keep(start_server(folder / "leaf.conf"))

    hub = keep(start_server(folder / "hub.conf"))
    await cli("init", "--dir", folder, "--jetstream-domain", "hub")
    await cli("init", "add", "siem", "--role", "feed-reader", "--offline", "--dir", folder)
    start_leaf()
    await cli("init", "apply", "--dir", folder)
    await assert_reads(folder)
    worker = keep(start_worker(folder / "worker.toml"))
    async with (
        tidegate.connect(folder / "agent.toml", timeout=30) as client,
        tidegate.connect(folder / "operator.toml") as operator,
    ):
        admin, session = Admin(operator), await client.session(TAINT + ASK).open()
        await secret(session)
        asked = await session.check_tool_call("pay", {})
        worker.kill()
        keep(start_worker(folder / "worker.toml"))
        assert [await verdict(session, key=key) for key in "kj"] == ["deny", "allow"]
        hub.kill()
        keep(start_server(folder / "hub.conf"))
        assert await verdict(session) == "deny"
        assert [ask.decision async for ask in admin.asks()] == [asked]
        assert len([event async for event in admin.events(session.id)]) == 6
        await admin.delete_session(session.id)
        assert [each async for each in admin.sessions()] == []
    assert list((tmp_path / "hub").rglob("TIDEGATE_STATE"))
    assert not list(tmp_path.glob("edge/**/TIDEGATE_*"))


def test_a_clustered_hub_must_name_a_safe_version():
    config = STATE | {"num_replicas": 1, "max_bytes": -1}

    def check(**more):
        check_stream(StreamInfo(config | more, StreamState(0, 0, ""), {"name": "hubs"}), STATE, "")

    check(metadata={"_nats.ver": "2.11.0"})
    with pytest.raises(InvalidRequest, match=r"hub of unknown version.*2\.11 or later"):
        check()
