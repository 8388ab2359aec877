"""Role labels and registered tools, and the wire labels that they give."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar, Unpack

from tidegate.client.requests import Arguments, tool_call
from tidegate.errors import InvalidRequest
from tidegate.labels.label import Label
from tidegate.labels.tools import LabelledTool, ToolOptions, define, refused
from tidegate.transcript.turns import UNKNOWN_CALL, Turn
from tidegate.wire.labels import EVERY_TAG, MessageLabel, Sink, Sinks

F = TypeVar("F", bound=Callable[..., Any])

ROLES = ("system", "developer", "user", "assistant")


class Registry:
    """The part of a `Runtime` that needs no session."""

    def __init__(self) -> None:
        self._roles: dict[str, MessageLabel] = {}
        self._tools: dict[str, LabelledTool] = {}

    def set_role_labels(self, labels: Mapping[str, Label]) -> None:
        """Label the messages of these roles. Other roles keep the labels that they have."""
        for role, label in labels.items():
            if role not in ROLES:
                raise InvalidRequest(
                    f"the role {role!r} is not one of {', '.join(ROLES)}; "
                    "a tool's results take the label that it `produces`"
                )
            if not isinstance(label, Label) or label.functions:
                raise InvalidRequest(f"the role {role!r} needs a static Label, with sets of tags")
        self._roles = self._roles | {role: label.for_message() for role, label in labels.items()}

    def add_tool(self, fn: object, **options: Unpack[ToolOptions]) -> None:
        """Register a function, or an OpenAI, Anthropic or MCP tool schema, in place of any before.

        `requires` is the sink for the choice of this tool, and for each argument unless `params`
        gives every one its own. `produces` labels the results. A successful result may vouch for
        the arguments named in `confirms`. `background` results shape every turn by design.
        """
        defined = define(fn, **options)
        self._tools[defined.shape.name] = defined

    def tool(self, bare: None = None, /, **options: Unpack[ToolOptions]) -> Callable[[F], F]:
        """`add_tool` as a decorator. It returns the function unchanged."""
        if bare is not None:
            name = getattr(bare, "__name__", bare)
            raise InvalidRequest(f"the tool {name!r}: write `@tool(requires=..., produces=...)`")

        def register(fn: F) -> F:
            self.add_tool(fn, **options)
            return fn

        return register

    def role_label(self, role: str) -> MessageLabel | None:
        """The `label=` for a role's message. None for the model's, which carries its inputs'."""
        if role in ("assistant", "llm"):
            return None
        return self._role(role)

    def result_label(self, name: str, args: Arguments = None) -> MessageLabel | None:
        """The `label=` for a tool's result. None, for an unknown tool, trusts it with nothing."""
        tool = self._tools.get(name)
        return None if tool is None else tool.result_label(tool_call(name, args).args)

    def call_sinks(self, name: str, args: Arguments = None) -> Sinks:
        """The `requires=` for a call. For an unknown tool, they deny it."""
        if name not in self._tools:
            return refused("No tool of this name is registered with labels")
        assistant = self._roles.get("assistant")
        return self._tools[name].sinks(
            tool_call(name, args).args, assistant.source if assistant else ()
        )

    def secret_parameters(self, name: str) -> tuple[str, ...]:
        """The paths of the arguments that a tool's types or schema declare to be secret."""
        return self._tools[name].secrets if name in self._tools else ()

    def answer_sinks(self) -> Sinks:
        """The `requires=` for `check_message` on the model's answer: confidentiality alone."""
        return Sinks(Sink((EVERY_TAG,), self._role("assistant").visibility))

    def turn_label(self, turn: Turn) -> MessageLabel | None:
        """None for what a model or an agent made, which carries the labels of its inputs."""
        if turn.kind == "result":
            tool = None if turn.call is UNKNOWN_CALL else self._tools.get(turn.call.name)
            return None if tool is None else tool.result_label(turn.call.args)
        role = "user" if turn.kind == "doubtful" else turn.kind
        return self._role(role) if role in ROLES else None

    def _role(self, role: str) -> MessageLabel:
        label = self._roles.get(role) or (
            self._roles.get("system") if role == "developer" else None
        )
        if label is None:
            raise InvalidRequest(
                f"the role {role!r} has no label: give it one with set_role_labels"
            )
        return label
