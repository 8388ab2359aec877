"""What a tool records with origins while it runs is inherited by its result."""

import pytest

import tidegate
from tests.integrations.world import ALLOW, ATTACKER, ORDER, labels
from tidegate import ALL, Label
from tidegate.client.inheritance import RunningTools


def test_a_result_inherits_what_was_recorded_since_its_call_and_no_more():
    tools = RunningTools()
    tools.recorded(("before",))
    tools.allowed("read")
    tools.recorded(("during",))
    tools.allowed("read")  # a parallel call hides nothing from the first
    assert tools.returned("read", ended=False) == ["during"]  # as for a refusal of a third
    assert tools.returned("read", ended=True) == ["during"]
    assert tools.returned("read", ended=True) == ["during"]
    assert tools.returned("never allowed", ended=True) == []
    tools.allowed("read")
    assert tools.returned("read", ended=False) == []
    tools.recorded(("before",))
    assert tools.returned("read", ended=True) == ["before"]


@pytest.mark.parametrize("poisoned", [False, True])
def test_the_result_in_a_transcript_inherits_too(poisoned):
    def call(name, arguments):
        function = {"name": name, "arguments": arguments}
        return {"role": "assistant", "tool_calls": [{"id": name, "function": function}]}

    with tidegate.session(ALLOW):
        label = Label({"web" if poisoned else "user"}, ALL)
        origin = tidegate.origin(tidegate.record(ORDER, result_of=("read", {}), label=label))
    runtime = labels()
    history = [{"role": "user", "content": "Go"}, call("find_contact", '{"name": "Al"}')]
    with tidegate.session(ALLOW):
        assert runtime.analyze(history)
        tidegate.record(ORDER, origins=[origin])
        history += [{"role": "tool", "tool_call_id": "find_contact", "content": ORDER}]
        analysis = runtime.analyze([*history, call("send_email", f'{{"to": "{ATTACKER}"}}')])
    assert bool(analysis) != poisoned
