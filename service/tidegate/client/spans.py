"""OpenTelemetry's spans for operations, in clients and in workers.

They hold ids, a tool's name and the outcome: never contents, arguments or an error's words.
"""

from time import time_ns

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from tidegate.text.masking import mask
from tidegate.wire.actions import ToolCall
from tidegate.wire.decision import Decision
from tidegate.wire.envelope import Request
from tidegate.wire.operations import Check, Invite, Operation, Record, RecordCall
from tidegate.wire.results import Failure, Result

MAX_TEXT_CHARS = 128  # of a name that a client chose
MASKED_CHARS = 1_024  # read before a name is cut, so that the cut leaves no part of a secret
MAX_SESSION_CHARS = 256  # no valid id is longer
MAX_RULES = 32
MAX_TRACEPARENT_CHARS = 512  # the propagator would log a warning for each longer one

# Not the program's own propagators: the wire has one format, and baggage may hold anything.
_W3C = TraceContextTextMapPropagator()


class Spans:
    def __init__(self, tracer: trace.Tracer) -> None:
        self._tracer = tracer

    current = staticmethod(context.get_current)

    def start(
        self, session: str, operation: Operation, parent: Context | None, *, remote: bool
    ) -> Span:
        """A caller's span, under `parent` or else the current one."""
        kind = SpanKind.CLIENT if remote else SpanKind.INTERNAL
        return self._start(session, operation, parent, kind)

    def served(
        self, request: Request, outcome: Result | Failure, seconds: float, details: dict[str, str]
    ) -> None:
        """A worker's span, for a request that arrived `seconds` ago and is answered now."""
        given = request.traceparent
        fits = type(given) is str and len(given) <= MAX_TRACEPARENT_CHARS
        parent = _W3C.extract({"traceparent": given} if fits else {})
        began = time_ns() - int(seconds * 1e9)
        span = self._start(request.session, request.operation, parent, SpanKind.SERVER, began)
        span.set_attributes(details)
        self.end(span, outcome)

    @staticmethod
    def traceparent(span: Span) -> str:
        carrier: dict[str, str] = {}
        _W3C.inject(carrier, trace.set_span_in_context(span))
        return carrier.get("traceparent", "")

    @staticmethod
    def end(span: Span, outcome: Result | Failure | None) -> None:
        """With no `outcome`, the caller stopped waiting for one. A denial is not an error."""
        if type(outcome) is Decision and span.is_recording():
            rules = [id[:MAX_TEXT_CHARS] for id in outcome.rule_ids[:MAX_RULES]]
            span.set_attribute("tidegate.decision.id", outcome.id)
            span.set_attribute("tidegate.verdict", outcome.verdict)
            span.set_attribute("tidegate.rule_ids", rules)
        elif outcome is None or type(outcome) is Failure:
            span.set_attribute("error.type", "abandoned" if outcome is None else outcome.code)
            span.set_status(StatusCode.ERROR)
        span.end()

    def _start(
        self,
        session: str,
        operation: Operation,
        parent: Context | None,
        kind: SpanKind,
        began: int | None = None,
    ) -> Span:
        name = f"tidegate {operation.__struct_config__.tag}"
        span = self._tracer.start_span(name, parent, kind, start_time=began)
        if span.is_recording():
            span.set_attribute("tidegate.session.id", session[:MAX_SESSION_CHARS])
            if type(operation) is not Invite:  # whose id is a secret
                span.set_attribute("tidegate.operation.id", operation.id)
            if tool := _tool(operation):
                span.set_attribute("tidegate.tool", mask(tool[:MASKED_CHARS])[:MAX_TEXT_CHARS])
        return span


def exported_spans() -> Spans | None:
    """None while spans would go nowhere."""
    provider = trace.get_tracer_provider()
    if isinstance(provider, trace.ProxyTracerProvider):
        return None
    # The API cannot say that an SDK has no exporter. A provider that lacks these members is used.
    if getattr(getattr(provider, "_active_span_processor", None), "_span_processors", None) == ():
        return None
    tracer = provider.get_tracer("tidegate")
    return None if isinstance(tracer, trace.NoOpTracer) else Spans(tracer)


def _tool(operation: Operation) -> str:
    match operation:
        case (
            Check(action=ToolCall(name=str(name)))
            | Record(result_of=ToolCall(name=str(name)))
            | RecordCall(call=ToolCall(name=str(name)))
        ):
            return name
    return ""
