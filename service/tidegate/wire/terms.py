"""The terms of an ask: who must approve it, and how long it waits."""

from collections.abc import Iterable

ASK_SECONDS = 86_400.0  # unless its rule or the operator says otherwise
UNIT_SECONDS = {"day": 86_400, "hour": 3_600, "minute": 60, "second": 1}

Needs = dict[str, int]  # distinct approvers, by the role that they must hold; "" is any approver


def needs_of(terms: Iterable[tuple[str, int]]) -> Needs:
    """What meets all of these, each a role and a number of approvers."""
    needs: Needs = {}
    for role, count in terms:
        needs[role] = max(count, needs.get(role, 0))
    if any(role and count >= needs.get("", 0) for role, count in needs.items()):
        needs.pop("", None)
    return needs


def describe(needs: Needs) -> str:
    return " and ".join(
        f"{count} approver{'s' * (count != 1)}" + (f" with the role {role}" if role else "")
        for role, count in needs.items()
    )


def duration(seconds: float) -> str:
    """In the largest unit that gives a whole number."""
    whole = (each for each in UNIT_SECONDS.items() if seconds % each[1] == 0)
    unit, size = next(whole, ("second", 1))
    return f"{seconds / size:,.10g} {unit}{'s' * (seconds != size)}"
