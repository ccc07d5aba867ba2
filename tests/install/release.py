"""Installs the chart in a sandbox and plays its pods.

The sandbox's kubelets run no real containers. So each process is started here from the pod spec that the API server
holds, with a token of that pod's account. Only the address that it listens on and the paths of its mounts differ.
"""

import asyncio
import json
import os
from pathlib import Path
from types import SimpleNamespace

import yaml

from gpugate.kube.resources import DAEMON_SETS, DEPLOYMENTS, JOBS, PODS, Resource
from gpugate.sandbox.process import Process, flags
from gpugate.sandbox.programs import program
from gpugate.sandbox.waiting import eventually
from gpugate.sandbox.workspace import LOOPBACK
from tests.scenario import gpugate

ROOT = Path(__file__).parents[2]
CHART = ROOT / "manifests/chart"
HOME = "gpugate-system"
SERVICES = Resource("v1", "Service", "services")


async def tool(name, *args, stdin=None, succeeds=True):
    """What it prints; or, when it should not succeed, its error."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    env = os.environ | {"KUBECONFIG": os.devnull}  # Never the cluster of whoever runs the tests.
    child = await asyncio.create_subprocess_exec(await program(name), *map(str, args), **pipes, env=env)
    out, err = await child.communicate((stdin or "").encode())
    assert (child.returncode == 0) == succeeds, (out + err).decode()
    return (out if succeeds else err).decode()


async def render(*settings, version="1.34.3"):
    options = [f"--namespace={HOME}", f"--kube-version={version}", *(f"--set={each}" for each in settings)]
    return [each for each in yaml.safe_load_all(await tool("helm", "template", "gpugate", CHART, *options)) if each]


def container(pod_spec, name):
    return next(each for each in pod_spec["containers"] if each["name"] == name)


class Release:
    def __init__(self, box):
        self.box = box
        self.extender_port = box.free_port()
        self.scheduler_port = box.free_port()
        self._values = {
            # An image that cannot be pulled: the chart's pods are placed, and the kubelets probe nothing.
            "image": {"repository": "missing"},
            "scheduler": {"image": {"repository": "missing"}},
            "controller": {"webhookPort": box.free_port(), "rolloutPatience": 1},
            "guard": {"schedulers": ["admin"]},  # Who the sandbox's default scheduler is.
            "extender": {"port": self.extender_port},
            # Helm asks for the Job's log, which the sandbox's kubelets do not serve.
            "cleanup": {"nodeSelector": {"played-by": "the-test"}},
        }

    async def helm(self, *args, stdin=None):
        return await tool("helm", *args, f"--kubeconfig={self.box.kubeconfig}", f"--namespace={HOME}", stdin=stdin)

    async def apply(self, verb, *settings):
        options = [*(f"--set={each}" for each in settings), *["--create-namespace"] * (verb == "install")]
        notes = await self.helm(verb, "gpugate", CHART, "--values=-", *options, stdin=json.dumps(self._values))
        await self.reach_webhooks_on_loopback()
        return notes

    async def reach_webhooks_on_loopback(self):
        """There is no Service network. The API server still checks the certificate against the Service's name."""
        if await self.box.api.find(path := SERVICES.path("gpugate-controller", HOME)):
            await self.box.api.patch(path, {"spec": {"type": "ExternalName", "externalName": LOOPBACK}})

    async def uninstall(self):
        """Returns what the clean-up printed."""
        helm = asyncio.create_task(self.helm("uninstall", "gpugate"))
        pod = await self.pod("cleanup")
        for kind in (DAEMON_SETS, DEPLOYMENTS):
            assert await self.box.api.items(kind.path(namespace=HOME)) == []
        job = container(pod["spec"], "cleanup")
        account = SimpleNamespace(kubeconfig=await self.identity("cleanup"))
        code, output = await gpugate(account, *job["command"][1:], *job["args"])
        assert code == 0, output
        await self.box.api.patch(PODS.path_of(pod, "status"), {"status": {"phase": "Succeeded"}})
        await helm
        assert await self.box.api.find(JOBS.path("gpugate-cleanup", HOME))
        return output

    async def pod(self, part, node=None):
        async def found():
            selectors = {"labelSelector": f"app.kubernetes.io/component={part}"}
            selectors |= {"fieldSelector": f"spec.nodeName={node}"} if node else {}
            pods = await self.box.api.items(PODS.path(namespace=HOME), **selectors)
            return [each for each in pods if "deletionTimestamp" not in each["metadata"]]

        return (await eventually(found, f"a pod of {part}"))[0]

    async def identity(self, part, bound_to=None):
        """A kubeconfig for the account that the part's pods name."""
        spec = {"boundObjectRef": {"apiVersion": "v1"} | bound_to} if bound_to else {}
        account = (await self.pod(part))["spec"]["serviceAccountName"]
        issued = await self.box.api.create(f"/api/v1/namespaces/{HOME}/serviceaccounts/{account}/token", {"spec": spec})
        return self.box.kubeconfig_for(issued["status"]["token"])

    async def daemon(self, machine):
        """With the token that the kubelet would give its pod, which names the node."""
        pod = await self.pod("readiness", machine.name)
        kubeconfig = await self.identity("readiness", {"kind": "Pod", "name": pod["metadata"]["name"]})
        return await self._run(DAEMON_SETS, "readiness", "readiness", kubeconfig, machine)

    async def controller(self):
        return await self._run(DEPLOYMENTS, "controller", "controller", await self.identity("controller"))

    async def extender(self, kind=DEPLOYMENTS, part="scheduler"):
        return await self._run(kind, part, "extender", await self.identity(part))

    async def scheduler(self):
        box, stock = self.box, container(await self._template(DEPLOYMENTS, "scheduler"), "kube-scheduler")
        stored = await box.api.get(f"/api/v1/namespaces/{HOME}/configmaps/gpugate-scheduler")
        config = yaml.safe_load(stored["data"]["scheduler-config.yaml"])
        config["clientConnection"]["kubeconfig"] = str(await self.identity("scheduler"))
        file = box.workspace.write("scheduler-config.yaml", config)
        args = [each.replace(stock["volumeMounts"][0]["mountPath"], str(file.parent)) for each in stock["args"]]
        place = flags(bind_address=LOOPBACK, secure_port=self.scheduler_port)
        process = Process(box.workspace, "gpugate-scheduler", [await program(*stock["command"]), *args, *place])
        await process.start()
        return process

    async def _template(self, kind, part):
        return (await self.box.api.get(kind.path(f"gpugate-{part}", HOME)))["spec"]["template"]["spec"]

    async def _run(self, kind, part, name, kubeconfig, machine=None):
        ours = container(await self._template(kind, part), name)
        assert ours["command"] == [f"gpugate-{name}"]
        args, port = ours["args"], self.box.free_port()
        if machine:
            args = [each.replace("$(NODE_NAME)", machine.name) for each in args]
            args = [each.replace("/var/lib/kubelet", str(machine.kubelet_dir)) for each in args]
        # The last of a repeated flag holds. The extender is then asked on the listener that the kubelet would probe.
        place = flags(probe_host=LOOPBACK, probe_port=port) if name == "extender" else flags(host=LOOPBACK, port=port)
        return await self.box.run(name, *args, *place, port=port, kubeconfig=kubeconfig)
