"""install.yaml as kubectl applies it: what each account may change, and the certificate that nobody had to supply."""

import asyncio
import ssl
from base64 import b64decode
from contextlib import asynccontextmanager
from copy import deepcopy
from datetime import timedelta

import pytest

from controller.bundle import CONFIGURATIONS, OwnCertificate
from gpugate import names
from gpugate.kube.api import Api, ApiError, Patch
from gpugate.kube.resources import NODES
from gpugate.sandbox import builders
from gpugate.sandbox.cluster import Sandbox
from gpugate.sandbox.waiting import eventually
from gpugate.service import listening
from tests import scenario as s
from tests.install.release import HOME, ROOT, tool
from tests.scenario import QUARANTINE, STARTUP, STATUS, taint

pytestmark = pytest.mark.xdist_group("install.yaml")
THEIRS = taint("example.com/storage")
VALIDATING, MUTATING = (each.path("gpugate-controller") for each in CONFIGURATIONS)


@pytest.fixture(scope="module")
async def applied():
    async with Sandbox.start(scheduler=False, controllers=False) as box:
        await apply(box)
        for name in ("mine", "other"):
            await s.create(box, builders.node(name, taints=[THEIRS, taint(STARTUP), taint(QUARANTINE)]))
        async with account(box, "readiness") as api:
            await eventually(lambda: refusal(api, "mine", {"spec": {"unschedulable": True}}), "the policies to load")
        yield box


async def apply(box):
    return await tool("kubectl", "apply", "-k", ROOT / "manifests", "--kubeconfig", box.kubeconfig)


@asynccontextmanager
async def account(box, part, node=None):
    spec = {"boundObjectRef": {"apiVersion": "v1", "kind": "Node", "name": node}} if node else {}
    issued = await box.api.create(f"/api/v1/namespaces/{HOME}/serviceaccounts/gpugate-{part}/token", {"spec": spec})
    async with Api.connect(box.kubeconfig_for(issued["status"]["token"])) as api:
        yield api


async def refusal(api, node, change, subresource=""):
    try:
        await api.patch(NODES.path(node, subresource=subresource), change, Patch.STRATEGIC, dry_run=True)
    except ApiError as error:
        return str(error)
    return ""


def taints(*more):
    return {"spec": {"taints": [THEIRS, taint(QUARANTINE), *more]}}


def status(**fields):
    return {"status": fields}


@pytest.mark.parametrize(
    ("change", "subresource", "refused"),
    [
        (taints(), "", ""),
        (taints(taint(STATUS)) | {"metadata": {"annotations": {names.REPORT: "{}"}}}, "", ""),
        (status(conditions=[{"type": names.CONDITION, "status": "True"}]), "status", ""),
        ({"spec": {"taints": [taint(QUARANTINE)]}}, "", "own taints"),
        ({"spec": {"taints": [THEIRS]}}, "", "own taints"),
        (taints(taint("example.com/new")), "", "own taints"),
        (taints(taint(STATUS) | {"effect": "NoExecute"}), "", "must be NoSchedule"),
        ({"spec": {"unschedulable": True}}, "", "nothing in the spec"),
        ({"spec": {"providerID": "aws://other"}}, "", "nothing in the spec"),
        ({"metadata": {"annotations": {names.WITHHOLD_TAINT: "x"}}}, "", "own annotations"),
        ({"metadata": {"labels": {names.EXEMPT: "true"}}}, "", "nothing in the metadata"),
        ({"metadata": {"labels": {"kubernetes.io/hostname": None}}}, "status", "nothing in the metadata"),
        ({"metadata": {"finalizers": ["example.com/hold"]}}, "", "nothing in the metadata"),
        (status(conditions=[{"type": "Ready", "status": "False"}]), "status", "own condition"),
        (status(allocatable={names.GPU: "64"}), "status", "nothing in the status"),
    ],
)
async def test_a_daemon_changes_only_its_own_marks(applied, change, subresource, refused):
    async with account(applied, "readiness", "mine") as api:
        said = await refusal(api, "mine", change, subresource)
    assert refused in said if refused else not said


@pytest.mark.parametrize("bound_to", ["other", None])
async def test_a_daemon_changes_no_node_but_the_one_that_its_token_names(applied, bound_to):
    async with account(applied, "readiness", bound_to) as api:
        assert "only the node that its token is bound to" in await refusal(api, "mine", taints())


async def test_the_controller_changes_only_its_own_marks(applied):
    async with account(applied, "controller") as api:
        notes = {"metadata": {"annotations": {names.WITHHOLD_TAINT: "LockOut"}}}
        assert not await refusal(api, "mine", notes | {"spec": {"taints": [THEIRS, taint(STARTUP)]}})
        assert "own taints" in await refusal(api, "mine", {"spec": {"taints": []}})
        assert "own annotations" in await refusal(api, "mine", {"metadata": {"annotations": {names.REPORT: "{}"}}})


@pytest.mark.parametrize("path", [VALIDATING, MUTATING])
@pytest.mark.parametrize(
    "edit",
    [
        lambda hooks: hooks[0].update(failurePolicy="Fail"),
        lambda hooks: hooks[0].pop("matchConditions"),
        lambda hooks: hooks[0]["clientConfig"]["service"].update(name="another"),
        lambda hooks: hooks.append(deepcopy(hooks[0]) | {"name": "more.gpugate.io"}),
    ],
)
async def test_the_controller_cannot_rewrite_its_webhooks(applied, path, edit):
    stored = await applied.api.get(path)
    edit(stored["webhooks"])
    async with account(applied, "controller") as api:
        with pytest.raises(ApiError, match="nothing but a webhook's caBundle"):
            await api.replace(path, stored)


async def test_all_pods_but_the_daemons_meet_the_restricted_standard(applied):
    await applied.api.patch(
        f"/api/v1/namespaces/{HOME}", {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    )
    for part in ("controller", "scheduler"):
        template = (await applied.api.get(f"/apis/apps/v1/namespaces/{HOME}/deployments/gpugate-{part}"))["spec"]
        pod = builders.pod(part, namespace=HOME) | {"spec": template["template"]["spec"]}
        assert (await s.create(applied, pod))["spec"]["priority"] == 2_000_000_000
    await apply(applied)


async def test_replicas_share_the_bundle_renew_and_mend_it(applied):
    async def served(port):
        """The certificate, if a client that trusts what each webhook does accepts it."""
        for path in (VALIDATING, MUTATING):
            for webhook in (await applied.api.get(path))["webhooks"]:
                trust = ssl.create_default_context(cadata=b64decode(webhook["clientConfig"]["caBundle"]).decode())
                name = f"gpugate-controller.{HOME}.svc"
                _, writer = await asyncio.open_connection("127.0.0.1", port, ssl=trust, server_hostname=name)
                certificate = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
                writer.close()
        return certificate

    async def all_trusted():
        await eventually(lambda: not any(each.problem() for each in replicas), "both certificates to be published")

    ports = applied.free_port(), applied.free_port()
    async with account(applied, "controller") as api:
        replicas = [OwnCertificate(api, "gpugate-controller", HOME, timedelta(seconds=life)) for life in (24, 3600)]
        assert all(each.problem() for each in replicas)
        tasks = [asyncio.create_task(each.follow()) for each in replicas]
        try:
            async with (
                listening("127.0.0.1", ports[0], {}, tls=replicas[0].context),
                listening("127.0.0.1", ports[1], {}, tls=replicas[1].context),
            ):
                await all_trusted()
                first, second = [await served(port) for port in ports]
                await apply(applied)
                assert await served(ports[1]) == second

                async def renewed():
                    return await served(ports[0]) != first

                await eventually(renewed, "a new certificate, with no failed handshake on the way")
                wiped = {"webhooks": [{"name": "route.gpugate.io", "clientConfig": {"caBundle": "AAAA"}}]}
                await applied.api.patch(MUTATING, wiped, Patch.STRATEGIC)

                async def mended():
                    bundle = (await applied.api.get(MUTATING))["webhooks"][0]["clientConfig"]["caBundle"]
                    return b64decode(bundle).count(b"BEGIN CERTIFICATE") >= 2

                await eventually(mended, "the bundle to be written again")
                await all_trusted()
                assert await served(ports[1]) == second
        finally:
            for task in tasks:
                task.cancel()
