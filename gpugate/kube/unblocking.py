"""Carries out a rollout's step, and undoes it. `gpugate unblock`, the controller and `gpugate cleanup` all come here.

The original values are on the workload before anything changes, so any of them can finish what another began.
"""

import asyncio
from collections.abc import Mapping
from http import HTTPStatus

from gpugate import names
from gpugate.diagnosis.rollouts.assessment import Assessment
from gpugate.diagnosis.rollouts.attempts import complaint
from gpugate.diagnosis.rollouts.originals import Originals, is_marked
from gpugate.diagnosis.rollouts.rollout import Rollout
from gpugate.diagnosis.rollouts.steps import Edit, Step, values_at
from gpugate.diagnosis.wording import titled
from gpugate.kube.api import Api, ApiError
from gpugate.kube.events import Events
from gpugate.kube.resources import DEPLOYMENTS, PODS, REPLICA_SETS, Resource
from gpugate.kube.retry import retry_conflicts
from gpugate.kube.rollouts import BY_KIND, KNATIVE_SERVICES, LEADER_WORKER_SETS, UNREADABLE
from gpugate.objects import Json, Ref, owner

# A controller that disagrees with a write has put it back well within this time.
HOLD_SECONDS = 1
_HOLD_LOOKS = 10


class Unblocker:
    """Does each thing and leaves an event about it. `automatic` is the controller, acting on the opt-in annotation."""

    def __init__(self, api: Api, events: Events, *, automatic: bool) -> None:
        self._api, self._events, self._automatic = api, events, automatic

    async def take(self, found: Assessment, step: Step) -> str:
        """`found` must come from a fresh read. Raises 409 if the objects have changed since."""
        held = await _carry_out(self._api, found.rollout, step, automatic=self._automatic)
        words = f"Unblocking: {step}. {found.downtime}" if held else f"Tried to {step}, but the change did not hold."
        self._events.post(found.rollout.ref, "UnblockStep", words, warning=not held)
        return words

    async def restore(self, ref: Ref) -> str:
        if words := await restore(self._api, ref):
            self._events.post(ref, "UnblockRestored", words)
        return words

    def give_way(self, rollout: Rollout, step: Step) -> None:
        self._events.post(rollout.ref, "UnblockReverted", complaint(step), warning=True)


async def _carry_out(api: Api, rollout: Rollout, step: Step, *, automatic: bool) -> bool:
    """False if the edit did not hold, and then no pod is deleted."""
    edit, workload = step.edit, rollout.body
    if edit:
        saved = Originals.for_edit(edit, workload, rollout.revision, automatic)
        await _write(api, workload, edit, {names.ORIGINAL_VALUES: saved.encode()} if saved else {})
    if step.deletes and not api.dry_run and not await _holds(api, rollout, edit):
        return False
    for pod in step.deletes:
        try:
            await api.delete(PODS.path(pod.name, pod.namespace), {"preconditions": {"uid": pod.uid}})
        except ApiError as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):  # Its StatefulSet was quicker.
                raise
    return True


@retry_conflicts
async def restore(api: Api, ref: Ref) -> str:
    """Puts back what the workload's record holds and removes the record. Says what it did; nothing if it had none."""
    workload = await _find(api, BY_KIND[ref.kind], ref.name, ref.namespace)
    if not (saved := workload and Originals.on(workload)):
        return ""
    name, resource = saved.target_name(workload), BY_KIND[saved.kind]
    target = workload if saved.kind == ref.kind else await _find(api, resource, name, ref.namespace)
    undo = saved.undo(target) if target else None
    if undo and target is not workload:  # The record goes last, so that a crash in between loses nothing.
        await _patch(api, undo.body, undo.patch)
    forget = {names.ORIGINAL_VALUES: None}
    await _patch(api, workload, undo.patch if undo and target is workload else {}, forget)
    if ref.kind == DEPLOYMENTS.kind:
        await _forget_copies(api, ref.namespace, ref.name)
    return f"Restored: {undo}." if undo else f"Nothing to restore on {saved.kind}/{name}: it has been edited since."


async def restore_all(api: Api) -> list[str]:
    """Restores every workload that has a record, and returns a line for each. It is safe to repeat."""
    lines = []
    for resource in (DEPLOYMENTS, LEADER_WORKER_SETS, KNATIVE_SERVICES):
        for workload in await _marked(api, resource):
            ref = resource.ref(workload)
            done = await restore(api, ref) or f"Left {names.ORIGINAL_VALUES}, which this release cannot read."
            lines.append(f"{ref.namespace}/{titled(ref)}: {done}")
    await _forget_copies(api)
    return lines


async def _write(api: Api, workload: Json, edit: Edit, record: Mapping[str, str]) -> None:
    """Knative copies a Revision's annotations to its pods, which would restart them: so records go on the workload."""
    if edit.target.uid == workload["metadata"]["uid"]:
        await _patch(api, workload, edit.patch, record)
        return
    if record:
        await _patch(api, workload, {}, record)
    await _patch(api, edit.body, edit.patch)


async def _holds(api: Api, rollout: Rollout, edit: Edit | None) -> bool:
    """A leader that is deleted before its StatefulSet has seen the partition comes back at the old revision."""
    for _ in range(_HOLD_LOOKS):
        await asyncio.sleep(HOLD_SECONDS)
        leaders = await _find(api, BY_KIND["StatefulSet"], rollout.ref.name, rollout.ref.namespace)
        if not leaders or (edit and values_at(leaders, edit.place).get("partition", 0) > edit.after["partition"]):
            return False
        if leaders.get("status", {}).get("observedGeneration", 0) >= leaders["metadata"]["generation"]:
            return True
    return False


async def _forget_copies(api: Api, namespace: str = "", deployment: str = "") -> None:
    """The Deployment controller copies annotations to its ReplicaSet, and `kubectl rollout undo` copies them back."""
    for replica_set in await _marked(api, REPLICA_SETS, namespace):
        if not deployment or ((above := owner(replica_set)) and above.name == deployment):
            try:
                forget = {"metadata": {"annotations": {names.ORIGINAL_VALUES: None}}}
                await api.patch(REPLICA_SETS.path_of(replica_set), forget)
            except ApiError as error:
                if error.status not in UNREADABLE:
                    raise


async def _marked(api: Api, resource: Resource, namespace: str = "") -> list[Json]:
    try:
        pages = api.pages(resource.path(namespace=namespace))
        return [obj async for page in pages for obj in page["items"] if is_marked(obj)]
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:  # Its CRD is not installed.
            raise
        return []


async def _find(api: Api, resource: Resource, name: str, namespace: str) -> Json:
    return (name and await api.find(resource.path(name, namespace))) or {}


async def _patch(api: Api, obj: Json, patch: Json, notes: Mapping[str, str | None] | None = None) -> None:
    meta = patch.get("metadata", {}) | {"resourceVersion": obj["metadata"]["resourceVersion"]}
    if notes:
        meta["annotations"] = meta.get("annotations", {}) | dict(notes)
    await api.patch(BY_KIND[obj["kind"]].path_of(obj), patch | {"metadata": meta})
