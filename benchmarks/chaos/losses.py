"""Counts the pods that a side's kubelets reject, as they fail: each goes when its Deployment does."""

from benchmarks.chaos.side import Side
from controller.blame import Rejection
from gpugate import names
from gpugate.capacity.demand import gpu_resources
from gpugate.kube.listwatch import ListWatch
from gpugate.kube.resources import PODS
from gpugate.table import Table


class Losses:
    def __init__(self, side: Side) -> None:
        is_gpu = gpu_resources(names.GPU_RESOURCES)
        rejections: Table[Rejection] = Table(lambda pod: Rejection.of(pod, is_gpu), self._changed)
        self.watch = ListWatch(side.box.api, PODS, rejections, fields="status.phase=Failed")
        self._seen: set[str] = set()
        self._fresh: list[Rejection] = []

    def take(self) -> list[Rejection]:
        """Those since the last call."""
        taken, self._fresh = self._fresh, []
        return taken

    def _changed(self, _old: Rejection | None, new: Rejection | None) -> None:
        if new and new.ref.uid not in self._seen:
            self._seen.add(new.ref.uid)
            self._fresh.append(new)
