"""Whether each node passes a request, kept ready in a flat table that a whole list of nodes is looked up in at once.

A set would do the same, but it follows a pointer to each name, and waiting for those reads was most of a filter call.
"""

from collections import OrderedDict
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from gpugate.capacity.demand import Amounts
from gpugate.capacity.index import CapacityIndex, NodeState
from gpugate.capacity.node import Refusal

Prints = NDArray[np.int64]

PASSES, FULL = 0, 1
PLACES = 1 << 17  # Of two nodes that share a place, one is just not in the table.
_VACANT = -1
_MOST_TABLES = 32  # A cluster sees a handful of distinct requests for GPUs.


def hashes(names: list[str]) -> Prints:
    return np.fromiter(map(hash, names), np.int64, len(names))


class Standings:
    """`fingerprint` turns a name into 64 bits under a random key, so that two are alike only by a negligible chance."""

    def __init__(self, index: CapacityIndex, fingerprint: Callable[[str], int]) -> None:
        self._index, self._fingerprint = index, fingerprint
        self._tables: OrderedDict[Amounts, Prints] = OrderedDict()
        self._prints: dict[str, int] = {}
        index.listeners.append(self._update)
        for state in index.states.values():
            self._update(state)

    def of(self, gpus: Amounts, prints: Prints) -> Prints:
        """PASSES or FULL for each. Any other number means that the table does not say: ask the index."""
        if gpus not in self._tables:
            table = self._tables[gpus] = np.full(PLACES, _VACANT, np.int64)
            for name, fingerprint in self._prints.items():
                _mark(table, fingerprint, self._index.states[name].refusal(gpus))
            if len(self._tables) > _MOST_TABLES:
                self._tables.popitem(last=False)
        self._tables.move_to_end(gpus)
        return self._tables[gpus].take(prints & PLACES - 1) ^ prints

    def _update(self, state: NodeState) -> None:
        if state.facts and state.name not in self._prints:
            self._prints[state.name] = self._fingerprint(state.name)
        if (fingerprint := self._prints.get(state.name) if state.facts else self._prints.pop(state.name, None)) is None:
            return
        for gpus, table in self._tables.items():
            _mark(table, fingerprint, state.refusal(gpus))


def _mark(table: Prints, fingerprint: int, refusal: Refusal | None) -> None:
    place = fingerprint & PLACES - 1
    if refusal is None or refusal is Refusal.FULL:
        table[place] = fingerprint ^ (FULL if refusal else PASSES)
    elif table.item(place) ^ fingerprint in (PASSES, FULL):
        table[place] = _VACANT
