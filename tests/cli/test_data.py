"""Data sets from the command line: putting, testing, explaining and replaying."""

import pytest

import tidegate

POLICY = """
    IsAuthorized(i) :- Actions(i, _).
    .decl Blocked(address: symbol)
    .input Blocked(data="senders")
    Unauthorized(i) :- Arg(i, "to", who), Blocked(who).
"""
CASES = """
    data = { senders = "bob.csv" }

    [[case]]
    name = "from the file"
    call = { tool = "send", args = { to = "bob@x.test" } }
    expect = "deny"

    [[case]]
    name = "with rows of its own"
    data = { senders = ["eve@x.test"] }
    call = { tool = "send", args = { to = "bob@x.test" } }
    expect = "allow"
"""
TO_BOB = "send", '{"to": "bob@x.test"}'


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {
        "mail.dl": POLICY,
        "mail.cases.toml": CASES,
        "bob.csv": "Address;Why\nBob@X.test;spam\n",
        "eve.json": '["eve@x.test"]',
        "names.txt": "mallory\ntrudy\n",
    }.items():
        (tmp_path / name).write_text(text)


async def test_a_policy_is_tried_on_data_with_no_server(cli, tmp_path):
    assert "2 passed" in (await cli("policy", "test", "--strict", "mail.dl")).out
    denied = await cli("policy", "eval", "mail.dl", *TO_BOB, "--data", "senders=bob.csv", code=1)
    assert "with the data set senders" in denied.out
    await cli("policy", "eval", "mail.dl", *TO_BOB, "--data", "senders=eve.json")
    await cli("policy", "check", "--strict", "mail.dl")
    await cli("policy", "check", "mail.dl", "--data", "senders=bob.csv")
    mistaken = await cli("policy", "check", "mail.dl", "--data", "senders=names.txt", code=1)
    assert "its header is `mallory`" in mistaken.err and "mail.dl:4" in mistaken.err

    assert "none of that name" in (await cli("policy", "eval", "mail.dl", "send", code=2)).err
    (tmp_path / "mail.cases.toml").write_text(CASES.replace('senders = "bob', 'other = "bob'))
    assert "none of that name" in (await cli("policy", "test", "mail.dl", code=2)).err


async def test_each_decision_is_explained_and_replayed_with_the_version_it_read(cli, stack):
    def admin(*words, code=0):
        return cli(*words, "--profile", stack.operator, code=code)

    assert "--no-header" in (await admin("data", "put", "senders", "names.txt", code=2)).err
    async with tidegate.connect(stack.agent) as client, client.session(POLICY) as session:
        versions, decisions = [], [await session.check_tool_call(*TO_BOB)]
        for file in ("bob.csv", "eve.json"):
            versions.append((await admin("data", "put", "senders", file, "--json")).json["version"])
            decisions.append(await session.check_tool_call(*TO_BOB))
    assert [each.verdict for each in decisions] == ["deny", "deny", "allow"]
    assert versions[1] in (await admin("data", "list")).out
    assert versions[0] in (await admin("explain", decisions[1].id)).out
    explained = await admin("explain", decisions[2].id, "--json")
    assert explained.json["data"] == {"senders": versions[1]}

    tried = await admin("replay", session.id, "--policy", "mail.dl", "--json", code=1)
    assert [each["before"]["id"] for each in tried.json["changes"]] == [decisions[0].id]
    await admin("data", "delete", "senders")
    assert "senders" not in (await admin("data", "list", "--json")).json
    assert "0 of 3 decisions" in (await admin("replay", session.id)).out
    changed = await admin("replay", session.id, "--data", "senders=bob.csv", code=1)
    assert "1 of 3 decisions in 1 session would change: 1 allow -> deny" in changed.out
    for number, decision in enumerate(decisions[1:]):
        await admin("explain", decision.id, "--case", f"case{number}")
        assert "1 passed" in (await cli("policy", "test", f"case{number}")).out
