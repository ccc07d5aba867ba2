"""Tells the index which nodes have gone silent."""

import asyncio
import time

from gpugate.capacity.index import CapacityIndex
from gpugate.capacity.silence import Renewals
from gpugate.kube.api import Api
from gpugate.kube.listwatch import ListWatch
from gpugate.kube.resources import LEASES
from gpugate.objects import Json
from gpugate.service import run_together
from gpugate.table import Table

_CHECK_SECONDS = 0.5
_Lease = tuple[str, str]


class LeaseWatch:
    """Without a current view of the Leases, no node is silent; the extender goes on working."""

    def __init__(self, api: Api, index: CapacityIndex) -> None:
        self._index = index
        self._renewals = Renewals()
        self._watch = ListWatch(api, LEASES, Table(_renewal, self._changed), namespace="kube-node-lease")

    async def run(self) -> None:
        await run_together(self._watch.run(), self._judge())

    def _changed(self, old: _Lease | None, new: _Lease | None) -> None:
        if new:
            self._renewals.renewed(new[0], time.monotonic())
        elif old:
            self._renewals.forget(old[0])

    async def _judge(self) -> None:
        while True:
            self._index.set_silent(self._renewals.silent(time.monotonic()) if self._watch.fresh else frozenset())
            await asyncio.sleep(_CHECK_SECONDS)


def _renewal(lease: Json) -> _Lease:
    return lease["metadata"]["name"], lease.get("spec", {}).get("renewTime", "")
