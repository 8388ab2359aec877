"""The three things that an agent can ask to do."""

from typing import Literal

from tidegate.wire.base import Strict

Role = Literal["system", "user", "llm", "agent"]

SEAL = "[secret:"  # in the log, a secret is this, its digest and `]`


class ToolCall(Strict, frozen=True, tag_field="kind", tag="tool"):
    """A call to a tool. `args` is JSON text, so that the engine sees it as the model wrote it.

    `secrets` are the paths of the arguments to store only as digests, such as `card.number`.
    """

    name: str
    args: str = "{}"
    secrets: tuple[str, ...] = ()


class HttpRequest(Strict, frozen=True, tag_field="kind", tag="http"):
    """An outgoing HTTP request. `headers` is a JSON object, as text.

    `secrets` are paths as in a call, such as `headers.X-Vault` or `body.password`.
    """

    url: str
    body: str = ""
    headers: str = "{}"
    secrets: tuple[str, ...] = ()


class SendMessage(Strict, frozen=True, tag_field="kind", tag="message"):
    """An outgoing message, to a person or to another agent."""

    contents: str
    role: Role = "agent"
    agent: str = ""


Action = ToolCall | HttpRequest | SendMessage
