"""While one tenant's operation takes long, the worker goes on beating and serving the others."""

import asyncio

import pytest

import tidegate
from tests.worker.support import TAINT, checking, eventually, id_of, opening, plain, verdict
from tidegate.worker.settings import WorkerSettings

# An operation whose id starts with `hold` lasts until the test lets it go.
HOLDING = """
import pathlib, time
from tidegate.engine.session import SessionState

none, here = {}, pathlib.Path(__file__).parent
apply, restore = SessionState.apply, SessionState.restore

def holding(self, op, caller, now):
    if op.id == "stall":
        until = time.thread_time() + 1
        while time.thread_time() < until:
            pass
    hold(op.id.startswith("hold"))
    return apply(self, op, caller, now)

def restoring(self, event):
    hold(event.operation.id == "reloaded")
    return restore(self, event)

def hold(wanted):
    if wanted:
        (here / "held").touch()
        while not (here / "released").exists():
            time.sleep(0.01)

SessionState.apply, SessionState.restore = holding, restoring
"""

PROTECT = {"op": "protect", "id": "p", "guard": {}}


def record(id, size):
    return {"op": "record", "id": id, "contents": "word " * (size // 5)}


@pytest.mark.parametrize(
    "operations",
    [
        pytest.param([checking("hold", key="x" * 4_000_000)], id="a large check"),
        pytest.param([PROTECT, checking("hold", key="x" * 20_000)], id="a guarded check"),
        pytest.param([PROTECT, record("hold", 20_000)], id="a guarded record"),
        pytest.param([record("r", 20_000), PROTECT | {"id": "hold"}], id="a late guard"),
        pytest.param([checking("stall"), checking("hold")], id="a tenant that has been slow"),
        pytest.param([PROTECT, record("reloaded", 20_000), checking("c")], id="a reload"),
    ],
)
async def test_a_long_operation_holds_up_no_other_tenant(make_stack, tmp_path, operations):
    (tmp_path / "holding.py").write_text(HOLDING)
    settings = WorkerSettings(functors=("holding:none",))
    stack = make_stack(settings=settings, env={"PYTHONPATH": str(tmp_path)})
    async with (
        plain(stack.agent) as hog,
        tidegate.connect(stack.profile("agent", "other")) as client,
    ):
        for operation in (opening(), *operations[:-1]):
            assert "code" not in await hog.ask("s", operation)
        if operations[-1]["id"] == "c":
            stack.workers[0].kill()
            await asyncio.to_thread(stack.add_worker)
        held = asyncio.create_task(hog.ask("s", operations[-1], id_of(stack.workers[-1])))
        await eventually(lambda: asyncio.to_thread((tmp_path / "held").exists))

        assert await verdict(await client.session(TAINT).open()) == "allow"

        assert not held.done()
        (tmp_path / "released").touch()
        assert "code" not in await held
        assert "verdict" in await hog.ask("s", checking("after"))
