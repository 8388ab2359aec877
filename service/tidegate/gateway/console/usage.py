"""What a tenant uses: its budgets, and the workers."""

from decimal import Decimal

from rich.filesize import decimal

from tidegate.audit.page.pieces import JsonObject, label
from tidegate.client.admin import Admin
from tidegate.engine.ledger import SECOND
from tidegate.gateway.signing import SignedRequest
from tidegate.wire.admin import ListBudgets, Page
from tidegate.wire.base import Strict
from tidegate.wire.budgets import BudgetUse
from tidegate.wire.masking import masked


async def budgets(caller: SignedRequest, request: ListBudgets) -> Page[JsonObject]:
    """A row for each limit of each ledger."""
    found = await Admin(caller.client).read(request, Page[BudgetUse])
    rows = [
        {
            "names": list(map(label, (use.name, use.key, use.owner))),
            "spent": f"{Decimal(each.spent):,f} of {Decimal(each.limit):,f} {each.period}",
            "share": float(Decimal(each.spent) / limit) if (limit := Decimal(each.limit)) else 1.0,
            "used": use.ticket / SECOND,
        }
        for use in masked(found.items)
        for each in use.limits
    ]
    return Page(rows, found.next)


async def workers(caller: SignedRequest, _: Strict) -> JsonObject:
    status = await Admin(caller.client).status()
    return {"status": status, "size": decimal(status.stored_bytes)}
