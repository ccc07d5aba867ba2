"""`gpugate plan` on a change to a workload that exists."""

import json
from copy import deepcopy

import pytest
from typer.testing import CliRunner

from gpugate.cli.main import app
from gpugate.names import GPU
from gpugate.sandbox import builders
from tests.rollouts.states import LWS, RESIZE, STOCK, State


def at_rest(dump):
    """The dump as it was before its edit, and its workload."""
    state = State(dump)
    state.items = [o for o in state.items if o not in state.pods(placed=False)]
    if dump == STOCK:
        state.items = [o for o in state.items if "m-00002" not in o["metadata"]["name"]]
        state.get("Service")["status"]["latestCreatedRevisionName"] = "m-00001"
        return state, state.get("Service")
    workload = state.get("Deployment" if dump == RESIZE else "LeaderWorkerSet")
    workload["spec"]["replicas"] = 1
    return state, workload


def template(workload):
    spec = workload["spec"]
    return spec.get("template") or spec["leaderWorkerTemplate"]["workerTemplate"]


def plan(state, manifest, folder):
    (folder / "new.json").write_text(json.dumps(manifest))
    dump = state.save(folder / "dump.json")
    result = CliRunner().invoke(app, ["plan", "-f", str(folder / "new.json"), "--from", str(dump), "-o", "json"])
    return result.exit_code, json.loads(result.stdout)[0]


def edited(workload, gpus, **spec):
    manifest = deepcopy(workload)
    template(manifest)["spec"]["containers"][0] |= {"image": "model:9", "resources": {"limits": {GPU: gpus}}}
    manifest["spec"] |= spec
    return manifest


@pytest.mark.parametrize(("dump", "advice"), [(RESIZE, "maxUnavailable: 2"), (LWS, "with replicas: 1")])
def test_one_of_eight_to_two_of_four_is_predicted_to_deadlock(dump, advice, tmp_path):
    state, workload = at_rest(dump)
    code, said = plan(state, edited(workload, 4, replicas=2), tmp_path)
    assert (code, said["verdict"]) == (3, "RolloutDeadlock")
    assert "1 x 8 to 2 x 4 needs 12 GPUs in passing and 8 at rest" in said["summary"]
    assert advice in said["nextStep"]


def rolling(surge, unavailable):
    return {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}


@pytest.mark.parametrize(
    ("dump", "gpus", "spec", "spare", "verdict"),
    [
        (RESIZE, 8, {}, 0, "RolloutDeadlock"),
        (RESIZE, 8, {}, 8, "Fits"),
        (RESIZE, 8, {"strategy": rolling(0, 1)}, 0, "Fits"),
        (RESIZE, 4, {"replicas": 2, "strategy": rolling(0, 1)}, 0, "RolloutDeadlock"),
        (RESIZE, 4, {"replicas": 2, "strategy": rolling(0, 2)}, 0, "Fits"),
        (RESIZE, 4, {"replicas": 2, "strategy": {"type": "Recreate"}}, 0, "Fits"),
        (RESIZE, 16, {}, 0, "NeverFits"),
        (LWS, 8, {}, 0, "Fits"),
        (LWS, 4, {"replicas": 2}, 4, "Fits"),
        (
            LWS,
            8,
            {"rolloutStrategy": {"rollingUpdateConfiguration": rolling(1, 0)["rollingUpdate"]}},
            0,
            "RolloutDeadlock",
        ),
        (STOCK, 1, {}, 0, "RolloutDeadlock"),
        (STOCK, 1, {}, 1, "Fits"),
    ],
)
def test_the_strategy_and_the_spare_gpus_decide(dump, gpus, spec, spare, verdict, tmp_path):
    state, workload = at_rest(dump)
    state.add(builders.node("spare", spare))
    assert plan(state, edited(workload, gpus, **spec), tmp_path)[1]["verdict"] == verdict


@pytest.mark.parametrize("dump", [RESIZE, LWS, STOCK])
def test_applying_the_same_template_starts_no_rollout(dump, tmp_path):
    state, workload = at_rest(dump)
    manifest = deepcopy(workload)
    template(workload)["spec"]["dnsPolicy"] = "ClusterFirst"
    assert plan(state, manifest, tmp_path)[1]["verdict"] == "Fits"
