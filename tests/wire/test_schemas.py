"""The published schemas, and clients that are written from them."""

import json
import os
import re
import secrets
import shutil
import subprocess
from pathlib import Path

import jsonschema_rs
import pytest

from schemas.generate import documents
from tests.deploy.plain import NO_SENDING, plain
from tests.stacks import log_of

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"


def validator(name):
    return jsonschema_rs.validator_for(json.loads((ROOT / "schemas" / name).read_text()))


@pytest.mark.skipif(not shutil.which("node"), reason="needs node")
def test_every_pattern_in_the_schemas_means_the_same_in_javascript():
    text = "".join(path.read_text() for path in (ROOT / "schemas").glob("*.json"))
    patterns = set(re.findall(r'"pattern": (".*")', text))
    script = f"""
        const samples = ["a-1_B", "a\\n", "", "a.b"];
        const tried = [{",".join(patterns)}].map(p => samples.map(s => RegExp(p, "u").test(s)));
        console.log(JSON.stringify(tried));
    """
    told = subprocess.check_output(["node", "-e", script])
    assert json.loads(told) == [[True, False, False, False]]


def shown_output(example):
    return re.search(r"```text\n(.*?)```", (EXAMPLES / example / "README.md").read_text(), re.S)[1]


def test_the_schemas_are_current():
    stored = {path.name: path.read_text() for path in (ROOT / "schemas").glob("*.json")}
    stale = [name for name, text in documents().items() if stored.pop(name, None) != text]
    assert not stale and not stored, "run `python -m schemas.generate`"


def test_the_request_schema_refuses_what_a_worker_would():
    requests = validator("request.schema.json")
    for operation in ({"op": "end"}, {"op": "end", "id": "a b"}, {"op": "end", "id": "e", "x": 1}):
        assert not requests.is_valid({"session": "s", "operation": operation})


async def test_plain_requests_open_record_and_check_as_the_schemas_say(stack):
    session, tool = secrets.token_hex(), {"kind": "tool", "name": "send", "args": '{"to": "x"}'}
    exchange = [
        ({"op": "open", "id": "o", "policy": {"text": NO_SENDING}}, {"type": "done"}),
        ({"op": "record", "id": "m", "role": "user", "contents": "Hello"}, {"type": "done"}),
        ({"op": "check", "id": "1", "action": tool, "inputs": ["m"]}, {"verdict": "deny"}),
        ({"op": "check", "id": "2", "action": tool | {"name": "read"}}, {"verdict": "allow"}),
        ({"op": "check", "id": "3", "action": tool, "inputs": ["?"]}, {"code": "invalid_request"}),
        ({"op": "end", "id": "e"}, {"type": "done"}),
    ]
    async with plain(stack.agent) as agent, plain(stack.worker, storage=True) as storage:
        for operation, gist in exchange:
            request = {"session": session, "operation": operation}
            validator("request.schema.json").validate(request)
            reply = await agent.ask(request)
            validator("reply.schema.json").validate(reply)
            assert gist.items() <= reply["result"].items()
            stream, subject = log_of(session)
            last = await storage.nats.jsm().get_msg(stream, subject=subject)
            validator("log-entry.schema.json").validate(json.loads(last.data))


async def test_asyncapi_describes_the_operators_requests_and_their_replies(stack):
    api = json.loads((ROOT / "schemas/asyncapi.json").read_text())

    def validate(message, value):
        schema = {
            "$ref": f"#/components/messages/{message}/payload",
            "components": api["components"],
        }
        jsonschema_rs.Draft7Validator(schema).validate(value)

    subject = api["channels"]["admin"]["address"].format(tenant="default", principal="operator")
    async with plain(stack.operator) as operator:
        for request in (
            {"op": "status"},
            {"op": "list_sessions"},
            {"op": "read_log", "session": "?"},
        ):
            validate("adminRequest", request)
            reply = await operator.nats.request(subject, json.dumps(request).encode(), 20)
            validate("adminReply", json.loads(reply.data))
    facts = {"op": "open", "id": "o", "policy_metadata": [["a", "b", "c"]]}
    validate("request", {"session": "s", "operation": facts})


@pytest.mark.skipif(
    not (shutil.which("node") and (EXAMPLES / "node/node_modules").exists()),
    reason="needs node, and `npm install --prefix examples/node`",
)
def test_the_node_client_records_checks_and_gets_cleaned_text(stack):
    env = os.environ | {"TIDEGATE_PROFILE": str(stack.agent)}
    programs = (EXAMPLES / "node" / name for name in ("agent.js", "guarded.js"))
    told = (subprocess.check_output(["node", each], env=env, encoding="utf-8") for each in programs)
    assert "".join(told) == shown_output("node")
