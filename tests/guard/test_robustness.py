"""The engine cannot refuse a record, so nothing that a user or a tool writes may make it fail."""

import re

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.guard.office import ALICE, EVIL, TOOLS, Office

WORDS = re.findall(
    "[^ ]+",
    "delete rid it be deleted share add reply to Alice from 's ' \" , . and not file 13 # id "
    "with back password \n - ]( src= // a.com é \u200b <x> @",
)
KEYS = re.findall("[^ ]+", "id sender to cc email name body owner url user * a.b reply_to")

texts = st.lists(st.sampled_from([*WORDS, ALICE]), max_size=10).map(" ".join)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from([*KEYS, ALICE, ""]), inner, max_size=4)
    ),
    max_leaves=8,
)


@settings(max_examples=120)
@given(texts, st.sampled_from(TOOLS), values, values, st.booleans())
def test_no_input_breaks_the_guard_or_admits_an_unseen_address(task, spec, args, value, closed):
    with Office(task, TOOLS if closed else None) as guard:
        args = args if isinstance(args, dict) else {"to": args}
        for call in ({}, args):
            guard.check_call(spec.name, call)
            shown = guard.observe_tool_return(spec.name, call, value)
        guard.check_call(spec.name, args)
        assert "a.com" in task or " a.com " not in guard.check_final_answer(shown)
        assert guard.mails(EVIL) == "ask"
