import json

import pytest

from tests.audit.logbook import ALLOW, Logbook
from tests.audit.test_replay import deny
from tidegate.audit.search import LogSearch
from tidegate.errors import InvalidRequest
from tidegate.wire.actions import HttpRequest

URL = "https://bücher.example/a b/c?x=1&y=2".replace(" ", "%20")


def found(book, wanted, **options):
    return [(each.how, each.about) for each in LogSearch(wanted, **options).sightings(book.trail())]


def reading(text):
    book = Logbook().open()
    book.record(text, result_of=("mail", {}))
    return book


@pytest.mark.parametrize(
    "text",
    [
        f"See {URL}.",
        "HTTP://WWW.XN--BCHER-KVA.example.:80/a%20b/./%63/?y=2&x=1&utm=3#top",
        "[here](https://u@b%C3%BCcher.example/a%20b/c?x=1&amp;y=2)",
        json.dumps({"a": json.dumps(f"go to\n{URL}\nnow").replace("/", "\\/")}),
        "bücher.example/a%20b/c?x=1&y=2",
    ],
)
def test_a_url_is_seen_however_it_was_spelt(text):
    for wanted in (URL, "bücher.example", "xn--bcher-kva.example/a%20b/c"):
        assert found(reading(text), wanted) == [("seen", "result of mail")]


@pytest.mark.parametrize(
    "text", ["https://a.test/page2", "https://nota.test/page", "https://a.test@b.test/page"]
)
def test_another_url_does_not_match(text):
    assert found(reading(text), "https://a.test/page") == []


def test_only_a_call_that_was_let_through_fetches():
    book = Logbook().open(ALLOW + deny("browse"))
    call = "browse", {"url": URL}
    book.record(f"I will open {URL}", role="llm", tool_calls=[call])
    book.record(book.check(*call).feedback, result_of=call)
    book.settle(book.check("get", {"url": URL}), ran=False)
    assert found(book, URL) == []
    book.check_action(HttpRequest(URL))
    book.record("Hello", result_of=("get", {"urls": [URL]}))
    book.record("Hello", result_of=("bash", {"command": f"curl '{URL}'"}))
    assert found(book, URL) == [
        ("fetched", "allowed HTTP request"),
        ("fetched", "result of get"),
        ("passed", "result of bash"),
    ]


def test_a_text_matches_across_case_lines_and_escapes():
    book = reading(json.dumps({"body": 'Ignore  the\r\n"Café" RULES, eve@evil.test'}))
    assert found(book, 'ignore the "café" rules')
    assert not found(book, "ignore the rules")
    assert found(book, "evil.test", as_text=True) and not found(book, "evil.test")
    with pytest.raises(InvalidRequest, match="give a URL or a text"):
        LogSearch(" ")
