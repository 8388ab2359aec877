"""`tidegate budgets list|show|reset`."""

from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tidegate.audit.words import moment
from tidegate.cli.connecting import with_admin
from tidegate.cli.options import JsonOption, ProfileOption, RevealOption
from tidegate.cli.output import long_table, print_array, print_lines, print_result, progress
from tidegate.cli.spool import Spool
from tidegate.engine.budgets import key_as_charged
from tidegate.engine.ledger import SECOND
from tidegate.errors import InvalidRequest
from tidegate.text.hidden import plain_spelling
from tidegate.wire.budgets import BudgetUse
from tidegate.wire.masking import masked

if TYPE_CHECKING:
    from tidegate.client.admin import Admin

app = typer.Typer()

_OWNER = "floor, policy:NAME or principal:NAME."
NameArgument = Annotated[str, typer.Argument(help="The budget's name, as `list` shows it.")]
KeyArgument = Annotated[str, typer.Argument(help="Whom it counts for, such as a customer.")]
OwnerOption = Annotated[str | None, typer.Option(help=f"Whose budget it is: {_OWNER}")]


@app.command("list")
def list_budgets(
    name: Annotated[str | None, typer.Option(help="Only the budget of this name.")] = None,
    key: Annotated[str | None, typer.Option(help="Only this key.")] = None,
    owner: OwnerOption = None,
    reveal: RevealOption = False,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """List what each shared budget has spent, for each key."""
    found = _matching(profile, owner, name, key, reveal)

    def rows() -> Iterator[tuple[str, ...]]:
        for use in found:
            for each in use.limits:
                yield use.name, use.key, use.owner, each.spent, f"{each.limit} {each.period}"

    if as_json:
        print_array(found)
    else:
        print_lines(long_table(("BUDGET", "KEY", "OWNER", "SPENT", "LIMIT"), rows))


@app.command()
def show(
    name: NameArgument,
    key: KeyArgument,
    owner: OwnerOption = None,
    reveal: RevealOption = False,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what one key has spent, and has left."""
    use = _one(profile, owner, name, key)
    shown = use if reveal else masked(use)
    print_result(as_json, shown, _lines(shown))


@app.command()
def reset(
    name: NameArgument,
    key: KeyArgument,
    owner: OwnerOption = None,
    reveal: RevealOption = False,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Forget what one key has spent so far."""
    use = _one(profile, owner, name, key)
    with_admin(profile, lambda admin: admin.reset_budget(use))
    shown = use if reveal else masked(use)
    print_result(as_json, {"reset": shown}, [f"reset {name} for {shown.key}"])


def _matching(
    profile: Path | None, owner: str | None, name: str | None, key: str | None, reveal: bool
) -> Spool[BudgetUse]:
    found = Spool(BudgetUse)

    async def collect(admin: "Admin") -> None:
        with progress("listing budgets") as advance:
            for spelling in dict.fromkeys((key.strip(), plain_spelling(key))) if key else [key]:
                async for use in admin.budgets(owner=owner, name=name, key=spelling):
                    advance(1)
                    if not key or use.key in (key, key_as_charged(use.name, key)):
                        found.add(use if reveal else masked(use))

    with_admin(profile, collect)
    return found


def _one(profile: Path | None, owner: str | None, name: str, key: str) -> BudgetUse:
    found = list(_matching(profile, owner, name, key, reveal=True))
    if not found:
        raise InvalidRequest(
            f"nothing has been charged to {name!r} for {key!r}: see `tidegate budgets list`"
        )
    if found[1:]:
        owners = ", ".join(use.owner for use in found)
        raise InvalidRequest(f"several have a budget of that name: give --owner one of {owners}")
    return found[0]


def _lines(use: BudgetUse) -> Iterator[str]:
    yield f"{use.name}, for {use.key} (owner {use.owner})"
    for each in use.limits:
        left = max(Decimal(each.limit) - Decimal(each.spent), Decimal(0))
        yield f"  {each.spent} of {each.limit} {each.period}: {left:f} left"
    yield f"  last charged or reset {moment(use.ticket / SECOND)}"
