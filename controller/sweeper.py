"""The opt-in clean-up of rejected pods. ReplicaSets replace them without ever deleting them, by the thousand."""

import asyncio

from controller.blame import Rejection
from controller.context import Context
from controller.rejections import Group, Rejections
from gpugate.kube.api import ApiError
from gpugate.kube.resources import PODS, REPLICA_SETS
from gpugate.kube.retry import RetryQueue
from gpugate.service import run_together
from gpugate.telemetry.metrics import meter

SAMPLE = 3  # The newest of each owner, node and reason stay, as evidence.
LOOK_SECONDS = 5

_deleted = meter.create_counter("gpugate_rejected_pods_deleted", description="Rejected pods that were cleaned up")


class Sweeper:
    """Only a ReplicaSet's pods: a Job counts its failed pods, and other controllers delete their own."""

    def __init__(self, context: Context, rejections: Rejections, per_second: float) -> None:
        self._context, self._rejections, self._pause = context, rejections, 1 / per_second
        self._queue = RetryQueue("cleaning up rejected pods of", self._sweep, workers=1)
        self._swept: set[str] = set()  # Deleted, or in dry-run not deleted, and still in our view.

    async def run(self) -> None:
        await run_together(self._queue.run(), self._look())

    async def _look(self) -> None:
        while True:
            self._swept &= self._rejections.pods.rows.keys()
            for group in self._rejections.groups:
                owner = group.owner
                ours = owner and (owner.api_version, owner.kind) == (REPLICA_SETS.api_version, REPLICA_SETS.kind)
                if ours and self._surplus(group) and self._replaced(group):
                    self._queue.add(group)
            await asyncio.sleep(LOOK_SECONDS)

    def _surplus(self, group: Group) -> list[Rejection]:
        oldest_first = sorted(self._rejections.groups.get(group, {}).values(), key=lambda each: (each.time, each.ref))
        return [each for each in oldest_first[:-SAMPLE] if each.ref.uid not in self._swept]

    def _replaced(self, group: Group) -> bool:
        """Its ReplicaSet has all the pods that it wants."""
        record = group.owner and self._context.cluster.record(group.owner)
        if not (record and record.body):
            return False
        return bool(self._rejections.live[record.ref.uid] >= record.body["spec"].get("replicas", 1))

    async def _sweep(self, group: Group) -> None:
        count = 0
        for pod in self._surplus(group):
            if not self._replaced(group):
                break
            try:
                options = {"preconditions": {"uid": pod.ref.uid}}
                await self._context.api.delete(PODS.path(pod.ref.name, pod.ref.namespace), options)
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
            self._swept.add(pod.ref.uid)
            _deleted.add(1)
            count += 1
            await asyncio.sleep(self._pause)
        if count and group.owner:
            message = f"Deleted {count} pod(s) that {group.node} had rejected with {group.reason}; {SAMPLE} are kept."
            self._context.events.post(group.owner, "RejectedPodsDeleted", message)
