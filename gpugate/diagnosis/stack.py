"""The DaemonSets that bring a node's GPUs up, and whether one of our taints would keep them off it."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple, Self

from gpugate.capacity.node import NodeFacts, Taint
from gpugate.capacity.selectors import NodeSelector, untolerated
from gpugate.names import TaintKeys
from gpugate.objects import Json, Ref, labels

# Matched against a DaemonSet's name, its `app` labels and the last part of its images' names.
GPU_STACK = (
    "*node-feature-discovery*,nfd-worker*,*-nfd-worker*,*gpu-feature-discovery*,"
    "*nvidia*driver*,*gpu-driver*,*nvidia*installer*,*container-toolkit*,*nvidia*validator*,*operator-validator*,"
    "*mig-manager*,*nvidia*device-plugin*,*gpu-device-plugin*,k8s-device-plugin,*mps-control-daemon*"
)
_OWN_DAEMON = "*gpugate*readiness*"
# The DaemonSet controller adds these to every pod.
_AUTOMATIC = tuple(
    {"key": f"node.kubernetes.io/{name}", "operator": "Exists", "effect": effect}
    for effect, names in (
        ("NoExecute", ("not-ready", "unreachable")),
        ("NoSchedule", ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")),
    )
    for name in names
)
_ON_HOST_NETWORK = {"key": "node.kubernetes.io/network-unavailable", "operator": "Exists", "effect": "NoSchedule"}


class DaemonSet(NamedTuple):
    ref: Ref
    aliases: frozenset[str]
    selector: NodeSelector
    tolerations: tuple[Json, ...]

    @classmethod
    def of(cls, daemon_set: Json) -> Self:
        template = daemon_set["spec"]["template"]
        spec = template["spec"]
        apps = (labels(obj).get(key) for obj in (daemon_set, template) for key in ("app", "app.kubernetes.io/name"))
        images = (each.get("image", "").partition("@")[0].rpartition("/")[2] for each in spec["containers"])
        aliases = {daemon_set["metadata"]["name"], *filter(None, apps), *(name.partition(":")[0] for name in images)}
        tolerations = (
            *(spec.get("tolerations") or ()),
            *_AUTOMATIC,
            *[_ON_HOST_NETWORK] * bool(spec.get("hostNetwork")),
        )
        return cls(Ref.to("apps/v1", "DaemonSet", daemon_set), frozenset(aliases), NodeSelector.of(spec), tolerations)

    def matches(self, patterns: str) -> bool:
        return any(fnmatchcase(alias, pattern.strip()) for pattern in patterns.split(",") for alias in self.aliases)

    @property
    def is_ours(self) -> bool:
        return self.matches(_OWN_DAEMON)

    def lacks_toleration(self, keys: Iterable[str]) -> list[str]:
        return [taint.key for taint in untolerated((Taint(key, "", "NoSchedule") for key in keys), self.tolerations)]

    def belongs_on(self, node: NodeFacts, ours: TaintKeys) -> bool:
        """Whether it would run there if the node had no taint of ours."""
        others = (taint for taint in node.taints if taint.key not in ours.all)
        return self.selector.allows(node) and not untolerated(others, self.tolerations)

    @property
    def helm_value(self) -> str:
        """Where its tolerations are set, for the charts that we know; else nothing."""
        name = self.ref.name
        if self.matches("*node-feature-discovery*,nfd-worker*,*-nfd-worker*"):
            if "gpu-operator" in name:
                return "node-feature-discovery.worker.tolerations"
            return "nfd.worker.tolerations" if "nvdp" in name or "device-plugin" in name else "worker.tolerations"
        if self.matches("nvidia-*-daemonset*,nvidia-operator-validator,nvidia-mig-manager,gpu-feature-discovery"):
            return "daemonsets.tolerations"
        return "tolerations" if self.matches("*-nvidia-device-plugin*") else ""
