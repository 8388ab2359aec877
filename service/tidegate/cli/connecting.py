"""How a command reaches a running service."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from tidegate.bus.profile import find_profile
from tidegate.client.admin import Admin
from tidegate.client.connection import connect

T = TypeVar("T")


def with_admin(profile: Path | None, work: Callable[[Admin], Awaitable[T]]) -> T:
    """Connect, run `work` to its end, and disconnect."""

    async def connected() -> T:
        async with connect(profile) as client:
            return await work(Admin(client))

    return asyncio.run(connected())


def tenant_of(profile: Path | None) -> str:
    found = find_profile(profile)
    return found.tenant if found else ""  # with no profile, connecting says what is missing
