"""What a pod's spec says about where it may run, besides its size, and which of that gpugate does not model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import orjson

from gpugate import names
from gpugate.capacity.selectors import NodeSelector, Requirement, label_selector
from gpugate.objects import Json

DEFAULT_SCHEDULER = "default-scheduler"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
# The volume sources that the scheduler's volume plugins look at.
_SCHEDULED_VOLUMES = frozenset(
    ("persistentVolumeClaim", "ephemeral", "awsElasticBlockStore", "azureDisk", "azureFile", "cinder")
) | frozenset(("gcePersistentDisk", "iscsi", "portworxVolume", "rbd", "vsphereVolume"))


@dataclass(frozen=True, slots=True, eq=False)
class Constraints:
    """Pods with the same rules share one of these, so it is compared and hashed by identity."""

    selector: NodeSelector
    tolerations: tuple[Json, ...]
    scheduler: str
    gates: tuple[str, ...]
    unmodelled: tuple[str, ...]


class Aversion(NamedTuple):
    """A required anti-affinity term of a placed pod. It binds newcomers too, whatever their own spec says."""

    selector: tuple[Requirement, ...]
    namespaces: tuple[str, ...] | None  # None when a namespace selector may take in any.

    def covers(self, namespace: str, labels: Mapping[str, str]) -> bool:
        return (self.namespaces is None or namespace in self.namespaces) and selects(self.selector, labels)


def selects(selector: tuple[Requirement, ...], labels: Mapping[str, str]) -> bool:
    return all(each.holds(labels) for each in selector)


def constraints_of(spec: Json) -> Constraints:
    rules = {key: spec.get(key) for key in ("nodeSelector", "affinity", "tolerations", "schedulingGates")}
    scheduler = spec.get("schedulerName") or DEFAULT_SCHEDULER
    return _shared(orjson.dumps(rules), scheduler, tuple(_unmodelled(spec, scheduler)))


def aversions_of(spec: Json, namespace: str) -> tuple[Aversion, ...]:
    terms = _required(spec, "podAntiAffinity")
    return _shared_aversions(orjson.dumps(terms), namespace) if terms else ()


@lru_cache(maxsize=8192)
def _shared(encoded: bytes, scheduler: str, unmodelled: tuple[str, ...]) -> Constraints:
    rules = orjson.loads(encoded)
    gates = tuple(gate["name"] for gate in rules["schedulingGates"] or ())
    tolerations = tuple({**each} for each in rules["tolerations"] or ())  # A malformed one fails here, with its pod.
    return Constraints(NodeSelector.of(rules), tolerations, scheduler, gates, unmodelled)


@lru_cache(maxsize=8192)
def _shared_aversions(encoded: bytes, namespace: str) -> tuple[Aversion, ...]:
    return tuple(
        Aversion(
            label_selector(term["labelSelector"]),
            None if term.get("namespaceSelector") is not None else tuple(term.get("namespaces") or (namespace,)),
        )
        for term in orjson.loads(encoded)
        if term.get("labelSelector") is not None
    )


def _required(spec: Json, kind: str) -> list[Json]:
    return ((spec.get("affinity") or {}).get(kind) or {}).get(_REQUIRED) or []


def _unmodelled(spec: Json, scheduler: str) -> Iterator[str]:
    if _required(spec, "podAffinity"):
        yield "pod affinity"
    if _required(spec, "podAntiAffinity"):
        yield "pod anti-affinity"
    if any(each.get("whenUnsatisfiable") != "ScheduleAnyway" for each in spec.get("topologySpreadConstraints") or ()):
        yield "topology spread"
    if any(not _SCHEDULED_VOLUMES.isdisjoint(volume) for volume in spec.get("volumes") or ()):
        yield "persistent volumes"
    containers = (*(spec.get("containers") or ()), *(spec.get("initContainers") or ()))
    # On the host's network every port is a host port; the API server fills that in on pods, not on templates.
    if any(spec.get("hostNetwork") or port.get("hostPort") for each in containers for port in each.get("ports") or ()):
        yield "host ports"
    if spec.get("resourceClaims"):
        yield "resource claims"
    if spec.get("workloadRef") or spec.get("schedulingGroup"):
        yield "gang scheduling"
    if scheduler not in (DEFAULT_SCHEDULER, names.SCHEDULER):
        yield f"the scheduler {scheduler}"
