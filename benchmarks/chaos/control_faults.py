"""The faults that befall our processes and the API server. A stock cluster shares only the API server's restarts.

A process that has lost its watch looks well for a while, so such a fault returns a sign: a check of its own that holds
only once the fault has been felt and overcome.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus
from pathlib import Path

from benchmarks.chaos.install import Install, leads, samples
from benchmarks.chaos.schedule import NODE_NAMES, Fault, Kind
from benchmarks.chaos.side import Side
from gpugate.kube.api import Api, ApiError
from gpugate.kube.resources import DAEMON_SETS, NODES, PODS
from gpugate.sandbox import builders
from gpugate.sandbox.service import Service
from gpugate.sandbox.waiting import eventually

_RESUME_SECONDS = 300

Sign = Callable[[], Awaitable[list[str]]]


async def strike_control(side: Side, fault: Fault) -> Sign | None:
    install = side.install
    if not install:
        if fault.kind in (Kind.API_RESTART, Kind.EXPIRED_WATCH):
            await _restart_api_server(side, fault)
            await _kubernetes_is_back(side, fault)
        return None
    match fault.kind:
        case Kind.DAEMON_KILL:
            await _kill(install.daemons[fault.node], fault)
            return None
        case Kind.EXTENDER_KILL:
            await _kill(install.extender, fault)
            return None
        case Kind.CONTROLLER_KILL:
            await _kill(await eventually(partial(_leader, install), "a controller to lead"), fault)
            return None
        case Kind.EXPIRED_WATCH:
            return await _expire_watches(side, install, fault)
        case Kind.API_RESTART:
            down = await _restart_api_server(side, fault)
            await _kubernetes_is_back(side, fault)
            return partial(install.unheard_since, down)
        case Kind.SILENT_WATCH:
            install.link.silence()
            await asyncio.sleep(1)  # For what was already on its way.
        case Kind.ROTATED_TOKEN:
            old = await install.rotate_token()
            # The API server remembers a good token for 10 s, and asks for none on a watch that is already open.
            await eventually(partial(_is_refused, old), "the old token to be refused")
            install.link.cut()
            install.link.mend()
    return partial(install.unheard_since, time.monotonic())


async def _kill(service: Service, fault: Fault) -> None:
    await service.kill()
    await asyncio.sleep(fault.lasts)
    await service.start()


async def _leader(install: Install) -> Service | None:
    return next(iter([each for each in install.controllers if await leads(each)]), None)


async def _restart_api_server(side: Side, fault: Fault) -> float:
    """Returns a moment at which it was down."""
    async with side.api_server_up:
        await side.box.stop_api_server()
        await asyncio.sleep(fault.lasts)
        down = time.monotonic()
        await side.box.start_api_server()
    return down


async def _kubernetes_is_back(side: Side, fault: Fault) -> None:
    """The scheduler's and the kubelets' own watches can back off for minutes, and the fault lasts until they resume.

    The proof is a pod with no GPU, which gpugate never sees, on each node and for a label that is new.
    """
    api, name = side.box.api, f"back-{fault.seed}"
    for node in NODE_NAMES:
        await api.patch(NODES.path(node), {"metadata": {"labels": {"example.com/probe": name}}})
    probe = builders.daemon_set(name, nodeSelector={"example.com/probe": name}, tolerations=[{"operator": "Exists"}])
    await api.create(DAEMON_SETS.path(namespace="default"), probe)

    async def running() -> bool:
        pods = await api.items(PODS.path(), labelSelector=f"app={name}", fieldSelector="status.phase=Running")
        return len(pods) == len(NODE_NAMES)

    await eventually(running, "Kubernetes' own watches to resume", _RESUME_SECONDS)
    await api.delete(DAEMON_SETS.path_of(probe))


async def _expire_watches(side: Side, install: Install, fault: Fault) -> Sign:
    """An API server keeps 75 s of history, but none from before its start: we miss a write, and then it restarts."""

    async def expiries() -> dict[tuple[str, str], float]:
        return {
            (name, resource.plural): sum(each.value for each in found if each.labels["resource"] == resource.plural)
            for name, service in install.indexers.items()
            for found in [await samples(service, "gpugate_watch_expiries_total")]
            for resource in (NODES, PODS)
        }

    before = await expiries()
    install.link.cut()
    await side.box.api.patch(NODES.path(NODE_NAMES[0]), {"metadata": {"annotations": {"missed": str(fault.seed)}}})
    down = await _restart_api_server(side, fault)
    install.link.mend()
    await _kubernetes_is_back(side, fault)

    async def sign() -> list[str]:
        spared = [key for key, count in (await expiries()).items() if count <= before[key]]
        return [f"{name} got no 410 for {plural}" for name, plural in spared] + await install.unheard_since(down)

    return sign


async def _is_refused(kubeconfig: Path) -> bool:
    async with Api.connect(kubeconfig) as api:
        try:
            await api.get(NODES.path(NODE_NAMES[0]))
        except ApiError as error:
            return error.status == HTTPStatus.UNAUTHORIZED
    return False
