"""What must hold after a fault. Each check says what is wrong now; the referee decides how long that may last."""

import time
from collections.abc import AsyncIterator, Iterator
from enum import StrEnum
from typing import NamedTuple

import aiohttp

from benchmarks.chaos.install import Install, leads, samples
from benchmarks.chaos.listing import Listing, size
from benchmarks.chaos.schedule import GPUS
from benchmarks.chaos.side import Side, split_taints
from gpugate import names
from gpugate.kube.api import ApiError
from gpugate.objects import annotations, labels, parse_time
from gpugate.sandbox import builders

# Pods never stop arriving, and one this young is not yet waiting. Its creation time is rounded down to the second.
YOUNG_SECONDS = 4
NO_ANSWER = (ApiError, aiohttp.ClientError, TimeoutError)


class Check(StrEnum):
    TAINTED = "a healthy node is left tainted"
    FOREIGN_TAINT = "another owner's taint has changed"
    INDEX = "the index differs from a fresh list"
    WAITING = "a pod that fits is left waiting"
    RECOVERY = "something has not come back"


class Finding(NamedTuple):
    check: Check
    node: str  # Empty when it concerns the whole cluster.
    detail: str

    def __str__(self) -> str:
        return f"{self.check}: {self.node or 'cluster'}: {self.detail}"


async def audit(side: Side) -> list[Finding]:
    """It takes every node to be past its fault: the caller sets aside those that are not."""
    try:
        listing = await Listing.of(side.box.api)
        findings = [*_nodes(side, listing), *_waiting_pods(side, listing)]
        if side.install:
            for check in (_metrics, _filter, _processes):
                findings += [finding async for finding in check(side.install, listing)]
    except NO_ANSWER as error:
        return [Finding(Check.RECOVERY, "", repr(error))]
    return findings


def _nodes(side: Side, listing: Listing) -> Iterator[Finding]:
    for name, host in side.hosts.items():
        node, gpus = listing.nodes[name], listing.gpus(name)
        ours, foreign = split_taints(node)
        if ours:
            yield Finding(Check.TAINTED, name, str(ours))
        if foreign != host.foreign_taints:
            yield Finding(Check.FOREIGN_TAINT, name, f"{foreign}, not {host.foreign_taints}")
        for count in ("advertised", "confirmed") if side.install else ("advertised",):
            if gpus[count] != host.healthy:
                yield Finding(Check.RECOVERY, name, f"{gpus[count]} GPUs are {count}, {host.healthy} healthy")
        for note in annotations(node).keys() & {names.WITHHOLD_TAINT, names.QUARANTINE}:
            yield Finding(Check.RECOVERY, name, f"it still has {note}")


def _waiting_pods(side: Side, listing: Listing) -> list[Finding]:
    findings, side.stalled = [], set()
    for pod in listing.pods:
        meta, spec = pod["metadata"], pod["spec"]
        age = time.time() - parse_time(meta["creationTimestamp"])
        if pod["status"]["phase"] != "Pending" or "deletionTimestamp" in meta or age < YOUNG_SECONDS:
            continue
        tolerant = {"operator": "Exists"} in spec.get("tolerations", ())
        for name, host in side.hosts.items():
            barred = not tolerant and any(taint["effect"] == "NoSchedule" for taint in host.foreign_taints)
            fits = size(pod) <= host.healthy - listing.used[name] and not barred
            if spec.get("nodeName", name if fits else None) == name:
                state = "is bound and has not started" if "nodeName" in spec else "is not bound"
                findings.append(Finding(Check.WAITING, name, f"{meta['name']} {state} after {age:.0f} s"))
                side.stalled.add(labels(pod).get("app", ""))
    return findings


async def _metrics(install: Install, listing: Listing) -> AsyncIterator[Finding]:
    for who, service in install.indexers.items():
        found = await samples(service, "gpugate_gpus{")
        for name in listing.nodes:
            held = {each.labels["state"]: each.value for each in found if each.labels["model"] == name}
            if held != (listed := listing.gpus(name)):
                yield Finding(Check.INDEX, name, f"{who} has {held}, the list {listed}")


async def _filter(install: Install, listing: Listing) -> AsyncIterator[Finding]:
    free = {name: listing.gpus(name)["free"] for name in listing.nodes}
    async with aiohttp.ClientSession(install.extender.url, timeout=aiohttp.ClientTimeout(total=10)) as extender:
        for gpus in range(1, GPUS + 2):
            call = {"Pod": builders.pod("audit", gpus), "NodeNames": list(free)}
            async with extender.post("/filter", json=call, raise_for_status=True) as response:
                answer = await response.json()
            if answer["Error"]:
                yield Finding(Check.INDEX, "", f"/filter answers: {answer['Error']}")
                return
            for name in {name for name in free if gpus <= free[name]} ^ set(answer["NodeNames"]):
                yield Finding(Check.INDEX, name, f"/filter is wrong for {gpus} GPUs, with {free[name]} free")


async def _processes(install: Install, _listing: Listing) -> AsyncIterator[Finding]:
    for who, service in install.indexers.items():
        if not await service.answers("/readyz"):
            yield Finding(Check.RECOVERY, "", f"{who} is not ready")
    for name, daemon in install.daemons.items():
        if not await daemon.answers("/readyz"):
            yield Finding(Check.RECOVERY, name, "the daemon is not ready")
    if (leaders := sum([await leads(each) for each in install.controllers])) != 1:
        yield Finding(Check.RECOVERY, "", f"{leaders} controllers lead")
