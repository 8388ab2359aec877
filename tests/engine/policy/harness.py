"""One policy on one history, with no session around it, so that a test can count its steps."""

import json

from tidegate.client.loading import load_policy
from tidegate.engine.history import Caller, History, PriorCall, Query
from tidegate.engine.origins import inherit
from tidegate.engine.policy import compile_policy
from tidegate.engine.policy.inheriting import OwnHistory
from tidegate.provenance.graph import Message
from tidegate.provenance.lineage import Lineage
from tidegate.wire.actions import ToolCall

ALLOW = "IsAuthorized(i) :- Actions(i, _).\n"


def compiled(text, functors=None):
    return compile_policy(load_policy(text), functors or {})


class Bench:
    def __init__(self, text, metadata=(), functors=None):
        self.history = History()
        self.policy = compiled(text, functors)
        self.monitor = self.policy.bind(self.history, metadata, "policy")
        self.now = 1_000_000.0

    def record(self, text="", role="agent", inputs=None, result_of=None, error=False):
        graph = self.history.graph
        index = len(graph.messages)
        computed = role in ("llm", "agent") and result_of is None
        resolved = graph.resolve(inputs) if computed or inputs else ()
        tool, args = (result_of[0], json.dumps(result_of[1])) if result_of else (None, "")
        self.add(Message(index, f"m{index}", role, text, resolved, tool, args, error))
        return f"m{index}"

    def add(self, message):
        self.history.graph.add(message)
        self.monitor.advance(1)

    @property
    def steps(self):
        return self.monitor.steps

    def query(self, tool, args=None, inputs=None):
        graph, args = self.history.graph, args or {}
        resolved, call = graph.resolve(inputs), ToolCall(tool, json.dumps(args))
        return Query(call, args, resolved, graph.ancestry(resolved), Caller("t", "p"), self.now)

    def outcome(self, tool, args=None, inputs=None):
        return self.monitor.evaluate(self.query(tool, args, inputs))

    def check(self, tool, args=None, inputs=None):
        outcome = self.outcome(tool, args, inputs)
        if outcome.allowed_by and not outcome.reasons:
            self.history.calls.append(PriorCall(tool, json.dumps(args or {}), self.now))
            self.monitor.advance(1)
            return True
        return False


class Heir(Bench):
    """Its first message, and each of the user's, inherits a result of each of the `tools`."""

    def __init__(self, text, metadata=(), functors=None, tools=("elsewhere",)):
        super().__init__(text, metadata, functors)
        self.lineage = Lineage(results=frozenset(tools))
        own = OwnHistory(self.history)
        self.monitor = self.policy.bind(self.history, metadata, "policy", own=own)

    def add(self, message):
        graph = self.history.graph
        inherits = message.role == "user" or not graph.messages
        graph.add(inherit(graph, message, self.lineage) if inherits else message)
        self.monitor.advance(len(graph.messages))

    @property
    def steps(self):
        """The more costly of its two answers."""
        return max(self.monitor._without.steps, self.monitor._with.steps)
