"""Files each note as a ticket, and has it mailed now or whenever a reminder comes."""

from faststream.nats import NatsBroker
from shop import NATS, POLICY, serve, tickets

import tidegate
from tidegate.integrations.faststream import TidegateMiddleware

broker = NatsBroker(NATS, logger=None, middlewares=[TidegateMiddleware(POLICY)])


@broker.subscriber("notes")
@broker.publisher("mail")
async def file(topic: str, text: str) -> dict:
    origin = await tidegate.origin_async()
    tickets.execute("REPLACE INTO tickets VALUES (?, ?, ?)", (topic, text, origin))
    return {"topic": topic, "text": text}


@broker.subscriber("reminders")
@broker.publisher("mail")
async def remind(topic: str) -> dict:
    query = "SELECT text, origin FROM tickets WHERE topic = ?"
    text, origin = tickets.execute(query, (topic,)).fetchone()
    await tidegate.record_async(text, result_of=("read_ticket", {"topic": topic}), origins=[origin])
    return {"topic": topic, "text": text}


serve(broker)
