import pytest

from gpugate.capacity.demand import gpu_resources, pod_demand
from gpugate.capacity.quantity import QuantityError, milli

GPU = "nvidia.com/gpu"


@pytest.mark.parametrize(
    ("text", "thousandths"),
    [
        *[(one, 1000) for one in (1, "1", "1000m", "1.0", "0.9999", "1e0", "1E0", "+1", "01", "1.", "1000000u", 1.0)],
        *[(thousand, 1_000_000) for thousand in ("1k", "1e3", "1000", "0.001M", "1e+3")],
        ("1Ki", 1_024_000),
        ("1.5Gi", 1_610_612_736_000),
        ("1E", 10**21),
        ("1Ei", 2**60 * 1000),
        (".5", 500),
        ("1n", 1),
        ("5e-1", 500),
        ("0", 0),
        ("1e-99999999", 1),
        *[pytest.param(huge, (2**63 - 1) * 1000, id=huge[:9]) for huge in ("1e99999999", "9" * 5000)],
    ],
)
def test_every_spelling_of_a_quantity(text, thousandths):
    assert milli(text) == thousandths


@pytest.mark.parametrize("text", ["", "two", "1K", "1ki", "1e", "1 Gi", "-1", "1e3k", "٣", True, None])
def test_what_is_not_a_quantity_is_named(text):
    with pytest.raises(QuantityError, match="quantity"):
        milli(text)


def container(gpus, name="c", key="requests", **more):
    return {"name": name, "resources": {key: {GPU: str(gpus)}}, **more}


def sidecar(gpus):
    return container(gpus, restartPolicy="Always")


@pytest.mark.parametrize(
    ("spec", "gpus"),
    [
        ({"containers": [container(1), container(2)]}, 3),
        ({"containers": [container(2, key="limits")]}, 2),
        ({"containers": [container(0)]}, 0),
        ({"containers": [{"name": "c"}, {"name": "d", "resources": None}]}, 0),
        ({"containers": [container(2)], "initContainers": [container(4), container(3)]}, 4),
        ({"containers": [container(2)], "initContainers": [container(1)]}, 2),
        ({"containers": [container(2)], "initContainers": [sidecar(1), container(4)]}, 5),
        ({"containers": [container(2)], "initContainers": [container(4), sidecar(1)]}, 4),
        ({"containers": [container(2)], "initContainers": [sidecar(1), sidecar(2)]}, 5),
        ({"containers": [container(2)], "initContainers": [container(4)], "overhead": {GPU: "1"}}, 5),
    ],
)
def test_gpus_are_counted_as_the_scheduler_counts_them(spec, gpus):
    assert pod_demand({"spec": spec}, gpu_resources()).gpus == (((GPU, gpus),) if gpus else ())


def test_mig_and_shared_names_are_gpus_and_other_devices_are_not():
    limits = {"nvidia.com/mig-1g.5gb": "2", "nvidia.com/gpu.shared": "1", "rdma/hca": "1", "nvidia.community/x": "1"}
    pod = {"spec": {"containers": [{"resources": {"limits": limits}}]}}
    assert pod_demand(pod, gpu_resources()).gpus == (("nvidia.com/gpu.shared", 1), ("nvidia.com/mig-1g.5gb", 2))
    assert pod_demand(pod, gpu_resources("amd.com/gpu, rdma/*")).gpus == (("rdma/hca", 1),)


def cpu(amount, **status):
    spec = {"containers": [{"name": "c", "resources": {"requests": {"cpu": amount}, "limits": {"cpu": "64"}}}]}
    return {"spec": spec, "status": status}


HOLDS_TWO = [{"name": "c", "resources": {"requests": {"cpu": "2"}}}]
INFEASIBLE = [{"type": "PodResizePending", "reason": "Infeasible"}]


@pytest.mark.parametrize(
    ("pod", "millicores"),
    [
        (cpu("1500m"), 1500),
        (cpu("1", containerStatuses=HOLDS_TWO), 2000),
        (cpu("3", containerStatuses=HOLDS_TWO), 3000),
        (cpu("3", containerStatuses=HOLDS_TWO, conditions=INFEASIBLE), 2000),
        ({"spec": cpu("1")["spec"] | {"resources": {"requests": {"cpu": "4"}}}}, 4000),
    ],
)
def test_cpu_follows_resizes_and_pod_level_requests(pod, millicores):
    assert pod_demand(pod, gpu_resources()).cpu == millicores
