"""Data files as people save them: each gives the clean file's rows, or says what is wrong."""

import json

import pytest

from tidegate import InvalidRequest
from tidegate.client import datarows
from tidegate.client.datafiles import read_data_file
from tidegate.client.datarows import load_data

TABLE = "address,reason\nbob@x.test,spam\neve@y.test,fraud\n"
LIST = "bob@x.test\neve@y.test\n"
RECORDS = [
    {"address": "bob@x.test", "reason": "spam"},
    {"reason": "fraud", "address": "eve@y.test"},
]


@pytest.fixture
def read(tmp_path):
    def rows(text, name="list.csv", **options):
        (path := tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        data = read_data_file(path, **{"guess": False} | options)
        return data.columns, [json.loads(line) for line in b"".join(data.chunks).splitlines()]

    return rows


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        *(TABLE.replace(",", separator) for separator in ("\t", ";", "|", " , ")),
        *(TABLE.replace("\n", end) for end in ("\r\n", "\r", "\n\n", ",,\n", "\n,\n", "\xa0\n")),
        "\ufeff" + TABLE,
        "sep=;\n" + TABLE.replace(",", ";"),
        "Blocked senders 2030\n\n" + TABLE,
        "Blocked senders,\n" + TABLE,
        TABLE.replace("address,reason", '"ADDRESS", "Reason "'),
        TABLE.replace("bob@x", "Bob@X") + "bob@x.test,spam",
        json.dumps(RECORDS, indent=2),
        "\r\n\r\n".join(map(json.dumps, RECORDS)),
    ],
)
def test_a_table_is_the_same_however_it_was_saved(read, text):
    assert read(text) == (("address", "reason"), [["bob@x.test", "spam"], ["eve@y.test", "fraud"]])


@pytest.mark.parametrize(
    "text",
    [
        LIST,
        LIST.upper(),
        "# Blocked senders, by date\n#\n" + LIST,
        "\ufeffbob@x.test\r\n\ufeff eve@y.test\u200b",
        LIST.replace("\n", ";\n"),
        json.dumps(LIST.split()),
        '["bob@x.test"]\n["eve@y.test"]',
    ],
)
def test_the_first_row_of_a_plain_list_is_kept(read, text):
    assert read(text) == ((), [["bob@x.test"], ["eve@y.test"]])


def test_options_settle_what_a_file_leaves_open(read):
    assert read("ann\nbob", header=False) == ((), [["ann"], ["bob"]])
    assert read("user\nbob", header=True) == (("user",), [["bob"]])
    assert read("1,5;a\n2,5;b", separator=";") == ((), [["1,5", "a"], ["2,5", "b"]])
    assert read(TABLE.encode("utf-16"), encoding="utf-16") == read(TABLE)
    assert read('["ann", 7]', "one.jsonl") == ((), [["ann", "7"]])
    assert read("address\n", allow_empty=True, header=True) == (("address",), [])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ann\nbob\n", "could be a row, a header or a title"),
        ("user.email\n" + LIST, "could be a row, a header or a title"),
        ("Blocked 2030\naddress\n" + LIST, "could be a row, a header or a title"),
        ("Blocked\naddress\n" + LIST, "could be a row, a header or a title"),
        ("ann@x.test\nbob@x.test,spam\neve@y.test,fraud\n", "line 1 has 1 values where 2"),
        (TABLE + "Total: 2\n", "line 4 has 1 values where 2"),
        (TABLE + "ann@x.test,spam, twice\n", "line 4 has 3 values"),
        (TABLE + "Total,2\n", "line 4 is a total"),
        (TABLE + TABLE, "line 4 repeats the header"),
        (TABLE + 'ann@x.test,"spam\njo@x.test,spam\n', "line 4 has a quote out of place"),
        (LIST + "ann@x.test # since May\n", "on line 3, .* is not a bare mail address"),
        ("0.0.0.0 a.test\n0.0.0.0 b.test\n", "is not a bare host"),
        ("1,5;a\n2,5;b", "give a --separator"),
        ("a,A\n1,2\n", "two columns are named `a`"),
        (TABLE.encode("utf-16"), "line 1 is not UTF-8"),
        (TABLE.encode("utf-16-le"), "UTF-16"),
        ((TABLE + "jo@x.test,déjà\n").encode("cp1252"), "line 4 is not UTF-8"),
        ("", "it has no rows"),
        ("[]", "it has no rows"),
        (json.dumps(RECORDS)[:-9], "not JSON"),
        ('{"a": "x"}\n{"a": ', "line 2 is not JSON"),
        ('[{"a": "x", "a": "y"}]', "appears twice"),
        ('{"blocked": ["a"]}', "give the list of rows by itself"),
        ('[{"address": ["a", "b"]}]', "item 1 holds a list"),
        ("1\n" + "2" * 20_000, "line 2 is over the limit"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(read, text, cause):
    with pytest.raises(InvalidRequest, match=cause):
        read(text)


def test_a_set_past_its_limit_is_refused_without_reading_on(monkeypatch):
    monkeypatch.setattr(datarows.wire, "MAX_DATA_ROWS", 10)
    assert load_data("list", range(10)).rows == 10
    with pytest.raises(InvalidRequest, match="at most 10 rows"):
        load_data("list", range(10**12))


@pytest.mark.parametrize("rows", ["list.csv", {"a": 1}, 7, [{"a": 1}, "b"], [b"a"], ["\ud800"]])
def test_what_is_no_list_of_rows_is_refused(rows):
    with pytest.raises(InvalidRequest):
        load_data("list", rows)
