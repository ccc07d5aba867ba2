"""The daemon on a real kubelet: from a fault to the taint being seen on a watch, and what it costs when idle."""

import asyncio
import random
import re
import statistics
import time
from collections.abc import Awaitable, Callable

from benchmarks.rig import cpu_seconds, in_ms, memory_mib
from gpugate.kube.listwatch import ListWatch
from gpugate.kube.resources import NODES
from gpugate.names import GPU
from gpugate.objects import Json
from gpugate.sandbox.cluster import Sandbox
from gpugate.sandbox.service import Service
from gpugate.sandbox.waiting import eventually
from gpugate.table import Table

TRIALS = 50
_SLOW_TRIALS = 5  # For what takes seconds each time.
_IDLE_SECONDS = 60

Step = Callable[[], Awaitable[object]]
Test = Callable[[Json], object]


class Observer:
    """Sees the Node as a scheduler does."""

    def __init__(self) -> None:
        self.node: Json = {}
        self.table: Table[Json] = Table(lambda node: node, self._changed)
        self._awaited: tuple[Test, asyncio.Future[float]] | None = None

    async def time(self, fault: Step, test: Test) -> float:
        seen = asyncio.get_running_loop().create_future()
        self._awaited, started = (test, seen), time.perf_counter()
        at, _ = await asyncio.wait_for(asyncio.gather(seen, fault()), 60)
        return float(at - started)

    async def serving(self) -> None:
        await eventually(
            lambda: self.node and not _tainted(self.node) and not _short(self.node), "the node to open", 60
        )

    def _changed(self, _old: Json | None, new: Json | None) -> None:
        self.node = new or {}
        if new and self._awaited and self._awaited[0](new):
            self._awaited[1].set_result(time.perf_counter())
            self._awaited = None


def _tainted(node: Json) -> bool:
    return bool(node["spec"].get("taints"))


def _short(node: Json) -> bool:
    return bool(node["status"]["allocatable"].get(GPU) != "8")


async def run(trials: int = TRIALS) -> Json:
    async with Sandbox.start(scheduler=False, controllers=False) as box, asyncio.TaskGroup() as tasks:
        machine, observer, dice = await box.add_node("n1"), Observer(), random.Random(0)
        watching = tasks.create_task(ListWatch(box.api, NODES, observer.table).run())
        plugin = await machine.start_plugin()

        async def measure(count: int, fault: Step, repair: Step, test: Test = _tainted, pause: float = 0.5) -> Json:
            times = []
            for _ in range(count):
                await observer.serving()
                await asyncio.sleep(0.2 + dice.random() * pause)  # So that faults fall anywhere between two polls.
                await observer.serving()
                times.append(await observer.time(fault, test))
                await repair()
            return {"trials": count, "median": in_ms(statistics.median(times)), "worst": in_ms(max(times))}

        async def hang() -> None:
            plugin.pause()

        async def resume() -> None:
            plugin.resume()

        stock = await measure(_SLOW_TRIALS, plugin.kill, plugin.start, _short, pause=10)
        await observer.serving()
        started = time.monotonic()
        daemon = await machine.run_daemon("--settle=0.2")
        ready = time.monotonic() - started
        faults = {
            "plugin killed": await measure(trials, plugin.kill, plugin.start),
            "plugin stopped": await measure(trials, plugin.stop, plugin.start),
            "GPU unhealthy": await measure(trials, lambda: plugin.set_unhealthy(1), lambda: plugin.set_unhealthy(0)),
            "kubelet stopped": await measure(_SLOW_TRIALS, machine.stop_kubelet, machine.start_kubelet),
            "plugin hung": await measure(_SLOW_TRIALS, hang, resume, pause=2),
        }
        await observer.serving()
        idle = await _idle(daemon, observer)
        watching.cancel()
    return {"stock": stock, "faults": faults, "idle": idle, "ready_seconds": round(ready, 2)}


async def _idle(daemon: Service, observer: Observer) -> Json:
    async def reads() -> float:
        return sum(map(float, re.findall(r"^gpugate_kubelet_reads_total\S* (\S+)", await daemon.metrics(), re.M)))

    await asyncio.sleep(15)  # For the kubelet's last status write.
    reads_before, node, cpu_before = await reads(), observer.node, cpu_seconds(daemon)
    await asyncio.sleep(_IDLE_SECONDS)
    return {
        "cpu_percent": round(100 * (cpu_seconds(daemon) - cpu_before) / _IDLE_SECONDS, 2),
        "reads_a_second": round((await reads() - reads_before) / _IDLE_SECONDS, 2),
        "node_changed": observer.node is not node,
        "peak_mib": memory_mib(daemon, "VmHWM"),
    }
