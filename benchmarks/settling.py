"""What it costs to settle a call as not run and make the next check, in short and long sessions."""

import time
from collections.abc import Callable
from random import Random

import tidegate
from benchmarks.timing import Row, side_by_side
from tidegate.client import blocking

POLICY = """
#include "tidegate/allow_all.dl"
#include "tidegate/budgets.dl"
TotalLimit("refund", 1000000000).
Unauthorized(i) :- Actions(i, _), Now(now),
    count : { PriorCall(s, "refund", _), CallTime(s, t), t > now - 3600 } > 1000000.
Unauthorized(i) :- Actions(i, $CallTool(_, args)), PriorCall(_, "refund", earlier),
    @json_get_str(earlier, "order") = @json_get_str(args, "order").
"""


def sampler(calls: int, newest: bool) -> Callable[[], list[float]]:
    session = blocking.run(tidegate.connect(embedded=True).session(POLICY).open())
    random = Random(0)

    def refund() -> tidegate.Decision:
        args = {"amount": 5, "order": f"{random.getrandbits(64):x}"}
        decision = blocking.run(session.check_tool_call("refund", args))
        assert decision
        return decision

    allowed = [refund() for _ in range(calls)]

    def sample() -> list[float]:
        samples = []
        for _ in range(100):
            place = -1 if newest else random.randrange(calls)
            start = time.thread_time()
            blocking.run(session.settle(allowed[place], ran=False))
            allowed[place] = refund()
            samples.append(time.thread_time() - start)
        return samples

    return sample


def run(quick: bool) -> list[Row]:
    rows, long = [], 10_000 if quick else 100_000
    for which, newest in (("the newest call", True), ("any call", False)):
        few, many = side_by_side([sampler(100, newest), sampler(long, newest)])
        figure = f"{few} among 100 calls, {many} among {long:,}"
        ratio = many.median / few.median
        measure = f"Settle {which} and check the next, in CPU time"
        rows.append(Row("Settling", measure, figure, "within 2 times", ratio <= 2))
    return rows
