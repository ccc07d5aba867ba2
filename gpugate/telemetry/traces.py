"""OTLP traces, only when the standard OTEL_* variables ask for them."""

import os

from opentelemetry import trace

tracer = trace.get_tracer("gpugate")


def traces_wanted() -> bool:
    endpoint = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT")
    exporters = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if endpoint else "none")
    return "otlp" in exporters.split(",") and os.environ.get("OTEL_SDK_DISABLED", "").lower() != "true"


def start_traces(service: str) -> None:
    if not traces_wanted():
        return
    # Imported late: a daemon that sends no traces should not pay the memory.
    from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as OverGrpc
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as OverHttp
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    os.environ.setdefault("OTEL_SERVICE_NAME", service)
    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OverGrpc() if protocol == "grpc" else OverHttp()))
    trace.set_tracer_provider(provider)
