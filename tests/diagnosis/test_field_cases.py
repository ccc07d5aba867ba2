"""Failures from public reports in which what the user needed was an explanation."""

from gpugate import names
from gpugate.diagnosis.causes import causes, holdings
from gpugate.diagnosis.fleet import by_model, node_gpus
from gpugate.diagnosis.why import Explainer
from gpugate.sandbox.builders import deployment, node, pod
from tests.diagnosis.clusters import NOW, SINCE, busy, cluster_of, owned, rejected, reporting, running, thing, why

STARTING = [{"key": names.TaintKeys.startup, "effect": "NoSchedule"}]
REPLICA_SET = thing("apps/v1", "ReplicaSet", "web")


def test_a_pod_on_a_new_node_waits_for_that_nodes_plugin():
    found = why(pod("a"), reporting(node("n1", 0, taints=STARTING), "WaitingForPlugin"))
    assert (found.verdict, found.nodes) == ("WaitingForPlugin", ("n1",))


def test_a_plugin_that_never_arrives_is_named_with_its_stage_and_age():
    found = why(pod("a"), reporting(node("n1", 0, taints=STARTING), "StartupDeadlineExceeded"))
    assert f"n1 is StartupDeadlineExceeded since {SINCE}" in found.summary


def test_after_a_reboot_the_bare_pod_needs_recreating_and_the_replacement_waits():
    rebooted = node("n1", 2)
    rebooted["status"]["nodeInfo"]["bootID"] = "boot-2"
    assert "recreate it by hand" in why(rejected(pod("bare", node="n1")), rebooted).next_step
    assert "controller replaces it" in why(owned(rejected(pod("web", node="n1")), REPLICA_SET), rebooted).next_step
    assert "n1 is Rebooted" in why(pod("replacement"), rebooted).summary


def test_twelve_thousand_rejected_pods_hold_nothing_and_are_a_line_for_each_owner_node_and_reason():
    failed = [owned(rejected(pod(f"web-{i}", node="n1"), message=f"try {i}"), REPLICA_SET) for i in range(12_000)]
    odd = owned(rejected(pod("odd", node="n1"), "OutOfnvidia.com/gpu"), REPLICA_SET)
    cluster = cluster_of(node("n1"), *failed, odd)
    assert [len(cause.pods) for cause in causes(Explainer(cluster, NOW), cluster.pods.rows.values())] == [12_000, 1]
    assert node_gpus(cluster)[0].free == 8


def test_seven_of_eight_takes_a_small_pod_and_tells_a_large_one_since_when():
    n1 = reporting(node("n1", 7, capacity=8), "Degraded")
    assert why(pod("small"), n1).verdict == "Fits"
    assert f"n1 has 8, with 1 unhealthy or missing since {SINCE}" in why(pod("large", 8), n1).summary


def test_a_gpu_that_fails_under_a_pod_leaves_none_free_and_names_the_pod():
    n1, holder = node("n1", 7, capacity=8), pod("all", 8, node="n1")
    (row,) = node_gpus(cluster_of(n1, holder))
    assert (row.gate, row.free, row.at_risk) == ("Degraded", 0, ("default/all",))
    assert "may have lost one" in why(holder, n1).details[0]


def test_a_gpu_that_was_never_registered_is_missed_by_the_expected_count():
    found = why(pod("large", 8), node("n1", 7, labels={names.EXPECTED_GPUS: "8"}))
    assert (found.verdict, found.numbers["unhealthy"]) == ("Degraded", 1)


def test_a_failed_mig_layout_is_said_and_not_taken_for_a_wrong_name():
    n1 = reporting(node("n1", 1, healthy=0, taints=STARTING), "MIGFailed")
    assert "n1 is MIGFailed" in why(pod("a", resource="nvidia.com/mig-1g.5gb"), n1).summary


def test_renamed_time_slices_run_one_pod_and_tell_the_other_the_name():
    n1 = node("n1", 4, resource="nvidia.com/gpu.shared", labels={names.EXPECTED_GPUS: "1"})
    assert why(pod("b", resource="nvidia.com/gpu.shared"), n1).verdict == "Fits"
    assert why(pod("a"), n1).numbers == {"asked": ["nvidia.com/gpu"], "offered": ["nvidia.com/gpu.shared"]}


def test_a_request_for_two_time_slices_is_blamed_and_slices_are_not_gpus():
    n1 = node("n1", 4, model="T4", labels={"nvidia.com/gpu.replicas": "4", "nvidia.com/gpu.count": "1"})
    found = why(owned(rejected(pod("web", 2, node="n1")), REPLICA_SET), n1)
    assert "The request is at fault" in found.next_step
    assert "4 time slices on 1 physical GPU" in found.details[-1]
    groups = by_model(node_gpus(cluster_of(n1, node("whole", 1, model="T4"))))
    assert [(g.unit, g.total("free"), g.total("cards")) for g in groups] == [("GPU", 1, 0), ("time slice", 4, 1)]


def test_eight_free_gpus_on_three_nodes_get_the_fewest_moves():
    found = why(pod("large", 8), *busy("a", 1, 1, 1, 1, 1), *busy("b", 3, 2), *busy("c", 6))
    assert "8 are free in all, but at most 3 together" in found.summary
    assert [(move["pod"], move["to"]) for move in found.numbers["moves"]] == [("b-0", "a"), ("b-1", "c")]


def test_holders_are_named_by_workload():
    objects = [node("n1"), *running(deployment("llama", 2, 3), ["n1", "n1"]), pod("notebook", 2, node="n1")]
    held = holdings(cluster_of(*objects), why(pod("a"), *objects))
    assert [(each.workload.kind, each.workload.name, each.held.total()) for each in held] == [
        ("Deployment", "llama", 6),
        ("Pod", "notebook", 2),
    ]
