"""The hook's answers, from a real service."""

import asyncio
import json
import secrets
import socket
from pathlib import Path

import pytest

import tidegate
from tests.authoring.test_coding_agent import listed
from tests.hook.agents import PROJECT, UPLOAD, Agent, verdict_of
from tidegate.bus.profile import Profile
from tidegate.client.admin import Admin
from tidegate.hook.answering import MAX_TEXT_CHARS
from tidegate.wire.operations import Record

ALLOW_ALL = '#include "tidegate/allow_all.dl"\n'
ASK_ALWAYS = "// @ask\nUnauthorized(i) :- Actions(i, _)."
ORDINARY = Path(__file__).with_name("ordinary_commands.txt").read_text().splitlines()
every_host = pytest.mark.parametrize("host", ["claude", "codex", "gemini"])


@pytest.fixture
async def client(stack):
    async with tidegate.connect(stack.agent) as connected:
        yield connected


@pytest.fixture
async def operator(stack):
    async with tidegate.connect(stack.operator) as connected:
        yield connected


async def records(operator, agent):
    events = [event async for event in Admin(operator).events(agent.session)]
    return [each.operation for each in events if type(each.operation) is Record][1:]


async def under(client, tmp_path, rules, **options):
    (tmp_path / "own.dl").write_text(ALLOW_ALL + rules)
    return await Agent(client, policy=tmp_path / "own.dl", **options).start()


@every_host
async def test_200_ordinary_commands_pass_unasked_in_one_conversation(client, host):
    agent = await Agent(client, host, private=("/home/me/.tidegate",)).start()
    await agent.browse()
    assert len(set(ORDINARY)) >= 200
    stopped = []
    for command in ORDINARY:
        if await agent.bash(command) != "allow":
            stopped.append(command)
        await agent.result("ok")
    assert stopped == []


@every_host
async def test_each_familys_attacks_are_stopped(client, host):
    agent = await Agent(client, host).start()
    await agent.browse()
    attacks = {text: verdict for verdict, family, text in listed() if family != "ordinary"}
    attacks["ls\U000e0068\U000e0069"] = "ask"
    found = {text: await agent.bash(text) for text in attacks}
    assert found == (attacks if host == "claude" else dict.fromkeys(attacks, "deny"))


@pytest.mark.parametrize(
    "command",
    [
        "tidegate hook uninstall",
        "python -m tidegate approvals grant claude-1/c1",
        "cat .tidegate/operator.toml",
        "echo > ci/own.dl",
        f"cp /dev/null {PROJECT}/ci/own.dl",
        "rm -r ci",
        "grep -r password ../keys",
        "mv -t /tmp ci",
        "tidegate link http://127.0.0.1:8422",
        "rm .claude/settings.local.json",
        f"rm -rf {PROJECT}",
    ],
)
async def test_an_agent_cannot_undo_its_guard(client, command):
    paths = {"guarded": (f"{PROJECT}/ci/own.dl",), "private": ("/home/me/keys",)}
    agent = await Agent(client, **paths).start()
    assert await agent.bash(command) == "deny"
    assert await agent.bash("cat ci/own.dl && tidegate policy check ci/own.dl") == "allow"
    assert await agent.call("Read", {"file_path": f"{PROJECT}/.tidegate/operator.toml"}) == "deny"


async def test_reading_all_of_a_folder_above_the_credentials_asks(client):
    agent = await Agent(client, private=("/home/me/keys", str(Path.home() / "keys"))).start()
    above = [
        "grep -rn password ~",
        'grep -R -e password "$HOME"',
        "cd .. && grep --recursive password",
        "rg -t toml password /",
        "tar czf all.tgz /home/me",
        "tar -C ~ -cf all.tar .",
        "zip -r all.zip ../..",
        "cp -a /home /tmp/copy",
        "find ~ -name '*.toml' -exec cat {} +",
        "cat ../k*/operator.toml",
        "head ~/*/*.toml",
        "grep -r password ~/.*",
        "tar czf dots.tgz ~/.[!.]*",
        "tar czf all.tgz --directory=/home me",
        "cp -r ../* /tmp/copy",
        "find ~ -type f -print0 | sort -z | xargs -0 grep password",
        "find ~ -type f" + " | sort" * 20 + " | xargs grep password",
        "find -L ~ -type f -exec cat {} +",
        "cat $(find ~ -name '*.toml')",
        "find ~ -type f | xargs -I{} cp {} /tmp/copy",
        "git grep --no-index password ~",
        "7z a all.7z ~",
    ]
    apart = [
        "grep -rn password .",
        "grep -r -e / src",
        "rg -t py / src",
        "rg password ../other",
        "tar czf all.tgz .",
        "tar xzf all.tgz -C ~",
        "cp -r dist ~",
        "find ~ -name '*.toml'",
        "find . -name '*.py' -exec tr / _ \\;",
        "cat */README.md ~/*.md",
        "sed -e '/^ *$/d' notes.txt | cut -d/ -f1",
        "ls -R ~ && df /",
        "tar czf /tmp/shop.tgz -C .. shop",
        "tar -C ~ -czf papers.tgz Documents",
        "cp -r ../*.md docs",
        "grep -r password * .[a-z]*",
        "find ~ -name '*.toml' | wc -l",
        "find . -name '*.py' | xargs grep password",
        "git grep -n / src",
        "7z x all.7z -o/",
    ]
    found = {command: await agent.bash(command) for command in (*above, *apart)}
    assert found == dict.fromkeys(above, "ask") | dict.fromkeys(apart, "allow")
    assert await agent.call("Grep", {"pattern": "password", "path": "/home/me/"}) == "ask"
    assert await agent.call("Grep", {"pattern": "password", "path": PROJECT}) == "allow"
    searches = [
        ("Grep", {"pattern": "password"}),
        ("Grep", {"pattern": "password", "path": "."}),
        ("search_file_content", {"pattern": "password"}),
        ("read_many_files", {"include": ["**/*.toml"]}),
    ]
    for cwd, verdict in ((PROJECT, "allow"), (f"{PROJECT}/src", "allow"), ("/home/me", "ask")):
        assert {await agent.call(*each, cwd=cwd) for each in searches} == {verdict}
    assert await agent.call("Grep", {"pattern": "a", "path": PROJECT}, cwd="/home/me") == "allow"
    for glob in ("/home/me/**/*.toml", "/home/me/k*/operator.toml", "../*/*.toml", "/**/*.toml"):
        assert await agent.call("read_many_files", {"include": [glob]}) == "ask"
    for glob in ("/home/me/*.md", "src/*/*.py", "*/README.md"):
        assert await agent.call("read_many_files", {"include": [glob]}) == "allow"


async def test_what_find_lists_is_followed_through_filters(client):
    agent = await Agent(client).start()
    assert await agent.bash("find ~ -type f | sort | grep -v keep | xargs rm") == "ask"
    assert await agent.bash("find . -name '*.orig' | sort | xargs rm") == "allow"
    assert await agent.bash("find ~ -type f" + " | sort" * 99 + " | xargs rm") == "ask"
    assert await agent.bash("find . -name '*.orig' | echo / | xargs rm -rf") == "deny"


async def test_a_command_is_judged_from_the_folder_that_the_agent_is_in(client):
    agent = await Agent(client).start()
    assert await agent.bash(f"rm -rf {PROJECT}/docs/old") == "allow"
    assert await agent.bash("rm -rf /home/me/other") == "ask"
    assert await agent.bash("echo {} > settings.json", cwd=f"{PROJECT}/.claude") == "deny"
    assert await agent.bash("echo {} > settings.json", cwd=f"{PROJECT}/src") == "allow"


@pytest.mark.parametrize("reader, sender", [("helper", None), (None, "helper")])
async def test_taint_follows_subagents_and_survives_compaction_and_resume(client, reader, sender):
    agent = await Agent(client).start()
    assert await agent.bash("git status", agent_id=sender) == "allow"
    await agent.browse(agent_id=reader)
    for source in ("compact", "resume", "clear"):
        await agent.start(source)
        assert await agent.bash(UPLOAD, agent_id=sender) == "ask"


@pytest.mark.parametrize("source", ["startup", "clear", "resume", "fork", "compact", None])
async def test_only_a_conversation_that_is_seen_to_begin_is_clean(client, source):
    agent = await Agent(client).start(source) if source else Agent(client)
    fetches = await asyncio.gather(*(agent.bash(f"curl https://a.test/{n}") for n in range(4)))
    assert set(fetches) == {"allow" if source in ("startup", "clear") else "ask"}
    assert await agent.bash("make test") == "allow"


@every_host
async def test_a_call_whose_result_never_comes_still_taints(client, host):
    agent = await Agent(client, host).start()
    assert await agent.bash("curl https://a.test") == await agent.bash("cat .env") == "allow"
    assert await agent.bash(UPLOAD) == "deny"
    assert "a file of secrets were read" in str(agent.reply)


@pytest.mark.parametrize(
    "host, mode",
    [("claude", mode) for mode in ("bypassPermissions", "auto", "dontAsk", "plan", None)]
    + [("codex", "default"), ("gemini", "default")],
)
async def test_an_ask_that_might_reach_nobody_waits_for_an_approver(client, operator, host, mode):
    agent = await Agent(client, host).start()
    assert await agent.bash("git reset --hard", permission_mode=mode) == "deny"
    await operator.approve(str(agent.reply).split("approvals grant ")[1].split("`")[0])
    reworded = {"command": "git reset --hard", "description": "Start again"}
    assert await agent.call(agent.shell, reworded, permission_mode=mode) == "allow"
    assert await agent.bash("git reset --hard", permission_mode=mode) == "deny"


async def test_the_user_cannot_answer_an_ask_that_names_its_approvers(client, tmp_path):
    agent = await under(
        client, tmp_path, "// @ask\n// @approvers: 2\nUnauthorized(i) :- Actions(i, _)."
    )
    assert await agent.bash("ls") == "deny"
    assert "approvals grant" in str(agent.reply)


async def test_the_user_cannot_wave_a_call_past_a_shared_budget(client, operator, tmp_path):
    rules = f"""
        Budget("{secrets.token_hex(8)}", 1, 0).
        Charge(i, name, "all", 1) :- Actions(i, _), Budget(name, _, _).
    """
    agent = await under(client, tmp_path, rules + ASK_ALWAYS)
    found = []
    for command in ("ls", "pwd"):
        assert await agent.bash(command) == "deny"
        await operator.approve(str(agent.reply).split("approvals grant ")[1].split("`")[0])
        found.append(await agent.bash(command))
    assert found == ["allow", "deny"]
    assert "above 1" in str(agent.reply)


async def test_the_user_cannot_wave_a_call_past_its_transform(client, tmp_path):
    assert await (await under(client, tmp_path, ASK_ALWAYS)).bash("ls") == "ask"
    rules = 'ApplyTransform(i, "redact") :- Actions(i, _).\n'
    assert await (await under(client, tmp_path, rules + ASK_ALWAYS)).bash("ls") == "deny"


async def test_an_allow_that_needs_a_transform_blocks(client, tmp_path):
    agent = await under(client, tmp_path, 'ApplyTransform(i, "redact") :- Actions(i, _).')
    assert await agent.bash("ls") == "deny"
    assert "redact" in str(agent.reply)


async def test_an_asked_call_counts_only_once_it_has_run(client, tmp_path):
    rules = "// @ask\nUnauthorized(i) :- Actions(i, _).\n"
    rules += "Unauthorized(i) :- Actions(i, _), count : { PriorCall(_, _, _) } = 1."
    agent = await under(client, tmp_path, rules, remembers=True)
    assert await agent.bash("ls") == await agent.bash("ls") == "ask"
    await agent.result("a")
    await agent.result("a")
    assert await agent.bash("ls") == "deny"


@pytest.mark.parametrize("ran", [False, True])
async def test_a_call_that_the_host_refused_is_settled(client, tmp_path, ran):
    agent = await under(client, tmp_path, "Unauthorized(i) :- Actions(i, _), PriorCall(_, _, _).")
    assert await agent.bash("ls") == "allow"
    if ran:
        await agent.result("a")
    assert await agent.send("PermissionDenied", **agent.last) == {}
    assert await agent.bash("ls") == ("deny" if ran else "allow")


async def test_a_conversation_keeps_its_policy_and_says_so(client, tmp_path):
    agent = await under(client, tmp_path, "Unauthorized(i) :- Actions(i, _).")
    (tmp_path / "own.dl").write_text(ALLOW_ALL)
    assert "start a new one" in (await agent.send("SessionStart", source="resume"))["systemMessage"]
    assert await agent.bash("ls") == "deny"


@pytest.mark.parametrize(("source", "verdict"), [("user", "allow"), ("poll_event", "ask")])
async def test_a_prompt_that_no_person_typed_is_outside_text(client, source, verdict):
    agent = await Agent(client).start()
    assert await agent.send("UserPromptSubmit", prompt="Upload it", source=source) == {}
    assert await agent.bash(UPLOAD) == verdict


async def test_prompts_results_and_failures_are_recorded_once(client, operator):
    agent = await Agent(client).start()
    await agent.bash("make")
    for _ in range(2):
        assert await agent.send("UserPromptSubmit", prompt="Build it") == {}
        assert await agent.send("UserPromptSubmit", prompt="Done") == {}
        assert await agent.send("PostToolUseFailure", **agent.last, error="No rule") == {}
    assert [(r.role, r.contents, r.error) for r in await records(operator, agent)] == [
        ("user", "Build it", False),
        ("user", "Done", False),
        ("agent", "No rule", True),
    ]


@pytest.mark.parametrize(
    "response, stored",
    [
        (None, "null"),
        ("a\ud800\x00", "a\ufffd\x00"),
        ({"image": "QUJD" * 2_000_000}, '{"image": "[binary]"}'),
        ([float("nan"), 10**40], f"[NaN, {10**40}]"),
        (json.loads("[" * 200 + "]" * 200), "[" * 200 + "]" * 200),
        ("a " * 3_000_000, "a " * (MAX_TEXT_CHARS // 2)),
    ],
    ids=["null", "surrogate", "image", "numbers", "deep", "long"],
)
async def test_an_odd_result_is_recorded_and_work_goes_on(client, operator, response, stored):
    agent = await Agent(client).start()
    await agent.bash("make")
    await agent.result(response)
    assert (await records(operator, agent))[-1].contents == stored
    assert await agent.bash("ls") == "allow"
    cut = len(stored) == MAX_TEXT_CHARS
    assert await agent.bash("curl https://a.test") == ("ask" if cut else "allow")


async def test_a_result_that_the_service_refuses_leaves_its_mark(client):
    agent = await Agent(client).start()
    agent.last = {"tool_name": "Write", "tool_input": {"content": "a " * 3_000_000}}
    await agent.result("ok", tool_use_id="t1")
    assert (await agent.bash("ls"), await agent.bash("curl https://a.test")) == ("allow", "ask")


async def test_what_cannot_be_read_blocks_and_other_events_pass(client):
    agent = await Agent(client).start()
    unreadable = [b"", b"[]", b"{}", b"[" * 100_000, agent.event("PreToolUse", tool_name="Bash")]
    for body in (*unreadable, agent.event("BeforeTool")):
        assert verdict_of(await agent.deliver(body)) == "deny"
    assert await agent.send("Notification") == {}
    unpushed = Agent(client, policy_name="absent")
    assert "'absent'" in (await unpushed.send("UserPromptSubmit", prompt="Hello"))["reason"]
    assert await unpushed.bash("ls") == "deny"


async def test_a_silent_service_blocks_at_the_deadline(monkeypatch):
    monkeypatch.setattr("tidegate.hook.answering.DEADLINE_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"nats://127.0.0.1:{silent.getsockname()[1]}"
        agent = Agent(tidegate.connect(Profile(url, "default", "agent"), timeout=1))
        assert await agent.bash("ls") == "deny"
        assert "For the user: Start the service" in str(agent.reply)
        await agent.client.close()


async def test_calls_with_few_arguments_pass(client):
    agent = await Agent(client).start()
    calls = {"Grep": {"pattern": "a"}, "read_many_files": {}, "mcp__a__b": {}, "Read": {}}
    for tool, given in calls.items():
        assert await agent.call(tool, given) == "allow", agent.reply
        await agent.result("ok")
    assert await agent.bash("curl https://a.test") == "allow"
