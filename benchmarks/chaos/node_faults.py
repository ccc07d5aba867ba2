"""The faults that befall one node. Each returns once it is over, and leaves the truth in the node's `Host`."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from random import Random

from benchmarks.chaos.schedule import GPUS, Fault, Kind
from benchmarks.chaos.side import STANDING_TAINT, Host, Side, persistently, split_taints
from gpugate.errors import GpugateError
from gpugate.kube.resources import NODES
from gpugate.names import TaintKeys
from gpugate.objects import Json

# From a kubelet's start to that of the DaemonSets' containers.
BOOT_SECONDS = 2


async def kill_plugin(side: Side, host: Host, fault: Fault) -> None:
    await host.plugin.kill()
    await asyncio.sleep(fault.lasts)
    await _start_plugin(host)


async def spoil_gpus(side: Side, host: Host, fault: Fault) -> None:
    """As with NVIDIA's plugin, they stay unhealthy until it restarts. A node's last GPU is spared."""
    host.healthy = max(1, host.healthy - Random(fault.seed).randint(1, 3))
    await host.plugin.set_unhealthy(GPUS - host.healthy)


async def restart_kubelet(side: Side, host: Host, fault: Fault) -> None:
    await host.machine.stop_kubelet()
    await asyncio.sleep(fault.lasts)
    async with side.api_server_up:
        await host.machine.start_kubelet()


async def reboot(side: Side, host: Host, fault: Fault) -> None:
    await host.machine.power_off()
    await asyncio.sleep(fault.lasts)
    async with side.api_server_up:
        await host.machine.power_on()
    await asyncio.sleep(BOOT_SECONDS)
    daemon = [side.install.daemons[fault.node].start()] if side.install else []
    await asyncio.gather(_start_plugin(host), *daemon)


async def write_taints(side: Side, host: Host, fault: Fault) -> None:
    """Another owner keeps changing its taints, and keeps writing back a stale copy of ours for the daemon to lift."""
    random, until = Random(fault.seed), time.monotonic() + fault.lasts
    stale = [{"key": TaintKeys.status, "effect": "NoSchedule"}] if side.install else []

    def rival(effect: str) -> Json:
        return {"key": "example.com/rival", "value": str(random.getrandbits(16)), "effect": effect}

    while time.monotonic() < until:
        effects = random.sample(["NoSchedule", "PreferNoSchedule"], random.randint(0, 2))
        await _replace_taints(side, host, [STANDING_TAINT, *map(rival, effects)], stale)
        await asyncio.sleep(random.uniform(0, 0.1))
    await _replace_taints(side, host, [STANDING_TAINT], stale)


async def _start_plugin(host: Host) -> None:
    await host.plugin.start()
    host.healthy = GPUS


@persistently
async def _replace_taints(side: Side, host: Host, wanted: list[Json], stale: list[Json]) -> None:
    path = NODES.path(host.machine.name)
    node = await side.box.api.get(path)
    ours, foreign = split_taints(node)
    # Checked here too, or this write would repair the damage. An attempt whose answer was lost may have been stored.
    if foreign not in (host.foreign_taints, wanted):
        raise GpugateError(f"other owners' taints on {host.machine.name} are {foreign}, not {host.foreign_taints}")
    version = {"resourceVersion": node["metadata"]["resourceVersion"]}
    await side.box.api.patch(path, {"metadata": version, "spec": {"taints": [*(ours or stale), *wanted]}})
    host.foreign_taints = wanted


NODE_FAULTS: dict[Kind, Callable[[Side, Host, Fault], Awaitable[None]]] = {
    Kind.PLUGIN_KILL: kill_plugin,
    Kind.UNHEALTHY_GPUS: spoil_gpus,
    Kind.KUBELET_RESTART: restart_kubelet,
    Kind.REBOOT: reboot,
    Kind.TAINT_WRITERS: write_taints,
}
