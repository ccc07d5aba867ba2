"""Sorts candidate nodes into those that pass and those that are refused. The loops over candidates all run in C."""

from collections.abc import Iterable
from itertools import compress, repeat
from typing import NamedTuple

from gpugate.capacity.demand import Amounts
from gpugate.capacity.index import CapacityIndex, NodeState
from gpugate.capacity.node import Refusal
from gpugate.capacity.views import Views

_PASSES, _FULL, _CLOSED = range(3)
_ONLY = [bytes(code == wanted for code in range(256)) for wanted in (_PASSES, _FULL, _CLOSED)]


class Sorted(NamedTuple):
    passes: bytes  # A flag for each candidate, in order.
    full: dict[str, str]  # Preemption could help on these,
    closed: dict[str, str]  # and not on these.


class Filter:
    def __init__(self, index: CapacityIndex) -> None:
        self._index = index
        self._codes = Views(index, _code)
        self._reasons: Views[None, str] = Views(index, lambda _, state: str(state.closed))

    def sort(self, gpus: Amounts, candidates: list[str]) -> Sorted:
        if not gpus:  # A pod that names the resource with a count of 0 is sent to us too.
            return Sorted(b"\1" * len(candidates), {}, {})
        codes = bytes(map(self._codes[gpus].get, candidates, repeat(_CLOSED)))
        full: dict[str, str] = {}
        closed: dict[str, str] = {}
        if _FULL in codes:
            full = dict.fromkeys(compress(candidates, codes.translate(_ONLY[_FULL])), Refusal.FULL.value)
        if _CLOSED in codes:
            refused = list(compress(candidates, codes.translate(_ONLY[_CLOSED])))
            reasons = map(self._reasons[None].get, refused, repeat(Refusal.NO_REPORT.value))
            closed = dict(zip(refused, reasons, strict=True))
        return Sorted(codes.translate(_ONLY[_PASSES]), full, closed)

    def passes_anywhere(self, gpus: Amounts) -> bool:
        return _PASSES in self._codes[gpus].values()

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


def _code(gpus: Amounts, state: NodeState) -> int:
    refusal = state.refusal(gpus)
    return _PASSES if refusal is None else _FULL if refusal is Refusal.FULL else _CLOSED
