"""Through the real kube-scheduler with the shipped configuration: pods a second, and how well they are packed."""

import asyncio
import random
import statistics
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from benchmarks import fleet, rig
from gpugate.capacity.index import CapacityIndex
from gpugate.kube.listwatch import ListWatch
from gpugate.kube.resources import PODS
from gpugate.names import GPU
from gpugate.objects import Json, condition
from gpugate.sandbox import builders
from gpugate.sandbox.cluster import Sandbox
from gpugate.sandbox.waiting import eventually
from gpugate.table import Table

NODES = 5000
PODS_A_ROUND = 1000
ROUNDS = 3
SIDES = {"stock": False, "gpugate": True}


class Outcomes:
    """What the scheduler has made of the pods."""

    def __init__(self) -> None:
        self.index = CapacityIndex()
        self.bound_at: list[float] = []
        self.refused: Table[str] = Table(_refused_name)
        self.index.listeners.append(lambda _state: self.bound_at.append(time.monotonic()))

    @classmethod
    @asynccontextmanager
    async def watch(cls, box: Sandbox) -> AsyncIterator["Outcomes"]:
        outcomes = cls()
        watch = ListWatch(box.api, PODS, outcomes.index.pods, outcomes.refused, namespace="default")
        task = asyncio.create_task(watch.run())
        try:
            await watch.synced.wait()
            yield outcomes
        finally:
            task.cancel()

    async def decided(self, count: int) -> None:
        await eventually(lambda: len(self.index.pods.rows) + len(self.refused.rows) >= count, "the scheduler", 600)


def _refused_name(pod: Json) -> str | None:
    return pod["metadata"]["name"] if condition(pod, "PodScheduled").get("reason") == "Unschedulable" else None


async def throughput() -> Json:
    """Each round's pods are all waiting when the scheduler starts. The three set-ups take turns."""
    async with Sandbox.start(scheduler=False, controllers=False) as box, Outcomes.watch(box) as outcomes:
        await fleet.store(box.api, map(fleet.node, range(NODES)))
        floor, dice, made = await rig.floor(box.workspace), random.Random(0), 0
        rates: dict[str, list[float]] = {"none": [], "floor": [], "gpugate": []}
        for name in [*rates] * ROUNDS:
            await fleet.store(box.api, (fleet.gpu_pod(dice, made + serial, 1) for serial in range(PODS_A_ROUND)))
            made += PODS_A_ROUND
            extender = await box.run("extender") if name == "gpugate" else None
            outcomes.bound_at.clear()
            port = extender.port if extender else floor if name == "floor" else None
            scheduler = await box.start_scheduler(extender_port=port)
            await outcomes.decided(made)
            times = outcomes.bound_at[PODS_A_ROUND // 10 :]  # The first ones share the cores with its start-up.
            rates[name].append((len(times) - 1) / (times[-1] - times[0]))
            for process in filter(None, (scheduler, extender)):
                await process.kill()
        return {name: round(statistics.median(each)) for name, each in rates.items()}


async def packed(nodes: Iterable[Json], pods: list[Json], step: int, gated: bool) -> dict[str, int]:
    """The GPUs in use on each node. Pods come `step` at a time, and one that fits nowhere is deleted."""
    async with Sandbox.start(scheduler=False, controllers=False) as box, Outcomes.watch(box) as outcomes:
        await fleet.store(box.api, nodes)
        await box.start_scheduler(extender_port=(await box.run("extender")).port if gated else None)
        for start in range(0, len(pods), step):
            batch = pods[start : start + step]
            expected = len(outcomes.index.pods.rows) + len(batch)
            await fleet.store(box.api, batch)
            await outcomes.decided(expected)
            for name in list(outcomes.refused.rows.values()):
                await box.api.delete(PODS.path(name, "default"))
            await eventually(lambda: not outcomes.refused.rows, "the refused pods to go")
        return {name: state.used[GPU] for name, state in outcomes.index.states.items()}


async def run() -> Json:
    burst = [builders.pod(f"p{serial}", cpu="4", memory="32Gi") for serial in range(80)]
    used = {side: await packed(map(fleet.node, range(40)), burst, len(burst), gated) for side, gated in SIDES.items()}
    return {"pods_a_second": await throughput(), "burst_nodes": {side: len(nodes) for side, nodes in used.items()}}
