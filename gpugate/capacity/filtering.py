"""Sorts candidate nodes into those that pass and those that are refused."""

from collections.abc import Iterable

from gpugate.capacity.demand import Amounts
from gpugate.capacity.index import CapacityIndex, NodeState
from gpugate.capacity.node import Refusal
from gpugate.capacity.standings import FULL, Standings, hashes

_TEXTS = {refusal: refusal.value for refusal in Refusal}


class Filter:
    def __init__(self, index: CapacityIndex) -> None:
        self._index = index
        self._standings = Standings(index, hash)

    def sort(self, gpus: Amounts, candidates: list[str]) -> tuple[bytearray, dict[str, str], dict[str, str]]:
        """A flag for each candidate that passes; then the reasons where preemption could help, and where it cannot."""
        passes = bytearray(b"\1" * len(candidates))
        full: dict[str, str] = {}
        closed: dict[str, str] = {}
        if not gpus:  # A pod that names the resource with a count of 0 is sent to us too.
            return passes, full, closed
        standings = self._standings.of(gpus, hashes(candidates))
        doubtful, states, too_full = standings.nonzero()[0], self._index.states, _TEXTS[Refusal.FULL]
        for at, standing in zip(doubtful.tolist(), standings.take(doubtful).tolist(), strict=True):
            name = candidates[at]
            if standing == FULL:
                passes[at], full[name] = 0, too_full
            elif refusal := (state.refusal(gpus) if (state := states.get(name)) else Refusal.NO_REPORT):
                passes[at], (full if refusal is Refusal.FULL else closed)[name] = 0, _TEXTS[refusal]
        return passes, full, closed

    def passes_anywhere(self, gpus: Amounts) -> bool:
        return any(not state.refusal(gpus) for state in self._index.states.values())

    def passes_without(self, gpus: Amounts, node: str, victims: Iterable[str]) -> bool:
        """Whether the node would pass once the pods with these UIDs were gone."""
        state = self._index.states.get(node)
        if not gpus or (state and state.exempt):
            return True
        if not state or state.closed:
            return False
        used = dict(state.used)
        for uid in set(victims):
            victim = self._index.pods.rows.get(uid)
            if victim is None:  # Our watch lags the scheduler's, so only its count is good; the node's size is ours.
                used = {}
                break
            for resource, count in victim.demand.gpus if victim.node == node else ():
                used[resource] -= count
        return not NodeState(node, used=used, confirmed=state.confirmed).shortfall(gpus)
