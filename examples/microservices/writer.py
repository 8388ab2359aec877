"""Rewrites a page as a note, as a model would. It makes no call to Tidegate of its own."""

from faststream.nats import NatsBroker
from shop import NATS, POLICY, serve

from tidegate.integrations.faststream import TidegateMiddleware

broker = NatsBroker(NATS, logger=None, middlewares=[TidegateMiddleware(POLICY)])


@broker.subscriber("pages")
async def write(topic: str, text: str) -> None:
    await broker.publish({"topic": topic, "text": f"In short: {text.lower()}"}, "notes")


serve(broker)
