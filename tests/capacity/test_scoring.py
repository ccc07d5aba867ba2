import random

import pytest

from gpugate import names
from gpugate.capacity.demand import pod_demand
from gpugate.capacity.index import CapacityIndex
from gpugate.capacity.scoring import Scorer
from gpugate.sandbox import builders
from tests.scenario import preferring, with_uid

MODEL = "nvidia.com/gpu.product"


class Fleet:
    def __init__(self, *nodes):
        self.index, self.serial = CapacityIndex(), 0
        self.scorer = Scorer(self.index)
        for node in nodes:
            self.index.nodes.put(with_uid(node))

    def add(self, gpus, node=None, times=1, **options):
        for _ in range(times):
            self.serial += 1
            pod = with_uid(builders.pod(f"p{self.serial}", gpus, node=node, **options))
            self.index.pods.put(pod)
            self.scorer.mix.pods.put(pod)
        return self

    def scores(self, gpus=1, candidates=None, **options):
        pod = builders.pod("asker", gpus, **options)
        return self.scorer.scores(pod, pod_demand(pod, self.index.is_gpu), candidates or list(self.index.states))

    def best(self, gpus=1, **options):
        scores = self.scores(gpus, **options)
        return max(scores, key=scores.get)


def nodes(text, **options):
    return [builders.node(name, **options) for name in text.split()]


def test_with_nothing_learnt_the_fullest_node_that_fits_is_best():
    fleet = Fleet(*nodes("empty half most full"), builders.node("closed", healthy=7))
    fleet.add(4, "half").add(6, "most").add(7, "full").add(6, "closed")
    assert fleet.scores(2, [*fleet.index.states, "unknown"]) == {"most": 10, "half": 3, "empty": 2}
    assert fleet.scores(9) == fleet.scores(0) == fleet.scores(resource="nvidia.com/mig-1g.5gb") == {}


def test_room_that_a_common_shape_needs_is_kept_whole():
    fleet = Fleet(*nodes("four-free five-free")).add(4, "four-free").add(3, "five-free")
    assert fleet.best() == "four-free"
    assert fleet.add(4, times=3).best() == "five-free"


def test_an_empty_node_is_not_opened_while_one_like_it_has_room():
    assert Fleet(*nodes("empty half")).add(4, "half").add(4, times=5).best() == "half"


def test_gpus_are_not_stranded_behind_cpu():
    fleet = Fleet(*nodes("short roomy")).add(4, "short", cpu="44").add(2, "roomy", cpu="8").add(1, cpu="4", times=9)
    assert (fleet.best(cpu="4"), fleet.best(cpu="18")) == ("short", "roomy")


def test_a_flexible_pod_stays_off_a_scarce_model():
    fleet = Fleet(*nodes("h100", model="H100"), *nodes("l4-a l4-b l4-c", model="L4"))
    assert fleet.add(1, "h100").best() == "h100"
    assert fleet.add(1, "h100", times=3, nodeSelector={MODEL: "H100"}).best().startswith("l4")


def test_a_pods_own_wishes_come_first():
    shunned = builders.node("leaving", taints=[{"key": "candidate", "effect": "PreferNoSchedule"}])
    fleet = Fleet(*nodes("full"), *nodes("b1 b2", labels={"zone": "b"}), shunned)
    fleet.add(6, "full").add(1, "b2").add(7, "leaving")
    assert fleet.best() == "full"
    assert fleet.scores(affinity=preferring("b", "zone")) == {"b2": 10, "b1": 3}
    fleet.index.nodes.put(with_uid(builders.node("full", labels={"zone": "b"})))
    assert fleet.best(affinity=preferring("b", "zone")) == "full"
    assert fleet.scores(topologySpreadConstraints=[{"whenUnsatisfiable": "ScheduleAnyway"}]) == {}
    assert fleet.scores(affinity={"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{}]}}) == {}
    assert fleet.scores(annotations={names.POLICY: "spread"}) == {"b1": 10, "b2": 8, "full": 2, "leaving": 1}


@pytest.mark.parametrize("seed", range(10))
def test_the_best_node_fits_and_does_not_depend_on_the_order_of_candidates(seed):
    dice = random.Random(seed)
    sizes = {f"n{i}": dice.choice([1, 2, 8, 56, 5000]) for i in range(20)}
    fleet = Fleet(
        *(builders.node(n, size, model=dice.choice("AB"), cpu=dice.choice(["8", "2k"])) for n, size in sizes.items())
    )
    for _ in range(80):
        gpus, options = dice.choice([1, 1, 2, 8, 4090]), {"cpu": dice.choice([None, "3", "9k"]), "memory": "1Ti"}
        options["nodeSelector"] = dice.choice([None, {MODEL: "A"}, {"kubernetes.io/hostname": "n1"}])
        fitting = {name for name, state in fleet.index.states.items() if state.free(names.GPU) >= gpus}
        scores = fleet.scores(gpus, **options)
        assert scores == fleet.scores(gpus, dice.sample(list(sizes), 20), **options)
        assert set(scores) <= fitting and len(scores) == min(4, len(fitting))
        fleet.add(gpus, next(iter(scores), None), **options)
