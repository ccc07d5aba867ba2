"""Builders for the states that a diagnosis is asked about."""

import json

from gpugate import names
from gpugate.capacity.index import CapacityIndex
from gpugate.diagnosis.cluster import Cluster
from gpugate.diagnosis.why import Explainer
from gpugate.objects import parse_time
from gpugate.sandbox.builders import node, pod

SINCE = "2026-03-01T10:00:00Z"
NOW = parse_time(SINCE) + 3600
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def uid(obj):
    return f"{obj['kind']}-{obj['metadata']['name']}"


def cluster_of(*objects, trust_unreported=True, every_pod=True):
    cluster = Cluster(CapacityIndex(trust_unreported=trust_unreported), every_pod=every_pod)
    for obj in objects:
        obj["metadata"].setdefault("uid", uid(obj))
        for table in cluster.tables(obj["apiVersion"], obj["kind"]):
            table.put(obj)
    return cluster


def why(asker, *objects, **options):
    cluster = cluster_of(asker, *objects, **options)
    return Explainer(cluster, NOW).explain(cluster.pods.rows[uid(asker)])


def thing(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": "default"}, **fields}


def having(obj, **parts):
    """With more fields in its metadata, spec or status."""
    return obj | {part: obj.get(part, {}) | fields for part, fields in parts.items()}


def owned(obj, by):
    ref = {"apiVersion": by["apiVersion"], "kind": by["kind"], "name": by["metadata"]["name"], "uid": uid(by)}
    return having(obj, metadata={"ownerReferences": [ref | {"controller": True}]})


def ready(obj):
    return having(obj, status={"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]})


def terminating(obj):
    return having(obj, metadata={"deletionTimestamp": SINCE})


def rejected(obj, reason="UnexpectedAdmissionError", message="no healthy devices present"):
    return having(obj, status={"phase": "Failed", "reason": reason, "message": message})


def refused(obj, message, reason="Unschedulable"):
    said = {"type": "PodScheduled", "status": "False", "reason": reason, "message": message}
    return having(obj, status={"conditions": [said]})


def reporting(obj, reason, **more):
    """A node whose report has the daemon's optional keys too."""
    report = json.loads(obj["metadata"]["annotations"][names.REPORT])
    report |= {"reason": reason, "since": int(parse_time(SINCE)), **more}
    return having(obj, metadata={"annotations": {names.REPORT: json.dumps(report)}})


def busy(name, *sizes, **options):
    """A node of 8 GPUs and one pod on it for each size."""
    return [node(name, **options), *(pod(f"{name}-{i}", size, node=name) for i, size in enumerate(sizes))]


def budget(allowed, **labels):
    spec, status = {"selector": {"matchLabels": labels}}, {"disruptionsAllowed": allowed}
    return thing("policy/v1", "PodDisruptionBudget", "keep", spec=spec, status=status)


def running(deployment, nodes):
    """A Deployment, its ReplicaSet, and one ready pod on each of `nodes`; None is a pod that waits."""
    name, template = deployment["metadata"]["name"], deployment["spec"]["template"]
    replica_set = owned(thing("apps/v1", "ReplicaSet", f"{name}-5d4", spec=deployment["spec"]), deployment)
    pods = []
    for i, where in enumerate(nodes):
        each = owned(thing("v1", "Pod", f"{name}-5d4-{i}", spec=template["spec"]), replica_set)
        each = having(each, metadata={"labels": template["metadata"]["labels"] | {"pod-template-hash": "5d4"}})
        pods.append(ready(having(each, spec={"nodeName": where})) if where else each)
    return [deployment, replica_set, *pods]


def anti_affinity(**labels):
    term = {"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"}
    return {"podAntiAffinity": {REQUIRED: [term]}}
