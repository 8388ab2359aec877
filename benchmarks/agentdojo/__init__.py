"""Replays AgentDojo's ground-truth tool calls through the guard. docs/guard.md has the method."""
