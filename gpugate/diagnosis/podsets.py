"""The pods that a manifest would make. A new kind is one function and one line of `_KINDS`."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from gpugate import names
from gpugate.capacity.quantity import amounts, milli
from gpugate.diagnosis.cluster import api_group
from gpugate.errors import GpugateError
from gpugate.objects import Json, annotations

_QUEUE_PROXY = {"name": "queue-proxy", "resources": {"requests": {"cpu": "25m"}}}  # Knative's default.


class PodSet(NamedTuple):
    template: Json
    replicas: int
    in_turn: bool = False  # Its pods end, so they need not all fit at once.


def pod_sets(obj: Json) -> list[PodSet] | None:
    """None for a kind that is not known to make pods."""
    read = _KINDS.get((api_group(obj["apiVersion"]), obj["kind"]))
    return [_checked(each) for each in read(obj)] if read else None


def without_nulls(value: Any) -> Any:
    """Kubernetes reads `key: null` as no key at all, and templates print many."""
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return [without_nulls(each) for each in value if each is not None] if isinstance(value, list) else value


def _checked(pods: PodSet) -> PodSet:
    spec = pods.template["spec"]
    if not spec["containers"] or not isinstance(spec["containers"], list):
        raise GpugateError("its containers must be a list of at least one")
    for container in spec["containers"]:
        for resource, quantity in container.get("resources", {}).get("limits", {}).items():
            if "/" in resource and milli(quantity) % 1000:
                raise GpugateError(f"{resource} is {quantity}, and must be a whole number")
    for key, value in spec.get("nodeSelector", {}).items():
        if not isinstance(value, str):
            raise GpugateError(f"the value of {key} in its nodeSelector must be quoted")
    return pods


def _count(parent: Json, key: str, default: int = 1) -> int:
    value = parent.get(key, default)
    if isinstance(value, bool) or not re.fullmatch(r"[0-9]{1,10}(\.0)?", str(value)):
        raise GpugateError(f"{key} is {str(value)[:40]!r}, not a count")
    return int(float(value))


def _pod(obj: Json) -> Iterator[PodSet]:
    yield PodSet({"metadata": obj.get("metadata", {}), "spec": obj["spec"]}, 1)


def _replicated(obj: Json) -> Iterator[PodSet]:
    yield PodSet(obj["spec"]["template"], _count(obj["spec"], "replicas"))


def _job(obj: Json) -> Iterator[PodSet]:
    spec = obj["spec"]
    parallelism = _count(spec, "parallelism")
    yield PodSet(spec["template"], min(parallelism, _count(spec, "completions", parallelism)), in_turn=True)


def _leader_worker_set(obj: Json) -> Iterator[PodSet]:
    groups, group = _count(obj["spec"], "replicas"), obj["spec"]["leaderWorkerTemplate"]
    yield PodSet(group.get("leaderTemplate") or group["workerTemplate"], groups)
    if (size := _count(group, "size")) > 1:
        yield PodSet(group["workerTemplate"], groups * (size - 1))


def _knative_service(obj: Json) -> Iterator[PodSet]:
    template = obj["spec"]["template"]
    scale = {key.removeprefix("autoscaling.knative.dev/"): value for key, value in annotations(template).items()}
    least = _count(scale, "min-scale", _count(scale, "minScale", 0))
    initial = _count(scale, "initial-scale", _count(scale, "initialScale"))
    spec = template["spec"] | {"containers": [*template["spec"]["containers"], _QUEUE_PROXY]}
    yield PodSet(template | {"spec": spec}, max(least, initial))


def _inference_service(obj: Json) -> Iterator[PodSet]:
    spec = obj["spec"]
    for part in (spec["predictor"], *(spec[key] for key in ("transformer", "explainer") if key in spec)):
        # The model server is a container written inline, under `model` or under its framework's name.
        inline = [each for key, each in part.items() if key != "workerSpec" and _has_resources(each)]
        main = part | {"containers": [*inline, *part.get("containers", ())] or [{}]}
        if "workerSpec" in part:
            yield from _multi_node(main, part["workerSpec"])
        else:
            yield PodSet(_template(main), max(1, _count(part, "minReplicas")))


def _has_resources(value: object) -> bool:
    return isinstance(value, dict) and isinstance(value.get("resources"), dict)


def _template(part: Json) -> Json:
    return {"metadata": {"labels": part.get("labels", {})}, "spec": part}


def _multi_node(head: Json, worker: Json) -> Iterator[PodSet]:
    """KServe spreads pipeline x tensor GPUs over a head pod and as many workers as it takes."""
    total = _count(worker, "pipelineParallelSize") * _count(worker, "tensorParallelSize")
    worker = worker | {"containers": worker.get("containers") or [{}]}
    each = _whole_gpus(worker) or 1
    on_head = min(total, _whole_gpus(head)) or (total - 1) % each + 1
    yield PodSet(_with_gpus(head, on_head), 1)
    if total > on_head:
        yield PodSet(_with_gpus(worker, each), -((on_head - total) // each))


def _whole_gpus(part: Json) -> int:
    resources = part["containers"][0].get("resources", {})
    return amounts(resources.get("limits", {}) | resources.get("requests", {})).get(names.GPU, 0)


def _with_gpus(part: Json, count: int) -> Json:
    first, *rest = part["containers"]
    resources = first.get("resources", {})
    sized = resources | {"requests": resources.get("requests", {}) | {names.GPU: count}}
    return _template(part | {"containers": [first | {"resources": sized}, *rest]})


def _app_wrapper(obj: Json) -> Iterator[PodSet]:
    spec = obj["spec"]
    for component in spec.get("components", ()):
        if declared := component.get("podSets"):
            yield from (PodSet(_at(component, each["path"]), _count(each, "replicas")) for each in declared)
        else:
            yield from _wrapped(component["template"])
    items = spec.get("resources", {})
    for item in (*items.get("GenericItems", ()), *items.get("Items", ())):
        inside = list(_wrapped(item.get("generictemplate") or item.get("template") or {}))
        stated = item.get("custompodresources", ())
        # MCAD queues by the stated sizes. Where they pair up with the templates, those add the scheduling rules.
        for position, size in enumerate(stated):
            rules = inside[position].template["spec"] if len(inside) == len(stated) else {}
            container = {"resources": {key: size[key] for key in ("requests", "limits") if key in size}}
            yield PodSet({"spec": rules | {"containers": [container], "initContainers": []}}, _count(size, "replicas"))
        if not stated:
            yield from inside


def _at(value: Any, path: str) -> Any:
    for step in re.findall(r"[^.\[\]]+", path):
        value = dict(enumerate(value))[int(step)] if isinstance(value, list) else value[step]
    return value


def _wrapped(obj: Json) -> Iterator[PodSet]:
    """An AppWrapper starts all of its pods together, whatever their kind."""
    known = pod_sets(obj) if "kind" in obj and "apiVersion" in obj else None
    return (each._replace(in_turn=False) for each in (_templates_in(obj, 1) if known is None else known))


def _templates_in(value: Any, replicas: int) -> Iterator[PodSet]:
    """PyTorchJobs, RayClusters, JobSets and their like all keep a count beside each pod template."""
    if isinstance(value, list):
        for each in value:
            yield from _templates_in(each, replicas)
    elif isinstance(value, dict):
        if isinstance(value.get("spec"), dict) and "containers" in value["spec"]:
            yield PodSet(value, replicas)
        else:
            times = _count(value, "replicas") * _count(value, "parallelism") if "template" in value else 1
            yield from _templates_in(list(value.values()), replicas * times)


_KINDS: dict[tuple[str, str], Callable[[Json], Iterator[PodSet]]] = {
    ("", "Pod"): _pod,
    ("apps", "Deployment"): _replicated,
    ("apps", "ReplicaSet"): _replicated,
    ("apps", "StatefulSet"): _replicated,
    ("batch", "Job"): _job,
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): _leader_worker_set,
    ("serving.knative.dev", "Service"): _knative_service,
    ("serving.kserve.io", "InferenceService"): _inference_service,
    ("workload.codeflare.dev", "AppWrapper"): _app_wrapper,
    ("mcad.ibm.com", "AppWrapper"): _app_wrapper,
}
