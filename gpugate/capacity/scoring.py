"""Turns a ranking into the scheduler's scores, from 0 to 10, without overriding what a pod asks for itself.

Only a few nodes are scored, since the scheduler pays to decode each. The best gets a lead that the built-in plugins,
which spread, cannot close. It is always the same one, so a burst fills it even while our view lags.
"""

from functools import cache, lru_cache
from itertools import compress

import numpy as np

from gpugate import names
from gpugate.capacity.demand import Demand
from gpugate.capacity.index import CapacityIndex, NodeState
from gpugate.capacity.mix import Mix
from gpugate.capacity.packing import Packer
from gpugate.capacity.selectors import Preference, preferences_of
from gpugate.objects import Json, annotations

_PACKING_SCORES = (10, 3, 2, 1)
_MOST_SPREAD_OVER = 100
_MOST_KEYS = 8
_MOST_RESOURCES = 32
_NODES_FOR_EACH_CHANGE = 25  # Prices are renewed after a number of pod changes that grows with the fleet.
_SOFT = "preferredDuringSchedulingIgnoredDuringExecution"


class Scorer:
    def __init__(self, index: CapacityIndex) -> None:
        self.mix = Mix(index.is_gpu)
        self._index = index
        self._packers: dict[str, Packer] = {}
        self._good_until: dict[str, int] = {}
        self._known = dict[str, object]()  # Each node's labels, as last seen.
        self._liking = lru_cache(maxsize=32)(lambda wishes: cache(lambda name: self._weigh(wishes, name)))
        index.listeners.append(self._node_changed)

    def scores(self, pod: Json, demand: Demand, candidates: list[str]) -> dict[str, int]:
        """Nodes that are left out score 0."""
        spec = pod["spec"]
        if not (demand.gpus and candidates) or _has_wishes_about_other_pods(spec):
            return {}
        if "affinity" in spec and (wishes := preferences_of(spec)):
            likings = list(map(self._liking(wishes), candidates))
            candidates = list(compress(candidates, map(max(likings).__eq__, likings)))
        resource, gpus = demand.gpus[0]
        packer = self._packer(resource)
        if annotations(pod).get(names.POLICY) == "spread":
            free = packer.free(candidates)
            emptiest = [at for at in np.argsort(-free)[:_MOST_SPREAD_OVER].tolist() if free[at] >= gpus]
            return {candidates[at]: int(10 * free[at] // free[emptiest[0]]) for at in emptiest}
        return dict(zip(packer.cheapest(gpus, demand, candidates, len(_PACKING_SCORES)), _PACKING_SCORES, strict=False))

    def _packer(self, resource: str) -> Packer:
        packer = self._packers.get(resource)
        if packer and packer.priced and self.mix.changes <= self._good_until[resource]:
            return packer
        shares = self.mix.shares(resource)
        keys = frozenset().union(*(shape.selector.keys for shape in shares))
        if packer is None or not keys <= packer.keys:
            if len(self._packers) >= _MOST_RESOURCES:
                self._packers.clear()
                self._good_until.clear()
            # Old keys stay while they are few, so that a selector that comes and goes costs one rebuild.
            keys |= packer.keys if packer and len(packer.keys) < _MOST_KEYS else frozenset()
            packer = self._packers[resource] = Packer(resource, keys)
            for state in self._index.states.values():
                packer.update(state)
        packer.price(shares)
        self._good_until[resource] = self.mix.changes + packer.nodes // _NODES_FOR_EACH_CHANGE
        return packer

    def _node_changed(self, state: NodeState) -> None:
        for packer in self._packers.values():
            packer.update(state)
        labels = state.facts and state.facts.labels
        if (known := self._known.pop(state.name, None)) is not labels and known != labels:
            self._liking.cache_clear()
        if labels is not None:
            self._known[state.name] = labels

    def _weigh(self, wishes: tuple[Preference, ...], name: str) -> int:
        state = self._index.states.get(name)
        return sum(wish.weight for wish in wishes if wish.term.matches(state.facts)) if state and state.facts else 0


def _has_wishes_about_other_pods(spec: Json) -> bool:
    """The scheduler weighs these by small margins that any score of ours would swamp."""
    for kind, rules in (spec.get("affinity") or {}).items():
        if kind != "nodeAffinity" and rules and rules.get(_SOFT):
            return True
    spreads = spec.get("topologySpreadConstraints")
    return any(each.get("whenUnsatisfiable") == "ScheduleAnyway" for each in spreads) if spreads else False
