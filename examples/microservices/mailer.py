"""The only service that can send mail. It checks first."""

from faststream.nats import NatsBroker
from shop import NATS, POLICY, serve

import tidegate
from tidegate.integrations.faststream import TidegateMiddleware

broker = NatsBroker(NATS, logger=None, middlewares=[TidegateMiddleware(POLICY)])


@broker.subscriber("mail")
@broker.publisher("outcomes")
async def mail(topic: str, text: str) -> str:
    decision = await tidegate.check_tool_call_async("send_email", {"subject": topic, "body": text})
    return f"{topic}: sent" if decision else f"{topic}: refused ({decision.denial_reasons[0]})"


serve(broker)
