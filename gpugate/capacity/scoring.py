"""Scores nodes for a pod, from 0 to 10."""

from itertools import repeat

from gpugate import names
from gpugate.capacity.demand import Amounts, Demand
from gpugate.capacity.index import CapacityIndex, NodeState
from gpugate.capacity.views import Views
from gpugate.objects import Json, annotations


class Scorer:
    def __init__(self, index: CapacityIndex) -> None:
        self._scores = Views(index, _score)

    def scores(self, pod: Json, demand: Demand, candidates: list[str]) -> dict[str, int]:
        """Nodes that score 0 are left out."""
        spread = annotations(pod).get(names.POLICY) == "spread"
        scores = map(self._scores[demand.gpus, spread].get, candidates, repeat(0))
        return {name: score for name, score in zip(candidates, scores, strict=True) if score}


def _score(request: tuple[Amounts, bool], state: NodeState) -> int:
    gpus, spread = request
    if not gpus or state.refusal(gpus) or state.exempt:
        return 0
    left = sum(state.free(resource) - count for resource, count in gpus)
    return max(1, min(10, left + 1 if spread else 10 - left))
