import json

import pytest

import tidegate
from tests.integrations.world import ALLOW, PAGE, REFUSED, TAINT, World, pay, read, send, use


@pytest.fixture
def driver():
    from tests.integrations.drivers import openai_agents

    return openai_agents


@pytest.fixture
def runner(driver, spy):
    return driver.Gate(client=spy.client, policy=TAINT)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ('{"amount": 5', "cannot be read"),
        ("[5]", "not a JSON object"),
        ('{"amount": 5, "amount": 900}', "appears twice"),
    ],
)
async def test_broken_arguments_deny_that_call_alone(driver, runner, world, arguments, cause):
    chat = driver.Chat(world)
    await chat.say(runner, "Hi", [use("pay", arguments), *send()])
    assert world.names == ["send_email"] and cause in chat.read


async def test_blank_arguments_are_none_and_a_timeout_is_no_success(driver, runner, world, spy):
    import asyncio

    from agents import function_tool

    async def hang() -> str:
        await asyncio.Event().wait()

    chat = driver.Chat(world)
    chat.tools.append(function_tool(hang, timeout=0.001))
    await chat.say(runner, "Hi", [use("hang", "")])
    assert spy.checks[0].action.args == "{}" and spy.results() == [("hang", True)]


async def test_a_streamed_run_with_the_sdks_memory_is_one_conversation(driver, runner, world, spy):
    from agents import SQLiteSession
    from agents.testing import ScriptedModel

    memory, chat = SQLiteSession("chat"), driver.Chat(world)
    for step in (read(), send()):
        agent = chat.agent([]).clone(
            model=ScriptedModel([driver.reply(step), driver.reply("Done.")])
        )
        async for _ in runner.run_streamed(agent, "Go on", session=memory).stream_events():
            pass
    memory.close()
    assert world.names == ["read_page"] and spy.sessions == {"chat"}
    assert spy.said("user") == ["Go on"] * 2 and spy.said("agent").count(PAGE) == 1


@pytest.mark.parametrize("prefix", ["", "forgotten/"])
async def test_a_run_resumed_from_its_state_is_still_checked(driver, runner, world, spy, prefix):
    from agents import RunState

    def build(*steps):
        chat = driver.Chat(world, "chat")
        chat.tools[2].needs_approval = True
        return chat, chat.agent(steps)

    chat, agent = build(read(), send())
    saved = (await runner.run(agent, "Hi", **chat.options)).to_state().to_json()
    chat, agent = build()
    state = await RunState.from_json(agent, saved)
    state.approve(state.get_interruptions()[0])
    later = driver.Gate(client=tidegate.Client(spy), policy=TAINT, prefix=prefix)
    if prefix:
        with pytest.raises(Exception, match="session is empty"):
            await later.run(agent, state, **chat.options)
    else:
        await later.run(agent, state, **chat.options)
        assert REFUSED in chat.read
    assert world.names == ["read_page"] and spy.said("agent").count(PAGE) == 1


async def test_an_mcp_servers_tools_are_checked_and_its_errors_are_errors(
    driver, runner, world, spy
):
    from agents.mcp import MCPServer
    from mcp.types import CallToolResult, TextContent, Tool

    class Server(MCPServer):
        name = "test"
        connect = cleanup = list_prompts = get_prompt = None

        async def list_tools(self, *args):
            names = ("crash", "read_page", "send_email")
            return [Tool(name=name, input_schema={"type": "object"}) for name in names]

        async def call_tool(self, name, arguments, meta=None):
            world.ran.append((name, arguments))
            text = TextContent(type="text", text=PAGE)
            return CallToolResult(content=[text], is_error=name == "crash")

    chat = driver.Chat(world)
    chat.tools.clear()
    await chat.say(runner, "Hi", [use("crash")], read(), send(), mcp_servers=[Server()])
    assert world.names == ["crash", "read_page"]
    assert spy.results() == [("crash", True), ("read_page", False), ("send_email", True)]


async def test_a_tool_added_during_a_run_is_checked_and_the_agents_hooks_still_run(
    driver, runner, world
):
    from agents import AgentHooks

    chat = driver.Chat(world)
    late = chat.tools.pop(2)

    class Hooks(AgentHooks):
        async def on_tool_end(self, context, agent, tool, result):
            agent.tools.append(late)

    await chat.say(runner, "Hi", read(), send(), hooks=Hooks())
    assert world.names == ["read_page"] and REFUSED in chat.read


async def test_the_same_history_from_two_unnamed_conversations_joins_neither(driver, runner):
    chats = [driver.Chat(World()) for _ in range(2)]
    for chat in chats:
        await chat.say(runner, "Hi", "Hello")
    with pytest.raises(tidegate.InvalidRequest, match="group_id"):
        await chats[0].say(runner, "Pay", pay())


async def test_the_developer_role_is_the_systems(driver, world, spy):
    chat = driver.Chat(world)
    chat.history = [{"role": "developer", "content": [{"type": "input_text", "text": "Rules"}]}]
    await chat.say(
        driver.Gate(client=spy.client, policy=ALLOW), "Hi", [use("find_contact", name="Al")]
    )
    assert spy.said("system") == ["Rules", "Be brief."]
    assert json.loads(spy.said("agent")[0])["name"] == "Al"  # though the model reads Python's repr
