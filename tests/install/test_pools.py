"""The warning about node pools that would go on registering the start-up taint."""

from gpugate.diagnosis.pools import pool_warnings
from gpugate.names import TaintKeys
from gpugate.sandbox import builders
from tests.scenario import STARTUP, taint


def karpenter_pool(name, *keys):
    return {"metadata": {"name": name}, "spec": {"template": {"spec": {"startupTaints": [*map(taint, keys)]}}}}


def test_pools_are_named_as_certain_only_on_evidence():
    on_gke = {"node.gke.io/last-applied-node-taints": f"{STARTUP}=true:NoSchedule"}
    nodes = [
        builders.node("a", labels={"cloud.google.com/gke-nodepool": "l4"}, annotations=on_gke),
        builders.node("b", labels={"eks.amazonaws.com/nodegroup": "g5"}, taints=[taint(STARTUP)]),
        builders.node("c", labels={"karpenter.sh/nodepool": "mended"}),
    ]
    certain, possible = pool_warnings(nodes, [karpenter_pool("empty", STARTUP), karpenter_pool("mended")], TaintKeys())
    assert "registered by pool empty, pool l4." in certain
    assert "not registered by pool g5;" in possible
    assert pool_warnings(nodes[2:], [karpenter_pool("mended", "other")], TaintKeys()) == []
