"""What the sandbox lacks: the CRDs, a LeaderWorkerSet controller, and kubelets for nodes that have none."""

import asyncio
import hashlib
import json
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import count, takewhile

from gpugate.kube.api import ApiError, Patch
from gpugate.kube.resources import PODS, STATEFUL_SETS
from gpugate.kube.rollouts import LEADER_WORKER_SETS
from gpugate.objects import condition, labels
from gpugate.sandbox import builders
from gpugate.sandbox.waiting import eventually

LABEL = "leaderworkerset.sigs.k8s.io/"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
NEVER_READY = "never-ready"


async def install(api, *resources):
    for resource in resources:
        group, version = resource.api_version.split("/")
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        spec = {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": resource.kind, "plural": resource.plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        }
        meta = {"name": f"{resource.plural}.{group}", "annotations": {"api-approved.kubernetes.io": "unapproved"}}
        await api.create(CRDS, {"metadata": meta, "spec": spec})
    for resource in resources:
        await eventually(partial(api.find, resource.path()), f"{resource.kind} is served")


@asynccontextmanager
async def running(*rounds):
    """Repeats each function in the background. A lost race is tried again in the next round."""

    async def repeat(each):
        while True:
            with suppress(ApiError):
                await each()
            await asyncio.sleep(0.3)

    tasks = [asyncio.create_task(repeat(each)) for each in rounds]
    try:
        yield
    finally:
        for task in tasks:
            if task.done():
                task.result()
            task.cancel()


def is_ready(pod):
    return condition(pod, "Ready").get("status") == "True" and "deletionTimestamp" not in pod["metadata"]


async def start_pods(api):
    for pod in await api.items(PODS.path(), fieldSelector="spec.nodeName!=,status.phase=Pending"):
        ready = {"type": "Ready", "status": str(pod["spec"]["containers"][0]["image"] != NEVER_READY)}
        body = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": {"phase": "Running", "conditions": [ready]}}
        await api.patch(PODS.path_of(pod, "status"), body, Patch.STRATEGIC)


def churn(api):
    """Other pods come and go, which makes the scheduler try the waiting ones again in another order."""
    numbers = count()

    async def one_round():
        name = f"passer-by-{next(numbers)}"
        await api.create(PODS.path(namespace="default"), builders.pod(name, 0))
        await asyncio.sleep(0.5)
        await api.delete(PODS.path(name, "default"))

    return one_round


def leader_worker_set(name, replicas, gpus, **pod):
    template = {"spec": builders.pod(name, gpus, **pod)["spec"]}
    return {
        "apiVersion": LEADER_WORKER_SETS.api_version,
        "kind": "LeaderWorkerSet",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"replicas": replicas, "leaderWorkerTemplate": {"size": 1, "workerTemplate": template}},
    }


async def reconcile_leader_worker_sets(api):
    """Groups of one pod, with maxUnavailable 1 and no surge: scale up first, and only ever lower the partition."""
    for lws in await api.items(LEADER_WORKER_SETS.path()):
        name, replicas = lws["metadata"]["name"], lws["spec"]["replicas"]
        template = lws["spec"]["leaderWorkerTemplate"]["workerTemplate"]
        revision = hashlib.sha1(json.dumps(template).encode()).hexdigest()[:9]
        own = {f"{LABEL}name": name, f"{LABEL}template-revision-hash": revision}
        pods = await api.items(PODS.path(), labelSelector=f"{LABEL}name={name}")
        for pod in pods:  # A webhook does this in the real one.
            if f"{LABEL}group-index" not in labels(pod):
                index = {f"{LABEL}group-index": labels(pod)["apps.kubernetes.io/pod-index"]}
                await api.patch(PODS.path_of(pod), {"metadata": {"labels": index}})
        spec = {
            "replicas": replicas,
            "template": template | {"metadata": {"labels": own | {f"{LABEL}worker-index": "0"}}},
        }
        if not (leaders := await api.find(STATEFUL_SETS.path(name, "default"))):
            link = {key: lws[key] for key in ("apiVersion", "kind")} | {"name": name, "uid": lws["metadata"]["uid"]}
            meta = {"name": name, "labels": own, "ownerReferences": [link | {"controller": True}]}
            spec |= {"selector": {"matchLabels": {f"{LABEL}name": name}}, "podManagementPolicy": "Parallel"}
            await api.create(STATEFUL_SETS.path(namespace="default"), {"metadata": meta, "spec": spec})
            continue
        partition = min(replicas, leaders["spec"]["replicas"])
        if labels(leaders) == own:
            done = {pod["metadata"]["name"] for pod in pods if is_ready(pod) and own.items() <= labels(pod).items()}
            tail = len(list(takewhile(done.__contains__, (f"{name}-{n}" for n in reversed(range(replicas))))))
            partition = min(
                leaders["spec"]["updateStrategy"]["rollingUpdate"]["partition"], max(0, replicas - tail - 1)
            )
        meta = {"labels": own, "resourceVersion": leaders["metadata"]["resourceVersion"]}
        spec["updateStrategy"] = {"rollingUpdate": {"partition": partition}}
        await api.patch(STATEFUL_SETS.path_of(leaders), {"metadata": meta, "spec": spec})
