"""The real kube-scheduler, stock or with the very configuration that gpugate ships."""

from pathlib import Path

import yaml
from yarl import URL

from gpugate.kube.api import Api
from gpugate.kube.resources import PODS
from gpugate.objects import Json, condition
from gpugate.sandbox import builders
from gpugate.sandbox.control_plane import THRIFT
from gpugate.sandbox.process import Command, Process, flags
from gpugate.sandbox.programs import program
from gpugate.sandbox.workspace import Workspace


def shipped_config() -> Json:
    """A wheel holds the file beside this module; a checkout has it under manifests/."""
    packaged = Path(__file__).with_name("scheduler-config.yaml")
    path = packaged if packaged.exists() else Path(__file__).parents[2] / "manifests" / packaged.name
    config: Json = yaml.safe_load(path.read_text())
    return config


def default_config(extender_port: int | None) -> Json:
    config = shipped_config()
    if extender_port is None:
        config = {key: config[key] for key in ("apiVersion", "kind")}
    for extender in config.get("extenders", ()):
        extender["urlPrefix"] = str(URL(extender["urlPrefix"]).with_port(extender_port))
    return config | {"leaderElection": {"leaderElect": False}, "clientConnection": {"qps": 2000, "burst": 4000}}


async def scheduler(workspace: Workspace, api: Api, config: Json, kubeconfig: Path) -> Process:
    """It counts as ready once it has judged a pod that fits nowhere, which no version's health check promises."""
    name = workspace.unique("scheduler-probe")
    profile = (config.get("profiles") or [{}])[0].get("schedulerName", "default-scheduler")
    probe = builders.pod(name, 0, namespace="kube-system", schedulerName=profile, nodeSelector={name: "nowhere"})
    created = False

    async def ready() -> bool:
        nonlocal created
        if not created:
            await api.create(PODS.path(namespace="kube-system"), probe)
            created = True
        if not condition(await api.get(PODS.path_of(probe)), "PodScheduled"):
            return False
        await api.delete(PODS.path_of(probe))
        created = False
        return True

    connection = config.get("clientConnection", {}) | {"kubeconfig": str(kubeconfig)}
    file = workspace.write(f"{workspace.unique('scheduler')}.json", config | {"clientConnection": connection})
    command: Command = [await program("kube-scheduler"), *flags(config=file, secure_port=0)]
    return Process(workspace, "kube-scheduler", command, ready=ready, env=THRIFT)
