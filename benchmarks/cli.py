"""The CLI on a large cluster, beside `kubectl get pods -A -o json` on the same API server in the same run."""

import asyncio
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import orjson

from gpugate.kube.api import Api
from gpugate.kube.resources import NODES, PODS, REPLICA_SETS
from gpugate.objects import Json
from gpugate.sandbox import builders
from gpugate.sandbox.cluster import Sandbox
from gpugate.sandbox.programs import program

PODS_PER_NODE = 10
WAITING_PER_NODE = 0.1
_NODES_PER_WORKLOAD = 20
_WRITERS = 16
_MODELS = ("NVIDIA-H100-80GB-HBM3", "NVIDIA-A100-SXM4-80GB", "NVIDIA-A40", "NVIDIA-L4")
_WHEN = "2026-01-01T00:00:00Z"


async def run(nodes: int = 5000) -> Json:
    gpugate, kubectl = Path(sys.executable).with_name("gpugate"), await program("kubectl")
    with tempfile.TemporaryDirectory() as folder:
        out, pod_dump, node_dump = (Path(folder, name) for name in ("out", "pods.json", "nodes.json"))
        help_seconds = statistics.median([(await _measure(out, gpugate, "--help"))["seconds"] for _ in range(9)])
        async with Sandbox.start(scheduler=False, controllers=False) as box:
            await _fill(box.api, nodes)
            cluster = ("--kubeconfig", box.kubeconfig)
            await _measure(node_dump, kubectl, "get", "nodes", "-o", "json", *cluster)
            figures = {
                "kubectl": await _measure(pod_dump, kubectl, "get", "pods", "-A", "-o", "json", *cluster),
                "status": await _measure(out, gpugate, "status", *cluster),
                "status_by_workload": await _measure(out, gpugate, "status", "--by", "workload", *cluster),
                "why": await _measure(out, gpugate, "why", "-A", "-o", "json", *cluster),
            }
        causes = orjson.loads(out.read_bytes())
        figures["why_from_dump"] = await _measure(out, gpugate, "why", "--from", node_dump, "--from", pod_dump)
        return {
            "nodes": nodes,
            "pods": nodes * PODS_PER_NODE + int(nodes * WAITING_PER_NODE),
            "pods_explained": sum(cause["podCount"] for cause in causes),
            "verdicts": sorted({cause["verdict"] for cause in causes}),
            "pod_dump_mib": pod_dump.stat().st_size >> 20,
            "help_seconds": help_seconds,
            **figures,
        }


async def _measure(out: Path, *command: str | Path) -> Json:
    def timed() -> Json:
        started = time.monotonic()
        with out.open("wb") as file, subprocess.Popen(command, stdout=file) as child:
            _, status, usage = os.wait4(child.pid, 0)
        if status:
            raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
        return {
            "seconds": round(time.monotonic() - started, 2),
            "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 2),
            "peak_mib": usage.ru_maxrss >> 10,
        }

    return await asyncio.to_thread(timed)


async def _fill(api: Api, nodes: int) -> None:
    owners: dict[str, Json] = {}

    async def write(work: Iterator[Json]) -> None:
        for obj in work:
            if obj["kind"] == "Node":
                await api.create(NODES.path(), obj)
                continue
            app = obj["metadata"]["labels"]["app"]
            async with making_owner:
                if app not in owners:
                    body = builders.deployment(app, 1, 0) | {"kind": "ReplicaSet"}
                    owners[app] = await api.create(REPLICA_SETS.path(namespace="default"), body)
            ref = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": owners[app]["metadata"]["uid"]}
            obj["metadata"]["ownerReferences"] = [ref | {"controller": True}]
            await api.create(PODS.path(namespace="default"), obj)
            await api.patch(PODS.path_of(obj, "status"), {"status": obj["status"]})  # A create drops the status.

    making_owner, work = asyncio.Lock(), _objects(nodes)
    await asyncio.gather(*(write(work) for _ in range(_WRITERS)))


def _objects(nodes: int) -> Iterator[Json]:
    """A nearly full fleet, and waiting pods of 40 shapes, most of which need the search for moves."""
    dice = random.Random(0)
    for i in range(nodes):
        name, sizes = f"gpu-{i}", dice.choice([(8,), (4, 4), (4, 2, 1), (2, 2, 2), (2, 1, 1, 1, 1, 1)])
        labels = {f"feature.node.kubernetes.io/cpu-cpuid.F{k}": "true" for k in range(40)}
        node = builders.node(name, model=_MODELS[i % len(_MODELS)], labels=labels)
        node["status"]["images"] = [{"names": [f"example.com/app-{k}@sha256:{k:064x}"]} for k in range(20)]
        yield node
        for slot, gpus in enumerate((*sizes, *[0] * (PODS_PER_NODE - len(sizes)))):
            yield _pod(f"app-{i // _NODES_PER_WORKLOAD}-{slot}", f"{i}", gpus, "1", node=name)
    for i in range(int(nodes * WAITING_PER_NODE)):
        selector = {"nvidia.com/gpu.product": _MODELS[i % len(_MODELS)]}
        gpus, cpu = (1, 3, 4, 8, 16)[i % 5], str(1 + i % 40 // 20)
        yield _pod(f"waiting-{i % 40}", f"{i}", gpus, cpu, nodeSelector=selector)


def _pod(app: str, suffix: str, gpus: int, cpu: str, node: str | None = None, **spec: Json) -> Json:
    """With the bulk of a real one: environment, probes, volumes, tolerations and a kubelet's status."""
    labels = {"app": app, "app.kubernetes.io/name": app, "app.kubernetes.io/managed-by": "Helm", "team": "serving"}
    pod = builders.pod(f"{app}-{suffix}", gpus, node=node, cpu=cpu, memory="4Gi", labels=labels)
    probe = {"httpGet": {"path": "/health", "port": 8000}}
    pod["spec"]["containers"][0] |= {
        "args": ["serve", f"--model=/models/{app}", "--port=8000"],
        "env": [{"name": f"SETTING_{k}", "value": f"value-of-setting-{k}"} for k in range(10)],
        "ports": [{"containerPort": 8000}],
        "volumeMounts": [{"name": name, "mountPath": f"/{name}"} for name in ("cache", "config")],
        "readinessProbe": probe,
        "livenessProbe": probe,
    }
    volumes = [{"name": "cache", "emptyDir": {}}, {"name": "config", "configMap": {"name": app}}]
    pod["spec"] |= {"volumes": volumes, "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}], **spec}
    if node is None:
        message = "0/5000 nodes are available: 5000 Insufficient nvidia.com/gpu."
        refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
        return pod | {"status": {"conditions": [refusal]}}
    kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    container = {
        "name": "main",
        "ready": True,
        "image": "model:1",
        "imageID": f"example.com/model@sha256:{1:064x}",
        "containerID": f"containerd://{int(suffix):064x}",
        "state": {"running": {"startedAt": _WHEN}},
        "resources": pod["spec"]["containers"][0]["resources"],
    }
    conditions = [{"type": kind, "status": "True", "lastTransitionTime": _WHEN} for kind in kinds]
    status = {"phase": "Running", "startTime": _WHEN, "conditions": conditions, "containerStatuses": [container]}
    return pod | {"status": status}


if __name__ == "__main__":
    print(orjson.dumps(asyncio.run(run()), option=orjson.OPT_INDENT_2).decode())
