"""Nodes, pods and Deployments as plain dicts, so that the demo, the tests and the benchmarks describe them alike."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import orjson

from gpugate.names import GPU, REPORT
from gpugate.objects import Json

Strings = Mapping[str, str]


def node(
    name: str,
    gpus: int = 8,
    *,
    resource: str = GPU,
    healthy: int | Literal["as advertised"] | None = "as advertised",
    capacity: int | None = None,
    model: str | None = None,
    cpu: str = "64",
    memory: str = "512Gi",
    labels: Strings | None = None,
    annotations: Strings | None = None,
    taints: Sequence[Json] = (),
    boot_id: str = "boot-1",
) -> Json:
    """A Ready node with no kubelet that advertises `gpus`. Its report confirms `healthy`; None leaves it out."""
    own_labels = {"kubernetes.io/hostname": name} | ({"nvidia.com/gpu.product": model} if model else {})
    report = {"bootID": boot_id, "healthy": {resource: gpus if healthy == "as advertised" else healthy}}
    own_annotations = {} if healthy is None else {REPORT: orjson.dumps(report).decode()}
    rest = {"cpu": cpu, "memory": memory, "pods": "110"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {**own_labels, **(labels or {})},
            "annotations": {**own_annotations, **(annotations or {})},
        },
        "spec": {"taints": list(taints)} if taints else {},
        "status": {
            "capacity": rest | {resource: str(gpus if capacity is None else capacity)},
            "allocatable": rest | {resource: str(gpus)},
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
            "nodeInfo": {"bootID": boot_id},
        },
    }


def pod(
    name: str,
    gpus: int = 1,
    *,
    resource: str = GPU,
    namespace: str = "default",
    node: str | None = None,
    cpu: str | None = None,
    memory: str | None = None,
    image: str = "model:1",
    labels: Strings | None = None,
    annotations: Strings | None = None,
    **spec: Any,
) -> Json:
    """A pod of one container. Any other keyword is a field of its spec."""
    limits = {resource: str(gpus)} if gpus else {}
    requests = limits | {key: amount for key, amount in (("cpu", cpu), ("memory", memory)) if amount}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "labels": dict(labels or {}),
            "annotations": dict(annotations or {}),
        },
        "spec": {
            "containers": [{"name": "main", "image": image, "resources": {"requests": requests, "limits": limits}}],
            "terminationGracePeriodSeconds": 0,
            **({"nodeName": node} if node else {}),
            **spec,
        },
    }


def deployment(
    name: str, replicas: int = 1, gpus: int = 1, *, strategy: Json | None = None, **pod_options: Any
) -> Json:
    """Its pods are labelled `app=<name>`; the other keywords are those of `pod`."""
    template = pod(name, gpus, **pod_options)
    meta, selector = template["metadata"], {"app": name}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": meta["namespace"]},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": selector},
            "template": {
                "metadata": {"labels": meta["labels"] | selector, "annotations": meta["annotations"]},
                "spec": template["spec"],
            },
            **({"strategy": strategy} if strategy else {}),
        },
    }


def daemon_set(name: str, **pod_options: Any) -> Json:
    """Its pods ask for no GPU."""
    made = deployment(name, gpus=0, **pod_options)
    del made["spec"]["replicas"]
    return made | {"kind": "DaemonSet"}
