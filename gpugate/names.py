"""The names that gpugate puts on Kubernetes objects or reads from them. They are public: never rename one."""

from dataclasses import dataclass

REPORT = "gpugate.io/report"
WITHHOLD_TAINT = "gpugate.io/withhold-taint"
QUARANTINE = "gpugate.io/quarantine"
RELEASED = "gpugate.io/released"
CONDITION = "GPUReady"

ENABLED = "gpugate.io/enabled"
EXEMPT = "gpugate.io/exempt"
EXPECTED_GPUS = "gpugate.io/expected-gpus"

POLICY = "gpugate.io/policy"
WAKE = "gpugate.io/woken"
ROUTE = "gpugate.io/route"
UNBLOCK_ROLLOUT = "gpugate.io/unblock-rollout"
ORIGINAL_VALUES = "gpugate.io/original-values"
SCHEDULER = "gpugate"

GPU = "nvidia.com/gpu"
GPU_RESOURCES = "nvidia.com/*"


@dataclass(frozen=True)
class TaintKeys:
    """The prefixes are the ones that Cluster Autoscaler leaves out of its node templates."""

    startup: str = "startup-taint.cluster-autoscaler.kubernetes.io/gpugate"
    status: str = "status-taint.cluster-autoscaler.kubernetes.io/gpugate"
    quarantine: str = "status-taint.cluster-autoscaler.kubernetes.io/gpugate-quarantine"

    @property
    def gate(self) -> tuple[str, str]:
        """The daemon's keys."""
        return self.startup, self.status

    @property
    def all(self) -> tuple[str, str, str]:
        return self.startup, self.status, self.quarantine
