"""Values and parameters of secret types are marked, through every door that sees the type."""

from dataclasses import dataclass
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, Secret, SecretBytes, SecretStr

import tidegate
from tests.integrations.world import ALLOW, Spy
from tidegate.client import requests
from tidegate.client.secrecy import secret_parameters


class Card(BaseModel):
    holder: str
    number: SecretStr = Field(alias="no")


@dataclass
class Wallet:
    cards: list[Card] | None
    keys: dict[str, SecretBytes]
    inner: "Wallet | None" = None


def pay(wallet: Wallet, pin: Annotated[Secret[int], "a note"], to: str) -> SecretStr: ...


def test_values_of_secret_types_are_sent_as_they_are_with_their_paths():
    wallet = Wallet([Card(holder="Ann", no="4111")], {"a": SecretBytes(b"k")})
    call = requests.tool_call("pay", {"wallet": wallet, "pin": Secret[int](1234)})
    assert call.secrets == ("pin", "wallet.cards.no", "wallet.keys.a")
    assert '"no":"4111"' in call.args and '"pin":1234' in call.args
    request = requests.http_request("https://a.test", SecretStr("b"), {"X-Key": SecretStr("h")})
    assert (request.body, request.headers) == ("b", '{"X-Key":"h"}')
    assert request.secrets == ("body", "headers.X-Key")


@pytest.mark.parametrize(
    ("declared", "paths"),
    [
        (pay, ("pin", "wallet.cards.no", "wallet.keys")),
        (Card.model_json_schema(), ("no",)),
        ({"properties": {"a": {"anyOf": [{"writeOnly": True}]}, "b": True}}, ("a",)),
        ({"properties": {"env": {"additionalProperties": {"format": "password"}}}}, ("env",)),
        ({"properties": ["odd"], "anyOf": 1, "$ref": "#/nowhere"}, ()),
    ],
)
def test_a_tool_declares_secrets_by_its_types_or_its_schema(declared, paths):
    assert secret_parameters(declared) == paths


def test_a_guard_marks_what_a_contracts_model_declares():
    spy = Spy(tidegate.connect(embedded=True))
    tools = [tidegate.ToolSpec("save", Card, effect="read")]
    with tidegate.Guard(tools=tools, client=spy.client, policy=ALLOW) as guard:
        assert guard.check_call("save", '{"holder": "Ann", "no": "4111"}')
    assert spy.checks[0].action.secrets == ("no",)


def test_a_runtime_marks_what_a_registered_tool_declares():
    spy, mine = Spy(tidegate.connect(embedded=True)), tidegate.Label({"user"}, {"user"})
    runtime = tidegate.Runtime()
    runtime.set_role_labels({"user": mine, "assistant": mine})
    runtime.add_tool(pay, requires=mine, produces=mine)
    call = {"id": "1", "type": "function", "function": {"name": "pay", "arguments": '{"pin": 1}'}}
    with spy.client.session(ALLOW):
        runtime.analyze(
            [{"role": "user", "content": "Pay"}, {"role": "assistant", "tool_calls": [call]}]
        )
    assert "pin" in spy.checks[0].action.secrets and "pin" in spy.records[1].tool_calls[0].secrets
