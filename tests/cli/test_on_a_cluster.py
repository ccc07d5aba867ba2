import asyncio
import json
import signal
import sys

from gpugate.kube.resources import AUTOSCALERS, DEPLOYMENTS, Resource
from gpugate.sandbox.builders import deployment, node, pod
from tests.cli.commands import gpugate, start
from tests.diagnosis.clusters import thing
from tests.scenario import count, create, until

RBAC = "rbac.authorization.k8s.io/v1"


async def test_workloads_made_by_the_real_controllers_are_counted_checked_and_explained(box):
    await create(box, node("a100", model="A100"), node("a40", 2, model="A40"))
    for gpu, replicas in (("a100", 1), ("a40", 3)):
        each = deployment(gpu, replicas, labels={"model": "llama"}, nodeSelector={"kubernetes.io/hostname": gpu})
        each["spec"]["selector"] = {"matchLabels": {"model": "llama"}}
        await box.api.create(DEPLOYMENTS.path(namespace="default"), each)
    target = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "a100"}, "maxReplicas": 4}
    await create(box, thing(AUTOSCALERS.api_version, AUTOSCALERS.kind, "hpa", spec=target))

    async def placed():
        return await count(box, "a40"), len(await box.api.items("/api/v1/pods", fieldSelector="spec.nodeName!="))

    await until(placed, (3, 3))

    async def ask(*args):
        return (await gpugate(*args, "--kubeconfig", box.kubeconfig, "--context", "sandbox", "-o", "json")).data

    rows = (await ask("status", "--by", "workload"))["workloads"]
    assert [(row["kind"], row["name"], row["model"], row["replicas"]) for row in rows] == [
        ("Deployment", "a100", "A100", 1),
        ("Deployment", "a40", "A40", 2),
        ("Deployment", "a40", "<pending>", 1),
    ]
    overlap = next(each for each in await ask("check") if each["subject"] == "default/Deployment/a100")
    assert overlap["numbers"] == {
        "seen": 4,
        "owned": 1,
        "autoscalers": ["HorizontalPodAutoscaler/hpa"],
        "label": "app=a100",
    }
    found = await ask("why", "deployment/a40")
    assert (found["verdict"], found["holders"][0]["name"], found["holders"][0]["gpus"]) == ("Full", "a40", 2)


async def test_a_user_of_one_namespace_gets_what_can_be_known(api_server):
    box = api_server
    await create(box, node("n"), pod("mine"), pod("huge", 9), pod("theirs", 8, node="n", namespace="kube-system"))
    await create(box, thing("v1", "ServiceAccount", "user"))
    tokens = Resource("v1", "", "serviceaccounts").path("user", "default", "token")
    kubeconfig = box.kubeconfig_for((await box.api.create(tokens, {"spec": {}}))["status"]["token"])

    async def ask(*args):
        return await gpugate(*args, "--kubeconfig", kubeconfig, "-o", "json")

    async def allow(role, resource, namespace):
        meta = {"name": resource, "namespace": namespace}
        rule = {"apiGroups": [""], "resources": [resource], "verbs": ["list"]}
        subject = {"kind": "ServiceAccount", "name": "user", "namespace": "default"}
        binding = {"roleRef": {"kind": role, "name": resource}, "subjects": [subject]}
        await create(box, thing(RBAC, role, "", rules=[rule]) | {"metadata": meta})
        await create(box, thing(RBAC, f"{role}Binding", "", **binding) | {"metadata": meta})

    code, _, err = await ask("status")
    assert (code, err.count("\n")) == (1, 1)
    assert "neither nodes nor the pods in default" in err

    await allow("Role", "pods", "default")
    result = await ask("why", "huge")
    assert result.data["verdict"] == "Unknown"
    assert "you may not list nodes" in result.err

    await allow("ClusterRole", "nodes", "")
    result = await ask("why")
    assert {each["pods"][0]: each["verdict"] for each in result.data} == {"mine": "Unknown", "huge": "NeverFits"}
    assert "you may not list pods outside default" in result.err


async def test_watch_prints_each_change_and_completion_offers_waiting_pods(api_server):
    await create(api_server, node("n"), pod("waiter"))
    child = await start("status", "--watch", "-o", "json", "--kubeconfig", api_server.kubeconfig)

    async def free():
        return json.loads(await asyncio.wait_for(child.stdout.readuntil(b"\n}\n"), 40))["nodes"][0]["free"]

    try:
        assert await free() == 8
        await create(api_server, pod("holder", 3, node="n"))
        await until(free, 5)
    finally:
        child.send_signal(signal.SIGINT)
        _, err = await child.communicate()
    assert (child.returncode, err) == (0, b"")

    bridge = "from gpugate.cli.completion import complete_for_kubectl as main; main()"
    offered = await gpugate("-c", bridge, "why", "--kubeconfig", api_server.kubeconfig, "wa", program=sys.executable)
    assert offered.out.split() == ["waiter", ":4"]

    await api_server.stop_api_server()
    code, _, err = await gpugate("status", "--kubeconfig", api_server.kubeconfig)
    assert (code, err.count("\n")) == (1, 1)
    assert api_server.server in err
