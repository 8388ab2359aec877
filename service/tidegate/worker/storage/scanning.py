"""Reads of a stream that its leader vouches for, where a consumer could leave something out."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from tidegate.worker.storage.consumer import Stored
from tidegate.worker.storage.jetstream import Storage


async def read_all(
    storage: Storage, stream: str, subject: str, start: int, page_bytes: int = 0
) -> AsyncGenerator[list[Stored], None]:
    """Runs of a subject's messages, from the sequence `start` to the end. Use it in `aclosing`.

    A consumer stops short on a replica that lags, and on 2.9 a purge makes it jump. So the leader
    is asked about the end, and about each sequence that is passed over.
    """
    while found := await storage.first(stream, subject, start):
        yield [found]
        start = found.sequence + 1
        async with aclosing(storage.read(stream, subject, start, page_bytes=page_bytes)) as pages:
            async for page in pages:
                for run in _runs(page):
                    if run[0].sequence != start:
                        found = await storage.first(stream, subject, start)
                        if found is None or found.sequence != run[0].sequence:
                            break
                    yield run
                    start = run[-1].sequence + 1
                if start <= page[-1].sequence:
                    break


async def held_at(storage: Storage, stream: str, time: float, end: int) -> int:
    """The sequence before the first message that is later than `time`, and at most `end`."""
    low, high, probe, held = 1, end + 1, end, end
    while low < high:
        found = await storage.first(stream, ">", probe)
        if found is None or found.sequence >= high:
            high = probe
        elif found.time > time:
            high, held = probe, found.sequence - 1
        else:
            low = found.sequence + 1
        probe = (low + high) // 2
    return held


def _runs(page: list[Stored]) -> list[list[Stored]]:
    """The page, cut wherever a sequence is missing."""
    if page[-1].sequence - page[0].sequence == len(page) - 1:
        return [page]
    cuts = [n for n in range(1, len(page)) if page[n].sequence != page[n - 1].sequence + 1]
    return [page[begin:end] for begin, end in zip([0, *cuts], [*cuts, None], strict=True)]
