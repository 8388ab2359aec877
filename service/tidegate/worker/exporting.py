"""Sets up OpenTelemetry's SDK in a worker, if the operator's environment asks for traces."""

import logging
import os

from tidegate.client import tracing

_log = logging.getLogger("tidegate.worker")


def export_traces() -> None:
    """A fault here is logged, and is no reason for a worker not to serve."""
    tracing.look()  # `opentelemetry-instrument` may have been here first
    if tracing.spans is None and os.environ.get("OTEL_TRACES_EXPORTER", "none") not in ("", "none"):
        os.environ.setdefault("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")  # as the extra has
        try:
            # What OpenTelemetry's own distribution calls, to read all of the OTEL_* variables.
            from opentelemetry.sdk._configuration import _OTelSDKConfigurator

            _OTelSDKConfigurator().configure()  # type: ignore[no-untyped-call]
        except Exception as error:
            _log.error("no traces are exported (is tidegate[otel] installed?): %s", error)
        tracing.look()
