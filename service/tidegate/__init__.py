"""Tidegate: record what an agent reads and writes, and ask before it acts."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tidegate.client.ambient import (
        approve,
        approve_async,
        asks,
        asks_async,
        attach,
        check_http_request,
        check_http_request_async,
        check_message,
        check_message_async,
        check_tool_call,
        check_tool_call_async,
        check_tool_calls,
        check_tool_calls_async,
        discard_failed,
        flush,
        flush_async,
        inject,
        inject_async,
        join,
        origin,
        origin_async,
        record,
        record_async,
        record_call,
        record_call_async,
        reject,
        reject_async,
        session,
        settle,
        settle_async,
        wait_for_approval,
        wait_for_approval_async,
    )
    from tidegate.client.connection import Client, connect
    from tidegate.client.session import Session
    from tidegate.errors import Denied, InvalidRequest, PolicyError, TidegateError, Unavailable
    from tidegate.guard import Guard, Judge, Lexicon, ToolBoundary, ToolSpec
    from tidegate.labels import (
        ALL,
        NONE,
        AnalysisResult,
        Label,
        Runtime,
        Violation,
        add_tool,
        analyze,
        analyze_answer,
        analyze_answer_async,
        analyze_async,
        set_role_labels,
        tool,
    )
    from tidegate.wire.decision import Decision

__all__ = [
    "ALL",
    "NONE",
    "AnalysisResult",
    "Client",
    "Decision",
    "Denied",
    "Guard",
    "InvalidRequest",
    "Judge",
    "Label",
    "Lexicon",
    "PolicyError",
    "Runtime",
    "Session",
    "TidegateError",
    "ToolBoundary",
    "ToolSpec",
    "Unavailable",
    "Violation",
    "add_tool",
    "analyze",
    "analyze_answer",
    "analyze_answer_async",
    "analyze_async",
    "approve",
    "approve_async",
    "asks",
    "asks_async",
    "attach",
    "check_http_request",
    "check_http_request_async",
    "check_message",
    "check_message_async",
    "check_tool_call",
    "check_tool_call_async",
    "check_tool_calls",
    "check_tool_calls_async",
    "connect",
    "discard_failed",
    "flush",
    "flush_async",
    "inject",
    "inject_async",
    "join",
    "origin",
    "origin_async",
    "record",
    "record_async",
    "record_call",
    "record_call_async",
    "reject",
    "reject_async",
    "session",
    "set_role_labels",
    "settle",
    "settle_async",
    "tool",
    "wait_for_approval",
    "wait_for_approval_async",
]

# Searched in this order on a name's first use, so a program loads only the parts that it calls.
_MODULES = (
    "errors",
    "wire.decision",
    "client.session",
    "client.connection",
    "client.ambient",
    "labels",
    "guard",
)

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name in __all__:
            for module in _MODULES:
                exported = vars(import_module(f"tidegate.{module}"))
                if name in exported:
                    return globals().setdefault(name, exported[name])
        raise AttributeError(f"module 'tidegate' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
