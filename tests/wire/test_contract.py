"""The schemas as TypeScript's users meet them, and the protocol's page against the wire types."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from typing import get_args

import jsonschema_rs
import pytest

from schemas.generate import documents
from tests.worker.support import ASK, checking, opening, plain
from tidegate.wire.admin import AdminRequest
from tidegate.wire.envelope import Reply, Request
from tidegate.wire.operations import Operation

PROTOCOL = Path(__file__).parents[2] / "docs/protocol.md"
TYPESCRIPT = Path(__file__).with_name("typescript")
TOOLS = TYPESCRIPT / "node_modules/.bin"


@pytest.mark.skipif(
    not (shutil.which("node") and TOOLS.exists()),
    reason="needs node, and `npm install --prefix tests/wire/typescript`",
)
def test_the_schemas_give_types_that_take_a_right_program_and_refuse_a_wrong_one(tmp_path):
    for name, text in documents().items():
        (tmp_path / name).write_text(text)
    generate = [TOOLS / "json2ts", "-i", "*.schema.json", "-o", ".", "--additionalProperties=false"]
    subprocess.run([*generate, "--no-format"], cwd=tmp_path, check=True)
    shutil.copy(TYPESCRIPT / "program.ts", tmp_path)
    compile = [TOOLS / "tsc", "--strict", "--noEmit", "--target", "es2022", "program.ts"]
    subprocess.run(compile, cwd=tmp_path, check=True)
    types = "".join(path.read_text() for path in tmp_path.glob("*.d.ts"))
    code = re.sub(r'/\*.*?\*/|"[^"]*"', "", types, flags=re.DOTALL)
    assert re.findall(r".*\b(?:never|unknown|any)\b.*", code) == []
    assert re.findall(r"export \w+ (\w+\d|Record|Request|Event)\b", code) == []


def test_no_schema_has_a_tuple_that_older_generators_read_as_empty():
    assert [name for name, text in documents().items() if "prefixItems" in text] == []


async def test_admin_replies_fit_the_schema_of_their_request(stack):
    schema = json.loads(documents()["admin.schema.json"])
    async with plain(stack.operator) as operator:
        await operator.many("contract", opening(ASK), checking("1", "pay"))
        for op in schema["properties"]:
            pair = jsonschema_rs.validator_for(schema | {"required": [op]})
            request = {"op": op} | ({"session": "contract"} if op == "read_log" else {})
            if op.startswith(("list_", "read_", "status")):
                body = json.dumps(request).encode()
                reply = await operator.connection.request(f"{operator.prefix}.admin", body, 60)
                assert "result" in json.loads(reply.data), op
                pair.validate({op: {"request": request, "reply": json.loads(reply.data)}})
        await operator.ask("contract", {"op": "end", "id": "e"})


def test_the_protocols_page_names_every_operation():
    page = PROTOCOL.read_text()
    names = [kind.__struct_config__.tag for kind in get_args(Operation)]
    names += [*Request.__struct_fields__, *Reply.__struct_fields__]
    assert [name for name in names if f"`{name}`" not in page] == []


@pytest.mark.parametrize("kind", get_args(AdminRequest))
def test_the_protocols_page_has_a_row_for_each_admin_request_with_its_fields(kind):
    section = PROTOCOL.read_text().partition("## Admin operations")[2].partition("\n## ")[0]
    [row] = re.findall(rf"^\| `{kind.__struct_config__.tag}` \|.*", section, re.MULTILINE)
    assert [name for name in kind.__struct_encode_fields__ if f"`{name}`" not in row] == []
