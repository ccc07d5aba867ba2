"""Unblocking on a real control plane. Each test plays several workloads at once, each on nodes of its own."""

import asyncio
import json
import signal
import sys
from functools import partial
from pathlib import Path

import pytest

from gpugate.kube.api import Patch
from gpugate.kube.resources import DEPLOYMENTS, LEASES, NAMESPACES, PODS, REPLICA_SETS, STATEFUL_SETS
from gpugate.kube.rollouts import BY_KIND, KNATIVE_SERVICES, KNATIVE_TRAFFIC, LEADER_WORKER_SETS, REVISIONS
from gpugate.kube.unblocking import restore_all
from gpugate.names import GPU, ORIGINAL_VALUES, UNBLOCK_ROLLOUT
from gpugate.objects import annotations
from gpugate.sandbox import builders
from gpugate.sandbox.waiting import eventually
from tests.rollouts import doubles
from tests.rollouts.doubles import is_ready, running
from tests.rollouts.states import EXTENSION, STOCK, State, budget
from tests.scenario import account_token, advertised, allow, create, events, gpugate, log_lines, metric, stays, until

DEFAULT = {"maxSurge": "25%", "maxUnavailable": "25%"}
OPT_IN = {"metadata": {"annotations": {UNBLOCK_ROLLOUT: "true"}}}
PATIENCE = 120


class Model:
    """A Deployment or a LeaderWorkerSet with a pool of 8-GPU nodes to itself."""

    def __init__(self, box, name, resource=DEPLOYMENTS):
        self.box, self.name, self.resource = box, name, resource
        self.path = resource.path(name, "default")

    def manifest(self, replicas, gpus, image="model:1"):
        build = builders.deployment if self.resource is DEPLOYMENTS else doubles.leader_worker_set
        return build(self.name, replicas, gpus, image=image, nodeSelector={"pool": self.name})

    async def start(self, replicas, gpus, *, nodes=1, opt_in=True):
        for n in range(nodes):
            await create(self.box, builders.node(f"{self.name}-node-{n}", labels={"pool": self.name}))
        await create(self.box, self.manifest(replicas, gpus))
        if opt_in:
            await self.box.api.patch(self.path, OPT_IN)
        await until(self.serving, [("model:1", gpus)] * replicas, PATIENCE)
        return self

    async def edit(self, replicas, gpus, image="model:2"):
        await self.box.api.patch(self.path, {"spec": self.manifest(replicas, gpus, image)["spec"]})

    async def serving(self):
        pods = [pod for pod in await self.box.api.items(PODS.path()) if is_ready(pod)]
        containers = [p["spec"]["containers"][0] for p in pods if p["spec"].get("nodeSelector") == {"pool": self.name}]
        return [(each["image"], int(each["resources"]["limits"][GPU])) for each in containers]

    async def marked(self):
        return ORIGINAL_VALUES in annotations(await self.box.api.get(self.path))

    async def strategy(self):
        return (await self.box.api.get(self.path))["spec"]["strategy"]["rollingUpdate"]

    async def reasons(self):
        return [each["reason"] for each in await events(self.box) if each["involvedObject"]["name"] == self.name]

    async def hears(self, reason):
        async def heard():
            return reason in await self.reasons()

        await until(heard, True, PATIENCE)

    async def finishes(self, replicas, gpus):
        await until(self.serving, [("model:2", gpus)] * replicas, PATIENCE)
        await until(self.marked, False)
        assert self.resource is not DEPLOYMENTS or await self.strategy() == DEFAULT


async def documented_account(box, *, unblocking):
    """A kubeconfig with the rights in the docs' table, and those that the controller's other duties read with."""
    token = await account_token(box, "gate")
    await allow(box, "gate", ["leases", "events"], ["*"])
    await allow(box, "gate", ["nodes", "pods", "daemonsets", "jobs", "deployments", "replicasets"], ["list", "watch"])
    await allow(box, "gate", ["statefulsets", "poddisruptionbudgets"], ["list", "watch"])
    if unblocking:
        await allow(box, "gate", ["namespaces", "leaderworkersets"], ["list", "watch"])
        await allow(box, "gate", ["deployments", "statefulsets", "leaderworkersets"], ["get", "patch"])
        await allow(box, "gate", ["replicasets"], ["patch"])
        await allow(box, "gate", ["pods"], ["delete"])
    return box.kubeconfig_for(token)


async def next_leader(box, patience, **options):
    lease = LEASES.path("gpugate-controller", "default")
    if await box.api.find(lease):  # Spares the test the wait for the dead leader's term.
        await box.api.delete(lease)
    return await box.run("controller", f"--rollout-patience={patience}", **options)


async def test_the_controller_frees_deployments_that_opt_in_and_no_others(box):
    async def freed(name, before, after):
        model = await Model(box, name).start(*before)
        await model.edit(*after)
        await model.finishes(*after)
        await model.hears("UnblockRestored")
        assert await model.reasons() == ["RolloutDeadlock", "UnblockStep", "UnblockRestored"]

    async def kept(name, gpus, reason, **options):
        model = await Model(box, name).start(1, 8, **options)
        await model.edit(1, gpus)
        if reason:
            await model.hears(reason)
        return model

    async def broken():
        model = await Model(box, "broken").start(2, 4)
        await model.edit(2, 4, doubles.NEVER_READY)
        await until(model.serving, [("model:1", 4)], PATIENCE)
        return model

    kubeconfig = await documented_account(box, unblocking=True)
    controller = await box.run("controller", "--rollout-patience=1", kubeconfig=kubeconfig)
    await create(box, budget(0, {"app": "guarded"}))
    async with running(partial(doubles.start_pods, box.api), doubles.churn(box.api)):
        unasked, huge, guarded, half, *_ = await asyncio.gather(
            kept("unasked", 8, "RolloutDeadlock", opt_in=False),
            kept("huge", 16, None),
            kept("guarded", 8, "UnblockWithheld"),
            broken(),
            freed("image", (1, 8), (1, 8)),
            freed("pair", (2, 4), (2, 4)),
            freed("split", (1, 8), (2, 4)),
            freed("merge", (2, 4), (1, 8)),
        )
        await stays(half.serving, [("model:1", 4)], 4)
        for model in (unasked, huge, guarded):
            assert (await model.serving(), await model.strategy()) == ([("model:1", 8)], DEFAULT)
        assert (await unasked.reasons(), await huge.reasons()) == (["RolloutDeadlock"], [])
        assert await metric(controller, "gpugate_rollout_deadlocked", kind="Deployment", namespace="default") == 2

        await box.api.patch(NAMESPACES.path("default"), OPT_IN)
        await unasked.finishes(1, 8)
        await half.edit(2, 4)  # Its owner mends it.
        await half.finishes(2, 4)
    assert await metric(controller, "gpugate_rollout_deadlocked") == 1


async def test_a_killed_controller_loses_nothing_and_never_writes_over_the_owner(box):
    start_pods = partial(doubles.start_pods, box.api)
    async with running(start_pods):
        model, edited = await asyncio.gather(Model(box, "m").start(1, 8), Model(box, "edited").start(1, 8))
    await asyncio.gather(model.edit(2, 4), edited.edit(1, 8))

    controller = partial(next_leader, box)
    await (await controller(600)).kill()
    assert not await model.marked()
    second = await controller(0)
    for each in (model, edited):
        await until(each.marked, True)
    await second.kill()  # The strategy is changed, and no new pod is ready.
    await box.api.patch(edited.path, {"spec": {"strategy": {"rollingUpdate": {"maxUnavailable": "100%"}}}})
    third = await controller(0)
    await stays(model.strategy, DEFAULT | {"maxUnavailable": 2}, 3)
    await third.kill()
    async with running(start_pods):
        await until(model.serving, [("model:2", 4)] * 2)  # It ends with no controller.
        await controller(0)
        await model.finishes(2, 4)
        await until(edited.marked, False)
    assert (await edited.strategy())["maxUnavailable"] == "100%"


async def test_leader_worker_sets_finish_across_a_crash_and_their_crd_may_come_and_go(box):
    kubeconfig = await documented_account(box, unblocking=True)
    first = await next_leader(box, 1, kubeconfig=kubeconfig)
    await doubles.install(box.api, LEADER_WORKER_SETS)

    async def partition(name):
        leaders = await box.api.get(STATEFUL_SETS.path(name, "default"))
        return leaders["spec"]["updateStrategy"]["rollingUpdate"]["partition"]

    rounds = (doubles.start_pods, doubles.reconcile_leader_worker_sets)
    async with running(*(partial(each, box.api) for each in rounds), doubles.churn(box.api)):
        one = await Model(box, "one", LEADER_WORKER_SETS).start(1, 8)
        four = await Model(box, "four", LEADER_WORKER_SETS).start(4, 8, nodes=4)
        await one.edit(2, 4)
        await one.hears("RolloutDeadlock")
        await until(partial(partition, "one"), 0)
        await first.kill()  # Between lowering the partition and deleting the leader.
        await four.edit(8, 4)
        second = await next_leader(box, 1, kubeconfig=kubeconfig)
        await asyncio.gather(one.finishes(2, 4), four.finishes(8, 4))
    assert 1 <= (await four.reasons()).count("UnblockStep") <= 4
    assert await partition("four") == 0

    async def watched():
        return 'gpugate_watch_fresh{resource="leaderworkersets"}' in await second.metrics()

    assert await watched()
    await box.api.delete(f"{doubles.CRDS}/leaderworkersets.leaderworkerset.x-k8s.io")
    await until(watched, False, PATIENCE)
    assert await second.answers("/readyz")
    assert sum("RayService" in line["message"] for line in log_lines(second)) == 1


async def unblock(box, *args):
    command = (Path(sys.executable).with_name("gpugate"), "unblock", *args, "--kubeconfig", box.kubeconfig)
    return await asyncio.create_subprocess_exec(*command, stdin=-1, stdout=-1, stderr=asyncio.subprocess.STDOUT)


async def test_a_deadlock_is_predicted_and_the_command_sees_it_through_on_a_real_kubelet(box, tmp_path):
    machine = await box.add_node("gpu", labels={"pool": "m"}, status_seconds=1)
    await machine.start_plugin(8)
    await until(lambda: advertised(box, "gpu"), 8)
    model = await Model(box, "m").start(1, 8, nodes=0, opt_in=False)
    for name, manifest in (("same", model.manifest(1, 8)), ("split", model.manifest(2, 4))):
        (tmp_path / name).write_text(json.dumps(manifest))
    assert (await gpugate(box, "plan", "-f", tmp_path / "same"))[0] == 0
    assert "12 GPUs in passing and 8 at rest" in (await gpugate(box, "plan", "-f", tmp_path / "split"))[1]
    await model.edit(2, 4)

    async def plan():
        return json.loads((await gpugate(box, "unblock", "deploy/m", "--dry-run", "-o", "json"))[1])["plan"]

    await until(plan, ["set maxUnavailable from 25% to 2 on Deployment/m"])
    declined = await unblock(box, "deploy/m")
    assert "nothing was changed" in (await declined.communicate(b"n\n"))[0].decode()
    assert (await model.marked(), await model.serving()) == (False, [("model:1", 8)])

    agreed = await unblock(box, "deployment/m")
    output = (await agreed.communicate(b"y\n"))[0].decode()
    assert agreed.returncode == 0, output
    assert "Unblocking: set maxUnavailable from 25% to 2 on Deployment/m." in output
    assert (await model.serving(), await model.strategy()) == ([("model:2", 4)] * 2, DEFAULT)
    assert await model.reasons() == ["UnblockStep", "UnblockRestored"]


async def test_an_interrupted_command_restores_and_a_killed_one_can_be_cleaned_up_after(box):
    async with running(partial(doubles.start_pods, box.api)):
        models = await asyncio.gather(*(Model(box, name).start(2, 4, opt_in=False) for name in ("stop", "kill")))
    for model, how in zip(models, (signal.SIGINT, signal.SIGKILL), strict=True):
        await model.edit(2, 4)
        command = await unblock(box, f"deploy/{model.name}", "--yes")
        await until(model.serving, [("model:1", 4)])
        command.send_signal(how)
        await command.communicate()
    assert [await model.marked() for model in models] == [False, True]
    assert len(await restore_all(box.api)) == 1
    assert await restore_all(box.api) == []
    assert [await model.strategy() for model in models] == [DEFAULT] * 2
    assert not any(ORIGINAL_VALUES in annotations(each) for each in await box.api.items(REPLICA_SETS.path()))


@pytest.mark.parametrize(
    ("flags", "reason"),
    [([], "UnblockFailed"), (["--no-unblock-rollouts"], "UnblockWithheld"), (["--dry-run"], "UnblockStep")],
)
async def test_a_controller_that_may_not_write_names_the_deadlock_and_stays_ready(box, flags, reason):
    kubeconfig = box.kubeconfig if flags else await documented_account(box, unblocking=False)
    controller = await box.run("controller", "--rollout-patience=0", *flags, kubeconfig=kubeconfig)
    async with running(partial(doubles.start_pods, box.api)):
        model = await Model(box, "m").start(1, 8)
    await model.edit(1, 8)
    await model.hears(reason)
    await stays(model.strategy, DEFAULT, 3)
    assert sorted(await model.reasons()) == ["RolloutDeadlock", reason]
    assert await controller.answers("/readyz")


async def load_knative(box, dump, namespace):
    """The dump's Knative objects and pods, with nothing to reconcile them."""
    node = f"{namespace}-node"
    await create(
        box, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}, builders.node(node, 2)
    )
    await box.api.patch(NAMESPACES.path(namespace), OPT_IN)
    for obj in State(dump).items:
        if obj["kind"] == "Pod" or (obj["kind"] in BY_KIND and "knative" in obj["apiVersion"]):
            resource = BY_KIND.get(obj["kind"], PODS)
            kept = ("name", "labels", "annotations", "ownerReferences")
            obj["metadata"] = {key: value for key, value in obj["metadata"].items() if key in kept}
            obj["status"].pop("observedGeneration", None)
            if resource is PODS:
                obj["spec"]["nodeSelector"] = {"kubernetes.io/hostname": node}
                obj["spec"] |= {"nodeName": node} if "nodeName" in obj["spec"] else {}
            made = await box.api.create(resource.path(namespace=namespace), obj)
            if resource is PODS:
                await box.api.patch(PODS.path_of(made, "status"), {"status": obj["status"]}, Patch.STRATEGIC)


async def test_knative_gets_exactly_the_writes_that_work_and_a_reverter_is_not_fought(api_server):
    box, api = api_server, api_server.api
    await doubles.install(api, KNATIVE_SERVICES, REVISIONS, *KNATIVE_TRAFFIC)
    for namespace, dump in (("stock", STOCK), ("staged", EXTENSION), ("gitops", STOCK)):
        await load_knative(box, dump, namespace)
    min_scale, revision = "autoscaling.knative.dev/min-scale", REVISIONS.path("m-00002", "stock")
    original = annotations(await api.get(revision))

    async def notes():
        return annotations(await api.get(revision))

    async def stage():
        old, new = (await api.get(BY_KIND["RolloutOrchestrator"].path("m", "staged")))["spec"]["stageTargetRevisions"]
        return old["minScale"], old["targetReplicas"], new["minScale"], new["targetReplicas"]

    async def revert():
        await api.patch(REVISIONS.path("m-00002", "gitops"), {"metadata": {"annotations": {min_scale: "2"}}})

    async with running(revert):
        await box.run("controller", "--rollout-patience=0")
        await until(notes, original | {min_scale: "1"})
        await until(stage, (1, 0, 1, 1))
        await eventually(lambda: events(box, "UnblockReverted"), "it backs off", PATIENCE)
    steps = [each["involvedObject"]["namespace"] for each in await events(box, "UnblockStep")]
    assert sorted(steps) == ["gitops"] * 3 + ["staged", "stock"]
    assert (await notes(), await stage()) == (original | {min_scale: "1"}, (1, 0, 1, 1))

    await api.patch(KNATIVE_SERVICES.path("m", "stock"), {"status": {"latestReadyRevisionName": "m-00002"}})
    await until(notes, original)
    moved = {"status": {"traffic": [{"revisionName": "m-00002", "percent": 100}]}}
    await api.patch(BY_KIND["Route"].path("m", "staged"), moved)
    await until(stage, (1, 0, 2, 1))
