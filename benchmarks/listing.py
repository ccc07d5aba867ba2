"""The CLI and the extender's first sync on a large, real API server, beside `kubectl get pods -A -o json`."""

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

from benchmarks import fleet
from benchmarks.rig import memory_mib
from gpugate.kube.api import Api
from gpugate.kube.resources import REPLICA_SETS
from gpugate.objects import Json
from gpugate.sandbox import builders
from gpugate.sandbox.cluster import Sandbox
from gpugate.sandbox.programs import program

PODS_PER_NODE = 10
WAITING_PER_NODE = 0.1
_NODES_PER_WORKLOAD = 20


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
                "extender": await _sync(box),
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


async def _sync(box: Sandbox) -> Json:
    started = time.monotonic()
    extender = await box.run("extender")
    figures = {"seconds": round(time.monotonic() - started, 2), "peak_mib": memory_mib(extender, "VmHWM")}
    await extender.kill()
    return figures


async def _fill(api: Api, nodes: int) -> None:
    await fleet.store(api, map(fleet.node, range(nodes)))
    owners = {}
    for app in {pod["metadata"]["labels"]["app"] for pod in _pods(nodes)}:
        body = builders.deployment(app, 1, 0) | {"kind": "ReplicaSet"}
        uid = (await api.create(REPLICA_SETS.path(namespace="default"), body))["metadata"]["uid"]
        owners[app] = [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": uid, "controller": True}]

    def owned(pod: Json) -> Json:
        pod["metadata"]["ownerReferences"] = owners[pod["metadata"]["labels"]["app"]]
        return pod

    await fleet.store(api, map(owned, _pods(nodes)))


def _pods(nodes: int) -> Iterator[Json]:
    """A nearly full fleet, and waiting pods of 40 shapes, most of which need the search for moves."""
    dice = random.Random(0)
    for i in range(nodes):
        sizes = dice.choice([(8,), (4, 4), (4, 2, 1), (2, 2, 2), (2, 1, 1, 1, 1, 1)])
        for slot, gpus in enumerate((*sizes, *[0] * (PODS_PER_NODE - len(sizes)))):
            yield fleet.pod(f"app-{i // _NODES_PER_WORKLOAD}-{slot}", i, gpus, "1", node=fleet.node_name(i))
    message = f"0/{nodes} nodes are available: {nodes} Insufficient nvidia.com/gpu."
    refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
    for i in range(int(nodes * WAITING_PER_NODE)):
        selector = {fleet.MODEL: fleet.MODELS[i % len(fleet.MODELS)]}
        gpus, cpu = (1, 3, 4, 8, 16)[i % 5], str(1 + i % 40 // 20)
        yield fleet.pod(f"waiting-{i % 40}", i, gpus, cpu, nodeSelector=selector) | {
            "status": {"conditions": [refusal]}
        }
