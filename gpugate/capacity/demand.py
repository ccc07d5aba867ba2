"""What a pod asks of a node, computed as kube-scheduler computes it."""

import fnmatch
import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import NamedTuple

from gpugate import names
from gpugate.capacity.quantity import in_scheduler_units, milli
from gpugate.objects import Json, condition

Amounts = tuple[tuple[str, int], ...]
IsGpu = Callable[[str], bool]


class Demand(NamedTuple):
    """Sorted amounts above zero. `total` has every resource, the GPUs and one of `pods` too."""

    gpus: Amounts
    total: Amounts
    cpu: int
    memory: int


@cache
def gpu_resources(patterns: str = names.GPU_RESOURCES) -> IsGpu:
    """A test for resource names, from comma-separated shell patterns."""
    expression = re.compile("|".join(fnmatch.translate(pattern.strip()) for pattern in patterns.split(",")))
    return lambda resource: expression.match(resource) is not None


def is_finished(pod: Json) -> bool:
    """A terminating pod is not finished: it holds its GPUs until it is gone."""
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def pod_demand(pod: Json, is_gpu: IsGpu) -> Demand:
    """Also takes a pod template, where limits have not yet been copied to requests."""
    spec = pod["spec"]
    steady: dict[str, int] = {}
    peak: dict[str, int] = {}
    for container in spec.get("initContainers") or ():
        if container.get("restartPolicy") == "Always":
            _add(steady, _running_requests(pod, container, "initContainerStatuses"))
        else:  # It runs beside the sidecars that come before it.
            _raise_to(peak, {name: amount + steady.get(name, 0) for name, amount in _requests(container).items()})
    for container in spec.get("containers") or ():
        _add(steady, _running_requests(pod, container, "containerStatuses"))
    _raise_to(steady, peak)
    if pod_level := spec.get("resources"):
        steady = _thousandths(pod_level.get("limits")) | steady | _thousandths(pod_level.get("requests"))
    if overhead := spec.get("overhead"):
        _add(steady, _thousandths(overhead))
    return _shared(tuple(steady.items()), is_gpu)


@lru_cache(maxsize=8192)
def _shared(thousandths: Amounts, is_gpu: IsGpu) -> Demand:
    """Pods of one shape share one Demand, which keeps the index small."""
    total = {name: in_scheduler_units(name, amount) for name, amount in thousandths if amount} | {"pods": 1}
    ordered = tuple(sorted(total.items()))
    gpus = tuple(each for each in ordered if is_gpu(each[0]))
    return Demand(gpus, ordered, total.get("cpu", 0), total.get("memory", 0))


def _requests(container: Json) -> dict[str, int]:
    resources = container.get("resources") or {}
    return _thousandths((resources.get("limits") or {}) | (resources.get("requests") or {}))


def _running_requests(pod: Json, container: Json, statuses: str) -> dict[str, int]:
    """A container that is being resized in place counts as the larger of what it has and what it wants."""
    wanted = _requests(container)
    for status in pod.get("status", {}).get(statuses) or ():
        if status["name"] == container["name"] and "resources" in status:
            held = _thousandths(status["resources"].get("requests"))
            _raise_to(held, _thousandths(status.get("allocatedResources")))
            if condition(pod, "PodResizePending").get("reason") == "Infeasible":
                return wanted | held
            _raise_to(wanted, held)
    return wanted


def _thousandths(quantities: dict[str, str] | None) -> dict[str, int]:
    return {name: milli(quantity) for name, quantity in quantities.items()} if quantities else {}


def _add(total: dict[str, int], more: dict[str, int]) -> None:
    for name, amount in more.items():
        total[name] = total.get(name, 0) + amount


def _raise_to(total: dict[str, int], floor: dict[str, int]) -> None:
    for name, amount in floor.items():
        if amount > total.get(name, 0):
            total[name] = amount
