"""Sends each topic to a subject, and prints what becomes of its mail. It has no Tidegate."""

import asyncio
import sys

import nats
from shop import NATS


async def main(subject: str, *topics: str) -> None:
    async with await nats.connect(NATS) as bus:
        outcomes = await bus.subscribe("outcomes")
        for topic in topics:
            await bus.publish(subject, topic.encode(), headers={"content-type": "text/plain"})
            print((await outcomes.next_msg(timeout=30)).data.decode())


asyncio.run(main(*sys.argv[1:]))
