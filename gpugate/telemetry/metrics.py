"""Metrics through OpenTelemetry, served in the Prometheus format. No metric has a label for a pod."""

from collections.abc import Callable, Iterable, Mapping

from opentelemetry import metrics

Sample = tuple[float, Mapping[str, str]]
Read = Callable[[], Iterable[Sample]]

meter = metrics.get_meter("gpugate")


def gauge(name: str, description: str) -> Callable[[Read], Read]:
    """Registers a function that is read at each scrape, so that keeping the gauge costs nothing in between."""

    def register(read: Read) -> Read:
        meter.create_observable_gauge(name, [_observed(read)], description=description)
        return read

    return register


def counter(name: str, description: str, read: Read) -> None:
    """A counter whose owner keeps the totals, for paths too hot for `Counter.add`."""
    meter.create_observable_counter(name, [_observed(read)], description=description)


def start_metrics() -> Callable[[], bytes]:
    """Returns what renders a scrape."""
    from opentelemetry.exporter.prometheus import PrometheusMetricReader
    from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, MeterProvider
    from prometheus_client import generate_latest

    reader = PrometheusMetricReader(disable_target_info=True, scope_info_enabled=False)
    metrics.set_meter_provider(MeterProvider([reader], exemplar_filter=AlwaysOffExemplarFilter()))
    return generate_latest


def _observed(read: Read) -> Callable[[metrics.CallbackOptions], list[metrics.Observation]]:
    return lambda _options: [metrics.Observation(value, labels) for value, labels in read()]
