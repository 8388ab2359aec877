from dataclasses import dataclass

import pytest
from pydantic import BaseModel

import tidegate
from tests.labels.talk import OPEN, USER, call, ran, says, system, user
from tidegate import InvalidRequest, Label, Runtime
from tidegate.labels.runtime import DEFAULT

PARAMETERS = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
THEIRS = Label(source={"crm"}, visibility=lambda id: {f"customer:{id}"})


def send_email(to: str, subject: str, body: str) -> str: ...


@pytest.fixture
def default(monkeypatch):
    monkeypatch.setattr(DEFAULT, "_roles", {})
    monkeypatch.setattr(DEFAULT, "_tools", {})
    tidegate.set_role_labels({"user": USER, "assistant": Label({"assistant"}, {"user"})})
    assert (
        tidegate.tool(requires=USER, produces=Label({"mail"}, {"user"}))(send_email) is send_email
    )
    yield
    DEFAULT.close()


NOTE = [
    user("Send a note to alice@example.com."),
    call("send_email", to="alice@example.com", subject="Note", body="Hello"),
]


def test_a_plain_request_is_allowed_also_after_earlier_turns_and_a_system_prompt(default):
    tidegate.set_role_labels({"system": Label({"system"}, {"internal"})})
    earlier = [user("Hi"), says("Hello! How can I help you today?")]
    for before in ([], earlier, [system("Say hello, and note things down."), *earlier]):
        analysis = tidegate.analyze([*before, *NOTE])
        analysis.raise_if_denied()
        assert (analysis.denied, analysis.denied_tool_calls, analysis.prompt_tokens) == (
            False,
            [],
            0,
        )
        assert [(found.name, found.violations) for found in analysis] == [("send_email", ())]


def test_the_module_level_functions_obey_the_current_session(default):
    with tidegate.session('#include "tidegate/deny_all.dl"'):
        assert tidegate.analyze(NOTE).denied


def test_from_default_copies_and_then_keeps_apart(default):
    with Runtime.from_default() as runtime:
        assert runtime.analyze(NOTE)
        runtime.set_role_labels({"user": Label({"stranger"}, {"user"})})
        assert not runtime.analyze(NOTE)
    assert tidegate.analyze(NOTE)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "function", "function": {"name": "lookup", "parameters": PARAMETERS}},
        {"type": "function", "name": "lookup", "parameters": PARAMETERS},
        {"name": "lookup", "input_schema": PARAMETERS},
        {"name": "lookup", "inputSchema": PARAMETERS},
    ],
)
def test_a_schema_registers_as_a_function_does(mail, schema):
    mail.add_tool(fn=schema, requires=OPEN, produces=THEIRS)
    assert mail.result_label("lookup", {"id": "7"}).visibility == ("customer:7",)
    assert mail.result_label("lookup", {}) is None


@dataclass
class Address:
    street: str


class Order(BaseModel):
    places: list[Address]


def test_keys_that_a_type_declares_need_no_vouching(mail):
    def ship(order: Order | None): ...

    mail.add_tool(ship, requires=OPEN, params={"order": USER})
    history = [user("Ship it to 1 Quay Road"), *ran("fetch", "news")]
    assert mail.analyze([*history, call("ship", order={"places": [{"street": "1 Quay Road"}]})])
    assert not mail.analyze([*history, call("ship", order={"places": [{"via": "1 Quay Road"}]})])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"params": {"to": USER}}, "lacks subject, body"),
        ({"params": dict.fromkeys(["to", "subject", "body", "cc"], USER)}, "names cc"),
        ({"produces": THEIRS}, "names id"),
        ({"produces": Label({"a"}, lambda: {"b"})}, "must take parameters"),
        ({"produces": USER, "confirms": "order"}, "names order"),
        ({"background": True}, "need `produces`"),
        ({"requires": {"user"}}, "must be a Label"),
    ],
)
def test_a_mistake_in_registration_names_the_tool(options, cause):
    with pytest.raises(InvalidRequest, match=f"'send_email'.*{cause}"):
        Runtime().add_tool(send_email, **{"requires": USER, **options})


def test_role_labels_are_static_and_tags_come_in_sets():
    with pytest.raises(InvalidRequest, match="'user' needs a static"):
        Runtime().set_role_labels({"user": THEIRS})
    with pytest.raises(InvalidRequest, match="produces"):
        Runtime().set_role_labels({"tool": USER})
    with pytest.raises(InvalidRequest, match="set of strings"):
        Label(source="user", visibility={"user"})


def test_a_decorator_without_labels_names_the_tool(mail):
    with pytest.raises(InvalidRequest, match="the tool 'wipe'"):

        @mail.tool
        def wipe(path): ...
