"""The control plane offers what the other tests rely on."""

import socket
import ssl
from base64 import b64encode

import pytest
from aiohttp import web

from gpugate.errors import GpugateError
from gpugate.kube.api import Api, ApiError
from gpugate.kube.resources import NODES, PODS, Resource
from gpugate.sandbox import builders
from gpugate.sandbox.programs import VERSION_VARIABLE, kubernetes_version, program
from gpugate.sandbox.scheduler import default_config, shipped_config
from gpugate.sandbox.waiting import Unmet, eventually, holds

ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts")
WEBHOOKS = Resource(
    "admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations"
)


async def bound(box, name):
    async def node():
        return (await box.api.get(PODS.path(name, "default")))["spec"].get("nodeName")

    return await eventually(node, f"{name} is bound")


async def test_the_api_server_keeps_its_data_and_its_port_across_a_restart(api_server):
    await api_server.api.create(NODES.path(), builders.node("gpu-1"))
    await api_server.stop_api_server()
    with pytest.raises(ApiError, match="no usable answer"):
        await api_server.api.get(NODES.path("gpu-1"))
    await api_server.start_api_server()
    assert (await api_server.api.get(NODES.path("gpu-1")))["status"]["allocatable"]["nvidia.com/gpu"] == "8"
    assert (await api_server.api.get("/version"))["gitVersion"].startswith(f"v{kubernetes_version()}")


async def test_a_watch_with_no_version_starts_after_writes_to_another_kind(api_server):
    await api_server.api.create(NODES.path(), builders.node("gpu-1"))
    await api_server.api.create(PODS.path(namespace="default"), builders.pod("later"))
    async with api_server.api.watch(NODES.path(), 10) as changes:
        assert (await anext(changes))["type"] == "ADDED"


async def test_a_node_bound_token_is_known_and_has_no_rights_of_its_own(api_server):
    await api_server.api.create(NODES.path(), builders.node("gpu-1"))
    await api_server.api.create(ACCOUNTS.path(namespace="default"), {"metadata": {"name": "daemon"}})
    request = {"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Node", "name": "gpu-1"}}}
    issued = await api_server.api.create(ACCOUNTS.path("daemon", "default", "token"), request)
    file = api_server.folder / "token"
    file.write_text(issued["status"]["token"])
    async with Api.connect(api_server.kubeconfig_for(token_file=file)) as api:
        with pytest.raises(ApiError, match=r"403.*serviceaccount:default:daemon"):
            await api.items(NODES.path())


async def test_the_api_server_calls_a_webhook_on_loopback(api_server):
    async def refuse(request):
        review = await request.json()
        verdict = {"uid": review.pop("request")["uid"], "allowed": False, "status": {"message": "not today"}}
        return web.json_response(review | {"response": verdict})

    async def refused():
        try:
            await api_server.api.patch(NODES.path("gpu-1"), {"metadata": {"labels": {"a": "b"}}}, dry_run=True)
        except ApiError as error:
            return str(error)

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(api_server.ca, api_server.ca.with_suffix(".key"))
    port, runner = api_server.free_port(), web.ServerRunner(web.Server(refuse))
    hook = {
        "name": "refuse.gpugate.io",
        "clientConfig": {
            "url": f"https://127.0.0.1:{port}",
            "caBundle": b64encode(api_server.ca.read_bytes()).decode(),
        },
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["nodes"], "operations": ["UPDATE"]}],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    await api_server.api.create(NODES.path(), builders.node("gpu-1"))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
        await api_server.api.create(WEBHOOKS.path(), {"metadata": {"name": "refuse"}, "webhooks": [hook]})
        assert "not today" in await eventually(refused, "the webhook is called")
    finally:
        await runner.cleanup()


async def test_a_scheduler_replaces_the_default_one_unless_it_brings_its_own_configuration(api_server):
    stock = await api_server.start_scheduler()
    extended = await api_server.start_scheduler(extender_port=api_server.free_port())
    second = await api_server.start_scheduler(config=default_config(None) | {"profiles": [{"schedulerName": "second"}]})
    assert (stock.running, extended.running, second.running) == (False, True, True)
    assert await api_server.api.items(PODS.path()) == []

    await api_server.api.create(NODES.path(), builders.node("gpu-1"))
    for name in ("default-scheduler", "second"):
        await api_server.api.create(PODS.path(namespace="default"), builders.pod(name, schedulerName=name))
        assert await bound(api_server, name) == "gpu-1"


def test_the_extender_is_configured_as_shipped_but_for_its_port():
    [shipped], [used] = shipped_config()["extenders"], default_config(1234)["extenders"]
    assert used == shipped | {"urlPrefix": "http://127.0.0.1:1234"}


async def test_a_process_that_cannot_start_shows_its_log_and_a_free_port_stays_reserved(api_server):
    with pytest.raises(GpugateError, match=r"(?s)exited with status 1.*No module named nonesuch"):
        await api_server.run("nonesuch")
    with socket.socket() as other, pytest.raises(OSError, match="in use"):
        other.bind(("127.0.0.1", api_server.free_port()))


async def test_a_malformed_version_is_refused(monkeypatch):
    monkeypatch.setenv(VERSION_VARIABLE, "latest")
    with pytest.raises(GpugateError, match=r"must look like 1\.30"):
        await program("kubelet")


async def test_a_wait_that_fails_says_what_it_waited_for():
    with pytest.raises(Unmet, match="rain"):
        await eventually(lambda: None, "rain", 0.05)
    with pytest.raises(Unmet, match="sunshine"):
        await holds(iter([True, True, False]).__next__, "sunshine", 10)
