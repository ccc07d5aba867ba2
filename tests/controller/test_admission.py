import shutil
import ssl
from base64 import b64encode

import aiohttp

from gpugate import names
from gpugate.kube.api import ApiError
from gpugate.kube.resources import NODES, PODS
from gpugate.sandbox import builders
from gpugate.sandbox.identity import Identity
from gpugate.sandbox.workspace import Workspace
from tests import scenario as s
from tests.scenario import STARTUP


async def guard(box, *args, **options):
    """Serves the webhook with the sandbox's own certificate, and returns once the API server calls it."""
    port, cert, key = box.free_port(), box.folder / "webhook.crt", box.folder / "webhook.key"
    shutil.copy(box.ca, cert)
    shutil.copy(box.ca.with_suffix(".key"), key)
    tls = [f"--tls-cert-file={cert}", f"--tls-key-file={key}", f"--webhook-port={port}"]
    controller = await box.run("controller", *tls, *args, **options)
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    webhook = {
        "name": "guard.gpugate.io",
        "clientConfig": {
            "url": f"https://127.0.0.1:{port}/validate",
            "caBundle": b64encode(cert.read_bytes()).decode(),
        },
        "rules": [rule | {"resources": ["pods", "pods/binding", "bindings"]}],
        "failurePolicy": "Ignore",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    await s.create(box, head | {"metadata": {"name": "gpugate"}, "webhooks": [webhook]})
    await s.create(box, builders.node("closed", healthy=0))
    await s.until(lambda: refused(box, builders.pod(box.workspace.unique("probe"), node="closed")), True)
    return controller, port


async def refused(box, obj, path=None):
    try:
        await box.api.create(path or PODS.path(namespace="default"), obj)
    except ApiError as error:
        assert "gpugate: node" in str(error)
        return True
    return False


async def test_a_pod_bound_past_the_scheduler_dies_without_the_guard_and_waits_with_it(box):
    machine = await box.add_node("n1", taints=[s.taint(STARTUP)], status_seconds=1)
    await machine.run_daemon("--settle=0.5")
    # As when a provisioner has put a count on the Node and the kubelet has zeroed it.
    await box.api.patch(NODES.path("n1", subresource="status"), {"status": {"capacity": {names.GPU: "0"}}})

    async def allocatable():
        return (await s.node(box, "n1"))["status"]["allocatable"].get(names.GPU)

    await s.until(allocatable, "0")
    await s.create(box, builders.deployment("model", node="n1"))

    async def reasons():
        return {pod["status"]["reason"] for pod in await s.pods_of(box, "model", "Failed")}

    await s.until(reasons, {"OutOfnvidia.com/gpu"})
    await s.delete_deployment(box, "model")

    await guard(box)
    await s.create(box, builders.deployment("model", node="n1"))
    await s.stays(lambda: s.count(box, "model"), 0, 2)
    await machine.start_plugin(1)
    await s.until(lambda: s.count(box, "model", "Running"), 1)
    assert await s.count(box, "model") == 1


async def test_what_it_refuses_and_what_it_lets_through(api_server):
    box = api_server
    await s.create(
        box,
        builders.node("open"),
        builders.node("unmanaged", 0, healthy=None),
        builders.node("exempt", 0, labels={names.EXEMPT: "true"}),
        builders.node("new", 0, healthy=None, taints=[s.taint(STARTUP)]),
        builders.node("quarantined", taints=[s.taint(s.QUARANTINE)]),
    )
    controller, port = await guard(box)
    verdicts = {"open": False, "unmanaged": False, "exempt": False, "absent": False, "new": True, "quarantined": True}
    assert {name: await refused(box, builders.pod(name, node=name)) for name in verdicts} == verdicts
    assert not await refused(box, builders.pod("cpu", 0, node="closed"))
    assert not await refused(
        box, builders.pod("mirror", node="closed", annotations={"kubernetes.io/config.mirror": "x"})
    )

    async def binding_refused(pod, node, path):
        binding = {"metadata": {"name": pod}, "target": {"kind": "Node", "name": node}}
        return await refused(box, binding, path or PODS.path(pod, "default", "binding"))

    await s.create(box, builders.pod("gpu"), builders.pod("no-gpu", 0))
    assert await binding_refused("gpu", "closed", None)
    assert await binding_refused("gpu", "closed", "/api/v1/namespaces/default/bindings")
    assert not await binding_refused("no-gpu", "closed", None)
    assert not await binding_refused("gpu", "open", None)

    with Workspace.open() as elsewhere:
        rotated = Identity(elsewhere)
        trust = ssl.create_default_context(cafile=rotated.certificate)

        async def answer():
            try:
                async with aiohttp.ClientSession() as client:
                    return (await client.post(f"https://127.0.0.1:{port}/validate", data="[]", ssl=trust)).status
            except aiohttp.ClientConnectorCertificateError:
                return "the old certificate"

        shutil.copy(rotated.certificate, box.folder / "webhook.crt")
        await s.stays(answer, "the old certificate", 3)
        shutil.copy(rotated.key, box.folder / "webhook.key")
        await s.until(answer, 400)

    await controller.kill()
    assert not await refused(box, builders.pod("unguarded", node="closed"))


async def test_it_needs_a_current_view_of_nodes_and_of_nothing_else(api_server):
    box = api_server
    token = await s.account_token(box, "sees-nodes")
    await s.allow(box, "sees-nodes", ["nodes"], ["list", "watch"])
    controller, _ = await guard(box, kubeconfig=box.kubeconfig_for(token), ready=False)
    assert not await controller.answers("/readyz")
    assert await refused(box, builders.pod("guarded", node="closed"))
