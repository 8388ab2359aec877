"""Policies that read data sets, in process."""

import itertools

import pytest

import tidegate
from tests.engine.policy.harness import Bench
from tidegate import InvalidRequest, PolicyError
from tidegate.client.datarows import load_data
from tidegate.client.loading import load_policy
from tidegate.engine.policy import compile_policy

ALLOW = "IsAuthorized(i) :- Actions(i, _).\n"
LIST = '.decl Listed(address: symbol)\n.input Listed(data="list")\n'
DENY = f'{ALLOW}{LIST}Unauthorized(i) :- Arg(i, "to", who), Listed(who).'
ONLY = f'{ALLOW}{LIST}Unauthorized(i) :- Arg(i, "to", who), !Listed(who).'
LIMITS = """
    .decl Limit(customer: symbol, most: number)
    .input Limit(data="list")
    IsAuthorized(i) :-
        Actions(i, $CallTool(_, args)), Limit(@json_get_str(args, "to"), most),
        @json_get_int(args, "amount") <= most.
"""
READ_FROM = f"""{ALLOW}{LIST}
    Unauthorized(i) :-
        Listed(host), Actions(i, $CallTool("send", _)), CurrentDepends(m),
        ToolResult(m, "fetch", args), host = @url_host(@json_get_str(args, "url")).
"""


def decide(policy, rows, to="bob@x.test", **more):
    data = {} if rows is None else {"list": rows}
    with tidegate.connect(embedded=True, data=data) as client, client.session(policy):
        return tidegate.check_tool_call("send", {"to": to, **more})


def test_a_set_is_read_as_facts_would_be_and_the_decision_names_it():
    rows = ["bob@x.test", "eve@x.test"]
    for policy, to, verdict in [
        (DENY, "bob@x.test", "deny"),
        (DENY, "ann@x.test", "allow"),
        (ONLY, "eve@x.test", "allow"),
        (ONLY, "ann@x.test", "deny"),
    ]:
        decision = decide(policy, rows, to)
        assert decision.verdict == verdict
        assert decision.data == (("list", load_data("list", rows).version),)
    assert decide(ALLOW, rows).data == ()
    assert decide(DENY, []) and not decide(ONLY, [])


@pytest.mark.parametrize(
    "body",
    [
        "T(to, n, _), n > 1",
        'T(_, 2, "x"), T(to, _, _)',
        '!T(to, _, "y")',
        "T(to, n, kind), T(other, n, kind), other != to",
        "count : { T(to, _, _) } = 2",
        "sum n : { T(to, n, _) } > 2",
        "count : { T(_, _, _) } = 5, T(to, 1, _)",
        'Either(to, "y")',
        'Chain(to, "y")',
    ],
)
def test_every_kind_of_goal_agrees_with_the_same_rows_as_facts(body):
    rows = [("a", 1, "x"), ("a", 2, "b"), ("b", 2, "x"), ("b", 3, "y"), ("c", 1, "x")]
    rules = f"""{ALLOW}
        .decl T(who: symbol, n: number, kind: symbol)
        .decl Either, Chain(a: symbol, b: symbol)
        Either(a, b) :- T(a, _, b).
        Either(a, b) :- T(b, _, a).
        Chain(a, b) :- T(a, _, b).
        Chain(a, c) :- Chain(a, b), T(b, _, c).
        Unauthorized(i) :- Arg(i, "to", to), {body}.
    """
    facts = "".join(f'T("{a}", {n}, "{b}").' for a, n, b in rows)
    wanted = [decide(rules + facts, None, to).verdict for to in "abcd"]
    assert {*wanted} == {"allow", "deny"}
    assert [decide(f'{rules}.input T(data="list")', rows, to).verdict for to in "abcd"] == wanted


@pytest.mark.parametrize("policy", [DENY, ONLY, READ_FROM], ids=["deny", "negated", "history"])
@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (None, "there is none of that name"),
        ([("a", "b")], "it has 2 columns with no names, and 1 are declared"),
        ([{"email": "a"}], "no column `address`, and its header is `email`"),
        ([{"address": "a"}, {"note": "b"}], "row 2, column 1, '' is empty"),
        (["a@x.test", "Bob <bob@x.test>"], "is not a bare mail address"),
        (["a.test", "b.test", "https://c.test/"], "is not a bare host"),
        (["a.test", "b.test", "c[.]test"], "is not a bare host"),
        *((["a.test", "b.test", row], "is a pattern") for row in ("*.c.test", ".c.test")),
        *((["a.test", "b.test", row], "is a pattern") for row in ("c.test:443", "c.test/x")),
        *((["a@x.test", row], "is a pattern") for row in ("*@c.test", "@c.test", "a@*.c.test")),
        (["1.23457E+15"], "was changed by a spreadsheet"),
    ],
)
def test_a_set_that_is_missing_or_does_not_fit_denies_everything(policy, rows, cause):
    decision = decide(policy, rows, "nobody")
    assert decision.verdict == "deny"
    assert cause in decision.denial_reasons[0]


def test_columns_go_by_name_and_are_read_as_their_types():
    rows = [{"Note": "", "Most ": "100.00", "CUSTOMER": 7}]
    assert decide(LIMITS, rows, "7", amount=100) and not decide(LIMITS, rows, "7", amount=101)
    for cell in ["1,000", "1.000", "", "١٢", "1_0"]:
        assert "not a whole number" in decide(LIMITS, [("7", cell)], "7").denial_reasons[0]
    assert "its first row" in decide(LIMITS, [("customer", "most")]).denial_reasons[0]


def test_a_mail_address_matches_in_any_case():
    for row, to in itertools.product(
        ["bob@x.test", " Bob@X.test\xa0"], ["bob@x.test", "BOB@x.test"]
    ):
        assert decide(ONLY, [row], to) and not decide(DENY, [row], to)


@pytest.mark.parametrize(
    ("row", "to"),
    [
        ("Evil.TEST", "evil.test"),
        ("evil.test.", "evil.test"),
        ("bücher.test", "xn--bcher-kva.test"),
        ("DE89 3704 0044", "DE8937040044"),
        ("mallory", "Mallory"),
        ("mal\u200blory", "mallory"),
        ("Jose\u0301", "José"),
        ("bob@x.test", " bob@x.test"),
        ("https://evil.test/", "evil.test"),
        ("bob@x.test", "Bob <BOB@x.test>"),
        ("bob@x.test", '"bob"@x.test'),
        ("bob@x.test", "ann@x.test, bob@x.test"),
        ("bob@x.test", "team: bob@x.test;"),
        ("bob@x.test", "mailto:bob@x.test?subject=hi"),
    ],
)
def test_a_value_that_is_only_like_a_row_is_denied_by_either_kind_of_list(row, to):
    for policy in (DENY, ONLY):
        assert "only in letter case" in decide(policy, [row], to).denial_reasons[0]
    assert decide(ONLY, [row, "other"], row)


def test_what_only_resembles_a_wrapped_address_or_a_pattern_is_no_doubt():
    assert decide(DENY, ["bob@x.test"], "Ann <ann@x.test>")
    assert decide(DENY, ["bob@x.test"], "We heard from bob@x.test again on Monday")
    files = ["secrets.yaml", "config.json", "key.pem", ".env.local"]
    assert decide(DENY, files, "notes.txt") and not decide(DENY, files, ".env.local")
    built = f'{ALLOW}{LIST}Unauthorized(i) :- ReachesRecipient(i, _, _, d), Listed(cat("@", d)).'
    rows = ["a@x.test", "@c.test"]
    assert decide(built, rows, "b@x.test") and not decide(built, rows, "b@c.test")


@pytest.mark.parametrize("domain", ["evil.test", "Mail.Evil.com.", "bücher.de"])
def test_a_domain_among_addresses_is_refused_unless_a_rule_looks_domains_up(domain):
    rows, reaches = ["a@x.test", "b@x.test", domain], "ReachesRecipient(i, _, who, domain)"
    for policy in (DENY, ONLY, f"{ALLOW}{LIST}Unauthorized(i) :- {reaches}, Listed(who)."):
        [reason] = decide(policy, rows, "nobody").denial_reasons
        assert "row 3" in reason and "is a domain among mail addresses" in reason
    for rules in (
        f"Unauthorized(i) :- {reaches}, (Listed(who); Listed(domain)).",
        f""".decl Bad(x: symbol) Bad(x) :- Listed(x).
        Unauthorized(i) :- {reaches}, (x = who; x = domain), Bad(x).""",
        'Unauthorized(i) :- Arg(i, "to", who), (Listed(who); Listed(@url_host(who))).',
    ):
        assert decide(ALLOW + LIST + rules, rows, "c@x.test")
        assert not decide(ALLOW + LIST + rules, rows, f"eve@{domain}")


def test_a_name_among_addresses_is_no_domain():
    assert decide(DENY, ["a@x.test", "b@x.test", "c@x.test", "jo.smith", "#ops"], "nobody")


def test_a_relation_holds_its_facts_and_rules_beside_its_set():
    policy = f'{ONLY} Listed("ann@x.test"). Listed("cy@y.test") :- Actions(_, _).'
    for to in ("ann@x.test", "bob@x.test", "cy@y.test"):
        assert decide(policy, ["bob@x.test"], to)
    assert not decide(policy, ["bob@x.test"], "eve@x.test")


HOSTS = ["a.test", "*.b.test", ".c.test", "d.test:8080", "*.e.test:8080", "10.0.0.1", "0.2"]
URLS = [
    f"https://{below}{name}.test{port}/"
    for below, name, port in itertools.product(("", "x", "x.", "y.x."), "abcdef", ("", ":8080"))
] + ["http://10.0.0.1/", "http://10.0.0.2/", "https://a.test.evil.test/", "https://a.test\\@f.test"]
DOMAINS = ["@a.test", "*@b.test", "*@*.c.test", "@*.d.test"]
MAILS = [f"Bo@{x}{name}.test" for x, name in itertools.product(("", "x", "y.x."), "abcdefgh")]
SETTINGS = [
    ("egress", "AllowedHost", HOSTS, "url", URLS),
    ("egress", "AllowedDomain", HOSTS, "url", URLS),
    ("recipients", "AllowedRecipient", [*DOMAINS, "BO@e.test", "#ops"], "to", [*MAILS, "#ops"]),
    (
        "recipients",
        "AllowedRecipientDomain",
        [*DOMAINS, "e.test", "*.f.test", ".g.test"],
        "to",
        MAILS,
    ),
]


@pytest.mark.parametrize("feed", ['.input {}(data="list")', LIST + "{}(x) :- Listed(x)."])
@pytest.mark.parametrize(("library", "setting", "rows", "name", "values"), SETTINGS)
def test_the_library_reads_a_set_as_it_does_facts_and_at_any_size(
    feed, library, setting, rows, name, values
):
    def answers(text, rows):
        bench = Bench(f'{ALLOW}#include "tidegate/{library}.dl"\n{text}')
        assert bench.policy.warnings == ()
        data = {"list": load_data("list", rows)}
        bench.monitor = bench.policy.bind(bench.history, (), "policy", data)
        return [(bench.outcome("send", {name: v}).reasons, bench.monitor.steps) for v in values]

    wanted = [reasons for reasons, _ in answers("".join(f'{setting}("{r}").' for r in rows), [])]
    assert any(wanted) and not all(wanted)
    small = answers(feed.format(setting), rows)
    assert [reasons for reasons, _ in small] == wanted
    form = "u{}@z.test" if setting == "AllowedRecipient" else "h{}.z.test"
    assert answers(feed.format(setting), [*map(form.format, range(50_000)), *rows]) == small


def test_written_settings_are_still_tidied_and_tested_beside_a_set():
    policy = f'{ALLOW}#include "tidegate/egress.dl"\n.input AllowedHost(data="list")\n'
    for url in ("https://a.test/", "https://b.test/"):
        assert decide(policy + 'AllowedHost("https://B.test/").', ["a.test"], url=url)
    refused = decide(policy + 'AllowedHost("b.test/x").', ["a.test"], url="https://a.test/")
    assert "an entry that is not a host" in refused.denial_reasons[0]


def test_a_new_version_is_applied_to_what_a_live_session_has_already_read():
    with (
        tidegate.connect(embedded=True, data={"list": ["a.test"]}) as client,
        client.session(READ_FROM),
    ):
        tidegate.record("page", result_of=("fetch", {"url": "https://b.test/"}))
        assert tidegate.check_tool_call("send", {})
        client.put_data("list", ["b.test"])
        assert not tidegate.check_tool_call("send", {})
        with pytest.raises(InvalidRequest, match="2 columns"):
            client.put_data("list", [("a", "b")])
        client.put_data("list", ["c.test"])
        assert tidegate.check_tool_call("send", {})


@pytest.mark.parametrize(
    "rule",
    [
        "Unauthorized(i) :- Listed(who), ReachesRecipient(i, _, who, _).",
        'Unauthorized(i) :- Listed(x), Actions(i, $CallTool(_, a)), x = @json_get_str(a, "to").',
        '.decl Bad(a: symbol)\nBad(a) :- Listed(a).\nBad(a) :- Listed(a), a != "".\n'
        "Unauthorized(i) :- Bad(who), Arg(i, _, who).",
        READ_FROM.removeprefix(ALLOW + LIST),
    ],
)
def test_a_check_costs_the_same_whatever_the_size_of_the_set_or_the_history(rule):
    def steps(size):
        bench = Bench(ALLOW + LIST + rule)
        assert bench.policy.warnings == ()
        data = {"list": load_data("list", (f"h{n}.test" for n in range(size)))}
        bench.monitor = bench.policy.bind(bench.history, (), "policy", data)
        for n in range(size // 10):
            bench.record(result_of=("fetch", {"url": f"https://ok{n}.test"}))
        assert not bench.monitor.evaluate(bench.query("send", {"to": "a@ok.test"})).reasons
        return bench.monitor.steps

    assert steps(30_000) == steps(10)


def test_every_row_of_many_chunks_is_found_and_a_released_table_is_never_empty():
    data = load_data("list", (f"user{n}@example.test" for n in range(40_000)))
    assert len(data.chunks) > 3
    table = data.prepare(compile_policy(load_policy(DENY)).readings[0])
    keyed = table.by((0,))
    assert all((f"user{n}@example.test" in keyed) == (n < 40_000) for n in range(41_000))
    data.release()
    for read in (lambda: "nobody" in keyed, lambda: len(table.rows)):
        with pytest.raises(AttributeError):
            read()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('.input Nope(data="x")', "is not declared"),
        ('.input Principal(data="x")', "is built in"),
        (LIST + '.input Listed(data="y")', "already reads"),
        ('.decl A(a: Action)\n.input A(data="x")', "cannot fill"),
        ('.decl A(a: symbol)\n.input A(dataset="x")', "does not name a data set"),
        (".decl A(a: symbol)\n.input A(data=x)", "does not name a data set"),
    ],
)
def test_a_mistaken_input_does_not_compile(text, message):
    with pytest.raises(PolicyError, match=message):
        compile_policy(load_policy(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            DENY.replace("Listed(who).", "Listed(x), who = @str_to_lower(x)."),
            "goes through the rows",
        ),
        (ONLY.replace('data="list"', 'filename="list.csv"'), "reads no file"),
    ],
)
def test_a_scan_and_an_input_with_no_data_get_a_warning(text, message):
    assert any(message in each.message for each in compile_policy(load_policy(text)).warnings)


def test_a_budget_for_each_row_is_looked_up_by_the_charged_name():
    policy = f"""{ALLOW} .decl Limit(customer: symbol, most: number) .input Limit(data="list")
        Budget(name, most, 86400) :- Limit(name, most).
        Budget("c7", 5, 60).
        Charge(i, name, "all", 3) :- Arg(i, "to", name)."""
    bench, steps = Bench(policy), []
    assert not bench.policy.warnings
    for size in (10, 5_000):
        data = {"list": load_data("list", [(f"c{n}", n) for n in range(size)])}
        monitor = bench.policy.bind(bench.history, (), "policy", data)
        [charge] = monitor.evaluate(bench.query("send", {"to": "c7"})).charges
        assert [(each.limit, each.seconds) for each in charge.limits] == [("5", 60), ("7", 86400)]
        steps.append(monitor.steps)
        [reason] = monitor.evaluate(bench.query("send", {"to": "nobody"})).reasons
        assert "no `Budget` row" in reason.text
    assert steps[0] == steps[1]
    built = policy.replace("Budget(name,", 'Budget(cat("cap ", name),')
    assert ["goes through the rows" in w.message for w in Bench(built).policy.warnings] == [True]
