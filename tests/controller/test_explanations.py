from gpugate.kube.resources import PODS
from gpugate.sandbox.builders import deployment, node, pod
from tests.scenario import create, delete_pod, events, log_lines, metric, pods_of, stays, until, until_unschedulable


async def said(box, name):
    return [each["reason"] for each in await events(box) if each["involvedObject"]["name"] == name]


async def test_a_verdict_is_posted_once_and_again_only_when_it_changes_also_across_a_restart(box):
    await create(box, node("a"), node("b", healthy=None), pod("huge", 16))
    await create(box, *(pod(f"{name}-{size}", size, node=name) for name in "ab" for size in (1, 5)), pod("large", 6))
    await until_unschedulable(box, "huge")
    first = await box.run("controller")
    await until(lambda: said(box, "huge"), ["NeverFits"])
    await until(lambda: said(box, "large"), ["Full"])

    await delete_pod(box, "a-1")  # Other numbers, and the same verdict.
    await stays(lambda: said(box, "large"), ["Full"], 3)
    await delete_pod(box, "b-1")
    await until(lambda: said(box, "large"), ["Full", "Fragmented"])
    assert sum("huge" in str(line) for line in log_lines(first)) == 1

    await first.stop()
    await create(box, pod("newcomer", 32))
    await box.run("controller")
    await until(lambda: said(box, "newcomer"), ["NeverFits"])
    assert (await said(box, "huge"), await said(box, "large")) == (["NeverFits"], ["Full", "Fragmented"])
    huge = await box.api.get(PODS.path("huge", "default"))
    assert [each["manager"] for each in huge["metadata"]["managedFields"] if each.get("subresource")] == [
        "kube-scheduler"
    ]
    assert not huge["metadata"].get("annotations")


async def test_replicas_and_gpus_are_exported_by_workload_and_model(box):
    await create(box, node("a100", model="A100"), node("a40", model="A40"), pod("notebook", 1, node="a40"))
    for gpu, replicas in (("a100", 1), ("a40", 3)):
        each = deployment(gpu, replicas, 2, labels={"model": "llama"}, nodeSelector={"kubernetes.io/hostname": gpu})
        each["spec"]["selector"] = {"matchLabels": {"model": "llama"}}
        await create(box, each)
    controller = await box.run("controller")
    await until(lambda: metric(controller, "gpugate_workload_gpus", workload="a40", model="A40"), 6)
    await until(lambda: metric(controller, "gpugate_workload_replicas", kind="Deployment", model="A100"), 1)

    ready = {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    await box.api.patch(PODS.path_of((await pods_of(box, "a40"))[0], "status"), ready)
    await until(lambda: metric(controller, "gpugate_workload_ready_replicas", workload="a40"), 1)
    assert await metric(controller, "gpugate_workload_gpus", kind="Pod") == 1
    assert "notebook" not in await controller.metrics()
