import json

import pytest

from tidegate import InvalidRequest
from tidegate.authoring.spelling import misspellings, read_tools
from tidegate.client.loading import load_policy
from tidegate.datalog import parse

TEXT = {"type": "string"}
SEND = {
    "type": "object",
    "properties": {
        "to": {"type": "array", "items": TEXT},
        "file": {"anyOf": [{"$ref": "#/$defs/File"}, {"type": "null"}]},
        "headers": {"type": "object"},
    },
    "$defs": {"File": {"type": "object", "properties": {"name": TEXT, "next": {"$ref": "#"}}}},
}
TOOLS = {"send_email": SEND, "refund": {"properties": {"amount": {"type": "number"}}}}
SENDING = 'Unauthorized(i) :- Actions(i, $CallTool("send_email", args)), '


def warnings(text):
    source = load_policy(text)
    found = misspellings(parse(source.text, source.name, source.includes), TOOLS)
    return [f"{item.message} {item.help}".strip() for item in found]


@pytest.mark.parametrize(
    "text",
    [
        'Unauthorized(i) :- Actions(i, a), IsTool(a, "send_emial").',
        'Seen() :- ToolResult(_, tool, _), tool != "send_emial".',
        'Sink("send_emial"). Unauthorized(i) :- Actions(i, $CallTool(t, _)), Sink(t).',
        '#include "tidegate/budgets.dl"\nCallLimit("send_emial", 3).',
    ],
)
def test_a_misspelt_tool_is_found_wherever_it_flows(text):
    assert warnings(text) == ["no tool is called `send_emial` did you mean `send_email`?"]


@pytest.mark.parametrize(
    "text",
    [
        'Big(i) :- Actions(i, $CallTool("refund", args)), @json_get_int(args, "amout") > 5.',
        'Big(i) :- Actions(i, a), IsTool(a, "refund"), a = $CallTool(_, x),'
        ' @json_get_int(x, "amout") > 5.',
        'Big(i) :- Actions(i, a), IsTool(a, "refund"), Arg(i, "amout", _).',
        "Call(t, x) :- PriorCall(_, t, x)."
        ' Big() :- Call("refund", x), @json_get_int(x, "amout") > 5.',
        '#include "tidegate/budgets.dl"\nAmountArgument("refund", "amout").',
    ],
)
def test_a_misspelt_argument_is_found_for_its_tool(text):
    assert warnings(text) == ["`refund` has no argument `amout` did you mean `amount`?"]


@pytest.mark.parametrize(
    ("test", "warning"),
    [
        ('@json_get_int(args, "amount") > 5', "`send_email` has no argument `amount`"),
        (
            '@json_get_str_path(args, "file.nmae") = ""',
            "no argument `file.nmae` did you mean `name`",
        ),
        ('Arg(i, "to", _)', "add `[]`"),
    ],
)
def test_a_path_is_followed_through_the_schema(test, warning):
    (found,) = warnings(f"{SENDING}{test}.")
    assert warning in found


@pytest.mark.parametrize(
    "test",
    [
        'Arg(i, "to[]", _)',
        '@json_get_str_path(args, "file.next.to[0]") = ""',
        '@json_get_str_path(args, "headers.anything") = ""',
        'ToolResult(id, "refund", old), @json_get_int(old, "amount") > 5',
        'SentMessage(_, m), @json_get_str(m.contents, "status") = "not a tool"',
    ],
)
def test_right_names_and_other_text_are_left_alone(test):
    assert warnings(f"{SENDING}{test}.") == []


@pytest.mark.parametrize(
    "data",
    [
        [{"type": "function", "function": {"name": "send_email", "parameters": SEND}}],
        [{"type": "function", "name": "send_email", "parameters": SEND}],
        {"tools": [{"name": "send_email", "input_schema": SEND}]},
        {"result": {"tools": [{"name": "send_email", "inputSchema": SEND}]}},
    ],
)
def test_every_providers_form_of_a_schema_is_read(tmp_path, data):
    (tmp_path / "tools.json").write_text(json.dumps(data))
    assert read_tools(tmp_path / "tools.json") == {"send_email": SEND}


@pytest.mark.parametrize("text", ["[", "[]", "7", '[{"description": "no name"}]'])
def test_a_file_that_holds_no_schemas_is_named(tmp_path, text):
    (tmp_path / "tools.json").write_text(text)
    with pytest.raises(InvalidRequest, match=r"tools\.json"):
        read_tools(tmp_path / "tools.json")
