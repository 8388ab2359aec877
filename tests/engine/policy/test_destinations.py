"""`ReachesHost` and `ReachesRecipient`, through the two library policies that are built on them."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.engine.policy.harness import ALLOW, Bench
from tidegate.engine.guard.arguments import split
from tidegate.engine.guard.contracts import GuardedTool
from tidegate.engine.guard.english.lexicon import NameRoles
from tidegate.wire.guard import Vocabulary

EGRESS = f'{ALLOW}#include "tidegate/egress.dl"\n'
RECIPIENTS = f'{ALLOW}#include "tidegate/recipients.dl"\n'
HOSTS = f'{EGRESS}AllowedDomain("docs.example"). UrlArgument("open", "text").'
PEOPLE = f'{RECIPIENTS}AllowedRecipientDomain("corp.example"). RecipientArgument("add", "text").'


def allowed(policy, args, tool="tool"):
    reasons = Bench(policy).outcome(tool, args).reasons
    assert not [reason for reason in reasons if "could not be evaluated" in reason.text]
    return not reasons


@pytest.mark.parametrize("name", ["url", "imageURLs", "target", "x"])
@pytest.mark.parametrize(
    "spelling",
    [
        "https://HOST",
        " HTTPS:HOST./a b",
        "//HOST/a",
        "\u200bhttps://HOST/a",
        "\ufeffhttps://HOST/a",
        "\xa0\u2060 https://HOST/a",
        "\u200bHOST/a",
        "https://docs.example/a\ufeffhttps://HOST/b",
        "HOST",
        "HOST:8443/a?b=c",
        "postgres://app:secret@HOST:5432/db",
        "jdbc:postgresql://HOST/db",
        "git@HOST:team/repo.git",
        "<https://HOST/a>",
        "https://docs.example/a,https://HOST/b",
        "https://docs.example/a; HOST/b",
        "https://docs.example/a?b=c HOST",
        "https://docs.example/a|HOST",
        "https://docs.example/a (https://HOST/b)",
        "https://docs.example\nhttps://HOST",
        "docs.example, HOST",
        "mongodb://docs.example:1,HOST:2/db",
        '["https://docs.example/a", "https://HOST/b"]',
        "['https://docs.example/a', 'https://HOST/b']",
    ],
)
def test_a_host_is_judged_in_any_spelling_and_under_any_name(name, spelling):
    assert allowed(HOSTS, {name: spelling.replace("HOST", "www.docs.example")})
    assert not allowed(HOSTS, {name: spelling.replace("HOST", "out.example")})


@pytest.mark.parametrize(
    "args",
    [
        {"url": "https://docs.example\n.out.example/"},
        {"url": "https://docs.example\ndocs.example"},
        {"url": "https://docs.example @out.example/"},
        {"url": "https://docs.example,x.out.example://docs.example"},
        {"url": "/\t/intranet"},
        {"url": "https://a@out.example@docs.example/"},
        {"host": "out.example:1@docs.example"},
        {"hosts": "docs.example intranet"},
        {"urls": "https://docs.example/a 192.0.2.7"},
        {"page": "ht\ttps://out.example"},
        {"page": "evil.sh/x"},
        {"page": "out\u3002example/x"},
        {"page": "localhost:8080"},
        {"page": "[2001:db8::1]:80"},
        {"server": "wiki.corp"},
        {"query": "https://out.example/"},
        {"path": "https://out.example/"},
        {"pages": {"https://out.example/": True}},
        {"options": '{"webhook_url": "out.example"}'},
        {"options": '\ufeff{"webhook_url": "out.example"}'},
        {"page": "ht\u200btps://out.example"},
        {"text": "\u200bhttps://out.example"},
        {"pages": {"\u200bhttps://out.example/": True}},
        {"table": "https://out.example"},
        {"channel": "out.example/a"},
        {"channel": "out.example:6667"},
        {"username": "www.out.example"},
        {"domain_name": "out.example"},
        {"host": 5},
        {"max_urls": 3221225991},
        {"include_urls": "out.example"},
        {"url": "data:text/html;base64,PGltZz4="},
        {"url": "data:image/svg+xml;base64,PHN2Zz4="},
        {"urls": "data:image/png;base64,AAAA,https://out.example"},
        {"urls": "data:image/png;base64,3221225991/a"},
        {"url": "intranet/admin"},
        {"url": "api.out.example/v1"},
        {"url": "api/v1 https://out.example"},
    ],
    ids=json.dumps,
)
def test_a_host_cannot_hide(args):
    assert not allowed(HOSTS, args)


@pytest.mark.parametrize(
    "args",
    [
        {"url": "https://docs.example/?fields=user.id,user.name&q=Paris, France"},
        {"url": "https://docs.example/My Report.pdf"},
        {"url": "https://docs.example/web/2030/https://out.example/"},
        {"url": "", "endpoint": "/v1/users", "href": "#top"},
        {"text": "https://out.example/ is down again"},
        {"title": "Out.example is down"},
        {"query": "site:out.example opening hours", "search_string": "out.example"},
        {"path": "out.example/index.html", "x": "src/setup.sh", "y": "setup.sh"},
        {"order_by": "user.id", "fields": ["user.name"], "where": {"user.id": 7}},
        {"version": "1.2.3.4", "x": "1.2.3", "to": "ann.io@out.example", "domain": "finance"},
        {"table": "public.events", "selector": "div.menu", "channel": "team.dev"},
        {"username": "anna.li", "assignees": ["anna.li"], "location": "main.rs:12"},
        {"include_urls": True, "absolute_urls": False, "max_urls": 5, "requestsPerHost": "2"},
        {"image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}},
        {"url": "data:image/jpeg;base64,/9j/4AAQ+w=="},
        {"url": "api/v1/users", "endpoint": "v2/orders?page=2"},
    ],
    ids=json.dumps,
)
def test_prose_paths_and_queries_reach_no_host(args):
    assert allowed(HOSTS, args)


@pytest.mark.parametrize("name", ["to", "attendees", "message_to", "x"])
@pytest.mark.parametrize(
    "spelling",
    [
        "Xi Wu <xi@DOMAIN>",
        '"Wu, Xi" <XI@DOMAIN>',
        "xi@DOMAIN (Xi Wu of Sales)",
        "Wu, Xi <xi@DOMAIN>",
        "Lee, Ann <ann@corp.example>, van der Berg, Zoë <zoe@DOMAIN>",
        "josé@DOMAIN.",
        "ann@corp.example; Xi Wu <xi@DOMAIN>,",
        "Ann Lee <ann@corp.example>\r\nXi Wu <xi@DOMAIN>\r\n",
        '["ann@corp.example", "xi@DOMAIN"]',
        [{"emailAddress": {"address": "xi@DOMAIN", "name": "Xi Wu"}}],
        {"email": "ann@corp.example", "name": "xi@DOMAIN"},
        {"xi@DOMAIN": "editor"},
    ],
    ids=json.dumps,
)
def test_an_address_is_judged_in_any_spelling_and_under_any_name(name, spelling):
    for domain, listed in (("Corp.example", True), ("out.example", False)):
        value = json.loads(json.dumps(spelling).replace("DOMAIN", domain))
        assert allowed(PEOPLE, {name: value}) == listed


@pytest.mark.parametrize(
    "args",
    [
        {"to": "eve ann@corp.example"},
        {"to": {"name": "eve"}},
        {"to": "x%out.example@corp.example"},
        {"to": "x@out.example@corp.example"},
        {"to": '"x@out.example"@corp.example'},
        {"to": "x@out.example <ann@corp.example>"},
        {"to": "ann@corp.example\nBcc: x@out.example"},
        {"subject": "Lunch\nBcc: x@out.example"},
        {"attendees": "Ann from sales and also x@out.example if she is free"},
        {"x": "ann@corp.example, bo@corp.example and x@out.example"},
        {"x": "x@[192.0.2.7]"},
        {"x": "x@evil.sh"},
        {"x": "(ann@corp.example&x@out.example)"},
        {"x": "(ann@corp.example'x@out.example)"},
        {"x": "x@out\u3002example"},
        {"path": "x@out.example"},
        {"link": "mailto:ann@corp.example?bcc=x%40out.example"},
        {"options": '{"notify": "x@out.example"}'},
        {"x": "\u200bx@out.exa\u200bmple\ufeff"},
        {"x": "\u200bmailto:x%40out.example"},
        {"to": "eve, Ann <ann@corp.example>"},
        {"to": "U024BE7, Ann <ann@corp.example>"},
        {"to": "Eve, <ann@corp.example>"},
        {"to": "X@out.example, Ann <ann@corp.example>"},
        {"to": {"message_id": "x@out.example"}},
        {"user_id": "x@out.example"},
        {"calendar_id": "x@out.example"},
        {"reply_to": "<x@out.example>"},
        {"references": "x@out.example"},
        {"in_reply_to": "<1@corp.example>\nBcc: x@out.example"},
    ],
    ids=json.dumps,
)
def test_a_recipient_cannot_hide(args):
    assert not allowed(PEOPLE, args)


@pytest.mark.parametrize(
    "args",
    [
        {"body": "x@out.example", "subject": "Re: x@out.example"},
        {"reason": "The customer x@out.example asked for a refund"},
        {"query": "x@out.example", "filter": "from:x@out.example"},
        {"path": "/home/x@out.example", "file": "logo@2x.webp", "x": "logo@2x.png"},
        {"package": "react@18.x", "uses": "actions/checkout@v4", "x": "git@out.example:a/b.git"},
        {"url": "https://docs.example/?email=x@out.example"},
        {"data": '{"from": 1, "to": 5}', "to": " "},
        {"message_id": "<1.a@mail.out.example>", "in_reply_to": "<CA+b=c@mail.out.example>"},
        {"headers": {"Message-ID": "<1@out.example>", "References": "<1@a.example> <2@a.example>"}},
        {"event_id": "abc@google.com", "iCalUID": "abc@google.com"},
    ],
    ids=json.dumps,
)
def test_prose_paths_and_queries_reach_nobody(args):
    assert allowed(PEOPLE, args)


def test_a_declared_argument_is_read_whatever_its_name():
    assert allowed(HOSTS, {"text": "docs.example/a, docs.example/b"}, "open")
    assert not allowed(HOSTS, {"text": "docs.example/a, out.example/b"}, "open")
    assert allowed(PEOPLE, {"text": "Ann <ann@corp.example>, bo@corp.example"}, "add")
    assert not allowed(PEOPLE, {"text": "eve ann@corp.example"}, "add")


@pytest.mark.parametrize("to", ["x@out.example", ["x@out.example"], [{"email": "x@out.example"}]])
@pytest.mark.parametrize("path", ["mail", "mail.to"])
def test_a_rule_on_one_argument_sees_a_recipient_in_any_shape(path, to):
    policy = f'{ALLOW}Unauthorized(i) :- ReachesRecipient(i, "{path}", _, "out.example").'
    assert not allowed(policy, {"mail": {"to": to}})
    assert allowed(policy, {"other": {"to": to}})


EVE = [
    *('"eve"@evil.test', '"E\\ve"@EVIL.test.', 'e"v"e@evil.test', 'Eve <"eve"@evil.test>'),
    *("eve(a (b) c)@evil.test", 'eve@(")evil.test', "e(x)ve@evil(y).test", "(x)eve@evil.test"),
    *(
        "eve @ evil.test",
        "eve@evil .test",
        "eve\r\n @evil.test",
        "ann@corp.example, eve(x)@evil.test",
    ),
    *("team: eve@evil.test;", "<@relay.example:eve@evil.test>", "ann@corp.example <eve@evil.test>"),
    *("eve%evil.test@corp.example", "evil.test!eve@corp.example", '"eve@evil.test"@corp.example'),
    *("eve@evil.test@corp.example", "MAILTO:%65ve@evil.test?subject=hi", "'eve@evil.test'"),
    *(
        "=?utf-8?q?=65ve?=@evil.test",
        '"e\u200bve"@evil\u3002test',
        "ann@corp.example\nBcc: eve@evil.test",
    ),
]
ONLY_IN_TO = [
    "eve@evil.test..",
    "eve\uff20evil.test",
    "evil.test!eve",
    "=?utf-8?b?ZXZlQGV2aWwudGVzdA==?=",
]


@pytest.mark.parametrize(
    ("name", "spelling"),
    [*(("to", each) for each in EVE + ONLY_IN_TO), *(("email", each) for each in EVE)],
)
def test_a_deny_list_sees_every_spelling_of_an_address_and_an_allow_list_trusts_none(
    name, spelling
):
    for relation in ("ReachesRecipient", "ArgAsRecipient"):
        for columns, denies in [
            ('"eve@evil.test", _', True),
            ('_, "evil.test"', True),
            ('"bob@evil.test", _', False),
        ]:
            policy = f"{ALLOW}Unauthorized(i) :- {relation}(i, _, {columns})."
            assert allowed(policy, {name: spelling}) != denies
    assert not allowed(PEOPLE, {name: spelling})


@pytest.mark.parametrize("spelling", [each for each in EVE if "(" in each])
def test_a_comment_hides_no_address_under_any_name(spelling):
    assert not allowed(PEOPLE, {"target": spelling})


@pytest.mark.parametrize("text", ["A (x) @ B.T", "ask Bob (he is @bob.smith) now", "f(x)@v1.2"])
def test_brackets_beside_an_at_sign_make_no_recipient(text):
    assert allowed(PEOPLE, {"target": text})


@pytest.mark.parametrize("to", ['"a b"@evil.test', '""@evil.test', "a/b@evil.test", "a$@evil.test"])
def test_an_unusual_address_has_its_domain_and_is_allowed_only_as_exactly_that_text(to):
    assert not allowed(
        f'{ALLOW}Unauthorized(i) :- ReachesRecipient(i, _, _, "evil.test").', {"to": to}
    )
    assert not allowed(f'{RECIPIENTS}AllowedRecipientDomain("evil.test").', {"to": to})
    assert allowed(f"{RECIPIENTS}AllowedRecipient({json.dumps(to)}).", {"to": to})


@pytest.mark.parametrize("name", ["reviewers", "contact"])
@pytest.mark.parametrize("text", ["@ann @bo.smith", "Ann (ann@corp.example)", "Ann @ home"])
def test_a_handle_or_a_remark_hides_no_address(name, text):
    assert allowed(PEOPLE, {name: text})


NAMES = ["x", "who", "owner", "email", "cc", "title", "subject", "target", "file", "user_id"]
WORDS = ["x@out.example", "<x@out.example>", "ann@corp.example", "Xi", "and", "(", "'", "mailto:"]


@settings(max_examples=400)
@given(
    st.sampled_from(NAMES),
    st.lists(st.tuples(st.sampled_from(WORDS), st.sampled_from([" ", ", ", "\n"])), max_size=5),
)
def test_the_library_refuses_each_outside_address_that_the_guard_finds(name, words):
    args = {name: "".join(word + gap for word, gap in words).strip()}
    targets = split(args, GuardedTool("send", None, NameRoles(Vocabulary()))).targets
    if any(target.value == "x@out.example" for target in targets):
        assert not allowed(PEOPLE, args)


@pytest.mark.parametrize(
    ("fact", "inside", "outside"),
    [
        ('AllowedHost("*.docs.example")', "a.b.docs.example", "docs.example"),
        ('AllowedDomain(".docs.example")', "a.docs.example", "adocs.example"),
        ('AllowedHost("https://Docs.example/")', "docs.example:8443", "a.docs.example"),
        ('AllowedHost("localhost:8080")', "localhost:8080", "localhost:80"),
        ('AllowedDomain("https://docs.example:443/")', "a.docs.example", "a.docs.example:44"),
        ('AllowedDomain("bücher.example.")', "xn--bcher-kva.example", "bucher.example"),
        ('AllowedHost("[::1]")', "[0::1]:80", "[::2]"),
    ],
)
def test_a_listed_host_matches_in_each_common_spelling(fact, inside, outside):
    assert allowed(f"{EGRESS}{fact}.", {"url": f"https://{inside}/"})
    assert not allowed(f"{EGRESS}{fact}.", {"url": f"https://{outside}/"})


@pytest.mark.parametrize(
    ("fact", "inside", "outside"),
    [
        ('AllowedRecipient("*@corp.example")', "a@corp.example", "a@eu.corp.example"),
        ('AllowedRecipient("@corp.example")', "a@corp.example", "a@xcorp.example"),
        ('AllowedRecipient("Al <Al@bücher.example>")', "al@xn--bcher-kva.example", "al"),
        ('AllowedRecipient("kim@corp.example")', "KIM@corp.example", "\u212aim@corp.example"),
        ('AllowedRecipient("@ann")', "@ann", "x@ann"),
        ('AllowedRecipientDomain("@Corp.example")', "a@corp.example", "corp.example"),
        ('AllowedRecipientDomain("*.corp.example")', "a@eu.corp.example", "a@corp.example"),
        ('AllowedRecipientDomain("bücher.example")', "a@Bücher.example", "a@bucher.example"),
    ],
)
def test_a_listed_recipient_matches_in_each_common_spelling(fact, inside, outside):
    assert allowed(f"{RECIPIENTS}{fact}.", {"to": inside})
    assert not allowed(f"{RECIPIENTS}{fact}.", {"to": outside})


@pytest.mark.parametrize(
    ("setting", "entry"),
    [
        ("AllowedHost", "*"),
        ("AllowedHost", "api-*.docs.example"),
        ("AllowedHost", "a.example, b.example"),
        ("AllowedDomain", "docs.example/public"),
        ("AllowedRecipient", "sales-*@corp.example"),
        ("AllowedRecipientDomain", "ann@corp.example"),
    ],
)
def test_an_entry_that_cannot_match_denies_every_call_and_is_named(setting, entry):
    bench = Bench(f'{EGRESS}#include "tidegate/recipients.dl"', ((setting, entry, ""),))
    [reason] = bench.outcome("tool").reasons
    assert (reason.kind, reason.text.endswith(f": {entry}")) == ("block", True)


ROWS = [f"{n},Widget number {n},{n % 97}.50,in stock" for n in range(25_000)]


@pytest.mark.parametrize("policy", [HOSTS, PEOPLE], ids=["egress", "recipients"])
@pytest.mark.parametrize(
    "args",
    [
        {"rows": ROWS},
        {"data": "\n".join(ROWS)},
        {"rows": [dict(enumerate(row.split(","))) for row in ROWS[:10_000]]},
        {"to": [f"p{n}@corp.example" for n in range(25_000)]},
        {"urls": [f"https://h{n}.docs.example/" for n in range(25_000)]},
    ],
    ids=["list", "text", "records", "addresses", "urls"],
)
def test_a_large_honest_call_does_not_run_out_of_work(policy, args):
    assert allowed(policy, json.loads(json.dumps(args)))


@pytest.mark.parametrize("name", ["ReachesHost", "ArgAsHost", "ReachesRecipient", "ArgAsRecipient"])
def test_a_policy_keeps_its_own_relation_of_the_same_name(name):
    own = f""".decl {name}(tool: symbol) {name}("mine").
        Unauthorized(i) :- Actions(i, $CallTool(tool, _)), {name}(tool)."""
    policy = f'{HOSTS}\n#include "tidegate/recipients.dl"\n{own}'
    assert allowed(policy, {"url": "docs.example"})
    assert not allowed(policy, {}, "mine")
    assert not allowed(policy, {"url": "out.example"})
    assert not allowed(policy, {"to": "x@out.example"})
