"""Verdicts and plans, on dumps of the real controllers and on variations of them."""

import json
import shlex

import pytest
import yaml
from typer.testing import CliRunner

from gpugate.cli.main import app
from gpugate.diagnosis.rollouts.steps import kubectl
from gpugate.names import UNBLOCK_ROLLOUT
from gpugate.objects import Ref
from gpugate.sandbox import builders
from tests.rollouts.states import (
    DUMPS,
    EPOCH,
    EXTENSION,
    IMAGE,
    LWS,
    LWS_4X8,
    PAIR,
    RESIZE,
    STOCK,
    SURGE,
    State,
    budget,
)
from tests.scenario import STARTUP, taint

EVERY_DUMP = sorted(path.stem for path in DUMPS.iterdir())
ENDINGS = {"stuck": "Deadlocked", "fits": "NeverFits", "held": "Held"}


def run(*args):
    return CliRunner().invoke(app, [str(each) for each in args], catch_exceptions=False)


def expected(dump):
    return ENDINGS.get(dump.rpartition("-")[2], "Progressing")


@pytest.mark.parametrize("dump", EVERY_DUMP)
def test_each_dump_gets_its_verdict_also_moved_reordered_and_as_yaml(dump, tmp_path):
    moved = json.loads(json.dumps(State(dump).items[::-1]).replace('"default"', '"prod"'))
    (tmp_path / "moved.yaml").write_text(yaml.safe_dump_all(moved))
    for path in (DUMPS / f"{dump}.json", tmp_path / "moved.yaml"):
        entries = json.loads(run("rollouts", "--from", path, "-o", "json").stdout)
        assert [each["verdict"] for each in entries] == [expected(dump)]
    assert State(dump).assess(trust_unreported=False).verdict == expected(dump)


@pytest.mark.parametrize("dump", [each for each in EVERY_DUMP if "healthy" not in each])
def test_why_agrees_with_rollouts(dump):
    pod = State(dump).assess().rollout.waiting[0].name
    said = json.loads(run("why", pod, "--from", DUMPS / f"{dump}.json", "-o", "json").stdout)
    assert (said["verdict"] == "RolloutDeadlock") == (expected(dump) == "Deadlocked")


@pytest.mark.parametrize(
    ("dump", "passing", "rest", "plan"),
    [
        (IMAGE, 4, 2, "set maxUnavailable from 25% to 1 on Deployment/m"),
        (PAIR, 3, 2, "set maxUnavailable from 25% to 1 on Deployment/m"),
        (RESIZE, 12, 8, "set maxUnavailable from 25% to 2 on Deployment/m"),
        (LWS, 12, 8, "set partition from 1 to 0 on StatefulSet/m, then delete Pod/m-0"),
        (LWS_4X8, 48, 32, "set partition from 4 to 3 on StatefulSet/m, then delete Pod/m-3"),
        ("lws-1x8-to-2x4-partition-lowered-stuck", 12, 8, "delete Pod/m-0"),
        ("lws-size2-stuck", 24, 16, "set partition from 1 to 0 on StatefulSet/m, then delete Pod/m-0"),
        ("lws-cpu-leader-stuck", 24, 16, "set partition from 2 to 1 on StatefulSet/m, then delete Pod/m-1"),
        (SURGE, 16, 8, "set maxUnavailable from 0 to 1 and maxSurge from 1 to 0 on LeaderWorkerSet/m"),
        (STOCK, 3, 2, "set autoscaling.knative.dev/min-scale from 2 to 1 on Revision/m-00002"),
        (EXTENSION, 3, 2, "set targetReplicas from 2 to 1 and minScale from 2 to 1 on RolloutOrchestrator/m"),
        ("knative-ext-no-new-pod-fits-stuck", 4, 2, "None"),
        ("knative-serving-no-new-pod-fits-stuck", 4, 2, "None"),
    ],
)
def test_the_plan_is_the_write_that_frees_the_real_controller(dump, passing, rest, plan):
    found = State(dump).assess()
    assert (found.in_passing, found.at_rest, str(found.step)) == (passing, rest, plan)
    assert found.fix.commands


def terminating(state):
    state.pods(placed=True)[0]["metadata"]["deletionTimestamp"] = EPOCH


def spare_node(state):
    state.add(builders.node("spare"))


def starting_node(state, **metadata):
    state.add(builders.node("new", 0, healthy=None, taints=[taint(STARTUP)]), **metadata)


def failed_node(state):
    starting_node(state, creationTimestamp=EPOCH)


def foreign_node(state):
    state.add(builders.node("theirs", taints=[taint("team")]))


def cordoned(state):
    for node in state.items:
        if node["kind"] == "Node":
            node["spec"] = {"unschedulable": True}


@pytest.mark.parametrize("dump", [IMAGE, RESIZE, LWS, SURGE, STOCK, EXTENSION])
@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        (terminating, "Progressing"),
        (spare_node, "Progressing"),
        (starting_node, "Progressing"),
        (failed_node, "Deadlocked"),
        (foreign_node, "Deadlocked"),
        (cordoned, "NeverFits"),
    ],
)
def test_every_kind_shares_the_look_alikes(dump, change, verdict):
    change(state := State(dump))
    assert state.assess().verdict == verdict


def move_route(state):
    state.get("Route")["status"]["traffic"] = [{"revisionName": "m-00002", "percent": 100}]


@pytest.mark.parametrize(
    ("dump", "kind", "spec", "verdict"),
    [
        (IMAGE, "Deployment", {"paused": True}, "Held"),
        (IMAGE, "Deployment", {"strategy": {"type": "Recreate"}}, "Progressing"),
        (IMAGE, "Deployment", {"strategy": {"rollingUpdate": {"maxUnavailable": 1}}}, "Progressing"),
        (RESIZE, "Deployment", {"strategy": {"rollingUpdate": {"maxUnavailable": 0}}}, "Deadlocked"),
        (STOCK, "Service", {"traffic": [{"revisionName": "m-00001", "percent": 90}]}, "Held"),
        (SURGE, "LeaderWorkerSet", {"rolloutStrategy": {}}, "Progressing"),
    ],
)
def test_the_owners_settings_decide(dump, kind, spec, verdict):
    state = State(dump)
    state.get(kind)["spec"] |= spec
    assert state.assess().verdict == verdict


def test_once_the_route_has_moved_only_the_stages_floor_keeps_the_old_pod():
    move_route(state := State(EXTENSION))
    assert str(state.assess().step) == "set stageMinScale from 1 to 0 on StagePodAutoscaler/m-00001"
    state.get("StagePodAutoscaler", "m-00001")["spec"]["stageMinScale"] = 0
    assert state.assess().verdict == "Progressing"


def test_no_more_is_taken_while_a_new_pod_that_has_its_gpus_is_not_ready():
    state = State(LWS_4X8)
    state.items.remove(state.get("Pod", "m-3"))
    for name in ("m-4", "m-5"):
        state.get("Pod", name)["spec"]["nodeName"] = "gpu-2"
    assert state.assess().verdict == "Progressing"
    for name in ("m-4", "m-5"):
        state.get("Pod", name)["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
    assert str(state.assess().step).endswith("delete Pod/m-2")


def with_volume(pod):
    pod["spec"]["volumes"] = [{"name": "weights", "persistentVolumeClaim": {"claimName": "weights"}}]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda s: s.add(budget(0, {"app": "m"})), "disruption budget default/keep"),
        (lambda s: s.add(budget(1, {"app": "m"})), ""),
        (lambda s: s.add(builders.pod("vip", 2, priority=9), creationTimestamp="2099-01-01T00:00:00Z"), "default/vip"),
        (lambda s: s.add(builders.pod("older", 1), creationTimestamp=EPOCH), "default/older"),
        (lambda s: s.add(builders.pod("humble", 2, priority=-1)), ""),
        (lambda s: s.add(builders.pod("huge", 4, priority=9)), ""),
        (lambda s: with_volume(s.pods(placed=False)[0]), "persistent volumes"),
        (lambda s: [with_volume(pod) for pod in s.pods(True) + s.pods(False)], ""),
    ],
)
def test_a_step_is_withheld_unless_it_is_shown_to_be_safe(change, words):
    change(state := State(IMAGE))
    found = state.assess()
    assert found.verdict == "Deadlocked"
    assert words in found.hindrance
    assert (found.step is None) == bool(words)


def test_nothing_is_taken_for_a_rollout_that_could_not_finish():
    state = State(LWS)
    state.get("LeaderWorkerSet")["spec"]["replicas"] = 3
    assert "3 new replicas would not all fit" in state.assess().hindrance


def test_a_deployments_step_allows_for_the_replica_sets_worst_choice():
    state = State(PAIR)
    state.add(builders.node("gpu-1", 1))
    state.add(builders.node("gpu-2", 0, taints=[taint("repair")]))
    state.add(builders.pod("filler", 1, node="gpu-1"))
    state.add(builders.node("gpu-3", 1))
    state.pods(placed=True)[0]["spec"]["nodeName"] = "gpu-2"
    state.add(state.pods(placed=True)[1], name="third")["spec"]["nodeName"] = "gpu-3"
    state.add(builders.pod("filler-0", 1, node="gpu-0"))
    state.get("Deployment")["spec"] |= {"replicas": 2, "strategy": {"rollingUpdate": {"maxUnavailable": 0}}}
    found = state.assess()
    step = found.rollout.step(lambda pods: state.rollouts().room.fits([found.rollout.waiting[0].ask], pods))
    assert [pod.node for pod in step.victims] == ["gpu-2", "gpu-0"]


def test_the_fix_is_given_at_the_top_owner():
    state = State(IMAGE)
    state.own(state.get("Deployment"), "InferenceService", "serving.kserve.io/v1beta1")
    (command,) = state.assess().fix.commands
    assert "inferenceservice.serving.kserve.io/top" in command
    assert '"predictor":{"deploymentStrategy"' in command
    state = State(STOCK)
    state.own(state.get("Service"), "InferenceService", "serving.kserve.io/v1beta1")
    assert "spec.predictor.minReplicas of InferenceService/top" in state.assess().fix.advice


def test_a_ray_service_upgrade_is_explained_and_never_acted_on():
    state = State()
    state.add(builders.node("gpu-0", 2))
    status = {"activeServiceStatus": {"rayClusterName": "a"}, "pendingServiceStatus": {"rayClusterName": "b"}}
    meta = {"name": "ray", "namespace": "default"}
    state.add({"apiVersion": "ray.io/v1", "kind": "RayService", "metadata": meta, "spec": {}, "status": status})
    for name, node in (("a", "gpu-0"), ("b", None)):
        link = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "name": name, "uid": name, "controller": True}
        state.add(builders.pod(f"{name}-worker", 2, node=node, labels={"ray.io/cluster": name}), ownerReferences=[link])
    found = state.assess()
    assert (found.verdict, found.step) == ("Deadlocked", None)
    assert found.fix.commands == ("kubectl delete raycluster.ray.io/a -n default",)


@pytest.mark.parametrize(
    ("namespace", "workload", "allowed"),
    [(None, None, False), ("true", None, True), (None, "true", True), ("true", "false", False), (None, "yes", False)],
)
def test_the_nearest_annotation_opts_in_or_out(namespace, workload, allowed):
    state = State(IMAGE)
    space = state.add({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "default"}})
    for obj, value in ((space, namespace), (state.get("Deployment"), workload)):
        obj["metadata"].setdefault("annotations", {}).update({UNBLOCK_ROLLOUT: value} if value else {})
    assert state.rollouts().opted_in(state.assess().rollout) == allowed


def test_names_in_commands_are_quoted():
    command = kubectl("delete", Ref("v1", "Pod", "a b", "x; echo $(id)", ""))
    assert shlex.split(command) == ["kubectl", "delete", "pod/x; echo $(id)", "-n", "a b"]


def test_a_dump_can_be_planned_on_and_checked_but_not_acted_on():
    dump = DUMPS / f"{RESIZE}.json"
    assert "1. set maxUnavailable from 25% to 2" in run("unblock", "deploy/m", "--from", dump, "--dry-run").stdout
    assert run("rollouts", "--from", dump, "--check").exit_code == 3
    assert "1 rollout elsewhere" in run("rollouts", "--from", dump, "-n", "other").stdout
    for args, words in ((["deploy/m"], "add --dry-run"), (["m"], "KIND/NAME"), (["lws/m", "--dry-run"], "found no")):
        assert words in str(CliRunner().invoke(app, ["unblock", *args, "--from", str(dump)]).exception)
