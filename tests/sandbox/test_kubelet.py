"""The stand-ins are faithful enough that the real kubelet behaves as it does on a GPU node."""

import asyncio
import time

import grpc
import pytest

from gpugate.kube.resources import DEPLOYMENTS, NODES, PODS
from gpugate.names import GPU
from gpugate.objects import condition
from gpugate.sandbox import builders
from gpugate.sandbox.standins.device_plugin import wire
from gpugate.sandbox.waiting import eventually


async def advertises(box, count, resource=GPU):
    async def check():
        return (await box.api.get(NODES.path("gpu-1")))["status"]["allocatable"].get(resource) == str(count)

    await eventually(check, f"the node advertises {count} of {resource}")


async def reaches(box, name, wanted):
    async def check():
        pod = await box.api.get(PODS.path(name, "default"))
        return wanted(pod) and pod

    return await eventually(check, f"pod {name} reaches the state")


def in_phase(phase):
    return lambda pod: pod["status"]["phase"] == phase


async def create(box, name, gpus=1, **options):
    await box.api.create(PODS.path(namespace="default"), builders.pod(name, gpus, node="gpu-1", **options))


async def test_a_deployment_runs_on_devices_that_the_kubelet_allocated(box):
    machine = await box.add_node("gpu-1", status_seconds=1)
    await machine.start_plugin(4)
    await box.api.create(DEPLOYMENTS.path(namespace="default"), builders.deployment("model", 2, 2))

    async def ready():
        return (await box.api.get(DEPLOYMENTS.path("model", "default")))["status"].get("readyReplicas") == 2

    await eventually(ready, "both replicas are ready")
    checkpoint = (machine.kubelet_dir / "device-plugins" / "kubelet_internal_checkpoint").read_text()
    assert all(pod["metadata"]["uid"] in checkpoint for pod in await box.api.items(PODS.path()))


async def test_the_plugin_s_faults_reach_the_node(api_server):
    machine = await api_server.add_node("gpu-1", status_seconds=0.3)
    plugin = await machine.start_plugin()
    socket = machine.kubelet_dir / "device-plugins" / "nvidia-gpu.sock"
    await plugin.set_unhealthy(3)
    await advertises(api_server, 5)
    await plugin.set_unhealthy(0)
    await machine.restart_kubelet()
    await plugin.set_gpus(6)
    await advertises(api_server, 6)

    await plugin.fail_allocations(True)
    await create(api_server, "refused")
    assert (await reaches(api_server, "refused", in_phase("Failed")))["status"]["reason"] == "UnexpectedAdmissionError"

    await plugin.kill()
    await advertises(api_server, 0)
    assert socket.exists()
    await plugin.start()
    await advertises(api_server, 8)
    await plugin.stop()
    assert (plugin.returncode, socket.exists()) == (0, False)


async def test_a_second_watcher_steals_a_health_event_and_a_paused_plugin_hangs(api_server):
    machine = await api_server.add_node("gpu-1", status_seconds=0.3)
    plugin = await machine.start_plugin(2, resource="nvidia.com/mig-1g.5gb", replicas=2)
    async with grpc.aio.insecure_channel(
        f"unix:{machine.kubelet_dir}/device-plugins/nvidia-mig-1g.5gb.sock"
    ) as channel:
        thief = channel.unary_stream("/v1beta1.DevicePlugin/ListAndWatch", None, wire.DeviceList.FromString)(b"")
        assert [(each.id[:4], each.id[-3:]) for each in (await thief.read()).devices] == [
            ("MIG-", "::0"),
            ("MIG-", "::1"),
        ] * 2
        await plugin.set_unhealthy(1)
        await advertises(api_server, 3, "nvidia.com/mig-1g.5gb")
        await plugin.set_unhealthy(2)
        assert [each.health for each in (await thief.read()).devices].count("Unhealthy") == 2
        await asyncio.sleep(1)
        await advertises(api_server, 3, "nvidia.com/mig-1g.5gb")

        options = channel.unary_unary("/v1beta1.DevicePlugin/GetDevicePluginOptions")
        await plugin.set_delay(0.3)
        started = time.monotonic()
        await options(b"")
        assert time.monotonic() - started >= 0.3
        plugin.pause()
        with pytest.raises(grpc.aio.AioRpcError, match="DEADLINE_EXCEEDED"):
            await options(b"", timeout=1)


async def test_a_reboot_changes_the_boot_id_and_fails_the_pods_that_were_running(api_server):
    taint = {"key": "new", "effect": "NoSchedule"}
    machine = await api_server.add_node("gpu-1", labels={"pool": "a"}, taints=[taint], status_seconds=1)
    plugin = await machine.start_plugin()
    await advertises(api_server, 8)
    await create(api_server, "model")
    await reaches(api_server, "model", in_phase("Running"))
    before = await api_server.api.get(NODES.path("gpu-1"))
    assert (before["metadata"]["labels"]["pool"], before["spec"]["taints"]) == ("a", [taint])

    await machine.reboot()

    after = await api_server.api.get(NODES.path("gpu-1"))
    assert after["status"]["nodeInfo"]["bootID"] != before["status"]["nodeInfo"]["bootID"]
    assert not plugin.running
    await reaches(api_server, "model", in_phase("Failed"))
    await machine.remove()
    assert await api_server.api.items(NODES.path()) == []


async def test_the_image_decides_how_a_container_behaves(api_server):
    await api_server.add_node("gpu-1")
    probed = {"name": "main", "image": "model:1", "readinessProbe": {"exec": {"command": ["false"]}}}
    await create(api_server, "finishes", 0, image="finish:0", restartPolicy="Never")
    await create(api_server, "crashes", 0, image="crash:0", restartPolicy="Never")
    await create(api_server, "missing", 0, image="missing")
    await create(api_server, "unready", 0, containers=[probed])
    await create(api_server, "slow", 0, image="slow-stop:3", terminationGracePeriodSeconds=30, hostNetwork=True)

    await reaches(api_server, "finishes", in_phase("Succeeded"))
    await reaches(api_server, "crashes", in_phase("Failed"))
    await reaches(api_server, "missing", lambda pod: "ImagePull" in str(pod["status"]))
    await reaches(api_server, "slow", in_phase("Running"))
    started = time.monotonic()
    await api_server.api.delete(PODS.path("slow", "default"))

    async def gone():
        return not await api_server.api.items(PODS.path(), fieldSelector="metadata.name=slow")

    await eventually(gone, "the slow pod is gone")
    assert time.monotonic() - started >= 3
    assert condition(await reaches(api_server, "unready", in_phase("Running")), "Ready")["status"] == "False"
