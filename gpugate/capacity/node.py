"""The facts that gpugate keeps of a Node, and whether they close it to GPU pods."""

from dataclasses import dataclass
from enum import StrEnum
from sys import intern
from typing import NamedTuple, Self

from gpugate import names
from gpugate.capacity.demand import IsGpu
from gpugate.capacity.quantity import amounts
from gpugate.capacity.report import Report, overstated, unconfirmed
from gpugate.objects import Json, Ref, annotations, condition, labels, parse_time

_MODEL_LABELS = (
    "nvidia.com/gpu.product",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
    "k8s.amazonaws.com/accelerator",
    "karpenter.azure.com/sku-gpu-name",
)
# None of these comes from the plugin or the driver, which are what the count is a check on.
_EXPECTED_LABELS = (
    names.EXPECTED_GPUS,
    "karpenter.k8s.aws/instance-gpu-count",
    "eks.amazonaws.com/instance-gpu-count",
    "karpenter.azure.com/sku-gpu-count",
)
REFUSAL_PREFIX = "gpugate: "


class Refusal(StrEnum):
    """Why a GPU pod may not go to a node. The texts are fixed: the scheduler retries a pod when its text changes."""

    NO_REPORT = REFUSAL_PREFIX + "node has no GPU report"
    GARBLED_REPORT = REFUSAL_PREFIX + "node's GPU report is unreadable"
    OTHER_BOOT = REFUSAL_PREFIX + "node's GPU report is from an earlier boot"
    OVERSTATED = REFUSAL_PREFIX + "node advertises more GPUs than its device plugin confirms"
    UNCONFIRMED = REFUSAL_PREFIX + "node's device plugin has confirmed no GPU"
    QUARANTINED = REFUSAL_PREFIX + "node is quarantined for rejecting GPU pods"
    SILENT = REFUSAL_PREFIX + "node's kubelet has stopped renewing its Lease"
    FULL = REFUSAL_PREFIX + "too few confirmed GPUs are free"


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


@dataclass(frozen=True, slots=True)
class NodeFacts:
    name: str
    uid: str
    created: float
    boot_id: str
    ready: bool
    unschedulable: bool
    labels: dict[str, str]
    annotations: dict[str, str]  # Ours only.
    taints: tuple[Taint, ...]
    allocatable: dict[str, int]  # Every resource.
    advertised: dict[str, int]  # The GPU resources among them.
    installed: dict[str, int]  # GPU capacity: healthy and unhealthy devices.
    report: Report | None

    @classmethod
    def of(cls, node: Json, is_gpu: IsGpu) -> Self:
        meta, spec, status = node["metadata"], node.get("spec", {}), node.get("status", {})
        ours = {key: value for key, value in annotations(node).items() if key.startswith("gpugate.io/")}
        allocatable = amounts(status.get("allocatable"))
        created = meta.get("creationTimestamp")
        return cls(
            name=intern(meta["name"]),
            uid=meta["uid"],
            created=parse_time(created) if created else 0.0,
            boot_id=status.get("nodeInfo", {}).get("bootID", ""),
            ready=condition(node, "Ready").get("status") == "True",
            unschedulable=bool(spec.get("unschedulable")),
            labels={intern(key): intern(value) for key, value in labels(node).items()},
            annotations=ours,
            taints=tuple(Taint(t["key"], t.get("value", ""), t["effect"]) for t in spec.get("taints") or ()),
            allocatable=allocatable,
            advertised={name: count for name, count in allocatable.items() if is_gpu(name)},
            installed={name: count for name, count in amounts(status.get("capacity")).items() if is_gpu(name)},
            report=Report.decode(ours[names.REPORT]) if names.REPORT in ours else None,
        )

    @property
    def ref(self) -> Ref:
        return Ref("v1", "Node", "", self.name, self.uid)

    @property
    def exempt(self) -> bool:
        return self.labels.get(names.EXEMPT) == "true"

    @property
    def withheld(self) -> bool:
        return names.WITHHOLD_TAINT in self.annotations

    @property
    def model(self) -> str:
        return next((self.labels[key] for key in _MODEL_LABELS if key in self.labels), "")

    @property
    def expected(self) -> int:
        """The GPUs that the machine should have, or 0 when no label says."""
        return next((int(count) for key in _EXPECTED_LABELS if (count := self.labels.get(key, "")).isdecimal()), 0)

    @property
    def current_report(self) -> Report | None:
        return self.report if self.report and self.report.boot_id == self.boot_id else None

    def has_taint(self, *keys: str) -> bool:
        return any(taint.key in keys for taint in self.taints)

    def gate_refusal(self) -> Refusal | None:
        """The gate's rule, applied to the report."""
        if self.report is None:
            return Refusal.GARBLED_REPORT if names.REPORT in self.annotations else Refusal.NO_REPORT
        if self.report.boot_id != self.boot_id:
            return Refusal.OTHER_BOOT
        if overstated(self.advertised, self.report.healthy):
            return Refusal.OVERSTATED
        return Refusal.UNCONFIRMED if unconfirmed(self.report.healthy) else None
