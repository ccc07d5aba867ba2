"""How to run a real kubelet with no privileges, no cgroups and no containers, several to a host."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from gpugate.objects import Json
from gpugate.sandbox import host
from gpugate.sandbox.process import Command, flags
from gpugate.sandbox.programs import program

STATUS_SECONDS = 10  # Kubernetes' default.

# The device plugin folder is fixed under /var/lib/kubelet, so each kubelet gets its own view of the file system.
_ENTER = """
set -e
for folder in /var/lib /var/log /usr/libexec; do
    if [ -d $folder ]; then mount -t tmpfs tmpfs $folder; fi
done
mkdir /var/lib/kubelet
mount --bind kubelet /var/lib/kubelet
mount --bind boot-id /proc/sys/kernel/random/boot_id
exec "$0" "$@"
"""


def configuration(runtime_socket: Path, taints: Sequence[Json], status_seconds: float) -> Json:
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{runtime_socket}",
        "registerWithTaints": list(taints),
        "nodeStatusUpdateFrequency": f"{status_seconds}s",
        # Left out, it would follow the line above, and an unchanged status would be written at every tick.
        "nodeStatusReportFrequency": "5m",
        "featureGates": {"KubeletInUserNamespace": True},
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "failSwapOn": False,
        "makeIPTablesUtilChains": False,
        "localStorageCapacityIsolation": False,
        "evictionHard": {"memory.available": "1Mi"},
        "imageGCHighThresholdPercent": 100,
        "resolvConf": "",
        # It listens on no port, so there is nobody to authenticate.
        "enableServer": False,
        "healthzPort": 0,
        "readOnlyPort": 0,
        "authentication": {"webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
    }


async def command(folder: Path, name: str, labels: Mapping[str, str]) -> Command:
    options = flags(
        config=folder / "kubelet.json",
        kubeconfig=folder / "kubeconfig",
        hostname_override=name,
        node_labels=",".join(f"{key}={value}" for key, value in labels.items()),
    )
    return [*host.isolated(), "sh", "-c", _ENTER, await program("kubelet"), *options]
