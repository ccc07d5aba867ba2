"""A container runtime that keeps records and runs nothing, so that a real kubelet can start pods anywhere.

A container runs until it is stopped, unless its image says otherwise:

    missing       cannot be pulled
    crash:N       fails after N seconds
    finish:N      succeeds after N seconds
    slow-stop:N   takes N seconds to stop, within its grace period

An exec probe fails when its command is `false`.
"""

import asyncio
import itertools
import sys
import time
import uuid
from collections.abc import Awaitable, Callable
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import grpc

from gpugate.sandbox.standins.cri import CREATED, EXITED, RUNNING, SANDBOX_READY, SANDBOX_STOPPED, wire
from gpugate.sandbox.standins.serving import Methods, serve

KILLED = 137
_EXIT_CODES = {"crash": 1, "finish": 0}


class Runtime:
    def __init__(self) -> None:
        self._sandboxes: dict[str, Any] = {}
        self._containers: dict[str, Any] = {}
        self._sandbox_of: dict[str, str] = {}
        self._addresses = (str(ip_address("10.244.0.0") + offset) for offset in itertools.count(1))

    def methods(self) -> Methods:
        version = wire.Version(version="0.1.0", runtime_name="stand-in", runtime_version="1", runtime_api_version="v1")
        conditions = [{"type": kind, "status": True} for kind in ("RuntimeReady", "NetworkReady")]
        ignored = (
            "UpdateRuntimeConfig UpdateContainerResources ReopenContainerLog ListContainerStats ListPodSandboxStats"
        )
        return dict.fromkeys(ignored.split(), _always(wire.Empty())) | {
            "Version": _always(version),
            "Status": _always(wire.StatusReply(status={"conditions": conditions})),
            "RunPodSandbox": (wire.RunSandbox, self._run_sandbox),
            "StopPodSandbox": (wire.Id, self._stop_sandbox),
            "RemovePodSandbox": (wire.Id, self._remove),
            "PodSandboxStatus": (wire.Id, self._sandbox_status),
            "ListPodSandbox": (wire.ListSandboxes, self._list_sandboxes),
            "CreateContainer": (wire.CreateContainer, self._create),
            "StartContainer": (wire.Id, self._start),
            "StopContainer": (wire.StopContainer, self._stop),
            "RemoveContainer": (wire.Id, self._remove),
            "ContainerStatus": (wire.Id, self._status),
            "ListContainers": (wire.ListContainers, self._list),
            "ExecSync": (wire.Exec, _exec),
        }

    async def _run_sandbox(self, request: Any, context: Any) -> Any:
        sandbox = _record(wire.SandboxStatus, request.config, SANDBOX_READY)
        sandbox.network.ip = next(self._addresses)
        sandbox.linux.namespaces.options = request.config.linux.security.namespaces
        self._sandboxes[sandbox.id] = sandbox
        return wire.Id(id=sandbox.id)

    async def _stop_sandbox(self, request: Any, context: Any) -> Any:
        if sandbox := self._sandboxes.get(request.id):
            sandbox.state = SANDBOX_STOPPED
        for container in self._inside(request.id):
            _exit(container, KILLED)
        return wire.Empty()

    async def _sandbox_status(self, request: Any, context: Any) -> Any:
        return wire.SandboxStatusReply(status=await _find(self._sandboxes, request.id, context))

    async def _list_sandboxes(self, request: Any, context: Any) -> Any:
        found = (each for each in self._sandboxes.values() if _matches(each, request.filter))
        return wire.Sandboxes(items=[_summary(each) for each in found])

    async def _create(self, request: Any, context: Any) -> Any:
        container = _record(wire.ContainerStatus, request.config, CREATED)
        # On removing a container the kubelet deletes this path plus "*". With none, that is all in its own folder.
        container.log_path = f"/var/log/pods/{container.id}.log"
        container.image.id = container.image_ref = request.config.image.id
        self._containers[container.id], self._sandbox_of[container.id] = container, request.sandbox_id
        return wire.Id(id=container.id)

    async def _start(self, request: Any, context: Any) -> Any:
        container = await _find(self._containers, request.id, context)
        container.state, container.started_at = RUNNING, time.time_ns()
        behaviour, seconds = _behaviour(container.image_ref)
        if behaviour in _EXIT_CODES:
            asyncio.get_running_loop().call_later(seconds, _exit, container, _EXIT_CODES[behaviour])
        return wire.Empty()

    async def _stop(self, request: Any, context: Any) -> Any:
        container = await _find(self._containers, request.id, context)
        behaviour, seconds = _behaviour(container.image_ref)
        needed = seconds if behaviour == "slow-stop" and container.state == RUNNING else 0
        await asyncio.sleep(min(needed, request.timeout))
        _exit(container, 0 if needed <= request.timeout else KILLED)
        return wire.Empty()

    async def _remove(self, request: Any, context: Any) -> Any:
        """A container, or a sandbox with all that is in it."""
        for gone in (request.id, *(container.id for container in self._inside(request.id))):
            for records in (self._sandboxes, self._containers, self._sandbox_of):
                records.pop(gone, None)
        return wire.Empty()

    async def _status(self, request: Any, context: Any) -> Any:
        return wire.ContainerStatusReply(status=await _find(self._containers, request.id, context))

    async def _list(self, request: Any, context: Any) -> Any:
        among = self._inside(request.filter.sandbox_id) if request.filter.sandbox_id else self._containers.values()
        found = (each for each in among if _matches(each, request.filter))
        return wire.Containers(
            items=[
                _summary(each, sandbox_id=self._sandbox_of[each.id], image=each.image, image_ref=each.image_ref)
                for each in found
            ]
        )

    def _inside(self, sandbox: str) -> list[Any]:
        return [self._containers[container] for container, parent in self._sandbox_of.items() if parent == sandbox]


def _record(message: Any, config: Any, state: int) -> Any:
    echoed = {field: getattr(config, field) for field in ("metadata", "labels", "annotations")}
    return message(id=uuid.uuid4().hex, state=state, created_at=time.time_ns(), **echoed)


def _summary(record: Any, **more: Any) -> dict[str, Any]:
    shared = ("id", "metadata", "state", "created_at", "labels", "annotations")
    return {field: getattr(record, field) for field in shared} | more


def _matches(record: Any, wanted: Any) -> bool:
    return (
        wanted.id in ("", record.id)
        and (not wanted.HasField("state") or wanted.state.state == record.state)
        and all(label in record.labels for label in wanted.labels)
    )


async def _find(records: dict[str, Any], key: str, context: Any) -> Any:
    if key not in records:
        await context.abort(grpc.StatusCode.NOT_FOUND, f"{key} not found")
    return records[key]


def _behaviour(image: str) -> tuple[str, int]:
    name, _, tag = image.partition(":")
    return name, int(tag) if tag.isdigit() else 0


def _exit(container: Any, code: int) -> None:
    if container.state != EXITED:
        container.state, container.finished_at, container.exit_code = EXITED, time.time_ns(), code
        container.reason = "Error" if code else "Completed"


def _always(reply: Any) -> tuple[Any, Callable[..., Awaitable[Any]]]:
    async def answer(request: Any, context: Any) -> Any:
        return reply

    return wire.Empty, answer


async def _exec(request: Any, context: Any) -> Any:
    return wire.ExecReply(exit_code=int(request.command == ["false"]))


async def _image_status(request: Any, context: Any) -> Any:
    missing = _behaviour(request.image.id)[0] == "missing"
    return wire.ImageReply(image=None if missing else {"id": request.image.id, "size": 1})


async def _pull(request: Any, context: Any) -> Any:
    if not (await _image_status(request, context)).HasField("image"):
        await context.abort(grpc.StatusCode.NOT_FOUND, f"{request.image.id} not found")
    return request.image


async def main(socket: str) -> None:
    images = {
        "ImageStatus": (wire.ImageRequest, _image_status),
        "PullImage": (wire.ImageRequest, _pull),
        "ListImages": _always(wire.Empty()),
        "ImageFsInfo": _always(wire.Empty()),
    }
    services = {"runtime.v1.RuntimeService": Runtime().methods(), "runtime.v1.ImageService": images}
    server = await serve(Path(socket), services)
    await server.wait_for_termination()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
