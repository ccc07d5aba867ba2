"""`gpugate status --by workload` as metrics: counts that an autoscaler can trust where selectors overlap."""

import time
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache, partial
from heapq import nlargest

from controller.context import Context
from gpugate.diagnosis.workloads import usage
from gpugate.telemetry.metrics import Sample, gauge

MOST_SERIES = 5000
_LABELS = ("namespace", "kind", "workload", "model", "resource")
_GAUGES = {
    "replicas": ("gpugate_workload_replicas", "GPU pods of a workload, by owner reference"),
    "ready": ("gpugate_workload_ready_replicas", "Those of them that are ready"),
    "gpus": ("gpugate_workload_gpus", "Devices that they hold, or under the model <pending> ask for"),
}


def export_usage(context: Context) -> None:
    """Only the leader reports, so that a sum over the replicas is right."""

    @lru_cache(maxsize=1)  # The gauges of one scrape share one walk over the pods.
    def totals(_second: int) -> dict[tuple[str, ...], Counter[str]]:
        series: dict[tuple[str, ...], Counter[str]] = {}
        for row in usage(context.cluster):
            _, kind, namespace, name, _ = row.workload
            key = (namespace, kind, "" if kind == "Pod" else name, row.model, row.resource)  # No label names a pod.
            series.setdefault(key, Counter()).update({count: getattr(row, count) for count in _GAUGES})
        return dict(nlargest(MOST_SERIES, series.items(), key=lambda each: each[1]["gpus"]))

    def samples(count: str) -> Iterable[Sample]:
        series = totals(int(time.monotonic())) if context.leader.leading else {}
        return [(counts[count], dict(zip(_LABELS, key, strict=True))) for key, counts in series.items()]

    for count, (name, description) in _GAUGES.items():
        gauge(name, description)(partial(samples, count))
