"""Guarded writes to a Node. `spec.taints` has no merge key, so an unguarded patch would erase other owners' taints."""

from collections.abc import Collection, Mapping

from gpugate.kube.api import Api, Patch
from gpugate.kube.resources import NODES
from gpugate.objects import Json, annotations


async def mark_node(
    api: Api, node: Json, notes: Mapping[str, str | None], owned: Collection[str] = (), taint: str | None = None
) -> Json:
    """Sets annotations (None removes one) and leaves `taint` as the only one of the `owned` keys, in one request.

    Writes nothing when the node is already so. Raises 409 when it has changed since it was read.
    """
    current = node.get("spec", {}).get("taints") or []
    wanted = [t for t in current if t["key"] not in owned or (t["key"] == taint and t["effect"] == "NoSchedule")]
    if taint and not any(t["key"] == taint for t in wanted):
        wanted.append({"key": taint, "effect": "NoSchedule"})
    changed = {key: value for key, value in notes.items() if annotations(node).get(key) != value}
    if wanted == current and not changed:
        return node
    body: Json = {"metadata": {"resourceVersion": node["metadata"]["resourceVersion"], "annotations": changed}}
    if wanted != current:
        body["spec"] = {"taints": wanted}
    return await api.patch(NODES.path_of(node), body)


async def set_condition(api: Api, node: Json, wanted: Json) -> Json:
    body = {"metadata": {"resourceVersion": node["metadata"]["resourceVersion"]}, "status": {"conditions": [wanted]}}
    return await api.patch(NODES.path_of(node, "status"), body, Patch.STRATEGIC)
