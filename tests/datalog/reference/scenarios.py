"""Random sessions: records, checks and settlings, on a graph that branches and merges."""

import json
from random import Random

from tests.datalog.reference.agent import World, guessing
from tests.datalog.reference.policies import KEYS, TOOLS
from tidegate.datalog import parse
from tidegate.engine.history import Caller
from tidegate.engine.session import SessionState
from tidegate.engine.tenant import Tenant
from tidegate.wire.actions import HttpRequest, SendMessage, ToolCall
from tidegate.wire.operations import Check, Open, Record, RecordCall, Settle
from tidegate.wire.policies import PolicySource

CALLERS = Caller("t", "bot"), Caller("t", "ann", ("admin",))
METADATA = ("k", "read", "a"), ("v", "pay", "b")
# History can hold what a call may not, and there it must read as a miss.
UNREADABLE = '{"k": ["a"], "n": "lots"}', '{"k": "a", ', "[]", "plain a"
UNATTRIBUTED = '{"provenance": "unattributed external input"}'


def operations(seed, length):
    """Each operation with its caller and its time."""
    random, ids, now = Random(seed), [], 0
    for n in range(length):
        now += random.choice((0, 0, 1, 2))
        if random.random() < 0.4:
            op = Check(f"c{n}", _action(random), _inputs(random, ids))
        else:
            op = _record(random, f"m{n}", ids)
            ids.append(op.id)
        yield op, random.choice(CALLERS), now


def opened(policy):
    session = SessionState(Tenant("t"), "s")
    opening = Open("o", PolicySource(policy), policy_metadata=METADATA, share_with=("ann",))
    session.apply(opening, CALLERS[0], 0)
    return session


def compare(policy, seed, length=30, meaning=None):
    """Run one session through the engine and the reference. Gives the reference's answers.

    The reference takes a missing number for -1, even under a limit. Where that matters it is given
    the policy's `meaning`, in which the tests for a missing number are written out.
    """
    session, world, answers = opened(policy), World(parse(meaning or policy), METADATA), []
    random, unsettled = Random(f"settling {seed}"), []
    for op, caller, now in operations(seed, length):
        if unsettled and random.random() < 0.12:
            id, maker = unsettled.pop(random.randrange(len(unsettled)))
            session.apply(Settle(f"s{op.id}", id, ran=False), maker, float(now))
            world.withdraw(id)
        if random.random() < 0.04:
            call = ToolCall(random.choice(TOOLS), json.dumps(_arguments(random)))
            session.apply(RecordCall(f"r{op.id}", call), caller, float(now))
            world.allowed(f"r{op.id}", call, now)
        decision, _ = session.apply(op, caller, float(now))
        if isinstance(op, Record):
            world.record(op, caller)
            continue
        expected = world.decide(op, caller, now)
        context = f"seed {seed}, {op}\n{decision.explain()}\nexpected {expected}\n{policy}"
        assert decision.verdict == expected.verdict, context
        given = {(reason.kind, reason.text) for reason in decision.reasons}
        given = {(kind, text) for kind, text in given if text.startswith("rule ")}
        if expected.verdict == "allow":
            assert set(decision.transform_ids) == expected.transforms, context
            world.allowed(op.id, op.action, now)
            if isinstance(op.action, ToolCall):
                unsettled.append((op.id, caller))
        elif expected.verdict == "ask":  # an approval is bound to every reason
            assert given == expected.reasons, context
        else:
            blocks = {reason for reason in expected.reasons if reason[0] == "block"}
            assert blocks <= given <= expected.reasons, context
        answers.append(expected)
    if meaning is None:
        _compare_doubt(session, world, policy, seed, now)
    return answers


def _compare_doubt(session, world, policy, seed, now):
    """A call with an unreadable argument is allowed only if no value of it would be refused."""
    random = Random(seed)
    for key, guesses in (("k", (None, *KEYS)), ("n", (None, 1, 99))):
        args = json.dumps(_arguments(random) | {key: {"odd": 1}})
        op = Check(key, ToolCall(random.choice(TOOLS), args))
        if session.apply(op, CALLERS[0], float(now))[0].verdict != "allow":
            continue
        for guess in guesses:
            expected = world.decide(op, CALLERS[0], now, guessing(args, key, guess))
            assert expected.verdict == "allow", f"seed {seed}, {op}, as {guess!r}\n{policy}"
        world.allowed(op.id, op.action, now)


def _arguments(random):
    values = {
        "k": random.choice([*KEYS, "a", "a", "a", 7]),
        "v": random.choice(KEYS[:2]),
        "n": random.choice((0, 1, 3, 5, "2")),
    }
    return {key: value for key, value in values.items() if random.random() < 0.9}


def _past(random):
    return random.choice(UNREADABLE) if random.random() < 0.1 else json.dumps(_arguments(random))


def _action(random):
    roll, arguments = random.random(), _arguments(random)
    if roll < 0.08:
        return HttpRequest("https://a.test/", json.dumps(arguments))
    if roll < 0.16:
        return SendMessage(json.dumps(arguments))
    if roll < 0.4:
        arguments["to"] = random.choices(KEYS, k=2)
    return ToolCall(random.choice(TOOLS), json.dumps(arguments))


def _inputs(random, ids):
    roll = random.random()
    if roll < 0.25:
        return None
    if roll < 0.6:
        return tuple(ids[-1:])
    return tuple(random.sample(ids, min(len(ids), random.choice((0, 1, 2, 3, 10)))))


def _record(random, id, ids):
    text = UNATTRIBUTED if random.random() < 0.04 else _past(random)
    if random.random() < 0.4:
        role = random.choice(("user", "llm", "llm", "agent", "system"))
        return Record(id, text, role, _inputs(random, ids))
    call = ToolCall(random.choice(TOOLS), _past(random))
    return Record(id, text, "agent", _inputs(random, ids), call, error=random.random() < 0.15)
