"""The shapes of the GPU pods in the cluster and of those that left it lately: our guess at what will be asked next."""

from collections import Counter, defaultdict, deque
from functools import lru_cache
from typing import NamedTuple

from gpugate.capacity.demand import Demand, IsGpu, is_finished, pod_demand
from gpugate.capacity.selectors import NodeSelector
from gpugate.objects import Json
from gpugate.table import Table

# CPU is counted in quarter cores and memory in GiB, which is as fine as packing needs.
CPU_STEP, MEMORY_STEP = 250, 1 << 30
_DEPARTED = 2000
_MOST_SELECTORS = 16
_MOST_SHAPES = 48
_COMMON = 3  # A shape that was seen fewer times is no pattern, and counts only towards the models that it wants.


class Shape(NamedTuple):
    gpus: int
    cpu: int
    memory: int
    selector: NodeSelector


_Sighting = tuple[str, Shape]


class Mix:
    """Feed `pods` every pod. Those that wait count too: they are the demand that the fleet is failing to meet."""

    def __init__(self, is_gpu: IsGpu) -> None:
        self.pods: Table[_Sighting] = Table(self._sighting, self._changed)
        self.changes = 0
        self._is_gpu = is_gpu
        self._shapes: defaultdict[str, Counter[Shape]] = defaultdict(Counter)  # In GPUs, for each resource.
        self._outlines: defaultdict[str, Counter[Shape]] = defaultdict(Counter)  # The same, without CPU and memory.
        self._departed: deque[_Sighting] = deque()

    def shares(self, resource: str) -> dict[Shape, float]:
        """A few shapes that stand for all, each with its share of the GPUs asked for."""
        outlines = self._outlines[resource]
        by_selector: Counter[NodeSelector] = Counter()
        for shape, gpus in outlines.items():
            by_selector[shape.selector] += gpus
        selectors = dict(by_selector.most_common(_MOST_SELECTORS))
        demand = Counter({shape: gpus for shape, gpus in outlines.items() if shape.selector in selectors})
        for shape, gpus in self._shapes[resource].most_common(_MOST_SHAPES):
            if shape.selector in selectors and gpus >= _COMMON * shape.gpus:
                demand[_outline(shape)] -= gpus
                demand[shape] += gpus
        total, shares = by_selector.total(), defaultdict[Shape, float](float)
        for shape, gpus in (+demand).items():
            shares[shape if gpus >= _COMMON * shape.gpus else shape._replace(gpus=1)] += gpus / total
        return shares

    def _sighting(self, pod: Json) -> _Sighting | None:
        for container in pod["spec"]["containers"]:  # A quick look first, since most pods have no GPU.
            if any(map(self._is_gpu, container.get("resources", {}).get("limits", ()))) and not is_finished(pod):
                demand = pod_demand(pod, self._is_gpu)
                return _shared_sighting(demand, NodeSelector.of(pod["spec"])) if demand.gpus else None
        return None

    def _changed(self, old: _Sighting | None, new: _Sighting | None) -> None:
        if new:
            self._count(new, 1)
        if old:
            self._departed.append(old)
            if len(self._departed) > _DEPARTED:
                self._count(self._departed.popleft(), -1)
        self.changes += 1

    def _count(self, sighting: _Sighting, sign: int) -> None:
        resource, shape = sighting
        for counts, key in ((self._shapes[resource], shape), (self._outlines[resource], _outline(shape))):
            counts[key] += sign * shape.gpus
            if not counts[key]:
                del counts[key]


@lru_cache(maxsize=4096)
def _shared_sighting(demand: Demand, selector: NodeSelector) -> _Sighting:
    resource, gpus = demand.gpus[0]
    if selector.keys & {"kubernetes.io/hostname", "metadata.name"}:  # A pinned pod says nothing about the next one.
        selector = NodeSelector()
    return resource, Shape(gpus, _rounded(demand.cpu // CPU_STEP), _rounded(demand.memory // MEMORY_STEP), selector)


def _rounded(amount: int) -> int:
    """Down to four binary digits, so that requests that are nearly the same are one shape."""
    spare = max(0, amount.bit_length() - 4)
    return amount >> spare << spare


def _outline(shape: Shape) -> Shape:
    return Shape(shape.gpus, 0, 0, shape.selector)
