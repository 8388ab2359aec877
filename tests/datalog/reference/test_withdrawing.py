"""Calls leave every kind of index as they do the reference's facts, however many there are."""

import json
from random import Random

import pytest

from tests.datalog.reference.agent import World
from tests.datalog.reference.scenarios import CALLERS, METADATA, opened
from tidegate.datalog import parse
from tidegate.wire.actions import ToolCall
from tidegate.wire.operations import Check, Settle

N, K = '@json_get_int(j, "n")', '@json_get_str(j, "k")'
ASKED = 'Actions(_, $CallTool(_, a)), limit = @json_get_int(a, "n")'
# Each binds the number `x`, which a transform shows.
QUESTIONS = [
    "PriorCall(x, _, _)",
    f"{ASKED}, PriorCall(limit, _, _), x = 1",
    f"{ASKED}, !PriorCall(limit, _, _), x = 1",
    "x = max s : { PriorCall(s, _, _) }",
    "x = count : { PriorCall(_, _, _) }",
    f'x = sum n : {{ PriorCall(_, "pay", j), n = {N} }}',
    f'x = min n : {{ PriorCall(_, "pay", j), n = {N} }}',
    f"{ASKED}, PriorCall(_, _, j), x = {N}, x > limit",
    f"{ASKED}, x = sum n : {{ PriorCall(s, _, j), CallTime(s, _), n = {N}, n > limit }}",
    f"Now(now), x = sum n : {{ PriorCall(s, _, j), CallTime(s, t), t > now - 20, n = {N} }}",
    "x = count : { Amount(_) }",
    f'Actions(_, $CallTool(_, a)), PriorCall(_, _, j), contains(@json_get_str(a, "k"), {K}), x = 1',
    'PriorCall(s, "pay", _), PriorCall(x, "read", _), x = s + 1',
    'PriorCall(x, _, j), Part(p), contains(p, @json_get_str(j, "k")), x < 9',
]


@pytest.mark.parametrize("question", QUESTIONS)
def test_a_session_that_fills_and_empties_decides_as_the_reference_does(question):
    policy = f"""
        .decl Amount(n: number)
        Amount({N}) :- PriorCall(_, _, j).
        .decl Part(text: symbol)
        Part("1"). Part("key").
        IsAuthorized(i) :- Actions(i, _).
        ApplyTransform(i, to_string(x)) :- Actions(i, _), {question}.
    """
    session, world = opened(policy), World(parse(policy), METADATA)
    random, live, shown = Random(question), [], set()
    # Past the sizes at which an index changes its form, back below them, and up again.
    for now, chance in enumerate([0.1] * 55 + [0.9] * 35 + [0.1] * 30 + [1.0] * 30):
        while live and random.random() < chance / 1.4:
            id = live.pop(random.choice((-1, 0, random.randrange(len(live)))))
            session.apply(Settle(f"s{id}", id, ran=False), CALLERS[0], float(now))
            world.withdraw(id)
        args = {"n": random.randrange(40), "k": f"key {random.randrange(100, 220)}"}
        check = Check(f"c{now}", ToolCall(random.choice(("pay", "read")), json.dumps(args)))
        decision, _ = session.apply(check, CALLERS[0], float(now))
        expected = world.decide(check, CALLERS[0], now)
        assert (decision.verdict, set(decision.transform_ids)) == ("allow", expected.transforms)
        world.allowed(check.id, check.action, now)
        live.append(check.id)
        shown.add(decision.transform_ids)
    assert len(shown) > 1
