import pytest

from gpugate import names
from gpugate.diagnosis.fleet import by_model, node_gpus
from gpugate.diagnosis.overlap import selector_overlaps
from gpugate.diagnosis.workloads import usage
from gpugate.sandbox.builders import deployment, node, pod
from tests.diagnosis.clusters import (
    anti_affinity,
    busy,
    cluster_of,
    having,
    owned,
    reporting,
    running,
    terminating,
    thing,
)

MODEL = {"model.aibrix.ai/name": "llama"}


@pytest.mark.parametrize(
    ("objects", "wanted"),
    [
        (busy("n", 3), ("Open", 8, 8, 8, 3, 5, 0)),
        (busy("n", 3, healthy=None), ("NoReport", 8, 8, 8, 3, 5, 0)),
        (busy("n", 3, healthy=7), ("Closed", 8, 8, 7, 3, 0, 0)),
        ([node("n", 0, healthy=None, labels={names.EXPECTED_GPUS: "4"})], ("Closed", 4, 0, 0, 0, 0, 0)),
        ([node("n", annotations={names.QUARANTINE: "{}"})], ("Quarantined", 8, 8, 8, 0, 0, 0)),
        ([node("n"), pod("hog", 1, cpu="63500m", node="n")], ("Open", 8, 8, 8, 1, 7, 7)),
        ([having(node("n"), spec={"unschedulable": True})], ("Open", 8, 8, 8, 0, 8, 8)),
    ],
)
def test_a_nodes_gate_and_counts(objects, wanted):
    (row,) = node_gpus(cluster_of(*objects))
    assert (row.gate, row.expected, row.advertised, row.confirmed, row.used, row.free, row.stranded) == wanted


@pytest.mark.parametrize(
    ("n", "unit"),
    [
        (node("n", 7, resource="nvidia.com/mig-1g.5gb"), "MIG slice"),
        (node("n", 7, model="A100-MIG-1g.5gb"), "MIG slice"),
        (node("n", 4, model="T4-SHARED"), "time slice"),
        (reporting(node("n", 4), "Confirmed", cards=1), "time slice"),
        (reporting(node("n", 4), "Confirmed", cards=4), "GPU"),
    ],
)
def test_what_a_count_stands_for(n, unit):
    assert node_gpus(cluster_of(n))[0].unit == unit


def test_the_largest_pod_that_fits_is_not_on_a_stranded_or_closed_node():
    cordoned = having(node("cordoned"), spec={"unschedulable": True})
    (group,) = by_model(node_gpus(cluster_of(cordoned, node("closed", healthy=7), *busy("a", 6), *busy("b", 5))))
    assert (group.roomiest.node, group.roomiest.free) == ("b", 3)


def mixed_gpus(**own_labels):
    """An A100 and an A40 Deployment that select on the model's name alone."""
    objects = [node("a100", model="A100"), node("a40", model="A40")]
    for gpu, nodes in (("a100", ["a100"]), ("a40", ["a40", "a40", None])):
        each = deployment(f"llama-{gpu}", len(nodes))
        each["spec"]["selector"] = {"matchLabels": MODEL}
        each["spec"]["template"]["metadata"]["labels"] = MODEL | dict.fromkeys(own_labels, gpu)
        objects += running(each, nodes)
    return objects


def counts(cluster):
    return [(row.workload.name, row.model, row.replicas, row.ready, row.gpus) for row in usage(cluster)]


def test_workloads_that_share_a_selector_are_counted_apart_even_without_their_replica_sets():
    wanted = [("llama-a100", "A100", 1, 1, 1), ("llama-a40", "A40", 2, 2, 2), ("llama-a40", "<pending>", 1, 0, 1)]
    assert counts(cluster_of(*mixed_gpus())) == wanted
    assert counts(cluster_of(*(each for each in mixed_gpus() if each["kind"] in ("Node", "Pod")))) == wanted


def test_a_terminating_pod_holds_gpus_and_is_no_replica():
    *rest, last = running(deployment("web", 2, 2), ["n", "n"])
    assert counts(cluster_of(node("n", model="L4"), *rest, terminating(last))) == [("web", "L4", 1, 1, 4)]


@pytest.mark.parametrize(
    ("api_version", "kind"),
    [("autoscaling/v2", "HorizontalPodAutoscaler"), ("autoscaling.aibrix.ai/v1alpha1", "PodAutoscaler")],
)
def test_an_overlap_names_the_autoscaler_both_counts_and_the_label_that_separates(api_version, kind):
    scaler = thing(api_version, kind, "kpa", spec={"scaleTargetRef": {"kind": "Deployment", "name": "llama-a100"}})
    a100, a40 = selector_overlaps(cluster_of(*mixed_gpus(gpu=True), scaler))
    assert a100.numbers == {"seen": 4, "owned": 1, "autoscalers": [f"{kind}/kpa"], "label": "gpu=a100"}
    assert a40.numbers == {"seen": 4, "owned": 3, "autoscalers": [], "label": "gpu=a40"}


def test_a_new_label_is_suggested_when_none_separates():
    first, _ = selector_overlaps(cluster_of(*mixed_gpus()))
    assert first.fix.startswith("Add app.kubernetes.io/instance=llama-a100 to its selector and its pod template.")


def test_separate_selectors_and_the_parts_of_one_workload_do_not_overlap():
    group = thing("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "m")
    leaders = owned(thing("apps/v1", "StatefulSet", "m"), group)
    leader = owned(pod("m-0", node="n", labels={"app": "m"}), leaders)
    workers = owned(thing("apps/v1", "StatefulSet", "m-0", spec=deployment("m")["spec"]), leader)
    worker = owned(pod("m-0-1", node="n", labels={"app": "m"}), workers)
    cluster = cluster_of(node("n", model="L4"), leaders, leader, workers, worker, *running(deployment("web"), ["n"]))
    assert list(selector_overlaps(cluster)) == []
    assert counts(cluster) == [("m", "L4", 2, 0, 2), ("web", "L4", 1, 1, 1)]


def test_owners_that_form_a_loop_end_the_chain():
    a, b = thing("example.com/v1", "Thing", "a"), thing("example.com/v1", "Thing", "b")
    assert len(usage(cluster_of(owned(a, b), owned(b, a), owned(pod("p"), a)))) == 1


def test_nothing_is_left_of_a_pod_that_has_gone():
    holder = pod("p", node="n", affinity=anti_affinity(app="x"))
    cluster = cluster_of(holder, waiter := pod("w"))
    for table in cluster.tables("v1", "Pod"):
        table.remove(holder)
        table.remove(waiter)
    assert not (cluster.holders or cluster.aversions or cluster.waiting or cluster.index.states)
