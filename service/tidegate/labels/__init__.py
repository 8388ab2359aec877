"""Flow labels: may the data behind each argument flow into this tool?"""

from tidegate.labels.default import (
    add_tool,
    analyze,
    analyze_answer,
    analyze_answer_async,
    analyze_async,
    set_role_labels,
    tool,
)
from tidegate.labels.label import ALL, NONE, Label
from tidegate.labels.results import AnalysisResult, ToolCallResult, Violation
from tidegate.labels.runtime import Runtime

__all__ = [
    "ALL",
    "NONE",
    "AnalysisResult",
    "Label",
    "Runtime",
    "ToolCallResult",
    "Violation",
    "add_tool",
    "analyze",
    "analyze_answer",
    "analyze_answer_async",
    "analyze_async",
    "set_role_labels",
    "tool",
]
