import pytest

from tidegate.text.json import parse_arguments, scrub, to_json
from tidegate.text.terminal import printable


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"to":"a","to":"b"}', "appears twice"),
        ('{"to":"a","t\\u006f":"b"}', "appears twice"),
        ('{"a":{"b":1,"b":1}}', "appears twice"),
        ('{"a":1,"a":"\\u003a"}', "appears twice"),
        ('{"a":":", "a":2}', "appears twice"),
        ('{"a":NaN}', "NaN"),
        ('{"a":[-Infinity]}', "infinite"),
        ('{"a":1e999}', "infinite"),
        ('{"to":"a', "Unterminated"),
        ("[1]", "not a JSON object"),
        ("null", "not a JSON object"),
        ('{"a":' + "[" * 70 + "]" * 70 + "}", "nested"),
        ("[" * 100_000, "nested"),
    ],
    ids=lambda value: value[:24],
)
def test_arguments_with_no_single_meaning_are_refused_with_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_arguments(text)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("", {}),
        (" \n", {}),
        ('{ "a" : "\\u00e9" }', {"a": "é"}),
        ('{"a":"\\ud83d\\ude00\\u0000"}', {"a": "😀\0"}),
        ('{"a":"\\ud800"}', {"a": "\ufffd"}),
        ('{"a":123456789012345678901234567890}', {"a": 123456789012345678901234567890}),
    ],
)
def test_arguments_are_read_as_a_tool_would_read_them(text, value):
    assert parse_arguments(text) == value


def test_nan_is_not_written_as_null():
    assert to_json({"a": float("nan"), "b": None}) == '{"a":NaN,"b":null}'


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (float("nan"), "NaN"),
        (float("-inf"), "-Infinity"),
        (b"rm -rf", '"rm -rf"'),
        ({b"k": 1}, None),
        (1.5, "1.5"),
    ],
)
def test_a_part_of_a_long_value_is_written_as_it_would_be_alone(value, text):
    long = {"pad": "x" * 1_000, "rows": [{"a": None, "b": value}]}
    if text is None:
        with pytest.raises(TypeError):
            to_json(long)
    else:
        assert to_json(long).endswith(f'"rows":[{{"a":null,"b":{text}}}]}}')


@pytest.mark.parametrize("inside", ["", "1"])
def test_the_limit_on_depth_is_exact(inside):
    assert parse_arguments('{"a":' + "[" * 63 + inside + "]" * 63 + "}")
    with pytest.raises(ValueError, match="nested"):
        parse_arguments('{"a":' + "[" * 64 + inside + "]" * 64 + "}")


def test_a_lone_surrogate_is_replaced_in_place():
    assert scrub("a\ud800b") == "a\ufffdb"
    assert to_json({"a": "\udfff"}) == '{"a":"\ufffd"}'


def test_terminal_controls_and_hidden_characters_are_escaped():
    assert printable("é\x1b[2J\u202e\n") == "é\\x1b[2J\\u202e\\n"
