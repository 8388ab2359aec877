"""What the hooks and guardrails of one checked run share."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from agents import Agent, FunctionTool, RunConfig, Tool
from openai.types.responses import ResponseOutputMessage

from tidegate.integrations.core.gatekeeper import Gatekeeper
from tidegate.integrations.core.hooks import AgentHooks
from tidegate.integrations.core.outside import ServedTool


class ToolListing(NamedTuple):
    """An agent as the SDK runs it, which for a sandbox is a copy, and the tools that it offers."""

    agent: Agent[Any]
    own: list[Tool]
    served: list[ServedTool]
    functions: list[FunctionTool]  # its own and the served


@dataclass
class CheckedRun:
    """It is `opening` until the first agent has started on the application's input."""

    gatekeeper: Gatekeeper
    name: str
    config: RunConfig | None
    opening: bool = False
    resumed: bool = False
    provider_history: bool = False  # whether the provider keeps it, where no hook can read it
    given: list[Any] | None = None  # the input before a `session_input_callback` had it
    hooks_by_agent: dict[str, AgentHooks] = field(default_factory=dict)
    listings: dict[int, ToolListing] = field(
        default_factory=dict
    )  # by the application's agent's id
    answers: list[ResponseOutputMessage] = field(default_factory=list)  # those that are checked

    def hooks(self, agent: Agent[Any]) -> AgentHooks:
        if agent.name not in self.hooks_by_agent:
            hooks = self.hooks_by_agent[agent.name] = self.gatekeeper.hooks(self.name, agent.name)
            hooks.holds_results = not self.provider_history
        return self.hooks_by_agent[agent.name]


current: ContextVar[CheckedRun | None] = ContextVar("tidegate.openai.run", default=None)
