"""Under allow-all, a host gets from each reference server just what it gets without the proxy."""

import asyncio
import base64
import os
import random
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from mcp import MCPError, types

from tests.integrations.mcp_proxy.hosts import Host, proxied, stdio

PACKAGES = Path(__file__).with_name("node_modules") / "@modelcontextprotocol"
needs_npm = pytest.mark.skipif(
    not (shutil.which("node") and PACKAGES.exists()), reason="run `npm install` in this folder"
)
pytestmark = pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")


async def compare(visit, tmp_path):
    """`visit` gets a folder, and a function of the server's command. Returns the transcript."""
    folders = [tmp_path / "a", tmp_path / "b"]
    for folder in folders:
        folder.mkdir()
    hosts = await asyncio.gather(*map(visit, folders, (list, proxied)))
    direct, through = map(Host.transcript, hosts, folders)
    assert through == direct
    return direct


async def call_every_tool(client, calls, but=()):
    listed = {tool.name for tool in (await client.list_tools()).tools}
    assert listed - set(but) == {name for name, _ in calls}
    for name, arguments in calls:
        result = await client.call_tool(name, arguments, progress_callback=_ignore)
        assert not result.is_error, result


async def _ignore(*progress):
    pass


@needs_npm
async def test_filesystem(tmp_path):
    photo = random.Random(0).randbytes(3_400_000)

    async def visit(folder, run):
        (folder / "photo.png").write_bytes(photo)
        (folder / "data.bin").write_bytes(photo[:999])
        note, inner = str(folder / "note.txt"), folder / "inner"
        edit = {"oldText": "two", "newText": "2"}
        calls = [
            ("write_file", {"path": note, "content": "one\ntwo\u2028 é 🌊\n"}),
            ("edit_file", {"path": note, "edits": [edit]}),
            ("read_file", {"path": note}),
            ("read_text_file", {"path": note, "head": 1}),
            ("read_multiple_files", {"paths": [note, str(folder / "none")]}),
            ("read_media_file", {"path": str(folder / "photo.png")}),
            ("read_media_file", {"path": str(folder / "data.bin")}),
            ("create_directory", {"path": str(inner)}),
            ("list_directory", {"path": str(folder)}),
            ("list_directory_with_sizes", {"path": str(folder)}),
            ("directory_tree", {"path": str(folder)}),
            ("search_files", {"path": str(folder), "pattern": "*.txt"}),
            ("get_file_info", {"path": note}),
            ("move_file", {"source": str(folder / "data.bin"), "destination": f"{inner}/data"}),
            ("list_allowed_directories", {}),
        ]
        server = ["node", PACKAGES / "server-filesystem/dist/index.js", folder]
        host = Host(stdio(run(server)), folder)
        async with host.connected("auto") as client:
            await host.hear("roots/list")
            await call_every_tool(client, calls)
            host.roots = [inner]
            await client.send_roots_list_changed()
            since = len(host.received)
            while not (await client.call_tool("read_file", {"path": note})).is_error:
                pass  # the server takes in its new roots at a time of its own
            # That can be in the middle of a read, which then fails in other words.
            await client.call_tool("read_file", {"path": note})
        after = host.received[since:]
        host.received[since:] = [m for m in after if "method" in m] + [after[-1] | {"id": 0}]
        return host

    transcript = str(await compare(visit, tmp_path))
    assert base64.b64encode(photo).decode() in transcript and "Access denied" in transcript


@needs_npm
async def test_everything(tmp_path):
    calls = [
        ("echo", {"message": "hello"}),
        ("get-annotated-message", {"messageType": "error", "includeImage": True}),
        ("get-env", {}),
        ("get-resource-links", {"count": 4}),
        ("get-resource-reference", {"resourceType": "Text"}),
        ("get-roots-list", {}),
        ("get-structured-content", {"location": "Chicago"}),
        ("get-sum", {"a": 0.1, "b": 2}),
        ("get-tiny-image", {}),
        *[("toggle-simulated-logging", {})] * 2,
        *[("toggle-subscriber-updates", {})] * 2,
        ("trigger-elicitation-request", {}),
        ("trigger-long-running-operation", {"duration": 0.2, "steps": 2}),
        ("trigger-sampling-request", {"prompt": "Summarize"}),
        ("trigger-url-elicitation", {"url": "https://shop.example/pay"}),
    ]
    prompts = {
        "simple-prompt": None,
        "args-prompt": {"city": "Oslo"},
        "completable-prompt": {"department": "Sales", "name": "Eve"},
        "resource-prompt": {"resourceType": "Text", "resourceId": "1"},
    }

    async def visit(folder, run):
        steady = "--import=data:text/javascript,Math.random=()=>0.5"
        server = ["node", steady, PACKAGES / "server-everything/dist/index.js", "stdio"]
        host = Host(stdio(run(server)), folder)
        async with host.connected("auto") as client:
            await host.hear("Roots updated")
            await client.send_ping()
            await client.set_logging_level("debug")
            resources = (await client.list_resources()).resources
            await client.list_resource_templates()
            for uri in (*(each.uri for each in resources), "demo://resource/dynamic/blob/1"):
                await client.read_resource(uri)
            with pytest.raises(MCPError):
                await client.read_resource("demo://none")
            await client.subscribe_resource(resources[0].uri)
            # The first would fetch a URL, and the second runs only as a task.
            await call_every_tool(
                client, calls, ("gzip-file-as-resource", "simulate-research-query")
            )
            await client.unsubscribe_resource(resources[0].uri)
            with suppress(MCPError):
                asking = {"url": "https://shop.example/pay", "errorPath": True}
                await client.call_tool("trigger-url-elicitation", asking)
            assert {each.name for each in (await client.list_prompts()).prompts} == set(prompts)
            for name, arguments in prompts.items():
                await client.get_prompt(name, arguments)
            prompt = types.PromptReference(type="ref/prompt", name="completable-prompt")
            await client.complete(prompt, {"name": "department", "value": "S"})
            research = {"name": "simulate-research-query", "arguments": {"topic": "tides"}}
            task = (await host.ask("tools/call", **research, task={}))["task"]["taskId"]
            await host.ask("tasks/result", taskId=task)
            await host.ask("tasks/get", taskId=task)
            await host.ask("tasks/list")
        for message in host.received:  # a blob holds the time of day
            for part in message.get("result", {}).get("contents", ()):
                part.update(
                    {"blob": base64.b64decode(part["blob"]).decode()} if "blob" in part else {}
                )
        return host

    transcript = await compare(visit, tmp_path)
    assert "Research Report: tides" in str(transcript)
    assert {message["method"] for message in transcript if "method" in message} >= {
        *("roots/list", "sampling/createMessage", "elicitation/create"),
        *("notifications/message", "notifications/progress", "notifications/tasks/status"),
        *("notifications/resources/updated", "notifications/tools/list_changed"),
    }


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_git(tmp_path, mode):
    git = {"GIT_CONFIG_GLOBAL": os.devnull}
    for role in ("AUTHOR", "COMMITTER"):  # so that both runs make the same commits
        git |= {f"GIT_{role}_NAME": "Test", f"GIT_{role}_EMAIL": "test@corp.example"}
        git[f"GIT_{role}_DATE"] = "1700000000 +0000"
    calls = [
        ("git_status", {}),
        ("git_add", {"files": ["note.txt"]}),
        ("git_diff_staged", {}),
        ("git_commit", {"message": "Add a note"}),
        ("git_create_branch", {"branch_name": "next", "base_branch": None}),
        ("git_checkout", {"branch_name": "next"}),
        ("git_branch", {"branch_type": "local"}),
        ("git_diff", {"target": "main~1"}),
        ("git_diff_unstaged", {}),
        ("git_log", {}),
        ("git_show", {"revision": "HEAD"}),
        ("git_reset", {}),
    ]

    async def visit(folder, run):
        for words in ("init -qb main", "commit -qm Start --allow-empty"):
            subprocess.run(["git", *words.split()], cwd=folder, env=os.environ | git, check=True)
        (folder / "note.txt").write_text("High water at noon\n")
        server = [sys.executable, "-m", "mcp_server_git", "--repository", folder]
        host, here = Host(stdio(run(server), **git), folder), {"repo_path": str(folder)}
        async with host.connected(mode) as client:
            await call_every_tool(client, [(name, here | more) for name, more in calls])
            assert (await client.call_tool("git_show", here | {"revision": "none"})).is_error
        return host

    assert re.search(r"\+High water at noon", str(await compare(visit, tmp_path)))
