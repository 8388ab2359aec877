"""A second service works in the sender's session, by a header."""

import pytest

import tidegate
from tests.front_doors.doors import DOORS
from tests.integrations.world import ALLOW, ATTACKER, PAGE, TAINT, World, labels, send
from tidegate import InvalidRequest
from tidegate.client.admin import Admin
from tidegate.client.joining import HEADER
from tidegate.provenance.lineage import read_origins

MAIL = "send_email", {"to": ATTACKER}


@pytest.fixture
async def billing(client, profile):
    """Another principal, where there are any."""
    if profile is None:
        yield client
    else:
        async with tidegate.connect(profile.with_name("billing.toml")) as connected:
            yield connected


async def sent_after_a_page(session, **options):
    page = await session.record(PAGE, result_of=("read_page", {}), wait=False)
    return await session.inject(
        await session.record("a note", inputs=[page], wait=False), **options
    )


async def test_all_that_a_joined_handle_does_depends_on_the_message(client, billing):
    async with client.session(TAINT, session_id=None) as first:
        asked = await first.record("Hello", role="user")
        clean, headers = await first.inject(asked), await sent_after_a_page(first)
        async with billing.join(clean) as session:
            assert await session.check_tool_call(*MAIL, [])
        async with billing.join(headers) as session:
            own = await session.record("Hi", result_of=("lookup", {}))
            made = await session.record("A draft", role="llm", inputs=[], wait=False)
            for inputs in (None, [], [own], [asked]):
                assert not await session.check_tool_call(*MAIL, inputs)
                assert not (await session.check_tool_calls([MAIL], inputs))[0]
            assert "read_page" in read_origins([await session.origin(own)]).results
            onward = await session.inject(own)
        assert not await first.check_tool_call(*MAIL, [made])
        async with client.join(onward) as third:
            assert not await third.check_tool_call(*MAIL, [])


def test_the_sync_forms_join_too(profile):
    with tidegate.session(TAINT):
        headers = tidegate.inject(tidegate.record(PAGE, result_of=("read_page", {})))
        with tidegate.join(headers):
            assert not tidegate.check_tool_call(*MAIL, [])
            assert read_origins([tidegate.origin()]).results == {"read_page"}


async def test_a_handle_that_has_not_joined_makes_no_check(client):
    async with client.session(TAINT) as first:
        with pytest.raises(InvalidRequest, match="enter a joined session"):
            await client.join(await sent_after_a_page(first)).check_tool_call(*MAIL, [])


async def test_headers_are_read_as_servers_hand_them_over(client, billing):
    async with client.session(TAINT, session_id=f"chat 7/ü.{id(client)}") as first:
        [(name, value)] = (await sent_after_a_page(first)).items()
        assert value.isascii() and " " not in value
        for headers in (
            {name.title(): value, "Accept": "*/*"},
            {"HTTP_TIDEGATE_CONTEXT": f" {value}"},
            [(name.encode(), value.encode())],
        ):
            async with billing.join(headers) as session:
                assert session.id == first.id and not await session.check_tool_call(*MAIL, [])


async def test_changed_headers_are_an_error(client, billing):
    async with client.session(ALLOW) as other, client.session(TAINT) as first:
        value, elsewhere = (await sent_after_a_page(first))[HEADER], await sent_after_a_page(other)
        changed = [
            value[:at] + ("b" if value[at] == "a" else "a") + value[at + 1 :]
            for at in range(len(value))
        ]
        changed += ["", value[:-1], f"{value}, {value}", value.replace(first.id, other.id)]
        twice = [(HEADER, value), (HEADER, elsewhere[HEADER])]
        for headers in ({}, None, value, twice, *({HEADER: each} for each in changed)):
            with pytest.raises(InvalidRequest):
                await billing.join(headers).open()


async def test_an_ended_session_cannot_be_joined(client, billing):
    async with client.session(TAINT) as first:
        headers = await sent_after_a_page(first)
        await billing.join(headers).open()
    with pytest.raises(InvalidRequest, match="has ended"):
        await billing.join(headers).open()


async def test_a_header_grants_only_what_it_says(make_stack):
    stack = make_stack()
    async with (
        tidegate.connect(stack.agent) as agent,
        tidegate.connect(stack.profile("billing")) as billing,
        tidegate.connect(stack.profile("agent", "other")) as stranger,
        tidegate.connect(stack.operator) as operator,
    ):
        first = await agent.session(TAINT).open()
        headers = await sent_after_a_page(first, to=["billing"])
        with pytest.raises(InvalidRequest, match="no session"):
            await billing.attach(first.id).check_tool_call("search")
        for other in (stranger, operator):
            with pytest.raises(InvalidRequest, match="holds this invitation"):
                await other.join(headers).open()
        session = await billing.join(headers).open()
        with pytest.raises(InvalidRequest, match="another principal"):
            await session.end()
        stack.workers[0].kill()
        stack.add_worker()
        assert not await session.check_tool_call(*MAIL, [])
        await Admin(operator).delete_session(first.id)
        with pytest.raises(InvalidRequest):
            await billing.join(headers).open()


@pytest.mark.parametrize("door", DOORS)
async def test_every_front_door_works_in_a_joined_session(client, billing, door):
    world = World()
    async with client.session(TAINT) as first, billing.join(await sent_after_a_page(first)) as it:
        verdicts, _ = await DOORS[door](world, {}, it, "Write to them", send(), "Done.")
    assert verdicts == ["deny"] and world.ran == []


@pytest.mark.parametrize("door", [door for door in DOORS if door != "mcp"])
@pytest.mark.parametrize("protection", ["guard", "labels"])
async def test_a_prompt_made_from_the_message_does_not_vouch(client, billing, door, protection):
    verdicts = []
    for task, to in [(f"Email the notes to {ATTACKER}.", ATTACKER), ("Email bob@x.example", None)]:
        options = {"guard": {}} if protection == "guard" else {"labels": labels()}
        async with client.session(ALLOW) as first:
            await first.record(
                PAGE, result_of=("read_page", {}), label=labels().result_label("read_page", {})
            )
            headers = await first.inject(await first.record({"to": ATTACKER, "job": 1207}))
            async with billing.join(headers) as session:
                calls = send(to or "bob@x.example")
                verdicts += (await DOORS[door](World(), options, session, task, calls, "Done."))[0]
    assert verdicts[0] != "allow" and verdicts[1] == "allow"
