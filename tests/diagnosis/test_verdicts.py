import pytest

from gpugate import names
from gpugate.capacity.node import Refusal
from gpugate.diagnosis.verdicts import Verdict
from gpugate.sandbox.builders import node, pod
from tests.diagnosis.clusters import (
    REQUIRED,
    SINCE,
    anti_affinity,
    budget,
    busy,
    having,
    owned,
    refused,
    rejected,
    terminating,
    thing,
    why,
)

STARTUP, STATUS, QUARANTINE = ({"key": key, "effect": "NoSchedule"} for key in names.TaintKeys().all)
TEAM = {"key": "team", "value": "a", "effect": "NoSchedule"}
NOT_READY = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}
CORDONED = having(node("n"), spec={"unschedulable": True})
ANY_TAINT = [{"operator": "Exists"}]
NO_SLOTS = node("n")
NO_SLOTS["status"]["allocatable"]["pods"] = "0"


def nominee(gpus, priority):
    return having(pod("nominee", gpus, priority=priority), status={"nominatedNodeName": "n"})


CASES = {
    "has a node": ("Scheduled", pod("p", node="n"), [node("n")], "on n"),
    "has room": ("Fits", pod("p", 4), busy("n", 4), "on n"),
    "no report, so as advertised": ("Fits", pod("p", 8), [node("n", healthy=None)], "on n"),
    "tolerates the taint": ("Fits", pod("p", tolerations=ANY_TAINT), [node("n", taints=[TEAM])], "on n"),
    "tolerates the cordon": ("Fits", pod("p", tolerations=ANY_TAINT), [CORDONED], "on n"),
    "a rejected pod holds nothing": ("Fits", pod("p", 8), [node("n"), rejected(pod("r", 8, node="n"))], "on n"),
    "a lesser nominee": ("Fits", pod("p", 8, priority=5), [node("n"), nominee(8, 4)], "on n"),
    "its own nomination": ("Fits", nominee(8, 0), [node("n")], "on n"),
    "an equal nominee": ("Full", pod("p", priority=5), [node("n"), nominee(8, 5)], "0 of 8"),
    "all taken": ("Full", pod("p", 4), busy("n", 6), "2 of 8 are free"),
    "a terminating holder": ("Full", pod("p"), [node("n"), terminating(pod("h", 8, node="n"))], "0 of 8"),
    "free only on other models": (
        "Full",
        pod("p", nodeSelector={"nvidia.com/gpu.product": "A100"}),
        [*busy("a", 8, model="A100"), node("b", model="A40")],
        "on the 1 node",
    ),
    "a closed node that is busy too": ("Full", pod("p"), [*busy("a", 8), *busy("b", 8, healthy=0)], "0 of 8"),
    "scattered": ("Fragmented", pod("p", 4), [*busy("a", 6), *busy("b", 6)], "4 are free in all"),
    "too many GPUs": ("NeverFits", pod("p", 16), [node("n")], "16 GPUs; the largest node has 8 GPUs"),
    "too much CPU": ("NeverFits", pod("p", cpu="4"), [node("n", cpu="3500m")], "4 CPU; the largest node has 3.5 CPU"),
    "too much memory": ("NeverFits", pod("p", memory="1Ti"), [node("n")], "512Gi memory"),
    "each on another node": ("NeverFits", pod("p", 8, cpu="60"), [node("a", cpu="8"), node("b", 4)], "together"),
    "too large for a closed node too": ("NeverFits", pod("p", 16), [node("n", healthy=0)], "8 GPUs"),
    "too large for the selected model": (
        "NeverFits",
        pod("p", 8, nodeSelector={"kubernetes.io/hostname": "b"}),
        [node("a"), node("b", 4)],
        "that its selectors allow",
    ),
    "no GPU node": ("NeverFits", pod("p"), [node("n", 0, healthy=None)], "no GPU node"),
    "one unhealthy": ("Degraded", pod("p", 8), [node("n", 7, capacity=8)], "1 unhealthy"),
    "unhealthy and busy": ("Degraded", pod("p", 8), busy("n", 1, gpus=7, capacity=8), "1 unhealthy"),
    "overstated": ("WaitingForPlugin", pod("p"), [node("n", healthy=0)], "Overstated"),
    "the taint alone": ("WaitingForPlugin", pod("p"), [node("n", healthy=None, taints=[STATUS])], "on n"),
    "closed to all": ("WaitingForPlugin", pod("p", tolerations=ANY_TAINT), [node("n", healthy=0)], "on n"),
    "still booting": ("WaitingForPlugin", pod("p"), [node("n", 0, taints=[STARTUP, NOT_READY])], "on n"),
    "confirmed, not yet advertised": ("WaitingForPlugin", pod("p"), [node("n", 0, healthy=8)], "on n"),
    "a dead plugin and no daemon": ("WaitingForPlugin", pod("p"), [node("n", 0, capacity=8, healthy=None)], "on n"),
    "the extender wants a report": (
        "WaitingForPlugin",
        refused(pod("p"), f"0/1 nodes are available: 1 {Refusal.NO_REPORT}."),
        [node("n", healthy=None)],
        "no GPU report",
    ),
    "set aside": ("Quarantined", pod("p"), [node("n", taints=[QUARANTINE]), *busy("b", 8)], "on n"),
    "set aside, taint withheld": ("Quarantined", pod("p"), [node("n", annotations={names.QUARANTINE: "{}"})], "on n"),
    "MIG only": ("WrongResource", pod("p"), [node("n", 7, resource="nvidia.com/mig-1g.5gb")], "mig-1g.5gb"),
    "MIG asked of whole GPUs": ("WrongResource", pod("p", resource="nvidia.com/mig-1g.5gb"), [node("n")], "offer"),
    "CPU is taken": (
        "ShortOfCpuOrMemory",
        pod("p", cpu="8"),
        [node("n"), pod("hog", 0, cpu="60", node="n")],
        "needs 8 CPU and the closest node, n, has 4 CPU left",
    ),
    "no pod slot": ("ShortOfCpuOrMemory", pod("p"), [NO_SLOTS, *busy("b", 8)], "pod slot"),
    "selects nothing": ("Constrained", pod("p", nodeSelector={"zone": "x"}), [node("n")], "matches none"),
    "another owner's taint": ("Constrained", pod("p"), [node("n", taints=[TEAM])], "team=a:NoSchedule"),
    "cordoned": ("Constrained", pod("p"), [CORDONED], "unschedulable"),
    "not ready": ("Constrained", pod("p"), [node("n", taints=[NOT_READY])], "not-ready"),
    "the only large node is tainted": ("Constrained", pod("p", 8), [node("a", taints=[TEAM]), node("b", 4)], "team"),
    "gated": ("SchedulingGated", pod("p", schedulingGates=[{"name": "kueue"}]), [node("n")], "kueue"),
    "refused by the kubelet": ("Rejected", rejected(pod("p", node="n"), "OutOfnvidia.com/gpu"), [node("n")], "OutOf"),
    "a DRA node": ("Unknown", pod("p"), [node("n", 0, healthy=None, labels={names.EXEMPT: "true"})], "exempt"),
    "shunned": (
        "Unknown",
        pod("p", labels={"app": "x"}),
        [node("n"), pod("h", 0, node="n", affinity=anti_affinity(app="x"))],
        "other pods' anti-affinity",
    ),
    "not the one shunned": ("Fits", pod("p"), [node("n"), pod("h", 0, node="n", affinity=anti_affinity(app="x"))], "n"),
    "no scheduler": ("Unknown", having(pod("p"), metadata={"creationTimestamp": SINCE}), [node("n")], "no scheduler"),
}


@pytest.mark.parametrize(("verdict", "asker", "others", "words"), CASES.values(), ids=CASES)
def test_the_verdict_and_its_numbers(verdict, asker, others, words):
    found = why(asker, *others)
    assert found.verdict == verdict
    assert words in found.summary
    assert why(asker, *others, trust_unreported=False, every_pod=False) == found, "the controller must say the same"


def test_the_table_has_every_verdict_that_is_not_about_a_rollout():
    assert {case[0] for case in CASES.values()} == set(Verdict) - {Verdict.ROLLOUT_DEADLOCK}


@pytest.mark.parametrize(
    "spec",
    [
        {"affinity": anti_affinity(app="x")},
        {"affinity": {"podAffinity": {REQUIRED: [{"topologyKey": "zone"}]}}},
        {"topologySpreadConstraints": [{"whenUnsatisfiable": "DoNotSchedule"}]},
        {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]},
        {"initContainers": [{"name": "c", "ports": [{"containerPort": 80, "hostPort": 80}]}]},
        {"resourceClaims": [{"name": "c"}]},
        {"schedulerName": "volcano"},
    ],
    ids=lambda spec: next(iter(spec)),
)
def test_an_unmodelled_rule_turns_fits_into_unknown_and_leaves_full_alone(spec):
    assert why(pod("p", **spec), node("n")).verdict == "Unknown"
    assert why(pod("p", **spec), *busy("n", 8)).verdict == "Full"


@pytest.mark.parametrize(
    ("said", "verdict"),
    [
        (
            "0/2 nodes are available: 1 Insufficient cpu, 1 Too many pods. preemption: 0/2 nodes are available: 2 No",
            "Fits",
        ),
        ("no nodes available to schedule pods", "Fits"),
        ("0/2 nodes are available: 1 Insufficient cpu, 1 node(s) had a reason of the future.", "Unknown"),
        ("0/2 nodes are available: pod has unbound immediate PersistentVolumeClaims.", "Unknown"),
        (f"0/1 nodes are available: 1 {Refusal.SILENT}.", "Unknown"),
        ("running PreBind plugin: timed out", "Unknown"),
    ],
)
def test_the_schedulers_objection_is_stale_only_if_gpugate_counts_the_same_thing(said, verdict):
    assert why(refused(pod("p"), said), node("n")).verdict == verdict


def moves(found):
    return [(each["pod"], each["to"]) for each in found.numbers["moves"]]


def test_one_large_move_is_preferred_to_two_small_ones():
    assert moves(why(pod("p", 8), *busy("a", 1, 1), *busy("b", 4), *busy("c", 7))) == [("b-0", "a")]


def test_moves_are_packed_exactly_where_best_fit_would_fail():
    others = [*busy("a", 3, 2, 2, 0, gpus=16), node("b", 4), node("c", 3)]
    assert sorted(moves(why(pod("p", 16), *others))) == [("a-0", "c"), ("a-1", "b"), ("a-2", "b")]


def test_a_pod_is_not_moved_where_its_selector_forbids_or_off_its_daemon_set():
    pinned = pod("pinned", 4, node="a", nodeSelector={"kubernetes.io/hostname": "a"})
    daemon = owned(pod("daemon", 4, node="b"), thing("apps/v1", "DaemonSet", "d"))
    found = why(pod("p", 8), node("a"), node("b"), pinned, daemon)
    assert moves(found) == []
    assert found.next_step.startswith("No moves would free a node.")


@pytest.mark.parametrize(("allowed", "count"), [(2, 2), (1, 0)])
def test_moves_respect_disruption_budgets(allowed, count):
    found = why(pod("p", 8), *busy("a", 2, 2), *busy("b", 2, 2), budget(allowed))
    assert len(moves(found)) == count
    assert ("default/keep" in found.next_step) == (count == 0)
