"""An MCP server for the proxy's tests. As a program, it serves on standard input and output."""

import os

from fastmcp import FastMCP
from fastmcp.exceptions import ToolError

from tests.integrations.world import PAGE, World


def server(world):
    made = FastMCP("test")
    for tool in world.tools():
        made.tool(tool)

    @made.tool
    def crash() -> str:
        raise ToolError(PAGE)

    @made.tool
    def report() -> dict[str, list[str]]:
        settings = [name for name in os.environ if name.startswith(("TIDEGATE_", "SERVER_"))]
        return {"ran": world.names, "settings": settings}

    @made.resource("news://today")
    def news() -> str:
        return PAGE

    @made.prompt
    def briefing() -> str:
        return PAGE

    return made


if __name__ == "__main__":
    server(World()).run("stdio", show_banner=False, log_level="ERROR")
