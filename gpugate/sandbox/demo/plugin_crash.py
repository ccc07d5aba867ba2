"""A device plugin dies, and a Deployment arrives while the Node still advertises its GPUs."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator

from gpugate.errors import GpugateError
from gpugate.kube.resources import NODES
from gpugate.names import GPU
from gpugate.objects import Json
from gpugate.sandbox.demo.stage import PATIENCE, Findings, Scene, Stage, duration, takes_gpu_pods
from gpugate.sandbox.kubelet import STATUS_SECONDS
from gpugate.sandbox.waiting import eventually

NODE, WORKLOAD, REPLICAS = "gpu-crash", "model", 4
ARRIVAL_SECONDS = 0.5


async def play(stage: Stage) -> Findings:
    async def advertised() -> bool:
        return int((await stage.node(NODE))["status"]["allocatable"].get(GPU, 0)) > 0

    async def zeroed() -> bool:
        return not await advertised()

    async def recovered() -> bool:
        return len(await stage.pods(WORKLOAD, "Running")) == REPLICAS

    async def arrive() -> None:
        await asyncio.sleep(ARRIVAL_SECONDS)
        await stage.deploy(WORKLOAD, REPLICAS, NODE)

    plugin = await (await stage.add_node(NODE)).start_plugin()
    await eventually(advertised, "the node advertises its GPUs", PATIENCE)
    # The kubelet has just written its status. Halfway to the next write is the average case, not the worst.
    await asyncio.sleep(STATUS_SECONDS / 2)

    only = f"metadata.name={NODE}"
    async with stage.box.api.watch(NODES.path(), PATIENCE, fieldSelector=only, resourceVersion="0") as changes:
        await _when(changes, taking=True)
        crashed = time.monotonic()
        closed, _, _ = await asyncio.gather(_when(changes, taking=False), plugin.kill(), arrive())
    await eventually(zeroed, "the kubelet stops advertising the GPUs", PATIENCE)

    await plugin.start()
    restarted = time.monotonic()
    await eventually(recovered, f"all {REPLICAS} replicas run", PATIENCE)
    recovery = time.monotonic() - restarted

    lost = Counter(pod["status"].get("reason", "Failed") for pod in await stage.pods(WORKLOAD, "Failed"))
    return {
        "Crash to node closed": duration(closed - crashed),
        "Pods lost": str(lost.total()),
        "They failed with": ", ".join(lost) or "-",
        "Plugin back to all running": duration(recovery),
    }


async def _when(changes: AsyncIterator[Json], taking: bool) -> float:
    """The moment at which a watcher, such as the scheduler, sees the node open or closed."""
    async for change in changes:
        if change["type"] != "ERROR" and takes_gpu_pods(change["object"]) == taking:
            return time.monotonic()
    raise GpugateError(f"the watch on {NODE} ended early")


SCENE = Scene(
    "A plugin crash",
    f"The plugin is killed halfway between two of the kubelet's {STATUS_SECONDS} s status writes, "
    f"and a Deployment of {REPLICAS} replicas arrives {ARRIVAL_SECONDS} s later.",
    play,
)
