"""Since when this process has seen each node's gate as it is now. A report need not say."""

import time

from gpugate.capacity.index import CapacityIndex, NodeState
from gpugate.capacity.node import Refusal


class Closures:
    def __init__(self, index: CapacityIndex) -> None:
        self._seen: dict[str, tuple[tuple[str, Refusal | None], float, bool]] = {}
        index.listeners.append(self._note)

    def unchanged_for(self, node: str) -> float:
        return time.time() - self._seen[node][1]

    def changed_at(self, node: str) -> float:
        """0 if the gate has been as it is ever since we first saw it."""
        _, since, changed = self._seen[node]
        return since if changed else 0

    def _note(self, state: NodeState) -> None:
        if state.facts is None:
            self._seen.pop(state.name, None)
            return
        gate, last = (state.facts.boot_id, state.facts.gate_refusal()), self._seen.get(state.name)
        if last is None or last[0] != gate:
            self._seen[state.name] = gate, time.time(), last is not None
