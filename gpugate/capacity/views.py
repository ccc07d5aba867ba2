"""Answers kept ready for each kind of request, so that serving one is a dictionary look-up for each node."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from gpugate.capacity.index import CapacityIndex, NodeState

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Views(Generic[K, V]):
    """`views[key]` maps each known node's name to `judge(key, node)`. It is built once, then follows the index."""

    def __init__(self, index: CapacityIndex, judge: Callable[[K, NodeState], V], most: int = 128) -> None:
        self._index, self._judge, self._most = index, judge, most
        self._views: OrderedDict[K, dict[str, V]] = OrderedDict()
        index.listeners.append(self._update)

    def __getitem__(self, key: K) -> dict[str, V]:
        if key in self._views:
            self._views.move_to_end(key)
        else:
            self._views[key] = {state.name: self._judge(key, state) for _, state in self._index.known_nodes()}
            if len(self._views) > self._most:
                self._views.popitem(last=False)
        return self._views[key]

    def _update(self, state: NodeState) -> None:
        for key, view in self._views.items():
            if state.facts:
                view[state.name] = self._judge(key, state)
            else:
                view.pop(state.name, None)
