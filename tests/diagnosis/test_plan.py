import pytest

from gpugate.diagnosis.plan import Planner
from gpugate.diagnosis.podsets import pod_sets
from gpugate.objects import Ref
from gpugate.sandbox.builders import deployment, node, pod
from tests.diagnosis.clusters import busy, cluster_of, running, thing

GPU_TAINT = [{"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}]


def template(gpus, **options):
    return {"spec": pod("x", gpus, **options)["spec"]}


def limits(gpus):
    return {"resources": {"limits": {"nvidia.com/gpu": gpus}}}


def job(gpus, **spec):
    return thing("batch/v1", "Job", "x", spec={"template": template(gpus), **spec})


def knative(**scale):
    notes = {f"autoscaling.knative.dev/{key.replace('_', '-')}": value for key, value in scale.items()}
    return thing(
        "serving.knative.dev/v1", "Service", "x", spec={"template": template(1) | {"metadata": {"annotations": notes}}}
    )


def kserve(**predictor):
    return thing("serving.kserve.io/v1beta1", "InferenceService", "x", spec={"predictor": predictor})


def lws(**group):
    return thing(
        "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "x", spec={"replicas": 2, "leaderWorkerTemplate": group}
    )


def wrapper(**component):
    return thing("workload.codeflare.dev/v1beta2", "AppWrapper", "x", spec={"components": [component]})


def mcad(**item):
    return thing("workload.codeflare.dev/v1beta1", "AppWrapper", "x", spec={"resources": {"GenericItems": [item]}})


def forecasts(manifests, objects):
    planner = Planner(cluster_of(*objects))
    return [planner.add(Ref.to(each["apiVersion"], each["kind"], each), each, pod_sets(each)) for each in manifests]


RAY = {
    "spec": {"headGroupSpec": {"template": template(0)}, "workerGroupSpecs": [{"replicas": 3, "template": template(2)}]}
}
SHAPES = {
    "Pod": (pod("x", 2), [(1, 2)]),
    "Deployment": (deployment("x", 3, 2), [(3, 2)]),
    "StatefulSet": (thing("apps/v1", "StatefulSet", "x", spec={"template": template(4)}), [(1, 4)]),
    "Job": (job(1, parallelism=5, completions=3), [(3, 1)]),
    "LeaderWorkerSet": (lws(size=3, workerTemplate=template(4)), [(6, 4)]),
    "LeaderWorkerSet with a leader": (
        lws(size=3, leaderTemplate=template(0), workerTemplate=template(4)),
        [(4, 4), (2, 0)],
    ),
    "Knative": (knative(), [(1, 1)]),
    "Knative min-scale": (knative(min_scale="2"), [(2, 1)]),
    "Knative minScale": (knative(minScale="3", initial_scale="2"), [(3, 1)]),
    "KServe model": (kserve(minReplicas=2, model=limits("1")), [(2, 1)]),
    "KServe containers": (kserve(minReplicas=0, containers=[limits(4)]), [(1, 4)]),
    "KServe on several nodes": (
        kserve(
            model=limits(4), workerSpec={"pipelineParallelSize": 3, "tensorParallelSize": 4, "containers": [limits(4)]}
        ),
        [(3, 4)],
    ),
    "AppWrapper": (wrapper(template=job(2, parallelism=2)), [(2, 2)]),
    "AppWrapper of any kind": (wrapper(template=RAY), [(3, 2), (1, 0)]),
    "AppWrapper podSets": (
        wrapper(template=RAY, podSets=[{"replicas": 4, "path": "template.spec.workerGroupSpecs[0].template"}]),
        [(4, 2)],
    ),
    "MCAD": (mcad(custompodresources=[{"replicas": 2, **limits(3)["resources"]}], generictemplate=RAY), [(2, 3)]),
    "MCAD without sizes": (mcad(generictemplate=deployment("x", 2, 1)), [(2, 1)]),
}


@pytest.mark.parametrize(("manifest", "shape"), SHAPES.values(), ids=SHAPES)
def test_each_kind_is_read_as_replicas_and_gpus(manifest, shape):
    (found,) = forecasts([manifest], [node(name) for name in "abc"])
    assert [(each.replicas, sum(dict(each.ask.demand.gpus).values())) for each in found.wanted] == shape
    assert found.when == "now"


def test_a_core_service_is_not_a_knative_service():
    assert pod_sets(thing("v1", "Service", "x", spec={})) is None


OUTCOMES = {
    "room for some": (deployment("x", 2, 4), busy("n", 4), "later", "Full"),
    "more than the empty cluster holds": (deployment("x", 3, 4), [node("n")], "never", "Full"),
    "a Job's pods take turns": (job(4, parallelism=3), [node("n")], "later", "Full"),
    "an AppWrapper's do not": (wrapper(template=job(4, parallelism=3)), [node("n")], "never", "Full"),
    "4 CPUs of 3.5": (
        mcad(custompodresources=[{"replicas": 1, "requests": {"cpu": 4}}]),
        [node(name, 0, healthy=None, cpu="3500m") for name in "abc"],
        "never",
        "NeverFits",
    ),
    "scaled to zero": (deployment("x", 0, 16), [node("n")], "never", "NeverFits"),
    "a node on its way": (pod("x"), [node("n", healthy=0)], "later", "WaitingForPlugin"),
    "pinned to a full node": (pod("x", node="a"), [*busy("a", 8), node("b")], "later", "Full"),
    "gated": (pod("x", schedulingGates=[{"name": "queue"}]), [node("n")], "later", "SchedulingGated"),
    "unmodelled": (pod("x", resourceClaims=[{"name": "c"}]), [node("n")], "unknown", "Unknown"),
    "applied again": (deployment("x", 1, 8), [node("n"), *running(deployment("x", 1, 8), ["n"])], "now", "Fits"),
    "the GPU taint": (pod("x"), [node("n", taints=GPU_TAINT)], "never", "Constrained"),
    "the GPU taint on GKE": (
        pod("x"),
        [node("n", taints=GPU_TAINT, labels={"cloud.google.com/gke-nodepool": "gpus"})],
        "now",
        "Fits",
    ),
}


@pytest.mark.parametrize(("manifest", "objects", "when", "verdict"), OUTCOMES.values(), ids=OUTCOMES)
def test_now_later_or_never(manifest, objects, when, verdict):
    (found,) = forecasts([manifest], objects)
    assert (found.when, found.explanation.verdict) == (when, verdict)


def test_manifests_take_room_from_each_other():
    found = forecasts([deployment("a", 1, 6), deployment("b", 2, 2)], [node("n")])
    assert [(each.when, each.placed) for each in found] == [("now", 1), ("later", 1)]
