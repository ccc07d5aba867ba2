"""Sorts candidate nodes into those that pass and those that are refused, from sets that follow the index."""

from collections import OrderedDict
from collections.abc import Iterable
from itertools import filterfalse
from operator import length_hint

from gpugate.capacity.demand import Amounts
from gpugate.capacity.index import CapacityIndex, NodeState
from gpugate.capacity.node import Refusal

_MOST_REQUESTS = 64  # A cluster sees a handful of distinct GPU requests.
_FULL, _UNKNOWN = Refusal.FULL.value, Refusal.NO_REPORT.value


class Filter:
    def __init__(self, index: CapacityIndex) -> None:
        self._index = index
        self._passing: OrderedDict[Amounts, set[str]] = OrderedDict()
        self._reasons: dict[str, str] = {}  # What to say of each node, should it not pass.
        index.listeners.append(self._update)
        for state in index.states.values():
            self._update(state)

    def sort(self, gpus: Amounts, candidates: list[str]) -> tuple[bytearray, dict[str, str], dict[str, str]]:
        """A flag for each candidate that passes; then the reasons where preemption could help, and where it cannot."""
        passes = bytearray(b"\1" * len(candidates))
        full: dict[str, str] = {}
        closed: dict[str, str] = {}
        if gpus:  # A pod that names the resource with a count of 0 is sent to us too.
            # One pass, in C, that stops only at a refused node. What the iterator has left is that node's position.
            rest, reasons = reversed(candidates), self._reasons
            for name in filterfalse(self.passing(gpus).__contains__, rest):
                passes[length_hint(rest)] = 0
                reason = reasons.get(name, _UNKNOWN)
                (full if reason is _FULL else closed)[name] = reason
        return passes, full, closed

    def passing(self, gpus: Amounts) -> set[str]:
        if gpus in self._passing:
            self._passing.move_to_end(gpus)
        else:
            self._passing[gpus] = {name for name, state in self._index.states.items() if not state.refusal(gpus)}
            if len(self._passing) > _MOST_REQUESTS:
                self._passing.popitem(last=False)
        return self._passing[gpus]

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

    def _update(self, state: NodeState) -> None:
        if state.facts:
            self._reasons[state.name] = state.closed.value if state.closed else _FULL
        else:
            self._reasons.pop(state.name, None)
        for gpus, passing in self._passing.items():
            (passing.discard if state.refusal(gpus) else passing.add)(state.name)
