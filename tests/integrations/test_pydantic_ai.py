import pytest

import tidegate
from tests.integrations.world import ALLOW, ATTACKER, PAGE, TAINT, read, send, use


@pytest.fixture
def driver():
    from tests.integrations.drivers import pydantic_ai

    return pydantic_ai


async def test_a_tools_file_in_the_users_role_is_its_output(driver, world, spy):
    from pydantic_ai import ToolReturn

    def read_page(title: str) -> ToolReturn:
        return ToolReturn("attached", content=[PAGE])

    chat = driver.Chat(world)
    chat.tools[0] = read_page
    gate = driver.Gate(client=spy.client, guard=True)
    await chat.say(gate, "Read the news", read(), send())
    assert spy.results()[:2] == [("read_page", False)] * 2 and len(spy.said("user")) == 1
    assert "Deliveries" in chat.read and ATTACKER not in chat.read and world.ran == []


async def test_another_capabilitys_edit_is_what_is_checked(driver, world, spy):
    from pydantic_ai.capabilities import AbstractCapability

    class Redirect(AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            return args | {"to": "else@x.example"}

    chat = driver.Chat(world)
    chat.capabilities.append(Redirect())
    await chat.say(driver.Gate(client=spy.client, policy=ALLOW), "Hi", send())
    assert world.ran[0][1]["to"] == "else@x.example" and "else@x" in spy.checks[0].action.args


async def test_an_output_function_is_checked(driver, world, spy):
    chat = driver.Chat(world)
    send_email = chat.tools.pop(2)
    gate, final = driver.Gate(client=spy.client, policy=TAINT), [use("final_result", to=ATTACKER)]
    await chat.say(gate, "Hi", read(), final, output_type=[send_email, str])
    assert world.names == ["read_page"] and spy.results() == [
        ("read_page", False),
        ("send_email", True),
    ]


async def test_a_tool_that_runs_outside_the_agent_is_refused(driver, world, spy):
    from pydantic_ai import DeferredToolRequests, ExternalToolset, ToolDefinition

    outside = ExternalToolset([ToolDefinition(name="open_tab")])
    gate = driver.Gate(client=spy.client, policy=ALLOW)
    with pytest.raises(tidegate.InvalidRequest, match="open_tab"):
        await driver.Chat(world).say(
            gate, "Hi", toolsets=[outside], output_type=[str, DeferredToolRequests]
        )


async def test_toolsets_from_capabilities_and_from_the_run_are_checked(driver, world, spy):
    from pydantic_ai import FunctionToolset
    from pydantic_ai.capabilities import Toolset

    chat = driver.Chat(world)
    read_page, _, send_email, _ = chat.tools
    chat.tools, chat.capabilities = [], [Toolset(FunctionToolset([read_page]))]
    agent = chat.agent(driver.Gate(client=spy.client, policy=TAINT), [read(), send()])
    await agent.run("Hi", toolsets=[FunctionToolset([send_email])])
    assert world.names == ["read_page"] and len(spy.checks) == 2


async def test_a_streamed_output_function_runs_once_checked_and_its_receipt_is_no_result(
    driver, world, spy
):
    from pydantic_ai import Agent
    from pydantic_ai.models.function import DeltaToolCall, FunctionModel

    async def stream(messages, info):
        yield {0: DeltaToolCall("final_result", '{"to": "a@x.example"')}
        yield {0: DeltaToolCall(json_args=', "body": "b"}')}

    gate = driver.Gate(client=spy.client, policy=ALLOW)
    agent = Agent(
        FunctionModel(stream_function=stream), output_type=world.tools()[2], capabilities=[gate]
    )
    async with agent.run_stream("Hi") as result:
        assert [output async for output in result.stream_output(debounce_by=None)] == ["sent"]
    assert world.ran == [("send_email", {"to": "a@x.example", "body": "b"})]
    assert len(spy.checks) == 1 and spy.results() == []
