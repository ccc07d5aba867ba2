"""Whether the pods that a kubelet rejected are the node's fault, or the manifest's, or the gate's business. Pure."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from sys import intern
from typing import NamedTuple, Self

from gpugate.capacity.demand import IsGpu, pod_demand
from gpugate.objects import Json, Ref, owner, parse_time

WINDOW_SECONDS = 120
THRESHOLD = 3
# When a workload has failed on two nodes and runs on none, it takes this many more to blame a node.
DOUBTFUL_WEIGHT = 0.25
MANIFEST_MEMORY_SECONDS = 3600

# The kubelet's own words for a plugin that is down or a node that is full, and the plugin's for a bad request.
_NOT_THE_NODE = re.compile(
    "no healthy devices present|cannot allocate unregistered device|devices are no longer healthy"
    "|requested number of devices unavailable|maximum request size|too large"
)


class Rejection(NamedTuple):
    """A GPU pod that a kubelet refused to admit."""

    ref: Ref
    owner: Ref | None
    workload: str  # The owner's UID; bare pods that ask for the same GPUs count as one workload.
    node: str
    reason: str
    time: float
    allocation_failed: bool  # The devices were there, and handing them over failed.

    @classmethod
    def of(cls, pod: Json, is_gpu: IsGpu) -> Self | None:
        status, meta = pod.get("status", {}), pod["metadata"]
        reason = status.get("reason", "")
        if status.get("phase") != "Failed" or not reason.startswith(("UnexpectedAdmissionError", "OutOf")):
            return None
        if not (gpus := pod_demand(pod, is_gpu).gpus):
            return None
        above = owner(pod)
        return cls(
            ref=Ref.to("v1", "Pod", pod),
            owner=above,
            workload=intern(above.uid if above else f"{meta['namespace']}/{gpus}"),
            node=intern(pod["spec"].get("nodeName", "")),
            reason=intern(reason),
            # A pod that is rejected again after a reboot keeps its first start time, and so counts as old.
            time=parse_time(status.get("startTime") or meta["creationTimestamp"]),
            allocation_failed=reason == "UnexpectedAdmissionError"
            and not _NOT_THE_NODE.search(status.get("message", "")),
        )


class Blame:
    """Judges the failed allocations that happened while their node's gate was open."""

    def __init__(
        self, failures: Iterable[Rejection], runs_somewhere: Callable[[str], bool], gpu_nodes: int, now: float
    ) -> None:
        self._recent = [each for each in failures if now - each.time < MANIFEST_MEMORY_SECONDS]
        self._spread = Counter(workload for workload, _ in {(each.workload, each.node) for each in self._recent})
        self._runs_somewhere, self._gpu_nodes, self._now = runs_somewhere, gpu_nodes, now

    def fails_everywhere(self, workload: str) -> bool:
        return self._spread[workload] >= max(2, min(3, self._gpu_nodes)) and not self._runs_somewhere(workload)

    def against(self, node: str, after: float, threshold: int = THRESHOLD) -> list[Rejection]:
        """The rejections since `after` that convict the node, or nothing if there are too few."""
        start = max(after, self._now - WINDOW_SECONDS)
        recent = [each for each in self._recent if each.node == node and each.time >= start]
        weights = {workload: self._weight(workload) for workload in {each.workload for each in recent}}
        counted = [each for each in recent if weights[each.workload]]
        return counted if sum(weights[each.workload] for each in counted) >= threshold else []

    def _weight(self, workload: str) -> float:
        if self._spread[workload] == 1 or self._runs_somewhere(workload):
            return 1
        return 0 if self.fails_everywhere(workload) else DOUBTFUL_WEIGHT
