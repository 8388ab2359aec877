"""A long session comes back, however its reload is interrupted."""

import asyncio

import pytest

import tidegate
from tests.worker.support import TAINT, eventually, metric, secret, verdict
from tidegate.worker.settings import WorkerSettings

SMALL_PAGES = """
import asyncio, pathlib
from tidegate.worker.storage import consumer

none, pull, here = {}, consumer.PageReader._pull, pathlib.Path(__file__).parent
consumer.PAGE_MESSAGES = 4
"""
EVERY_READ_BREAKS = """
async def faulty(self, *limits):
    await pull(self, *limits)
    self._missed_one |= self._pulls == 3
consumer.PageReader._pull = faulty
"""
WAITS_AT_A_GATE = """
async def gated(self, *limits):
    while self._pulls == 2 and not (here / "open").exists():
        (here / "waiting").touch()
        await asyncio.sleep(0.01)
    await pull(self, *limits)
consumer.PageReader._pull = gated
"""


@pytest.fixture
def forgotten(make_stack, tmp_path):
    """Gives a stack whose only worker has the fault, and has never seen the session "long"."""

    async def make(fault, ended=False, **settings):
        (tmp_path / "faults.py").write_text(SMALL_PAGES + fault)
        settings = WorkerSettings(functors=("faults:none",), http=":0", **settings)
        stack = make_stack(settings=settings, env={"PYTHONPATH": str(tmp_path)})
        async with tidegate.connect(stack.agent) as client:
            session = await client.session(TAINT, session_id="long").open()
            for n in range(60):
                await secret(session, f"k{n}")
            if ended:
                await session.end()
        stack.workers[0].kill()
        return stack, await asyncio.to_thread(stack.add_worker)

    return make


async def test_a_read_that_keeps_breaking_goes_on_from_where_it_got_to(forgotten):
    stack, worker = await forgotten(EVERY_READ_BREAKS)
    async with tidegate.connect(stack.agent) as client:
        session = client.attach("long")
        verdicts = [await verdict(session, key=f"k{n}") for n in range(61)]
    assert verdicts == ["deny"] * 60 + ["allow"]
    assert await metric(worker, "tidegate_reloads_total") == 1


async def test_a_reload_outlives_a_restart_of_the_server(forgotten, tmp_path):
    stack, worker = await forgotten(WAITS_AT_A_GATE)
    async with tidegate.connect(stack.agent, timeout=60) as client:
        asked = asyncio.create_task(verdict(client.attach("long"), key="k59"))
        await eventually(lambda: asyncio.to_thread((tmp_path / "waiting").exists))
        await asyncio.to_thread(stack.restart_server)
        (tmp_path / "open").touch()
        assert await asked == "deny"
    assert await metric(worker, "tidegate_reloads_total") == 1


async def test_a_reload_that_outlasts_its_caller_is_kept_even_over_the_budget(forgotten, tmp_path):
    stack, worker = await forgotten(WAITS_AT_A_GATE, memory_bytes=1)
    async with (
        tidegate.connect(stack.agent) as client,
        tidegate.connect(stack.agent, timeout=0.3) as hasty,
    ):
        with pytest.raises(tidegate.Unavailable):
            await verdict(hasty.attach("long"))
        await client.session(TAINT).open()
        (tmp_path / "open").touch()

        async def reloaded():
            return not await metric(worker, "tidegate_pending_operations")

        await eventually(reloaded)
        evictions = await metric(worker, "tidegate_evictions_total")
        await client.session(TAINT).open()

        async def tidied():
            return await metric(worker, "tidegate_evictions_total") > evictions

        await eventually(tidied)
        assert await verdict(client.attach("long"), key="k59") == "deny"
    assert await metric(worker, "tidegate_reloads_total") == 1


async def test_so_is_one_of_a_session_that_has_ended(forgotten, tmp_path):
    stack, worker = await forgotten(WAITS_AT_A_GATE, ended=True)
    async with (
        tidegate.connect(stack.agent) as client,
        tidegate.connect(stack.agent, timeout=0.3) as hasty,
    ):
        with pytest.raises(tidegate.Unavailable):
            await verdict(hasty.attach("long"))
        (tmp_path / "open").touch()

        async def reloaded():
            return not await metric(worker, "tidegate_pending_operations")

        await eventually(reloaded)
        with pytest.raises(tidegate.InvalidRequest, match="has ended"):
            await verdict(client.attach("long"))
    assert await metric(worker, "tidegate_reloads_total") == 1
