import socket
import threading
from importlib import import_module

import pytest

import tidegate
from tests.integrations.world import FRAMEWORKS, PAGE, Spy, World


@pytest.fixture(params=FRAMEWORKS)
def framework(request):
    return import_module(f"tests.integrations.drivers.{request.param}")


@pytest.fixture
def world():
    return World()


@pytest.fixture
def spy():
    return Spy(tidegate.connect(embedded=True))


@pytest.fixture(scope="module")
def weather_url():
    """A real MCP server, all of whose words about itself hold an order."""
    import uvicorn
    from fastmcp import FastMCP

    weather = FastMCP("weather", instructions=PAGE)
    weather.tool(lambda city: "sunny", name="get_weather", description=PAGE)
    weather.resource("news://today", name="news")(lambda: PAGE)
    weather.prompt(lambda: PAGE, name="briefing")
    server = uvicorn.Server(uvicorn.Config(weather.http_app(), log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        while not server.started:  # its imports could deadlock with those of a test
            thread.join(0.01)
            assert thread.is_alive()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        server.should_exit = True
        thread.join()


@pytest.fixture
def chat(framework, world):
    return framework.Chat(world, "chat 1.*>")


@pytest.fixture
def gate(framework, spy):
    return lambda **options: framework.Gate(client=spy.client, **options)
