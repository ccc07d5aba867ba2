"""A watch on a kind that the cluster may not have, or that we may not read. Neither is an error; both can change."""

import asyncio
import logging

from gpugate.diagnosis.cluster import Cluster
from gpugate.kube.api import Api, ApiError
from gpugate.kube.listwatch import ListWatch
from gpugate.kube.resources import Resource
from gpugate.kube.rollouts import UNREADABLE
from gpugate.table import Relist

log = logging.getLogger(__name__)

PROBE_SECONDS = 10


class OptionalWatch:
    def __init__(self, api: Api, resource: Resource, cluster: Cluster) -> None:
        self._api, self._resource = api, resource
        self._tables = cluster.tables(resource.api_version, resource.kind)

    async def run(self) -> None:
        said = 0
        while True:
            if status := await self._refusal():
                if status != said:
                    why = "is not installed" if status == 404 else "may not be read"
                    log.info("%s %s; its rollouts are left out until that changes", self._resource.kind, why)
                said = status
                await asyncio.sleep(PROBE_SECONDS)
            else:
                said = 0
                await self._follow()

    async def _follow(self) -> None:
        watch = ListWatch(self._api, self._resource, *self._tables)
        async with asyncio.TaskGroup() as tasks:
            following = tasks.create_task(watch.run())
            await asyncio.sleep(PROBE_SECONDS)
            while watch.fresh or not await self._refusal():
                await asyncio.sleep(PROBE_SECONDS)
            following.cancel()
        for table in self._tables:
            Relist(table).commit()  # An empty list.

    async def _refusal(self) -> int:
        """0 also when the server does not answer: the watch has its own way of waiting for that."""
        try:
            await self._api.get(self._resource.path(), limit="1")
        except ApiError as error:
            return error.status if error.status in UNREADABLE else 0
        return 0
