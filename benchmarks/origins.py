"""Making an origin, and a check after one, in a short session and a long one. CPU time."""

import time
from collections.abc import Callable
from functools import partial

import tidegate
from benchmarks.timing import Row, duration, side_by_side
from tidegate.client import blocking

POLICY = """
#include "tidegate/allow_all.dl"
#include "tidegate/toxic_flow.dl"
TrustedSource("lookup"). PublicSource("lookup"). PublicSource("fetch").
Unauthorized(i) :- Actions(i, $CallTool("send", _)), CurrentDepends(m),
                   ToolResult(m, "fetch", args),
                   @url_host(@json_get_str(args, "url")) = "evil.example".
"""
FLAT = 1.5  # times the short session's cost
CALLS = 200  # in one sample, since the CPU clock is coarse


def run(quick: bool) -> list[Row]:
    lengths = (100, 10_000) if quick else (100, 100_000)
    client = tidegate.connect(embedded=True)
    with client.session(POLICY):
        tidegate.record("a page", result_of=("fetch", {"url": "https://good.example"}))
        stored = tidegate.origin()
    work: dict[str, list[Callable[[], object]]] = {"origin": [], "plain": [], "inheriting": []}
    firsts = []
    for length in lengths:
        plain, inheriting = (_session(client, length) for _ in range(2))
        first_origin = _cpu(partial(_origin, inheriting), 1)
        record = partial(inheriting.record, "a note", result_of=("lookup", {}), origins=[stored])
        first_record = _cpu(lambda: blocking.run(record()), 1)  # noqa: B023
        assert _check(plain) and not _check(inheriting)
        work["origin"].append(partial(_origin, inheriting))
        work["plain"].append(partial(_check, plain))
        work["inheriting"].append(partial(_check, inheriting))
        firsts = [duration(first_origin), duration(first_record)]
    rows, both = [], f"{lengths[0]:,} and {lengths[1]:,} messages"
    names = "An origin", "An allow with no origin", "A denial for an inherited result"
    for name, calls in zip(names, work.values(), strict=True):
        short, long = side_by_side([lambda call=call: [_cpu(call, CALLS)] for call in calls], 20)
        figure = f"{duration(short.median)} and {duration(long.median)}"
        met = long.median <= FLAT * short.median
        rows.append(Row("Origins", f"{name}, {both}", figure, f"within {FLAT} times", met))
    measure = f"Once, at {lengths[1]:,} messages: the first origin, and the first record with one"
    return [*rows, Row("Origins", measure, " and ".join(firsts))]


def _session(client: tidegate.Client, length: int) -> tidegate.Session:
    session = blocking.run(client.session(POLICY).open())
    for n in range(length // 2):
        turn = blocking.run(session.record("Look it up", role="llm"))
        blocking.run(session.record("found", result_of=("lookup", {"n": n}), inputs=[turn]))
    return session


def _origin(session: tidegate.Session) -> str:
    return blocking.run(session.origin())


def _check(session: tidegate.Session) -> tidegate.Decision:
    return blocking.run(session.check_tool_call("send", {"to": "ann@shop.example"}))


def _cpu(call: Callable[[], object], count: int) -> float:
    start = time.process_time()
    for _ in range(count):
        call()
    return (time.process_time() - start) / count
