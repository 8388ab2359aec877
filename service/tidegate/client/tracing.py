"""Whether this process makes spans.

An operation tests only `spans`, which costs far less than a no-op span and its context would.
"""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tidegate.client.spans import Spans

spans: "Spans | None" = None


def look() -> None:
    """Set `spans` if the program has by now set up an SDK that exports."""
    global spans
    if spans is None and "opentelemetry.trace" in sys.modules:  # or it cannot have
        from tidegate.client.spans import exported_spans

        spans = exported_spans()
