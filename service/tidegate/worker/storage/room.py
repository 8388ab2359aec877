"""Keeps a full store workable. Erasing a session and revoking a principal both begin with a write.

So some room is held back, as messages in the state stream, and given up when such a write is
refused. While any of it is missing, or nothing fits beside it, the store is full: workers append
to no session, and the room that an erasure frees goes first to the reserve.

An account's quota is the one limit that a worker can see, and it stops well short of that. A
cluster's nodes learn late of each other's use, and so can pass it by more than the reserve.
"""

import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from tidegate.wire import subjects
from tidegate.wire.subjects import STATE_STREAM
from tidegate.worker.storage.jetstream import STATE, Storage, StoreFull
from tidegate.worker.storage.streams import USABLE

T = TypeVar("T")

PIECE_BYTES = 256 * 1024
PIECES = 20  # a server lets one message pass its limit, so together they outweigh one of 4 MiB
RESERVE_SHARE = 16  # under a small limit, the reserve is at most this fraction of it

_WHOLE = subjects.room("whole")  # stored only while there is room, which tells every worker
_TRIAL = subjects.room("trial")

_log = logging.getLogger("tidegate.worker")


async def check(storage: Storage) -> None:
    """Set `storage.full`. While there is room and no write has been refused, this only reads."""
    refused, storage.refused = storage.refused, ""
    was_full = storage.full
    try:
        use = await storage.account_use()
        if any(used > allowed * USABLE for used, allowed in use):
            raise StoreFull(f"the store is full (the account is past {USABLE:.0%} of its quota)")
        if refused or not await storage.last(STATE_STREAM, _WHOLE):
            await _refill(storage, [allowed for _, allowed in use])
        storage.full = ""
    except StoreFull as error:
        storage.full = f"{error}: delete sessions, or raise the limit"
        await storage.purge(STATE_STREAM, _WHOLE)
    if storage.full and not was_full:
        _log.error("%s", storage.full)
    elif was_full and not storage.full:
        _log.info("the store has room again")
    elif refused and not storage.full:
        _log.warning("a write did not fit: %s", refused)


async def with_reserve(storage: Storage, write: Callable[[], Awaitable[T]]) -> T:
    """Repeat a small write that finds no room, giving up a piece of the reserve each time."""
    for _ in range(2 * PIECES):  # workers may put some back meanwhile
        try:
            return await write()
        except StoreFull:
            await storage.purge(STATE_STREAM, _WHOLE)
            if not await storage.remove_first(STATE_STREAM, subjects.reserve("*")):
                raise
    return await write()


async def _refill(storage: Storage, quotas: list[int]) -> None:
    state = await storage.ensure(STATE, 1, create=False)
    limits = [state.max_bytes, *(quota // state.replicas for quota in quotas)]
    shares = (limit // RESERVE_SHARE // PIECES for limit in limits if limit)
    piece = bytes(min(PIECE_BYTES, storage.bus.max_body, *shares))
    held, _ = await storage.listing(STATE_STREAM, subjects.reserve("*"))
    try:
        for subject in (subjects.reserve(str(number)) for number in range(PIECES)):
            if subject not in held:
                await storage.put(subject, piece)
        await storage.put(_TRIAL, piece)
    finally:
        storage.refused = ""  # these refusals are no news
    await storage.remove_first(STATE_STREAM, _TRIAL)
    await storage.put(_WHOLE, b"")
