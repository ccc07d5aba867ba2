"""One node with a real kubelet, and the things that can befall it: restarts, reboots and loss of power."""

import shutil
import socket
import sys
import uuid
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import orjson

from gpugate.kube.api import ApiError
from gpugate.kube.resources import NODES
from gpugate.names import GPU
from gpugate.objects import Json, condition
from gpugate.sandbox import host, kubelet
from gpugate.sandbox.control_plane import THRIFT
from gpugate.sandbox.plugin import Plugin
from gpugate.sandbox.process import Command, Process, flags
from gpugate.sandbox.service import Service

if TYPE_CHECKING:
    from gpugate.sandbox.cluster import Sandbox


class Machine:
    def __init__(self, box: "Sandbox", name: str, folder: Path, command: Command) -> None:
        self.name = name
        self.kubelet_dir = folder / "kubelet"
        self.kubelet = Process(box.workspace, f"kubelet-{name}", command, ready=self._ready, cwd=folder, env=THRIFT)
        self._box = box
        self._boot_id = folder / "boot-id"
        runtime_socket = folder / "runtime.sock"
        runtime = [sys.executable, "-m", "gpugate.sandbox.standins.runtime", str(runtime_socket)]
        self._runtime = Process(box.workspace, f"runtime-{name}", runtime, ready=lambda: _listens(runtime_socket))
        self._plugins: list[Plugin] = []
        self._daemons: list[Service] = []

    @classmethod
    async def build(
        cls, box: "Sandbox", name: str, labels: Mapping[str, str], taints: Sequence[Json], status_seconds: float
    ) -> Self:
        folder = box.folder / box.workspace.unique("node")  # A node's name may be too long for a socket's path.
        folder.mkdir(0o700)
        (folder / "kubelet" / "device-plugins").mkdir(parents=True)
        (folder / "boot-id").touch()
        configuration = kubelet.configuration(folder / "runtime.sock", taints, status_seconds)
        (folder / "kubelet.json").write_bytes(orjson.dumps(configuration))
        shutil.copy(box.kubeconfig, folder / "kubeconfig")
        host.hand_over(folder)
        return cls(box, name, folder, await kubelet.command(folder, name, labels))

    async def start_plugin(self, gpus: int = 8, *, resource: str = GPU, replicas: int = 1) -> Plugin:
        plugin = Plugin(self._box.workspace, self.name, self.kubelet, self.kubelet_dir, resource, gpus, replicas)
        self._plugins.append(plugin)
        await plugin.start()
        return plugin

    async def run_daemon(self, *args: str | Path, **options: Any) -> Service:
        """The readiness daemon for this node; the options are those of `Sandbox.run`."""
        place = flags(node_name=self.name, kubelet_dir=self.kubelet_dir)
        daemon = await self._box.run("readiness", *place, *args, **options)
        self._daemons.append(daemon)
        return daemon

    async def stop_kubelet(self) -> None:
        await self.kubelet.stop()

    async def start_kubelet(self) -> None:
        await self.kubelet.start()

    async def restart_kubelet(self) -> None:
        await self.stop_kubelet()
        await self.start_kubelet()

    async def power_on(self) -> None:
        """A new boot: an empty runtime and a kubelet, on the disk as it was left."""
        self._boot_id.write_text(f"{uuid.uuid4()}\n")
        await self._runtime.start()
        await self.start_kubelet()

    async def power_off(self) -> None:
        """Everything dies, daemons too, and the Node stays as it was last written."""
        await _kill(*self._daemons, self.kubelet, *self._plugins, self._runtime)

    async def reboot(self) -> None:
        """Plugins stay down. Daemons are left running, for the scenario to kill and start when it chooses."""
        await _kill(self.kubelet, *self._plugins, self._runtime)
        await self.power_on()

    async def remove(self) -> None:
        await self.power_off()
        await self._box.api.delete(NODES.path(self.name))

    async def _ready(self) -> bool:
        """The Node may still be Ready from the last run, so the kubelet's own socket has to answer as well."""
        if not _listens(self.kubelet_dir / "pod-resources" / "kubelet.sock"):
            return False
        try:
            node = await self._box.api.get(NODES.path(self.name))
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return False
            raise
        this_boot = node["status"]["nodeInfo"]["bootID"] == self._boot_id.read_text().strip()
        return bool(this_boot and condition(node, "Ready").get("status") == "True")


async def _kill(*processes: Process) -> None:
    for process in processes:
        await process.kill()


def _listens(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        return probe.connect_ex(str(path)) == 0
