"""A node joins before its device plugin is up.

A stock scheduler also makes the pod wait here, so the scene shows what each cluster says and what the gate costs.
"""

import asyncio
import time

from gpugate.names import CONDITION
from gpugate.objects import condition
from gpugate.sandbox.demo.stage import PATIENCE, Findings, Scene, Stage, duration
from gpugate.sandbox.waiting import eventually

NODE, WORKLOAD = "gpu-new", "early"
DRIVER_SECONDS = 3


async def play(stage: Stage) -> Findings:
    machine = await stage.add_node(NODE)
    await stage.deploy(WORKLOAD, 1, NODE)
    await asyncio.sleep(DRIVER_SECONDS)
    pods = await eventually(lambda: stage.pods(WORKLOAD), "the Deployment makes its pod", PATIENCE)
    node = await stage.node(NODE)

    await machine.start_plugin()
    registered = time.monotonic()
    await eventually(lambda: stage.pods(WORKLOAD, "Running"), "the pod runs on the new node", PATIENCE)
    waited = time.monotonic() - registered

    said = [f"{kind}={each['status']}" for kind in ("Ready", CONDITION) if (each := condition(node, kind))]
    return {
        "Pods placed too early": str(sum("nodeName" in pod["spec"] for pod in pods)),
        "The node says meanwhile": ", ".join(said),
        "Its reason for no GPUs": condition(node, CONDITION).get("reason", "none given"),
        "Plugin up to pod running": duration(waited),
    }


SCENE = Scene(
    "A new node",
    f"A GPU pod waits on a node whose device plugin starts {DRIVER_SECONDS} s later. "
    "A stock scheduler holds such a pod too; gpugate adds the reason.",
    play,
)
