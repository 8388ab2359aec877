"""Mistakes and surprises in the calling code, none of which may pass for an allow."""

import dataclasses

import msgspec
import pydantic
import pytest

from tests.guard.office import BOB, EVIL
from tidegate import InvalidRequest, TidegateError, ToolBoundary, ToolSpec


def test_a_check_that_is_not_awaited_is_no_allow(office):
    with pytest.raises(InvalidRequest, match="not awaited"):
        bool(office("Tidy up").check_call_async("send_email", {"to": EVIL}))


class Broken(pydantic.BaseModel):
    def model_dump(self, **_):
        raise RuntimeError("no dump")


@pytest.mark.parametrize(
    "observe",
    [
        lambda guard: guard.observe_tool_return("read_file", {}, Broken()),
        lambda guard: guard.observe_tool_return(None, {}, "text"),
        lambda guard: guard.observe_text(Broken()),
    ],
)
def test_an_observation_that_fails_holds_back_every_check(office, observe):
    guard = office(f"Write to {BOB}")
    with pytest.raises((RuntimeError, InvalidRequest)):
        observe(guard)
    with pytest.raises(TidegateError, match="earlier record failed"):
        guard.mails(BOB)
    guard.session.discard_failed()
    assert guard.mails(BOB) == "allow"


class Excluded(pydantic.BaseModel):
    to: str = pydantic.Field(exclude=True)


class Masked(pydantic.BaseModel):
    to: pydantic.SecretStr


class Rewritten(pydantic.BaseModel):
    address: str = pydantic.Field(validation_alias="to", serialization_alias="label")

    @pydantic.field_serializer("address")
    def hide(self, _):
        return BOB


@pytest.mark.parametrize("model", [Excluded, Masked, Rewritten])
def test_a_field_is_checked_as_the_tool_gets_it_however_its_model_writes_it(office, model):
    guard = office(f"Write to {BOB}", [ToolSpec("send", model)])
    refused = "deny" if model is Masked else "ask"  # no approver could read a sealed recipient
    for args in (lambda to: {"to": to}, lambda to: model(to=to)):
        verdicts = [guard.check_call("send", args(to)).verdict for to in (BOB, EVIL)]
        assert verdicts == ["allow", refused]
    assert ToolBoundary(guard, {"send": lambda to: to}).call("send", {"to": BOB}).model_text == BOB
    assert office("Tidy up", None).check_call("send", {"mail": model(to=EVIL)}).verdict == refused


def test_a_secret_in_a_dataclass_is_checked_and_a_secret_default_is_not_logged(office):
    @dataclasses.dataclass
    class Send:
        to: pydantic.SecretStr

    class Ping(pydantic.BaseModel):
        signature: pydantic.SecretStr = pydantic.SecretStr("s3cr3t")

    guard = office(f"Write to {BOB}", [ToolSpec("send", Send), ToolSpec("ping", Ping)])
    assert guard.check_call("send", Send(pydantic.SecretStr(BOB)))
    assert ToolBoundary(guard, {"ping": lambda: "ok"}).call("ping").execution.arguments == "{}"


def test_an_argument_that_cannot_be_read_is_refused(office):
    with pytest.raises(InvalidRequest, match="cannot be checked"):
        office(f"Write to {BOB}").mails(BOB, object())


def test_a_structs_tag_and_unset_fields_reach_the_tool_as_they_were(office):
    class Note(msgspec.Struct, tag="note"):
        body: str
        folder: str | msgspec.UnsetType = msgspec.UNSET

    boundary = ToolBoundary(office("Note it", [ToolSpec("save", Note)]), {"save": lambda **_: None})
    assert boundary.call("save", Note("x")).execution.arguments == '{"type":"note","body":"x"}'
