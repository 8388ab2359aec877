"""What the services share: their own NATS server, their policy, and a table of tickets."""

import asyncio
import os
import sqlite3
from pathlib import Path

from faststream import FastStream

NATS = os.environ["SHOP_NATS"]
POLICY = Path(__file__).with_name("policy.dl")

tickets = sqlite3.connect(os.environ["SHOP_TICKETS"], isolation_level=None)
tickets.execute("CREATE TABLE IF NOT EXISTS tickets (topic TEXT PRIMARY KEY, text, origin)")


def serve(broker):
    async def ready():
        for _ in range(2):  # the first ping can overtake a subscription that is still buffered
            await broker.connection.flush()
        print("ready", flush=True)

    asyncio.run(FastStream(broker, logger=None, after_startup=[ready]).run())
