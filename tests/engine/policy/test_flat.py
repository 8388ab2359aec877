"""Flatness, shown by counting the steps of a check on a short history and on a long one."""

import re
from dataclasses import replace
from functools import partial
from random import Random

import pytest

from benchmarks.flat import CLOSED, GRAPHS, LOOKUPS, MANY, OPEN, SHAPES, Conversation, Shape
from tests.engine.policy.harness import ALLOW, Bench, Heir, compiled

SHORT, LONG = 200, 1_600  # messages
SLACK = 150  # steps; a search may probe a few more entries, where a linear one takes thousands

NO_INPUTS = ("results with no inputs",)
WHOLE = ("whole history", "no inputs given")
LATEST = (("act", OPEN, True), ("act", CLOSED, False))
REACHED = (("act", OPEN, True), ("act", CLOSED, NO_INPUTS))
APPROVALS = """
    .decl Approval(id: symbol, key: symbol, amount: number)
    Approval(id, @json_get_str(args, "key"), @json_get_int(args, "amount")) :-
        ToolResult(id, "approve", args), CurrentDepends(id).
"""
VARIANTS = {
    "a helper for every atom": Shape(
        """
        .decl Before, Result(id: symbol) .decl Args, Key(id: symbol, text: symbol)
        .decl Has(k: symbol)
        Before(id) :- CurrentDepends(id).
        Result(id) :- ToolResult(id, "approve", _).
        Result(id) :- ToolError(id, "approve", _).
        Args(id, args) :- (ToolResult(id, _, args); ToolError(id, _, args)).
        Key(id, @json_get_str(args, "key")) :- Args(id, args).
        Has(k) :- Before(id), Result(id), Key(id, k).
        IsAuthorized(i) :- Actions(i, $CallTool(_, args)), Has(@json_get_str(args, "key")).
        """,
        (("act", {"key": "hot"}, True), ("act", {"key": "new"}, False)),
    ),
    "a negated helper about the same message": Shape(
        ALLOW
        + """
        .decl Safe(id: symbol)
        Safe(id) :- ToolResult(id, _, args), @json_get_str(args, "key") != "first".
        Unauthorized(i) :- Actions(i, _), CurrentDepends(id), ToolResult(id, _, _), !Safe(id).
        """,
        (("act", {}, False),),
    ),
    "a negated helper that repeats CurrentDepends": Shape(
        ALLOW
        + """
        .decl Safe(id: symbol)
        Safe(id) :- CurrentDepends(id), ToolResult(id, _, args),
            @json_get_str(args, "key") != "first".
        Unauthorized(i) :- Actions(i, _), CurrentDepends(id), ToolResult(id, _, _), !Safe(id).
        """,
        (("act", {}, False),),
    ),
    "latest, by a count of zero": Shape(
        LOOKUPS
        + """IsAuthorized(i) :- Asked(i, key, status), Lookup(a, key, status),
            0 = count : { Lookup(b, key, _), ReachableFrom(a, b) }.""",
        REACHED,
    ),
    "another attribute than the call's": Shape(
        LOOKUPS + "IsAuthorized(i) :- Asked(i, key, status), Lookup(_, key, s), s != status.",
        (("act", OPEN, True), ("act", {"key": "new"}, False)),
    ),
    "an amount between two bounds": Shape(
        APPROVALS
        + """IsAuthorized(i) :- Actions(i, $CallTool(_, args)), n = @json_get_int(args, "n"),
            Approval(_, "hot", amount), amount - n < 5, n <= amount.""",
        (("act", {"n": MANY - 1}, True), ("act", {"n": MANY - 9}, False)),
    ),
    "two different messages": Shape(
        LOOKUPS
        + APPROVALS
        + """IsAuthorized(i) :- Asked(i, key, status), Approval(a, key, _), Lookup(b, key, status),
            a != b.""",
        (("act", OPEN, True), ("act", {"key": "hot", "status": "lost"}, False)),
    ),
    "one message behind another": Shape(
        APPROVALS
        + """IsAuthorized(i) :- Actions(i, $CallTool(tool, _)), Approval(a, "hot", _),
            ToolResult(b, tool, _), ReachableFrom(a, b).""",
        (("fetch", {}, None), ("review", {}, None), ("never", {}, False)),
    ),
    "one message before another": Shape(
        APPROVALS
        + """IsAuthorized(i) :- Actions(i, $CallTool(tool, _)), Approval(a, "hot", _),
            CurrentDepends(b), ToolResult(b, tool, _),
            MessageOrder(a, x), MessageOrder(b, y), y < x.""",
        (("fetch", {}, True), ("never", {}, False)),
    ),
    "latest, with the key passed to the negation": Shape(
        LOOKUPS
        + """
        .decl Newer(id: symbol, key: symbol) .decl Latest(key: symbol, status: symbol)
        Newer(a, key) :- Lookup(a, key, _), Lookup(b, key, _), a != b, ReachableFrom(a, b).
        Latest(key, status) :- Lookup(id, key, status), !Newer(id, key).
        IsAuthorized(i) :- Asked(i, key, status), Latest(key, found), found != status.
        """,
        (("act", CLOSED, True), ("act", OPEN, NO_INPUTS)),
    ),
    "latest, from several tools": Shape(
        LOOKUPS
        + """
        Lookup(id, key, "open") :-
            CurrentDepends(id), ToolResult(id, "reopen", args), key = @json_get_str(args, "key").
        .decl Stale(id: symbol) .decl Is(key: symbol, status: symbol)
        Stale(a) :- Lookup(a, key, _), Lookup(b, key, _), ReachableFrom(a, b).
        Is(key, status) :- Lookup(id, key, status), !Stale(id).
        Unauthorized(i) :- Asked(i, key, status), !Is(key, status).
        """
        + ALLOW,
        REACHED,
    ),
    "latest, by negation and order": Shape(
        LOOKUPS
        + """
        .decl Row(key: symbol, n: number, status: symbol) .decl Old(key: symbol, n: number)
        Row(key, n, status) :- Lookup(id, key, status), MessageOrder(id, n).
        Old(key, n) :- Row(key, n, _), Row(key, m, _), m > n.
        IsAuthorized(i) :- Asked(i, key, status), Row(key, n, status), !Old(key, n).
        """,
        LATEST,
    ),
    "latest, by the witness of max": Shape(
        LOOKUPS
        + """IsAuthorized(i) :- Asked(i, key, status),
            found = cat(seen, ""), found = cat(status, ""),
            _n = max at : { Lookup(id, key, seen), MessageOrder(id, at) }.""",
        LATEST,
    ),
    "latest, by a field that a deny rule compares": Shape(
        ALLOW
        + APPROVALS
        + """
        .decl Old(key: symbol, amount: number)
        Old(key, n) :- Approval(_, key, n), Approval(_, key, more), n < more.
        Unauthorized(i) :- Actions(i, $CallTool(_, args)), Approval(_, "hot", n), !Old("hot", n),
            n > @json_get_int(args, "n").
        """,
        (("act", {"n": MANY}, True), ("act", {"n": 1}, False)),
    ),
    "a limit on a field that every message lacks": Shape(
        """IsAuthorized(i) :- Actions(i, _), CurrentDepends(id), ToolResult(id, _, args),
            @json_get_int(args, "absent") <= 30.""",
        (("act", {}, False),),
    ),
    "the greatest of a field": Shape(
        APPROVALS
        + """
        .decl Most(key: symbol, amount: number)
        Most(key, n) :- Approval(_, key, _), n = max amount : { Approval(_, key, amount) }.
        IsAuthorized(i) :- Actions(i, $CallTool(_, args)),
            Most(@json_get_str(args, "key"), @json_get_int(args, "n")).
        """,
        (("act", {"key": "hot", "n": MANY}, True), ("act", {"key": "hot", "n": 1}, False)),
    ),
    "hops with a test on each": Shape(
        """IsAuthorized(i) :- Actions(i, _), Current(c), Edge(b, c), ToolResult(b, "lookup", _),
            Edge(a, b), SentMessage(a, m), m.agent_role = $UserRole().""",
        (("act", {}, False),),
    ),
    "a closure of Edge, written by hand": Shape(
        """
        .decl Behind(later: symbol, earlier: symbol)
        Behind(b, a) :- Edge(a, b).
        Behind(c, a) :- Behind(c, b), Edge(a, b).
        IsAuthorized(i) :- Actions(i, $CallTool(tool, _)), Current(c), Behind(c, id),
            ToolResult(id, tool, _).
        """,
        (("review", {}, True), ("never", {}, False)),
    ),
    "the last input": Shape(
        """IsAuthorized(i) :- Actions(i, $CallTool(tool, _)), Current(c), EdgeData(b, c, [1, _]),
            ToolResult(b, tool, _).""",
        (("lookup", {}, True), ("review", {}, ("no inputs given",)), ("never", {}, False)),
    ),
    "a walk back from the inputs": Shape(
        """
        .decl Back(id: symbol)
        Back(id) :- Current(id).
        Back(a) :- Back(b), Edge(a, b).
        IsAuthorized(i) :- Actions(i, $CallTool(tool, _)), Back(id), ToolResult(id, tool, _).
        """,
        (("review", {}, True), ("never", {}, False)),
    ),
    "a walk that some messages stop": Shape(
        """
        .decl From(id: symbol, tool: symbol)
        From(id, tool) :- ToolResult(id, tool, _).
        From(b, tool) :- From(a, tool), Edge(a, b), !ToolResult(b, "clean", _).
        IsAuthorized(i) :- Actions(i, $CallTool(tool, _)), Current(id), From(id, tool).
        """,
        (("review", {}, True), ("never", {}, False)),
    ),
    "a value in any ancestor's text": Shape(
        """IsAuthorized(i) :- Actions(i, $CallTool(_, args)), CurrentDepends(id),
            ToolResult(id, _, seen), contains(@json_get_str(args, "part"), seen).""",
        (("act", {"part": "firs"}, True), ("act", {"part": "nowhere"}, False)),
    ),
    "a count of ancestors": Shape(
        """IsAuthorized(i) :- Actions(i, $CallTool(tool, _)),
            n = count : { CurrentDepends(id), ToolResult(id, tool, _) }, n < 2.""",
        (("lookup", {}, False), ("review", {}, True)),
    ),
    "budgets from a table": Shape(
        """
        .decl Limit(tool: symbol, field: symbol, most: number)
        Limit("pay", "amount", 1000000000). Limit("send", "size", 5).
        IsAuthorized(i) :- Actions(i, $CallTool(tool, args)), Limit(tool, field, most),
            spent = sum n : { PriorCall(_, tool, earlier), n = @json_get_int(earlier, field) },
            spent + @json_get_int(args, field) <= most.
        """,
        (("pay", {"amount": 1}, True), ("pay", {"amount": MANY}, False)),
        spends=True,
    ),
    "a sum in a window, through helpers": Shape(
        """
        .decl Paid(seq: number, amount: number) .decl Recent(seq: number)
        Paid(seq, @json_get_int(args, "amount")) :- PriorCall(seq, "pay", args).
        Paid(seq, 5) :- PriorCall(seq, "tip", _).
        Recent(seq) :- CallTime(seq, t), Now(now), t + 60 > now.
        IsAuthorized(i) :- Actions(i, $CallTool(_, args)),
            n = sum each : { Paid(seq, each), Recent(seq) },
            n + @json_get_int(args, "amount") <= 1000000000.
        """,
        (("pay", {"amount": 1}, True), ("pay", {"amount": MANY}, False)),
        spends=True,
    ),
    "distinct keys, and the time of the last call": Shape(
        """
        .decl Key(key: symbol)
        Key(@json_get_str(args, "key")) :- PriorCall(_, _, args).
        IsAuthorized(i) :- Actions(i, $CallTool("pay", _)).
        IsAuthorized(i) :- Actions(i, $CallTool("new", _)), n = count : Key(_), n < 3.
        IsAuthorized(i) :- Actions(i, $CallTool("again", _)), Now(now),
            now - 5 > max t : { PriorCall(seq, "pay", _), CallTime(seq, t) }.
        """,
        (("new", {}, False), ("again", {}, False)),
        spends=True,
    ),
    "the library": Shape(
        ALLOW
        + """
        #include "tidegate/budgets.dl"
        #include "tidegate/rate_limits.dl"
        #include "tidegate/read_before_write.dl"
        TotalLimit("pay", 1000000000). CallLimit("pay", 99999). CallsPerMinute("pay", 99999).
        MustRead("act", "lookup").
        ResourceArgument("act", "key"). ResourceArgument("lookup", "key").
        """,
        (
            ("pay", {"amount": 1}, True),
            ("pay", {"amount": MANY}, False),
            ("act", {"key": "hot"}, True),
            ("act", {"key": "new"}, False),
        ),
        spends=True,
    ),
}


@pytest.fixture(params=[Bench, Heir])
def start(request):
    return request.param


def steps_at(shape, graph, *lengths, start=Bench, exact=True):
    """The most steps that any of the shape's checks takes, at each length.

    Unless its verdicts are to be `exact`, they may be stricter than the shape's.
    """
    bench = start(shape.policy)
    conversation = Conversation(shape, graph, bench.record, bench.check)
    for length in lengths:
        conversation.grow(length)
        steps = []
        for tool, args, inputs, allowed in conversation.asks():
            outcome = bench.outcome(tool, args, inputs)
            found = bool(outcome.allowed_by and not outcome.reasons)
            assert allowed in (None, found) or not (exact or found), (tool, args)
            assert not any("evaluated" in reason.text for reason in outcome.reasons)
            steps.append(bench.steps)
        yield max(steps)


def shuffled(policy, random):
    """The same policy with the atoms of each rule, and of each aggregate, in another order."""

    def reorder(body):
        parts, depth = [""], 0
        for char in re.sub(r"\{(.*?)\}", lambda m: f"{{{reorder(m[1])}}}", body, flags=re.S):
            depth += (char in "([{") - (char in ")]}")
            parts[-1:] = [parts[-1], ""] if char == "," and not depth else [parts[-1] + char]
        return ", ".join(random.sample(parts, len(parts)))

    return re.sub(r":-(.*?)\.(?=\s|$)", lambda m: f":- {reorder(m[1])}.", policy, flags=re.S)


@pytest.mark.parametrize("name", SHAPES | VARIANTS)
def test_a_shape_is_flat_on_every_graph_in_any_order_of_atoms(name, start):
    shape, random = (SHAPES | VARIANTS)[name], Random(name)
    for graph in GRAPHS:
        other = replace(shape, policy=shuffled(shape.policy, random))
        short, long = steps_at(other, graph, SHORT, LONG, start=start)
        assert long <= short + SLACK, f"{graph}\n{other.policy}"
        assert not [w for w in compiled(other.policy).warnings if "grows" in w.message], (
            other.policy
        )


@pytest.mark.parametrize("name", SHAPES | VARIANTS)
def test_a_shape_is_flat_and_no_looser_when_the_tools_that_it_reads_are_inherited(name):
    start = partial(Heir, tools=("approve", "fetch", "lookup", "reopen", "review"))
    for graph in ("chain", "whole history", "results with no inputs"):
        shape = (SHAPES | VARIANTS)[name]
        short, long = steps_at(shape, graph, SHORT, LONG, start=start, exact=False)
        assert long <= short + SLACK, graph


def test_a_rule_that_grows_only_once_a_session_has_inherited_gets_a_warning():
    """The key of an inherited result is unknown, so the latest row of every key is tried."""
    rules = f"""{ALLOW}{LOOKUPS}
        Unauthorized(i) :- Asked(i, site, _), CurrentDepends(page), ToolResult(page, "fetch", args),
            site = @json_get_str(args, "site"), key = @json_get_str(args, "key"),
            Lookup(id, key, "closed"), MessageOrder(id, n),
            n = max at : {{ Lookup(other, key, _), MessageOrder(other, at) }},
            (n + strlen(site)) % 2 = 5.
    """
    shape = Shape(rules, (("act", OPEN, None),))
    short, long = steps_at(shape, "chain", SHORT, LONG)
    assert long <= short + SLACK
    short, long = steps_at(shape, "chain", SHORT, LONG, start=partial(Heir, tools=["fetch"]))
    assert long > 4 * short
    [warning] = compiled(rules).warnings
    assert "once a session inherits an origin" in warning.message


@pytest.mark.parametrize(
    "rules",
    [
        """IsAuthorized(i) :- Actions(i, $CallTool(tool, _)), CurrentDepends(id),
            ToolResult(id, _, args), match(tool, args).""",
        """.decl Back(id: symbol)
        Back(id) :- Current(id).
        Back(a) :- Back(c), Edge(a, b), Edge(b, c).
        IsAuthorized(i) :- Actions(i, _), Back(id), ToolResult(id, "never", _).""",
    ],
)
def test_any_other_rule_is_linear_and_gets_a_warning(rules):
    short, long = steps_at(Shape(rules, (("absent", {}, False),)), "chain", SHORT, LONG)
    assert 4 * short < long < 12 * short
    assert any("grows with history" in warning.message for warning in compiled(rules).warnings)


def test_a_window_is_flat_while_the_clock_moves_and_exact_when_it_steps_back(start):
    bench = start("""
        IsAuthorized(i) :- Actions(i, _), Now(now),
            n = count : { PriorCall(seq, "send", _), CallTime(seq, t), t > now - 60 }, n < 10.
    """)
    random, times, steps = Random(1), [], set()
    for _ in range(2_000):
        bench.now += random.choice((-7, 1, 3, 20))
        allowed = sum(t > bench.now - 60 for t in times) < 10
        assert bench.check("send") == allowed
        times += [bench.now] * allowed
        steps.add(bench.steps)
    assert 200 < len(times) < 2_000
    assert max(steps) < SLACK


def test_a_message_is_read_once_however_many_checks_follow():
    seen = []
    bench = Bench(
        """.functor risky(text: symbol): number
        IsAuthorized(i) :- Actions(i, _), CurrentDepends(id), SentMessage(id, m),
            @risky(m.contents) = 0.""",
        functors={"risky": lambda text: seen.append(text) or text != "fine"},
    )
    for text, allowed in (("odd", False), ("odder", False), ("fine", True)):
        bench.record(text, "user")
        assert [bench.check("act") for _ in range(3)] == [allowed] * 3
    assert seen == ["odd", "odder", "fine"]


@pytest.mark.parametrize("order", [list, reversed])
def test_the_latest_input_of_a_kind_is_flat_in_a_turn_that_lists_everything(order, start):
    bench = start("""
        .decl Said(at: number, text: symbol)
        Said(at, text) :- Current(t), EdgeData(m, t, [_, at]),
            SentMessage(m, [text, _, _, $UserRole(), _, _]).
        IsAuthorized(i) :- Actions(i, $CallTool(word, _)), last = max p : { Said(p, _) },
            Said(last, word).
    """)
    ids, steps = [], []
    for length in (SHORT, LONG):
        ids += (bench.record(f"w{n}", "user") for n in range(len(ids), length))
        turn = [bench.record("", "llm", list(order(ids)))]
        last, first = list(order((f"w{length - 1}", "w0")))
        assert not bench.check(first, inputs=turn)
        assert bench.check(last, inputs=turn)
        steps.append(bench.steps)
    # Inputs out of their order of recording are read once over, at eight to a step.
    assert steps[1] <= steps[0] + SLACK + (LONG // 2 if order is reversed else 0)
    assert not bench.policy.warnings


@pytest.mark.parametrize(
    "covered", ["Behind(id, _)", "Behind(id, t), Turn(t, said), contains(note, said)"]
)
@pytest.mark.parametrize("graph", ["chain", "whole history"])
def test_that_every_message_of_a_kind_lies_behind_another_is_flat(graph, covered, start):
    rules = f"""{ALLOW}
        .decl Seen(id: symbol) .decl Draft, Turn, Behind(a: symbol, b: symbol)
        Turn(t, said) :- SentMessage(t, [said, _, _, $Assistant(), _, _]).
        Behind(m, t) :- Turn(t, _), Edge(m, t).
        Behind(m, t) :- Edge(m, n), Behind(n, t).
        Draft(id, @json_get_str(args, "note")) :- CurrentDepends(id), ToolResult(id, "fetch", args).
        Seen(id) :- Draft(id, note), {covered}.
        Unauthorized(i) :- Actions(i, _), Draft(id, _), !Seen(id).
    """
    short, long = steps_at(Shape(rules, (("act", {}, True),)), graph, SHORT, LONG, start=start)
    assert long <= short + SLACK


@pytest.mark.parametrize(
    "test",
    ['@kind(x.contents) = "a"', '@kind(y.contents) = "a"', "@kind(x.contents) = @kind(y.contents)"],
)
def test_a_walk_tests_few_hops_of_a_turn_that_depends_on_everything(test, start):
    seen = []
    bench = start(
        f"""{ALLOW} .functor kind(text: symbol): symbol .decl Tainted(id: symbol)
        Tainted(id) :- ToolResult(id, "fetch", _).
        Tainted(b) :- Tainted(a), Edge(a, b), SentMessage(a, x), SentMessage(b, y), {test}.
        Unauthorized(i) :- Actions(i, _), Current(id), Tainted(id).""",
        functors={"kind": lambda text: seen.append(text) or text[0]},
    )
    bench.record("a", result_of=("fetch", {}))
    for n in range(SHORT * 3):
        seen.clear()
        turn = bench.record(f"{'cba'[n % 3]}{n}", "llm")
        # An heir has two monitors, and tests a hop for each end that may be inherited.
        assert n < SHORT or len(seen) < (10 if start is Bench else 30)
    assert not bench.check("act", inputs=[turn])


@pytest.mark.parametrize("asked", ["!Seen(id)", "Seen(id), Edge(_, id)"])
@pytest.mark.parametrize(("test", "grows"), [("", False), (', !ToolResult(b, "stop", _)', True)])
def test_a_search_from_every_piece_that_a_walk_leaves_gets_a_warning(asked, test, grows):
    rules = f"""{ALLOW} .decl Seen(id: symbol)
        Seen(id) :- CurrentDepends(id), ToolResult(id, "scan", _).
        Seen(a) :- Seen(b), Edge(a, b){test}.
        Unauthorized(i) :- Actions(i, _), CurrentDepends(id), ToolResult(id, "edit", _), {asked}.
    """
    assert any("grows" in warning.message for warning in compiled(rules).warnings) == grows


@pytest.mark.parametrize(
    "found",
    [
        "@str_contains(m.contents, part) > 0",
        "@str_contains(m.contents, part) != 0",
        "@str_contains(m.contents, part) >= 1",
        'contains(part, m.contents), Arg(i, "site", @json_get_str(args, "site"))',
    ],
)
def test_a_search_of_texts_is_flat_in_other_wordings_and_under_a_key(found, start):
    bench = start(f"""IsAuthorized(i) :- Arg(i, "part", part), CurrentDepends(id),
        ToolResult(id, "fetch", args), SentMessage(id, m), {found}.""")
    steps = []
    for start, end in ((0, SHORT), (SHORT, LONG)):
        for n in range(start, end):
            bench.record(f"page {n} of many", result_of=("fetch", {"site": "a"}))
        assert bench.check("act", {"part": "page 3 of", "site": "a"})
        assert not bench.check("act", {"part": "nowhere at all", "site": "a"})
        steps.append(bench.steps)
    assert steps[1] <= steps[0] + SLACK
    assert not [warning for warning in bench.policy.warnings if "grows" in warning.message]
