"""Sends each order to its ledger's home, in one message for each home and turn of the loop."""

import asyncio

import msgspec
from msgspec import Struct

from tidegate.bus.connection import Bus
from tidegate.engine.budgets import Releases
from tidegate.engine.ledger import Reset
from tidegate.wire import subjects
from tidegate.wire.budgets import Charge
from tidegate.wire.decision import Decision
from tidegate.wire.results import Failure
from tidegate.worker.budgets.keeping import Keeper, Order, Receipt, Reserve
from tidegate.worker.courier import Courier
from tidegate.worker.membership import Membership
from tidegate.worker.tasks import Tasks

MESSAGE_ORDERS = 64  # the largest that there can be fit in a server's default max_payload

_Waiting = list[tuple[str, Order, "asyncio.Future[Receipt]"]]


class _SentReceipt(Struct, frozen=True, array_like=True, gc=False):
    charge: Charge | None
    failure: Failure | None


_encode = msgspec.json.Encoder().encode
_decode_orders = msgspec.json.Decoder(list[tuple[str, Order]]).decode
_decode_answers = msgspec.json.Decoder(list[_SentReceipt]).decode


class Budgets:
    """A worker's way to every ledger. If a home does not answer, this worker stands in for it."""

    def __init__(
        self, bus: Bus, membership: Membership, courier: Courier, keeper: Keeper, tasks: Tasks
    ) -> None:
        self.keeper = keeper
        self._bus = bus
        self._membership = membership
        self._courier = courier
        self._tasks = tasks
        self._loop = asyncio.get_running_loop()
        self._filling: dict[str, _Waiting] = {}

    async def start(self) -> None:
        await self.keeper.appender.start()
        await self._bus.listen(subjects.worker_budgets(self._membership.id), self._on_orders)

    async def reserve(self, tenant: str, allow: Decision) -> list[Receipt]:
        """Each ledger's answer: the `Charge` with its ticket, or a `Failure`."""
        asked = [self._send(tenant, c.ledger, Reserve(allow.id, c)) for c in allow.charges]
        return [await each for each in asked]

    async def release(self, tenant: str, releases: Releases) -> None:
        await _succeed([self._send(tenant, charge.ledger, order) for charge, order in releases])

    async def reset(self, tenant: str, ledger: tuple[str, str, str], ticket: int) -> None:
        await _succeed([self._send(tenant, ledger, Reset(ticket))])

    def _send(
        self, tenant: str, ledger: tuple[str, str, str], order: Order
    ) -> "asyncio.Future[Receipt]":
        subject = subjects.ledger(tenant, *ledger)
        home = self._membership.home(tenant, subject)
        if home == self._membership.id:
            return self.keeper.submit(subject, order)
        waiting = self._filling.get(home)
        if waiting is None or len(waiting) == MESSAGE_ORDERS:
            waiting = self._filling[home] = []
            self._tasks.spawn(self._send_away(home, waiting))
        waiting.append((subject, order, receipt := self._loop.create_future()))
        return receipt

    async def _send_away(self, home: str, waiting: _Waiting) -> None:
        if self._filling.get(home) is waiting:
            del self._filling[home]
        orders = [(subject, order) for subject, order, _ in waiting]
        body = await self._courier.ask(home, subjects.worker_budgets(home), _encode(orders))
        answers = await self._carry_out(orders) if body is None else _decode_answers(body)
        for (*_, future), answer in zip(waiting, answers, strict=True):
            if not future.done():
                future.set_result(answer.failure or answer.charge)

    async def _carry_out(self, orders: list[tuple[str, Order]]) -> list[_SentReceipt]:
        asked = [self.keeper.submit(subject, order) for subject, order in orders]
        receipts = [await each for each in asked]
        return [
            _SentReceipt(None, r) if isinstance(r, Failure) else _SentReceipt(r, None)
            for r in receipts
        ]

    def _on_orders(self, _subject: bytes, reply: bytes, _header: bytes, body: bytes) -> None:
        async def answer() -> None:
            self._bus.post(reply, _encode(await self._carry_out(_decode_orders(body))))

        if reply.startswith(f"{subjects.WORKER_INBOX}.".encode()):
            self._tasks.spawn(answer())


async def _succeed(receipts: list["asyncio.Future[Receipt]"]) -> None:
    for each in receipts:
        if isinstance(receipt := await each, Failure):
            raise receipt.exception()
