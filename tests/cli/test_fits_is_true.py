"""`Fits` against the real kube-scheduler. GPUGATE_TEST_CLUSTERS sets how many seeded clusters are tried.

The clusters share an API server and are kept apart by a node label. The scheduler starts only after `why` has answered.
"""

import asyncio
import os
import random
from collections import Counter

from gpugate import names
from gpugate.kube.resources import PODS, Resource
from gpugate.objects import condition
from gpugate.sandbox.builders import node, pod
from gpugate.sandbox.waiting import eventually
from tests.cli.commands import gpugate
from tests.diagnosis.clusters import REQUIRED, anti_affinity, having
from tests.scenario import create, taint

CLUSTERS = int(os.environ.get("GPUGATE_TEST_CLUSTERS", "100"))
PRIORITIES = {"low": 10, "middle": 20, "high": 30}
SHARED = "nvidia.com/gpu.shared"
TAINTS = [
    {"key": "team", "value": "a", "effect": "NoSchedule"},
    {"key": "team", "value": "b", "effect": "NoExecute"},
    {"key": "spot", "effect": "PreferNoSchedule"},
    taint("node.kubernetes.io/not-ready"),
    *map(taint, names.TaintKeys().all),
]
TOLERATIONS = [
    {"key": "team", "operator": "Exists"},
    {"key": "team", "value": "a"},
    {"key": "team", "value": "b", "effect": "NoSchedule"},
    {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"},
    {"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoSchedule"},
]
EXPRESSIONS = [
    {"key": "zone", "operator": "In", "values": ["a", "b"]},
    {"key": "zone", "operator": "NotIn", "values": ["a"]},
    {"key": "zone", "operator": "Exists"},
    {"key": "zone", "operator": "DoesNotExist"},
    {"key": "generation", "operator": "Gt", "values": ["1"]},
    {"key": "generation", "operator": "Lt", "values": ["3"]},
]


class Dice(random.Random):
    def chance(self, share):
        return self.random() < share


def random_node(dice, name, cluster):
    installed = dice.choice([1, 2, 4, 8, 8])
    gpus = dice.choice([installed] * 6 + [installed - 1, 0])
    labels = {"cluster": cluster, "generation": str(dice.randint(1, 4))}
    labels |= {"zone": dice.choice("abc")} if dice.chance(0.8) else {}
    made = node(
        name,
        gpus,
        capacity=installed,
        resource=SHARED if dice.chance(0.08) else names.GPU,
        healthy=dice.choice([gpus, None]),
        cpu=dice.choice(["3500m", "8", "16"]),
        memory=dice.choice(["16Gi", "32G", "64Gi"]),
        labels=labels,
        taints=[dice.choice(TAINTS)] if dice.chance(0.3) else [],
    )
    rest = {
        "pods": dice.choice(["2", "110", "110"]),
        "ephemeral-storage": "10Gi",
        "example.com/nic": dice.choice("012"),
    }
    for side in ("capacity", "allocatable"):
        made["status"][side] |= rest
    return having(made, spec={"unschedulable": dice.chance(0.08)})


def random_pod(dice, name, sizes, **spec):
    cpu, memory = dice.choice([None, "500m", "1.5", "4"]), dice.choice([None, "1Gi", "8Gi", "16e9"])
    made = pod(name, dice.choice(sizes), cpu=cpu, memory=memory, **spec)
    resources = made["spec"]["containers"][0]["resources"]
    if dice.chance(0.15):
        extra = dice.choice([{"example.com/nic": "1"}, {"ephemeral-storage": "6Gi"}])
        resources["requests"] |= extra
        resources["limits"] |= extra
    for i in range(dice.choice([0, 0, 0, 1, 2])):
        limits = {names.GPU: dice.choice("012"), "cpu": dice.choice("13")}
        init = {"name": f"init-{i}", "image": "init", "resources": {"limits": limits}}
        made["spec"].setdefault("initContainers", []).append(
            init | ({"restartPolicy": "Always"} if dice.chance(0.5) else {})
        )
    return made


def random_asker(dice, cluster):
    spec = {"nodeSelector": {"cluster": cluster}, "tolerations": dice.sample(TOLERATIONS, dice.randint(0, 2))}
    if dice.chance(0.15):
        spec["nodeSelector"]["zone"] = dice.choice("ab")
    if dice.chance(0.3):
        terms = [{"matchExpressions": dice.sample(EXPRESSIONS, dice.randint(1, 2))} for _ in range(dice.randint(1, 2))]
        spec["affinity"] = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}
    if dice.chance(0.03):
        spec["schedulingGates"] = [{"name": "example.com/queue"}]
    if dice.chance(0.02):
        spec["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "absent"}}]
    labels = {"asker": cluster}
    return random_pod(dice, cluster, [1, 1, 1, 2, 2, 4, 8], labels=labels, priorityClassName="middle", **spec)


async def make_cluster(box, seed):
    dice, cluster = Dice(seed), f"seed-{seed}"
    for name in (f"{cluster}-n{i}" for i in range(dice.randint(1, 4))):
        await create(box, random_node(dice, name, cluster))
        for i in range(dice.randint(0, 2)):
            spec = {"affinity": anti_affinity(asker=cluster)} if dice.chance(0.02) else {}
            holder = await create(box, random_pod(dice, f"{name}-{i}", [0, 1, 1, 2, 4], node=name, **spec))
            if dice.chance(0.15):
                await set_status(box, holder, phase=dice.choice(["Succeeded", "Failed"]))
            elif dice.chance(0.15):
                await box.api.delete(PODS.path_of(holder), {"gracePeriodSeconds": 3600})
        if dice.chance(0.15):  # It matches no node and may not preempt, so it keeps its nomination.
            spec = {"priorityClassName": dice.choice(list(PRIORITIES)), "nodeSelector": {"cluster": "none"}}
            nominee = await create(box, random_pod(dice, name, [1, 4], namespace="kube-system", **spec))
            await set_status(box, nominee, nominatedNodeName=name)
    await create(box, random_asker(dice, cluster))


async def set_status(box, obj, **status):
    await box.api.patch(PODS.path_of(obj, "status"), {"status": status})


async def test_fits_is_said_exactly_when_the_scheduler_binds(api_server):
    box = api_server
    for name, value in PRIORITIES.items():
        body = {"metadata": {"name": name}, "value": value, "preemptionPolicy": "Never"}
        await box.api.create(Resource("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses").path(), body)
    for first in range(0, CLUSTERS, 10):
        await asyncio.gather(*(make_cluster(box, seed) for seed in range(first, min(first + 10, CLUSTERS))))
    causes = (await gpugate("why", "--kubeconfig", box.kubeconfig, "-o", "json")).data
    verdicts = {name: cause["verdict"] for cause in causes for name in cause["pods"]}
    assert len(verdicts) == CLUSTERS

    async def all_judged():
        askers = await box.api.items(PODS.path(), labelSelector="asker")
        return all(condition(each, "PodScheduled") for each in askers) and askers

    await box.start_scheduler()
    askers = await eventually(all_judged, "the scheduler to try every pod", 200)
    bound = {each["metadata"]["name"] for each in askers if each["spec"].get("nodeName")}
    print(f"{len(bound)} of {CLUSTERS} bound; verdicts: {dict(Counter(verdicts.values()).most_common())}")
    unknown = {name for name, verdict in verdicts.items() if verdict == "Unknown"}
    assert {name for name, verdict in verdicts.items() if verdict == "Fits"} == bound - unknown
    assert len(unknown) < CLUSTERS / 10 < len(bound) < CLUSTERS * 0.9, "the sample must try both answers"
