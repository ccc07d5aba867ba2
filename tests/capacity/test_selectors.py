import pytest

from gpugate.capacity.demand import gpu_resources
from gpugate.capacity.node import NodeFacts, Taint
from gpugate.capacity.selectors import NodeSelector, untolerated
from gpugate.sandbox import builders
from tests.scenario import with_uid

NODE = NodeFacts.of(with_uid(builders.node("n1", labels={"model": "a100", "memory": "80"})), gpu_resources())


def requiring(*terms):
    return {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    }


def term(key, operator, *values, kind="matchExpressions"):
    return {kind: [{"key": key, "operator": operator, "values": list(values)}]}


@pytest.mark.parametrize(
    ("spec", "allowed"),
    [
        ({}, True),
        ({"nodeSelector": {"model": "a40"}}, False),
        (requiring(term("model", "In", "a40"), term("model", "In", "a100")), True),
        (requiring(term("model", "In", "a100")) | {"nodeSelector": {"zone": "b"}}, False),
        (requiring(term("zone", "NotIn", "b")), True),
        (requiring(term("zone", "Exists")), False),
        (requiring(term("zone", "DoesNotExist")), True),
        (requiring(term("memory", "Gt", "9")), True),
        (requiring(term("model", "Lt", "9")), False),
        (requiring(term("metadata.name", "In", "n1", kind="matchFields")), True),
        (requiring({}), False),
    ],
)
def test_selectors_and_affinity(spec, allowed):
    assert NodeSelector.of(spec).allows(NODE) is allowed


@pytest.mark.parametrize(
    ("toleration", "tolerated"),
    [
        ({"operator": "Exists"}, True),
        ({"key": "k", "value": "v"}, True),
        ({"key": "k"}, False),
        ({"key": "other", "operator": "Exists"}, False),
        ({"operator": "Exists", "effect": "NoExecute"}, False),
    ],
)
def test_tolerations(toleration, tolerated):
    taints = [Taint("k", "v", "NoSchedule"), Taint("soft", "", "PreferNoSchedule")]
    assert untolerated(taints, [toleration]) == ([] if tolerated else taints[:1])
