"""Metrics through OpenTelemetry, served in the Prometheus format. No metric has a label for a pod."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from typing import ClassVar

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


class Batched:
    """One series of a histogram. Its values reach the SDK in batches, which keeps that cost off the request."""

    _SIZE = 64
    every: ClassVar[list["Batched"]] = []

    def __init__(self, histogram: metrics.Histogram, labels: Mapping[str, str]) -> None:
        self._histogram, self._labels = histogram, labels
        self._values: list[float] = []
        self.every.append(self)

    def record(self, value: float) -> None:
        self._values.append(value)
        if len(self._values) == self._SIZE:
            asyncio.get_running_loop().call_soon(self.flush)

    def flush(self) -> None:
        for value in self._values:
            self._histogram.record(value, self._labels)
        self._values.clear()


def start_metrics() -> Callable[[], bytes]:
    """Returns what renders a scrape."""
    from opentelemetry.exporter.prometheus import PrometheusMetricReader
    from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, MeterProvider
    from prometheus_client import generate_latest

    reader = PrometheusMetricReader(disable_target_info=True, scope_info_enabled=False)
    metrics.set_meter_provider(MeterProvider([reader], exemplar_filter=AlwaysOffExemplarFilter()))

    def scrape() -> bytes:
        for series in Batched.every:
            series.flush()
        return generate_latest()

    return scrape


def _observed(read: Read) -> Callable[[metrics.CallbackOptions], list[metrics.Observation]]:
    return lambda _options: [metrics.Observation(value, labels) for value, labels in read()]
