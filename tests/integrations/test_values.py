from pydantic import BaseModel, SecretStr

from tests.integrations.world import ALLOW, use
from tidegate.integrations.core.gatekeeper import Gatekeeper
from tidegate.integrations.core.values import text_of


class Login(BaseModel):
    token: SecretStr


async def test_a_secret_is_checked_in_arguments_but_never_recorded_from_a_result(spy):
    value = {"login": Login(token="hunter2")}
    hooks = Gatekeeper(client=spy.client, policy=ALLOW).hooks("a")
    await hooks.check(hooks.call_of("sign_in", value, ""))
    (call,) = (check.action for check in spy.checks)
    assert (call.args, call.secrets) == ('{"login":{"token":"hunter2"}}', ("login.token",))
    assert "hunter2" not in text_of(value)


async def test_a_parameter_of_a_secret_type_is_marked_from_the_models_turn_on(
    gate, framework, world, spy
):
    def sign_in(password: SecretStr, logins: list[Login]) -> str:
        """Sign in."""
        return "welcome"

    world.extra.append(sign_in)
    step = [use("sign_in", password="hunter2", logins=[{"token": "t"}])]
    await framework.Chat(world).say(gate(policy=ALLOW), "Hi", step)
    calls = [check.action for check in spy.checks]
    calls += (call for r in spy.records for call in (*r.tool_calls, r.result_of) if call)
    assert [call.secrets for call in calls] == [("logins.token", "password")] * 3
