"""One worker under many tenants, a huge session and a tenant with huge checks. Linux only."""

import asyncio
import contextlib
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import tidegate
from benchmarks import workload
from benchmarks.guard import TASK, TOOLS, mails
from benchmarks.pool import megabytes
from benchmarks.timing import Row, duration
from tidegate.deploy.deployment import profile_path
from tidegate.deploy.local import Stack
from tidegate.worker.settings import WorkerSettings

BUDGET = 50_000_000
ALLOWED = 100_000_000 + 2 * BUDGET  # what the manual says to give such a worker
SHOP = Path(__file__).with_name("shop.dl").read_text()


class Tenants(Stack):
    count = 2

    def _configure(self):
        deployment = super()._configure()
        deployment.tenants.update({f"t{n}": {"agent": []} for n in range(self.count)})
        return deployment

    def agent_of(self, tenant: int) -> Path:
        return profile_path(self.folder, "agent", f"t{tenant}")


@contextlib.contextmanager
def running(tenants: int, **settings) -> Iterator[Tenants]:
    with tempfile.TemporaryDirectory() as folder:
        stack = Tenants(Path(folder), workers=1, settings=WorkerSettings(**settings))
        stack.count = tenants
        with stack:
            yield stack


def peak_row(stack: Stack, measure: str, more: str = "") -> Row:
    status = Path(f"/proc/{stack.workers[0].pid}/status").read_text()
    peak = 1024 * int(status.partition("VmHWM:")[2].split()[0])
    measure = f"Peak memory with a budget of {megabytes(BUDGET)}: {measure}"
    return Row("Pool", measure, megabytes(peak) + more, f"≤ {megabytes(ALLOWED)}", peak <= ALLOWED)


def prose(size: int) -> str:
    return " ".join(str(mail["body"]) for mail in mails(size // 400, 0))[:size]


def many_tenants(count: int) -> Row:
    with running(count, memory_bytes=BUDGET) as stack:
        for n in range(count):
            with tidegate.connect(stack.agent_of(n), timeout=60) as client:
                session = client.session(f"{SHOP}\n// of tenant {n}")
                asyncio.run(_leave_open(session))
        return peak_row(stack, f"{count} tenants, each with its own policy and a session")


async def _leave_open(session: tidegate.Session) -> None:
    await session.open()
    await session.record("x" * 200_000)


def labelled_text(size: int) -> Row:
    text, label, taken = prose(1_000_000), tidegate.Label(source={"web"}, visibility={"all"}), 0
    with running(1, memory_bytes=BUDGET) as stack:
        with (
            contextlib.suppress(tidegate.InvalidRequest),
            tidegate.connect(stack.agent_of(0), timeout=60) as client,
            client.session(workload.POLICY),
        ):
            while taken < size:
                tidegate.record(text, label=label)
                taken += len(text)
        measure = f"{megabytes(size)} of labelled text offered to one session"
        return peak_row(stack, measure, f", having taken {megabytes(taken)}")


def beside_huge_checks(count: int) -> Row:
    body = prose(4_000_000)

    def hog(stack: Tenants) -> float:
        with (
            tidegate.connect(stack.agent_of(0), timeout=60) as client,
            tidegate.Guard(TASK, TOOLS, client=client) as guard,
        ):
            guard.observe_tool_return("read_inbox", {}, mails(20, 0))
            start = time.perf_counter()
            for n in range(count):
                guard.check_call("send_email", {"to": "bob@corp.example", "body": f"{n} {body}"})
            return (time.perf_counter() - start) / count

    async def neighbour(stack: Tenants) -> Row:
        async with tidegate.connect(stack.agent_of(1), timeout=60) as client:
            session, waits = await client.session(workload.POLICY).open(), []
            hogging = asyncio.create_task(asyncio.to_thread(hog, stack))
            while not hogging.done():
                start = time.perf_counter()
                await session.check_tool_call("send", {})
                waits.append(time.perf_counter() - start)
                await asyncio.sleep(0.01)
        figure = f"{duration(await hogging)}; another tenant waited at most {duration(max(waits))}"
        return Row(
            "Pool", "A guarded check of 4 MB", figure, "under a heartbeat's 1 s", max(waits) < 1
        )

    with running(2) as stack:
        return asyncio.run(neighbour(stack))


def run(quick: bool) -> list[Row]:
    return [
        many_tenants(40 if quick else 200),
        labelled_text(20_000_000 if quick else 100_000_000),
        beside_huge_checks(2 if quick else 5),
    ]
